"""Writes statements by calling Python functions, so that native code reads much as it would in C.

Every function takes the address of the context first: the memory that belongs to one entry into native code.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import count
from typing import Any, NamedTuple, SupportsInt, TypeVar, cast

from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir import statements as tree

Int = UOp | int
Statements = list[tree.Statement]
Result = TypeVar("Result")

WORD, INT, BOOL, DOUBLE = dtypes.int64, dtypes.int32, dtypes.bool_, dtypes.float64
TRUE, FALSE, NULL = UOp.const(True, BOOL), UOp.const(False, BOOL), UOp.const(0, WORD)
LENGTHS = (0, 1 << 56)  # no memory holds more, and sums of such numbers cannot overflow


@dataclass
class Writer:
    """One function under way."""

    use: str
    context: UOp
    prologue: Statements
    body: Statements
    known: dict[Hashable, Any] = field(default_factory=dict)  # what the prologue has worked out
    from_prologue: set[int] = field(default_factory=set)  # the serial numbers of its names
    unread: set[int] = field(default_factory=set)  # those of the variables that it has not loaded
    checked: dict[Hashable, UOp] = field(default_factory=dict)  # the results of checks on every path to here
    has_loops: bool = False


class Module:
    writer: Writer

    def __init__(self) -> None:
        self.functions: list[tree.Function] = []
        self.symbols: dict[str, int] = {}
        self.routines: dict[Hashable, tuple[str, Any]] = {}
        self.postponed: list[Callable[[], object]] = []
        self.numbers: dict[Hashable, int] = {}
        self.offsets: dict[Hashable, int] = {}  # in the context
        self.size = 0  # of the context
        self.held: list[Any] = []  # the Python objects that the code mentions
        self.layouts: dict[Hashable, Any] = {}
        self.renamed: dict[UOp, UOp] = {}  # what each name that only adds bounds stands for
        self.serials = count()
        self.pointed_to: list[str] = []  # the routines whose addresses are taken
        self.stored_to: list[UOp] = []  # the owners of the arrays that the user's code may change
        self.read_late: list[UOp] = []  # and of those that it reads in place where Python would have made a copy
        self.array_reads = 0  # how often code has been written that may read an array's elements
        self.is_stale = False  # it rests on something that has since proved too narrow
        self.is_unsettled = False  # and that is unlikely to end

    def names_of(self, *routines: object) -> set[str]:
        """Those of all their versions."""
        return {name for key, (name, _) in self.routines.items() if cast(Any, key)[0] in routines}

    @contextmanager
    def open(self) -> Iterator[None]:
        token = _module.set(self)
        try:
            yield
            while self.postponed and not self.is_stale:
                self.postponed.pop()()
        finally:
            _module.reset(token)


_module: ContextVar[Module] = ContextVar("module")
module = _module.get


def number_of(key: Hashable) -> int:
    numbers = module().numbers
    return numbers.setdefault(key, len(numbers))


# Expressions. Bounds decide many conditions, and then no code is written for them.


constant = lru_cache(maxsize=4096)(UOp.const)  # only for integers, since 0.0 equals -0.0


def word(value: Int) -> UOp:
    return value.cast(WORD) if isinstance(value, UOp) else constant(value, WORD)


def unsigned(value: UOp) -> UOp:
    return value.cast(dtypes.uint64)


def fixed(value: UOp) -> int | None:
    """The value of an integer or a bool, if it can have only one."""
    return int(value.lowest) if value.lowest == value.highest else None


def equal(first: UOp, second: Int) -> UOp:
    second = first.like(second)
    if first.highest < second.lowest or second.highest < first.lowest:
        return FALSE
    is_same = None not in (fixed(first), fixed(second)) or (first is second and not first.dtype.is_float)
    return TRUE if is_same else first.eq(second)


def not_(condition: UOp) -> UOp:
    return ~condition if fixed(condition) is None else FALSE if condition.lowest else TRUE


def all_of(*conditions: UOp) -> UOp:
    open_ones = [condition for condition in conditions if not condition.lowest]
    return reduce(UOp.__and__, open_ones or [TRUE]) if all(each.highest for each in open_ones) else FALSE


def any_of(*conditions: UOp) -> UOp:
    open_ones = [condition for condition in conditions if condition.highest]
    return TRUE if any(each.lowest for each in open_ones) else reduce(operator.or_, open_ones or [FALSE])


def choose(condition: UOp, chosen: Int, otherwise: Int) -> UOp:
    typed = chosen if isinstance(chosen, UOp) else otherwise if isinstance(otherwise, UOp) else NULL
    first, second = typed.like(chosen), typed.like(otherwise)
    return (
        first
        if condition.lowest or first is second
        else condition.where(first, second)
        if condition.highest
        else second
    )


def times(first: UOp, second: UOp) -> UOp:
    result = second if fixed(first) == 1 else first if fixed(second) == 1 else first * second
    return result if (known := fixed(result)) is None else word(known)


def product(factors: Iterable[UOp]) -> UOp:
    return reduce(times, factors, word(1))


def overflows(operation: str, first: UOp, second: UOp) -> UOp:
    return UOp(Ops.MATH, BOOL, (first, second), f"{operation}_overflows")


def is_finite(value: UOp) -> UOp:
    return (zero := value - value).eq(zero)  # fewer instructions than a test of the exponent


def fresh(dtype: DType, bounds: tuple[int, int] | None = None) -> UOp:
    return _name(next(module().serials), dtype, bounds)


_name = lru_cache(maxsize=1 << 15)(UOp.variable)


def symbol(name: str, address: int | None = None) -> UOp:
    if address is not None:
        module().symbols[name] = address
    return UOp(Ops.DEFINE_GLOBAL, WORD, arg=name)


# Memory


def emit(statement: tree.Statement) -> None:
    module().writer.body.append(statement)


def room(*statements: tree.Statement) -> Statements:
    """For code that is written, or changed, later."""
    emit(tree.Inserted(body := list(statements)))
    return body


class Slot:
    """A variable of the native function."""

    def __init__(self, first: Int | DType, bounds: tuple[int, int] | None = None) -> None:
        dtype = first if isinstance(first, DType) else first.dtype if isinstance(first, UOp) else WORD
        self.storage, self.bounds = tree.Storage("variable", next(module().serials), (), dtype), bounds
        module().writer.unread.add(self.storage.number)
        if not isinstance(first, DType):
            self.set(first)

    def get(self) -> UOp:
        emit(self.loaded_as(result := fresh(self.storage.dtype, self.bounds)))
        return result

    def loaded_as(self, name: UOp) -> tree.Load:
        module().writer.unread.discard(self.storage.number)
        return tree.Load(name, self.storage)

    def set(self, value: Int) -> None:
        emit(tree.Store(value if isinstance(value, UOp) else UOp.const(value, self.storage.dtype), self.storage))


def bounded(value: UOp, lowest: float, highest: float) -> UOp:
    """The value, under a name that says what a check has shown."""
    if lowest > highest or fixed(value) is not None or (lowest <= value.lowest and value.highest <= highest):
        return value
    name = Slot(value, (int(max(lowest, value.lowest)), int(min(highest, value.highest)))).get()
    module().renamed[name] = value
    return name


def load(dtype: DType, address: UOp, offset: Int, region: Hashable, bounds: tuple[int, int] | None = None) -> UOp:
    """Memory of one region is never reached as part of another."""
    emit(tree.Load(result := fresh(dtype, bounds), _region(number_of(region), dtype), (address, word(offset))))
    return result


def store(value: Int, address: UOp, offset: Int, region: Hashable) -> None:
    value = value if isinstance(value, UOp) else word(value)
    emit(tree.Store(value, _region(number_of(region), value.dtype), (address, word(offset))))


@lru_cache(maxsize=1024)
def _region(number: int, dtype: DType) -> tree.Storage:
    return tree.Storage("region", number, (), dtype)


def on_stack(size: SupportsInt) -> UOp:
    """The size is asked for only when the function has been written."""
    return UOp(Ops.DEFINE_REG, WORD, arg=(next(module().serials), cast(Hashable, size)))


def stacked(*values: Int) -> UOp:
    """The address of the values, a word for each."""
    address = on_stack(8 * len(values) or 8)
    for number, value in enumerate(values):
        store(value, address, 8 * number, "stack")
    return address


def in_context(key: Hashable, size: int = 8) -> UOp:
    """The address of some bytes that are zero on entry."""
    return module().writer.context + word(_offset_of(key, size))


def _offset_of(key: Hashable, size: int = 8) -> int:
    made = module()
    if key not in made.offsets:
        made.offsets[key], made.size = made.size, made.size + size + -size % 8
    return made.offsets[key]


class Word(NamedTuple):
    """One word of the context, which Python can reach too."""

    name: Hashable

    def get(self) -> UOp:
        return load(WORD, module().writer.context, _offset_of(self), self)

    def set(self, value: Int) -> None:
        store(value, module().writer.context, _offset_of(self), self)


@dataclass(frozen=True)
class Member:
    """One member of a structure."""

    offset: int
    region: Hashable
    dtype: DType = WORD
    bounds: tuple[int, int] | None = None

    def __getitem__(self, address: UOp) -> UOp:
        return load(self.dtype, address, self.offset, self.region, self.bounds)

    def __setitem__(self, address: UOp, value: Int) -> None:
        store(UOp.const(0, self.dtype).like(value), address, self.offset, self.region)


# Control


@contextmanager
def into(body: Statements) -> Iterator[Statements]:
    writer = module().writer
    outer, writer.body = writer.body, body
    try:
        yield body
    finally:
        writer.body = outer


@contextmanager
def nested(body: Statements) -> Iterator[Statements]:
    """For code that may be skipped, or left half-way."""
    writer = module().writer
    outer, writer.body, writer.checked = (writer.body, writer.checked), body, dict(writer.checked)
    try:
        yield body
    finally:
        writer.body, writer.checked = outer


def once(key: Hashable, work_out: Callable[[], Result]) -> Result:
    """For what cannot change while the function runs. It is worked out at the start."""
    writer = module().writer
    if key not in writer.known:
        first = next(module().serials)
        with into(writer.prologue):
            writer.known[key] = work_out()
        writer.from_prologue.update(range(first, next(module().serials)))
    return cast(Result, writer.known[key])


@contextmanager
def when(condition: UOp, *, is_rare: bool = False) -> Iterator[None]:
    with nested([]) as body:
        yield
    if condition.lowest:
        emit(tree.Inserted(body))
    elif condition.highest:
        emit(tree.Branch((tree.Arm((), condition, body, is_rare),)))


@contextmanager
def either(condition: UOp, *, is_rare: bool = False) -> Iterator[tuple[Any, Any]]:
    """Gives what to write each side within."""
    chosen: Statements = []
    otherwise: Statements = []
    yield nested(chosen), nested(otherwise)
    emit(tree.Branch((tree.Arm((), condition, chosen, is_rare), tree.Arm((), None, otherwise))))


@contextmanager
def block(*, repeats: bool = False) -> Iterator[tree.Block]:
    made = tree.Block(body := list[tree.Statement](), repeats)
    module().writer.has_loops |= repeats
    with nested(body):
        yield made
    emit(made)


def jump(target: tree.Block, condition: UOp = TRUE, *, is_rare: bool = False) -> None:
    if condition.highest:
        emit(tree.Jump(target, None if condition.lowest else condition, is_rare))


@contextmanager
def counting(stop: Int, start: Int = 0, step: Int = 1, *, lanes: int = 0) -> Iterator[UOp]:
    start, stop = word(start), word(stop)
    counter = fresh(WORD, (int(start.lowest), int(max(stop.highest - 1, start.lowest))))
    module().writer.has_loops = True
    with nested([]) as body:
        yield counter
    emit(tree.Loop(counter, start, stop, word(step), body, lanes))


# Functions


def call(result: DType | None, function: str | UOp, *arguments: Int, is_pure: bool = False) -> UOp:
    """Calls a C function."""
    results = (fresh(result),) if result else ()
    emit(tree.Call(results, function, tuple(a if isinstance(a, UOp) else word(a) for a in arguments), is_pure))
    return (*results, NULL)[0]


def call_own(results: Iterable[DType], function: str | UOp, *arguments: UOp) -> tuple[UOp, ...]:
    names = tuple(map(fresh, results))
    emit(tree.Call(names, function, (module().writer.context, *arguments)))
    return names


@contextmanager
def function(name: str, parameters: Sequence[UOp], use: str) -> Iterator[list[UOp]]:
    """Gives a list, for the results."""
    made = module()
    outer, writer = getattr(made, "writer", None), Writer(use, fresh(WORD), [], [])
    made.writer, results, context = writer, list[UOp](), writer.context
    try:
        yield results
    finally:
        made.writer = outer or writer
    body = [*writer.prologue, *writer.body, tree.Return(tuple(results))]
    types = tuple(result.dtype for result in results)
    use = "glue" if writer.use == "apart" and not writer.has_loops else writer.use
    made.functions.append(tree.Function(name, (context, *parameters), types, body, use, writer.unread))
