"""Take a kernel's long lengths out of its code, so that the same code serves longer and shorter arrays.

In: a normalised kernel. Out: its open form, in which variables stand for the lengths of its leading loops and for the
offsets that follow from them, and the values of those variables. The form alone decides the schedule, so the bits of a
result never depend on which lengths came before.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from nbtensor.codegen.nest import Nest, is_static, is_sum, memory_of, offset_of, spanned
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import LENGTH, LOOSE
from nbtensor.ir.ops import COMPARISONS
from nbtensor.ir.rewrite import rebuild
from nbtensor.schedule.costs import SHORT_AXIS, passes
from nbtensor.schedule.fusion import LONGEST_ROW

# An open loop has at least so many passes, which gives its last vector room to step back.
FEWEST_ROWS, FEWEST_ELEMENTS = 128, 1024
LONGEST = 1 << 29  # elements; a position then fits a lane of 32 bits
FEW = 16  # the elements of a row that is too short to fill vectors, or the long rows of an array such as (3, n)
NEAR = 32  # constants this close share a variable, so that neighbours are still seen to be neighbours
FAR = 4096  # an offset beyond this is taken to follow from a length
TYPICAL_PASSES = 1 << 22
MOST_TILED = 4096  # multiplications for each row of a matrix product; a larger one has tiles that fit its sizes

_TAKE_COUNTS = COMPARISONS | {Ops.ADD, Ops.SUB}


def with_open_lengths(body: UOp) -> tuple[UOp, dict[int, int]]:
    """The open form, and the value for each new variable's slot. There are none if nothing is long."""
    nest = Nest(body)
    sizes = (memory.pointer.size for memory in nest.having(Ops.DEFINE_GLOBAL))
    if max(sizes, default=0) > LONGEST or not all(map(is_static, nest.having(Ops.RANGE))):
        return body, {}
    opening = _Opening(nest)
    opened = rebuild(body, opening.build)
    values = {variable.slot: value for value, variable in opening.variables.items()}
    return (opened if values else body), values


def typical(body: UOp) -> UOp:
    """An open form at the lengths that its schedule is chosen for: those of an array that no cache holds."""
    nest = Nest(body)
    loops = {loop for loop in nest.counters if not is_static(loop)}
    nests = [each for each in nest.regions if not loops.isdisjoint(each)]
    lengths = ((TYPICAL_PASSES / passes(each - loops)) ** (1 / len(each & loops)) for each in nests)
    length = max(1 << round(math.log2(max(min(lengths, default=1), 1))), 2 * FEWEST_ROWS)
    fixed = rebuild(body, lambda node, src: UOp.const(length) if node.tag == LENGTH else node.with_src(src))
    nest, reach = Nest(fixed), dict[UOp, int]()
    for access in (*nest.loads, *nest.stores):
        steps = offset_of(access.src[0]).terms.items()
        span = sum(abs(factor) * (term.extent if term.op is Ops.RANGE else length) for term, factor in steps)
        reach[memory_of(access)] = max(reach.get(memory_of(access), 1), span)

    def build(node: UOp, src: list[UOp]) -> UOp:
        return _resized(node, reach[node]) if node in reach and node.pointer.size == LONGEST else _on(node, src)

    return rebuild(fixed, build)


def _open_loops(nest: Nest) -> dict[UOp, int]:
    """Each with the fewest passes that its code will serve."""
    divided = frozenset().union(*(node.ranges for node in nest.having(Ops.IDIV, Ops.MOD) if node.dtype is dtypes.index))
    offsets = [offset_of(access.src[0]) for access in (*nest.loads, *nest.stores)]
    long = [loop for loop in nest.counters if FEWEST_ROWS <= loop.extent <= LONGEST - NEAR]
    loops = [loop for loop in long if loop not in divided and loop not in nest.in_order and _leads(loop, offsets)]
    if any(passes(spanned(node).difference(loops)) > MOST_TILED for node in nest.nodes if _is_product(node)):
        return {}
    rows = {loop: max(passes(each - {loop}) for each in nest.regions if loop in each) for loop in loops}
    fewest = {loop: FEWEST_ELEMENTS if rows[loop] <= FEW // 2 else FEWEST_ROWS for loop in loops}
    return {loop: least for loop, least in fewest.items() if loop.extent >= least}


def _leads(loop: UOp, offsets: Iterable[Affine]) -> bool:
    """Whether it runs along the first long axis of each array. Code that knows the length of a row is faster."""
    for offset in offsets:
        stride = abs(offset.terms.get(loop, 0))
        outer = [term for term, factor in offset.terms.items() if 0 < stride < abs(factor)]
        if math.prod(term.highest - term.lowest + 1 for term in outer) > FEW and loop.extent <= LONGEST_ROW:
            return False
    return True


def _is_product(node: UOp) -> bool:
    if node.op is not Ops.REDUCE or node.src[0].op is not Ops.MUL:
        return False
    left, right = (factor.ranges for factor in node.src[0].src)
    return min(passes(left - right), passes(right - left)) > SHORT_AXIS


class _Opening:
    """Every variable has the value of the constant that it replaces, so no choice here can change a result."""

    def __init__(self, nest: Nest) -> None:
        self.loops = _open_loops(nest)
        self.has_offsets = bool(self.loops) or not nest.counters
        self.first_slot = 1 + max((variable.slot for variable in nest.having(Ops.DEFINE_VAR)), default=-1)
        self.variables: dict[int, UOp] = {}
        self.new: dict[UOp, UOp] = {}
        self.accesses = [*nest.loads, *nest.stores]
        for loop in sorted(self.loops, key=lambda loop: -self.loops[loop]):
            self._variable(loop.extent, self.loops[loop])

    def build(self, node: UOp, src: list[UOp]) -> UOp:
        self.new[node] = self._opened(node, src)
        return self.new[node]

    def _opened(self, node: UOp, src: list[UOp]) -> UOp:
        if node.op is Ops.RANGE:
            return node.with_src([self._variable(node.extent)]) if node in self.loops else node
        if node.op is Ops.DEFINE_GLOBAL and self.has_offsets:
            return self._memory(node)
        if node.op is Ops.DEFINE_VAR and node.dtype is dtypes.index and self.has_offsets and node.arg.bounds:
            lowest, highest = node.arg.bounds
            return UOp.variable(node.slot, node.dtype, (lowest and min(lowest, -LONGEST), max(highest, LONGEST)))
        if is_sum(node) or (node.op in (Ops.END, Ops.REDUCE, Ops.SCAN, Ops.AFTER, Ops.POW, Ops.IDIV, Ops.MOD)):
            return _on(node, src)
        indices = {source: Affine.of(source) for source in node.src if source.dtype is dtypes.index}
        far = self._far(indices.values())
        for side, source in enumerate(node.src):
            if source in indices and self.has_offsets:
                src[side] = self._index(indices[source], far)
            elif source.op is Ops.CONST:
                src[side] = self._count(source, node)
        return _on(node, src)

    def _far(self, indices: Iterable[Affine]) -> int:
        """A constant that spans many passes of an open loop would grow with it."""
        steps = [(term, abs(factor)) for index in indices for term, factor in index.terms.items() if term in self.loops]
        return min((self.loops[loop] * stride // 2 for loop, stride in steps), default=FAR)

    def _index(self, index: Affine, far: int) -> UOp:
        shortest = min((abs(f) * term.extent for term, f in index.terms.items() if term in self.loops), default=LONGEST)
        terms = [(self.new[term] * self._offset(f, shortest - NEAR), 1) for term, f in index.terms.items()]
        return Affine.sum([*terms, (self._offset(index.constant, far), 1)]).node

    def _offset(self, value: int, far: int) -> UOp:
        is_near_a_length = any(abs(abs(value) - loop.extent) <= NEAR for loop in self.loops)
        if not (far <= abs(value) <= LONGEST or (is_near_a_length and far == FAR)):
            return UOp.const(value)
        return self._variable(value) if value > 0 else -self._variable(-value)

    def _count(self, number: UOp, user: UOp) -> UOp:
        """Such as what a mean divides by, what `argmax` counts down from, or what a position must stay below."""
        if (
            user.op is Ops.FDIV
            and number is user.src[1]
            and FEWEST_ROWS <= number.arg <= LONGEST
            and number.arg % 1 == 0
        ):
            known = (value for value in self.variables if number.dtype.convert(value) == number.arg)
            return self._variable(next(known, int(number.arg))).cast(number.dtype)
        if self.loops and user.op in _TAKE_COUNTS and number.dtype in (dtypes.int32, dtypes.int64):
            length = self._offset(number.arg, min(FAR, *self.variables) - 1)
            return number if length.op is Ops.CONST else length.cast(number.dtype)
        return number

    def _memory(self, memory: UOp) -> UOp:
        """Its size must leave the code too. A load that may lie outside is given it as a variable."""
        addresses = [access.src[0] for access in self.accesses if memory_of(access) is memory]
        reach = 1 + max((int(address.src[1].highest) for address in addresses), default=0)
        if reach <= FAR and all(address.ranges.isdisjoint(self.loops) for address in addresses):
            return memory if any(address.tag == LOOSE for address in addresses) else _resized(memory, reach)
        if any(address.tag == LOOSE for address in addresses):
            return _resized(memory, LONGEST).with_src([self._variable(memory.pointer.size)])
        is_row = all(term.op is Ops.RANGE for address in addresses for term in Affine.of(address.src[1]).terms)
        is_fixed = is_row and all(address.ranges and address.ranges.isdisjoint(self.loops) for address in addresses)
        return _resized(memory, reach if is_fixed else LONGEST)

    def _variable(self, value: int, least: int = 0) -> UOp:
        known = min(self.variables, key=lambda known: abs(known - value), default=-LONGEST)
        if abs(known - value) <= NEAR:
            return self.variables[known] + (value - known) if value != known else self.variables[known]
        slot = self.first_slot + len(self.variables)
        self.variables[value] = UOp.variable(slot, dtypes.index, (least, LONGEST)).replace(tag=LENGTH)
        return self.variables[value]


def _resized(memory: UOp, size: int) -> UOp:
    return memory.replace(dtype=dtypes.pointer(memory.pointer.element, size))


def _on(node: UOp, src: list[UOp]) -> UOp:
    """The node with new sources. An address has the type of its memory."""
    return node.replace(src=src, dtype=src[0].dtype) if node.op in (Ops.INDEX, Ops.AFTER) else node.with_src(src)
