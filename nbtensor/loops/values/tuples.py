"""Values that are a row of others: tuples, and the objects that a function makes of such a row."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from types import GeneratorType
from typing import Any, Self

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython, iterators, lambdas
from nbtensor.loops.code import WORD
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values import heap
from nbtensor.loops.values.base import (
    Layout,
    Parts,
    Read,
    Require,
    Sizes,
    Value,
    box,
    build,
    flatten,
    join,
    part,
    unbox,
    under,
)
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.known import NONE, Known, is_counterpart
from nbtensor.loops.values.numbers import Scalar
from nbtensor.loops.values.text import Text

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

    def lasting(self) -> Value:
        return replace(self, items=tuple(item.lasting() for item in self.items))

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

    @property
    def length(self) -> UOp:
        return code.word(len(self.items))

    def for_each(self, work: Callable[[Value], None]) -> None:
        for item in self.items:
            work(item)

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
class OpenTuple(Value):
    """A tuple whose length is known only when the code runs. Its items lie in memory, and hold no container."""

    items: Fact = field(default_factory=Fact)
    data: UOp = part()
    length: UOp = part()
    is_last_resort = True

    @property
    def family(self) -> Hashable:
        return OpenTuple

    @property
    def cls(self) -> type:
        return tuple

    def __str__(self) -> str:
        return f"tuple[{self.items.kind if is_flat(self) else '...'}, ...]"

    def parts(self) -> Parts:
        return [(("data",), self.data), (("length",), self.length)]

    def built(self, read: Read) -> Self:
        return replace(self, data=read(("data",), WORD), length=read(("length",), WORD) & code.LENGTHS[1] - 1)

    def joined(self, other: OpenTuple) -> Self:
        self.items.unify(other.items)
        return self

    def canonical(self) -> Self:
        return replace(self, items=self.items.root)

    def read(self, index: UOp) -> Value:
        layout = Layout(self.items.kind)
        return layout.load(self.data, index * layout.size, self.items.root)

    def write(self, index: UOp, value: Value) -> None:
        layout = Layout(self.items.kind)
        layout.store(value, self.data, index * layout.size, self.items.root)

    def for_each(self, work: Callable[[Value], None]) -> None:
        with code.counting(self.length) as index:
            work(self.read(index))

    def unfilled(self, length: UOp, require: Require) -> Self:
        require((data := heap.try_to_allocate(length * Layout(self.items.kind).size)).ne(0))
        return replace(self, data=data, length=length)

    def boxed(self) -> UOp:
        with code.when((result := cpython.api("PyTuple_New", self.length)).ne(0)), code.counting(self.length) as index:
            code.store(box(self.read(index)), result, index * 8 + tuple.__basicsize__, cpython.OBJECTS)
        return result

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(cpython.is_a(pointer, tuple))
        made = self.unfilled(cpython.SIZE[pointer], require)
        with code.counting(made.length) as index:
            fits, item = unbox(self.items.kind, cpython.tuple_item(pointer, index))
            require(fits)
            made.write(index, item)
        return made

    def example(self, sizes: Sizes) -> Any:
        return (self.items.kind.example(sizes),) * sizes.length


def is_flat(value: Value, depth: int = 3) -> bool:
    """Whether it is made of numbers and strings, in tuples that do not nest without end."""
    return all(
        depth > 0 and is_flat(leaf.items.kind, depth - 1)
        if isinstance(leaf, OpenTuple)
        else isinstance(leaf, Scalar | Text) or leaf == NONE
        for leaf in value.leaves()
    ) and not (is_used_up_by_reading(value) or holds_lambda(value))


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

    @property
    def is_iterator(self) -> bool:
        match self.items:
            case (holder, Known("flat")) if self.maker is getattr:
                return holder.cls is np.ndarray
        return self.maker in iterators.STATEFUL


@dataclass(frozen=True)
class Unstarted(Row):
    """A generator that is yet to run. Its items are the arguments of its maker, which the model stands for."""

    model: Known
    keywords: tuple[str, ...]
    key: tuple[Any, ...] | None  # by which the model may be found unfit

    @property
    def family(self) -> Hashable:
        return self.model, self.keywords, len(self.items)

    @property
    def cls(self) -> type:
        return GeneratorType

    @property
    def arguments(self) -> tuple[tuple[Value, ...], dict[str, Value]]:
        count = len(self.items) - len(self.keywords)
        return self.items[:count], dict(zip(self.keywords, self.items[count:], strict=True))

    def boxed(self) -> UOp:
        objects, keywords = list(map(box, self.items)), cpython.held(self.keywords) if self.keywords else code.NULL
        heap.work_off_queue()
        count = len(objects) - len(self.keywords)
        made = cpython.api("PyObject_Vectorcall", cpython.held(self.maker), code.stacked(*objects), count, keywords)
        cpython.decref(*objects)
        return made

    @property
    def is_inert(self) -> bool:
        return False


@dataclass(frozen=True)
class Lambda(Row):
    """A lambda or an inner function. Its maker is its syntax; its items are what it captures, then its defaults."""

    source: str
    captured: tuple[str, ...]
    owner: Known
    is_brief: bool  # what it has copied may change after the call that it is passed to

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
        isinstance(option, Unstarted)
        or (isinstance(option, Made) and option.is_iterator)
        or (isinstance(option, Row) and any(map(is_used_up_by_reading, option.items)))
        for option in value.options
    )
