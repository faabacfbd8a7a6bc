"""Loads and stores in LLVM IR: of scalars, of neighbours, of strided lanes, and of lanes that lie anywhere."""

from __future__ import annotations

from typing import NamedTuple

from nbtensor.codegen.estimates import NEAR_STRIDE
from nbtensor.codegen.prefetching import LINE_BYTES
from nbtensor.codegen.render.llvm_text import RARELY, Text, Value, constant
from nbtensor.codegen.render.llvm_values import in_memory, suffix, type_name, vector_literal
from nbtensor.ir import DType, Lanes, dtypes


class Address(NamedTuple):
    memory: Value
    offset: Value
    lanes: Lanes | None
    gate: Value | None = None


def load(text: Text, address: Address, dtype: DType) -> Value:
    gate, lanes = address.gate, address.lanes
    if gate is not None and gate.dtype.lanes == 1:
        return text.when(gate, lambda: load(text, address._replace(gate=None), dtype), constant(0, dtype))
    if dtype.is_bool:
        stored = load(text, address, in_memory(dtype))
        return text.assign(dtype, f"icmp ne {stored}, {constant(0, stored.dtype).name}")
    if dtype.lanes == 1:
        return text.assign(dtype, f"load {type_name(dtype)}, {_pointer(text, address, dtype)}, align 1")
    if lanes is not None and gate is None and abs(lanes.stride) <= NEAR_STRIDE:
        reach = abs(lanes.stride) * (lanes.width - 1)
        lowest, span = reach if lanes.stride < 0 else 0, dtype.vector(reach + 1)
        whole = text.assign(span, f"load {type_name(span)}, {_pointer(text, address, dtype, -lowest)}, align 1")
        if not reach:
            return text.spread(whole, lanes.width)
        picked = [lowest + lane * lanes.stride for lane in range(lanes.width)]
        return whole if lanes.stride == 1 else text.shuffle(whole, picked)
    rest = ("i32 1", gate or constant(True, dtypes.bool_.vector(dtype.lanes)), constant(0, dtype))
    if lanes is not None and lanes.stride == 1:
        return text.call(dtype, f"llvm.masked.load.{suffix(dtype)}.p0", (_pointer(text, address, dtype), *rest))
    name = f"llvm.masked.gather.{suffix(dtype)}.v{dtype.lanes}p0"
    return text.call(dtype, name, (_pointers(text, address, dtype), *rest))


def loose_load(text: Text, address: Address, dtype: DType, size: Value) -> Value:
    """The gate only keeps lanes inside the memory, so it is not even computed where all of them are."""
    assert address.lanes is not None
    reach = address.lanes.stride * (address.lanes.width - 1)
    lowest = text.assign(dtypes.index, f"add {address.offset}, {min(reach, 0)}")
    room = text.call(dtypes.index, "llvm.usub.sat.i64", (size, constant(abs(reach), dtypes.index)))
    outside = text.assign(dtypes.bool_, f"icmp uge {lowest}, {room.name}")
    return text.either(
        outside, lambda: load(text, address, dtype), lambda: load(text, address._replace(gate=None), dtype)
    )


def prefetch(text: Text, address: Address, dtype: DType, distance: int) -> None:
    """Of each cache line that a load would touch there. No address can make a prefetch fault."""
    size, stride = dtype.scalar.itemsize, address.lanes.stride if address.lanes else 0
    for line in dict.fromkeys(lane * stride * size // LINE_BYTES for lane in range(dtype.lanes)):
        pointer = _pointer(text, address, in_memory(dtype), (distance + line * LINE_BYTES) // size)
        text.call(dtypes.void, "llvm.prefetch.p0", (pointer, "i32 0", "i32 3", "i32 1"))


def store(text: Text, address: Address, value: Value, is_open: Value | None = None) -> None:
    """`is_open` says whether the gate holds in every lane."""
    gate, lanes, dtype = address.gate, address.lanes, in_memory(value.dtype)
    if value.dtype.is_bool:
        value = text.assign(dtype, f"zext {value} to {type_name(dtype)}")
    if gate is not None and is_open is not None:
        if gate.dtype.lanes > 1:  # masked stores are slow on some processors, and most gates are wide open
            some = text.assign(dtypes.bool_, f"xor {is_open}, true")
            text.when(some, lambda: _masked_store(text, address, value, gate), None, RARELY)
        text.when(is_open, lambda: store(text, address._replace(gate=None), value), None)
    elif dtype.lanes == 1 or (lanes is not None and lanes.stride == 1):
        text.write(f"store {value}, {_pointer(text, address, dtype)}, align 1")
    elif lanes is not None and lanes.stride == -1:
        backward = text.shuffle(value, reversed(range(lanes.width)))
        text.write(f"store {backward}, {_pointer(text, address, dtype, 1 - lanes.width)}, align 1")
    elif lanes is not None:
        for lane in range(lanes.width):
            element = text.shuffle(value, [lane])
            text.write(f"store {element}, {_pointer(text, address, dtype, lane * lanes.stride)}, align 1")
    else:
        _masked_store(text, address, value, constant(True, dtypes.bool_.vector(dtype.lanes)))


def _masked_store(text: Text, address: Address, value: Value, gate: Value) -> None:
    dtype = value.dtype
    if address.lanes is not None and address.lanes.stride == 1:
        name, target = f"llvm.masked.store.{suffix(dtype)}.p0", _pointer(text, address, dtype)
    else:
        name, target = f"llvm.masked.scatter.{suffix(dtype)}.v{dtype.lanes}p0", _pointers(text, address, dtype)
    text.call(dtypes.void, name, (value, target, "i32 1", gate))


def _pointer(text: Text, address: Address, dtype: DType, further: int = 0) -> str:
    offset = text.assign(dtypes.index, f"add {address.offset}, {further}") if further else address.offset
    step = f"getelementptr {type_name(dtype.scalar)}, {address.memory}, {offset}"
    return str(text.assign(address.memory.dtype, step))


def _pointers(text: Text, address: Address, dtype: DType) -> str:
    start, offsets = str(address.memory), str(address.offset)
    if address.lanes is not None:
        steps = vector_literal((lane * address.lanes.stride for lane in range(dtype.lanes)), dtypes.index)
        start, offsets = _pointer(text, address, dtype), f"<{dtype.lanes} x i64> {steps}"
    pointers = text.assign(dtype, f"getelementptr {type_name(dtype.scalar)}, {start}, {offsets}")
    return f"<{dtype.lanes} x ptr> {pointers.name}"
