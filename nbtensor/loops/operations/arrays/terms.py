"""Exact arithmetic on the elements of a sweep's row, in one loop that LLVM can vectorise."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import NULL, Slot
from nbtensor.loops.operations.arrays.sweeps import Walk
from nbtensor.loops.values.arrays import ELEMENTS
from nbtensor.loops.values.numbers import Scalar

_TRUTHS, _SHORT = 16, 16  # lanes, and the parts of a term

Components = tuple[UOp, ...]
Function = Callable[..., Any]  # it takes and gives an expression for a real number, and a pair for a complex one


@dataclass(frozen=True)
class Element:
    """One of a walk, or the one that is some bytes further."""

    kind: Scalar
    walk: int
    further: Term | None = None
    region: Hashable = ELEMENTS


@dataclass(frozen=True)
class Position:
    """The address that a walk has reached, as a number."""

    walk: int


@dataclass(frozen=True)
class Given:
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class Applied:
    function: Function
    operands: tuple[Term, ...]


def bytes_back(index: UOp, moved: UOp, length: UOp, stride: UOp) -> UOp:
    """Where an axis that was rolled has its element from. A row is cut at the seam, so that each piece has vectors."""
    return code.choose(index < moved, length - moved, -moved) * stride


Term = Element | Position | Given | Applied | UOp


@dataclass(frozen=True)
class Stores:
    """A row of a sweep. A store's element is in a region of its own, so only its own term may read it."""

    pairs: tuple[tuple[Element, Term], ...]

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        row = _Row(walks, given)
        still = [each for each, _ in self.pairs if each.further is None and code.fixed(walks[each.walk].step) == 0]
        row.totals = {each: [*map(Slot, row.load(each))] for each in still}
        with row.counting(count, self.lanes_for(count, walks), [*self.rolls_along(walks)]):
            values = [_components(row.value(term)) for _, term in self.pairs]
            for (element, _), value in zip(self.pairs, values, strict=True):
                row.store(element, value)
        row.index, totals, row.totals = NULL, row.totals, {}
        for element, slots in totals.items():
            row.store(element, tuple(slot.get() for slot in slots))

    def rolls_along(self, walks: Sequence[Walk]) -> Iterator[Applied]:
        for part in (part for _, term in self.pairs for part in _parts_of(term)):
            match part:
                case Applied(function, (Position(walk), *_)) if function is bytes_back:
                    yield from [part] * (code.fixed(walks[walk].step) == 1)

    def lanes_for(self, count: UOp, walks: Sequence[Walk]) -> int:
        """LLVM would choose by the widest elements, and spend most of the time on narrowing a few truths."""
        parts = [part for _, term in self.pairs for part in _parts_of(term)]
        elements = [each for each in (*parts, *(each for each, _ in self.pairs)) if isinstance(each, Element)]
        are_plain = all(code.fixed(walks[each.walk].step) in (0, each.kind.dtype.itemsize) for each in elements)
        is_short = len(parts) <= _SHORT and count.highest > _TRUTHS and not any(each.further for each in elements)
        are_truths = all(each.kind.dtype.is_bool for each, _ in self.pairs)
        return _TRUTHS * (are_truths and are_plain and is_short and any(e.kind.dtype.bits > 16 for e in elements))


def _parts_of(term: Term) -> list[Term]:
    inner = [term.further] if isinstance(term, Element) and term.further is not None else getattr(term, "operands", ())
    return [term, *(part for each in inner for part in _parts_of(each))]


class _Row:
    index = NULL

    def __init__(self, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        self.walks, self.given = walks, given
        self.totals: dict[Element, list[Slot]] = {}  # the stored elements that stay in place, in registers
        self.known: dict[int, Any] = {}

    @contextmanager
    def counting(self, count: UOp, lanes: int, rolls: Sequence[Applied]) -> Iterator[None]:
        if not rolls:
            with code.counting(count, lanes=lanes) as self.index:
                yield
            return
        done = Slot(0)
        with code.block(repeats=True) as pieces:
            self.index = first = done.get()
            code.jump(pieces, first >= count)
            length = count - first
            for roll in rolls:
                position, moved, *others = self.worked_out(roll.operands[0]), *map(self.value, roll.operands[1:])
                self.known[id(roll)] = bytes_back(position, moved, *others)
                length = code.choose(position < moved, length.minimum(moved - position), length)
            done.set(first + length)
            with code.counting(first + length, first, lanes=lanes) as self.index:
                yield

    def value(self, term: Term) -> Any:
        if id(term) not in self.known:
            found = self.worked_out(term)
            self.known[id(term)] = found[0] if type(found) is tuple and len(found) == 1 else found
        return self.known[id(term)]

    def worked_out(self, term: Term) -> Any:
        match term:
            case Element():
                return self.load(term)
            case Position(walk):
                return self.walks[walk].data + self.index * self.walks[walk].step
            case Given(numbers):
                return tuple(self.given[number] for number in numbers)
            case Applied(function, operands):
                return function(*map(self.value, operands))
        return term

    def places(self, element: Element) -> list[tuple[UOp, UOp]]:
        data, step = self.walks[element.walk]
        offset = code.times(self.index, step)
        offset = offset if element.further is None else offset + self.value(element.further)
        return [(data, offset + within if within else offset) for within in element.kind.offsets]

    def load(self, element: Element) -> Components:
        if element.region != ELEMENTS and element in self.totals:
            return tuple(slot.get() for slot in self.totals[element])
        return tuple(code.load(element.kind.dtype, *place, element.region) for place in self.places(element))

    def store(self, element: Element, value: Components) -> None:
        if element in self.totals:
            for slot, component in zip(self.totals[element], value, strict=True):
                slot.set(component)
        else:
            for place, component in zip(self.places(element), value, strict=True):
                code.store(component, *place, element.region)


def _components(value: UOp | Components) -> Components:
    return (value,) if isinstance(value, UOp) else value
