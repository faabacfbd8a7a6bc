"""Ends the trace of a pass: says what the next pass starts from, and what the user's variables get on leaving."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from nbtensor.capture import finalisers, harmless
from nbtensor.capture.arrays.memory import Array, owner_of
from nbtensor.capture.harmless import NUMBERS
from nbtensor.runs.repeats import storage
from nbtensor.runs.repeats.arrays import Form, Owner
from nbtensor.runs.repeats.masks import Selected, picked
from nbtensor.runs.repeats.operations import Operations
from nbtensor.runs.repeats.outside import OVERLAPS, Outer, Variable, attribute, content
from nbtensor.runs.repeats.script import Call, Late, Register, UntraceableError, listed, packed, require


class Closing:
    def __init__(self, operations: Operations) -> None:
        self.operations, self.script, self.arrays = operations, operations.script, operations.arrays
        self.outside, self.varying = operations.outside, operations.lessons.varying
        self.variables = [*self.outside.variables.values()]
        self.assigned = [variable for variable in self.variables if variable.is_assigned]
        self.successors: dict[Owner, Owner] = {}  # for each input, the array that takes its place in the next pass
        self.replaced_tuples: set[Register] = set()
        self.built: dict[int, Register] = {}

    def learn(self) -> None:
        """Finds what was taken for a constant and is none. If there is any, the pass must be traced again."""
        replaced = [*self.assigned]
        for variable in replaced:
            if type(variable.first) in NUMBERS:
                self.varying.add(variable.path)
            if type(variable.first) is Outer and type(variable.first.thing) is tuple is type(variable.last):
                replaced += self.items_replaced_with(variable)
        moved = {self.arrays.owner(each.first) for each in replaced if type(each.first) is np.ndarray}
        for each in self.outside.inputs.values():
            self.arrays.stored(each.array)
        for owner, path in self.operations.tables.items():
            if owner.is_written or owner in moved or owner in self.operations.targets:
                self.varying.add(("table", path))

    def items_replaced_with(self, whole: Variable) -> list[Variable]:
        """For a variable that gets a new tuple in each pass."""
        old, new = whole.first, whole.last
        if self.outside.length(old) != len(new) or sum(each.first is old for each in self.variables) > 1:
            raise UntraceableError
        self.replaced_tuples.add(old.register)
        items = [each for each in self.variables if each.holder is old and each.fetch is operator.getitem]
        for item in items:
            item.last = new[item.key]
        return items

    def close(self) -> None:
        script, outside = self.script, self.outside
        self.refuse_stale_lists()
        for variable in self.variables:
            if variable.is_read:
                self.carry(variable)
        if len({*self.successors.values()}) < len(self.successors):
            raise UntraceableError
        for method, _, item in self.operations.appended:
            script.effects.append(Call(operator.call, (method.register, self.build(item, True)), script.unused))
        values = [self.build(variable.last, False) for variable in self.assigned]
        if self.replaced_tuples & self.operations.handled:
            raise UntraceableError
        self.arrays.cut()
        self.keep_inputs()
        for variable, value in zip(self.assigned, values, strict=True):
            arguments = variable.holder.register, script.new(variable.key)
            script.add(
                script.leaving,
                setattr if variable.fetch in (attribute, content) else operator.setitem,
                *arguments,
                value,
            )
            outside.check(partial(_has_no_finaliser, variable.fetch), *arguments)
        outside.finish()

    def refuse_stale_lists(self) -> None:
        """A list gets its items at the end of a pass, or on leaving."""
        growing = {holder.register for _, holder, _ in self.operations.appended}
        for variable in self.variables:
            if variable.holder.register in growing and variable.fetch is not attribute:
                raise UntraceableError
            if variable.is_assigned and variable.holder.register in self.operations.searched:
                raise UntraceableError

    def carry(self, variable: Variable) -> None:
        first, last = variable.first, variable.last
        if type(first) is np.ndarray:
            if type(last) is not np.ndarray or (first.base is None) != (last.base is None):
                raise UntraceableError
            old, new = self.arrays.owner(first), self.arrays.stored(last)
            if (Form.of(first), old.form) != (Form.of(last), new.form) or self.successors.setdefault(
                old, new
            ) is not new:
                raise UntraceableError
        elif type(first) is Late and type(last.example if type(last) is Late else last) in NUMBERS:
            assert first.register is not None
            self.script.moves[first.register] = self.operations.register(last)[0]
        elif first is not last and not (type(first) is Outer and first.register in self.replaced_tuples):
            raise UntraceableError

    def build(self, value: Any, in_pass: bool) -> Register:
        """A register for the object that the user would have."""
        kind, script = type(value), self.script
        if kind in (Late, Outer) or kind in harmless.ATOMS or kind is slice:
            return self.operations.register(value)[0]
        if id(value) not in self.built:
            calls = script.segments[-1] if in_pass else script.leaving
            if kind is np.ndarray:
                self.built[id(value)] = self.array(value, calls)
            elif kind is Selected:
                whole, mask = self.build(value.whole, in_pass), self.build(value.mask, in_pass)
                self.built[id(value)] = script.add(
                    calls, partial(picked, value.axis, value.has_picked_columns), whole, mask
                )
            elif kind in (tuple, list):
                parts = [self.build(part, in_pass) for part in value]
                self.built[id(value)] = script.add(calls, packed if kind is tuple else listed, *parts)
            else:
                raise UntraceableError
        return self.built[id(value)]

    def array(self, array: Array, calls: list[Call]) -> Register:
        script, owner, whole = self.script, self.arrays.stored(array), owner_of(array)
        if not owner.form.is_writable and owner.origin == script.nothing:
            raise UntraceableError  # it stands for a part of some array of the user's
        if id(whole) not in self.built:
            assert owner.storage is not None
            publish = partial(storage.publish, owner.form)
            origin = script.add(calls, publish, script.residence, owner.origin, owner.storage)
            self.built[id(whole)] = script.add(calls, operator.attrgetter("array"), origin)
            if calls is not script.leaving:
                owner.origin = origin
        is_view = array is not whole
        return script.add(calls, Form.of(array).view_of, self.built[id(whole)]) if is_view else self.built[id(whole)]

    def keep_inputs(self) -> None:
        script, inputs, kept = self.script, [*self.outside.inputs.values()], {*self.successors.values()}
        changing = [each for each in inputs if each.owner.is_written or self.successors[each.owner] is not each.owner]
        is_in_place = any(each.owner.is_written for each in inputs)
        if not self.operations.indexed.isdisjoint(each.owner for each in changing):
            raise UntraceableError
        for each in changing:
            successor = self.successors[each.owner]
            assert successor.storage is not None and each.owner.storage is not None
            script.moves |= {each.storage: successor.storage, each.origin: successor.origin}
            if is_in_place:
                arguments = script.residence, each.owner.origin, each.owner.storage
                call = Call(partial(storage.write_back, each.owner.form), arguments, script.unused)
                script.leaving.append(call)
                script.retiring += [call] * (each.owner not in kept)
        unsteady = [*changing * is_in_place, *(each for each in inputs if each.owner in self.operations.targets)]
        written = script.add(script.entry, _arrays_of, *(each.origin for each in unsteady))
        others = script.add(script.entry, _arrays_of, *(each.origin for each in inputs))
        self.outside.check(_are_apart, written, others, path=OVERLAPS)
        self.outside.check(lambda arrays, vectors: not _overlap(arrays, vectors), written, script.vectors)
        for register in self.operations.borrowed:
            if is_in_place and self.operations.appended:
                raise UntraceableError
            script.segments[0].append(Call(_require_apart, (written, register), script.unused))


def _arrays_of(*origins: storage.Origin) -> list[Array]:
    return [origin.array for origin in origins]


def _are_apart(written: Sequence[Array], inputs: Sequence[Array]) -> bool:
    """They are distinct objects, but some may be views."""
    return not any(a is not b and np.may_share_memory(a, b) for a, b in product(written, inputs))


def _overlap(arrays: Sequence[Array], others: Iterable[Array]) -> bool:
    return any(np.may_share_memory(*pair) for pair in product(arrays, others))


def _require_apart(written: Sequence[Array], item: Any) -> None:
    require(type(item) is np.ndarray and not _overlap(written, [item]))


def _has_no_finaliser(fetch: Any, holder: Any, key: Any) -> bool:
    return not finalisers.may_run(getattr(holder, key, None) if fetch is attribute else fetch(holder, key))
