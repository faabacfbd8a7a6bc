"""How many passes an `arange` makes."""

from __future__ import annotations

from typing import NamedTuple

from nbtensor.handwritten.bounds import LARGEST, Knowledge
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.evaluate import values_of


class Passes(NamedTuple):
    extent: UOp
    distance: Affine | None = None  # from the start to the stop, if that is an index
    stride: int = 1

    def knowledge(self, counter: UOp, known: Knowledge) -> Knowledge:
        """Inside the loop, the stop has not been reached."""
        if self.distance is None or not self.distance.terms:
            return known
        return Knowledge((*known.facts, self.distance - Affine({counter: self.stride}, 1)))


def passes_of(start: UOp, stop: UOp, step: UOp, known: Knowledge) -> Passes:
    if step.op is Ops.CONST and not step.arg:
        return Passes(UOp.const(0))
    if start.dtype.is_int and step.op is Ops.CONST:
        first, last = known.exact(start), known.exact(stop)
        if first is not None and last is not None:
            distance, stride = (last - first) * (1 if step.arg > 0 else -1), abs(step.arg)
            if max(-distance.lowest, distance.highest) + stride < LARGEST:
                count = ((distance + (stride - 1)) // stride).node
                return Passes(
                    count if count.lowest >= 0 or count.op is Ops.CONST else count.maximum(0), distance, stride
                )
            return Passes(_integer_passes(start, stop, step), distance, stride)
    count = _float_passes(start, stop, step) if start.dtype.is_float else _integer_passes(start, stop, step)
    if all(bound.op is Ops.CONST for bound in (start, stop, step)):
        return Passes(UOp.const(int(values_of([count])[0])))
    return Passes(count)


def _integer_passes(start: UOp, stop: UOp, step: UOp) -> UOp:
    """The distance between any two integers fits a uint64."""
    first, last, stride = (bound.cast(dtypes.uint64) for bound in (start, stop, step))
    rises, falls = (step > 0) & (start < stop), (step < 0) & (stop < start)
    distance, size = (step > 0).where(last - first, first - last), (step > 0).where(stride, 0 - stride)
    if step.op is Ops.CONST:
        size = stride.like(abs(step.arg))
    return (rises | falls).where((distance - 1).alu(Ops.IDIV, size).minimum(LARGEST - 1) + 1, 0).cast(dtypes.index)


def _float_passes(start: UOp, stop: UOp, step: UOp) -> UOp:
    count = ((stop - start) / step.eq(0).where(1, step)).math("ceil")
    count = ((count > 0) & step.ne(0)).where(count.minimum(LARGEST), 0)
    return count.cast(dtypes.int64).cast(dtypes.index).maximum(0).minimum(LARGEST)
