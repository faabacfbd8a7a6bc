"""Objects of libraries that are arrays underneath: frames, columns, sparse matrices, and arrays of strings or records.
A partial function is treated like them.

Python takes one apart on entry. Nothing but an exit can then change which arrays it is made of.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.values.arrays import NUMERIC, Array
from nbtensor.loops.values.base import Require, Sizes, Value
from nbtensor.loops.values.tuples import Row

FRAME, COLUMN, SPARSE, STRINGS, RECORDS, PARTIAL = "frame", "column", "sparse", "strings", "records", "partial"
UNCHANGED = code.Word("unchanged")  # a permit, given if the loop stores to none of the arrays that it reads late
ROWS = code.Word("rows")  # those of frames that Python holds, by their serial numbers
_MOST_NAMES = 32
_OF_SPARSE = ("data", "indices", "indptr", "shape")


class Outline(NamedTuple):
    """What code that is compiled for one such object relies on. Equal outlines are one object."""

    sort: str
    cls: type
    names: tuple[str, ...] = ()  # of its pieces, or of the last ones
    is_numbered: bool = False  # its labels are its positions
    row_type: np.dtype[Any] | None = None  # that of a record, or to which a row of a frame is converted


_outline: Callable[..., Outline] = cache(Outline)


@dataclass(frozen=True)
class Exposed(Row):
    """Its maker is its outline. Its items are the object itself, and then its pieces."""

    @property
    def family(self) -> Hashable:
        return Exposed, self.maker

    @property
    def cls(self) -> type:
        return self.items[0].cls

    def piece(self, name: object) -> Value | None:
        found = self.items[1 + self.maker.names.index(name)] if name in self.maker.names else None
        return None if found is None or found.cls is type(None) else found

    def may_be_read_late(self) -> UOp:
        """Whether a place in it can stand for a copy of what is there now."""
        code.module().read_late += (each.owner for each in self.items[1:] if isinstance(each, Array))
        return UNCHANGED.get().ne(0)

    def boxed(self) -> UOp:
        return self.items[0].boxed()

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(cpython.is_a(pointer, self.cls))
        with code.when((pieces := cpython.call_python(taken_apart, pointer)).eq(0)):
            cpython.clear_error()
            require(code.FALSE)
        cpython.keep(pieces, code.NULL)
        cpython.decref(pieces)
        require(cpython.tuple_item(pieces, 0).eq(cpython.held(self.maker)))
        return self.from_tuple(pieces, require, 1)

    @property
    def is_inert(self) -> bool:
        return bool(self.maker.sort == SPARSE)

    def example(self, sizes: Sizes) -> Any:
        return self.items[0].example(sizes)


def taken_apart(thing: Any) -> tuple[Any, ...]:
    """Its outline, itself and its pieces; or just None. A piece that native code cannot read is None."""
    cls, pandas, sparse = type(thing), sys.modules.get("pandas"), sys.modules.get("scipy.sparse")
    if cls is np.ndarray and thing.ndim and thing.dtype.kind == "U" and thing.dtype.isnative:
        return _outline(STRINGS, cls, ("points",)), thing, thing[..., None].view(np.uint32)
    if cls is np.ndarray and thing.ndim == 1 and 0 < len(fields := thing.dtype.names or ()) <= _MOST_NAMES:
        return _outline(RECORDS, cls, fields, True, thing.dtype), thing, *(_if_numeric(thing[name]) for name in fields)
    if cls is partial and len(thing.args) + len(thing.keywords) <= _MOST_NAMES and _has_keywords_to_itself(thing):
        return _outline(PARTIAL, cls, tuple(thing.keywords)), thing, thing.func, *thing.args, *thing.keywords.values()
    if sparse and cls in (sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array, sparse.csc_array):
        return _outline(SPARSE, cls, _OF_SPARSE), thing, *(getattr(thing, name) for name in _OF_SPARSE)
    if pandas and cls is pandas.Series:
        return _outline(COLUMN, cls, ("values",), _is_numbered(thing, pandas)), thing, _values_of(thing)
    labels = tuple(thing.columns) if pandas and cls is pandas.DataFrame else ()
    if set(map(type, labels)) == {str} and len(set(labels)) == len(labels) <= _MOST_NAMES:
        outline = _outline(FRAME, cls, labels, _is_numbered(thing, pandas), thing.iloc[:1].values.dtype)
        return outline, thing, *(_values_of(thing[label]) for label in labels)
    return (None,)


def _has_keywords_to_itself(function: partial[Any]) -> bool:
    """Or the loop could change them by another name."""
    unshared = partial(int)
    return sys.getrefcount(function.keywords) == sys.getrefcount(unshared.keywords)


def _is_numbered(thing: Any, pandas: Any) -> bool:
    return type(index := thing.index) is pandas.RangeIndex and (index.start, index.step) == (0, 1)


def _if_numeric(array: Any) -> Any:
    """One that is not aligned, as a packed record's may be, is given as bytes."""
    if array.dtype.kind not in NUMERIC or not array.dtype.isnative:
        return None
    return array if array.flags.aligned else array[..., None].view(np.uint8)


def _values_of(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in NUMERIC:
        return column.values
    words = column.tolist() if column.dtype.kind == "O" else []
    return words if set(map(type, words)) == {str} else None
