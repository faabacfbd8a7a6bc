"""Fourier transforms along one axis, by the inner loops with which NumPy calls pocketfft."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.loops import code
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import composing, faults, filling
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.arrays.sweeps import ByNumPy, sweep
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import ONE, Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.numbers import KINDS, Number, number
from nbtensor.loops.values.text import Text

_LOOPS: Any = np.fft._pocketfft_umath  # type: ignore[attr-defined]


@does(np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)
def _transform(
    function: Any, a: Array | Formula, /, n: Number | None = None, axis: Number | None = None, norm: Text | Known = NONE
) -> Value:
    name, (along,) = function.__name__, axes_of(axis or number(-1), a.ndim)
    if a.dtype.kind not in ("f" if name == "rfft" else "fc") or not a.order or (n and n.dtype.kind != "i"):
        raise UnsupportedError("this transform")
    if norm != NONE and getattr(norm, "literal", None) != "ortho":
        raise UnsupportedError("this norm")
    is_scaled = norm != NONE or name.startswith("i")
    wanted = function(np.ones(2, a.dtype)).dtype  # NumPy works out some single transforms in double precision
    ufunc = getattr(_LOOPS, name + "_n_even" * (name == "rfft"))
    types = ufunc.resolve_dtypes((a.dtype, np.dtype(a.element.dtype.numpy) if is_scaled else int, wanted))
    given, real, kind = (KINDS[each.type] for each in types)
    points = as_index(n) if n else (a.shape[along] - 1) * 2 if name == "irfft" else a.shape[along]
    require((points > 0) & (points < 1 << 31) & (a.size > 0))
    length = code.bounded((points >> 1) + 1 if name == "rfft" else points, 1, 1 << 31)
    source, others = filling.in_memory(composing.cast_array(a, given)), [each for each in a.order if each != along]

    def job(target: Array) -> None:
        size = points.cast(a.element.dtype)
        scale = 1 / (size if norm == NONE else size.sqrt()) if is_scaled else points.like(1)
        (factor := scratch(real, [ONE])).write(0, [scale.cast(real.dtype)])
        first, start = (each.permuted(others or [None]) for each in (target, source))
        core = source.shape[along], length, source.strides[along], target.strides[along]
        is_odd = (points & 1).ne(0) if name == "rfft" else code.FALSE
        with faults.watched(target.size * 8):
            for is_so, ending in ((is_odd, "_n_odd"), (code.not_(is_odd), "_n_even" * (name == "rfft"))):
                if is_so.highest:
                    loop = maths.inner_loop(getattr(_LOOPS, name + ending), (source.dtype, factor.dtype, target.dtype))
                    with code.when(is_so):
                        arrays, order = [first, start, factor], tuple(range(first.ndim))
                        sweep(ByNumPy(loop, (1, 2, 0), 2), first.shape, order, arrays, core, cost=points * 40)

    shape = [*a.shape[:along], length, *a.shape[along + 1 :]]
    return composing.cast_array(filling.deferred(kind, shape, job, a.order), KINDS[wanted.type])
