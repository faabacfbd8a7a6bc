"""A program as LLVM IR.

Phase N is `void @phaseN(ptr buffers, ptr scalars, i64 task, ptr scratch)`. `buffers` holds pointers, `scalars` holds
each variable at the start of 8 bytes, and `scratch` is the thread's own.
"""

from __future__ import annotations

from nbtensor.codegen.nest import memory_of, size_of
from nbtensor.codegen.program import Phase, Program, Source
from nbtensor.codegen.render import llvm_memory
from nbtensor.codegen.render.llvm_arithmetic import arithmetic, in_32_bits_if_possible
from nbtensor.codegen.render.llvm_memory import Address
from nbtensor.codegen.render.llvm_text import RARELY, RARELY_METADATA, Text, Value, constant
from nbtensor.codegen.render.llvm_values import (
    in_memory,
    suffix,
    type_name,
    vector_literal,
)
from nbtensor.ir import Lanes, Ops, UOp, dtypes
from nbtensor.ir.args import LOOSE, SHIELD, TAIL, USUALLY_SMALL, Ahead

SCHEDULED = "; scheduled loops, which LLVM need only tidy"
_ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" "no-builtins"'


def render(program: Program) -> Source:
    text = Text()
    for number, phase in enumerate(program.phases):
        _Function(text, program).write(f"phase{number}", phase)
    lines = [(SCHEDULED, None), *text.lines, *((line, None) for line in (*text.declarations, RARELY_METADATA))]
    return Source("".join(f"{line}\n" for line, _ in lines), tuple(origin for _, origin in lines))


class _Function:
    def __init__(self, text: Text, program: Program) -> None:
        self.text, self.origins = text, program.origins
        self.values: dict[UOp, Value] = {}
        self.open_loops: list[str] = []

    def write(self, name: str, phase: Phase) -> None:
        """Two functions, because only a parameter can say that its memory overlaps no other's."""
        text, instructions = self.text, phase.instructions.src
        buffers = sorted({node.arg for node in instructions if node.op is Ops.DEFINE_GLOBAL})
        scratch = {node.arg: node.pointer for node in instructions if node.op is Ops.DEFINE_LOCAL}
        memory = [*(f"%buffer{slot}" for slot in buffers), *(f"%scratch{number}" for number in scratch)]
        parameters = ", ".join([*(f"ptr noalias {name}" for name in memory), "ptr noalias %scalars", "i64 %task"])

        self._open(f"internal void @{name}.task({parameters}) alwaysinline")
        start = len(text.lines)
        for node in instructions:
            text.origin = self.origins.get(node)
            if (value := self._instruction(node)) is not None:
                self.values[node] = value
        text.lines[start:start] = ((line, None) for line in text.allocations)
        self._close()

        self._open(f"void @{name}(ptr %buffers, ptr %scalars, i64 %task, ptr %scratch)")
        for slot in buffers:
            text.write(f"%slot{slot} = getelementptr ptr, ptr %buffers, i64 {slot}")
            text.write(f"%buffer{slot} = load ptr, ptr %slot{slot}")
        used = 0
        for number, pointer in scratch.items():
            text.write(f"%scratch{number} = getelementptr i8, ptr %scratch, i64 {used}")
            used += -(-pointer.size * pointer.element.itemsize // 64) * 64
        text.write(f"call void @{name}.task({parameters})")
        self._close()

    def _open(self, signature: str) -> None:
        self.text.lines.append((f"define {signature} {_ATTRIBUTES} {{", None))
        self.text.allocations.clear()
        self.text.label("entry")

    def _close(self) -> None:
        self.text.lines += ("  ret void", None), ("}", None), ("", None)
        self.text.origin = None

    def _instruction(self, node: UOp) -> Value | None:
        text, dtype = self.text, node.dtype
        match node.op:
            case Ops.CONST:
                return constant(node.arg, dtype)
            case Ops.VCONST:
                return Value(dtype, vector_literal(node.arg, dtype.scalar))
            case Ops.DEFINE_GLOBAL:
                return Value(dtype, f"%buffer{node.arg}")
            case Ops.DEFINE_LOCAL:
                return Value(dtype, f"%scratch{node.arg}")
            case Ops.DEFINE_REG:
                return Value(dtype, text.allocate(node.pointer.element, node.pointer.size))
            case Ops.DEFINE_VAR:
                scalars = Value(dtypes.pointer(dtype, 1), "%scalars")
                position = constant(8 * node.slot // dtype.itemsize, dtypes.index)
                return llvm_memory.load(text, Address(scalars, position, None), dtype)
            case Ops.SPECIAL:
                return Value(dtype, "%task")
            case Ops.AFTER | Ops.NOOP:
                return self.values[node.src[0]]
            case Ops.RANGE:
                return self._open_loop(self.values[node.src[0]])
            case Ops.END:
                self._close_loop()
            case Ops.BREAK:
                stays = f"stay{next(text.numbers)}"
                text.write(f"br {self.values[node.src[0]]}, label %{self.open_loops[-1]}.done, label %{stays}")
                text.label(stays)
            case Ops.CUSTOM | Ops.CUSTOMI:
                written = node.arg.format(*(self.values[source].name for source in node.src))
                if dtype is not dtypes.void:
                    return text.assign(dtype, written)
                text.write(written)
            case Ops.LOAD | Ops.STORE:
                return self._access(node)
            case Ops.WMMA:
                self._add_outer_product(*(self.values[source] for source in node.src))
            case Ops.INDEX | Ops.GROUP:
                pass
            case _:
                return self._arithmetic(node, [self.values[source] for source in node.src])
        return None

    def _open_loop(self, extent: Value) -> Value:
        text = self.text
        name, before = f"loop{next(text.numbers)}", text.block
        self.open_loops.append(name)
        text.write(f"br label %{name}")
        text.label(name)
        position = text.assign(dtypes.index, f"phi i64 [0, %{before}], [%{name}.next, %{name}.end]")
        text.write(f"%{name}.next = add nsw {position}, 1")
        more = text.assign(dtypes.bool_, f"icmp slt {position}, {extent.name}")
        text.write(f"br {more}, label %{name}.body, label %{name}.done")
        text.label(f"{name}.body")
        return position

    def _close_loop(self) -> None:
        name = self.open_loops.pop()
        self.text.write(f"br label %{name}.end")
        self.text.label(f"{name}.end")
        self.text.write(f"br label %{name}")
        self.text.label(f"{name}.done")

    def _access(self, node: UOp) -> Value | None:
        text, index = self.text, node.src[0]
        memory, offset, *gate = (self.values[source] for source in index.src)
        if isinstance(node.tag, Ahead):
            llvm_memory.prefetch(text, Address(memory, offset, index.arg), node.dtype, node.tag.bytes)
        if index.pointer.is_one_register and node.op is Ops.LOAD:
            return text.assign(node.dtype, f"load {type_name(node.dtype)}, {memory}")
        if index.pointer.is_one_register:
            text.write(f"store {self.values[node.src[1]]}, {memory}")
        elif node.op is Ops.LOAD and index.tag == LOOSE and index.arg is not None:
            size = size_of(memory_of(node))
            given = constant(size.arg, dtypes.index) if size.op is Ops.CONST else self.values[size]
            return llvm_memory.loose_load(text, Address(memory, offset, index.arg, *gate), node.dtype, given)
        elif node.op is Ops.LOAD:
            return llvm_memory.load(text, Address(memory, offset, index.arg, *gate), node.dtype)
        else:
            is_open = self._holds_in_every_lane(index.src[2]) if gate else None
            llvm_memory.store(text, Address(memory, offset, index.arg, *gate), self.values[node.src[1]], is_open)
        return None

    def _holds_in_every_lane(self, condition: UOp) -> Value:
        """Where the lanes' positions are compared with one number, the highest of them decides."""
        text, value = self.text, self.values[condition]
        if value.dtype.lanes == 1:
            return value
        match condition.op, condition.src:
            case Ops.CMPLT, (UOp(op=Ops.VCONST) as steps, UOp(op=Ops.VECTORIZE, src=(bound,))) if (
                bound.dtype.kind == "i"
            ):
                return text.assign(dtypes.bool_, f"icmp sgt {self.values[bound]}, {max(steps.arg)}")
        return text.call(dtypes.bool_, f"llvm.vector.reduce.and.{suffix(value.dtype)}", [value])

    def _add_outer_product(self, column: Value, row: Value, tile: Value) -> None:
        text, width = self.text, row.dtype.lanes
        for number in range(column.dtype.lanes):
            sums = Address(tile, constant(number * width, dtypes.index), Lanes(width, 1))
            operands = text.spread(text.shuffle(column, [number]), width), row, llvm_memory.load(text, sums, row.dtype)
            llvm_memory.store(text, sums, text.call(row.dtype, f"llvm.fma.{suffix(row.dtype)}", operands))

    def _arithmetic(self, node: UOp, src: list[Value]) -> Value:
        text, dtype, first = self.text, node.dtype, src[0]
        match node.op:
            case Ops.WHERE if node.tag == SHIELD and dtype.bits > 16:
                return text.call(dtype, f"llvm.arithmetic.fence.{suffix(dtype)}", [text.select(*src)])
            case Ops.WHERE if node.src[0].op is Ops.VECTORIZE and len(node.src[0].src) == 1:
                return text.select(self.values[node.src[0].src[0]], *src[1:])
            case Ops.WHERE if node.tag == TAIL and dtype.lanes > 1:
                is_tail = text.assign(dtypes.bool_, f"xor {self._holds_in_every_lane(node.src[0])}, true")
                return text.when(is_tail, lambda: text.select(*src), src[1], RARELY)
            case Ops.CAST | Ops.IDIV | Ops.MOD if node.tag == USUALLY_SMALL:
                return in_32_bits_if_possible(text, node, src)
            case Ops.CAT:
                return text.join(src)
            case Ops.PATCH:
                rare = first
                if dtype.lanes > 1:
                    rare = text.call(dtypes.bool_, f"llvm.vector.reduce.or.{suffix(first.dtype)}", [first])
                return text.when(rare, lambda: self._patched(node, src), src[1], RARELY)
        return arithmetic(text, node, src)

    def _patched(self, node: UOp, src: list[Value]) -> Value:
        """Calls the C library for one lane at a time."""
        text, scalar = self.text, node.dtype.scalar
        flags = text.assign(in_memory(src[0].dtype), f"zext {src[0]} to {type_name(in_memory(src[0].dtype))}")
        places = [Value(dtypes.pointer(scalar, 1), text.allocate(value.dtype)) for value in (flags, *src[1:])]
        for value, place in zip((flags, *src[1:]), places, strict=True):
            text.write(f"store {value}, {place}")
        lane = self._open_loop(constant(node.dtype.lanes, dtypes.index))
        flag, result, *operands = (Address(place, lane, None) for place in places)

        def call() -> None:
            arguments = [llvm_memory.load(text, operand, scalar) for operand in operands]
            llvm_memory.store(text, result, text.call(scalar, node.arg + "f" * (scalar is dtypes.float32), arguments))

        text.when(llvm_memory.load(text, flag, dtypes.bool_), call, None)
        self._close_loop()
        return text.assign(node.dtype, f"load {type_name(node.dtype)}, {result.memory}")
