"""Loads and stores in OpenCL C: of scalars, of neighbours, and of lanes that are reached one by one."""

from __future__ import annotations

from typing import NamedTuple

from nbtensor.codegen.render.llvm_values import in_memory
from nbtensor.codegen.render.opencl_values import Binding, Code, Spelling, call, choice
from nbtensor.ir import DType, UOp, dtypes
from nbtensor.ir.args import LOOSE

_NEAR_EDGE = """\
__attribute__((noinline)) {vector} near_edge_{vector}(__global const {element} *buffer, long start, long size) {{
    {element} lanes[{width}];
    #pragma unroll 1
    for (int lane = 0; lane < {width}; lane++) lanes[lane] = buffer[clamp(start + lane, 0L, size - 1)];
    return vload{width}(0, lanes);
}}"""


class Address(NamedTuple):
    node: UOp  # the INDEX
    memory: str
    size: Code  # of the memory
    offset: Code
    gate: Code | None = None

    @property
    def has_lane_gates(self) -> bool:
        return self.gate is not None and self.node.src[2].dtype.lanes > 1

    @property
    def is_contiguous(self) -> bool:
        return self.node.arg is not None and self.node.arg.stride == 1

    @property
    def start(self) -> str:
        return f"{self.memory} + {self.offset.within(Binding.PRODUCT)}"


def load(spell: Spelling, address: Address, dtype: DType) -> Code:
    spell.check_width(dtype)
    if dtype.is_bool:
        return spell.cast(load(spell, address, in_memory(dtype)), in_memory(dtype), dtype)
    if address.gate is not None and not address.has_lane_gates:
        loaded = load(spell, address._replace(gate=None), dtype)
        return spell.where(
            dtypes.bool_, dtype, address.gate._replace(uniform=address.gate), loaded, spell.literal(0, dtype)
        )
    if dtype.lanes == 1:
        return Code(f"{address.memory}[{address.offset.text}]")
    if address.is_contiguous and address.gate is None:
        if address.node.tag == LOOSE:
            return _load_near_edges(spell, address, dtype)
        return call(f"vload{dtype.lanes}", "0", address.start)
    elements, zero = _elements(spell, address, dtype.lanes), spell.literal(0, dtype.scalar)
    if address.gate is not None:
        gates = spell.lanes(address.gate, address.node.src[2].dtype)
        elements = [choice(gate, element, zero) for gate, element in zip(gates, elements, strict=True)]
    return spell.vector(elements, dtype)


def _load_near_edges(spell: Spelling, address: Address, dtype: DType) -> Code:
    """The rare vector that sticks out of its buffer is loaded by a function, which keeps the kernel short."""
    vector, element, width = spell.type_name(dtype), spell.type_name(dtype.scalar), dtype.lanes
    name, size = f"near_edge_{vector}", address.size
    spell.helpers.append(_NEAR_EDGE.format(vector=vector, element=element, width=width))
    address = address._replace(offset=spell.name(address.offset, dtypes.index))
    at = address.offset.text
    inside = Code(f"0 <= {at} && {at} + {width} <= {size.within(Binding.PRODUCT)}", Binding.BOTH)
    return choice(inside, call(f"vload{width}", "0", address.start), call(name, address.memory, at, size.text))


def store(spell: Spelling, address: Address, value: Code, dtype: DType) -> list[str]:
    """The lines that store a value."""
    spell.check_width(dtype)
    if dtype.is_bool and dtype.lanes > 1:
        value, dtype = spell.cast(value, dtype, in_memory(dtype)), in_memory(dtype)
    if address.gate is not None and not address.has_lane_gates:
        return _block(f"if ({address.gate.text})", store(spell, address._replace(gate=None), value, dtype))
    if dtype.lanes == 1:
        return [f"{address.memory}[{address.offset.text}] = {value.text};"]
    if address.is_contiguous and address.gate is None:
        return [f"vstore{dtype.lanes}({value.text}, 0, {address.start});"]
    value = spell.name(value, dtype)
    address = address._replace(offset=spell.name(address.offset, address.node.src[1].dtype))
    pairs = zip(_elements(spell, address, dtype.lanes), spell.lanes(value, dtype), strict=True)
    lines = [f"{element.text} = {lane.text};" for element, lane in pairs]
    if address.gate is None:
        return lines
    gate = spell.name(address.gate, truth := address.node.src[2].dtype)
    lines = [f"if ({each.text}) {line}" for each, line in zip(spell.lanes(gate, truth), lines, strict=True)]
    if address.is_contiguous:
        whole = store(spell, address._replace(gate=None), value, dtype)
        return [*_block(f"if (all({gate.text}))", whole), *_block("else", lines)]
    return lines


def _elements(spell: Spelling, address: Address, width: int) -> list[Code]:
    if address.node.arg is None:
        offsets = [lane.text for lane in spell.lanes(address.offset, address.node.src[1].dtype.vector(width))]
    else:
        first, steps = (
            spell.name(address.offset, dtypes.index).text,
            (n * address.node.arg.stride for n in range(width)),
        )
        offsets = [f"{first} {'-' if step < 0 else '+'} {abs(step)}" if step else first for step in steps]
    return [Code(f"{address.memory}[{offset}]") for offset in offsets]


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {lines[0]}"] if len(lines) == 1 else [f"{head} {{", *(f"    {line}" for line in lines), "}"]
