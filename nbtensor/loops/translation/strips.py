"""Bets on a strip of passes of an innermost loop, which leave the passes themselves with little or nothing to check.

An index that moves steadily is checked at the strip's two ends. And if a strip can be done twice, it keeps no record of
its variables and looks for faults only at its end, so LLVM can give it vectors. A lost bet exits to the start of the
strip, and the loop is compiled again without bets.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nbtensor.capture.loops import names
from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, Slot, all_of, choose, unsigned

_STEEPEST = 1 << 20  # so that an index cannot wrap between the ends
_EVIDENTLY_NEGATIVE = range(-1000, 0)  # such a lower bound comes from `x[i - 1]` and its like


@dataclass(eq=False)
class Strip:
    loop: ast.For
    first: UOp
    stop: UOp
    lose_if: Callable[[UOp], None]
    first_serial: int  # names from before this have one value throughout
    depth: int = 0  # of the arms around its body
    is_repeatable: bool = False
    has_stores: bool = False
    opening: code.Statements = field(default_factory=list)
    counter: UOp = code.NULL
    has_fault: Slot = field(default_factory=lambda: Slot(FALSE))
    totals: list[str] = field(default_factory=list)  # variables that stay not finite, once they are

    def checked(self, index: UOp, length: UOp) -> UOp | None:
        """The index counted from the start, if the opening can make sure that it is in range."""
        line = self.as_line(index)
        if (
            line is None
            or (size := self.as_line(length)) is None
            or size[1]
            or (line[1] and index.lowest in _EVIDENTLY_NEGATIVE)
        ):
            return None
        (start, slope), length = line, size[0]
        with code.into(self.opening):
            if not slope:
                start = choose(start < 0, start + length, start)
            end = start + (self.stop - 1 - self.first) * slope if slope else start
            self.lose_if(~all_of(unsigned(start) < unsigned(length), unsigned(end) < unsigned(length)))
        return code.bounded(index if slope else start, 0, length.highest - 1)

    def can_total(self, target: ast.Name) -> bool:
        stores = (
            each
            for each in names.in_scope([self.loop.target, *self.loop.body])
            if isinstance(each, ast.Name) and each.id == target.id and not isinstance(each.ctx, ast.Load)
        )
        return self.is_repeatable and list(stores) == [target]

    def as_line(self, node: UOp) -> tuple[UOp, int] | None:
        """Its value in the first pass, and what each pass adds."""
        if node is self.counter:
            return self.first, 1
        if node.op is Ops.DEFINE_VAR:
            if node.slot < self.first_serial or node.slot in code.module().writer.from_prologue:
                return node, 0
            return self.as_line(source) if (source := code.module().renamed.get(node)) is not None else None
        lines = [line for source in node.src if (line := self.as_line(source))]
        if len(lines) < len(node.src) or node.op in (Ops.IDIV, Ops.MOD):  # which may rest on a check
            return None
        start, slopes = node.with_src(line[0] for line in lines), [line[1] for line in lines]
        if not any(slopes):
            return start, 0
        factor = next((known for source in node.src if (known := code.fixed(source)) is not None), None)
        if node.op is Ops.MUL and factor is not None and abs(sum(slopes) * factor) < _STEEPEST:
            return start, sum(slopes) * factor
        return (
            (start, slopes[0] + (slopes[1] if node.op is Ops.ADD else -slopes[1]))
            if node.op in (Ops.ADD, Ops.SUB)
            else None
        )


def runs_every_pass(body: Sequence[ast.stmt]) -> bool:
    leaving = ast.Break | ast.Continue | ast.Return | ast.Raise | ast.Try | ast.Assert
    return not any(
        isinstance(each, leaving)
        for each in names.in_scope(node for node in body if not isinstance(node, ast.Continue))
    )


def only_stored_to(body: Sequence[ast.stmt]) -> set[str] | None:
    """The variables whose items it assigns, or None if it also does something else with one of them."""
    stores: Counter[str] = Counter()
    for node in names.in_scope(body):
        if isinstance(node, ast.AugAssign) and not isinstance(node.target, ast.Name):
            return None
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            holder = node.value
            while isinstance(holder, ast.Subscript):
                holder = holder.value
            if not isinstance(holder, ast.Name):
                return None
            stores[holder.id] += 1
    uses = Counter(node.id for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name))
    return set(stores) if all(uses[name] == count for name, count in stores.items()) else None
