"""Finds the operations at fault in a graph, by following each fault to the result of the operation that it arose in.

The processor's flags do not say where a fault arose. They also rise for a NaN that came in, and for values that an
operation computes only to throw them away, as `np.log(x, where=x > 0, out=y)` does.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import NamedTuple

from nbtensor.capture.faults.questions import NOBODY, Question, joined, joined_overall, nodes_of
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
from nbtensor.capture.places import MaskedSite, NamedSite, SilentSite
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.ops import POINTWISE, VIEWS

BITS = 31  # of an answer

Operations = tuple[tuple[int, type], ...]  # for each node: the number of its operation, and the type of that one's site


class Scope(NamedTuple):
    """What to look for. Each thing that can be ruled out makes the search shorter."""

    kinds: tuple[Kind, ...]
    has_infinities: bool  # without them, a sum or a product is never invalid


def search_of(graph: UOp, places: Mapping[UOp, Hashable], scope: Scope, updates: frozenset[UOp]) -> Search:
    """Each operation has a site object of its own, even if others are on its line."""
    numbers: dict[int, int] = {}
    sites = map(places.get, nodes_of(store.src[1] for store in graph.src))
    operations = tuple((numbers.setdefault(id(site), len(numbers)), type(site)) for site in sites)
    return _remembered(graph, operations, scope, updates)


class Search:
    """`updates` are the stores whose old contents are gone. Each suspect has one bit in one of the answers."""

    def __init__(self, graph: UOp, operations: Operations, scope: Scope, updates: frozenset[UOp]) -> None:
        self.scope, self.suspects = scope, list[Suspect]()
        self.updated = {store.src[1]: store.src[0].reshape(store.src[1].shape) for store in updates}
        results = [store.src[1] for store in graph.src]
        self.operations = dict(zip(nodes_of(results), operations, strict=True))
        self.faults = {node: self._faults_at(node) for node in self.operations}
        self.seen = dict.fromkeys(results)  # the results of whole operations
        answers = {first: self._answer(first) for first in range(0, len(self.suspects), BITS)}
        self.firsts = [first for first, answer in answers.items() if answer is not NOBODY]
        self.question = Question([answers[first] for first in self.firsts], self.updated) if self.firsts else None

    def culprits(self, ask: Callable[[Question], list[int]]) -> list[Suspect]:
        answers = zip(self.firsts, ask(self.question) if self.question else (), strict=True)
        return [self.suspects[first + bit] for first, answer in answers for bit in range(BITS) if answer >> bit & 1]

    def _faults_at(self, node: UOp) -> dict[int, UOp]:
        """For each new suspect's number, the elements at which it is at fault."""
        is_safe = not self.scope.has_infinities and node not in self.updated and _needs_an_infinity(node)
        faults = {}
        if not is_safe and self.operations[node][1] is not SilentSite:
            for kind, happens in (faults_of_update if node in self.updated else faults_of)(node):
                if kind in self.scope.kinds:
                    faults[len(self.suspects)] = happens
                    self.suspects.append(Suspect(node, kind, self._name(node)))
        return faults

    def _answer(self, first: int) -> UOp:
        """Which of the suspects from that one on are to blame."""
        self.blame: dict[UOp, UOp] = {}  # for each element, the bits of the faults that it stems from
        for node, (_, site) in self.operations.items():
            blame = self._inherited(node)
            if blame is not NOBODY and node.dtype.is_float and name_of(node) and site is not MaskedSite:
                blame = is_finite(node).where(0, blame)  # the operation has dealt with it
            own = ((number - first, happens) for number, happens in self.faults[node].items())
            blame = joined([blame, *(happens.where(1 << bit, NOBODY) for bit, happens in own if 0 <= bit < BITS)])
            self.blame[node] = blame if blame is NOBODY else blame.expand(node.shape)
        return joined_overall(self.blame[node] for node in self.seen if node in self.blame)

    def _name(self, node: UOp) -> str:
        """float16 work is done in float32, and NumPy blames the rounding back on the function itself."""
        if issubclass(site := self.operations[node][1], NamedSite):
            return str(vars(site)["ufunc"])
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
            return joined(over_axes(blame, node) for blame in blames if blame is not NOBODY)
        if all(blame is NOBODY for blame in blames):
            return NOBODY
        is_masked = self.operations[node][1] is MaskedSite
        if node.op is Ops.WHERE:
            return node.src[0].where(blames[1], blames[2])
        if node.op in POINTWISE:
            return joined(blames) if is_masked or node.dtype.is_float == node.src[0].dtype.is_float else NOBODY
        shaped = [blame.expand(source.shape) for blame, source in zip(blames, node.src, strict=True)]
        if node.op is Ops.SCAN_AXIS:
            return shaped[0].scan_axis(Ops.OR, node.arg[1])
        if node.op is Ops.GATHER:
            return shaped[0].gather(*node.src[1:])
        if node.op in VIEWS or node.op is Ops.ASSIGN:
            return node.replace(dtype=dtypes.int32, src=shaped)
        return shaped[0] if node.src[0].shape == node.shape and len(shaped) == 1 else NOBODY


def _needs_an_infinity(node: UOp) -> bool:
    return node.op in (Ops.ADD, Ops.SUB, Ops.MUL, Ops.MULACC, Ops.REDUCE_AXIS, Ops.SCAN_AXIS)


_remembered = lru_cache(64)(Search)
