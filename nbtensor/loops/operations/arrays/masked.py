"""Stores such as `z[m] = z[m] ** 2 + c[m]`, whose elements are worked out where they lie, and never packed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nbtensor.loops import code
from nbtensor.loops.operations.arrays import layouts
from nbtensor.loops.operations.arrays.filling import Elementwise, Fusion, length_of
from nbtensor.loops.operations.arrays.layouts import Operand
from nbtensor.loops.operations.arrays.masks import Picks, Where
from nbtensor.loops.operations.arrays.stores import apart_from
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


def is_picked_by(mask: Array, value: Operand) -> bool:
    """Whether it is short, elementwise work on numbers and on what that mask has picked."""
    if isinstance(value, Scalar):
        return True
    if isinstance(value, Array) or value.result or value.names or length_of(value) > _LONGEST:
        return False
    if isinstance(value, Packed):
        return _is_same(value.picks.mask, mask)
    is_quick = isinstance(value, Elementwise) and value.function is not complex_numbers.quotient
    return is_quick and all(is_picked_by(mask, each) for each in getattr(value, "operands", ()))


def _unpacked(value: Operand, target: Array) -> Operand:
    """The same work on whole arrays, none of which is changed too early."""
    if isinstance(value, Elementwise):
        return replace(value, operands=tuple(_unpacked(each, target) for each in value.operands), shape=target.shape)
    if not isinstance(value, Packed):
        return value
    is_safe = layouts.are_same(target, loose := value.picks.loose) | layouts.are_interleaved(target, loose)
    return loose if _is_same(loose, target) else apart_from(target, loose, ~is_safe)


def _is_same(first: Array, second: Array) -> bool:
    return (first.data, first.shape, first.strides) == (second.data, second.shape, second.strides)


def write(target: Array, mask: Array, value: Operand) -> None:
    """The old values go to spare memory, to be put back on a fault."""
    require(code.all_of(*map(code.equal, mask.shape, target.shape), layouts.are_apart_or_same(target, mask)))
    fusion = Fusion(target)
    pairs = [(fusion.stored(0), fusion.term(_unpacked(value, target)))]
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
