"""NumPy's linear algebra and Fourier transforms. A stack of small matrices, or of signals, is spread over threads."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import is_plain
from nbtensor.capture.calls.routines.entry import NumpysTurnError, Routine, filled, quietly, require_filled, routine
from nbtensor.capture.recorder import Recorder
from nbtensor.routines import THREADS
from nbtensor.routines.batches import along, stacked
from nbtensor.routines.powers import scaled_powers
from nbtensor.routines.threads import SHARE
from nbtensor.table.unsupported import attempt

LARGEST_MATRIX = 64  # rows or columns; LAPACK has threads of its own for larger ones
SMALLEST_FACTORED = 16  # with smaller ones, the threads would queue at a lock in OpenBLAS

_FACTORING = "cholesky", "det", "slogdet"
_ON_STACKS = "cholesky det eigh eigvalsh inv pinv qr slogdet solve svd svdvals"
_ON_ALL_AT_ONCE = "cond eig eigvals lstsq matrix_power matrix_rank multi_dot tensorinv tensorsolve"
_ON_SIGNALS = "fft ifft rfft irfft"


def _operand(recorder: Recorder, array: Any, ndim: int, *options: Any) -> Array:
    is_usual = type(array) is np.ndarray and array.ndim >= ndim and array.flags.c_contiguous and is_plain(options)
    if not is_usual or array.dtype.char not in "fdFD" or not array.dtype.isnative:
        raise NumpysTurnError
    require_filled(recorder, array)
    return array  # type: ignore[no-any-return]


def _enter_for_stacks(function: Any) -> None:
    def on_stacks(recorder: Recorder, *args: Any, **options: Any) -> Any:
        count = 1 + (function is np.linalg.solve)
        stacks = [_operand(recorder, arg, 3, *args[count:], *options.values()) for arg in args[:count]]
        if len({stack.shape[:-2] for stack in stacks}) != 1 or max(stacks[0].shape[-2:]) > LARGEST_MATRIX:
            raise NumpysTurnError
        if function.__name__ in _FACTORING and stacks[0].shape[-1] < SMALLEST_FACTORED:
            raise NumpysTurnError
        if np.ndim(args[1:]) > 1 if count == 1 else len(stacks) < count:  # a tolerance for each matrix
            raise NumpysTurnError
        if any(map(np.ndim, options.values())):
            raise NumpysTurnError
        return attempt(stacked, lambda *parts: function(*parts, *args[count:], **options), stacks)

    Routine(function, on_stacks, how=THREADS, fewest=SHARE // 2).register()


def _enter_for_signals(function: Any) -> None:
    def on_signals(recorder: Recorder, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, **out: Any) -> Any:
        if out:
            raise NumpysTurnError
        return _transformed(function, _operand(recorder, a, 2, n, axis, norm), n, axis, norm)

    Routine(function, on_signals, how=THREADS, fewest=2 * SHARE).register()


def _enter_for_grids(name: str, suffix: str) -> None:
    last, others = getattr(np.fft, name), getattr(np.fft, name.replace("rf", "f"))
    usual = (-2, -1) if suffix == "2" else None

    def on_grids(recorder: Recorder, a: Any, s: Any = None, axes: Any = usual, norm: Any = None, **out: Any) -> Any:
        a = _operand(recorder, a, 2, s, axes, norm)
        is_sized = type(s) in (tuple, list) and type(axes) in (tuple, list) and len(s) == len(axes)
        if out or (s is not None and not (is_sized and all(type(n) is int and n > 0 for n in s))):
            raise NumpysTurnError
        if type(axes) not in (tuple, list, type(None)) or axes == ():
            raise NumpysTurnError
        axes = attempt(normalize_axis_tuple, range(a.ndim) if axes is None else axes, a.ndim)
        steps = [(others, n, axis) for n, axis in zip(s or [None] * len(axes), axes, strict=True)]
        steps[-1] = (last, *steps[-1][1:])
        for function, n, axis in steps if name == "irfft" else reversed(steps):
            a = _transformed(function, a, n, axis, norm)
        return a

    Routine(getattr(np.fft, name + suffix), on_grids, how=THREADS, fewest=2 * SHARE).register()


def _transformed(function: Any, a: Array, n: Any, axis: Any, norm: Any) -> Array:
    return attempt(along, partial(function, n=n, axis=axis, norm=norm), a, axis, takes_out=True)  # type: ignore[no-any-return]


@routine(np.polyfit, limits="options; several fits at once; a degree over 8", fewest=SHARE // 2, unlabels=True)
def polyfit(recorder: Recorder, x: Any, y: Any, deg: Any) -> Array:
    """Most of NumPy's time goes to making the matrix."""
    x, y = filled(recorder, x, "iuf"), filled(recorder, y, "iuf")
    is_usual = type(deg) is int and 0 < deg <= 8 and x.shape == y.shape == (x.size,) and x.dtype != np.float32
    if not is_usual or (made := scaled_powers(x.astype(float, copy=False), deg)) is None:
        raise NumpysTurnError
    fit, _, rank, _ = quietly(np.linalg.lstsq, made[0], y + 0.0, x.size * np.finfo(float).eps)
    if rank <= deg:  # NumPy warns of that
        raise NumpysTurnError
    return quietly(np.divide, fit, made[1])  # type: ignore[no-any-return]


def _as_it_is(recorder: Recorder, *args: Any, **options: Any) -> None:
    raise NumpysTurnError


for _name in _ON_STACKS.split():
    _enter_for_stacks(getattr(np.linalg, _name))
for _name in _ON_ALL_AT_ONCE.split():
    Routine(getattr(np.linalg, _name), _as_it_is).register()
for _name in _ON_SIGNALS.split():
    _enter_for_signals(getattr(np.fft, _name))
    _enter_for_grids(_name, "2")
    _enter_for_grids(_name, "n")
