"""One native function under way: its statement, the operands that wait in it, and what operations may ask of it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CellType
from typing import Any, TypeVar

from nbtensor.capture.loops.names import PRIVATE, in_scope
from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.cpython import FUEL
from nbtensor.loops.definitions import Definition
from nbtensor.loops.restated.marks import is_model
from nbtensor.loops.translation.exits import Exits
from nbtensor.loops.translation.variables import CONTENTS, State, merged
from nbtensor.loops.values import allocation
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value, references
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import UNSET
from nbtensor.loops.values.records import Record

Made = TypeVar("Made")

_HEAVY_SHARE = 1 / 4  # of the statements of each pass


class Frame(Exits):
    spendings = scratches = 0
    heavy_statements: frozenset[ast.stmt] = frozenset()
    inner_key: Hashable = None
    key: Hashable = None  # which version of the function this is
    is_keeping = False  # the expression under way may be kept from pass to pass
    is_ending = False  # the operation is the last that the statement does
    give: Callable[[Value], None]  # returns from the function
    give_item: Callable[[Value], None]  # yields

    def guest(self, definition: Definition, owner: Any) -> Frame:
        """For a generator. Nothing would release its arrays if the loop left early, so they are not counted."""
        made = Frame(self.unit, definition, owner)
        made.hosts, made.called_from = (*self.hosts, self), self.place if is_model(owner) else None
        made.variables.counts_references = False
        return made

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
            self.temporaries.current, self.scratches, self.unbound, self.uses_left = [], 0, {}, {}
            self.named = ()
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

    def waiting_formulas(self) -> int:
        formulas = (getattr(value, "holder", value) for _, value in self.operands[: self.operands_before])
        return sum(isinstance(each, Formula) and not each.result for each in (*formulas, *self.unbound.values()))

    # Strips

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
            for each, within in zip(components, array.element.offsets, strict=True):
                if not self.strip.note_store(each, array.data, offset + within, self.depth):
                    self.refuse_to_repeat()

    # Resources

    def own(self, array: UOp) -> None:
        if array is not code.NULL:
            self.refuse_to_repeat()
            self.temporaries.add(array)

    def own_new(self, array: UOp) -> None:
        self.own(array)
        if self.way:
            self.way.made.add(array)

    def has_made(self, value: Value | None) -> bool:
        """Whether nothing outside the group can see that array. A formula will get a new one when it is computed."""
        is_new = isinstance(value, Formula) and not value.result
        array = value.result[0] if isinstance(value, Formula) and value.result else value
        return is_new or bool(self.way and isinstance(array, Array) and array.owner in self.way.made)

    def is_named(self, value: Value) -> bool:
        arrays = (each.result[0] if isinstance(each, Formula) and each.result else each for each in self.named)
        owners = [each.owner for each in arrays if isinstance(each, Array)]
        return any(each is value for each in self.named) or (
            isinstance(value, Array) and any(each is value.owner for each in owners)
        )

    def keep_waiting_arrays(self) -> None:
        """To the end of this statement, since the variables that they were borrowed from may change."""
        for value in (*(value for _, value in self.operands), *self.unbound.values()):
            if not isinstance(getattr(value, "holder", value), Formula):
                allocation.retain(value)
                for reference in references(value):
                    self.own(reference)

    def own_references(self, array: UOp) -> UOp:
        return self.temporaries.count(array)

    def next_scratch(self) -> int:
        self.scratches += 1
        return self.scratches

    def spend(self, work: UOp | int) -> None:
        self.refuse_to_repeat()
        FUEL.set(FUEL.get() - work)
        self.spendings += 1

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

    def note_heavy_call(self) -> None:
        self.heavy_statements |= {self.statement}

    @property
    def is_glue(self) -> bool:
        """Whether its time goes into the functions that it calls, so that optimising it would gain nothing."""
        body = self.definition.body
        loops = [each for each in in_scope(body) if isinstance(each, ast.For | ast.While)]
        passes = [each.body for each in loops] + [body] * (bool(self.definition.loop) or not loops)
        heavy = self.heavy_statements.union(loops if self.heavy_statements else ())
        return all(len(heavy.intersection(each)) >= _HEAVY_SHARE * len(each) for each in passes)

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

    def may_stretch(self) -> bool:
        return self.unit.lessons.stretches

    @contextmanager
    def guess(self) -> Iterator[bool]:
        outer, self.guessing = self.guessing, None if self.called_from else self.node
        try:
            yield self.node not in self.unit.lessons.wrong_guesses
        finally:
            self.guessing = outer

    def may_assume(self) -> bool:
        if self.way and not self.called_from:
            self.way.point.has_assumed = True
        return self.statement not in self.unit.lessons.unassuming

    def families_under(self, key: Any) -> Collection[Hashable]:
        return self.unit.scanner.arrays_by_key.get(key, ())

    def form(self, cls: type, keys: tuple[str, ...] = ()) -> Any:
        return self.unit.scanner.form(cls, keys)
