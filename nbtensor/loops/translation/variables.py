"""The variables of one native function, and what is known of each at the statement that is being compiled."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

from nbtensor.ir import UOp
from nbtensor.loops import code, homes
from nbtensor.loops.definitions import Definition
from nbtensor.loops.operations import iteration, sequences
from nbtensor.loops.scope import UnreachedError, UnsupportedError, leave, require
from nbtensor.loops.translation import settings
from nbtensor.loops.translation.shadow import Shadow
from nbtensor.loops.translation.unit import Outer, Unit, read_input, write_input
from nbtensor.loops.values import allocation, holders
from nbtensor.loops.values.base import Mixed, Register, Value, build, erased, flatten, join, references
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.known import UNSET
from nbtensor.loops.values.records import Record
from nbtensor.loops.values.tuples import holds_lambda, is_used_up_by_reading


class Held(NamedTuple):
    value: Value
    is_current: bool  # or it is only a kind, and the parts are in the register


State = dict[str, Held]
CONTENTS = "cell_contents"


def merged(states: Sequence[State]) -> State:
    """Where paths meet. A value that all of them have kept is still good."""
    if not states:
        raise UnreachedError
    first, *others = states
    return {
        name: held
        if all(other[name] is held for other in others)
        else Held(join(*(s[name].value for s in states)), False)
        for name, held in first.items()
    }


def caught_up(state: State, at_head: State, facts: dict[str, Fact]) -> State:
    """On leaving a loop whose facts have widened since its head. Or each loop around it would need a round more."""
    untouched = ((name, fact.kind) for name, fact in facts.items() if state[name] is at_head[name])
    return state | {name: Held(kind, False) for name, kind in untouched if kind != state[name].value}


class Variables:
    keeps_record = True  # of each assignment, in the shadow
    counts_references = True  # or its arrays last until the exit

    def __init__(self, unit: Unit, definition: Definition, owner: Any, in_registers: Iterable[str]) -> None:
        self.unit, self.definition, self.owner = unit, definition, owner
        self.registers = {name: Register() for name in in_registers}
        self.ever: dict[str, Value] = dict.fromkeys(self.registers, UNSET)
        self.state: State = dict.fromkeys(self.registers, Held(UNSET, True))
        self.shadow = Shadow()
        self.cells: set[str] = set()  # those whose register holds a cell, which inner functions share
        for name, register in self.registers.items():
            register.set(UNSET)
            self.shadow.write(name, UNSET, {})

    def peek(self, name: str) -> Value:
        value, is_current = self.state[name]
        if not is_current:
            self.state[name] = Held(value := self.registers[name].get(value), True)
        return value

    def dropping(self, name: str) -> Value:
        """Its value, with no more of its parts loaded than it takes to release it."""
        value, is_current = self.state[name]
        is_loaded = is_current or references(vague := build(value, lambda _, dtype: code.fresh(dtype)))
        return self.peek(name) if is_loaded else vague

    def outer(self, name: str, owner: Any = None) -> Outer:
        outer = self.unit.outer(owner or self.owner, name)
        if name not in self.registers or owner:
            outer.learn("is_seen_by_calls") if self.definition.loop is None or owner else None
        return outer

    def read(self, name: str, owner: Any = None) -> Value:
        """With an owner, it is a variable of that module."""
        if name in self.cells and not owner:
            require((cell := self.cell(name)).is_set(CONTENTS))
            return cell.read(CONTENTS)
        if name in self.registers and not owner:
            value = self.peek(name)
            if UNSET in value.options and name not in self.definition.own:
                is_new = not (outer := self.outer(name)).is_input
                self.unit.need(outer, self.owner, name)
                if is_new:  # this round is lost, but it can still learn from what follows
                    value = read_input(outer, Fact(join(outer.fact.kind, Mixed(value.options).without(UNSET))))
        else:
            value = self.of_outer(name, owner)
        if value == UNSET and (name.startswith(".") or (self.unit.model and name in self.registers)):
            leave()  # our own code, in an early round
        if value == UNSET:
            raise UnsupportedError(f"`{name}`, which has no value")
        if isinstance(value, Mixed) and UNSET in value.among:
            require(~value.holds(UNSET))
            value = value.without(UNSET)
            if name in self.registers and not owner:
                self.state[name] = Held(value, True)
        return value

    def cell(self, name: str) -> Record:
        return cast(Record, self.peek(name))

    def captured(self, name: str) -> Value:
        return self.cell(name) if name in self.cells else self.read(name)

    def as_it_is(self, name: str) -> Value:
        """With no check that it is set."""
        return self.peek(name) if name in self.registers else self.of_outer(name)

    def of_outer(self, name: str, module: Any = None) -> Value:
        unit, owner = self.unit, module or self.owner
        unit.need(outer := self.outer(name, module), owner, name)
        if outer.is_assigned:
            return read_input(outer, outer.fact)
        count = homes.own_value(owner, name) if name in settings.counts_in(self.definition) else None
        if type(count) is int and count > 1 and count in unit.scanner.fixed_lengths:
            return unit.fetched(homes.own_value, owner, (name,), settings.kind_of)
        return code.once(outer, lambda: read_input(outer, outer.fact))

    def assign(self, pairs: Sequence[tuple[str, Value]]) -> None:
        """All at once, so that no array is dropped in the middle of a swap."""
        dropped, displaced = [], []
        if any(value == UNSET for name, value in pairs if name in self.cells):
            raise UnsupportedError("`del` of a variable that an inner function sees")
        pairs = [(n, self.cell(n).admitted(CONTENTS, v, replaces=True) if n in self.cells else v) for n, v in pairs]
        for name, value in pairs:
            if name in self.cells:
                displaced.append(self.cell(name).exchange(CONTENTS, value))
            elif name in self.registers:
                value = value if self.counts_references else value.lasting()
                allocation.retain(value)
                dropped.append(old := self.dropping(name))
                if self.keeps_record:
                    self.shadow.write(name, value, {} if isinstance(old, Mixed) else flatten(old))
                self.registers[name].set(value)
                self.state[name], self.ever[name] = Held(value, True), join(self.ever[name], erased(value))
            else:
                displaced.append(self.assign_outer(name, value, self.owner))
        for value in dropped:
            allocation.release(value)
        for reference in filter(lambda each: each is not code.NULL, displaced):
            allocation.release_reference(reference)

    def assign_outer(self, name: str, value: Value, owner: Any) -> UOp:
        """It gives a reference for the caller to release, or null."""
        if holds_lambda(value) and getattr(value, "items", True):
            raise UnsupportedError("a lambda that is kept for later")
        (outer := self.outer(name, None if owner is self.owner else owner)).learn("is_assigned")
        self.unit.need(outer, owner, name)
        outer.fact.widen(value := holders.fit_to_hold(value))
        write_input(outer, outer.fact, value)
        return holders.hold(code.in_context((holders.HOLDERS, outer), holders.SIZE), value)

    def record(self, names: Iterable[str]) -> None:
        for name in names:
            self.shadow.write(name, self.peek(name), {})

    def open_loop(self, facts: dict[str, Fact]) -> None:
        """The facts cover what the variables that a loop assigns hold at its head."""
        self.close_loop(facts)
        for name, fact in facts.items():
            self.state[name] = Held(fact.kind, False)
            self.ever[name] = join(self.ever[name], erased(fact.kind))

    def close_loop(self, facts: dict[str, Fact]) -> None:
        for name, fact in facts.items():
            fact.widen(self.state[name].value)


def nameable(value: Value) -> Value:
    if is_used_up_by_reading(value):
        raise UnsupportedError("an iterator that is kept for later")
    return value


def unpacked(target: ast.expr, value: Value) -> list[tuple[str, Value]]:
    if isinstance(target, ast.Name):
        return [(target.id, nameable(value))]
    if not isinstance(target, ast.Tuple | ast.List):
        raise UnsupportedError("this target of an assignment")
    star = next((at for at, each in enumerate(target.elts) if isinstance(each, ast.Starred)), None)
    count, targets = len(target.elts), (each.value if isinstance(each, ast.Starred) else each for each in target.elts)
    items = iteration.every_item(value, count) if star is None else sequences.around_star(value, star, count - star - 1)
    return [pair for inner, item in zip(targets, items, strict=True) for pair in unpacked(inner, item)]
