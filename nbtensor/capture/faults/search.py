"""A second graph that follows each floating-point fault forward, element by element, to see if it reaches a result.

The processor's flags do not say where a fault arose. They also rise for a NaN that came in, and for values that
`where` throws away.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.ops import FUNCTIONS, POINTWISE, VIEWS


class Kind(NamedTuple):
    flag: int
    setting: str  # in `np.errstate`
    text: str


INVALID, DIVIDE, OVERFLOW = (
    Kind(1, "invalid", "invalid value"),
    Kind(2, "divide", "divide by zero"),
    Kind(4, "over", "overflow"),
)

_NAMES = {
    Ops.ADD: "add",
    Ops.SUB: "subtract",
    Ops.MUL: "multiply",
    Ops.FDIV: "divide",
    Ops.SQRT: "sqrt",
    Ops.RECIPROCAL: "reciprocal",
    **FUNCTIONS,
    Ops.CAST: "cast",
    Ops.REDUCE_AXIS: "reduce",
    Ops.SCAN_AXIS: "accumulate",
}
_WITH_POLES = frozenset(("log", "log2", "log10", "log1p", "arctanh"))
_DIVISIONS = frozenset(("divide", "reciprocal", "floor_divide", "remainder", "fmod"))
_EXACT = frozenset(("absolute", "minimum", "fmin", "fmax", "floor", "ceil", "rint", "sign", "copysign", "heaviside"))
_NOBODY = UOp.const(0, dtypes.int32)


class Suspect(NamedTuple):
    node: UOp
    kind: Kind

    @property
    def name(self) -> str:
        return _name(self.node)

    @property
    def message(self) -> str:
        return f"{self.kind.text} encountered in {self.name}"


class Search:
    """Its graph gives the lowest and the highest code to blame. Suspect n has code n + 1; variable 0 is a ceiling."""

    def __init__(self, graph: UOp, kinds: tuple[Kind, ...]) -> None:
        self.kinds = kinds
        self.suspects: list[Suspect] = []
        self.blame: dict[UOp, UOp] = {}  # for each element the code of the fault that it stems from, or zero
        results = [store.src[1] for store in graph.src]
        nodes = UOp.sink(*results).toposort(lambda node: node.dtype.kind != "V")[:-1]
        self.inputs = frozenset(node.slot for node in nodes if node.op is Ops.BUFFER)
        self.ceiling = UOp.variable(-1, dtypes.int32)
        for node in nodes:
            self.blame[node] = self._blame_for(node)
        self.hides_faults = any(not suspect.node.dtype.is_float for suspect in self.suspects)  # integers show none
        blames = [self.blame[result] for result in results if self.blame[result] is not _NOBODY]
        latest = _worst(map(_overall, blames))
        earliest = -_worst(_overall(blame.eq(0).where(-self.ceiling, -blame)) for blame in blames)
        self.graph = self._storing(earliest, latest) if blames else None

    def _storing(self, *codes: UOp) -> UOp:
        """Numbers the slots without gaps: the inputs, and then the answers."""
        slots, renamed = sorted(self.inputs), {}
        for node in UOp.sink(*codes).toposort(lambda node: node.dtype.kind != "V")[:-1]:
            if node.op is Ops.BUFFER:
                renamed[node] = UOp.buffer(slots.index(node.slot), node.size, node.dtype)
            elif node.op is Ops.DEFINE_VAR:
                renamed[node] = node.replace(arg=node.arg._replace(slot=node.slot + 1))
            else:
                renamed[node] = node.with_src(renamed.get(source, source) for source in node.src)
        answers = enumerate((renamed[code].reshape([1]) for code in codes), len(slots))
        return UOp.sink(*(UOp.buffer(slot, 1, dtypes.int32).store(answer) for slot, answer in answers))

    def _blame_for(self, node: UOp) -> UOp:
        inherited = self._inherited(node)
        for kind, happens in _faults_of(node):
            if kind in self.kinds:
                self.suspects.append(Suspect(node, kind))
                code = _NOBODY.like(len(self.suspects))
                inherited = happens.where((code < self.ceiling).where(code, 0).maximum(inherited), inherited)
        if inherited is not _NOBODY and node.dtype.is_float and _name(node):
            inherited = _is_finite(node).where(0, inherited)
        return inherited if inherited is _NOBODY else inherited.expand(node.shape)

    def _inherited(self, node: UOp) -> UOp:
        if node.op is Ops.REDUCE_AXIS:
            return _worst(_over_axes(self.blame[term], node) for term in _terms(node))
        blames = [self.blame.get(source, _NOBODY) for source in node.src]
        if all(blame is _NOBODY for blame in blames):
            return _NOBODY
        if node.op is Ops.WHERE:
            return node.src[0].where(blames[1], blames[2])
        if node.op in POINTWISE:
            return _worst(blames) if node.dtype.is_float == node.src[0].dtype.is_float else _NOBODY
        shaped = [blame.expand(source.shape) for blame, source in zip(blames, node.src, strict=True)]
        if node.op is Ops.SCAN_AXIS:
            return shaped[0].scan_axis(Ops.MAX, node.arg[1])
        if node.op is Ops.GATHER:
            return shaped[0].gather(*node.src[1:])
        if node.op in VIEWS or node.op is Ops.ASSIGN:
            return node.replace(dtype=dtypes.int32, src=shaped)
        return shaped[0] if node.src[0].shape == node.shape and len(shaped) == 1 else _NOBODY


def _name(node: UOp) -> str:
    """NumPy's name for the operation, if it can be at fault."""
    if node.op is Ops.MATH:
        return node.arg if node.arg not in _EXACT and hasattr(np, node.arg) else ""
    if node.op in (Ops.REDUCE_AXIS, Ops.SCAN_AXIS) and node.arg[0] is Ops.MAX:
        return ""
    return "matmul" if node.op is Ops.REDUCE_AXIS and len(_terms(node)) > 1 else _NAMES.get(node.op, "")


def _faults_of(node: UOp) -> Iterator[tuple[Kind, UOp]]:
    """For each kind of fault that can begin at the node, the elements where it does."""
    if not (name := _name(node)):
        return
    first, last = node.src[0], node.src[-1]
    if not node.dtype.is_float:
        if name in _DIVISIONS and last.lowest <= 0 <= last.highest:
            yield DIVIDE, last.eq(0)
        if name == "cast" and first.dtype.is_float and node.dtype.is_int:
            reach = 2.0 ** (31 if node.dtype.bits < 32 or node.dtype is dtypes.int32 else 64)
            yield INVALID, ~(abs(first.cast(dtypes.float64)) <= reach)
        return
    if name == "cast" and (not first.dtype.is_float or first.dtype.bits < node.dtype.bits):
        return
    is_endless = abs(node).eq(math.inf) & ~_in_any_source(node, lambda source: ~_is_finite(source))
    if name in _WITH_POLES:
        yield DIVIDE, is_endless
    elif name in _DIVISIONS or name == "power":
        is_pole = (first if name == "power" else last).eq(0)
        yield DIVIDE, is_endless & is_pole
        yield OVERFLOW, is_endless & ~is_pole
    elif name != "sqrt":
        yield OVERFLOW, is_endless
    if name != "cast":
        yield INVALID, node.ne(node) & ~_in_any_source(node, lambda source: source.ne(source))


def _in_any_source(node: UOp, test: Callable[[UOp], UOp]) -> UOp:
    if node.op is Ops.SCAN_AXIS:
        return test(node.src[0]).scan_axis(Ops.MAX, node.arg[1])
    if node.op is Ops.REDUCE_AXIS:
        return reduce(operator.or_, (_over_axes(term, node, test) for term in _terms(node)))
    return reduce(operator.or_, map(test, node.src))


def _terms(reduction: UOp) -> tuple[UOp, ...]:
    """What is folded. A matrix product is searched by its two factors, which is far less work."""
    (source,) = reduction.src
    is_product = source.op is Ops.MUL and all(factor.op is Ops.EXPAND for factor in source.src)
    return source.src if is_product and reduction.arg[0] is Ops.ADD else (source,)


def _over_axes(term: UOp, reduction: UOp, test: Callable[[UOp], UOp] = lambda term: term) -> UOp:
    if term is _NOBODY:
        return term
    term = term.src[0] if term.op is Ops.EXPAND else term
    axes = [axis for axis in reduction.arg[1] if term.shape[axis] > 1]
    return (test(term).reduce_axis(Ops.MAX, axes) if axes else test(term)).expand(reduction.shape)


def _is_finite(node: UOp) -> UOp:
    return abs(node) < math.inf


def _overall(blame: UOp) -> UOp:
    return blame.reduce_axis(Ops.MAX, range(len(blame.shape))).reshape(()) if blame.shape else blame


def _worst(blames: Iterator[UOp] | Sequence[UOp]) -> UOp:
    known = [blame for blame in dict.fromkeys(blames) if blame is not _NOBODY]
    return reduce(UOp.maximum, known) if known else _NOBODY
