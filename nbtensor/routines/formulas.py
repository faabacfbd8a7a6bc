"""Cheap arithmetic that a native loop does as it goes, where a kernel would have to store a large temporary for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.rewrite import substitute
from nbtensor.routines.native import Array
from nbtensor.routines.writing import Vector

MOST_OPERANDS = 4
MOST_NODES = 16

_EXACT = frozenset((Ops.ADD, Ops.SUB, Ops.MUL, Ops.CAST, Ops.CONST))


class Formula(NamedTuple):
    element: UOp  # in which each variable stands for an operand
    operands: tuple[Array | float, ...]


def formula_of(value: UOp, arrays: Sequence[Array], scalars: Sequence[Any]) -> Formula | None:
    """None unless the graph only adds and multiplies numbers and a few whole buffers of floats."""
    elements: dict[UOp, UOp] = {}
    operands: list[Array | float] = []
    for node in value.toposort(lambda node: node.dtype.kind != "V"):
        if node.dtype not in (dtypes.float32, dtypes.float64) or (node.shape and node.size != value.size):
            return None
        if node.op in (Ops.BUFFER, Ops.DEFINE_VAR):
            elements[node] = UOp.variable(len(operands), node.dtype)
            operands.append(arrays[node.slot] if node.shape else float(scalars[node.slot]))
        elif node.op in _EXACT:
            elements[node] = node.with_src(elements[source] for source in node.src)
        elif node.op is Ops.RESHAPE:
            elements[node] = elements[node.src[0]]
        else:
            return None
    is_cheap = len(operands) <= MOST_OPERANDS and len(elements) <= MOST_NODES
    return Formula(elements[value], tuple(operands)) if is_cheap else None


def element_at(position: UOp, element: UOp, operands: Sequence[Vector | UOp]) -> UOp:
    variables = [node for node in element.toposort() if node.op is Ops.DEFINE_VAR]
    given = [each[position] if isinstance(each, Vector) else each for each in operands]
    return substitute(element, {variable: given[variable.slot].cast(variable.dtype) for variable in variables})
