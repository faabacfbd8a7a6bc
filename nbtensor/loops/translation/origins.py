"""Follows addresses back through the code that has been written, to where each can come from.

It heeds no order of statements and tells no two calls of a function apart, so it may find origins that no run has.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

from nbtensor.ir import Ops, UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code, threads
from nbtensor.loops.translation.unit import Outer, Unit
from nbtensor.loops.values import allocation, heap, holders
from nbtensor.loops.values.base import TAG, Layout, Value


class Made(NamedTuple):
    """By the loop itself."""

    where: UOp


UNKNOWN = None
Origin = Made | int | None  # a number is that of the word in the context that holds an input

_OWNED = ("data", "entries", "index")  # the members of a container that point to memory of its own


class Origins:
    def __init__(self, root: str, unit: Unit) -> None:
        """Of the code that the root can reach, without going into any that is cold."""
        module = code.module()
        self.functions, self.regions = {each.name: each for each in module.functions}, list(module.numbers)
        self.inputs = {key for key, (_, fact) in unit.inputs.items() if _is_plain(key, fact.kind)}
        self.makers = module.names_of(*allocation.MAKERS, heap.try_to_allocate)
        self.closed = self.makers | module.names_of(
            *allocation.FOR_TASKS, holders.exchange, threads.run_parts, threads.ask
        )
        self.sources: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self.reached: dict[str, list[tree.Statement]] = {}
        for name in (root, *(name for name in module.pointed_to if self.is_open(name))):
            self.read(name)

    def is_open(self, callee: object) -> bool:
        return callee in self.functions and callee not in self.closed and self.functions[str(callee)].use != "cold"

    def read(self, name: str) -> None:
        if name in self.reached:
            return
        self.reached[name] = statements = list(flat(self.functions[name].body))
        for statement in statements:
            match statement:
                case tree.Load(result, storage, ()):
                    self.sources[result].append(storage)
                case tree.Store(value, storage, ()):
                    self.sources[storage].append(value)
                case tree.Load(result, storage, (address, offset)):
                    self.sources[result].append(self.loaded(self.regions[storage.number], address, offset))
                case tree.Return(values):
                    for number, value in enumerate(values):
                        self.sources[name, number].append(value)
                case tree.Call((result,), str(callee)) if callee in self.makers:
                    self.sources[result].append(Made(result))
                case tree.Call(results, str(callee), arguments) if self.is_open(callee):
                    for parameter, argument in zip(self.functions[callee].parameters, arguments, strict=True):
                        self.sources[parameter].append(argument)
                    for number, result in enumerate(results):
                        self.sources[result].append((callee, number))
                    self.read(callee)

    def loaded(self, region: Hashable, address: UOp, offset: UOp) -> Hashable:
        if region in self.inputs:
            return (int(address.src[1].arg) + int(offset.lowest)) // 8
        return address if type(region) is tuple and region[-1] in _OWNED else UNKNOWN

    def of(self, *addresses: UOp) -> set[Origin]:
        waiting: list[Hashable] = list(addresses)
        seen = set(waiting)
        while waiting:
            if not isinstance(node := waiting.pop(), Origin):
                waiting += (new := set(self.behind(node)) - seen)
                seen |= new
        return {each for each in seen if isinstance(each, Origin)}

    def behind(self, node: Hashable) -> Collection[Hashable]:
        if not isinstance(node, UOp):
            return self.sources[node]
        match node.op:
            case Ops.CONST:
                return ()
            case Ops.DEFINE_REG:
                return (Made(node),)
            case Ops.WHERE:
                return node.src[1:]
            case Ops.ADD:  # what is added to an address comes second
                return (node.src[node.src[0].op is Ops.CONST],)
        return self.sources.get(node) or (UNKNOWN,)

    def of_stores(self) -> set[Origin]:
        """Those of the arrays that the user's code stores to."""
        return self.of(*code.module().stored_to)


def _is_plain(key: Hashable, kind: Value) -> bool:
    """Whether its words hold the same things throughout."""
    return not (isinstance(key, Outer) and key.is_shared) and all(path[-1:] != TAG for path in Layout(kind).places)


def flat(body: tree.Body, seen: set[int] | None = None) -> Iterator[tree.Statement]:
    """Exits that share their statements give them once."""
    seen = set() if seen is None else seen
    for statement in body:
        yield statement
        if isinstance(statement, tree.Branch):
            for arm in statement.arms:
                yield from flat(arm.body, seen)
        elif (inner := getattr(statement, "body", None)) and id(inner) not in seen:
            seen.add(id(inner))
            yield from flat(inner, seen)
