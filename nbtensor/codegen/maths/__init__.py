"""Write out NumPy's elementwise functions as the few operations that every processor has, with no branches.

In: a kernel whose arithmetic has NumPy's meaning. Out: the same kernel in primitives with C's meaning. It runs on
scalars, before vectorising, so one definition of each function serves every vector width and every device.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from nbtensor.codegen.maths import (
    casts,
    division,
    exact,
    exponential,
    gamma,
    integers,
    logarithm,
    powers,
    trigonometric,
)
from nbtensor.codegen.maths.fastmath import FLAGS, LOOSENINGS, SHORTCUTS, TRUE, allowed, flags_of, parse_flags
from nbtensor.codegen.maths.floats import patch
from nbtensor.codegen.maths.naming import FLAGGING, FLOATS, GUARDED, is_arithmetic
from nbtensor.codegen.program import Target
from nbtensor.ir import Ops, UOp
from nbtensor.ir.evaluate import C_NAMES
from nbtensor.ir.ops import FUNCTIONS
from nbtensor.ir.rewrite import Rule, rebuild, rewrite, rule

__all__ = ["FLAGS", "expand", "expand_except", "parse_flags"]

RULES = tuple(
    each
    for part in (exponential, gamma, logarithm, trigonometric, powers, exact, integers, casts)
    for each in part.RULES
)


@rule(Ops.MATH, *FUNCTIONS)
def call_the_library(node: UOp) -> UOp | None:
    """Our polynomials need a fused multiply-add. On a processor that has none, the C library computes every lane."""
    name = C_NAMES.get(FUNCTIONS.get(node.op, node.arg))
    return patch(TRUE, node.src[0], name, *node.src) if name and is_arithmetic(node, FLOATS) else None


@rule(Ops.MATH)
def loosen_one_operation(marker: UOp) -> UOp | None:
    """An operation with fast-math flags of its own takes the shortcut that they allow, if there is one."""
    if (flags := flags_of(marker)) is None:
        return None
    node = marker.src[0]
    shortcuts = (each.replace(node) for each in allowed(SHORTCUTS, flags) if node.op in each.ops)
    return next((shortcut for shortcut in shortcuts if shortcut is not None), node)


@rule(Ops.WHERE)
def drop_flagging(node: UOp) -> UOp | None:
    """A device that keeps no flags has no use for the float division that would raise one."""
    return node.src[2] if node.tag == FLAGGING else None


def expand(graph: UOp, target: Target, fastmath: frozenset[str] = frozenset()) -> UOp:
    """Writes each maths function, and each operation that C defines differently from NumPy, in primitives."""
    fastmath = fastmath if target.has_fma else fastmath - {"contract"}
    graph = rewrite(graph, (loosen_one_operation, *allowed(LOOSENINGS, fastmath)))
    library = () if target.has_fma else (powers.short_power, call_the_library)
    dividing = (_sparing(each, lambda node: node.dtype.bits > target.converted_bits) for each in division.RULES)
    flags = () if target.keeps_flags else (drop_flagging,)
    far = (trigonometric.reduce_huge_angles,) if target.has_fma and not target.has_c_library else ()
    return _written_out(graph, (*library, *dividing, *flags, *far, *allowed(SHORTCUTS, fastmath), *RULES))


def expand_except(graph: UOp, is_kept: Callable[[UOp], bool]) -> UOp:
    """Expands only what a language has no operation of its own for."""
    return _written_out(graph, (powers.short_power, *(_sparing(each, is_kept) for each in RULES)))


def _sparing(each: Rule, is_kept: Callable[[UOp], bool]) -> Rule:
    return replace(each, replace=lambda node: None if is_kept(node) else each.replace(node))


def _written_out(graph: UOp, rules: Iterable[Rule]) -> UOp:
    def untagged(node: UOp, src: list[UOp]) -> UOp:
        return node.replace(src=src, tag=None) if node.tag in (GUARDED, FLAGGING) else node.with_src(src)

    graph = rewrite(graph, rules)
    return rebuild(graph, untagged) if any(node.tag in (GUARDED, FLAGGING) for node in graph.toposort()) else graph
