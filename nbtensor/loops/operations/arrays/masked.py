"""Stores such as `z[m] = z[m] ** 2 + c[m]`, whose elements are worked out where they lie, and never packed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nbtensor.loops import code
from nbtensor.loops.operations.arrays import layouts
from nbtensor.loops.operations.arrays.filling import Elementwise, Fusion, length_of
from nbtensor.loops.operations.arrays.layouts import Operand
from nbtensor.loops.operations.arrays.masks import Picks, Where
from nbtensor.loops.operations.arrays.sweeps import sweep
from nbtensor.loops.operations.arrays.terms import Element, Stores, Term
from nbtensor.loops.operations.arrays.twins import complex_numbers
from nbtensor.loops.scope import here, require
from nbtensor.loops.values.allocation import scratch
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Scalar

_LONGEST = 24  # operations and operands; more would repay packing, which gives vectors wherever the mask is ragged


@dataclass(frozen=True, eq=False)
class Packed(Formula):
    picks: Picks

    def fill(self, target: Array) -> None:
        self.picks.pack(target)


def unpacked(value: Operand, target: Array, mask: Array) -> Operand | None:
    """The same work on whole arrays, if all of its own were picked by that mask, and none is a shifted target."""
    if isinstance(value, Scalar):
        return value
    if isinstance(value, Array) or value.result or value.names or length_of(value) > _LONGEST:
        return None
    if isinstance(value, Packed):
        loose = value.picks.loose
        is_shifted = loose.owner is target.owner and not _is_same(loose, target)
        return loose if _is_same(value.picks.mask, mask) and not is_shifted else None
    if not isinstance(value, Elementwise) or value.function is complex_numbers.quotient:  # which is long in itself
        return None
    operands = [whole for each in value.operands if (whole := unpacked(each, target, mask))]
    return replace(value, operands=tuple(operands), shape=mask.shape) if len(operands) == len(value.operands) else None


def _is_same(first: Array, second: Array) -> bool:
    return (first.data, first.shape, first.strides) == (second.data, second.shape, second.strides)


def write(target: Array, mask: Array, value: Operand) -> None:
    """The old values go to spare memory, to be put back on a fault."""
    fusion = Fusion(target)
    pairs = [(fusion.stored(0), fusion.term(value))]
    require(code.all_of(*(layouts.are_apart_or_same(target, each) for each in fusion.in_step)))
    require(layouts.are_apart(target, mask))
    if fusion.may_fault:
        spare = scratch(target.element, target.shape, target.axes)
        pairs.insert(0, (fusion.stored(fusion.walk(spare)), fusion.term(target)))

    def undo() -> None:
        back = Fusion(target)
        _run(back, [(back.stored(0), back.term(spare))], mask)

    with fusion.watched(undo=undo):
        _run(fusion, pairs, mask)
    here().effect()


def _run(fusion: Fusion, pairs: Sequence[tuple[Element, Term]], mask: Array) -> None:
    target, row = fusion.arrays[0], Where(Stores(tuple(pairs)))
    sweep(row, target.shape, target.axes, [*fusion.arrays, mask], fusion.given, cost=fusion.cost)
