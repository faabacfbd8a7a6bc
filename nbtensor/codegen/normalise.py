"""Make a kernel's loops follow memory, whatever shapes NumPy saw.

In: a kernel body. Out: the same work, in loops that are as long and as free of division as they can be.
"""

from __future__ import annotations

from itertools import pairwise

from nbtensor.codegen.nest import CLOSERS, Nest, chain, close, is_static, is_sum, stride_of, with_chains_ordered
from nbtensor.codegen.transforms import split
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.affine import Affine, divides_by_constant
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.symbolic import simplify


def normalise(body: UOp) -> UOp:
    """Splits loops whose counters get divided, and joins those that step through memory as one."""
    while (divided := _divided_loop(nest := Nest(body))) is not None:
        body = simplify(split(nest, *divided))
    body = _folds_in_memory_order(nest)
    while (pair := _joinable_loops(nest := Nest(body))) is not None:
        body = simplify(_joined(body, *pair))
    return body


def _divided_loop(nest: Nest) -> tuple[UOp, int] | None:
    for node in nest.having(Ops.IDIV, Ops.MOD):
        counter = node.src[0]
        if counter.op is Ops.RANGE and is_static(counter) and divides_by_constant(node):
            divisor = node.src[1].arg
            is_free = counter not in nest.scanned and counter not in nest.in_order
            if 1 < divisor < counter.extent and counter.extent % divisor == 0 and is_free:
                return counter, divisor
    return None


def _folds_in_memory_order(nest: Nest) -> UOp:
    if len(nest.folded) < 2 or not all(map(is_static, nest.folded)):
        return nest.body
    reach = {counter: sum(abs(stride_of(load, counter) or 0) for load in nest.loads) for counter in nest.folded}

    def order(closer: UOp, counters: list[UOp]) -> list[UOp]:
        is_free = closer.op is Ops.REDUCE and set(counters).isdisjoint(nest.outputs)
        return sorted(counters, key=lambda counter: -reach[counter]) if is_free else counters

    return with_chains_ordered(nest.body, order)


def _joinable_loops(nest: Nest) -> tuple[UOp, UOp] | None:
    closers = nest.having(*CLOSERS)
    pairs = dict.fromkeys(pair for closer in closers for pair in pairwise(chain(closer)[0]))
    users = (node for node in nest.nodes if node.op not in CLOSERS and not is_sum(node))
    indices = [Affine.of(index) for index in {s for node in users for s in node.src if s.dtype is dtypes.index}]
    for outer, inner in pairs:
        outers = [closer for closer in closers if closer.src[1] is outer]
        if (
            is_static(outer)
            and is_static(inner)
            and nest.scanned.isdisjoint((outer, inner))
            and all(chain(closer)[0][1:2] == [inner] for closer in outers)
            and len(outers) == sum(closer.src[1] is inner for closer in closers)
            and all(index.terms.get(outer, 0) == index.terms.get(inner, 0) * inner.extent for index in indices)
        ):
            return outer, inner
    return None


def _joined(body: UOp, outer: UOp, inner: UOp) -> UOp:
    both = UOp.range(outer.arg.name, outer.extent * inner.extent)

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node.op in CLOSERS and node.src[1] in (outer, inner):
            return src[0] if node.src[1] is inner else close(node, src[0], both)
        return both if node is inner else UOp.const(0) if node is outer else node.with_src(src)

    return rebuild(body, build)
