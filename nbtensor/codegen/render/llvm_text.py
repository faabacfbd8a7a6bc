"""A module of LLVM IR being written line by line."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import NamedTuple

from nbtensor.codegen.render.llvm_values import literal, type_name, vector_literal
from nbtensor.ir import DType, UOp
from nbtensor.ir.dtypes import Number

RARELY = ", !prof !0"
RARELY_METADATA = '!0 = !{!"branch_weights", i32 1, i32 2000}'


class Value(NamedTuple):
    dtype: DType
    name: str

    def __str__(self) -> str:
        return f"{type_name(self.dtype)} {self.name}"


def constant(value: Number, dtype: DType) -> Value:
    return Value(dtype, literal(value, dtype))


class Text:
    def __init__(self) -> None:
        self.lines: list[tuple[str, UOp | None]] = []
        self.origin: UOp | None = None  # where the lines that are being written came from
        self.declarations: dict[str, None] = {}
        self.allocations: list[str] = []  # those of the current function, which must open it
        self.block = "entry"
        self.numbers = count()

    def write(self, instruction: str) -> None:
        self.lines.append((f"  {instruction}", self.origin))

    def assign(self, dtype: DType, instruction: str) -> Value:
        value = Value(dtype, f"%v{next(self.numbers)}")
        self.write(f"{value.name} = {instruction}")
        return value

    def label(self, name: str) -> None:
        self.lines.append((f"{name}:", None))
        self.block = name

    def allocate(self, dtype: DType, size: int = 1) -> str:
        name = f"%local{next(self.numbers)}"
        self.allocations.append(f"  {name} = alloca [{size} x {type_name(dtype)}], align 64")
        return name

    def call(self, dtype: DType, function: str, arguments: Iterable[object]) -> Value:
        """Calls a function, which is declared if it is new. An argument is a type, a space and a name."""
        texts = list(map(str, arguments))
        types = (text[: text.index(">") + 1] if text[0] == "<" else text.split()[0] for text in texts)
        result = "void" if dtype.kind == "V" else type_name(dtype)
        self.declarations[f"declare {result} @{function}({', '.join(types)})"] = None
        if dtype.kind == "V":
            self.write(f"call void @{function}({', '.join(texts)})")
            return Value(dtype, "")
        return self.assign(dtype, f"call {result} @{function}({', '.join(texts)})")

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.assign(chosen.dtype, f"select {condition}, {chosen}, {otherwise}")

    def spread(self, value: Value, width: int) -> Value:
        if value.dtype.lanes == width:
            return value
        dtype = value.dtype.vector(width)
        first = self.assign(dtype, f"insertelement {type_name(dtype)} poison, {value}, i32 0")
        return self.assign(dtype, f"shufflevector {first}, {type_name(dtype)} poison, <{width} x i32> zeroinitializer")

    def vector_of(self, scalars: Sequence[Value]) -> Value:
        vector = Value(scalars[0].dtype.vector(len(scalars)), "poison")
        for lane, scalar in enumerate(scalars):
            vector = self.assign(vector.dtype, f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector

    def shuffle(self, vector: Value, lanes: Iterable[int]) -> Value:
        lanes = list(lanes)
        if len(lanes) == 1:
            return self.assign(vector.dtype.scalar, f"extractelement {vector}, i32 {lanes[0]}")
        operands = f"{vector}, {type_name(vector.dtype)} poison, <{len(lanes)} x i32> {vector_literal(lanes)}"
        return self.assign(vector.dtype.vector(len(lanes)), f"shufflevector {operands}")

    def join(self, parts: Sequence[Value]) -> Value:
        """Vectors of one type, end to end. A shuffle joins two of equal width, so an odd one is paired with itself."""
        lanes = sum(part.dtype.lanes for part in parts)
        while len(parts) > 1:
            width = min(2 * parts[0].dtype.lanes, lanes)
            mask, dtype = f"<{width} x i32> {vector_literal(range(width))}", parts[0].dtype.vector(width)
            pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
            parts = [self.assign(dtype, f"shufflevector {first}, {second}, {mask}") for first, second in pairs]
        return parts[0]

    def either(self, condition: Value, rare: Callable[[], Value], usual: Callable[[], Value]) -> Value:
        number, incoming = next(self.numbers), []
        self.write(f"br {condition}, label %rare{number}, label %usual{number}{RARELY}")
        for name, write in (("rare", rare), ("usual", usual)):
            self.label(f"{name}{number}")
            value = write()
            incoming.append(f"[{value.name}, %{self.block}]")
            self.write(f"br label %after{number}")
        self.label(f"after{number}")
        return self.assign(value.dtype, f"phi {type_name(value.dtype)} {', '.join(incoming)}")

    def when(self, condition: Value, write: Callable[[], Value | None], usual: Value | None, odds: str = "") -> Value:
        """Writes code that runs only on a condition. Gives its value, or the usual one where it did not run."""
        number, before = next(self.numbers), self.block
        self.write(f"br {condition}, label %then{number}, label %after{number}{odds}")
        self.label(f"then{number}")
        value, inside = write(), self.block
        self.write(f"br label %after{number}")
        self.label(f"after{number}")
        if value is None or usual is None:
            return condition
        incoming = f"[{value.name}, %{inside}], [{usual.name}, %{before}]"
        return self.assign(value.dtype, f"phi {type_name(value.dtype)} {incoming}")
