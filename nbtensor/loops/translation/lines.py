"""Integers that move steadily from pass to pass of a loop, so that what holds at its two ends holds between them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import product

from nbtensor.ir import Ops, UOp
from nbtensor.loops import code

Polynomial = dict[tuple[int, ...], int]  # the factor of each product of nodes, which are given by their ids

_RING = (Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG)


@dataclass(frozen=True)
class Line:
    """Both expressions can be worked out before the loop."""

    start: UOp
    step: UOp = code.NULL

    @property
    def is_level(self) -> bool:
        return self.step is code.NULL

    def after(self, passes: UOp) -> UOp:
        return self.start if self.is_level else self.start + code.times(passes, self.step)

    def is_behind(self, other: Line, passes: int) -> bool:
        """Whether it is sure to be where the other was that many passes ago."""
        gaps = self.after(code.word(passes)) - other.start, self.step - other.step
        return not any(any(_polynomial(gap).values()) for gap in gaps)


def line_of(node: UOp, counter: UOp, first: UOp, first_serial: int) -> Line | None:
    """The counter goes up by one from `first`. Names from before that serial number have one value throughout."""
    module, found = code.module(), {counter: Line(first, code.word(1))}

    def of(node: UOp) -> Line | None:
        if node in found:
            return found[node]
        if node.op is Ops.DEFINE_VAR:
            if node.slot < first_serial or node.slot in module.writer.from_prologue:
                return Line(node)
            return of(module.renamed[node]) if node in module.renamed else None
        lines = []
        for source in node.src:
            if (line := of(source)) is None:
                return None
            lines.append(line)
        return (line := _combined(node, lines)) and found.setdefault(node, line)

    return of(node)


def _combined(node: UOp, lines: list[Line]) -> Line | None:
    if node.op in (Ops.IDIV, Ops.MOD) and node.src[1].lowest < 1:  # which rests on a check
        return None
    start, moving = node.with_src(line.start for line in lines), [line for line in lines if not line.is_level]
    if not moving:
        return Line(start)
    if node.op not in _RING or (node.op is Ops.MUL and len(moving) > 1):
        return None
    steps = (line.start if node.op is Ops.MUL and line.is_level else line.step for line in lines)
    return Line(start, step if (known := code.fixed(step := node.with_src(steps))) is None else code.word(known))


def _polynomial(node: UOp) -> Polynomial:
    if node.op is Ops.CONST:
        return {(): node.arg}
    if node.op not in _RING:
        return {(id(node),): 1}
    terms, (*others, last) = Counter[tuple[int, ...]](), map(_polynomial, node.src)
    if node.op is Ops.MUL:
        for (left, a), (right, b) in product(others[0].items(), last.items()):
            terms[tuple(sorted(left + right))] += a * b
    else:
        terms.update(*others)
        (terms.update if node.op is Ops.ADD else terms.subtract)(last)
    return terms
