"""How a plain function of UOps becomes the rule that writes out one elementwise function."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.rewrite import Rule

FLOATS, INTEGERS, BOOLS = "f", "iu", "b"
GUARDED = "guarded"  # the tag of a division, shift or cast whose bad cases are dealt with, so that C's meaning will do
FLAGGING = "flagging"  # the tag of a WHERE that is there only to raise a floating-point flag


def is_arithmetic(node: UOp, kinds: str) -> bool:
    """Whether the node's first operand is of one of those kinds. Loop indices are not ours to rewrite."""
    return node.src[0].dtype.kind in kinds and node.src[0].dtype is not dtypes.index


def writes(*names: str | Ops, on: str = FLOATS) -> Callable[[Callable[..., UOp | None]], Rule]:
    """Makes a function of the operands the rule for some ops, and for the MATH nodes of some names."""
    ops = tuple({name if isinstance(name, Ops) else Ops.MATH for name in names})

    def as_rule(function: Callable[..., UOp | None]) -> Rule:
        def replace(node: UOp) -> UOp | None:
            matches = (node.op is not Ops.MATH or node.arg in names) and node.tag != GUARDED
            return function(*node.src) if matches and is_arithmetic(node, on) else None

        return Rule(function.__name__, inspect.getdoc(function) or "", ops, replace)

    return as_rule


def rules_in(namespace: dict[str, object]) -> tuple[Rule, ...]:
    """A module's rules, in the order in which it defines them."""
    return tuple(value for value in namespace.values() if isinstance(value, Rule))


def guarded(node: UOp) -> UOp:
    return node.replace(tag=GUARDED)
