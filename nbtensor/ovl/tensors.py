"""The tensors that a worker sees: inputs, outputs, its own small ones, and its position."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

from nbtensor.ir import UOp, dtypes
from nbtensor.ir.statements import Declare, Load, Storage, Store
from nbtensor.ovl.scalars import Expression, Scalar, converted
from nbtensor.ovl.statements import current
from nbtensor.ovl.types import DType, TensorType, Typed, lengths_of, uint32

MOST_LOCAL_BYTES = 64 * 1024  # of one tensor, which lies on a thread's stack


class Tensor(Expression, Typed):
    def __init__(self, tensor_type: TensorType, role: str, number: int) -> None:
        self.tensor_type, self._block = tensor_type, current().blocks[-1 if role == "local" else 0]
        self._memory = Storage(role, number, tuple(tensor_type.shape), tensor_type.dtype._element)

    def _index(self, key: Any) -> tuple[UOp, ...]:
        self._require_open()
        entries = key if isinstance(key, tuple | list) else [key]
        if len(entries) == 1 and isinstance(entries[0], Readable):
            entries = list(entries[0])
        if len(entries) != self.rank:
            raise IndexError(f"a tensor of shape {self.shape} takes {self.rank} indices, not {len(entries)}")
        return tuple(map(_integer, entries, self.shape))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.tensor_type}>"


def _integer(entry: Any, length: int) -> UOp:
    if isinstance(entry, Scalar):
        node = entry._read()
        return node.cast(dtypes.int64) if node.dtype.is_float else node
    if not isinstance(entry, Integral):
        raise TypeError(f"an index is an int or a Scalar, not {type(entry).__name__}")
    if not 0 <= int(entry) < length:
        raise IndexError(f"the index {entry} is out of range for an axis of length {length}")
    return UOp.const(int(entry), dtypes.int64)


class Readable(Tensor):
    def __getitem__(self, key: Any) -> Scalar:
        trace, index = current(), self._index(key)
        trace.add(Load(result := trace.name(self._memory.dtype), self._memory, index, sys._getframe(1).f_lineno))
        return Scalar(result, self.dtype)

    def __iter__(self) -> Iterator[Scalar]:
        if self.rank != 1:
            raise IndexError(f"only a tensor of one axis can be unpacked or be an index; this one has {self.rank}")
        return (self[number] for number in range(self.size))


class Writable(Tensor):
    def __setitem__(self, key: Any, value: Any) -> None:
        index = self._index(key)
        current().add(Store(converted(value, self.dtype), self._memory, index, sys._getframe(1).f_lineno))


class InputTensor(Readable):
    """An operator's input. It can only be read."""

    def __init__(self, tensor_type: TensorType, io_index: int) -> None:
        super().__init__(tensor_type, "input", io_index)


class OutputTensor(Writable):
    """An operator's output. It can only be written, and elements that nobody writes are zero."""

    def __init__(self, tensor_type: TensorType, io_index: int) -> None:
        super().__init__(tensor_type, "output", io_index)
        current().outputs.append(self._memory)


class LocalTensor(Readable, Writable):
    """A small array of the worker's own."""

    def __init__(self, tensor_type: TensorType, initial_value: float) -> None:
        if tensor_type.size * tensor_type.dtype._element.itemsize > MOST_LOCAL_BYTES:
            raise ValueError(f"a local tensor takes at most {MOST_LOCAL_BYTES:,} bytes, which {tensor_type} exceeds")
        super().__init__(tensor_type, "local", next(current().serials))
        current().add(Declare(self._memory, converted(initial_value, self.dtype)))


class PositionTensor(Readable):
    """The worker's coordinates, as uint32."""

    def __init__(self, workgroup_shape: int | Iterable[int]) -> None:
        trace, grid = current(), lengths_of(workgroup_shape) or (1,)
        if trace.grid is not None:
            raise ValueError("an operator calls position_in only once")
        if max(grid) > 1 << 32:
            raise ValueError(f"a position is a uint32, so {max(grid):,} workers need more than one axis")
        super().__init__(TensorType(len(grid), uint32), "position", 0)
        self._rank = len(lengths_of(workgroup_shape))  # one worker serves a tensor of no axes
        trace.grid, trace.position = grid, tuple(trace.name(dtypes.uint32) for _ in grid)

    def __getitem__(self, key: Any) -> Scalar:
        (axis,), (value, *others) = self._index(key), current().position
        if axis.lowest == axis.highest:
            return Scalar([value, *others][int(axis.lowest)], uint32)
        own = LocalTensor(self.tensor_type, 0)
        for number in range(self.size):
            own[number] = self[number]
        return own[key]

    def __iter__(self) -> Iterator[Scalar]:
        return (self[axis] for axis in range(self._rank))


def position_in(workgroup_shape: int | Iterable[int]) -> PositionTensor:
    """Declares the grid of workers, and gives this worker's place in it. Each operator calls it once."""
    return PositionTensor(workgroup_shape)


def output(*args: Any) -> OutputTensor:
    """Declares an output: `output(tensor_type)` or `output(shape, dtype)`."""
    if len(args) == 2:
        args = (TensorType(*args),)
    if len(args) != 1 or not isinstance(args[0], TensorType):
        raise TypeError("output takes a TensorType, or a shape and a dtype")
    return OutputTensor(args[0], len(current().outputs))


def output_like(other: Any) -> OutputTensor:
    """Declares an output with the shape and the dtype of another tensor."""
    return output(TensorType.like(other))


def zeros(shape: int | Iterable[int], dtype: DType) -> LocalTensor:
    """A small array of the worker's own, filled with 0."""
    return LocalTensor(TensorType(shape, dtype), 0)


def ones(shape: int | Iterable[int], dtype: DType) -> LocalTensor:
    """A small array of the worker's own, filled with 1."""
    return LocalTensor(TensorType(shape, dtype), 1)
