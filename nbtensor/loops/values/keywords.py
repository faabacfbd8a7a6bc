"""What a `**kwargs` parameter holds. Native code can read it and pass it on, but not change it."""

from __future__ import annotations

from dataclasses import dataclass

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.values.base import Require, Value, box
from nbtensor.loops.values.tuples import Row


@dataclass(frozen=True)
class Keywords(Row):
    """Its maker is the tuple of their names."""

    @property
    def cls(self) -> type:
        return dict

    @property
    def by_name(self) -> dict[str, Value]:
        return dict(zip(self.maker, self.items, strict=True))

    def boxed(self) -> UOp:
        names, values = cpython.increfed(cpython.held(self.maker)), cpython.new_tuple(*map(box, self.items))
        return cpython.call_consuming(dict, cpython.call_consuming(zip, names, values))

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(code.FALSE)
        return self

    @property
    def is_inert(self) -> bool:
        return False
