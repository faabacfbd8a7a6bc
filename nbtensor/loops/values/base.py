"""What all values share: kinds and their unions, and how a value is kept in registers and in memory.

A value is also its own kind: two are equal if they differ only in their parts, which are expressions. A value is always
written with every part that a wider kind could need, so paths of control meet without converting anything.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple, Self, cast

from nbtensor.ir import DType, UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import FALSE, INT, NULL, TRUE, Slot, when
from nbtensor.loops.routines import Packable, a_word, routine
from nbtensor.loops.scope import UnsupportedError

Path = tuple[Hashable, ...]
Parts = Iterable[tuple[Path, UOp]]
Read = Callable[[Path, DType], UOp]
Require = Callable[[UOp], None]

TAG: Path = ("tag",)
COUNTED = "counted"  # ends the path of a reference that whoever stores the value must count


class Sizes(NamedTuple):
    """What an example has where its kind leaves a length or an integer open."""

    length: int
    integer: int


def part(default: Any = NULL) -> Any:
    return field(default=default, compare=False, repr=False)


@dataclass(frozen=True)
class Value(Packable):
    is_last_resort = False  # it would also take objects that other kinds hold better
    has_parts = True

    @property
    def family(self) -> Hashable:
        """Values of one family have the same parts, and differ in what is known of them."""
        return self

    @property
    def cls(self) -> type:
        return object

    @property
    def options(self) -> tuple[Value, ...]:
        return (self,)

    def __str__(self) -> str:
        return self.cls.__name__

    def parts(self) -> Parts:
        return ()

    def built(self, read: Read) -> Self:
        """A value of this kind. It reads only the parts that the kind leaves open."""
        return self

    def joined(self, other: Any) -> Self:
        """The kind that also covers another of the family."""
        return self

    def mapped(self, change: Callable[[Value], Value]) -> Value:
        """With a change made to each value in it that holds no others."""
        return change(self)

    def computed(self) -> Value:
        """Only a formula is not that already."""
        return self

    def leaves(self) -> list[Value]:
        found: list[Value] = []

        def note(leaf: Value) -> Value:
            found.append(leaf)
            return leaf

        self.mapped(note)
        return found

    def canonical(self) -> Self:
        """The same for all whose contents were unified."""
        return self

    def erased(self) -> Value:
        """With no more knowledge than it takes to box it."""
        return self

    def lasting(self) -> Value:
        """Fit to be stored where references are not counted."""
        return self

    def counted_by_holder(self) -> Value:
        """The kind of what is found in an object that lives only until the end of the statement."""
        return self

    def boxed(self) -> UOp:
        """A new reference to the Python object."""
        raise NotImplementedError

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        raise NotImplementedError

    def example(self, sizes: Sizes) -> Any:
        """An object to try a function on."""
        raise UnsupportedError(str(self))

    @property
    def is_inert(self) -> bool:
        """Whether a library can look into it without running code of the user's."""
        return True

    def packed(self) -> list[UOp]:
        return Layout(self).packed(self)

    def unpacked(self, parts: Iterator[UOp]) -> Self:
        return cast(Self, Layout(self).unpacked(parts))


@dataclass(frozen=True)
class Mixed(Value):
    """One of several families, as the tag says. With none, it is the kind of what never has a value."""

    among: tuple[Value, ...] = ()
    tag: UOp = part()

    @property
    def options(self) -> tuple[Value, ...]:
        return self.among

    def __str__(self) -> str:
        return " or ".join(map(str, self.among)) or "nothing"

    def holds(self, option: Value) -> UOp:
        return self.tag.eq(code.number_of(option.family))

    def mapped(self, change: Callable[[Value], Value]) -> Value:
        return replace(self, among=tuple(option.mapped(change) for option in self.among))

    def lasting(self) -> Value:
        options = []
        for option in self.among:
            with when(self.holds(option)):  # the parts of the others are stale
                options.append(option.lasting())
        return replace(self, among=tuple(options))

    def without(self, unwanted: Value) -> Value:
        rest = tuple(option for option in self.among if option != unwanted)
        return rest[0] if len(rest) == 1 else replace(self, among=rest)

    def boxed(self) -> UOp:
        result = Slot(0)
        for option in self.among:
            with when(self.holds(option)):
                result.set(box(option))
        return result.get()

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        result = Register()
        with code.block() as done:
            for option in self.among:
                fits, value = unbox(option, pointer)
                result.set(value)
                code.jump(done, fits)
            require(FALSE)
        return result.get(self)

    def example(self, sizes: Sizes) -> Any:
        return self.among[-1].example(sizes) if self.among else 1.0

    @property
    def is_inert(self) -> bool:
        return all(option.is_inert for option in self.among)


NEVER = Mixed()


def join(*kinds: Value) -> Value:
    return reduce(_join, kinds, cast(Value, NEVER))


def _join(first: Value, second: Value) -> Value:
    found = {option.family: option for option in first.options}
    for option in second.options:
        found[option.family] = found[option.family].joined(option) if option.family in found else option
    options = tuple(found.values())
    return options[0] if len(options) == 1 else Mixed(tuple(sorted(options, key=lambda option: option.is_last_resort)))


def flatten(value: Value) -> dict[Path, UOp]:
    found = {TAG: value.tag if isinstance(value, Mixed) and value.among else _tag(value)}
    for option in value.options:
        number = code.number_of(option.family)
        for path, each in option.parts():
            is_maybe = isinstance(value, Mixed) and path[-1] == COUNTED
            found[number, *path] = code.choose(found[TAG].eq(number), each, 0) if is_maybe else each
    return found


def _tag(value: Value) -> UOp:
    return code.constant(code.number_of(value.family), INT)


def build(kind: Value, read: Read) -> Value:
    options = tuple(option.built(under(read, code.number_of(option.family))) for option in kind.options)
    return options[0] if len(options) == 1 else Mixed(options, read(TAG, INT)) if options else NEVER


def under(read: Read, key: Hashable) -> Read:
    return lambda path, dtype: read((key, *path), dtype)


def references(value: Value) -> list[UOp]:
    parts = flatten(value).items() if any(getattr(leaf, "is_counted", False) for leaf in value.leaves()) else ()
    return [each for path, each in parts if path[-1] == COUNTED and each is not NULL]


class Register:
    """Slots for values of any kind."""

    def __init__(self) -> None:
        self.slots: dict[Path, Slot] = {}

    def slot(self, path: Path, dtype: DType) -> Slot:
        if path not in self.slots:
            self.slots[path] = Slot(dtype)
        return self.slots[path]

    def set(self, value: Value) -> None:
        for path, each in flatten(value).items():
            self.slot(path, each.dtype).set(each)

    def get(self, kind: Value) -> Value:
        return build(kind, lambda path, dtype: self.slot(path, dtype).get())


class Layout:
    """The parts that a kind leaves open, side by side."""

    def __init__(self, kind: Value) -> None:
        self.kind, self.size, known = kind, 0, code.module().layouts
        self.places: dict[Path, tuple[DType, int]] = {}
        if kind not in known:
            build(kind, self._note)
            known[kind] = (
                self.places,
                next(iter(self.places.values()))[0].itemsize if len(self.places) == 1 else self.size,
            )
        self.places, self.size = known[kind]

    def _note(self, path: Path, dtype: DType) -> UOp:
        self.places[path], self.size = (dtype, self.size), self.size + max(dtype.itemsize, 8)
        return code.constant(0, dtype)

    @property
    def dtypes(self) -> list[DType]:
        return [dtype for dtype, _ in self.places.values()]

    def packed(self, value: Value) -> list[UOp]:
        parts = flatten(value)
        return [parts[path] if path in parts else code.constant(0, dtype) for path, (dtype, _) in self.places.items()]

    def unpacked(self, parts: Iterator[UOp]) -> Value:
        return build(self.kind, lambda path, dtype: next(parts))

    def load(self, address: UOp, offset: code.Int, region: Hashable) -> Value:
        return build(self.kind, lambda path, dtype: code.load(dtype, address, offset + self.places[path][1], region))

    def store(self, value: Value, address: UOp, offset: code.Int, region: Hashable) -> None:
        for each, (_, within) in zip(self.packed(value), self.places.values(), strict=True):
            code.store(each, address, offset + within, region)


def erased(value: Value) -> Value:
    return value.mapped(lambda each: each.erased())


def box(value: Value) -> UOp:
    """A new reference. If memory has run out it is one to None, and the error stays set."""
    return _box(value) if (value := erased(value)).has_parts else value.boxed()


@routine("cold", a_word)
def _box(value: Value) -> UOp:
    result = Slot(value.boxed())
    with when(result.get().eq(0)):
        result.set(cpython.increfed(cpython.held(None)))
    return result.get()


def unbox(kind: Value, pointer: UOp) -> tuple[UOp, Value]:
    """Whether the object is of the kind, and if so its value."""
    return _unbox(_Wanted(kind), pointer)


@dataclass(frozen=True)
class _Wanted:
    kind: Value  # which a routine would take for a value


@routine("cold", lambda wanted, _: (FALSE, build(wanted.kind, lambda _, dtype: code.constant(0, dtype))))
def _unbox(wanted: _Wanted, pointer: UOp) -> tuple[UOp, Value]:
    fits, result = Slot(FALSE), Register()
    with code.block() as done:
        result.set(wanted.kind.unboxed(pointer, lambda condition: code.jump(done, code.not_(condition))))
        fits.set(TRUE)
    return fits.get(), result.get(wanted.kind)
