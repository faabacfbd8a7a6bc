"""Finds out whether the passes of a loop may run side by side, with the same result.

They may if no variable goes from one to the next and none needs Python. Each may change what it has made itself, write
its own rows or columns of some arrays, append to some lists, and begin by drawing random numbers.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nbtensor.capture.loops import names
from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.definitions import Definition
from nbtensor.loops.translation.origins import Made, Origin, Origins, flat
from nbtensor.loops.translation.shadow import Shadow
from nbtensor.loops.translation.unit import Outer, Unit
from nbtensor.loops.values import allocation
from nbtensor.loops.values.arrays import ELEMENTS, Array
from nbtensor.loops.values.base import Layout
from nbtensor.loops.values.generators import STATE
from nbtensor.loops.values.lists import List

_EXITING = ("leave.", "note_waiting.", "must_exit.", "put_back.")  # these touch only what is a task's own
_HARMLESS = ("numpy.", "scipy.linalg.", "fetestexcept", "feclearexcept", "memcmp")
_NOT_TRACED = (ELEMENTS, "stored", "positions", "totals", "stack", "muted", allocation.SCRATCH)


class Part(NamedTuple):
    """Where a pass's own part of an array lies: at its counter plus a shift, which may be a variable's value."""

    axis: int = 0
    sign: int = 1
    shift: int | str = 0


@dataclass
class Changes:
    """What the passes change, by the words of the context that hold it."""

    arrays: dict[int, Part | None] = field(default_factory=dict)  # None if the loop goes through its rows
    lists: dict[int, int] = field(default_factory=dict)  # with the size of an item
    generators: set[int] = field(default_factory=set)
    last_draw: ast.stmt | None = None  # a task goes that far in the passes before its own, to reach its numbers


class _DependentError(Exception):
    pass


def _need(condition: object) -> None:
    if not condition:
        raise _DependentError


def changes_of(unit: Unit, definition: Definition, root: str) -> Changes | None:
    """None if the passes may depend on one another."""
    if not isinstance(definition.loop, ast.For) or _ends_early(definition.body):
        return None
    if any(outer.is_assigned and (outer.is_input or outer.is_shared) for outer in unit.outers.values()):
        return None
    try:
        return _Analysis(unit, definition, root).changes()
    except _DependentError:
        return None


class _Analysis:
    def __init__(self, unit: Unit, definition: Definition, root: str) -> None:
        assert isinstance(definition.loop, ast.For)
        self.unit, self.definition, self.target, self.root = unit, definition, definition.loop.target, root
        self.origins = Origins(root, unit)
        self.changed: list[UOp] = []  # addresses in containers
        self.drawn: list[UOp] = []  # addresses in generators
        self.drawing: set[Hashable] = set()  # the statements that reach those, by their ids
        self.members: list[tuple[Hashable, UOp]] = []  # the regions of containers' headers, with each address in them

    def changes(self) -> Changes:
        for statements in self.origins.reached.values():
            for statement in statements:
                self.look_at(statement)
        found, changed_names = Changes(), set[str]()
        for origin in _given(self.origins.of_stores()):
            word, name, kind = self.input_at(origin)
            _need(name is None or type(kind) is Array)
            found.arrays[word] = None if name is None else self.part_of(name)
            changed_names |= {name} if name else set(names.assigned([self.target]))
        for origin in _given(self.origins.of(*self.changed)):
            word, name, kind = self.input_at(origin)
            _need(name and type(kind) is List and kind.cls is list and self.is_only_appended_to(name, kind, word))
            assert name and isinstance(kind, List)
            found.lists[word] = kind.layout.size
            changed_names.add(name)
        if self.drawn:
            found.generators = {self.word_of(origin) for origin in self.origins.of(*self.drawn)}
            found.last_draw = self.last_draw(changed_names)
        return found

    def reachable(self, name: str, seen: set[str]) -> set[str]:
        seen.add(name)
        for each in self.origins.reached[name]:
            if isinstance(each, tree.Call) and self.origins.is_open(each.function) and each.function not in seen:
                self.reachable(str(each.function), seen)
        return seen

    def look_at(self, statement: tree.Statement) -> None:
        origins = self.origins
        match statement:
            case tree.Load(_, storage, (address, _)) | tree.Store(_, storage, (address, _)):
                region = origins.regions[storage.number]
                stem = region[0] if type(region) is tuple else region
                if stem == STATE:
                    self.drawn.append(address)
                    self.drawing.add(id(statement))
                elif not (isinstance(region, Shadow | code.Word) or stem in _NOT_TRACED):
                    self.members += [(stem, address)] * (stem is not region)
                    self.changed += [address] * isinstance(statement, tree.Store)
            case tree.Call(_, UOp() as function):
                _need(origins.is_open(function.arg) or any(each is function for each in self.loaded_from_generators()))
            case tree.Call(_, str(callee), arguments, is_pure):
                if callee in ("memmove", "memset"):
                    self.changed.append(arguments[0])
                elif callee.startswith("random_") and callee not in origins.functions:
                    self.drawn.append(arguments[0])
                    self.drawing.add(id(statement))
                elif callee in origins.functions:
                    _need(origins.is_open(callee) or callee in origins.closed or callee.startswith(_EXITING))
                else:
                    _need(is_pure or callee.startswith(_HARMLESS))

    def loaded_from_generators(self) -> Iterator[UOp]:
        statements = (each for body in self.origins.reached.values() for each in body)
        return (each.result for each in statements if isinstance(each, tree.Load) and id(each) in self.drawing)

    def word_of(self, origin: Origin) -> int:
        _need(isinstance(origin, int))
        assert isinstance(origin, int)
        return origin

    def input_at(self, origin: Origin) -> tuple[int, str | None, object]:
        """Its word, its variable and its kind. The loop's items have no variable."""
        word, unit, offsets = self.word_of(origin), self.unit, code.module().offsets
        for key, (given, fact) in unit.inputs.items():
            size = Layout(fact.kind).size
            if 0 <= 8 * word - offsets.get((key, size), 8 * word + 1) < size:
                _need(not key.is_seen_by_calls if isinstance(key, Outer) else given.holder == 1 and not given.keys)
                return word, str(given.keys[0]) if given.keys else None, fact.kind
        raise _DependentError

    def uses_of(self, name: str) -> list[tuple[ast.AST, ast.AST]]:
        """The node around each mention of it, and the one around that."""
        body = ast.Module(self.definition.body, [])
        parents = {child: node for node in ast.walk(body) for child in ast.iter_child_nodes(node)}
        mentions = [node for node in parents if isinstance(node, ast.Name) and node.id == name]
        return [(parents[node], parents[parents[node]]) for node in mentions]

    def part_of(self, name: str) -> Part:
        target = self.target
        first, *others = target.elts if isinstance(target, ast.Tuple) and target.elts else [target]
        counter = getattr(first, "id", "")
        rebound = names.assigned([*self.definition.body, *others]) | _bound_within(self.definition.body)
        _need(counter and counter not in rebound)
        parts = set[Part | None]()
        for use, _ in self.uses_of(name):
            match use:
                case ast.Subscript(ast.Name(holder), key) if holder == name:
                    parts.add(_part_for(key.elts if isinstance(key, ast.Tuple) else [key], counter))
                case ast.Attribute(_, "shape" | "dtype" | "size") | ast.Call(ast.Name("len")):
                    _need(isinstance(use, ast.Attribute) or "len" not in rebound)
                case _:
                    raise _DependentError
        _need(len(parts) == 1 and (part := parts.pop()) and part.shift not in rebound and part.shift != counter)
        assert part
        return part

    def is_only_appended_to(self, name: str, kind: List, word: int) -> bool:
        """And not reached in any other way."""
        reaching = self.origins.of(*(address for stem, address in self.members if stem is kind.region))
        return _given(reaching) <= {word} and all(
            isinstance(use, ast.Attribute) and use.attr == "append" and getattr(call, "func", None) is use
            for use, call in self.uses_of(name)
        )

    def last_draw(self, changed: set[str]) -> ast.stmt:
        """Doing a pass up to there must leave no trace, once the next has begun."""
        body, draws = self.definition.body, list(self.which_draw(self.origins.functions[self.root].body))
        count = max((at + 1 for at, does in enumerate(draws) if does and len(draws) == len(body)), default=0)
        _need(0 < count < len(body) - 1 and not changed & names.mentioned(first := body[:count]).keys())
        sometimes = names.assigned(each for each in first if not isinstance(each, ast.Assign))
        has_skips = any(isinstance(each, ast.Continue | ast.NamedExpr) for each in names.in_scope(first))
        _need(not (names.assigned(first) if has_skips else sometimes).keys() & names.assigned(body[count:]))
        return first[-1]

    def which_draw(self, body: tree.Body) -> Iterator[bool]:
        """For each statement of the loop itself."""
        draws = {name for name, statements in self.origins.reached.items() if self.drawing & set(map(id, statements))}
        callers = {name for name in self.origins.reached if draws & self.reachable(name, set())}
        within: set[int] = set()
        for statement in flat(body):
            if isinstance(statement, tree.Inserted) and statement.line and id(statement) not in within:
                within.update(map(id, inner := list(flat(statement.body))))
                yield any(id(each) in self.drawing or getattr(each, "function", None) in callers for each in inner)


def _given(origins: set[Origin]) -> set[Origin]:
    return {each for each in origins if not isinstance(each, Made)}


def _part_for(indices: list[ast.expr], counter: str) -> Part | None:
    """Only slices may come before the counter, as any other index might stand for several axes, or none."""
    axis = next((at for at, each in enumerate(indices) if not isinstance(each, ast.Slice)), 0)
    match indices[axis : axis + 1]:
        case [ast.Name(name)] if name == counter:
            return Part(axis)
        case [ast.BinOp(ast.Name(name), ast.Add() | ast.Sub() as op, ast.Name(shift) | ast.Constant(int(shift)))]:
            return Part(axis, 1 if isinstance(op, ast.Add) else -1, shift) if name == counter else None
    return None


def _bound_within(body: list[ast.stmt]) -> dict[str, None]:
    """By comprehensions and inner functions, where a name may stand for something else."""
    nodes = [node for statement in body for node in ast.walk(statement)]
    stored = (node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return dict.fromkeys([*stored, *(node.arg for node in nodes if isinstance(node, ast.arg))])


def _ends_early(body: list[ast.stmt]) -> bool:
    inner = (node for node in names.in_scope(body) if isinstance(node, ast.For | ast.While))
    of_inner_loops = {each for node in inner for each in names.in_scope(node.body)}
    return any(
        isinstance(node, ast.Return) or (isinstance(node, ast.Break) and node not in of_inner_loops)
        for node in names.in_scope(body)
    )
