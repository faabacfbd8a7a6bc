"""Statements, other than loops."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from nbtensor.capture.expressions import IN_PLACE
from nbtensor.capture.loops import names
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.operations import attributes, do
from nbtensor.loops.operations.arrays.masked import Packed
from nbtensor.loops.scope import UnreachedError, UnsupportedError, require
from nbtensor.loops.translation import generators, groups, handlers, loops, patching
from nbtensor.loops.translation.expressions import (
    closure,
    condition_of,
    decided,
    evaluate,
    lazily,
    only_read,
    read_whole,
    subscripted,
)
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.variables import nameable, unpacked
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import NONE, UNSET
from nbtensor.loops.values.numbers import Number
from nbtensor.loops.values.tuples import Unstarted


def block(frame: Frame, body: Sequence[ast.stmt]) -> None:
    spendings = frame.spendings
    loops.note_last_pass(frame, body)
    for at, node in enumerate(body):
        frame.lines = []
        code.emit(tree.Inserted(frame.lines, frame.unit.line_of(frame.definition, node)))
        with code.into(frame.lines), frame.exiting_if_unsupported():
            frame.begin(node, is_in_group=bool(at and frame.unbound))
            if not frame.unbound and spendings != (spendings := frame.spendings):
                frame.burn(0)
            match node:
                case ast.Assign([ast.Name(name)], value) if run := groups.following(frame, body, at):
                    groups.assign(frame, name, lazily(frame, value), run)
                case _:
                    _within_group(frame, node, groups.following(frame, body, at))
            if not frame.unbound:
                frame.temporaries.release()
            if node is frame.unit.last_draw:
                loops.skip_unless_own(frame)


def _within_group(frame: Frame, node: ast.stmt, run: Sequence[ast.stmt]) -> None:
    way = frame.way
    if not patching.can_join(node, frame.unbound):
        _statement(frame, node)
    elif patched := patching.joined(frame, node):
        groups.assign(frame, patching.holder_of(node), patched, run)
        return
    if not groups.goes_on(frame, way, run):
        frame.end_group()


def _statement(frame: Frame, node: ast.stmt) -> None:
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()):
            pass
        case ast.Expr(ast.Yield(value)) if frame.hosts:
            frame.give_item(evaluate(frame, value) if value else NONE)
        case ast.Expr(value):
            evaluate(frame, value)
            frame.checks.settle()
        case ast.Assign([ast.Subscript(holder, key)], value):
            stored = lazily(frame, value)
            _end_with(frame, operator.setitem, *subscripted(frame, holder, key), stored)
        case ast.Assign([ast.Attribute(holder, name)], value):
            stored = evaluate(frame, value)
            attributes.put(evaluate(frame, holder), name, stored)
        case ast.Assign(targets, value):
            is_unpacked = len(targets) == 1 and isinstance(targets[0], ast.Tuple | ast.List)
            stored = read_whole(frame, value) if is_unpacked else evaluate(frame, value)
            frame.bind([pair for target in targets for pair in unpacked(target, stored)])
        case ast.AugAssign():
            _augmented(frame, node)
        case ast.Delete([ast.Subscript(holder, key)]):
            _end_with(frame, operator.delitem, evaluate(frame, holder), evaluate(frame, key))
        case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
            for name in (deleted := names.assigned(targets)):
                frame.variables.read(name)
            frame.bind([(name, UNSET) for name in deleted])
        case ast.If(test, body, orelse):
            condition = decided(frame, test)
            frame.branch(condition, lambda: block(frame, body), lambda: block(frame, orelse))
        case ast.Assert(test):
            if not (condition := condition_of(frame, test)).highest:
                raise UnsupportedError("an assertion that fails")
            require(condition)
            frame.checks.settle()
        case ast.For():
            iterable = attributes.iterable_of(only_read(frame, node.iter))
            frame.checks.settle()
            if isinstance(iterable, Unstarted):
                generators.for_loop(frame, node, iterable, block)
            else:
                loops.for_loop(frame, node, iterable, block)
        case ast.While():
            loops.while_loop(frame, node, block)
        case ast.Try():
            (handlers.with_finally if node.finalbody else handlers.try_block)(frame, node, block)
        case ast.Return(value):
            result = nameable(evaluate(frame, value)) if value else NONE
            frame.end_group()
            frame.checks.settle()
            for loop in reversed(frame.loops):
                loop.end_walks()
            frame.give(result)
            raise UnreachedError
        case ast.FunctionDef(name) if not node.decorator_list:
            if name in names.mentioned(node.body) and (
                frame.definition.loop or not frame.definition.is_assigned_once(name)
            ):
                raise UnsupportedError("a recursive function whose name may change")
            frame.bind([(name, closure(frame, node, is_brief=False))])
        case ast.Import(aliases) if all(each.name in sys.modules and "." not in each.name for each in aliases):
            frame.bind(
                [
                    (each.asname or each.name, frame.unit.fetched(operator.getitem, sys.modules, (each.name,)))
                    for each in aliases
                ]
            )
        case ast.Break() | ast.Continue():
            loops.skip(frame, isinstance(node, ast.Break))
            raise UnreachedError
        case _:
            raise UnsupportedError(_CONSTRUCTS.get(type(node), "this statement"))


def _augmented(frame: Frame, node: ast.AugAssign) -> None:
    target = node.target
    parts = [] if isinstance(target, ast.Name) else [evaluate(frame, target.value)]
    parts += [evaluate(frame, target.slice)] if isinstance(target, ast.Subscript) else []
    with frame.at(target):
        if isinstance(target, ast.Name):
            old = frame.variables.read(target.id)
        else:
            old = (
                do(operator.getitem, *parts)
                if isinstance(target, ast.Subscript)
                else attributes.get(parts[0], target.attr)
            )
    frame.finished(target, old)
    waiting = len(frame.operands)
    new = do(IN_PLACE[type(node.op)], old, lazily(frame, node.value))
    new = new if isinstance(target, ast.Subscript) and isinstance(old, Packed) else new.computed()
    del frame.operands[waiting:]
    frame.finished(node, new)
    if isinstance(target, ast.Name):
        strip, is_sum = frame.strip, isinstance(node.op, ast.Add | ast.Sub)
        if strip and is_sum and strip.can_total(target) and isinstance(new, Number) and frame.checks.cover(new.value):
            strip.totals.append(target.id)
        frame.bind([(target.id, new)])
    elif isinstance(target, ast.Attribute):
        attributes.put(parts[0], target.attr, new)
    elif not (
        isinstance(old, Array) and isinstance(parts[0], Array) and old.owner is parts[0].owner and new is old
    ):  # a view
        _end_with(frame, operator.setitem, *parts, new)


def _end_with(frame: Frame, function: Callable[..., Any], *operands: Value) -> None:
    frame.is_ending = True
    do(function, *operands)


_CONSTRUCTS: dict[type, str] = {
    ast.With: "`with`",
    ast.Raise: "`raise`",
    ast.Match: "`match`",
    ast.FunctionDef: "`def`",
    ast.ClassDef: "`class`",
    ast.Import: "`import`",
    ast.ImportFrom: "`import`",
    ast.Delete: "`del`",
}
