"""Exact arithmetic on the elements of a sweep's row, in one loop that LLVM can vectorise."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import NULL, Slot
from nbtensor.loops.operations.arrays.sweeps import Walk, onwards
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


class Bound(NamedTuple):
    position: Term
    first: Term
    end: Term


@dataclass(frozen=True)
class Patch:
    """The first operand, but within the bounds the function of both. The second may be worked out only there."""

    function: Function
    operands: tuple[Term, Term]
    bounds: tuple[Bound, ...]


def bytes_back(index: UOp, moved: UOp, length: UOp, stride: UOp) -> UOp:
    """Where an axis that was rolled has its element from. A row is cut at the seam, so that each piece has vectors."""
    return code.choose(index < moved, length - moved, -moved) * stride


Term = Element | Position | Given | Applied | Patch | UOp


@dataclass(frozen=True)
class Stores:
    """A row of a sweep. A store's element is in a region of its own, so only its own term may read it."""

    pairs: tuple[tuple[Element, Term], ...]

    def write(self, count: UOp, walks: Sequence[Walk], given: Sequence[UOp]) -> None:
        """Where all its patches apply, a row needs no tests. Nor does the rest, if they have the same bounds."""
        windows = [*dict.fromkeys(part.bounds for part in self.parts if isinstance(part, Patch))]
        if not windows or not all(_is_counting(each.position, walks) for each in chain(*windows)):
            self.write_piece(count, _Row(walks, given))
            return
        first, end, row = NULL, count, _Row(walks, given)
        for position, *ends in chain(*windows):
            lowest, highest = (row.value(each) - row.value(position) for each in ends)
            first, end = first.maximum(lowest), end.minimum(highest)
        start, stop = Slot(0), Slot(code.choose(first < end, first, count))
        with code.block(repeats=True) as pieces:
            edge = _Row(onwards(at := start.get(), walks), given, False if len(windows) == 1 else None)
            self.write_piece(stop.get() - at, edge)
            code.jump(pieces, stop.get() >= count)
            self.write_piece(end - first, _Row(onwards(first, walks), given, True))
            start.set(end)
            stop.set(count)

    @property
    def parts(self) -> list[Term]:
        return [part for _, term in self.pairs for part in _parts_of(term)]

    def write_piece(self, count: UOp, row: _Row) -> None:
        walks, is_tested = row.walks, row.is_patched is None and any(isinstance(each, Patch) for each in self.parts)
        still = [each for each, _ in self.pairs if each.further is None and code.fixed(walks[each.walk].step) == 0]
        row.totals = {each: [*map(Slot, row.load(each))] for each in still}
        with row.counting(count, int(is_tested) or self.lanes_for(count, walks), [*self.rolls_along(walks)]):
            values = [_components(row.value(term)) for _, term in self.pairs]
            for (element, _), value in zip(self.pairs, values, strict=True):
                row.store(element, value)
        row.index, totals, row.totals = NULL, row.totals, {}
        for element, slots in totals.items():
            row.store(element, tuple(slot.get() for slot in slots))

    def rolls_along(self, walks: Sequence[Walk]) -> Iterator[Applied]:
        rolls = (part for part in self.parts if isinstance(part, Applied) and part.function is bytes_back)
        return (each for each in rolls if _is_counting(each.operands[0], walks))

    def lanes_for(self, count: UOp, walks: Sequence[Walk]) -> int:
        """LLVM would choose by the widest elements, and spend most of the time on narrowing a few truths."""
        parts = self.parts
        elements = [each for each in (*parts, *(each for each, _ in self.pairs)) if isinstance(each, Element)]
        are_plain = all(code.fixed(walks[each.walk].step) in (0, each.kind.dtype.itemsize) for each in elements)
        is_short = len(parts) <= _SHORT and count.highest > _TRUTHS and not any(each.further for each in elements)
        are_truths = all(each.kind.dtype.is_bool for each, _ in self.pairs)
        return _TRUTHS * (are_truths and are_plain and is_short and any(e.kind.dtype.bits > 16 for e in elements))


def _is_counting(term: Term, walks: Sequence[Walk]) -> bool:
    return isinstance(term, Position) and code.fixed(walks[term.walk].step) == 1


def _parts_of(term: Term) -> list[Term]:
    inner = [term.further] if isinstance(term, Element) and term.further is not None else getattr(term, "operands", ())
    return [term, *(part for each in inner for part in _parts_of(each))]


class _Row:
    index = NULL

    def __init__(self, walks: Sequence[Walk], given: Sequence[UOp], is_patched: bool | None = None) -> None:
        """Unless it is known whether its elements are within the patches, each is tested."""
        self.walks, self.given, self.is_patched = walks, given, is_patched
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
            case Patch(function, (old, _)) if self.is_patched is not None:
                return function(*map(self.value, term.operands)) if self.is_patched else self.value(old)
            case Patch():
                return self.tested(term)
        return term

    def tested(self, patch: Patch) -> UOp:
        bounds = ([*map(self.value, each)] for each in patch.bounds)
        is_within = code.all_of(*((at >= first) & (at < end) for at, first, end in bounds))
        result, known = Slot(old := self.value(patch.operands[0])), dict(self.known)
        with code.when(is_within):
            result.set(patch.function(old, self.value(patch.operands[1])))
        self.known = known
        return result.get()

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
