"""Arrays that hold another's elements several times."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import LENGTHS, Slot
from nbtensor.loops.operations.arrays import filling, layouts
from nbtensor.loops.operations.arrays.elementwise import require_of_all
from nbtensor.loops.operations.arrays.filling import fill
from nbtensor.loops.operations.arrays.joining import counts_given
from nbtensor.loops.operations.arrays.reductions import axes_of
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import ONE, Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Number
from nbtensor.loops.values.tuples import Tuple

_USUAL_RUN = 8  # elements


def _repeated(source: Array, fine: Sequence[UOp], shape: Sequence[UOp]) -> Formula:
    """The result can be seen in the finer shape, to which the source is broadcast."""
    layouts.require_room(fine)
    return filling.deferred(source.element, shape, lambda target: fill(target.reshaped(fine), source))


@does(np.repeat, np.ndarray.repeat)
def _repeat(a: Array | Formula, repeats: Number, axis: Number | None = None) -> Value:
    array, at = (filling.in_memory(a), axes_of(axis, a.ndim)[0]) if axis else (filling.flattened(a), 0)
    (count,), before, after = counts_given(repeats), array.shape[:at], array.shape[at + 1 :]
    source = array.permuted([*range(at + 1), None, *range(at + 1, array.ndim)])
    length = array.shape[at]
    return _repeated(source, [*before, length, count, *after], [*before, code.times(length, count), *after])


@does(np.tile)
def _tile(a: Array | Formula, reps: Number | Tuple, /) -> Value:
    counts, array = counts_given(reps), filling.in_memory(a)
    if array.order != c_order(array.ndim):
        raise UnsupportedError("this order of axes")
    array = array.permuted([*[None] * (len(counts) - array.ndim), *range(array.ndim)])
    pairs = list(zip([ONE] * (array.ndim - len(counts)) + counts, array.shape, strict=True))
    source = array.permuted([each for axis in range(array.ndim) for each in (None, axis)])
    spread = [each for pair in pairs for each in pair]
    return filling.as_view(_repeated(source, spread, [code.times(*pair) for pair in pairs]))


@does(np.repeat, np.ndarray.repeat)
def _repeat_each(a: Array | Formula, repeats: Array | Formula, axis: Number | None = None) -> Value:
    is_flat = not axis or (a.ndim == 1 and axis.literal in (0, -1))
    if not is_flat or repeats.ndim > 1 or repeats.dtype != np.int64:
        raise UnsupportedError("these counts")
    values, counts = filling.flattened(a), filling.in_memory(repeats)
    require(code.equal(values.size, counts.size) & (counts.size < 1 << 31))
    require_of_all(_is_count, counts)
    total = natively(np.sum, counts)
    assert isinstance(total, Number)
    require(total.value < 1 << 31)
    here().spend(total.value >> 3)
    shape = [code.bounded(total.value, *LENGTHS)]
    return filling.deferred(values.element, shape, lambda target: _in_runs(target, values, counts))


def _is_count(value: UOp) -> UOp:
    return code.unsigned(value) < 1 << 31


@routine("apart", nothing)
def _in_runs(target: Array, values: Array, counts: Array) -> None:
    """Each run begins with some copies whatever its length, so that a short one needs no loop."""
    start, step = Slot(0), target.strides[0]
    with code.counting(values.size) as index:
        value, (count,) = values.read(index * values.strides[0]), counts.read(index * counts.strides[0]).components
        with code.when(has_room := start.get() + _USUAL_RUN <= target.size):
            for at in range(_USUAL_RUN):
                target.write((start.get() + at) * step, value.components)
        with code.counting(count, code.choose(has_room, _USUAL_RUN, 0)) as later:
            target.write((start.get() + later) * step, value.components)
        start.set(start.get() + count)
