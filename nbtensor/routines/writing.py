"""A native loop is written by running a Python function on stand-ins, which note what is done with them.

for i in task:
    with when(x[i] > 0):
        total.value += x[i]
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from numpy.typing import DTypeLike

from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir import statements as tree
from nbtensor.ir.dtypes import Number

WORD = dtypes.int64
_AHEAD = 8


class _Draft(threading.local):
    body: list[tree.Statement]
    numbers: Iterator[int]


_draft = _Draft()


@contextmanager
def drafting() -> Iterator[list[tree.Statement]]:
    """Gives the statements that are written while it is open."""
    _draft.body, _draft.numbers = [], itertools.count()
    yield _draft.body


def name(dtype: DType = WORD) -> UOp:
    return UOp.variable(next(_draft.numbers), dtype)


def word(number: UOp | int) -> UOp:
    return number.cast(WORD) if isinstance(number, UOp) else UOp.const(number, WORD)


@dataclass(frozen=True)
class Vector:
    """Elements side by side. One that is written to overlaps no other."""

    address: UOp
    size: UOp
    storage: tree.Storage

    @staticmethod
    def at(address: UOp, size: UOp, dtype: DType) -> Vector:
        return Vector(address, size, tree.Storage("region", next(_draft.numbers), (), dtype))

    @staticmethod
    def on_the_stack(size: int, dtype: DType) -> Vector:
        address = UOp(Ops.DEFINE_REG, WORD, arg=(next(_draft.numbers), size * dtype.itemsize))
        return Vector.at(address, word(size), dtype)

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    def __getitem__(self, index: UOp | int) -> UOp:
        return self.read(index, self.dtype)

    def __setitem__(self, index: UOp | int, value: UOp | Number) -> None:
        self.write(index, value.cast(self.dtype) if isinstance(value, UOp) else UOp.const(value, self.dtype))

    def read(self, index: UOp | int, dtype: DType) -> UOp:
        """The bytes from that element on, as another type."""
        place = self.address, word(index) * self.dtype.itemsize
        _draft.body.append(tree.Load(result := name(dtype), replace(self.storage, dtype=dtype), place))
        return result

    def write(self, index: UOp | int, value: UOp) -> None:
        place = self.address, word(index) * self.dtype.itemsize
        _draft.body.append(tree.Store(value, replace(self.storage, dtype=value.dtype), place))


class Variable:
    def __init__(self, value: UOp | int) -> None:
        value = value if isinstance(value, UOp) else word(value)
        self._storage = tree.Storage("variable", next(_draft.numbers), (), value.dtype)
        self.value = value

    @property
    def value(self) -> UOp:
        _draft.body.append(tree.Load(result := name(self._storage.dtype), self._storage))
        return result

    @value.setter
    def value(self, value: UOp) -> None:
        _draft.body.append(tree.Store(value, self._storage))


@dataclass(frozen=True)
class Task:
    """One share of the work. Iterating gives its positions."""

    number: UOp
    start: UOp
    stop: UOp

    def __iter__(self) -> Iterator[UOp]:
        return loop(self.start, self.stop)

    def reading_ahead(self, vector: Vector) -> Iterator[tuple[UOp, UOp]]:
        """The positions with that vector's elements, several of which are read before any is used.

        Where loads may not pass stores, as under most sandboxes, a store to a place just read would hold up the next.
        """
        whole = self.stop - (self.stop - self.start & _AHEAD - 1)
        for first in loop(self.start, whole, _AHEAD):
            yield from [(first + lane, word(vector[first + lane])) for lane in range(_AHEAD)]
        for i in loop(whole, self.stop):
            yield i, word(vector[i])


def loop(start: UOp | int, stop: UOp | int, step: int = 1) -> Iterator[UOp]:
    body: list[tree.Statement] = []
    with _inside(tree.Loop(counter := name(), word(start), word(stop), word(step), body), body):
        yield counter


@contextmanager
def when(condition: UOp, is_rare: bool = False) -> Iterator[None]:
    body: list[tree.Statement] = []
    with _inside(tree.Branch((tree.Arm((), condition, body, is_rare),)), body):
        yield


@contextmanager
def block(repeats: bool = False) -> Iterator[Callable[[UOp], None]]:
    """Gives the function that leaves it on a condition."""

    def leave_if(condition: UOp) -> None:
        with when(condition):
            _draft.body.append(tree.Jump(whole))

    body: list[tree.Statement] = []
    with _inside(whole := tree.Block(body, repeats), body):
        yield leave_if


def call(function: UOp | str, dtype: DTypeLike, *arguments: UOp) -> UOp:
    _draft.body.append(tree.Call((result := name(dtypes.of(dtype)),), function, arguments))
    return result


@contextmanager
def _inside(statement: tree.Statement, body: list[tree.Statement]) -> Iterator[None]:
    outer, _draft.body = _draft.body, body
    outer.append(statement)
    yield
    _draft.body = outer
