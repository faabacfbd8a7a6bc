"""A function's copy of its variables, on the stack. An exit reads only this, so it keeps no register busy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping

from nbtensor.ir import DType, Ops, UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.values.base import Path, Value, build, flatten


class Shadow:
    def __init__(self) -> None:
        self.offsets: dict[Hashable, int] = {}
        self.size = 8
        self.address = code.on_stack(self)
        self.writes: defaultdict[Hashable, list[tuple[code.Statements, UOp]]] = defaultdict(list)
        self.opening: code.Statements = []
        code.module().writer.prologue.append(tree.Inserted(self.opening))

    def __int__(self) -> int:
        return self.size

    def offset(self, key: Hashable, dtype: DType) -> int:
        if key not in self.offsets:
            self.offsets[key], self.size = self.size, self.size + max(dtype.itemsize, 8)
        return self.offsets[key]

    def write(self, name: Hashable, value: Value, before: Mapping[Path, UOp]) -> None:
        """`before` has parts that it is known to hold."""
        place = code.room()
        for path, part in flatten(value).items():
            if before.get(path) is not part:
                self.writes[name, path].append((place, part))

    def finish(self) -> None:
        """Comes only if it is read. A part that is always the same constant is written once, at the start."""
        for key, writes in self.writes.items():
            first = writes[0][1]
            is_constant = first.op is Ops.CONST and all(part is first for _, part in writes)
            for place, part in [(self.opening, first)] if is_constant else writes:
                with code.into(place):
                    code.store(part, self.address, self.offset(key, part.dtype), self)

    def read(self, address: UOp, name: Hashable, kind: Value) -> Value:
        return build(kind, lambda path, dtype: code.load(dtype, address, self.offset((name, path), dtype), self))
