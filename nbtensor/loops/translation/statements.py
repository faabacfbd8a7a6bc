"""Statements, other than loops."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

from nbtensor.capture.expressions import IN_PLACE
from nbtensor.capture.loops import names
from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.operations import attributes, do, iteration
from nbtensor.loops.scope import UnreachedError, UnsupportedError, require
from nbtensor.loops.translation.expressions import Expressions
from nbtensor.loops.translation.variables import nameable
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value, references
from nbtensor.loops.values.known import NONE, UNSET
from nbtensor.loops.values.numbers import Number


class Statements(Expressions):
    def for_loop(self, node: ast.For) -> None:
        raise NotImplementedError

    def while_loop(self, node: ast.While) -> None:
        raise NotImplementedError

    def skip(self, is_break: bool) -> None:
        raise NotImplementedError

    def give(self, value: Value) -> None:
        """Returns from the function."""
        raise NotImplementedError

    def block(self, body: Sequence[ast.stmt]) -> None:
        spendings = self.spendings
        for node in body:
            lines: code.Statements = []
            code.emit(tree.Inserted(lines, self.unit.line_of(self.definition, node)))
            with code.into(lines), self.exiting_if_unsupported():
                self.begin(node)
                if spendings != (spendings := self.spendings):
                    self.burn(0)
                self.compile(node)
                self.release_temporaries()

    def begin(self, node: ast.stmt) -> None:
        self.statement = self.node = node
        self.operands, self.operands_before, self.owned = [], 0, []
        self.is_ending, self.width = False, 2 * (node in self.unit.lessons.wide)
        self.mark()

    def compile(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.evaluate(value)
                self.checks.settle()
            case ast.Assign([ast.Subscript(holder, key)], value):
                stored = self.lazily(value)
                self.end_with(operator.setitem, self.evaluate(holder), self.lazily(key), stored)
            case ast.Assign([ast.Attribute(holder, name)], value):
                stored = self.evaluate(value)
                attributes.put(self.evaluate(holder), name, stored)
            case ast.Assign(targets, value):
                is_unpacked = len(targets) == 1 and isinstance(targets[0], ast.Tuple | ast.List)
                stored = self.read_whole(value) if is_unpacked else self.evaluate(value)
                self.bind([pair for target in targets for pair in unpacked(target, stored)])
            case ast.AugAssign():
                self.augmented(node)
            case ast.Delete([ast.Subscript(holder, key)]):
                self.end_with(operator.delitem, self.evaluate(holder), self.evaluate(key))
            case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
                for name in (deleted := names.assigned(targets)):
                    self.variables.read(name)
                self.bind([(name, UNSET) for name in deleted])
            case ast.If(test, body, orelse):
                condition = self.decided(test)
                self.branch(condition, lambda: self.block(body), lambda: self.block(orelse))
            case ast.Assert(test):
                if not (condition := self.test(test)).highest:
                    raise UnsupportedError("an assertion that fails")
                require(condition)
                self.checks.settle()
            case ast.For():
                self.for_loop(node)
            case ast.While():
                self.while_loop(node)
            case ast.Try(body, _, orelse, []):
                self.block([*body, *orelse])
            case ast.Return(value):
                result = nameable(self.evaluate(value)) if value else NONE
                self.checks.settle()
                self.give(result)
                raise UnreachedError
            case ast.FunctionDef(name) if (
                self.definition.loop is None and not node.decorator_list and self.definition.is_assigned_once(name)
            ):
                self.bind([(name, self.closure(node, is_brief=False))])
            case ast.Break() | ast.Continue():
                self.skip(isinstance(node, ast.Break))
                raise UnreachedError
            case _:
                raise UnsupportedError(_CONSTRUCTS.get(type(node), "this statement"))

    def decided(self, test: ast.expr) -> UOp:
        condition = self.test(test)
        self.checks.settle()
        self.release_temporaries()
        return condition

    def bind(self, pairs: Sequence[tuple[str, Value]]) -> None:
        self.checks.settle()
        self.has_effects |= any(name not in self.definition.own for name, _ in pairs)
        if any(name not in self.variables.registers or references(value) for name, value in pairs):
            self.refuse_to_repeat()
        self.variables.assign(pairs)
        kinds = self.unit.kinds.setdefault(self.unit.line_of(self.definition, self.statement), {})
        kinds |= {name: str(value) for name, value in pairs if name.isidentifier() and value != UNSET}

    def augmented(self, node: ast.AugAssign) -> None:
        target = node.target
        parts = [] if isinstance(target, ast.Name) else [self.evaluate(target.value)]
        parts += [self.evaluate(target.slice)] if isinstance(target, ast.Subscript) else []
        with self.at(target):
            if isinstance(target, ast.Name):
                old = self.variables.read(target.id)
            else:
                old = (
                    do(operator.getitem, *parts)
                    if isinstance(target, ast.Subscript)
                    else attributes.get(parts[0], target.attr)
                )
        self.finished(target, old)
        waiting = len(self.operands)
        new = do(IN_PLACE[type(node.op)], old, self.lazily(node.value)).computed()
        del self.operands[waiting:]
        self.finished(node, new)
        if isinstance(target, ast.Name):
            strip, is_sum = self.strip, isinstance(node.op, ast.Add | ast.Sub)
            if (
                strip
                and is_sum
                and strip.can_total(target)
                and isinstance(new, Number)
                and self.checks.cover(new.value)
            ):
                strip.totals.append(target.id)
            self.bind([(target.id, new)])
        elif isinstance(target, ast.Attribute):
            attributes.put(parts[0], target.attr, new)
        elif not (
            isinstance(old, Array) and isinstance(parts[0], Array) and old.owner is parts[0].owner and new is old
        ):  # a view
            self.end_with(operator.setitem, *parts, new)

    def end_with(self, function: Callable[..., Any], *operands: Value) -> None:
        self.is_ending = True
        do(function, *operands)


def unpacked(target: ast.expr, value: Value) -> list[tuple[str, Value]]:
    if isinstance(target, ast.Name):
        return [(target.id, nameable(value))]
    if not isinstance(target, ast.Tuple | ast.List) or any(isinstance(each, ast.Starred) for each in target.elts):
        raise UnsupportedError("this target of an assignment")
    items = iteration.every_item(value, len(target.elts))
    return [pair for inner, item in zip(target.elts, items, strict=True) for pair in unpacked(inner, item)]


_CONSTRUCTS: dict[type, str] = {
    ast.With: "`with`",
    ast.Try: "`finally`",
    ast.Raise: "`raise`",
    ast.Match: "`match`",
    ast.FunctionDef: "`def`",
    ast.ClassDef: "`class`",
    ast.Import: "`import`",
    ast.ImportFrom: "`import`",
    ast.Delete: "`del`",
}
