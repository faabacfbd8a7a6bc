"""Finds the operations that NumPy would have warned of, after the processor has flagged a fault in a launch.

The flags alone do not say where, and they also rise for a NaN that came in and for values that `where` throws away.
So a second graph follows each fault forward, element by element, and reports those that reach a result.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from nbtensor.capture.batch import Batch
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.ops import POINTWISE, VIEWS

Runner = Callable[[Sequence[Any], Sequence[Any]], object]

MOST_SEARCHES = 3  # for one graph in one run, so that a loop over data with NaNs keeps its speed
MOST_WARNINGS = 8  # for one launch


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
    Ops.POW: "power",
    Ops.CAST: "cast",
    Ops.REDUCE_AXIS: "reduce",
    Ops.SCAN_AXIS: "accumulate",
}
_WITH_POLES = frozenset(("log", "log2", "log10", "log1p", "arctanh"))
_DIVISIONS = frozenset(("divide", "floor_divide", "remainder", "fmod"))
_EXACT = frozenset(("absolute", "minimum", "fmin", "fmax", "floor", "ceil", "rint", "sign", "copysign", "heaviside"))
_NOBODY = UOp.const(0, dtypes.int32)


class Event(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def number(self) -> int: ...


class Suspect(NamedTuple):
    node: UOp
    kind: Kind

    @property
    def message(self) -> str:
        return f"{self.kind.text} encountered in {_name(self.node)}"


class Faults:
    """One for each run. `prepare` compiles a graph."""

    def __init__(self, prepare: Callable[[UOp], Runner]) -> None:
        self.prepare = prepare
        self.searches: Counter[tuple[UOp, int]] = Counter()

    def explain(self, batch: Batch, events: Sequence[Event]) -> list[tuple[str, Hashable]]:
        """NumPy's warnings for a batch that has just run, each with the place of its operation."""
        if not events or events[-1].kind != "fault":
            return []
        flags, handling = events[-1].number, np.geterr()
        kinds = tuple(kind for kind in (INVALID, DIVIDE, OVERFLOW) if handling[kind.setting] == "warn")
        if not kinds or self.searches[batch.graph, flags] >= MOST_SEARCHES:
            return []
        self.searches[batch.graph, flags] += 1
        search = _search(batch.graph, kinds)
        if not search.suspects or not (search.hides_faults or _holds(batch, _is_spoilt)):
            return []
        lost = search.inputs & {store.src[0].slot for store in batch.graph.src}
        found = _guessed(search, batch, flags) if lost else self._traced(search, batch)
        places = batch.places() if found else {}
        return list(dict.fromkeys((suspect.message, places.get(suspect.node)) for suspect in found))

    def _traced(self, search: Search, batch: Batch) -> list[Suspect]:
        """Each run of the search gives the latest suspect below a ceiling that is to blame for some element."""
        if search.graph is None:
            return []
        run, blamed = self.prepare(search.graph), np.zeros(1, np.int32)
        arrays = [*(batch.arrays[slot] for slot in sorted(search.inputs)), blamed]
        found: list[Suspect] = []
        ceiling = len(search.suspects) + 1
        while ceiling > 1 and len(found) < MOST_WARNINGS:
            run(arrays, [ceiling, *batch.scalars])
            if ceiling := int(blamed[0]):
                found.insert(0, search.suspects[ceiling - 1])
        return found


def _is_spoilt(array: Any) -> bool:
    return not (math.isfinite(array.min()) and math.isfinite(array.max()))


def _holds(batch: Batch, test: Callable[[Any], Any]) -> bool:
    results = (batch.arrays[store.src[0].slot] for store in batch.graph.src)
    return any(test(array) for array in results if array.dtype.kind == "f")


def _guessed(search: Search, batch: Batch, flags: int) -> list[Suspect]:
    """Work in place leaves no inputs to search, so each flag that the results bear out goes to its likeliest cause."""
    signs: dict[Kind, Any] = {DIVIDE: np.isinf, OVERFLOW: np.isinf}
    if all(node.op in _NAMES or node.op not in POINTWISE for node in batch.graph.toposort()):
        signs[INVALID] = np.isnan  # any other operation may raise this flag for a NaN that came in
    found = []
    for kind, sign in signs.items():
        suspects = [suspect for suspect in search.suspects if suspect.kind is kind]
        if suspects and flags & kind.flag and (search.hides_faults or _holds(batch, lambda a: sign(a).any())):  # noqa: B023
            found.append(min(suspects, key=lambda suspect: suspect.node.op in (Ops.ADD, Ops.SUB, Ops.MUL)))
    return found


class Search:
    """The graph that finds who is to blame. Suspect n has the code n + 1, and variable 0 is the ceiling on codes."""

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
        worst = _worst(_overall(self.blame[result]) for result in results)
        self.graph = None if worst is _NOBODY else self._storing(worst)

    def _storing(self, worst: UOp) -> UOp:
        """Numbers the slots without gaps: the inputs, and then the answer."""
        slots, renamed = sorted(self.inputs), {}
        for node in worst.toposort(lambda node: node.dtype.kind != "V"):
            if node.op is Ops.BUFFER:
                renamed[node] = UOp.buffer(slots.index(node.slot), node.size, node.dtype)
            elif node.op is Ops.DEFINE_VAR:
                renamed[node] = node.replace(arg=node.arg._replace(slot=node.slot + 1))
            else:
                renamed[node] = node.with_src(renamed.get(source, source) for source in node.src)
        return UOp.sink(UOp.buffer(len(slots), 1, dtypes.int32).store(renamed[worst].reshape([1])))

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


_search = lru_cache(64)(Search)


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
        return reduce(UOp.__or__, (_over_axes(term, node, test) for term in _terms(node)))
    return reduce(UOp.__or__, map(test, node.src))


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
