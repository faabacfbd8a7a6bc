"""Finds the operations at fault in a graph, by following each fault to the result of the operation that it arose in.

The processor's flags do not say where a fault arose. They also rise for a NaN that came in, and for values that an
operation computes only to throw them away, as `np.log(x, where=x > 0, out=y)` does.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache

from nbtensor.capture.faults.questions import CEILING, NOBODY, Question, largest, largest_overall, nodes_of
from nbtensor.capture.faults.suspects import (
    Kind,
    Suspect,
    faults_of,
    faults_of_update,
    is_finite,
    name_of,
    over_axes,
    terms,
)
from nbtensor.capture.places import MaskedSite, SilentSite
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.ops import POINTWISE, VIEWS

Operations = tuple[tuple[int, type], ...]  # for each node: the number of its operation, and the type of that one's site


def search_of(graph: UOp, places: Mapping[UOp, Hashable], kinds: tuple[Kind, ...], updates: frozenset[UOp]) -> Search:
    """Each operation has a site object of its own, even if others are on its line."""
    numbers: dict[int, int] = {}
    sites = map(places.get, nodes_of(store.src[1] for store in graph.src))
    operations = tuple((numbers.setdefault(id(site), len(numbers)), type(site)) for site in sites)
    return _remembered(graph, operations, kinds, updates)


class Search:
    """`updates` are the stores whose old contents are gone. Suspect n has the code n + 1."""

    def __init__(self, graph: UOp, operations: Operations, kinds: tuple[Kind, ...], updates: frozenset[UOp]) -> None:
        self.kinds, self.suspects = kinds, list[Suspect]()
        self.updated = {store.src[1]: store.src[0].reshape(store.src[1].shape) for store in updates}
        results = [store.src[1] for store in graph.src]
        self.operations = dict(zip(nodes_of(results), operations, strict=True))
        self.blame: dict[UOp, UOp] = {}  # for each element the code of the fault that it stems from, or zero
        self.seen = dict.fromkeys(results)  # the results of whole operations
        for node in self.operations:
            self.blame[node] = self._blame_for(node)
        blames = [self.blame[node] for node in self.seen if self.blame.get(node, NOBODY) is not NOBODY]
        earliest = -largest_overall(blame.eq(0).where(-CEILING, -blame) for blame in blames)
        self.question = Question([earliest, largest_overall(blames)], self.updated) if blames else None

    def culprits(self, ask: Callable[[Question, int], list[int]]) -> list[Suspect]:
        """Each answer gives the first and the last suspect to blame, among those below a ceiling."""
        found: set[int] = set()
        earliest, ceiling = 0, len(self.suspects) + 1
        while self.question and earliest < ceiling - 1:
            earliest, ceiling = ask(self.question, ceiling)
            found |= {earliest, ceiling} if ceiling else set()
        return [self.suspects[code - 1] for code in sorted(found)]

    def _blame_for(self, node: UOp) -> UOp:
        site = self.operations[node][1]
        blame = self._inherited(node)
        if blame is not NOBODY and node.dtype.is_float and name_of(node) and site is not MaskedSite:
            blame = is_finite(node).where(0, blame)  # the operation has dealt with it
        for kind, happens in (faults_of_update if node in self.updated else faults_of)(node):
            if kind in self.kinds and site is not SilentSite:
                self.suspects.append(Suspect(node, kind, self._name(node)))
                code = NOBODY.like(len(self.suspects))
                blame = happens.where((code < CEILING).where(code, 0).maximum(blame), blame)
        return blame if blame is NOBODY else blame.expand(node.shape)

    def _name(self, node: UOp) -> str:
        """float16 work is done in float32, and NumPy blames the rounding back on the function itself."""
        source = node.src[0]
        is_rounding = node.op is Ops.CAST and node.dtype.is_float and self.operations[source] == self.operations[node]
        return (is_rounding and source.op is not Ops.CAST and name_of(source)) or name_of(node)

    def _carried(self, source: UOp, node: UOp) -> UOp:
        """Blame ends at the result of its operation, unless a mask has yet to say which elements count."""
        if source not in self.blame:
            return NOBODY
        if self.operations[source] == self.operations[node] or self.operations[source][1] is MaskedSite:
            return self.blame[source]
        self.seen[source] = None
        return NOBODY

    def _inherited(self, node: UOp) -> UOp:
        blames = [self._carried(source, node) for source in node.src]
        if node.op is Ops.REDUCE_AXIS:
            blames = blames if len(terms(node)) == 1 else [self._carried(term, node) for term in terms(node)]
            return largest(over_axes(blame, node) for blame in blames if blame is not NOBODY)
        if all(blame is NOBODY for blame in blames):
            return NOBODY
        is_masked = self.operations[node][1] is MaskedSite
        if node.op is Ops.WHERE:
            return node.src[0].where(blames[1], blames[2])
        if node.op in POINTWISE:
            return largest(blames) if is_masked or node.dtype.is_float == node.src[0].dtype.is_float else NOBODY
        shaped = [blame.expand(source.shape) for blame, source in zip(blames, node.src, strict=True)]
        if node.op is Ops.SCAN_AXIS:
            return shaped[0].scan_axis(Ops.MAX, node.arg[1])
        if node.op is Ops.GATHER:
            return shaped[0].gather(*node.src[1:])
        if node.op in VIEWS or node.op is Ops.ASSIGN:
            return node.replace(dtype=dtypes.int32, src=shaped)
        return shaped[0] if node.src[0].shape == node.shape and len(shaped) == 1 else NOBODY


_remembered = lru_cache(64)(Search)
