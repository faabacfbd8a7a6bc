"""Python's side of a native loop's items: takes an iterator apart on entry, and makes one for the rest at an exit."""

from __future__ import annotations

import ast
import gc
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, combinations, combinations_with_replacement, islice, permutations, product
from itertools import count as count_up
from operator import length_hint
from types import BuiltinFunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from nbtensor.capture.loops.names import PRIVATE
from nbtensor.loops.cpython import HEAD, word_at

__tracebackhide__ = True


def onwards(sequence: Any, index: int) -> Iterator[Any]:
    iterator = iter(sequence)
    if index and isinstance(sequence, range | deque):
        return advanced(iterator, index)
    if index:
        iterator.__setstate__(index)
    return iterator  # type: ignore[no-any-return]


def elements(array: Any, index: int) -> Iterator[Any]:
    """As Python's numbers, which is how a column of pandas gives them."""
    return map(array.item, range(index, array.size))


def backwards(sequence: Any, index: int) -> Iterator[Any]:
    iterator: Any = reversed(sequence)
    if isinstance(sequence, deque):
        return advanced(iterator, len(sequence) - 1 - index, is_private=False)
    iterator.__setstate__(index)
    return iterator if index < len(sequence) else iter(())


def walking(table: Any, view: str, index: int) -> Iterator[Any]:
    """For a dict, a set or a deque."""
    return advanced(iter(getattr(table, view)() if view else table), index)


def rows(frame: Any, method: str) -> Iterator[Any]:
    """Begun at once, since that is when pandas takes the frame's values."""
    return chain(list(islice(items := getattr(frame, method)(), 1)), items)


WRAPPERS = (enumerate, zip)
STATEFUL = (onwards, elements, backwards, walking, rows, *WRAPPERS, product, combinations)
PURE = (
    product,
    combinations,
    combinations_with_replacement,
    permutations,
    np.ndindex,
    count_up,
)  # stepping runs no code

_RANGE = type(iter(range(0)))
_ONWARDS = {type(iter(each)) for each in ([0], (0,), "", "é", b"", np.empty(0))}
_BACKWARDS = {type(reversed([])), reversed}
_OF_REVERSED_DEQUE = type(reversed(deque([0])))  # it must be stepped before the deque changes
_VIEWS = {type(iter(getattr({}, view)())): view for view in ("keys", "values", "items")}
_VIEWS |= {type(iter(set())): "", type(iter(deque())): ""}


def taken_apart(thing: Any) -> tuple[Any, ...]:
    """A function and the arguments for which it gives the like of the thing, or None and no arguments."""
    cls = type(thing)
    if cls is range or cls is slice:
        return cls, thing.start, thing.stop, thing.step
    if cls is MethodType or cls is BuiltinFunctionType:
        return getattr, thing.__self__, Name(thing.__name__)
    if shows_progress(thing):  # its items are those of the iterator that it is looping over
        inner = [each for each in gc.get_referents(thing) if isinstance(each, Iterator)]
        return taken_apart(inner[-1]) if inner else (None,)
    if cls in _VIEWS:
        table = next(
            (each for each in gc.get_referents(thing) if isinstance(each, dict | set | frozenset | deque)), None
        )
        left = length_hint(thing)
        return (
            (walking, table, Name(_VIEWS[cls]), len(table) - left)
            if table and left and _is_on_course(thing, table)
            else (None,)
        )
    if cls is map:
        _, (function, first, *others), *_ = thing.__reduce__()
        array = function.__self__ if type(function) is BuiltinFunctionType and function.__name__ == "item" else None
        if type(array) is np.ndarray and array.ndim == 1 and type(first) is _RANGE and not others:
            _, start, stop, step = taken_apart(first)
            return (elements, array, start) if start >= 0 and (stop, step) == (array.size, 1) else (None,)
    if cls in WRAPPERS:
        _, pieces, *is_strict = thing.__reduce__()
        return (None,) if is_strict or len(set(map(id, pieces))) < len(pieces) else (cls, *pieces)
    if cls is _RANGE or cls in _ONWARDS or cls in _BACKWARDS:
        _, (sequence,), *state = thing.__reduce__()
        if cls is _RANGE:
            return taken_apart(sequence[state[0] or 0 :])
        if state:
            return onwards if cls in _ONWARDS else backwards, sequence, state[0]
    return (None,)


def _is_on_course(iterator: Any, table: Any) -> bool:
    """Whether it will give just the last items that it counts on. A change that kept the length may have upset it."""
    if isinstance(table, deque):  # each counts the changes, and nothing shows either count
        holder, changes = (word_at(id(iterator) + HEAD + offset) for offset in (16, 24))
        return holder == id(table) and changes == word_at(id(table) + HEAD + 40)
    try:
        return length_hint(iterator) == len(table) or len(iterator.__reduce__()[1][0]) == length_hint(iterator)
    except RuntimeError:
        return False


def shows_progress(thing: Any) -> bool:
    frame = thing.gi_frame if type(thing) is GeneratorType else None
    return frame is not None and frame.f_code.co_name == "__iter__" and frame.f_globals["__name__"].startswith("tqdm.")


def is_known(iterator: Any) -> bool:
    maker, *pieces = taken_apart(iterator)
    return all(isinstance(each, int) or is_known(each) for each in pieces) if maker in WRAPPERS else maker is not None


def items_left(iterator: Any) -> int:
    """Zero if there is no telling."""
    if type(iterator) not in (*WRAPPERS, GeneratorType, map):
        return length_hint(iterator)
    maker, *pieces = taken_apart(iterator)
    if maker in WRAPPERS:
        return min((items_left(piece) for piece in pieces if not isinstance(piece, int)), default=0)
    return len(range(*pieces)) if maker is range else len(pieces[0]) - pieces[1] if maker in (onwards, elements) else 0


def is_private(iterator: Iterator[Any], written: ast.expr) -> bool:
    """Whether it may be replaced, since each `enumerate` and `zip` in it was made by the loop's own header."""
    maker, *pieces = taken_apart(iterator)
    if maker not in WRAPPERS:
        return True
    if not (isinstance(written, ast.Call) and getattr(written.func, "id", "") == maker.__name__):
        return isinstance(written, ast.Name) and written.id.startswith(PRIVATE)
    return all(
        isinstance(piece, int) or is_private(piece, arg) for piece, arg in zip(pieces, written.args, strict=False)
    )


def can_read_ahead(iterator: Iterator[Any], written: ast.expr) -> bool:
    """Whether nothing could tell, since stepping runs no code and the loop's own header made it."""
    match written:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
            return type(iterator) in PURE and name == type(iterator).__name__
    return False


class Name(str):
    """The name of an attribute, which native code is compiled for. Equal ones are one object."""

    _made: dict[str, Name] = {}  # noqa: RUF012

    def __new__(cls, text: str) -> Name:
        return cls._made.get(text) or cls._made.setdefault(text, super().__new__(cls, text))


def advanced(iterable: Iterable[Any], count: int, is_private: bool = True) -> Iterator[Any]:
    """The items after that many. Only an iterator that nobody else holds may be replaced by another."""
    iterator: Any = iter(iterable)
    maker, *pieces = taken_apart(iterator) if count else (None,)
    if shows_progress(iterator):
        next(islice(iterator, count, count), None)
    elif maker is range:
        iterator.__setstate__((iterator.__reduce__()[2] or 0) + count)
    elif maker is elements:
        advanced(iterator.__reduce__()[1][1], count)
    elif maker is onwards or maker is backwards:
        iterator.__setstate__(pieces[1] + (count if maker is onwards else -count))
    elif maker is enumerate and is_private:
        return enumerate(advanced(pieces[0], count), pieces[1] + count)
    elif maker is zip and is_private:
        return zip(*(advanced(piece, count) for piece in pieces), strict=False)
    elif maker is None and count and is_private and type(iterator) is not _OF_REVERSED_DEQUE:
        return islice(iterator, count, None)
    else:
        next(islice(iterator, count, count), None)
    return iterator  # type: ignore[no-any-return]
