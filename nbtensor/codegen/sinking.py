"""Put the loops of results inside the loops of a sum, as `reorder i k j` asks of a matrix product.

In: a scheduled kernel, whose SINK may name its loops in an order that no nest of REDUCEs can have. Out: the loops in
that order, with the running totals in memory.
"""

from __future__ import annotations

from collections.abc import Sequence

from nbtensor.codegen.nest import FLATTENED, Nest, chain, fold, kind_of, offset_of
from nbtensor.codegen.program import ScheduleError
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.dtypes import Space
from nbtensor.ir.rewrite import substitute
from nbtensor.ir.trace import inherit
from nbtensor.ir.uop import identity
from nbtensor.schedule.costs import passes


def outermost_folds(nest: Nest) -> list[UOp]:
    """The reductions that stand directly inside the loops of the results."""
    return [node for node in nest.having(Ops.REDUCE) if node.ranges <= set(nest.outputs)]


def interleaved(nest: Nest, order: Sequence[UOp]) -> list[UOp]:
    """The loops from the first of a sum to the last of the results."""
    folds = [place for place, loop in enumerate(order) if loop not in nest.outputs]
    last = max((place for place, loop in enumerate(order) if loop in nest.outputs), default=0)
    return list(order[folds[0] : last + 1]) if folds else []


def sink_results(body: UOp) -> UOp:
    """Where a sum's loop stands outside those of some results, adds into memory, which has a total for each of them."""
    nest = Nest(body.replace(arg=None))
    middle = interleaved(nest, [nest.named(name) for name in body.arg or ()])
    crossing = [loop for loop in middle if loop not in nest.outputs]
    sums = [node for node in outermost_folds(nest) if not set(chain(node)[0]).isdisjoint(crossing)]
    if not sums:
        return nest.body
    if any(kind_of(loop) is AxisKind.LOCAL for loop in nest.counters):
        raise ScheduleError("the items of a work-group keep their totals in registers, so a sum must stay innermost")
    address = _home(nest, sums)
    first = len(nest.having(Ops.DEFINE_LOCAL))
    totals = {node: _summed(nest, node, middle, address, number) for number, node in enumerate(sums, first)}
    if address is not None and nest.stores[0].src[1] is sums[0]:
        _, adding = totals[sums[0]].src[0].src[0].src
        body = UOp.sink(adding.end(*(loop for loop in nest.outputs if loop in adding.ranges)))
    else:
        body = substitute(nest.body, totals)
    if body.ranges:
        raise ScheduleError("the inner part of a split that does not divide evenly must stay inside the outer part")
    return body


def _home(nest: Nest, sums: list[UOp]) -> UOp | None:
    """The address of the result, if it can hold the running total. A last block that steps back would add twice."""
    (store, *others), total = nest.stores, sums[0]
    address = store.src[0]
    is_alone = not others and len(sums) == 1 and not nest.in_place and len(address.src) == 2
    is_direct = all(term.op is Ops.RANGE or not term.ranges for term in offset_of(address).terms)
    fits = address.pointer.element is total.dtype and address.ranges == total.ranges == set(nest.outputs)
    return address if is_alone and is_direct and fits else None


def _summed(nest: Nest, total: UOp, middle: list[UOp], home: UOp | None, number: int) -> UOp:
    """A load of the finished total."""
    folds, value = chain(total)
    crossing = [loop for loop in middle if loop not in nest.outputs]
    if any(kind_of(loop) is AxisKind.THREAD for loop in folds) or not set(crossing) <= set(folds):
        raise ScheduleError(f"the sum over {folds[0].arg.name} must stay innermost")
    flat = [loop for loop in nest.outputs if kind_of(loop) in FLATTENED and loop in total.ranges]
    loops = [*(loop for loop in middle if loop in crossing or loop in total.ranges), *flat]
    cells = [loop for loop in loops if loop not in crossing]
    if home is None:
        memory = UOp(Ops.DEFINE_LOCAL, dtypes.pointer(total.dtype, passes(cells), Space.LOCAL), arg=number)
        memory = memory.after(*(loop for loop in nest.outputs if loop in total.ranges and loop not in cells))
        strides = row_major_strides(tuple(loop.extent for loop in cells))
        home = memory.index(Affine.sum(zip(cells, strides, strict=True)).node)
    memory, offset = home.src
    cleared = inherit(home.store(identity(total.arg, total.dtype)), total).end(*cells)
    running = memory.after(cleared, *crossing).index(offset)
    term = value.reduce(total.arg, *(loop for loop in folds if loop not in crossing))
    adding = inherit(running.store(inherit(fold(total.arg, running.load(), term), total)), total).end(*loops)
    return memory.after(adding).index(offset).load()
