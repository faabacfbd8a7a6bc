"""Neighbouring statements that are compiled as one, so that array work fuses across them.

In `d = a - b` and `e = d * d`, the name stands for a formula until the group ends. One sweep then stores both results,
or only `e` if nothing else can read `d`. No variable changes before that, so an exit has Python do the whole group.
That is why a store to an array which the group has made, as in `d[1:] -= a[:-1]`, need keep no old values. It may
even become a part of the formula.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache

from nbtensor.capture.loops import names
from nbtensor.loops.definitions import Definition
from nbtensor.loops.operations.arrays.filling import Compound
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.patching import can_join, holder_of
from nbtensor.loops.translation.variables import nameable
from nbtensor.loops.values.arrays import c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Complex

_LONGEST = 8  # statements
_WITH_FLOW = ast.IfExp | ast.BoolOp | ast.Lambda | ast.NamedExpr | ast.Yield | names.Comprehension
_ARITHMETIC = ast.BinOp | ast.UnaryOp | ast.Name | ast.Constant | ast.operator | ast.unaryop | ast.Load


def following(frame: Frame, body: Sequence[ast.stmt], at: int) -> Sequence[ast.stmt]:
    """The statements that could be in a group with this one. What a run has taught is about single statements."""
    unit, lessons, run = frame.unit, frame.unit.lessons, list[ast.stmt]()
    if not (_is_naming(body[at]) or holder_of(body[at]) in frame.unbound) or body[at] is unit.last_draw:
        return ()
    for node in body[at + 1 : at + _LONGEST]:
        if not _is_simple(node) or node in unit.ungrouped:
            break
        run.append(node)
        if (
            not (_is_naming(node) or holder_of(node) in {*names.assigned([body[at], *run]), *frame.unbound})
            or node is unit.last_draw
        ):
            break
    is_taught = run and any(not each.isdisjoint(body) for each in (lessons.unfused, lessons.unassuming, lessons.wide))
    return () if is_taught else run


def assign(frame: Frame, name: str, value: Value, run: Sequence[ast.stmt]) -> None:
    """The group goes on if a statement of the run reads one of its formulas."""
    variables, element = frame.variables, getattr(value, "element", None)
    is_own = name in variables.registers and name not in variables.cells and name not in frame.unbound
    can_wait = is_own and not isinstance(element, Complex)  # whose products depend on what has a name
    is_fusable = isinstance(value, Compound) and not value.result and value.order == c_order(value.ndim)
    is_wanted = (is_fusable and _reader(name, run)) or any(can_join(each, {name: value}) for each in run)
    value = value if can_wait and is_wanted else nameable(value.computed())
    unbound = frame.unbound | {name: value}
    is_awaited = any(isinstance(each, Formula) and not each.result and _reader(n, run) for n, each in unbound.items())
    is_awaited |= any(frame.has_made(unbound.get(holder_of(each))) for each in run[:1])
    if not (can_wait and is_awaited) or unbound.keys() & names.assigned([*filter(_changes_in_place, run[:1])]):
        frame.bind([(name, value.computed())])
        return
    frame.checks.settle()
    frame.unbound[name] = value
    frame.named = (*frame.named, value)
    frame.unit.kinds.setdefault(frame.line(), {})[name] = (
        f"{value.dtype}, fused" if isinstance(value, Formula) else str(value)
    )
    if isinstance(value, Formula):
        reader = _reader(name, run)
        if reader and (uses := _only_uses(frame.definition, name, reader)):
            frame.uses_left[name] = uses
        else:
            value.names.append(name)


def goes_on(frame: Frame, way: object, run: Sequence[ast.stmt]) -> bool:
    """After a store, which must have had no effect, if another to the group's own arrays is to come."""
    return bool(run) and frame.way is way and frame.has_made(frame.unbound.get(holder_of(run[0])))


def _is_naming(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and [*map(type, node.targets)] == [ast.Name] and _is_simple(node)


def _changes_in_place(node: ast.stmt) -> bool:
    return isinstance(node, ast.AugAssign) and not holder_of(node)


@lru_cache(maxsize=4096)
def _is_simple(node: ast.stmt) -> bool:
    is_straight = not any(isinstance(each, _WITH_FLOW) for each in ast.walk(node))
    return is_straight and isinstance(node, ast.Assign | ast.AugAssign | ast.Return | ast.Expr)


def _reader(name: str, run: Sequence[ast.stmt]) -> ast.stmt | None:
    return next((node for node in run if _reads(node, name)), None)


@lru_cache(maxsize=4096)
def _reads(node: ast.AST, name: str) -> int:
    return sum(isinstance(each, ast.Name) and each.id == name and type(each.ctx) is ast.Load for each in ast.walk(node))


@lru_cache(maxsize=1024)
def _only_uses(definition: Definition, name: str, reader: ast.stmt) -> int:
    """How often that statement reads a local variable, if no other does, and if one sweep will serve for all."""
    mentions = [each for node in definition.body for each in ast.walk(node) if getattr(each, "id", "") == name]
    uses, value = _reads(reader, name), getattr(reader, "value", reader)
    is_one_sweep = uses == 1 or (
        _reads(value, name) == uses and all(isinstance(each, _ARITHMETIC) for each in ast.walk(value))
    )
    return uses if name in definition.own and len(mentions) == uses + 1 and is_one_sweep else 0
