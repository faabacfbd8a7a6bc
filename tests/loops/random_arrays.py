"""Writes random loops of array statements, on operands of many types, shapes and layouts, which often overlap.

`python -m tests.loops.random_arrays FIRST COUNT` tries many of them.
"""

import random
import sys
import warnings

import pytest

from tests.loops.exact import PRELUDE, assert_exact
from tests.loops.random_programs import skip_optimising

SETUP = """
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import logsumexp, softmax
rng = np.random.default_rng({seed})
n, m, k = {lengths}
def floats(*shape):
    special = rng.choice([0.0, 1.0, 1e308, np.inf, np.nan], shape)
    return np.where(rng.random(shape) < {odds}, special, rng.normal(size=shape) * 3)
A, B, S, T, x, y, w = floats(n, m), floats(n, m), floats(m, m), floats(k, n, m), floats(m), floats(m), floats(n)
F, G, H = floats(m, n).T, floats(2 * n, m + 3)[::2, 2:-1], floats(m, k, n).transpose(1, 2, 0)
with np.errstate(all="ignore"):
    L, Z, z = floats(n, m).astype(np.float32), floats(n, m) + 1j * floats(n, m), floats(m) - 2j
    C, c = (Z[::-1] * 1j).astype(np.complex64), (z + 1).astype(np.complex64)
ramp, W = np.linspace(-4, 4, m), sliding_window_view(B, (min(n, 3), min(m, 2)))
I, U = rng.integers(-9, 9, (n, m)), rng.integers(0, 255, (n, m)).astype(np.uint8)
def step(u, v):
    gap = u - v
    size = gap * gap + 1
    pull = gap / size
    return u - 0.1 * pull
def relax(u, v):
    change = (v - u) * 0.25
    u[:, 1:] += change[:, :-1] if len(u) % 2 else 0
    back = v[::-1] / 3
    u -= back
rows, columns, picks = rng.integers(-n, n, 5), rng.integers(0, m, 5).astype(np.int32), rng.integers(0, m, m)
"""
AXIS = ("0", "1", "-1", "axis=0", "axis=1, keepdims=True", "axis=0, keepdims=True", "")
REDUCERS = ("sum", "sum", "mean", "max", "min", "prod", "any", "all", "var", "std")
RULES = {
    "number": ("2", "0.5", "-1.5", "i", "x[0]", "3", "c[0]", "{vector}.sum()", "({vector} @ {vector})"),
    "vector": (
        *("x", "y", "x[::-1]", "A[0]", "F[-1]", "S[:, 0]", "z", "c", "picks", "I[0]", "L[0]", "np.arange(m)"),
        *("({vector} {sign} {vector})", "({number} {sign} {vector})", "{ufunc}({vector})", "{matrix}.{reducer}(0)"),
        *("(w @ {matrix})", "np.dot(S, {vector})", "np.dot(w[::-1], {matrix})", "{vector}[picks]", "(S.T @ {vector})"),
        *("np.roll({vector}, i - 1)", "np.flip({vector})", "{vector}.cumsum()", "{matrix}.argmax(axis=0)"),
    ),
    "matrix": (
        *("A", "B", "F", "G", "L", "Z", "C", "I", "U", "T[0]", "H[-1]", "A[::-1]", "B[:, ::-1]", "Z.imag"),
        *("({matrix} {sign} {matrix})", "({matrix} {sign} {vector})", "({matrix} {sign} {number})"),
        *("({matrix} {sign} {matrix})", "({matrix} - w[:, None])", "{ufunc}({matrix})", "({matrix} ** {power})"),
        *("np.where({mask}, {matrix}, {number})", "np.maximum({matrix}, {matrix})", "np.outer(w, {vector})"),
        *("({matrix} @ S)", "np.dot({matrix}, S.T)", "{cube}.{reducer}(axis=0)", "{matrix}.astype({dtype})"),
        *("np.roll({matrix}, i, axis=1)", "{matrix}.copy()", "np.array({matrix})", "{matrix}[:, picks]"),
        *("np.add.outer(w, {vector})", "np.clip({matrix}, -1, 2)", "np.zeros_like({matrix})", "(I % 3 + (U >> 2))"),
    ),
    "cube": (
        *("T", "H", "T[::-1]", "H[:, ::-1]", "T[:, :, ::-1]"),
        *("({cube} {sign} {matrix})", "({cube} {sign} {cube})", "{ufunc}({cube})", "({cube} @ S)"),
    ),
    "mask": ("({matrix} > {number})", "({matrix} < {matrix})", "(I > 0)", "np.isnan({matrix})", "~{mask}"),
    "anything": (
        *("{matrix}", "{cube}", "{vector}", "{matrix}.{reducer}({axis})", "np.{reducer}({matrix}, {axis})"),
        *("{cube}.{reducer}({axis})", "{cube}.{reducer}(axis={axes})", "{cube}[:, 1:, :3].{reducer}()"),
        *("{matrix}[{mask}]", "{matrix}[rows]", "{matrix}[rows, columns]", "{matrix}[rows[:, None], columns]"),
        *("{cube}[:, rows]", "{cube}[0, :, columns]", "{cube}[..., rows, columns]", "{cube}[:, {mask}]"),
        *("{matrix}[w > 0, 1:]", "{matrix}[:, x > 0]", "{matrix}[np.ix_(rows, columns)]", "{matrix}[[0, -1], None]"),
        *("np.nonzero({mask})", "np.where(x > i)", "np.flatnonzero({mask})", "np.count_nonzero({mask})"),
        *("np.concatenate([{matrix}, {matrix}], axis={side})", "np.stack(({vector}, {vector}), axis={side})"),
        *("np.vstack([{matrix}, {vector}])", "np.column_stack([w, {matrix}])", "np.hstack([{vector}, w])"),
        *("np.array([{vector} for _ in range(2)])", "np.tile({vector}, (2, 3))", "np.repeat({matrix}, 2, axis={side})"),
        *("{matrix}.ravel()", "{matrix}.reshape(-1)", "{cube}.reshape(k, -1, 1)", "{vector}.reshape(-1, 1) * w"),
        *("{cube}.transpose(2, 0, 1) * 2", "np.swapaxes({cube}, 0, 1) + 1", "{matrix}.flatten()", "{matrix}.T + w"),
        *("np.diff({matrix}, axis={side})", "{matrix}.cumsum(axis={side})", "np.maximum.accumulate({matrix})"),
        *("{cube}.argmin({axis})", "np.linalg.norm({matrix})", "np.linalg.norm({cube}, axis={side})"),
        *("np.bincount(picks, {vector})", "np.bincount(columns, minlength=m)", "np.vdot({matrix}, {matrix})"),
        *("np.dot({vector}, {vector})", "np.dot({matrix}.T, {matrix})", "({matrix}.T @ {matrix})"),
        *("np.dot({matrix}, {vector})", "np.dot({matrix}[:, i:], {vector}[i:])", "{matrix}[i:, i:].sum({axis})"),
    ),
    "call": (
        *("np.average({vector}, weights=y * y)", "np.average({matrix}, axis=0, weights=w * w)", "np.ptp({matrix}, 1)"),
        *(
            "np.searchsorted(ramp, {matrix}, side='right')",
            "np.digitize({vector}, ramp)",
            "np.interp({vector}, ramp, x)",
        ),
        *("np.interp({number}, ramp, y)", "np.percentile({matrix}, 37.5)", "np.quantile({vector}, i / 7)"),
        *("np.median({matrix})", "np.linalg.norm({vector}, {ord})", "np.linalg.norm({matrix}, {ord}, axis={side})"),
        *("np.pad({matrix}, (1, i % 3), mode={mode})", "np.pad({cube}, ((0, 0), (2, 1), (1, 1)), constant_values=2)"),
        *("np.gradient({matrix}, 0.3)", "np.gradient({cube}, axis={side})", "np.diff({vector}, 2)", "np.cov({matrix})"),
        *("np.cov({matrix}, rowvar=False)", "np.corrcoef({vector}, y)", "np.trapezoid({vector}, {vector})"),
        *(
            "np.triu({matrix}, i - 2)",
            "np.tril({matrix})",
            "np.diag({matrix})",
            "np.diag({vector})",
            "({matrix} % 7.5)",
        ),
        *("np.kron({matrix}[:3], {matrix}[:2, :2])", "np.cross({matrix}[:, :3], {vector}[:3])", "np.nanmean({matrix})"),
        *("np.nansum({matrix}, axis={side})", "np.round({matrix}, 2)", "np.clip({matrix}, {vector}, 4)", "2 ** picks"),
        *("np.linalg.inv({square})", "np.linalg.solve({square}, {vector})", "np.linalg.det({square})"),
        *("np.linalg.eigh({square})", "np.linalg.slogdet({square})", "np.linalg.solve({square}, {square})"),
        *("np.concatenate(([0], {vector}, [1.5]))", "np.r_[{vector}, {number}]", "np.delete({vector}, -1)"),
        *("np.delete({matrix}, i - 2, axis={side})", "np.argwhere({mask})", "np.count_nonzero({mask}, axis={side})"),
        *("np.nanvar({vector})", "np.median({matrix}, {side})", "np.isin({vector}, {vector})", "np.nan_to_num({cube})"),
        *("np.linalg.qr({matrix})", "np.linalg.matrix_power({square}, i)", "np.take_along_axis({matrix}, I % m, 1)"),
        *("np.meshgrid({vector}, w)", "np.c_[{vector}, {vector}]", "{cube}.reshape(-1, m)", "{cube}.reshape(k, -1)"),
        *("logsumexp({matrix}, {axis})", "softmax({cube}, axis={side})", "np.interp({matrix}, ramp, {vector})"),
        *("np.take({matrix}, columns, axis=1)", "np.squeeze({cube})", "np.moveaxis({cube}, 0, -1) + 1"),
        *(
            "np.arange(0.5, i + 3, 0.3)",
            "np.linspace(0, i + 1, 7, endpoint=False)",
            "np.polyval([1, 2.5, 3], {vector})",
        ),
        *(
            "rng.poisson(abs({matrix}) % 50)",
            "rng.normal({vector}, 2)",
            "rng.binomial(picks, 0.3)",
            "rng.permutation(x)",
        ),
        *("np.sort({matrix})", "np.argsort({vector})", "{matrix}.argsort(kind='stable')", "np.unique({matrix})"),
        *("np.fft.{fft}({matrix}, axis={side})", "np.fft.{fft}({vector}, i + 2)", "np.fft.ifft2(np.fft.fft2({cube}))"),
        *("np.histogram({matrix}, 7)", "np.histogram({vector}, bins=4, range=(-2, i))", "np.corrcoef(picks, {vector})"),
        *("np.random.uniform(-9, ramp)", "rng.choice(x, 4, p=np.ones(m) / m)", "np.isclose({matrix}, {matrix})"),
    ),
    "further": (
        *("np.einsum('ij,ij->{kept}', {matrix}, {matrix})", "np.einsum('ij,j', {matrix}, {vector})"),
        *("np.einsum('ij,kj->ik', {matrix}, {matrix}[:9])", "np.einsum('ij,ik->kj', {matrix}, {matrix})"),
        *("np.einsum('...j,j->...', {cube}, {vector})", "np.einsum('kij,ij->{held}', {cube}, {matrix})"),
        *("np.einsum('kij,kij->{held}', {cube}, {cube})", "np.einsum('i,j,ij->{kept}', w, {vector}, {matrix})"),
        *("np.einsum('kij,jl->kil', {cube}, {square})", "np.einsum('j,j', {vector}, {vector})"),
        *("np.tensordot({cube}, {matrix})", "np.tensordot({cube}, {vector}, 1)", "np.tensordot(w, {cube}, (0, 1))"),
        *("np.tensordot({cube}, {cube}[:, :9], axes=([0, 2], [0, 2]))", "np.tensordot({matrix}, {matrix}, (0, 0))"),
        *("np.tensordot({vector}, w, 0)", "np.dot({cube}, {vector})", "np.vecdot({matrix}, {vector})"),
        *("({matrix}[:, :1] @ {matrix}[:1])", "np.dot({matrix}[:, -1:], {vector}[None]) - {matrix}"),
        *("np.select([{mask}, {mask}], [{matrix}, {number}], {number})", "np.dstack([{matrix}, {matrix}])"),
        *("np.divide({matrix}, {matrix}, out={target}, where={mask})", "np.log({matrix}, out=B, where={mask})"),
        *("np.diag({matrix}, i - 2)", "np.diag({vector}, i - 2)", "np.eye(n % 9, i, i - 3)", "{matrix}.flat[i::3]"),
        *("np.diff({cube}, 2, {side})", "np.diff({vector}, prepend={number})", "np.fft.fftshift({cube})"),
        *(
            "np.fft.ifftshift({matrix}, axes=1)",
            "np.roll({matrix}, i)",
            "np.sort({cube}, axis=1)",
            "np.fft.fftn({cube})",
        ),
        *("np.add.reduceat({vector}, columns)", "np.maximum.reduceat({vector}, picks)", "np.repeat({vector}, picks)"),
        *("np.repeat({matrix}, abs(I.ravel()) * i)", "np.isin({matrix}, {vector})", "np.isin(I.T, [1, i, -3])"),
        *("np.unique({matrix}, return_counts=True)", "np.repeat({vector}, picks - 1, axis=0)"),
        *("np.logical_xor.reduce({mask}, axis={side})", "np.logical_xor.reduce(I, keepdims=True)"),
        *("sliding_window_view({vector}, 1 + i % 2) * 2", "sliding_window_view({matrix}, (1, i + 1)).sum(-1)"),
        *("np.broadcast_to({vector}, (n, m)) + {matrix}", "np.mgrid[i:5, -2:i:2]", "np.ogrid[:i, 1:4]"),
        *("np.array([{number}, {number}, {number}])", "np.array([[{number}, 1] for _ in range(i)], {dtype})"),
        *("np.array([{vector}, list({vector})])", "{vector}[:2] {sign} [{number}, 2]", "np.r_[{number}, {vector}]"),
        *("np.c_[w, {matrix}]", "np.maximum.reduce([{vector}, {vector}])", "np.cross({vector}[:3], [0, 1, {number}])"),
        *("np.linalg.norm({matrix}, {ord})", "np.linalg.norm({cube})", "np.trapezoid({matrix}, axis={side})"),
        *("np.linalg.solve({square}.astype({dtype}), {vector})", "np.block([[{matrix}, {matrix}], [A, B]])"),
        *("{matrix}.ravel('F')", "{matrix}.reshape((m, n), order='F')", "{cube}.copy(order='F')", "{matrix}.clip(1)"),
        *("np.histogram({matrix}, ramp)", "np.unique({vector}, return_inverse=True)", "np.insert({vector}, 1, 2)"),
        *("np.append({matrix}, [{vector}], axis=0)", "np.array_split({matrix}, i + 1)", "np.sinc({matrix})"),
        *("rng.dirichlet(ramp + 4.5)", "rng.standard_normal(m, dtype=np.float32)", "np.full((n, m), {vector})"),
        *("{matrix}.{total}(where={mask}, {keyword})", "np.sum({vector}, where=x > 0)", "{cube}.sum(1, where=x > 0)"),
        *("{matrix}.{total}(dtype={dtype})", "{cube}.mean(axis={side}, dtype={dtype})", "U.sum({side}, dtype='i2')"),
        *("np.max({matrix}, axis={side}, initial={number})", "{matrix}[i:].min(where={mask}[i:], initial=9)"),
        *("{matrix}.cumsum({side}, {dtype})", "np.logical_xor.accumulate({mask})", "{matrix}.take(I, mode={edge})"),
        *(
            "np.take_along_axis({cube}, I[None] % k, 0)",
            "np.fft.{fft}({matrix}, norm='ortho')",
            "np.nanargmin({matrix})",
        ),
        *("np.fromiter((each * 2 for each in {vector}), {dtype})", "(q := {matrix} * 2) + q * (q := {vector}) + q"),
        *("np.cross({cube}[..., :3], {vector}[:3])", "np.average({matrix}[:, :2], 1, weights=[1, {number}])"),
        *("(I @ {matrix}.astype({whole}).T[:, :9])", "(U[i:].astype({whole}) @ U[0])", "(({cube} > 0) @ (S > 1))"),
        *("np.dot(U[0], U[0, ::-1])", "np.dot(I.T, U)", "(U[:, 0] @ ({cube} > 0))", "np.dot(x > 0, y[::-1] > 1)"),
    ),
    "whole": ("bool", "np.uint8", "np.int32"),
    "total": ("sum", "sum", "prod"),
    "keyword": ("axis=0", "axis=1", "axis=None", "axis=-1, keepdims=True"),
    "edge": ("'clip'", "'wrap'"),
    "kept": ("i", "j", "", "ij", "ji"),
    "held": ("k", "ki", "kj", "ij", "j", ""),
    "group": (
        *(
            "d = {matrix} {sign} {matrix}; e = d * d - {number}; B = B * 0.5 + e / (1 + abs(d))",
            "B = step(B, {matrix})",
        ),
        *("d = {vector} * 2; s = {number}; e = {matrix} {sign} d * s; A[1:] -= e[:-1] + d", "y = y * 0.5; x = x - y"),
        *(
            "d = {matrix} / {number}; e = np.exp(d) * d; s = e.{reducer}({axis}) + d.{reducer}()",
            "relax({target}, {matrix})",
        ),
        *("d = {mask}; e = np.where(d, {matrix}, 0) + 1; A += e; s = d.sum()", "d = A * 2; A[0] = 1; e = d + A"),
        *("d = x + 1; e = d * rng.random(); s = (d + e) @ {vector}", "d = S[:3, :3].copy() / 9; e = d @ d.T @ d[0]"),
    ),
    "patched": (
        *("d = {fresh}; {patch}; {sequel}", "d = {fresh}; {patch}; {patch}; {patch}; {sequel}"),
        *("d = {fresh}; e = d * 2; {patch}; s = e - d", "d = {fresh}; e = d; {patch}; s = e + 1"),
        *("d = {vector} * 2; d[1:] {sign}= {vector}[:-1]; d[:-2] += {number}; e = {matrix} {sign} d",),
        *("d = {cube} + 1; d[:, 1:-1] {sign}= {matrix}[2:]; d[1:, :, :-1] -= {cube}[:-1, :, 1:]; e = d.sum({axis})",),
    ),
    "fresh": (
        "np.zeros_like(A)",
        "{matrix}.copy()",
        "A {sign} {matrix}",
        "np.full((n, m), {vector})",
        "I * 3",
        "L + 1",
    ),
    "patch": (
        *("d[1:] {sign}= {matrix}[:-1]", "d[:, :-1] {sign}= {matrix}[:, 1:] * {number}", "d[1 : n - 1] = {vector}"),
        *("d[1:-1, 1:-1] = {matrix}[2:, 1:-1] - {matrix}[1:-1, :-2]", "d[2:, :-3] {sign}= {number}", "d[:-4] = 7"),
        *("d[:, 1:] += w[:, None] * {number}", "d[1:] -= d[:-1]", "d[:, 2:] = np.diff({matrix}, 2)", "d[0] = {vector}"),
    ),
    "sequel": (
        *("e = d * {matrix} + 1", "B += d", "s = d.{reducer}({axis})", "e = np.roll(A, 1, 1) + d", "e = d + {cube}"),
        *("F[:] = d", "e = F * d", "e = d > 0", "A = A - d / 9", "e = d[1:] + 1", "A[I > 0] = d[I > 0]"),
    ),
    "windowed": (
        *("{windows}.{reducer}({over})", "({windows} {sign} {weights}).{reducer}({over})", "{windows} * {windows}"),
        *("{windows}.{reducer}({over}, keepdims=True)", "np.exp({windows})", "{windows}.reshape(-1, 2)"),
        *("{windows}[rows % 2]", "{windows}.cumsum(-1)", "np.linalg.norm({windows})", "{windows}.astype({dtype})"),
        *("{windows}[i % 2].{reducer}((-2, -1))", "np.einsum('...ij,ij', {windows}, {weights})", "{windows}.sum()"),
        *("np.einsum('ijkl,kl->ij', {windows}, {weights})", "np.einsum('ijkl,ijkl->kl', {windows}, {windows})"),
        *("np.einsum('ijckl,okl->ijo', {windows}, T[:, :3, :2])", "np.tensordot({windows}, {weights}, 2)"),
        *("np.einsum('cijkl,ckl->ij', sliding_window_view({cube}, (3, 2), (1, 2)), T[:, :3, :2].copy())",),
        *("np.einsum('cijkl,oij->ockl', sliding_window_view({cube}, (3, 2), (1, 2)), T[:, 2:, 1:].copy())",),
        *("np.median({windows}, {over})", "np.median({windows}, axis=(-2, -1)) + 1", "np.median({cube}[:3], 0)"),
        *("{matrix}[: n // 2 * 2, : m // 3 * 3].reshape(-1, 2, m // 3, 3).{reducer}((1, 3))",),
        *("{cube}[:3, :, :2].{reducer}((0, 2))", "{cube}[:3, :2].{reducer}((0, 1))", "{cube}[:, :2, :2].sum((1, 2))"),
    ),
    "windows": (
        *("sliding_window_view({matrix}, (3, 2))", "sliding_window_view({matrix}, (3, 2))[::2, :: i % 2 + 1]", "W"),
        *("sliding_window_view({matrix}, (3, 3))[..., ::2]", "sliding_window_view({cube}, (3, 2), axis=(0, 1))"),
        *("sliding_window_view({cube}, (3, 2), (2, 1))", "sliding_window_view({matrix}, (i % 3 + 1, 2))"),
        *("{windows}.swapaxes(0, 1)", "{windows}[:, :, ::-1]"),
    ),
    "weights": ("A[:3, :2]", "B[:2, :3].T", "x[:2]", "{number}", "I[:3, :1]"),
    "over": ("(-2, -1)", "(2, 3)", "-1", "-2", "(0, 1)", "(1, 2, 3)", "(0, 2)"),
    "square": ("S", "S.T", "(S + 1j * S.T)", "np.stack([S, S.T + 1])"),
    "fft": ("fft", "ifft", "rfft", "irfft"),
    "ord": ("1", "2", "np.inf"),
    "mode": ("'constant'", "'edge'", "'wrap'", "'reflect'", "'symmetric'"),
    "target": ("A", "B", "F", "G", "L", "Z", "C", "I", "T[0]", "H[0]", "A[::-1]"),
    "statement": (
        *("{target}[:] = {matrix}", "{target}[...] {sign}= {matrix}", "{target}[1:] {sign}= {matrix}[:-1]"),
        *("A[:, 1:] = A[:, :-1] * {number}", "F[1:] -= {number} * F[:-1]", "B += B * {matrix}", "x -= {vector}"),
        *("A[:, 0] = A[:, -1] {sign} w", "S[:] = S.T * 2", "G[:, ::2] *= G[:, :1]", "T[:, :, 0] += T[:, :, -1]"),
        *("{target}[{mask}] = {number}", "{target}[I > 0] = {matrix}[I > 0]", "{target}[rows] = {vector}"),
        *("{target}[rows, columns] {sign}= {number}", "{target}[:, picks] = {matrix}", "T[:, rows] += {vector}"),
        *("np.add.at(y, picks, {vector})", "np.maximum.at(A, (rows, columns), x[columns])", "x[picks] = x"),
        *("np.multiply({matrix}, {matrix}, out={target})", "np.subtract(A, {matrix}, A)", "np.exp(B, out=B)"),
        *("{target}.flat[:: i + 1] += 1", "np.copyto(A, {matrix}, where={mask})", "S = S.T", "A[np.s_[i:, ::2]] *= 2"),
    ),
    "sign": ("+", "-", "*", "*", "/"),
    "ufunc": ("np.exp", "np.sqrt", "abs", "-", "np.tanh", "np.square", "np.conj", "np.floor", "np.sin", "np.cos"),
    "power": ("2", "3", "0.5", "2.0", "i", "1.5"),
    "dtype": ("float", "int", "np.float32", "bool", "complex", "np.complex64"),
    "axes": ("(0, 1)", "(1, 2)", "(0, 2)", "(0, 2), keepdims=True"),
    "side": ("0", "1", "0", "-1", "i % 2"),
    "axis": AXIS,
    "reducer": REDUCERS,
}
SORTS = ("statement", "anything", "anything", "call", "further", "group", "patched", "windowed")
LENGTHS = ((5, 3, 2), (12, 20, 3), (9, 11, 10), (4, 1, 9), (1, 13, 2), (150, 130, 2), (3, 8, 1), (2100, 9, 2))


class _Parts(dict):
    def __init__(self, chance, depth=0):
        self.chance, self.depth = chance, depth

    def __missing__(self, name):
        options = RULES[name]
        if self.chance.random() < 0.4 * (self.depth - 1):
            options = [each for each in options if "{" not in each] or options
        return self.chance.choice(options).format_map(_Parts(self.chance, self.depth + 1))


def _is_valid(line, setup):
    names = {"i": 1}
    exec(PRELUDE + setup, names)
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(line, names)
    except (AttributeError, TypeError, ValueError, IndexError):
        return False
    return True


def program_for(seed, statements=10, sorts=SORTS):
    """With two set-ups: the first is tame, and the second gives warnings."""
    parts, lengths = _Parts(chance := random.Random(seed)), LENGTHS[seed % len(LENGTHS)]
    setups = [SETUP.format(seed=(seed, n), lengths=lengths, odds=odds) for n, odds in enumerate((0, 0.01))]
    lines = []
    while len(lines) < statements:
        sort = chance.choice(sorts) if seed % 9 != 4 else chance.choice(["anything", "call"]) if lines else "matrix"
        line = parts[sort] if sort in ("statement", "group", "patched") else f"r{len(lines)} = {parts[sort]}"
        lines += [line] * _is_valid(line, setups[0])
    body = "".join(f"        {line}\n" for line in lines)
    handler = "    except (ValueError, IndexError, ZeroDivisionError) as error:\n        print(error)\n"
    if seed % 9 == 4:  # passes that may be spread, as they change nothing that they share
        body = "".join(f"    {line}\n" for line in lines)
        return (
            f"found = []\nfor i in range(12):\n    noise = rng.random(m)\n{body}    found.append(r0 * noise[0])",
            setups,
        )
    return f"for i in range(6):\n    try:\n{body}{handler}", setups


def try_program(seed):
    program, setups = program_for(seed)
    try:
        with warnings.catch_warnings(action="ignore"):
            action = ("always", "default", "ignore", "default", "error")[seed % 5]
            return assert_exact(program, setups, action=action, forces_exits=seed % 7 == 3)
    except AssertionError as error:
        error.add_note(program)
        raise


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            with pytest.MonkeyPatch.context() as patch:
                if seed % 4:
                    skip_optimising(patch)
                passes = sum(loop.passes for loop in try_program(seed).loops)
            print(seed, "agrees, with", passes, "native passes", flush=True)
        except AssertionError as error:
            print(seed, "DIFFERS", error, *error.__notes__, sep="\n", flush=True)
