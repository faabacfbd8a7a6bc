"""Operators of many kinds, each with its arguments and with what plain NumPy or Python says that it gives."""

from itertools import pairwise

import numpy as np

from nbtensor import ovl

rng = np.random.default_rng(0)
EXAMPLES = {}


def example(*arguments, gives):
    def register(operator):
        EXAMPLES[operator.__name__] = operator, arguments, gives
        return operator

    return register


@example(rng.normal(size=(37, 21)), gives=lambda x: [np.cumsum(np.maximum(x, 0), 1)[:, -1] * 2])
@ovl.operator()
def positive_row_sum(x, gain=2.0):
    rows, columns = x.shape
    out = ovl.output([rows], x.dtype)
    row = ovl.position_in(rows)[0]
    total = ovl.variable(0, x.dtype)
    for column in ovl.arange(columns):
        with ovl.if_(x[row, column] > 0):
            total <<= total + x[row, column]
    out[row] = total * gain
    return out


def blurred(u):
    out = u.copy()
    out[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return [out]


@example(rng.normal(size=(19, 45)).astype("f4"), gives=blurred)
@ovl.operator()
def stencil(u):
    out = ovl.output_like(u)
    i, j = ovl.position_in(u.shape)
    with ovl.if_(
        ovl.logical_and(ovl.logical_and(i != 0, i < u.shape[0] - 1), ovl.logical_and(j > 0, j + 1 < u.shape[1]))
    ):
        out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    with ovl.else_():
        out[i, j] = u[i, j]
    return out


@example(rng.normal(size=(23, 50)), gives=lambda x: [np.cumsum(x, 1), np.cumsum(x, 1)[:, -1]])
@ovl.operator()
def row_scan(x):
    running, last = ovl.output_like(x), ovl.output(x.shape[0], x.dtype)
    (row,) = ovl.position_in(x.shape[0])
    total = ovl.variable(x[row, 0], x.dtype)
    running[row, 0] = total
    for column in ovl.arange(1, x.shape[1]):
        total += x[row, column]
        running[row, column] = total
    last[row] = total
    return running, last


def escaped(real, imaginary):
    x, y, count = np.zeros((3, len(imaginary), len(real)))
    for _ in range(40):
        inside = x * x + y * y <= 4
        x, y = np.where(inside, [x * x - y * y + real, 2 * x * y + imaginary[:, None]], [x, y])
        count += inside
    return [count.astype(np.int32)]


@example(np.linspace(-2, 1, 43), np.linspace(-1, 1, 11), gives=escaped)
@ovl.operator()
def escape_time(real, imaginary, limit=40):
    counts = ovl.output([imaginary.size, real.size], ovl.int32)
    i, j = ovl.position_in(counts.shape)
    x, y, count = ovl.variable(0, real.dtype), ovl.variable(0, real.dtype), ovl.variable(0, ovl.int32)
    for _ in ovl.arange(limit):
        with ovl.if_(x * x + y * y <= 4):
            x, y = x * x - y * y + real[j], 2 * x * y + imaginary[i]
            count += 1
    counts[i, j] = count
    return counts


def _products(starts, columns, weights, x):
    return [np.array([sum(weights[a:b] * x[columns[a:b]], 0.0) for a, b in pairwise(starts)])]


STARTS = np.cumsum([0, *rng.integers(0, 12, 41)]).astype(np.uint64)


@example(
    STARTS, rng.integers(0, 30, STARTS[-1], "i2"), rng.normal(size=STARTS[-1]), rng.normal(size=30), gives=_products
)
@ovl.operator()
def sparse_product(starts, columns, weights, x):
    out = ovl.output(starts.size - 1, x.dtype)
    row = ovl.position_in(out.shape)[0]
    total = ovl.variable(0, x.dtype)
    for entry in ovl.arange(starts[row], starts[row + 1]):
        total = total + weights[entry] * x[columns[entry]]
    out[row] = total
    return out


@example(rng.integers(0, 99, (35, 9), "i4"), gives=lambda x: [np.sort(x, 1)])
@ovl.operator()
def sorted_rows(x):
    out, length = ovl.output_like(x), x.shape[1]
    row = ovl.position_in(x.shape[0])[0]
    own = ovl.zeros(length, x.dtype)
    for n in ovl.arange(length):
        own[n] = x[row, n]
        for k in ovl.arange(n, 0, -1):
            left, right = own[k - 1], own[k]
            with ovl.if_(left > right):
                own[k - 1] = right
                own[k] = left
    for n in ovl.arange(length):
        out[row, n] = own[n]
    return out


@example(rng.integers(0, 7, (21, 40), "u1"), gives=lambda x: [(x[..., None] == np.arange(7)).sum(1, "u2")])
@ovl.operator()
def row_histograms(x):
    out = ovl.output([x.shape[0], 7], ovl.uint16)
    row = ovl.position_in(x.shape[0])[0]
    counts = ovl.zeros(7, ovl.uint16)
    for n in ovl.arange(x.shape[1]):
        counts[x[row, n]] += 1
    for n in range(7):
        out[row, n] = counts[n]
    return out


def _compacted(x):
    return [np.array([[*row[row > 0], *[0] * sum(row <= 0)] for row in x])]


@example(rng.normal(size=(33, 17)), gives=_compacted)
@ovl.operator()
def positives_first(x):
    out = ovl.output_like(x)
    row = ovl.position_in(x.shape[0])[0]
    kept = ovl.variable(0, ovl.uint32)
    for n in ovl.arange(x.shape[1]):
        with ovl.if_(x[row, n] > 0):
            out[row, kept] = x[row, n]
            kept += 1
    return out


@example(rng.integers(-9, 9, (29, 29)), gives=lambda x: [np.triu(np.cumsum(np.triu(x), 1))])
@ovl.operator()
def triangle(x):
    out = ovl.output_like(x)
    row = ovl.position_in(x.shape[0])[0]
    for column in ovl.arange(row, x.shape[1]):
        total = ovl.variable(0, x.dtype)
        for k in ovl.arange(row, column + 1):
            total += x[row, k]
        out[row, column] = total
    return out


@example(np.sort(rng.normal(size=100)), rng.normal(size=70), gives=lambda table, x: [np.searchsorted(table, x)])
@ovl.operator()
def bisection(table, x):
    out = ovl.output(x.shape, ovl.int64)
    here = ovl.position_in(x.shape)
    low, high = ovl.variable(0, ovl.int64), ovl.variable(table.size, ovl.int64)
    for _ in ovl.arange(2**40):
        with ovl.if_(low < high):
            middle = (low + high) / 2
            with ovl.if_(table[middle] < x[here]):
                low = middle + 1
            with ovl.else_():
                high = middle
    out[here] = low
    return out


@example(rng.normal(size=(6, 20)), gives=lambda x: [np.pad(np.select([x < -1, x < 1], [-1, x], 1).T, [(1, 2), (0, 1)])])
@ovl.operator()
def clipped_into_a_frame(x):
    out = ovl.output([x.shape[1] + 3, x.shape[0] + 1], x.dtype)
    i, j = ovl.position_in(x.shape)
    with ovl.if_(x[i, j] < -1):
        out[j + 1, i] = -1
    with ovl.elif_(x[i, j] < 1):
        out[j + 1, i] = x[i, j]
    with ovl.else_():
        out[j + 1, i] = 1
    return out


@example(rng.integers(0, 9, (18, 70)).astype("f4"), gives=lambda x: [x / x.sum(1, keepdims=True)])
@ovl.operator()
def row_shares(x):
    out = ovl.output_like(x)
    row = ovl.position_in(x.shape[0])[0]
    total = ovl.variable(0, x.dtype)
    for column in ovl.arange(x.shape[1]):
        total += x[row, column]
    for column in ovl.arange(x.shape[1]):
        out[row, column] = x[row, column] / total
    return out


@example(rng.permutation(50), gives=lambda order: [np.argsort(order).astype("u4")])
@ovl.operator()
def inverse_permutation(order):
    out = ovl.output(order.shape, ovl.uint32)
    here = ovl.position_in(order.shape)
    out[order[here]] = here[0]
    return out
