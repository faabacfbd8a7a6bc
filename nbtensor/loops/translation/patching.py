"""Statements that store to an array which their group has made, and that may join its formula."""

from __future__ import annotations

import ast
import operator
from functools import lru_cache
from typing import Any

from nbtensor.capture.expressions import OPERATORS
from nbtensor.loops import code
from nbtensor.loops.operations import do
from nbtensor.loops.operations.arrays import patches
from nbtensor.loops.translation.expressions import evaluate, lazily
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula

_MARGINS = range(5)  # elements


def holder_of(node: ast.stmt) -> str:
    """The variable to whose elements it stores, if any."""
    match _target_of(node):
        case ast.Subscript(ast.Name(name)):
            return name
    return ""


def can_join(node: ast.stmt, variables: dict[str, Value]) -> bool:
    if (old := variables.get(holder_of(node))) is None or sum(each is old for each in variables.values()) > 1:
        return False
    return any(margins := _margins_of(node)) and patches.can_take(old, margins, _operator_of(node))


def joined(frame: Frame, node: Any) -> Formula | None:
    """What the variable is to hold. None if the value turns out unfit, and has been stored as usual."""
    old: Any = frame.unbound[name := holder_of(node)]
    target, function = _target_of(node), _operator_of(node)
    assigned = None if function else lazily(frame, node.value)
    window = patches.window_of(old, key := evaluate(frame, target.slice))
    if new := patches.patched(old, window, function, assigned or lazily(frame, node.value)):
        old.names.clear()
        del frame.unbound[name]
    elif assigned:
        frame.is_ending = True
        do(operator.setitem, evaluate(frame, target.value), key, assigned)
    else:  # an update reads its target before its value, so it must be written again
        frame.unit.ungrouped.add(node)
        code.module().is_stale = True
    return new


def _target_of(node: ast.stmt) -> Any:
    match node:
        case ast.AugAssign(target) | ast.Assign([target]):
            return target
    return None


def _operator_of(node: ast.stmt) -> Any:
    return OPERATORS[type(node.op)] if isinstance(node, ast.AugAssign) else None


@lru_cache(maxsize=4096)
def _margins_of(node: ast.stmt) -> list[bool]:
    """Whether each of its slices has bounds, if all keep most elements, as `1:-1` and `2:n - 2` do."""
    key, holder = _target_of(node).slice, holder_of(node)
    parts: list[Any] = key.elts if isinstance(key, ast.Tuple) else [key]
    is_read = sum(getattr(each, "id", "") == holder for each in ast.walk(node)) > 1
    return [bool(each.lower or each.upper) for each in parts] if all(map(_is_most, parts)) and not is_read else []


def _is_most(key: ast.expr) -> bool:
    """Where the margins of several stores differ, the elements in them get no vectors."""
    match key:
        case ast.Slice(ast.Constant(first), ast.BinOp(_, ast.Sub(), ast.Constant(last)), None):
            return first == last in _MARGINS
        case ast.Slice(first, None | ast.UnaryOp(ast.USub()) as end, None):
            return all(
                each is None or getattr(each, "value", None) in _MARGINS for each in (first, end and end.operand)
            )
    return False
