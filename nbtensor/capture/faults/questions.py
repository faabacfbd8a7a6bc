"""Graphs that ask for a few numbers about the values in another graph, and store nothing else."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.evaluate import Array, evaluate
from nbtensor.ir.ops import VIEWS

Runner = Callable[[Sequence[Any], Sequence[Any]], object]
Prepare = Callable[[UOp], Runner]

NOBODY = UOp.const(0, dtypes.int32)
LARGEST_FOR_NUMPY = 1 << 20  # elements of all the nodes together, below which compiling takes longer


class Question:
    """Its answers are int32. `known` gives nodes that need not be computed, each with the node that loads it."""

    def __init__(self, answers: Sequence[UOp], known: Mapping[UOp, UOp]) -> None:
        def is_unknown(node: UOp) -> bool:
            return node not in known and _has_elements(node)

        nodes = [*nodes_of(known.values()), *UOp.sink(*answers).toposort(is_unknown)[:-1]]
        renamed: dict[UOp, UOp] = {}
        for node in nodes:
            renamed[node] = node.with_src(known.get(source, renamed.get(source, source)) for source in node.src)
        self.graph, self.inputs = _storing([renamed[answer] for answer in answers])
        is_handwritten = any(node.op is Ops.CUSTOM_KERNEL for node in nodes)  # perhaps only its device can run that
        self.size = math.inf if is_handwritten else sum(node.size for node in nodes if node.op not in VIEWS)

    def ask(self, prepare: Prepare, arrays: Sequence[Array], scalars: Sequence[Any]) -> list[int]:
        """Takes the arrays and scalars of the graph that it is about."""
        answers = np.zeros((len(self.graph.src), 1), np.int32)
        arrays = [*(arrays[slot] for slot in self.inputs), *answers]
        if self.size > LARGEST_FOR_NUMPY:
            prepare(self.graph)(arrays, scalars)
        else:
            with np.errstate(all="ignore"):
                evaluate(self.graph, arrays, scalars)
        return [int(answer) for answer in answers.ravel()]


def nodes_of(roots: Iterable[UOp]) -> list[UOp]:
    """The nodes that have elements, sources first."""
    return UOp.sink(*roots).toposort(_has_elements)[:-1]


def joined(signs: Iterable[UOp]) -> UOp:
    """The bits that any of them has, element by element."""
    known = [sign for sign in dict.fromkeys(signs) if sign is not NOBODY]
    return reduce(operator.or_, known) if known else NOBODY


def joined_overall(signs: Iterable[UOp]) -> UOp:
    """Those of one shape share a reduction, and so a kernel."""
    by_shape: dict[tuple[int, ...], list[UOp]] = {}
    for sign in signs:
        by_shape.setdefault(sign.shape, []).append(sign)
    return joined(_folded(joined(alike)) for alike in by_shape.values())


def _folded(sign: UOp) -> UOp:
    return sign.reduce_axis(Ops.OR, range(len(sign.shape))).contiguous().reshape(()) if sign.shape else sign


def _has_elements(node: UOp) -> bool:
    return node.dtype.kind != "V"


def _storing(answers: Sequence[UOp]) -> tuple[UOp, list[int]]:
    """Numbers the slots without gaps: the inputs, and then the answers."""
    nodes, renamed = nodes_of(answers), dict[UOp, UOp]()
    slots = sorted({node.slot for node in nodes if node.op is Ops.BUFFER})
    for node in nodes:
        if node.op is Ops.BUFFER:
            renamed[node] = UOp.buffer(slots.index(node.slot), node.size, node.dtype)
        else:
            renamed[node] = node.with_src(renamed.get(source, source) for source in node.src)
    numbered = enumerate((renamed[answer].reshape([1]) for answer in answers), len(slots))
    return UOp.sink(*(UOp.buffer(slot, 1, dtypes.int32).store(answer) for slot, answer in numbered)), slots
