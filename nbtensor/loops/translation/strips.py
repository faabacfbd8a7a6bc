"""Bets on a strip of passes of an innermost loop, which leave the passes themselves with little or nothing to check.

An index or a sum that moves steadily is checked at the strip's two ends. If all its effects are stores to such places,
a strip is repeatable: it logs what it overwrites, keeps no record of its variables, and looks for faults only at its
end, so LLVM can give it vectors. An element that one pass stores and the next loads then stays in a register.

A lost bet exits to the start of the strip, and the loop is compiled again without bets.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from nbtensor.capture.loops import names
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.code import TRUE, Slot, Statements, all_of, choose, unsigned, word
from nbtensor.loops.routines import nothing, routine
from nbtensor.loops.translation.lines import Line, line_of
from nbtensor.loops.values.arrays import ELEMENTS

STRIP = 1024  # passes between two looks at the fuel
_STEEPEST = 1 << 40  # so that an index cannot wrap between the ends
_EVIDENTLY_NEGATIVE = range(-1000, 0)  # such a lower bound comes from `x[i - 1]` and its like
_MOST_PLACES = 12
_SUMS = {"add_overflows": Ops.ADD, "sub_overflows": Ops.SUB}
_CHECKED = {**_SUMS, "mul_overflows": Ops.MUL}


@dataclass(eq=False)
class _Place:
    """An element that passes may store to."""

    address: Line
    base: UOp  # that of its array, by which LLVM sees that two addresses are one
    dtype: DType
    stores: list[tuple[Statements, UOp]] = field(default_factory=list)  # each with room for more code after it
    is_always_stored: bool = False
    earlier_loads: list[tuple[Statements, UOp]] = field(default_factory=list)  # of what the pass before has stored


class Strip:
    counter = code.NULL
    depth = 0  # of the arms around its body
    has_skipped = False  # a `continue` may have come before
    is_guarded = False  # a test has come that may be there to keep an index in range
    is_in_range = True  # so is every address so far that moves steadily, in every pass

    def __init__(self, loop: ast.For, first: UOp, stop: UOp, leave_if: Callable[[UOp], None], is_repeatable: bool):
        self.loop, self.first, self.last_pass, self.leave_if = loop, first, stop - first - 1, leave_if
        self.is_repeatable, self.first_serial = is_repeatable, next(code.module().serials)
        self.faults = Slot(0)  # not zero if a float has not been finite
        self.totals: list[str] = []  # variables that stay not finite, once they are
        self.bets: set[UOp] = set()
        self.places: list[_Place] = []
        self.loads: list[tuple[Line, Statements, UOp]] = []
        self.sums: list[tuple[Statements, UOp]] = []  # the tests for overflow that can wait
        self.has_other_exits = False
        self.opening, self.undoing = code.room(), Statements()

    def begin_pass(self, counter: UOp, depth: int) -> None:
        self.counter, self.depth, self.logging = counter, depth, code.room()

    def line_of(self, node: UOp) -> Line | None:
        return line_of(node, self.counter, self.first, self.first_serial)

    def is_reached_by_all(self, depth: int) -> bool:
        return depth == self.depth and not self.has_skipped

    def note_test(self, condition: UOp) -> None:
        self.is_guarded |= self.line_of(condition) is not None or any(
            node is self.counter or (node.op is Ops.DEFINE_VAR and (line := self.line_of(node)) and not line.is_level)
            for node in condition.toposort()
        )

    def can_total(self, target: ast.Name) -> bool:
        stores = (
            each
            for each in names.in_scope([self.loop.target, *self.loop.body])
            if isinstance(each, ast.Name) and each.id == target.id and not isinstance(each.ctx, ast.Load)
        )
        return self.is_repeatable and list(stores) == [target]

    # Checks

    def bet_against(self, condition: UOp) -> None:
        if condition not in self.bets:
            self.bets.add(condition)
            with code.into(self.opening):
                self.leave_if(condition)

    def checked(self, index: UOp, length: UOp, depth: int) -> UOp | None:
        """The index counted from the start, if the opening can make sure that it is in range."""
        line, size = self.line_of(index), self.line_of(length)
        if not line or (not line.is_level and index.lowest in _EVIDENTLY_NEGATIVE and index.highest >= 0):
            return None
        if size and size.is_level and (line.is_level or index.highest >= 0):
            if line.is_level:
                line = Line(index := choose(line.start < 0, line.start + size.start, line.start))
            fits = all_of(*(unsigned(end) < unsigned(size.start) for end in self.ends_of(line)), _is_gentle(line))
            if fits.lowest or ~fits in self.bets or self.is_reached_by_all(depth) or not self.is_guarded:
                self.bet_against(code.not_(fits))
                return code.bounded(index, 0, length.highest - 1)
        self.is_in_range = False
        return None

    def ends_of(self, line: Line) -> list[UOp]:
        return [line.start] if line.is_level else [line.start, line.after(self.last_pass)]

    def rules_out(self, condition: UOp, depth: int) -> bool:
        """Whether the opening can test for it instead."""
        if condition.op is Ops.MATH and condition.arg in _CHECKED:
            first, second = map(self.line_of, condition.src)
            if not (first and second and (condition.arg in _SUMS or first.is_level or second.is_level)):
                return False
            for passes in (code.NULL,) if first.is_level and second.is_level else (code.NULL, self.last_pass):
                self.bet_against(condition.with_src((first.after(passes), second.after(passes))))
            self.bet_against(code.not_(_is_gentle(first) & _is_gentle(second)))
            return True
        line = self.is_repeatable and self.is_reached_by_all(depth) and not condition.lowest and self.line_of(condition)
        if line:
            self.bet_against(line.start)
        return bool(line)

    def lose_if(self, condition: UOp) -> None:
        """For an exit from the middle of a repeatable strip."""
        if condition.op is Ops.MATH and condition.arg in _SUMS and condition.src[0].dtype.kind == "i":
            self.sums.append((code.room(tree.Exit(condition, self.undoing)), condition))
        else:
            self.has_other_exits = True
            self.is_in_range &= self.line_of(condition) is None
            code.emit(tree.Exit(condition, self.undoing))

    # Elements

    def note_load(self, value: UOp, address: UOp, room: Statements) -> None:
        if line := self.is_in_range and self.line_of(address):
            self.loads.append((line, room, value))

    def note_store(self, value: UOp, data: UOp, offset: UOp, depth: int) -> bool:
        """Whether it can be undone."""
        if not ((base := self.line_of(data)) and (address := self.line_of(data + offset))):
            return False
        same = (each for each in self.places if each.dtype is value.dtype and address.is_behind(each.address, 0))
        if not (place := next(same, None)):
            if not self.is_in_range or len(self.places) == _MOST_PLACES:
                return False
            self.places.append(place := _Place(address, base.start, value.dtype))
            place.earlier_loads = [
                (room, loaded)
                for source, room, loaded in self.loads
                if loaded.dtype is value.dtype and source.is_behind(address, 1)
            ]
        place.stores.append((code.room(), value))
        place.is_always_stored |= self.is_reached_by_all(depth)
        return True

    def finish(self) -> None:
        """Comes after the passes of a repeatable strip."""
        carried = [each for each in self.places if each.earlier_loads and each.is_always_stored]
        for place in carried:
            self.carry(place)
        if self.places and self.sums and not (carried or self.has_other_exits):
            self.put_off_sums()
        with code.into(self.logging):
            begun = Slot(self.counter - self.first + 1)
        logs = [self.logged(place) for place in self.places]
        with code.into(self.undoing):
            if logs:
                _put_back(begun.get(), *logs)
            self.leave_if(TRUE)

    def logged(self, place: _Place) -> tuple[UOp, int, UOp, UOp, DType]:
        """Where its old values go, and how far apart; where they came from, likewise; and their type."""
        address, dtype = place.address, dtypes.uint8 if place.dtype.is_bool else place.dtype
        passes, size = self.counter - self.first, 0 if address.is_level else dtype.itemsize
        log = code.in_context(("log", self.first_serial, self.places.index(place)), STRIP * size or 8)
        with code.into(self.opening if address.is_level else self.logging):
            old = code.load(dtype, place.base, address.after(passes) - place.base, ELEMENTS)
            code.store(old, log, passes * size if size else 0, "stack")
        return log, size, address.start, address.step, dtype

    def carry(self, place: _Place) -> None:
        for other in self.places:
            if other is not place:
                self.bet_against(~all_of(*self.conditions_to_miss(other, place)))
        with code.into(self.opening):
            latest = Slot(code.load(place.dtype, place.address.after(word(-1)), 0, ELEMENTS))
        for room, loaded in place.earlier_loads:
            room[:] = [latest.loaded_as(loaded)]
        for room, value in place.stores:
            with code.into(room):
                latest.set(value)

    def conditions_to_miss(self, other: _Place, place: _Place) -> Iterator[UOp]:
        """On which the other is not where the place was, in the same pass or the pass before."""
        for lag in (0, 1):
            gaps = [other.address.after(n) - place.address.after(n - lag) for n in (code.NULL, self.last_pass)]
            is_above = all_of(*(gap >= place.dtype.itemsize for gap in gaps))
            yield is_above | all_of(*(gap <= -other.dtype.itemsize for gap in gaps))

    def put_off_sums(self) -> None:
        """Without the processor's flag this takes more instructions, but vectors can do them."""
        with code.into(self.opening):
            signs = Slot(0)
        for room, condition in self.sums:
            (a, b), result = condition.src, condition.src[0].alu(_SUMS[condition.arg], condition.src[1])
            room.clear()
            with code.into(room):
                signs.set(signs.get() | word((a ^ result) & (b ^ (result if condition.arg == "add_overflows" else a))))
        self.lose_if(signs.get() < 0)


def runs_to_its_end(body: Sequence[ast.stmt]) -> bool:
    leaving = ast.Break | ast.Return | ast.Raise | ast.Try | ast.Assert
    return not any(isinstance(each, leaving) for each in names.in_scope(body))


def _is_gentle(line: Line) -> UOp:
    return all_of(line.step > -_STEEPEST, line.step < _STEEPEST)


@routine("cold", nothing)
def _put_back(passes: UOp, *logs: tuple[UOp, int, UOp, UOp, DType]) -> None:
    """The last pass first, since places may overlap."""
    with code.counting(passes) as undone:
        for log, size, start, step, dtype in logs:
            at = passes - 1 - undone
            code.store(code.load(dtype, log, at * size, "stack"), start, at * step, ELEMENTS)
