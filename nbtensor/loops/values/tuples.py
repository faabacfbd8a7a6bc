"""Values that are a fixed row of others: tuples, and the objects that a function makes of such a row."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython, iterators, lambdas
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values import heap
from nbtensor.loops.values.base import Parts, Read, Require, Sizes, Value, box, build, flatten, join, unbox, under
from nbtensor.loops.values.known import Known, is_counterpart

LONGEST = 32
_DEEPEST = 6


@dataclass(frozen=True)
class Row(Value):
    items: tuple[Value, ...]
    maker: Any

    @property
    def family(self) -> Hashable:
        return self.maker, len(self.items)

    @property
    def cls(self) -> type:
        return self.maker if isinstance(self.maker, type) else object

    @property
    def depth(self) -> int:
        inner = (option for item in self.items for option in item.options if isinstance(option, Row))
        return 1 + max((option.depth for option in inner), default=0)

    def parts(self) -> Parts:
        return [((index, *path), each) for index, item in enumerate(self.items) for path, each in flatten(item).items()]

    def built(self, read: Read) -> Self:
        return replace(self, items=tuple(build(item, under(read, index)) for index, item in enumerate(self.items)))

    def joined(self, other: Row) -> Self:
        return replace(self, items=tuple(map(join, self.items, other.items)))

    def mapped(self, change: Callable[[Value], Value]) -> Value:
        return replace(self, items=tuple(item.mapped(change) for item in self.items))

    def from_tuple(self, pointer: UOp, require: Require, first: int = 0) -> Value:
        require(cpython.SIZE[pointer].eq(first + len(self.items)))
        items = []
        for index, kind in enumerate(self.items, first):
            fits, item = unbox(kind, cpython.tuple_item(pointer, index))
            require(fits)
            items.append(item)
        return replace(self, items=tuple(items))

    @property
    def is_inert(self) -> bool:
        return all(item.is_inert for item in self.items)


@dataclass(frozen=True)
class Tuple(Row):
    """Its maker is `tuple`, or the class of a named one."""

    maker: Any = tuple

    def __str__(self) -> str:
        return f"{self.maker.__name__}[{', '.join(map(str, self.items))}]"

    def boxed(self) -> UOp:
        plain = cpython.new_tuple(*map(box, self.items))
        if self.maker is tuple:
            return plain
        return cpython.call_consuming(tuple.__new__, cpython.increfed(cpython.held(self.maker)), plain)

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(is_counterpart(cpython.TYPE[pointer], self.maker))
        return self.from_tuple(pointer, require)

    def example(self, sizes: Sizes) -> Any:
        return tuple(item.example(sizes) for item in self.items)

    @property
    def is_inert(self) -> bool:
        return self.maker is tuple and super().is_inert


def new_tuple(*items: Value, maker: type = tuple) -> Tuple:
    made = Tuple(items, maker)
    if len(items) > LONGEST or made.depth > _DEEPEST:
        raise UnsupportedError("a tuple that is very long or deeply nested")
    return made


@dataclass(frozen=True)
class Made(Row):
    """What `maker(*items)` gives: a range, a slice, a bound method, or an iterator that has not been stepped."""

    def __str__(self) -> str:
        return str(self.maker.__name__)

    def boxed(self) -> UOp:
        items = [box(item) for item in self.items]
        if self.maker in iterators.STATEFUL and heap.holds_containers(self):  # an iterator looks at its container
            heap.work_off_queue()
        return cpython.call_consuming(self.maker, *items)

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        pieces = cpython.call_python(iterators.taken_apart, pointer)
        require(pieces.ne(0))
        cpython.keep(pieces, code.NULL)
        cpython.decref(pieces)
        require(cpython.tuple_item(pieces, 0).eq(cpython.held(self.maker)))
        return self.from_tuple(pieces, require, 1)

    def example(self, sizes: Sizes) -> Any:
        return self.maker(*(item.example(sizes) for item in self.items))

    @property
    def is_inert(self) -> bool:
        return self.maker is not getattr and super().is_inert


@dataclass(frozen=True)
class Lambda(Row):
    """A lambda or an inner function. Its maker is its syntax, and its items are the variables that it captures."""

    source: str
    captured: tuple[str, ...]
    owner: Known

    def boxed(self) -> UOp:
        known = (cpython.increfed(cpython.held(each)) for each in (self.maker, self.captured, self.owner.thing))
        return cpython.call_consuming(lambdas.made, *known, cpython.new_tuple(*map(box, self.items)))

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(code.FALSE)
        return self

    @property
    def is_inert(self) -> bool:
        return False


def lambdas_in(value: Value) -> Iterator[Lambda]:
    for option in value.options:
        if isinstance(option, Lambda):
            yield option
        for item in option.items if isinstance(option, Row) else ():
            yield from lambdas_in(item)


def holds_lambda(value: Value) -> bool:
    """Such a value may only be passed on, since what it captured could change later."""
    return next(lambdas_in(value), None) is not None


def is_used_up_by_reading(value: Value) -> bool:
    """Such a value cannot be given a name, since its position is no part of it."""
    return any(
        (isinstance(option, Made) and option.maker in iterators.STATEFUL)
        or (isinstance(option, Row) and any(map(is_used_up_by_reading, option.items)))
        for option in value.options
    )
