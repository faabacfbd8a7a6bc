"""Turn loops of lanes into vectors.

In: a kernel with loops of the kind UPCAST. Out: whatever depended on such a counter is a vector, and the loop is gone.
"""

from __future__ import annotations

from functools import partial, reduce

from nbtensor.codegen.nest import CLOSERS, Nest, fold, kind_of, memory_of, offset_of, size_of
from nbtensor.ir import AxisKind, Lanes, Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import LOOSE, InOrder
from nbtensor.ir.rewrite import rebuild, substitute


def vectorise(body: UOp) -> UOp:
    """Makes a vector of every value that differs from lane to lane."""
    for counter in Nest(body).having(Ops.RANGE):
        if kind_of(counter) is AxisKind.UPCAST:
            body = _Widening(counter).of(body)
    return body


def spread(value: UOp, width: int) -> UOp:
    """The value in every lane, unless it has lanes already."""
    if value.dtype.lanes == width:
        return value
    dtype = value.dtype.vector(width)
    return value.replace(dtype=dtype) if value.op is Ops.CONST else UOp(Ops.VECTORIZE, dtype, (value,))


def some_lanes(vector: UOp, start: int, count: int) -> UOp:
    if count == vector.dtype.lanes:
        return vector
    return UOp(Ops.GEP, vector.dtype.vector(count), (vector,), tuple(range(start, start + count)))


class _Widening:
    def __init__(self, counter: UOp) -> None:
        self.counter, self.width = counter, counter.extent
        self.scalars: dict[UOp, UOp] = {}  # what has changed among the nodes that are the same in every lane

    def of(self, body: UOp) -> UOp:
        return rebuild(body, self._build)

    def _build(self, node: UOp, src: list[UOp]) -> UOp:
        if self.counter in node.ranges:
            return self._widened(node, src)
        if node.op in CLOSERS and node.src[1] is self.counter:
            new = src[0] if node.op is Ops.END else _fold_lanes(node, spread(src[0], self.width))
            if node.arg is Ops.ADD and node.dtype.is_float and src[0].op is not Ops.REDUCE:
                new += 0  # a sum is never -0.0
        else:
            new = node.with_src(src)
        if new is not node:
            self.scalars[node] = new
        return new

    def _widened(self, node: UOp, src: list[UOp]) -> UOp:
        width = self.width
        match node.op:
            case Ops.RANGE:
                return UOp(Ops.VCONST, dtypes.index.vector(width), arg=tuple(range(width)))
            case Ops.END | Ops.GROUP | Ops.AFTER | Ops.BARRIER:
                return node.with_src(src)
            case Ops.REDUCE | Ops.SCAN | Ops.LOAD | Ops.WMMA:
                return node.replace(dtype=node.dtype.vector(node.dtype.lanes * width), src=src)
            case Ops.GEP:  # a row of a tile
                return some_lanes(src[0], node.arg[0] * width, width)
            case Ops.INDEX:
                return self._address(node, src)
            case Ops.STORE:
                return node.with_src((src[0], spread(src[1], width)))
            case Ops.CMPLT if node.src[0].dtype is dtypes.index and (test := self._narrow_test(node)) is not None:
                return test
            case Ops.CAST if node.src[0].dtype is dtypes.index and (count := self._narrow(node.src[0])) is not None:
                return count.cast(node.dtype)
        return node.replace(dtype=node.dtype.vector(width), src=[spread(source, width) for source in src])

    def _first_lane(self, index: Affine) -> UOp:
        first = index.without(self.counter).node
        return substitute(first, self.scalars) if self.scalars else first

    def _address(self, node: UOp, src: list[UOp]) -> UOp:
        """A clamp that is there only for safety becomes a gate, so that the lanes keep their stride."""
        offset = offset_of(node)
        if (stride := offset.stride(self.counter)) is None:
            return node.replace(src=src, tag=None)
        gates, tag = src[2:], None
        if offset != Affine.of(node.src[1]):
            tests = [self._narrow_test(limit) for limit in (offset.node > -1, offset.node < size_of(memory_of(node)))]
            if tests[0] is None or tests[1] is None:
                return node.replace(src=src, tag=None)
            gates, tag = (
                [reduce(UOp.__and__, (spread(gate, self.width) for gate in gates), tests[0] & tests[1])],
                None if gates else LOOSE,
            )
        return node.replace(src=(src[0], self._first_lane(offset), *gates), arg=Lanes(self.width, stride), tag=tag)

    def _narrow(self, index: UOp) -> UOp | None:
        """An index as a value, in 32 bits if it fits: without AVX-512, no instruction converts wider lanes."""
        position = Affine.of(index)
        if (stride := position.stride(self.counter)) is None or max(-index.lowest, index.highest) >= 1 << 30:
            return None
        return spread(self._first_lane(position).cast(dtypes.int32), self.width) + self._steps(stride)

    def _steps(self, stride: int) -> UOp:
        return UOp(Ops.VCONST, dtypes.int32.vector(self.width), arg=tuple(stride * n for n in range(self.width)))

    def _narrow_test(self, node: UOp) -> UOp | None:
        """Comparing indices lane by lane in 32 bits takes half the instructions that it does in 64."""
        difference = Affine.of(node.src[0] - node.src[1])
        stride = difference.stride(self.counter)
        if stride is None or (reach := abs(stride) * self.width) >= 1 << 30:
            return None
        bound = (-self._first_lane(difference)).maximum(-reach).minimum(reach).cast(dtypes.int32)
        return self._steps(stride) < spread(bound, self.width)


def _fold_lanes(reduction: UOp, vector: UOp) -> UOp:
    """Folds whole registers first, and then halves. A short sum takes its lanes in turn, or neighbours first."""
    op, order, width = reduction.arg, reduction.tag, vector.dtype.lanes
    if isinstance(order, InOrder) and order.ways == 1:
        return reduce(UOp.__add__, [some_lanes(vector, lane, 1) for lane in range(width)])
    if isinstance(order, InOrder) and order.ways == width:
        vector = UOp(Ops.GEP, vector.dtype, (vector,), tuple(sorted(range(width), key=lambda n: f"{n:08b}"[::-1])))
    while (width := vector.dtype.lanes) > 1:
        piece = width // 2 if width & (width - 1) == 0 else width & -width
        vector = reduce(partial(fold, op), [some_lanes(vector, start, piece) for start in range(0, width, piece)])
    return vector
