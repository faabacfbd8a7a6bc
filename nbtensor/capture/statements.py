"""Rewrites statements so that their operations go through the hooks.

Only the syntax listed here is known to be safe beside unfilled arrays. Any other statement runs as written, after a
flush. Functions and classes that the code defines stay as they are.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nbtensor.capture.expressions import IN_PLACE, Expressions, are_plain, is_only_names, unpacking_depth
from nbtensor.capture.loops import names
from nbtensor.capture.loops.written import Once, Written
from nbtensor.capture.places import Place
from nbtensor.capture.syntax import changed, placed, replaced


class Statements(Expressions):
    binds_locals = False  # every name that it assigns is a function's own

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [rewritten for node in body for rewritten in (*self.reaching(node), *self.statement(node))]

    def reaching(self, node: ast.stmt | ast.expr) -> list[ast.stmt]:
        """Tells the clock."""
        is_instant = (
            isinstance(node, ast.Pass | ast.Break | ast.Continue) or getattr(node, "module", "") == "__future__"
        )
        return [] if is_instant else [self.hook_statement("reach", node, self.place(node))]

    def scope(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        """`global` and `nonlocal` move to the top, because the second copy of a loop would declare them too late."""
        found = (
            [node for node in names.in_scope(body) if isinstance(node, ast.Global | ast.Nonlocal)]
            if re.search("global|nonlocal", self.source)
            else []
        )
        self.binds_locals = self.function is not None and not found
        return [
            *found,
            *self.block(
                replaced(list(body), {node: placed(ast.Pass(), node) for node in found}.get) if found else body
            ),
        ]

    def function_body(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [placed(ast.Try(self.scope(body), [], [], [self.hook_statement("leave", body[-1])]), body[0])]

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Pass() | ast.Break() | ast.Continue() | ast.Return(None) | ast.ImportFrom("__future__"):
                return [node]
            case ast.Expr(value):
                return [changed(node, value=self.settled(self.expression(value)))]
            case ast.Return(ast.expr() as value):
                return [changed(node, value=self.expression(value))]
            case ast.Assign([ast.Subscript() | ast.Attribute() as target], value):
                stored = self.expression(value, label_of(target))
                store = self.step("store", target, label_of(target), stored, *self.parts(target))
                return [placed(ast.Expr(self.settled(store)), node)]
            case ast.Assign(targets, value):
                value = self.settled(self.assigned(value, targets))
                return self.rebinding(changed(node, targets=list(map(self.target, targets)), value=value), targets)
            case ast.AnnAssign(ast.Name() as target, annotation, ast.expr() as value) if not _has_call(annotation):
                return self.rebinding(changed(node, value=self.settled(self.expression(value, target.id))), [target])
            case ast.AugAssign():
                return self.augmented(node)
            case ast.Delete(targets) if all(map(is_only_names, targets)):
                return self.rebinding(node, targets)
            case ast.If(test, body, orelse):
                return [changed(node, test=self.test(test), body=self.block(body), orelse=self.block(orelse))]
            case ast.Assert(test, message):
                return [changed(node, test=self.test(test), msg=message and self.expression(message))]
            case Once(body=body, orelse=orelse):
                return [changed(node, body=self.block(body), orelse=self.block(orelse))]
            case ast.For(target) if is_only_names(target):
                return self.for_loop(node)
            case ast.While():
                return [self.while_loop(node)]
            case ast.With(items, body):
                return [self.with_block(node, items, body)]
            case ast.Try():
                return self.try_block(node)
            case ast.Match(subject, cases):
                return [changed(node, subject=self.flushed(subject), cases=[self.case(case) for case in cases])]
            case ast.FunctionDef(name) if is_plain_definition(node):
                return self.rebinding(node, [placed(ast.Name(name, ast.Store()), node)])
        return [self.hook_statement("flush", node), node]

    # Assignment

    def settled(self, value: ast.expr) -> ast.expr:
        return self.hook("settled", value, value, placed(ast.Constant(self.binds_locals), value))

    def rebinding(self, node: ast.stmt, targets: Iterable[ast.expr]) -> list[ast.stmt]:
        """Keeps the old values of names until after the statement, so that no finaliser runs before a flush."""
        return [*self.keeping(targets), node, self.hook_statement("release", node)]

    def keeping(self, targets: Iterable[ast.expr]) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for name in (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)):
            if not isinstance(name.ctx, ast.Load):
                unbound = ast.ExceptHandler(self.constant(NameError, name), None, [placed(ast.Pass(), name)])
                keep = self.hook_statement("keep", name, changed(name, ctx=ast.Load()))
                statements.append(placed(ast.Try([keep], [placed(unbound, name)], [], []), name))
        return statements

    def assigned(self, value: ast.expr, targets: Sequence[ast.expr]) -> ast.expr:
        match targets, value:
            case [ast.Tuple(parts)], ast.Tuple(items) if len(parts) == len(items) and unpacking_depth(targets[0]) == 1:
                labelled = zip(items, map(label_of, parts), strict=True)
                return changed(value, elts=[self.expression(item, label) for item, label in labelled])
        rewritten, depth = self.expression(value, label_of(targets[0])), max(map(unpacking_depth, targets))
        return self.hook("unpacked", value, rewritten, placed(ast.Constant(depth), value)) if depth else rewritten

    def target(self, node: ast.expr) -> ast.expr:
        """One of several targets. An item or attribute is reached through an object whose `value` stands for it."""
        match node:
            case ast.Tuple(items) | ast.List(items):
                return changed(node, elts=[self.target(item) for item in items])
            case ast.Starred(inner):
                return changed(node, value=self.target(inner))
            case ast.Subscript() | ast.Attribute():
                slot = self.hook("slot", node, self.place(node, label_of(node)), *self.parts(node))
                return placed(ast.Attribute(slot, "value", ast.Store()), node)
        return node

    def parts(self, target: ast.Subscript | ast.Attribute) -> list[ast.expr]:
        """The function that stores to the target, and the holder and key that it takes."""
        setter: Callable[..., Any]
        if isinstance(target, ast.Subscript):
            setter, key = operator.setitem, self.expression(target.slice)
        else:
            setter, key = setattr, self.attribute_name(target)
        return [self.constant(setter, target), self.expression(target.value), key]

    def augmented(self, node: ast.AugAssign) -> list[ast.stmt]:
        target, label = node.target, label_of(node.target)

        def updated(old: ast.expr) -> ast.expr:
            return self.operation(node, label, IN_PLACE[type(node.op)], old, self.expression(node.value))

        if isinstance(target, ast.Name):
            return [placed(ast.Assign([target], self.settled(updated(changed(target, ctx=ast.Load())))), node)]
        noted = self.hook("note_target", target, *self.parts(target))
        new = updated(self.step("read_target", target, None))
        return [placed(ast.Expr(self.settled(self.step("update", target, label, noted, new))), node)]

    # Loops are emitted twice. When the recorded form stops early, the original is given the remaining items.

    def for_loop(self, node: ast.For) -> list[ast.stmt]:
        rest = changed(node, iter=self.hook("rest", node.iter), orelse=self.ending(node))
        depth = placed(ast.Constant(unpacking_depth(node.target)), node.iter)
        seen = [node.target, *node.body, *([node.iter] if isinstance(node.iter, ast.Call) else [])]
        passes = self.hook("passes", node.iter, *self.written(node, seen), self.expression(node.iter), depth)
        return self.rebinding(changed(node, iter=passes, body=self.block(node.body), orelse=[rest]), [node.target])

    def while_loop(self, node: ast.While) -> ast.stmt:
        def loop(turns: ast.expr, test: ast.expr, body: list[ast.stmt], stop: str, orelse: list[ast.stmt]) -> ast.stmt:
            one_pass = placed(ast.If(test, body, [self.hook_statement(stop, node.test)]), node)
            return placed(ast.For(placed(ast.Tuple([], ast.Store()), node.test), turns, [one_pass], orelse), node)

        rest = loop(self.hook("rest", node.test), node.test, node.body, "stop_rest", self.ending(node))
        turns = self.hook("turns", node.test, *self.written(node, [node.test, *node.body]))
        return loop(turns, self.test(node.test), self.block(node.body), "stop", [rest])

    def written(self, node: ast.For | ast.While, parts: Sequence[ast.AST]) -> tuple[ast.expr, ast.expr]:
        loop = Written(Place(self.source, node.lineno, None, self.function), (node.lineno, node.col_offset), node)
        return self.constant(loop, node, key=node), self.scope_of(parts, node)

    def ending(self, node: ast.For | ast.While) -> list[ast.stmt]:
        """Native code may have done the last pass, and met a `break` or a `return` in it."""
        otherwise: list[ast.stmt] = []
        if any(isinstance(each, ast.Return) for each in names.in_scope(node.body)):
            returning = placed(ast.Return(self.hook("returned", node)), node)
            otherwise.append(placed(ast.If(self.hook("has_returned", node), [returning], []), node))
        return [
            placed(
                ast.If(self.hook("ran_out", node), self.block(node.orelse) or [placed(ast.Pass(), node)], otherwise),
                node,
            )
        ]

    # Other blocks

    def with_block(self, node: ast.With, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> ast.stmt:
        """Nothing is pending at `__enter__` or at `__exit__`."""
        inner = [self.with_block(node, items[1:], body)] if items[1:] else self.block(body)
        item = changed(items[0], context_expr=self.flushed(items[0].context_expr))
        return changed(node, items=[item], body=[self.then_flush(inner, node)])

    def then_flush(self, body: list[ast.stmt], at: ast.stmt) -> ast.stmt:
        return placed(ast.Try(body, [], [], [self.hook_statement("flush", at)]), at)

    def try_block(self, node: ast.Try) -> list[ast.stmt]:
        """Its handlers hear of all that goes wrong with the work of its body, and with no other."""
        handlers = [
            changed(handler, type=handler.type and self.expression(handler.type), body=self.block(handler.body))
            for handler in node.handlers
        ]
        blocks = {field: self.block(getattr(node, field)) for field in ("body", "orelse", "finalbody")}
        blocks["body"] = [self.then_flush(blocks["body"], node)]
        return [self.hook_statement("flush", node), changed(node, handlers=handlers, **blocks)]

    def case(self, node: ast.match_case) -> ast.match_case:
        return changed(node, guard=node.guard and self.flushed(node.guard), body=self.block(node.body))


def label_of(target: ast.expr) -> str | None:
    """What to call the value that a target receives."""
    match target:
        case ast.Name(name):
            return name
        case ast.Subscript(holder):
            return label_of(holder)
        case ast.Attribute(holder, name):
            return f"{label_of(holder) or ''}.{name}"
    return None


def _has_call(node: ast.expr) -> bool:
    return any(isinstance(inner, ast.Call) for inner in ast.walk(node))


def is_plain_definition(node: ast.FunctionDef) -> bool:
    annotations = [inner.annotation for inner in ast.walk(node.args) if isinstance(inner, ast.arg)]
    evaluated = [*node.args.defaults, *node.args.kw_defaults, *annotations, node.returns]
    return not node.decorator_list and are_plain(evaluated)
