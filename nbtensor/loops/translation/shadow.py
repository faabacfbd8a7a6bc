"""A function's copy of its variables, on the stack. An exit reads only this, so it keeps no register busy."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from nbtensor.ir import DType, UOp
from nbtensor.loops import code
from nbtensor.loops.values.base import Path, Value, build, flatten


class Shadow:
    def __init__(self) -> None:
        self.offsets: dict[Hashable, int] = {}
        self.size = 8
        self.address = code.on_stack(self)

    def __int__(self) -> int:
        return self.size

    def offset(self, key: Hashable, dtype: DType) -> int:
        if key not in self.offsets:
            self.offsets[key], self.size = self.size, self.size + max(dtype.itemsize, 8)
        return self.offsets[key]

    def write(self, name: Hashable, value: Value, before: Mapping[Path, UOp]) -> None:
        """`before` has parts that it is known to hold."""
        for path, part in flatten(value).items():
            if before.get(path) is not part:
                code.store(part, self.address, self.offset((name, path), part.dtype), self)

    def read(self, address: UOp, name: Hashable, kind: Value) -> Value:
        return build(kind, lambda path, dtype: code.load(dtype, address, self.offset((name, path), dtype), self))
