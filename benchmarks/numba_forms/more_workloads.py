"""The functions of `benchmarks/more_workloads.py`, as loops. NumPy allocates the results, for its huge pages."""

import numpy as np
from numba import prange

from benchmarks.numba_forms.compiling import threaded

f32 = np.float32
BLOCK = 64


def _filling(empty):
    """The loop fills the array that `empty` makes from the arguments."""

    def decorate(loop):
        compiled = threaded(loop)

        def call(*args):
            compiled(*args, out := empty(*args))
            return out

        return call

    return decorate


def _like_the_first(first, *_):
    return np.empty_like(first)


@_filling(lambda image, _: np.empty((image.shape[0] - 4, image.shape[1] - 4), f32))
def image_filter(image, weights, out):
    for i in prange(len(out)):
        row = out[i]
        row[:] = 0
        for k in range(5):
            for m in range(5):
                weight, shifted = weights[k, m], image[i + k, m:]
                for j in range(len(row)):
                    row[j] += weight * shifted[j]


@_filling(lambda signal, taps: np.empty(len(signal) - len(taps) + 1))
def moving_filter(signal, taps, out):
    for block in prange(-(-len(out) // 1024)):
        part = out[block * 1024 : block * 1024 + 1024]
        part[:] = 0
        for k in range(len(taps)):
            tap, shifted = taps[k], signal[block * 1024 + k :]
            for i in range(len(part)):
                part[i] += tap * shifted[i]


@threaded
def counts_between(values, edges):
    counts = np.zeros(len(edges) - 1, np.int64)
    for k in prange(len(counts)):
        low, high, count = edges[k], edges[k + 1], 0
        for i in range(len(values)):
            count += (values[i] >= low) & (values[i] < high)
        counts[k] = count
    return counts


@_filling(lambda shocks: np.empty(len(shocks)))
def random_walks(shocks, out):
    for i in prange(len(shocks)):
        total, peak, worst = 0.0, 0.0, 0.0
        for j in range(shocks.shape[1]):
            total += 0.0002 + 0.01 * shocks[i, j]
            price = 100 * np.exp(total)
            peak = max(peak, price)
            worst = max(worst, 1 - price / peak)
        out[i] = worst


@_filling(_like_the_first)
def summed_area(image, out):
    columns = np.zeros(image.shape[1])
    for i in range(len(image)):
        total = 0.0
        for j in range(len(columns)):
            columns[j] += image[i, j]
            total += columns[j]
            out[i, j] = total


@_filling(_like_the_first)
def hashing(keys, out):
    for i in prange(len(keys)):
        h = np.uint32((keys[i] ^ (keys[i] >> np.uint32(16))) * np.uint32(0x85EBCA6B))
        h = np.uint32((h ^ (h >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        out[i] = np.uint32(h ^ (h >> np.uint32(16))) % np.uint32(1009)


@threaded
def life(board):
    height, width = board.shape
    for _ in range(10):
        new = np.empty_like(board)
        for i in prange(height):
            above, row, below = board[(i + height - 1) % height], board[i], board[(i + 1) % height]
            sums = np.empty(width + 2, np.uint8)
            for j in range(width):
                sums[j + 1] = above[j] + row[j] + below[j]
            sums[0], sums[-1] = sums[-2], sums[1]
            for j in range(width):
                neighbours = np.uint8(sums[j] + sums[j + 1] + sums[j + 2] - row[j])
                new[i, j] = (neighbours == 3) | ((row[j] == 1) & (neighbours == 2))
        board = new
    return board


@_filling(lambda photo: np.empty(photo.shape[:2], np.uint8))
def greyscale(photo, out):
    for i in prange(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = 0.299 * photo[i, j, 0] + 0.587 * photo[i, j, 1] + 0.114 * photo[i, j, 2]


@_filling(_like_the_first)
def unit_vectors(v, out):
    for i in prange(len(v)):
        length = np.sqrt(v[i, 0] ** 2 + v[i, 1] ** 2 + v[i, 2] ** 2)
        for j in range(3):
            out[i, j] = v[i, j] / length


@_filling(_like_the_first)
def odd_rows(logits, out):
    for i in prange(len(logits)):
        top, total = logits[i, 0], f32(0)
        for j in range(logits.shape[1]):
            top = max(top, logits[i, j])
        for j in range(logits.shape[1]):
            total += np.exp(logits[i, j] - top)
        shift = np.log(total)
        for j in range(logits.shape[1]):
            out[i, j] = logits[i, j] - top - shift


@_filling(_like_the_first)
def symmetrise(a, out):
    for block in prange(-(-len(a) // BLOCK)):
        for left in range(0, len(a), BLOCK):
            for i in range(block * BLOCK, min(block * BLOCK + BLOCK, len(a))):
                for j in range(left, min(left + BLOCK, len(a))):
                    out[i, j] = 0.5 * (a[i, j] + a[j, i])


@_filling(_like_the_first)
def _centred(x, out):
    means = np.zeros(x.shape[1])
    for i in range(len(x)):
        for j in range(len(means)):
            means[j] += x[i, j]
    for j in range(len(means)):
        means[j] /= len(x)
    for i in prange(len(x)):
        for j in range(len(means)):
            out[i, j] = x[i, j] - means[j]


def covariance(x):
    centred = _centred(x)
    return centred.T @ centred / (len(x) - 1)


@_filling(lambda _, position: np.empty_like(position))
def table_lookup(table, position, out):
    for i in prange(len(position)):
        below = int(position[i])
        share = position[i] - below
        out[i] = (1 - share) * table[below] + share * table[below + 1]


@_filling(lambda u: np.empty([length - 2 for length in u.shape]))
def laplacian(u, out):
    for i in prange(len(out)):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                along = u[i + 2, j + 1, k + 1] + u[i, j + 1, k + 1] + u[i + 1, j + 2, k + 1] + u[i + 1, j, k + 1]
                out[i, j, k] = along + u[i + 1, j + 1, k + 2] + u[i + 1, j + 1, k] - 6 * u[i + 1, j + 1, k + 1]
