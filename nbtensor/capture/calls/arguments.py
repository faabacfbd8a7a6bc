"""Reads a call's arguments into hashable form, without running any of the user's code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.arrays.layout import MOST_AXES, REMEMBERED
from nbtensor.capture.arrays.memory import Memory
from nbtensor.table.pieces import MOST_PIECES, joined
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import ELEMENTWISE, PART_TYPES, Listed, Scalar, Value

Reader = Callable[[Memory, Any], Hashable]

NUMBERS: frozenset[type] = frozenset(
    (bool, int, float, complex, np.longlong, np.ulonglong, *(dtype.type for dtype in PART_TYPES))
)
INTEGERS = frozenset(kind for kind in NUMBERS if issubclass(kind, int | np.integer) and kind is not bool)
SEQUENCES = (list, tuple)
MOST_ITEMS = 256  # in the lists of one argument, to be read one by one
LONGEST_LIST = 8192
_ROWS = frozenset((*SEQUENCES, range))
_SELF_EVIDENT = frozenset((int, str, type(None), type(...)))
_LARGEST_CONSTANT_EXPONENT = 64
_constant = lru_cache(REMEMBERED, typed=True)(Scalar)


class Literal(NamedTuple):
    """A setting, kept apart from the equal ones of other types: 1, 1.0 and True hash alike."""

    kind: type
    content: Any
    text: str = ""  # tells 0.0 from -0.0


def operand(memory: Memory, item: Any) -> Value | None:
    kind = type(item)
    if kind is np.ndarray:
        return memory.read(item)
    if kind in NUMBERS:
        return memory.number(item)
    if item is None:
        return None
    if kind in SEQUENCES and holds_array(item):
        return _listed(operands(memory, item))
    if (kind in SEQUENCES and is_plain(item)) or kind is range:
        try:
            return memory.read(np.array(item))
        except ValueError as error:
            raise UnsupportedError(str(error), False) from None
    if kind is Value:  # from a handler
        return item  # type: ignore[no-any-return]
    raise UnsupportedError(f"an operand is a {kind.__name__}, not a plain array", _is_array_like(kind))


def operands(memory: Memory, items: Any) -> tuple[Value | None, ...]:
    if type(items) not in SEQUENCES:
        raise UnsupportedError(f"the arrays come in a {type(items).__name__}, not in a list or a tuple")
    if len(items) > MOST_PIECES or not is_short([item for item in items if not is_plain([item])]):
        raise UnsupportedError(f"more than {MOST_PIECES} arrays are joined")
    return tuple(operand(memory, item) for item in items)


def exponent(memory: Memory, item: Any) -> Value | None:
    """An operand that stays a constant if it is a small multiple of a half."""
    is_real = type(item) in NUMBERS and not isinstance(item, complex | np.complex64)
    if is_real and abs(size := float(min(max(item, -99), 99))) <= _LARGEST_CONSTANT_EXPONENT and not 2 * size % 1:
        return _constant(item)
    return operand(memory, item)


def setting(memory: Memory, item: Any) -> Hashable:
    """An argument that shapes the graph, such as an axis or a dtype."""
    kind = type(item)
    if kind in _SELF_EVIDENT:
        return item  # type: ignore[no-any-return]
    if kind in SEQUENCES:
        if not is_short(item):
            raise UnsupportedError(f"an option has more than {MOST_ITEMS} items")
        return Literal(kind, tuple(setting(memory, member) for member in item))
    if kind in NUMBERS:
        return Literal(kind, item, "" if item else repr(item))
    if is_dtype(item) or (kind is np.ufunc and item in ELEMENTWISE):
        return Literal(kind, item)
    raise UnsupportedError(f"an option is given as a {kind.__name__}")


def thawed(item: Any) -> Any:
    """The argument that a reader was given, with values in place of its operands."""
    if type(item) is not Literal:
        return item
    return item.kind(map(thawed, item.content)) if item.kind in SEQUENCES else item.content


def reader_for(annotation: str) -> Reader:
    """A definition's annotations say how its arguments are read."""
    if annotation.startswith("Sequence[Value"):
        return operands
    return operand if annotation.startswith("Value") else setting


def is_dtype(item: Any) -> bool:
    return issubclass(type(item), np.dtype) or (type(item) is type and item in NUMBERS)


def is_plain(items: Iterable[Any], *, arrays: bool = False, depth: int = 32) -> bool:
    """Whether NumPy can look at all these without calling back into the user's code."""
    for item in items:
        kind = type(item)
        if kind in NUMBERS or kind in _SELF_EVIDENT or kind is range or is_dtype(item):
            continue
        if kind is slice:
            item = item.start, item.stop, item.step
        elif kind not in SEQUENCES:
            if arrays and kind is np.ndarray:
                continue
            return False
        if not depth or not (_holds_numbers(item) if len(item) > MOST_ITEMS else is_plain(item, depth=depth - 1)):
            return False
    return True


def _holds_numbers(items: Sequence[Any]) -> bool:
    """For long lists: each level of nesting is searched in C, faster than NumPy converts it."""

    def kinds_at(depth: int) -> Iterator[type]:
        members: Iterable[Any] = items
        for _ in range(depth):
            members = chain.from_iterable(members)
        return map(type, members)

    first = items[0]
    for depth in range(MOST_AXES):
        if type(first) not in _ROWS or not first:
            return all(_ROWS.issuperset(kinds_at(above)) for above in range(depth)) and NUMBERS.issuperset(
                kinds_at(depth)
            )
        first = first[0]
    return False


def is_short(items: Collection[Any]) -> bool:
    """Whether there are few of them, those in nested lists included. No more than those few are looked at."""
    waiting, count = [items], 0
    while waiting and (count := count + len(members := waiting.pop())) <= MOST_ITEMS:
        waiting += [member for member in members if type(member) in SEQUENCES]
    return count <= MOST_ITEMS


def holds_long_list(items: Iterable[Any]) -> bool:
    """Whether one is so long that checking its items would cost much beside converting it. Its start tells."""
    for item in items:
        size = 1
        for _ in range(MOST_AXES):
            if type(item) not in SEQUENCES or not item:
                break
            size, item = size * len(item), item[0]
        if size > LONGEST_LIST:
            return True
    return False


def holds_array(items: Iterable[Any], depth: int = 3) -> bool:
    """Whether an array or something like one is among these. A long list is judged by how it starts."""
    for item in islice(items, MOST_PIECES):
        kind = type(item)
        if kind is np.ndarray or (kind not in NUMBERS and _is_array_like(kind)):
            return True
        if kind in SEQUENCES and depth and holds_array(item[:8], depth - 1):
            return True
    return False


_is_array_like: Callable[[type], bool] = lru_cache(256)(
    lambda kind: any("__array_ufunc__" in vars(base) for base in kind.__mro__)
)


@lru_cache(REMEMBERED)
def _listed(items: tuple[Value | None, ...]) -> Value:
    rows = [item.reshape((1, *item.shape)) for item in items if item is not None]
    if len(rows) < len(items) or len({row.shape for row in rows}) > 1:
        raise UnsupportedError("the arrays of a list differ in shape")
    return Listed(*joined(rows, 0).parts)
