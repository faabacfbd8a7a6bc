"""A function's copy of its variables, on the stack. An exit reads only this, so it keeps no register busy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping

from nbtensor.ir import DType, Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.values.base import Path, Value, build, flatten


class Shadow:
    def __init__(self) -> None:
        self.offsets: dict[Hashable, int] = {}
        self.size = 8
        self.address = code.on_stack(self)
        self.writes: defaultdict[Hashable, list[tuple[code.Statements, UOp]]] = defaultdict(list)
        self.first: dict[Hashable, UOp] = {}  # the parts that it has when the function starts
        self.opening: code.Statements | None = None

    def __int__(self) -> int:
        return self.size

    def offset(self, key: Hashable, dtype: DType) -> int:
        if key not in self.offsets:
            self.offsets[key], self.size = self.size, self.size + max(dtype.itemsize, 8)
        return self.offsets[key]

    def start(self) -> None:
        """Comes when the variables have their first values, and before any exit."""
        self.opening = code.room()

    def write(self, name: Hashable, value: Value, before: Mapping[Path, UOp]) -> None:
        """`before` has parts that it is known to hold."""
        if self.opening is None:
            self.first |= {(name, path): part for path, part in flatten(value).items()}
            return
        place = code.room()
        for path, part in flatten(value).items():
            if before.get(path) is not part:
                self.writes[name, path].append((place, part))

    def finish(self) -> None:
        """Comes only if it is read, and just before that. A part that is always the same is written only then."""
        assert self.opening is not None
        for key in {**self.first, **self.writes}:
            writes = [*([(self.opening, self.first[key])] if key in self.first else []), *self.writes[key]]
            first = writes[0][1]
            is_steady = (key in self.first or first.op is Ops.CONST) and all(part is first for _, part in writes)
            for place, part in [(code.room(), first)] if is_steady else writes:
                with code.into(place):
                    code.store(part, self.address, self.offset(key, part.dtype), self)

    def read(self, address: UOp, name: Hashable, kind: Value) -> Value:
        return build(kind, lambda path, dtype: code.load(dtype, address, self.offset((name, path), dtype), self))
