"""One native function under way, and the ways in which it leaves work to Python.

Every exit in a statement goes back to the statement's last effect, or to its start. Python is given the values that
were waiting then, and does the rest again. So an operation needs only to make its checks before its effect.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CellType
from typing import Any, TypeVar

from nbtensor.capture.loops.names import PRIVATE
from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code, cpython
from nbtensor.loops.checks import Checks
from nbtensor.loops.code import INT, TRUE, WORD, Slot, Word, routine, when
from nbtensor.loops.cpython import FUEL, GARBAGE_LIMIT
from nbtensor.loops.definitions import Definition, Point
from nbtensor.loops.restated.marks import changes_only_its_own, is_model
from nbtensor.loops.scope import UnreachedError, UnsupportedError, leave
from nbtensor.loops.translation.strips import Strip
from nbtensor.loops.translation.unit import Unit
from nbtensor.loops.translation.variables import CONTENTS, State, Variables, merged
from nbtensor.loops.values import allocation, heap
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value, box, erased, references
from nbtensor.loops.values.formulas import Formula, Method
from nbtensor.loops.values.heap import Collection
from nbtensor.loops.values.known import UNSET
from nbtensor.loops.values.records import Record
from nbtensor.loops.values.tuples import lambdas_in

Made = TypeVar("Made")

FRAMES = Word("frames")  # a list that gains, for each function that exits, its point, waiting values and variables
POLL = Word("poll")  # a function that lets signals and other threads in, and says whether to exit
_WAITING = Word("waiting")
# In a task, which must not touch Python: where the loop's shadow is to be copied, its point, and the fuel in store
SAVED, POINT, TANKS = Word("saved"), Word("point"), Word("tanks")
FULL_TANK = 1 << 16
_ARITHMETIC = ast.Pass()  # in the place of the node that a check is for


class Way:
    """The code that leaves by one point. It is written when an exit first needs it."""

    def __init__(self, point: Point, waiting: Sequence[Value]) -> None:
        self.point, self.waiting = point, waiting
        self.code: code.Statements = []
        self.array_reads = code.module().array_reads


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
            table.set("is_walked", before)


@dataclass
class Handler:
    classes: tuple[type[BaseException], ...]
    is_native: bool
    loops: int  # how many are around its `try`
    start: tree.Block = field(default_factory=lambda: tree.Block([]))  # it begins where this ends
    states: list[State] = field(default_factory=list)


class Frame:
    statement: ast.stmt
    node: ast.AST  # the one whose own operation is being compiled
    way: Way | None = None  # none from an effect until its expression has a value
    operands_before = 0  # how many were waiting before those of `node`
    strip: Strip | None = None
    depth = 0  # of the arms around the code under way
    width = 0
    spendings = scratches = 0
    inner_key: Hashable = None
    key: Hashable = None  # which version of the function this is
    is_keeping = False  # the expression under way may be kept from pass to pass
    is_ending = False  # the operation is the last that the statement does
    give: Callable[[Value], None]  # returns from the function
    give_item: Callable[[Value], None]  # yields
    hosts: tuple[Frame, ...] = ()  # those that a generator is written into, outermost first
    called_from: tuple[str, int] | None = None  # the user's source and line, if this is a model

    def __init__(self, unit: Unit, definition: Definition, owner: Any, outers: Iterable[str] = ()) -> None:
        self.unit, self.definition, self.owner = unit, definition, owner
        self.variables = Variables(unit, definition, owner, [*outers, *definition.own, *definition.hidden])
        self.checks = Checks(self.leave_on_fault)
        self.operands: list[tuple[ast.AST, Value]] = []
        self.unbound: dict[str, Value] = {}  # what the earlier statements of a group have assigned
        self.uses_left: dict[str, int] = {}  # of those that nothing reads afterwards
        self.lines: code.Statements = []  # of this statement
        self.temporaries: list[int] = []  # the offsets in the shadow of all of the function's
        self.owned: list[int] = []  # those of this statement
        self.point_slot = Slot(WORD)
        self.leaving = tree.Block([])
        self.loops: list[Loop] = []
        self.handlers: list[Handler] = []  # in the order in which they would be asked
        self.has_effects = self.had_effect_in_arm = False

    def guest(self, definition: Definition, owner: Any) -> Frame:
        """For a generator. Nothing would release its arrays if the loop left early, so they are not counted."""
        made = Frame(self.unit, definition, owner)
        made.hosts, made.called_from = (*self.hosts, self), self.place if is_model(owner) else None
        made.variables.counts_references = False
        return made

    @property
    def place(self) -> tuple[str, int]:
        return self.called_from or (self.definition.source, self.statement.lineno)

    def start(self, arguments: Mapping[str, Value]) -> None:
        variables = self.variables
        variables.assign(list(arguments.items()))
        variables.shadow.start()
        given = {name for name, value in arguments.items() if value.cls is CellType}
        self.begin(self.definition.body[0])
        made = {
            name: Record(self.form(CellType, (name, str(id(self.definition))))).new()
            for name in self.definition.cells
            if name not in given
        }
        for name in filter(arguments.__contains__, made):
            with self.exiting_if_unsupported():
                made[name].write(CONTENTS, made[name].admitted(CONTENTS, arguments[name]))
        variables.assign(list(made.items()))
        variables.cells = {*given, *made}

    # Statements and expressions

    def begin(self, node: ast.stmt, *, is_in_group: bool = False) -> None:
        self.statement = self.node = node
        self.operands, self.operands_before = [], 0
        self.is_ending, self.width = False, 2 * (node in self.unit.lessons.wide)
        if not is_in_group:
            self.owned, self.scratches, self.unbound, self.uses_left = [], 0, {}, {}
            self.mark()

    def read(self, name: str) -> Value:
        if name in self.unbound and name in self.uses_left:
            self.uses_left[name] -= 1
        is_last = self.uses_left.get(name) == 0
        return (self.unbound.pop if is_last else self.unbound.get)(name, None) or self.variables.read(name)

    def end_group(self) -> None:
        if self.unbound and self.is_unconditional():
            self.bind([])
        elif self.unbound:
            self.unit.ungrouped.add(self.statement)
            code.module().is_stale = True

    def is_unconditional(self) -> bool:
        return code.module().writer.body is self.lines

    def bind(self, pairs: Sequence[tuple[str, Value]]) -> None:
        self.checks.settle()
        self.compute_unbound()
        own, unbound, self.unbound = pairs, self.unbound, {}
        pairs = [*((name, value.computed()) for name, value in unbound.items()), *own]
        cells, registers = self.variables.cells, self.variables.registers
        self.has_effects |= any(
            name in cells or not (name in self.definition.own or name[0] == PRIVATE) for name, _ in pairs
        )
        if any(name in cells or name not in registers or references(value) for name, value in pairs):
            self.refuse_to_repeat()
        self.variables.assign(pairs)
        kinds = self.unit.kinds.setdefault(self.line(), {})
        kinds |= {name: str(value) for name, value in own if name.isidentifier() and value != UNSET}

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        outer = self.node, self.operands_before, self.width
        self.node, self.operands_before = node, len(self.operands)
        if self.width < 2:
            self.width = isinstance(node, ast.BinOp) and (self.width or isinstance(node.op, ast.Mod | ast.BitAnd))
        yield
        del self.operands[self.operands_before :]
        self.node, self.operands_before, self.width = outer

    def finished(self, node: ast.AST, value: Value) -> Value:
        if not isinstance(node, ast.Constant):
            self.operands.append((node, value))
        if self.way is None or self.had_effect_in_arm:
            self.mark()
        return value

    # Exits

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
        owned, pending = self.owned, (self.checks.suspects, self.checks.doubts)
        with when(condition):
            self.checks.settle()
            self.release_temporaries()
            for loop in reversed(self.loops[handler.loops :]):
                loop.end_walks()
            code.jump(handler.start)
        self.owned, (self.checks.suspects, self.checks.doubts) = owned, pending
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
                _note_waiting(*map(erased, way.waiting))
            code.jump(self.leaving)
        self.unit.points.append(way.point)

    def compute_waiting(self, all_of_them: bool = False) -> None:
        for _, value in self.operands[: None if all_of_them else self.operands_before]:
            value.computed()
        self.compute_unbound()

    def compute_unbound(self) -> None:
        for value in reversed(self.unbound.values()):  # as the later ones may store the earlier on their way
            value.computed()

    def waiting_formulas(self) -> int:
        formulas = (getattr(value, "holder", value) for _, value in self.operands[: self.operands_before])
        return sum(isinstance(each, Formula) and not each.result for each in (*formulas, *self.unbound.values()))

    def refuse_to_repeat(self) -> None:
        if self.strip and self.strip.is_repeatable:
            self.unit.unrepeatable.add(self.strip.loop)
            code.module().is_stale = True

    def checked_ahead(self, index: UOp, length: UOp) -> UOp | None:
        return self.strip.checked(index, length, self.depth) if self.strip else None

    def note_test(self, condition: UOp) -> None:
        if self.strip:
            self.strip.note_test(condition)

    def element(self, array: Array, offset: UOp) -> Value:
        with code.into(room := code.room()):
            value = array.read(offset)
        if self.strip and len(value.components) == 1:
            self.strip.note_load(value.components[0], array.data + offset, room)
        return value

    def set_element(self, array: Array, offset: UOp, components: Sequence[UOp]) -> None:
        self.undoable_effect()
        array.write(offset, components)
        if self.strip and self.strip.is_repeatable and not code.module().is_stale:  # or kinds may yet settle
            for index, each in enumerate(components):
                if not self.strip.note_store(each, array.data, offset + 8 * index, self.depth):
                    self.refuse_to_repeat()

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
        place = self.statement, self.node, self.width, self.lines, self.unbound, self.uses_left
        self.depth += 1
        try:
            with self.exiting_if_unsupported():
                yield
            had_effect |= self.had_effect_in_arm or self.way is not way
        except UnreachedError:
            pass
        self.depth -= 1
        self.way, self.had_effect_in_arm, self.operands = way, had_effect, operands
        self.statement, self.node, self.width, self.lines, self.unbound, self.uses_left = place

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

    def branch(self, condition: UOp, *arms: Callable[[], None]) -> None:
        """Takes the code for when it holds, and for when it does not."""
        self.compute_waiting(all_of_them=True)
        self.checks.settle()
        if (decided := code.fixed(condition)) is not None:
            arms[1 - decided]()
            return
        self.note_test(condition)
        before, after = self.variables.state, list[State]()
        with code.either(condition) as sides:
            for side, write in zip(sides, arms, strict=True):
                self.variables.state = dict(before)
                with side, self.arm():
                    write()
                    self.checks.settle()
                    after.append(self.variables.state)
        self.variables.state = merged(after)

    def spill(self) -> None:
        """The code that all exits share. A function with no effects tells nothing, and is called again by Python."""
        variables = self.variables
        is_counting = any(
            getattr(leaf, "is_counted", False) for kind in variables.ever.values() for leaf in kind.leaves()
        )
        self.has_effects &= not changes_only_its_own(self.owner)
        if self.hosts or self.has_effects or self.temporaries or is_counting:
            if not code.module().is_stale:
                variables.shadow.finish()
            _leave(self, variables.shadow.address, self.point_slot.get())

    # Resources

    def own(self, array: UOp) -> None:
        self.refuse_to_repeat()
        shadow = self.variables.shadow
        self.owned.append(offset := shadow.offset(len(self.temporaries), WORD))
        self.temporaries.append(offset)
        with code.into(code.module().writer.prologue):
            code.store(0, shadow.address, offset, shadow)
        code.store(array, shadow.address, offset, shadow)

    def line(self) -> int:
        return self.unit.line_of(self.definition, self.statement)

    def is_owned(self, array: UOp) -> UOp:
        shadow = self.variables.shadow
        return code.any_of(*(code.load(WORD, shadow.address, offset, shadow).eq(array) for offset in self.owned))

    def release_temporaries(self) -> None:
        shadow = self.variables.shadow
        for offset in self.owned:
            allocation.release_reference(code.load(WORD, shadow.address, offset, shadow))
            code.store(0, shadow.address, offset, shadow)
        self.owned = []

    def next_scratch(self) -> int:
        self.scratches += 1
        return self.scratches

    def spend(self, work: UOp | int) -> None:
        self.refuse_to_repeat()
        FUEL.set(FUEL.get() - work)
        self.spendings += 1

    def burn(self, work: UOp | int) -> None:
        FUEL.set(left := FUEL.get() - work)
        with when(left < 0, is_rare=True):
            self.leave_if(_must_exit(), None if self.had_effect_in_arm else self.way)

    # What the unit knows

    def remembered(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """A model serves many places, which must not share their kinds."""
        return self.unit.remembered((self.node, self.inner_key, key, self.called_from and self.key), make)

    def within(self, key: Hashable, work: Callable[[], Made]) -> Made:
        outer, self.inner_key = self.inner_key, key
        try:
            return work()
        finally:
            self.inner_key = outer

    def note_array_work(self) -> None:
        self.unit.has_array_work = True
        code.module().array_reads += 1

    def may_fuse(self) -> bool:
        return self.statement not in self.unit.lessons.unfused

    def note_fused(self, muted: UOp) -> None:
        if self.may_fuse():
            self.unit.fused_faults[muted.src[1].arg] = self.statement

    def has_read_arrays(self) -> bool:
        return not self.way or self.way.array_reads < code.module().array_reads

    def note_narrow(self) -> None:
        if self.way:
            self.way.point.may_overflow = True

    def may_use_array_rules(self) -> bool:
        if self.way and not self.called_from:
            self.way.point.has_array_calls = True
        return self.statement not in self.unit.lessons.unassuming

    def may_assume(self) -> bool:
        if self.way and not self.called_from:
            self.way.point.has_assumed = True
        return self.statement not in self.unit.lessons.unassuming

    def form(self, cls: type, keys: tuple[str, ...] = ()) -> Any:
        return self.unit.scanner.form(cls, keys)


@routine("cold", code.a_word)
def boxed_together(*values: Value) -> UOp:
    return cpython.new_tuple(*map(box, values))


@routine("cold", code.nothing)
def _note_waiting(*values: Value) -> None:
    with when(SAVED.get().eq(0)):
        _WAITING.set(cpython.new_tuple(*map(box, values)))


@routine("cold", code.nothing)
def _leave(frame: Frame, address: UOp, point: UOp) -> None:
    is_saved = SAVED.get().ne(0) if frame.definition.loop else code.FALSE
    with when(code.not_(is_saved)):
        hand_over(frame, address, point)
    with when(is_saved):
        POINT.set(point)
        heap.copy(SAVED.get(), address, code.word(frame.variables.shadow.size))


@routine("cold", code.nothing)
def hand_over(frame: Frame, address: UOp, point: UOp) -> None:
    shadow = frame.variables.shadow
    values = [shadow.read(address, name, kind) for name, kind in frame.variables.ever.items()]
    if (*frame.hosts, frame)[0].has_effects:
        with when(SAVED.get().eq(0)):
            _add_frame(point, cpython.new_tuple(*map(box, values)))
    for value in values:
        allocation.release(value)
    for offset in frame.temporaries:
        allocation.release_reference(code.load(WORD, address, offset, shadow))


@routine("cold")
def _add_frame(point: UOp, variables: UOp) -> None:
    with when(_WAITING.get().eq(0)):
        _WAITING.set(cpython.new_tuple())
    frame = cpython.new_tuple(cpython.new_int(point), _WAITING.get(), variables)
    _WAITING.set(0)
    cpython.api("PyList_Append", FRAMES.get(), frame, result=INT)
    cpython.decref(frame)


@routine("cold", lambda: TRUE)
def _must_exit() -> UOp:
    FUEL.set(FULL_TANK)
    TANKS.set(tanks := TANKS.get() - 1)
    result = Slot(tanks < 0)
    with when(SAVED.get().eq(0)):
        cpython.decref(answer := cpython.call_python(POLL.get()))
        with when(answer.eq(0)):
            save_error()
        result.set(answer.ne(cpython.held(False)) | (cpython.GARBAGE.get() > GARBAGE_LIMIT.get() * 4))
    return result.get()


RESULT = Word("result")  # a list, for the error that a call into Python raised, or its result if that was unexpected


@routine("cold")
def save_error() -> None:
    parts = code.stacked(0, 0, 0)
    for name in ("PyErr_Fetch", "PyErr_NormalizeException"):
        cpython.api(name, parts, parts + 8, parts + 16, result=None)
    cls, error, traceback = (code.load(WORD, parts, offset, "stack") for offset in (0, 8, 16))
    with when(traceback.ne(0)):
        cpython.api("PyException_SetTraceback", error, traceback, result=INT)
    cpython.api("PyList_Append", RESULT.get(), error, result=INT)
    cpython.decref(cls, error, traceback)
