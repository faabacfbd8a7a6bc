"""The tile of a matrix product: a block of sums that stays in registers, and takes one outer product at each step.

In: a scheduled kernel. Out: a WMMA wherever unrolled rows of one factor meet lanes of the other.
"""

from __future__ import annotations

from nbtensor.codegen.nest import Nest, kind_of
from nbtensor.ir import AxisKind, Lanes, Ops, UOp, dtypes
from nbtensor.ir.dtypes import Space
from nbtensor.ir.rewrite import rebuild, rewrite, rule
from nbtensor.ir.trace import inherit


def form_tiles(body: UOp) -> UOp:
    """Makes one WMMA of the sums of products that share their factors."""
    return rewrite(body, [sum_outer_products])


@rule(Ops.REDUCE)
def sum_outer_products(total: UOp) -> UOp | None:
    """Where one factor varies down unrolled rows and the other along lanes, each step adds their outer product."""
    product, loop = total.src
    if (total.arg, product.op, kind_of(loop)) != (Ops.ADD, Ops.MUL, AxisKind.LOOP) or total.dtype.kind != "f":
        return None
    for down, along in () if total.tag else (product.src, product.src[::-1]):
        rows = [counter for counter in down.ranges - along.ranges if kind_of(counter) is AxisKind.UNROLL]
        if len(rows) == 1 and _has_lanes(along) and not _has_lanes(down):
            column = UOp(Ops.CONTRACT, total.dtype.vector(rows[0].extent), (down, rows[0]))
            tile = inherit(UOp(Ops.WMMA, column.dtype, (column, along)), product).reduce(Ops.ADD, loop)
            return UOp(Ops.UNROLL, total.dtype, (inherit(tile, total), rows[0]))
    return None


def _has_lanes(value: UOp) -> bool:
    return any(kind_of(counter) is AxisKind.UPCAST for counter in value.ranges)


def hold_tiles_in_registers(body: UOp) -> UOp:
    """Gives each tile a block of registers. Its WMMA adds into them, and its rows are read from them."""
    finished: dict[UOp, UOp] = {}

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.REDUCE and src[0].op is Ops.WMMA:
            finished[node] = _summed(node.with_src(src), f"tile{len(finished)}")
        if node.op is Ops.GEP and node.src[0] in finished:
            return UOp(Ops.LOAD, node.dtype, (_row(finished[node.src[0]], node.arg[0], node.dtype.lanes),))
        return node.with_src(src)

    return rebuild(body, build) if Nest(body).having(Ops.WMMA) else body


def _summed(total: UOp, name: str) -> UOp:
    (product, loop), size = total.src, total.dtype.lanes
    column, row = product.src
    registers = UOp(Ops.DEFINE_REG, dtypes.pointer(total.dtype.scalar, size, Space.REG), arg=name)
    afresh = registers.after(*sorted(total.ranges, key=lambda counter: counter.arg.name))
    cleared = [_row(afresh, start, row.dtype.lanes).store(row.like(0)) for start in range(0, size, row.dtype.lanes)]
    step = inherit(UOp(Ops.WMMA, src=(column, row, registers.after(*cleared, loop))), product)
    return registers.after(step.end(loop))


def _row(registers: UOp, start: int, width: int) -> UOp:
    return registers.index(start).replace(arg=Lanes(width, 1))
