"""Rewrites expressions so that their operations go through the hooks.

`a + b` becomes `hooks.operate(place, add, a, b)()`. The hook returns something to call, which gives the recorded result
or does the operation, so that whatever is not recorded still happens in the user's own frame. Only the syntax listed
here is known to be safe beside unfilled arrays. Any other node runs as written, after a flush.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nbtensor.capture.loops import names
from nbtensor.capture.loops.comprehensions import CONSUMERS, can_spell_out
from nbtensor.capture.loops.names import Comprehension
from nbtensor.capture.syntax import Builder, changed, placed

BINARY: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{node: getattr(operator, f"__{name}__") for node, name in BINARY.items()},
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
IN_PLACE = {node: getattr(operator, f"__i{name}__") for node, name in BINARY.items()}


class Expressions(Builder):
    def expression(self, node: ast.expr, name: str | None = None) -> ast.expr:
        """The rewritten node. `name` is the variable that receives its value."""
        rewrite = self.expression
        match node:
            case ast.Constant() | ast.Name() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
                return node
            case ast.BinOp(left, op, right):
                return self.operation(node, name, OPERATORS[type(op)], rewrite(left), rewrite(right))
            case ast.UnaryOp(ast.Not()):
                return self.test(node)
            case ast.UnaryOp(op, operand):
                return self.operation(node, name, OPERATORS[type(op)], rewrite(operand))
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
                return changed(node, left=rewrite(left), comparators=[rewrite(right)])
            case ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                return self.operation(node, name, OPERATORS[type(op)], rewrite(left), rewrite(right))
            case ast.Compare(left, _, others):
                return changed(node, left=self.read(left), comparators=[self.read(other) for other in others])
            case ast.Subscript(value, key):
                return self.operation(node, name, operator.getitem, rewrite(value), rewrite(key))
            case ast.Attribute(value):
                return self.step("attribute", _at_name(node, node), name, rewrite(value), self.attribute_name(node))
            case ast.Call(ast.Name(consumer), [ast.GeneratorExp() as terms, *start], []) if (
                consumer in CONSUMERS
                and len(start) <= (consumer == "sum")
                and are_plain(start)
                and _is_worth_rewriting(terms)
            ):
                return self.consumed(node, consumer, terms)
            case ast.Call():
                return self.call(node, name)
            case ast.BoolOp(_, [*tested, last]):
                return changed(node, values=[*map(self.tested, tested), rewrite(last, name)])
            case ast.IfExp(test, body, orelse):
                return changed(node, test=self.test(test), body=rewrite(body, name), orelse=rewrite(orelse, name))
            case ast.Tuple(items) | ast.List(items):
                return changed(node, elts=[rewrite(item) for item in items])
            case ast.Starred(value):
                return changed(node, value=self.hook("unpacked", value, rewrite(value)))
            case ast.Slice():
                return changed(node, **{field: part and rewrite(part) for field, part in ast.iter_fields(node)})
            case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
                return changed(node, values=[rewrite(value) for value in values])
            case ast.NamedExpr(target, value):
                return changed(node, value=self.flushed(value, target.id))
            case ast.JoinedStr(parts):
                return changed(node, values=[self.text_part(part) for part in parts])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() if _is_worth_rewriting(node):
                return self.comprehension(node, "")
            case ast.Lambda(args) if are_plain([*args.defaults, *args.kw_defaults]):
                return node
        return self.as_written(node)

    def as_written(self, node: ast.expr) -> ast.expr:
        return placed(ast.BoolOp(ast.Or(), [self.hook("flush", node), node]), node)

    def step(self, hook: str, at: ast.expr | ast.stmt, name: str | None, *args: ast.expr, **more: Any) -> ast.expr:
        """Asks a hook what to call, and calls it."""
        return placed(ast.Call(self.hook(hook, at, self.place(at, name), *args, **more), [], []), at)

    def operation(
        self, at: ast.expr | ast.stmt, name: str | None, function: Callable[..., Any], *operands: ast.expr
    ) -> ast.expr:
        return self.step("operate", at, name, self.constant(function, at), *operands)

    def call(self, node: ast.Call, name: str | None) -> ast.expr:
        parts = [self.argument(part, node) for part in (node.func, *node.args)]
        keywords = [changed(keyword, value=self.keyword_value(keyword)) for keyword in node.keywords]
        at = _at_name(node, node.func) if isinstance(node.func, ast.Attribute) else node
        return self.step("call", at, name, *parts, keywords=keywords)

    def argument(self, node: ast.expr, call: ast.Call) -> ast.expr:
        """A starred generator is used up at once, unless keywords are evaluated first."""
        match node:
            case ast.Starred(ast.GeneratorExp() as terms) if not call.keywords and _is_worth_rewriting(terms):
                return changed(node, value=self.comprehension(terms, "list"))
        return self.expression(node)

    def keyword_value(self, keyword: ast.keyword) -> ast.expr:
        value = self.expression(keyword.value)
        return value if keyword.arg else self.hook("unpacked", value, value)

    def read(self, node: ast.expr) -> ast.expr:
        return node if isinstance(node, ast.Constant) else self.hook("read", node, self.expression(node))

    def tested(self, node: ast.expr) -> ast.expr:
        return self.hook("tested", node, self.expression(node))

    def flushed(self, node: ast.expr, name: str | None = None) -> ast.expr:
        return self.hook("flushed", node, self.expression(node, name))

    def test(self, node: ast.expr) -> ast.expr:
        """For a condition. The hook goes around each leaf, so that no object is asked for its truth twice."""
        match node:
            case ast.BoolOp(_, values):
                return changed(node, values=[self.test(value) for value in values])
            case ast.UnaryOp(ast.Not(), operand):
                return changed(node, operand=self.test(operand))
        return self.tested(node)

    def text_part(self, part: ast.expr) -> ast.expr:
        if not isinstance(part, ast.FormattedValue):
            return part
        is_fixed = part.format_spec is None or are_plain(ast.iter_child_nodes(part.format_spec))
        return changed(part, value=self.read(part.value) if is_fixed else self.flushed(part.value))

    def comprehension(self, node: Comprehension, consumer: str, extra: ast.expr | None = None) -> ast.expr:
        """It runs as a function with ordinary loops."""
        first, *others = node.generators
        inner = changed(node, generators=[changed(first, iter=placed(ast.Constant(None), node)), *others])
        parts = (self.constant(node, node), placed(ast.Constant(consumer), node), self.scope_of([inner], node))
        extra = self.expression(extra) if extra else placed(ast.Constant(0), node)
        return self.step("comprehension", node, None, *parts, self.expression(first.iter), extra)

    def consumed(self, node: ast.Call, consumer: str, terms: ast.GeneratorExp) -> ast.expr:
        """A generator may outlive the capture, so it is rewritten only for a built-in function that uses it up."""
        is_builtin = self.hook("is_same", node, node.func, self.constant(CONSUMERS[consumer], node))
        return placed(
            ast.IfExp(is_builtin, self.comprehension(terms, consumer, *node.args[1:]), self.as_written(node)), node
        )

    def scope_of(self, parts: Sequence[ast.AST], at: ast.AST) -> ast.expr:
        """A lambda that is never called, through which their variables can be reached."""
        seen = names.mentioned(parts) if self.function is not None else ()
        body = ast.Tuple(
            [placed(ast.Name(name, ast.Load()), at) for name in seen if not name.startswith(names.PRIVATE)], ast.Load()
        )
        return placed(ast.Lambda(ast.arguments([], [], None, [], [], None, []), placed(body, at)), at)


def are_plain(nodes: Iterable[ast.AST | None]) -> bool:
    """Whether evaluating them runs no code."""
    return all(node is None or isinstance(node, ast.Constant | ast.Name) for node in nodes)


def unpacking_depth(target: ast.expr) -> int:
    """How many levels of a value are iterated over to assign it to the target."""
    match target:
        case ast.Tuple(items) | ast.List(items):
            return 1 + max(map(unpacking_depth, items), default=0)
        case ast.Starred(inner):
            return unpacking_depth(inner)
    return 0


def is_only_names(target: ast.expr) -> bool:
    return not any(isinstance(node, ast.Attribute | ast.Subscript) for node in ast.walk(target))


def _is_worth_rewriting(node: Comprehension) -> bool:
    result = node.value if isinstance(node, ast.DictComp) else node.elt
    does_work = not are_plain([result]) or len(node.generators) > 1 or bool(node.generators[0].ifs)
    return does_work and can_spell_out(node)


def _at_name(node: ast.expr, attribute: ast.Attribute) -> ast.expr:
    """In a chain of methods over several lines, Python blames the line that holds the name."""
    if attribute.lineno == attribute.end_lineno or attribute.end_col_offset is None:
        return node
    return changed(node, lineno=attribute.end_lineno, col_offset=max(attribute.end_col_offset - len(attribute.attr), 0))
