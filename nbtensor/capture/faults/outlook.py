"""What can be said of a graph's faults before it runs: which would show in its results, and which it could explain."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

import numpy as np

from nbtensor.capture.faults.questions import Question, joined_overall, nodes_of
from nbtensor.capture.faults.suspects import faults_of, is_finite, name_of, terms
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.ops import COMPARISONS, FUNCTIONS, POINTWISE

_ARITHMETIC = frozenset((Ops.ADD, Ops.SUB, Ops.MUL, Ops.MULACC))
_WHOLE_VIEWS = frozenset((Ops.RESHAPE, Ops.PERMUTE, Ops.EXPAND, Ops.FLIP, Ops.PAD, Ops.CONTIGUOUS, Ops.COPY))
_KEEP_INFINITY = frozenset(("absolute", "sqrt", "cast", "log", "log2", "log10", "log1p", "sin", "cos", "arcsin"))
_DROP_NAN = frozenset(("fmin", "fmax", "power", "hypot", "copysign", "heaviside"))
_ONLY_NAN = frozenset(("sqrt", "sin", "cos", "tan", "arcsin", "arccos", "arccosh"))


class Outlook:
    def __init__(self, graph: UOp) -> None:
        self.results = [store.src[1] for store in graph.src]
        self.nodes = nodes_of(self.results)
        self.suspects = [node for node in self.nodes if name_of(node)]
        self.unflagged = [node for node in self.suspects if node.dtype is dtypes.float16]  # bit tricks round it
        self.unflagged += (root for node in self.nodes for root in _roots_tested_by(node))
        stored = {store.src[0].slot for store in graph.src}
        self.lost = {node.slot for node in self.nodes if node.op is Ops.BUFFER} & stored
        self.updates = frozenset(store for store in graph.src if _is_update(store))
        self.missed = self._lost_to_suspects() if self.lost else set()
        self.needs_old_contents = bool(self.missed)

    def _lost_to_suspects(self) -> set[int]:
        """The slots that the graph overwrites, and whose old contents it takes to judge some suspect."""
        updated, needed = {store.src[1] for store in self.updates}, set(self.suspects)
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.src[node in updated :])
        return {node.slot for node in needed if node.op is Ops.BUFFER} & self.lost

    @cached_property
    def float_inputs(self) -> list[int]:
        return [node.slot for node in self.nodes if node.op is Ops.BUFFER and node.dtype.is_float]

    @cached_property
    def may_make_infinities(self) -> bool:
        """With no flag, and from finite inputs."""
        return any(
            node.op in (Ops.BITCAST, Ops.CUSTOM_KERNEL)
            or (node.op is Ops.CONST and math.isinf(node.arg))
            or (node.op is Ops.MATH and not hasattr(np, node.arg))
            for node in self.nodes
        )

    @cached_property
    def hidden(self) -> list[UOp]:
        """The suspects whose fault may leave every result finite, as in `np.isnan(np.sqrt(x))` or `1 / np.exp(x)`."""
        shows_nan = {node for node in self.results if node.dtype.is_float}
        shows_infinity = set(shows_nan)
        for node in reversed(self.nodes):
            if node in shows_nan:
                shows_nan.update(_passing_on_nan(node))
            if node in shows_infinity:
                shows_infinity.update(_passing_on_infinity(node))
        return [n for n in self.suspects if n not in (shows_nan if name_of(n) in _ONLY_NAN else shows_infinity)]

    @cached_property
    def any_fault(self) -> Question:
        return _alarm([*self.hidden, *(node for node in self.results if node.dtype.is_float)])

    @cached_property
    def hidden_fault(self) -> Question | None:
        return _alarm(likely) if (likely := self._likely_hidden()) else None

    @cached_property
    def likely_fault(self) -> UOp:
        """An int32 for the graph to store beside its results, where no processor's flags tell."""
        return _sign([*self._likely_hidden(), *(node for node in self.results if node.dtype.is_float)])

    def _likely_hidden(self) -> list[UOp]:
        """Sums and products are left out. They are everywhere, and one that overflows unseen is rare."""
        return [node for node in self.hidden if node.op not in _ARITHMETIC and node.op is not Ops.REDUCE_AXIS]

    @cached_property
    def unflagged_fault(self) -> Question | None:
        return _alarm(self.unflagged) if self.unflagged else None


outlook_of = lru_cache(256)(Outlook)


def _alarm(nodes: Iterable[UOp]) -> Question:
    return Question([_sign(nodes)], {})


def _sign(nodes: Iterable[UOp]) -> UOp:
    """It is 1 if a fault may have arisen at or before one of the nodes."""
    signs = (~is_finite(node) if node.dtype.is_float else next(faults_of(node))[1] for node in nodes)
    return joined_overall(sign.cast(dtypes.int32) for sign in signs)


def _roots_tested_by(node: UOp) -> list[UOp]:
    """LLVM answers `np.isnan(np.sqrt(x))` and its kin from x alone."""
    if node.op not in COMPARISONS:
        return []
    tested = {source for source in node.src if source.op is not Ops.CONST and source.shape}
    tested = {source.src[0] if _function(source) == "absolute" else source for source in tested}
    is_fixed = len(tested) == 1 and not any(source.op is Ops.DEFINE_VAR for source in node.src)
    return [root for root in tested if is_fixed and root.op is Ops.SQRT]


def _is_update(store: UOp) -> bool:
    """Whether it is `x += y` or its kin, on a whole array."""
    target, value = store.src
    is_arithmetic = value.dtype.is_float and value.op in (Ops.ADD, Ops.SUB, Ops.MUL, Ops.FDIV)
    return is_arithmetic and value.src[0] is target.reshape(value.shape)


def _passing_on_infinity(node: UOp) -> Iterator[UOp]:
    """The sources of which any element that is not finite makes one of the node's own so."""
    if node.op is Ops.REDUCE_AXIS and node.arg[0] is not Ops.MAX:
        yield from (node.src[0], *terms(node))
    elif node.op in _ARITHMETIC or node.op in _WHOLE_VIEWS or node.op is Ops.NEG or _function(node) in _KEEP_INFINITY:
        yield from (source for source in node.src if source.dtype.is_float)
    elif node.op is Ops.FDIV or (node.op is Ops.SCAN_AXIS and node.arg[0] is not Ops.MAX):
        yield node.src[0]
    elif node.op is Ops.ASSIGN:
        yield node.src[1]


def _passing_on_nan(node: UOp) -> Iterator[UOp]:
    yield from _passing_on_infinity(node)
    if node.op in POINTWISE and node.op not in (Ops.WHERE, Ops.PATCH) and _function(node) not in _DROP_NAN:
        yield from (source for source in node.src if source.dtype.is_float)


def _function(node: UOp) -> str | None:
    return node.arg if node.op is Ops.MATH else (FUNCTIONS | {Ops.SQRT: "sqrt", Ops.CAST: "cast"}).get(node.op)
