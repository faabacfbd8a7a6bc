"""The ways in which one native function leaves work to Python, or to a handler of its own.

Every exit in a statement goes back to the statement's last effect, or to its start. Python is given the values that
were waiting then, and does the rest again. So an operation needs only to make its checks before its effect.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code, cpython
from nbtensor.loops.checks import Checks
from nbtensor.loops.code import TRUE, WORD, Slot, when
from nbtensor.loops.cpython import FUEL
from nbtensor.loops.definitions import Definition, Point
from nbtensor.loops.restated.marks import changes_only_its_own
from nbtensor.loops.scope import UnreachedError, UnsupportedError, leave
from nbtensor.loops.translation import handover
from nbtensor.loops.translation.strips import Strip
from nbtensor.loops.translation.temporaries import Temporaries
from nbtensor.loops.translation.unit import Unit
from nbtensor.loops.translation.variables import State, Variables
from nbtensor.loops.values.base import Value, erased
from nbtensor.loops.values.formulas import Formula, Method
from nbtensor.loops.values.heap import Collection
from nbtensor.loops.values.tuples import lambdas_in

_ARITHMETIC = ast.Pass()  # in the place of the node that a check is for


class Way:
    """The code that leaves by one point. It is written when an exit first needs it."""

    def __init__(self, point: Point, waiting: Sequence[Value]) -> None:
        self.point, self.waiting = point, waiting
        self.code: code.Statements = []
        self.array_reads = code.module().array_reads
        self.made: set[UOp] = set()  # the arrays that Python would make again


FAILED_GUESS = code.Word("failed guess")  # its number in the unit, if an exit comes from one


@dataclass
class Loop:
    after: tree.Block
    one_pass: tree.Block
    breaks: list[State] = field(default_factory=list)
    continues: list[State] = field(default_factory=list)
    walks: Sequence[tuple[Collection, UOp]] = ()  # what it goes through, and whether a loop around it did too
    can_end_early: bool = False  # no handler leads back into it
    assigned: set[str] | None = None  # the variables that may change in it
    opening: code.Statements = field(default_factory=list)  # comes before its first pass

    def end_walks(self) -> None:
        for table, before in reversed(self.walks):
            table.set(is_walked=before)


@dataclass
class Handler:
    classes: tuple[type[BaseException], ...]
    is_native: bool
    loops: int  # how many are around its `try`
    start: tree.Block = field(default_factory=lambda: tree.Block([]))  # it begins where this ends
    states: list[State] = field(default_factory=list)


class Exits:
    statement: ast.stmt
    node: ast.AST  # the one whose own operation is being compiled
    guessing: ast.AST | None = None  # the user's operation under way, if there is another way to do it
    way: Way | None = None  # none from an effect until its expression has a value
    named: tuple[Value, ...] = ()  # all that the group has given to variables, which hold no reference yet
    operands_before = 0  # how many were waiting before those of `node`
    strip: Strip | None = None
    depth = 0  # of the arms around the code under way
    width = 0
    hosts: tuple[Exits, ...] = ()  # those that a generator is written into, outermost first
    called_from: tuple[str, int] | None = None  # the user's source and line, if this is a model

    def __init__(self, unit: Unit, definition: Definition, owner: Any, outers: Iterable[str] = ()) -> None:
        self.unit, self.definition, self.owner = unit, definition, owner
        self.variables = Variables(unit, definition, owner, [*outers, *definition.own, *definition.hidden])
        self.checks = Checks(self.leave_on_fault)
        self.operands: list[tuple[ast.AST, Value]] = []
        self.unbound: dict[str, Value] = {}  # what the earlier statements of a group have assigned
        self.uses_left: dict[str, int] = {}  # of those that nothing reads afterwards
        self.lines: code.Statements = []  # of this statement
        self.temporaries = Temporaries(self.variables.shadow)
        self.point_slot = Slot(WORD)
        self.leaving = tree.Block([])
        self.loops: list[Loop] = []
        self.handlers: list[Handler] = []  # in the order in which they would be asked
        self.has_effects = self.had_effect_in_arm = False

    @property
    def place(self) -> tuple[str, int]:
        return self.called_from or (self.definition.source, self.statement.lineno)

    @property
    def is_finished_by_python(self) -> bool:
        """After an exit. One that has no effects is simply called again."""
        return (*self.hosts, self)[0].has_effects

    def line(self) -> int:
        return self.unit.line_of(self.definition, self.statement)

    def end_group(self) -> None:
        """Binds what the earlier statements of a group have assigned, since an exit is to keep it."""
        raise NotImplementedError

    def mark(self) -> None:
        """From here on, exits keep the values that are waiting now."""
        self.way, self.had_effect_in_arm = self.way_with(self.operands), False

    def way_with(self, operands: Sequence[tuple[ast.AST, Value]], **details: Any) -> Way:
        waiting = [value.computed() for _, value in operands]
        self.end_group()
        done = tuple(node for node, _ in operands)
        point = Point(self.definition, cpython.index_of(self.owner), self.statement, self.place, done, **details)
        return Way(point, waiting)

    def leave_if(self, condition: UOp, way: Way | None = None) -> None:
        strip = self.strip
        if way:
            if not (way.point.reason and code.module().is_stale):  # or it may yet be supported
                self.refuse_to_repeat()
            self.leave_by(way, condition)
        elif not condition.highest or (strip and strip.rules_out(condition, self.depth)):
            pass
        elif strip and strip.is_repeatable:
            strip.lose_if(condition)
        elif self.way and not self.had_effect_in_arm:
            self.note_check(self.node)
            if self.guessing:
                with when(condition, is_rare=True):
                    FAILED_GUESS.set(self.unit.guesses.setdefault(self.guessing, len(self.unit.guesses) + 1))
            self.leave_by(self.way, condition)
        else:
            raise AssertionError(f"an exit after an effect, in line {self.statement.lineno}")

    def leave_by(self, way: Way, condition: UOp) -> None:
        if condition.highest:
            if not way.code:
                self.pave(way)
            code.emit(tree.Exit(condition, way.code))

    def raise_if(self, condition: UOp, error: type[Exception]) -> None:
        handler = next((each for each in self.handlers if issubclass(error, each.classes)), None)
        if not (handler and handler.is_native and condition.highest):
            self.leave_if(condition)
            return
        self.refuse_to_repeat()
        # The warnings of formulas must come first.
        if self.unbound or any(isinstance(value, Formula | Method) for _, value in self.operands):
            self.leave_if(condition)
            return
        owned, pending = self.temporaries.current, (self.checks.suspects, self.checks.doubts)
        with when(condition):
            self.checks.settle()
            self.temporaries.release()
            for loop in reversed(self.loops[handler.loops :]):
                loop.end_walks()
            code.jump(handler.start)
        self.temporaries.current, (self.checks.suspects, self.checks.doubts) = owned, pending
        handler.states.append(dict(self.variables.state))

    @contextmanager
    def trying(self, handlers: list[Handler]) -> Iterator[None]:
        outer, self.handlers = self.handlers, [*handlers, *self.handlers]
        try:
            yield
        finally:
            self.handlers = outer

    def leave_on_fault(self, condition: UOp) -> None:
        node, self.node = self.node, _ARITHMETIC
        self.leave_if(condition)
        self.node = node

    def note_check(self, node: ast.AST) -> None:
        if not isinstance(node, ast.Continue):  # which stands for a loop's head
            checks = self.unit.checks.setdefault(self.line(), {})
            checks[None if node is _ARITHMETIC else node] = None

    def pave(self, way: Way) -> None:
        way.point.variables = tuple(self.variables.registers)
        with code.into(way.code):
            self.point_slot.set(len(self.unit.points))
            if way.waiting:
                handover.note_waiting(*map(erased, way.waiting))
            code.jump(self.leaving)
        self.unit.points.append(way.point)

    def compute_waiting(self, all_of_them: bool = False) -> None:
        for _, value in self.operands[: None if all_of_them else self.operands_before]:
            value.computed()
        self.compute_unbound()

    def compute_unbound(self) -> None:
        for value in reversed(self.unbound.values()):  # as the later ones may store the earlier on their way
            value.computed()

    def refuse_to_repeat(self) -> None:
        if self.strip and self.strip.is_repeatable:
            self.unit.unrepeatable.add(self.strip.loop)
            code.module().is_stale = True

    def effect(self) -> None:
        self.refuse_to_repeat()
        self.undoable_effect()

    def undoable_effect(self) -> None:
        self.compute_waiting()
        self.checks.settle()
        self.has_effects, self.way = True, None

    @contextmanager
    def arm(self) -> Iterator[None]:
        way, had_effect, self.had_effect_in_arm = self.way, self.had_effect_in_arm, False
        operands = list(self.operands)
        place = self.statement, self.node, self.width, self.lines, self.unbound, self.uses_left, self.named
        self.depth += 1
        try:
            with self.exiting_if_unsupported():
                yield
            had_effect |= self.had_effect_in_arm or self.way is not way
        except UnreachedError:
            pass
        self.depth -= 1
        self.way, self.had_effect_in_arm, self.operands = way, had_effect, operands
        self.statement, self.node, self.width, self.lines, self.unbound, self.uses_left, self.named = place

    @contextmanager
    def exiting_if_unsupported(self) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            assert self.way is not None, error
            if self.called_from and isinstance(self.statement, ast.Raise):
                leave()
            self.unit.note_unfit()
            self.note_escapes()
            self.leave_if(TRUE, Way(replace(self.way.point, place=self.place, reason=str(error)), self.way.waiting))
            self.checks.suspects, self.checks.doubts = [], []
            raise UnreachedError from None

    def note_escapes(self) -> None:
        """Python is to go on from here, and may keep a lambda while the variables that it has copied change."""
        held = {
            each.maker
            for kind in self.variables.ever.values()
            for each in lambdas_in(kind)
            if each.is_brief and each.captured
        }
        if not (isinstance(self.statement, ast.Raise) or held <= self.unit.escaping):
            self.unit.escaping |= held
            code.module().is_stale = True

    def spill(self) -> None:
        """The code that all exits share."""
        variables = self.variables
        is_counting = any(
            getattr(leaf, "is_counted", False) for kind in variables.ever.values() for leaf in kind.leaves()
        )
        if not (self.called_from or self.definition.loop):
            handover.FIRST_POINT.set(
                code.choose((first := handover.FIRST_POINT.get()).eq(0), self.point_slot.get() + 1, first)
            )
        self.has_effects &= not changes_only_its_own(self.owner)
        if self.hosts or self.has_effects or self.temporaries.offsets or is_counting:
            if not code.module().is_stale:
                variables.shadow.finish()
            handover.leave(self, variables.shadow.address, self.point_slot.get())

    def burn(self, work: UOp | int) -> None:
        FUEL.set(left := FUEL.get() - work)
        with when(left < 0, is_rare=True):
            self.leave_if(handover.must_exit(), None if self.had_effect_in_arm else self.way)
