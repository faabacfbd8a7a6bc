"""Expressions, in Python's order of evaluation. What each operation means is in `operations`."""

from __future__ import annotations

import ast
import math
import operator
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from nbtensor.capture.expressions import OPERATORS, are_plain
from nbtensor.capture.loops import comprehensions, names
from nbtensor.capture.loops.names import Comprehension
from nbtensor.ir import UOp
from nbtensor.loops import code, definitions, operations
from nbtensor.loops.code import FALSE, TRUE
from nbtensor.loops.operations import attributes, building, do, iteration, logic
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.translation.calls import Calls
from nbtensor.loops.translation.variables import nameable
from nbtensor.loops.values.base import Merge, Value, references
from nbtensor.loops.values.known import NONE, Known, known
from nbtensor.loops.values.numbers import KINDS, literal, number
from nbtensor.loops.values.tuples import LONGEST, Lambda, Made, new_tuple

_READ_ALL = (
    tuple,
    sorted,
    min,
    max,
    sum,
    math.fsum,
    math.prod,
    random.choice,
)  # these use a generator up before they do anything else
_TAKE_ROWS = (
    np.array,
    np.asarray,
    np.concatenate,
    np.stack,
    np.vstack,
    np.hstack,
    np.column_stack,
    np.min,
    np.max,
    np.sum,
    np.mean,
    np.argmin,
    np.argmax,
    np.linalg.norm,
)
_CONVERSIONS = {-1: "", ord("s"): "!s", ord("r"): "!r", ord("a"): "!a"}


class Expressions(Calls):
    def evaluate(self, node: ast.expr) -> Value:
        return self.lazily(node).computed()

    def lazily(self, node: ast.expr) -> Value:
        """It may give a formula."""
        with self.at(node):
            value = self.value_of(node)
        return self.finished(node, value)

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        outer = self.node, self.operands_before, self.width
        self.node, self.operands_before = node, len(self.operands)
        if self.width < 2:
            self.width = isinstance(node, ast.BinOp) and (self.width or isinstance(node.op, ast.Mod | ast.BitAnd))
        yield
        del self.operands[self.operands_before :]
        self.node, self.operands_before, self.width = outer

    def finished(self, node: ast.AST, value: Value) -> Value:
        if not isinstance(node, ast.Constant):
            self.operands.append((node, value))
        if self.way is None or self.had_effect_in_arm:
            self.mark()
        return value

    def value_of(self, node: ast.expr) -> Value:
        evaluate, lazily = self.evaluate, self.lazily
        match node:
            case ast.Constant(thing):
                return (
                    literal(thing)
                    if type(thing) in KINDS
                    else self.constant(thing)
                    if isinstance(thing, str | bytes)
                    else known(thing)
                )
            case ast.Name(name):
                return self.variables.read(name)
            case ast.BinOp(left, op, right):
                return do(OPERATORS[type(op)], lazily(left), lazily(right))
            case ast.UnaryOp(ast.Not()):
                return number(self.test_of(node))
            case ast.UnaryOp(op, operand):
                return do(OPERATORS[type(op)], lazily(operand))
            case ast.Compare(left, [relation], [right]) if type(relation) in OPERATORS:
                return do(OPERATORS[type(relation)], lazily(left), lazily(right))
            case ast.Compare(left, ops, others):
                return self.chain(evaluate(left), ops, others)
            case ast.Subscript(holder, key):
                return do(operator.getitem, evaluate(holder), evaluate(key))
            case ast.Slice(lower, upper, step):
                return Made(tuple(evaluate(each) if each else NONE for each in (lower, upper, step)), slice)
            case ast.Attribute(holder, name):
                return attributes.get(evaluate(holder), name, self.variables.read)
            case ast.Call():
                return self.call_of(node)
            case ast.BoolOp(op, values):
                return self.first_decisive(isinstance(op, ast.Or), values)
            case ast.IfExp(test, body, orelse):
                return self.one_of(self.test(test), lambda: evaluate(body), lambda: evaluate(orelse), test)
            case ast.Tuple(items):
                return new_tuple(*self.spread(items))
            case ast.List(items):
                return building.new_list(self.spread(items))
            case ast.Set(items) if not all(isinstance(item, ast.Constant) for item in items) or len(items) < 3:
                return building.new_set(self.spread(items))  # Python makes a longer constant one in another order
            case ast.Dict(keys, values) if None not in keys:
                return building.new_dict(
                    [(evaluate(key), evaluate(value)) for key, value in zip(keys, values, strict=True) if key]
                )
            case ast.JoinedStr():
                pattern, shown = self.pattern_of(node)
                return do(str.format, self.constant(pattern), *shown)
            case ast.NamedExpr(target, inner):
                value = nameable(evaluate(inner))
                if references(value):
                    raise UnsupportedError("`:=` of an array")
                self.effect()
                self.variables.assign([(target.id, value)])
                return value
            case ast.Lambda():
                return self.closure(node, is_brief=False)
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return self.comprehension(node, "", lambda: NONE)
        raise UnsupportedError(_CONSTRUCTS.get(type(node), "this expression"))

    def only_read(self, node: ast.expr) -> Value:
        """For a value that nothing can keep or change, so that a list that is written out can be a tuple."""
        if (
            not isinstance(node, ast.List)
            or len(node.elts) > LONGEST
            or any(isinstance(each, ast.Starred) for each in node.elts)
        ):
            return self.evaluate(node)
        with self.at(node):
            items = new_tuple(*self.spread(node.elts))
        return self.finished(node, items)

    def read_whole(self, node: ast.expr) -> Value:
        """For an iterable that is used up at once. It becomes a tuple if its length is fixed."""
        if not isinstance(node, ast.ListComp | ast.GeneratorExp):
            return self.only_read(node)
        with self.at(node):
            items = self.comprehension(node, "list", lambda: NONE)
            first, *others = node.generators
            iterable = (
                next(value for part, value in self.operands if part is first.iter)
                if not isinstance(first.iter, ast.Constant)
                else NONE
            )
        self.finished(node, items)
        count = None if others or first.ifs else iteration.fixed_count(iterable)
        return items if count is None or count > LONGEST else new_tuple(*iteration.every_item(items, count))

    def spread(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.evaluate(node))
            else:
                values += iteration.every_item(self.read_whole(node.value))
        return values

    def pattern_of(self, node: ast.JoinedStr) -> tuple[str, list[Value]]:
        pattern, values = "", []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                values.append(self.evaluate(part.value))
                spec, inner = (
                    self.pattern_of(part.format_spec) if isinstance(part.format_spec, ast.JoinedStr) else ("", [])
                )
                pattern, values = f"{pattern}{{{_CONVERSIONS[part.conversion]}:{spec}}}", values + inner
            elif isinstance(part, ast.Constant):
                pattern += str(part.value).replace("{", "{{").replace("}", "}}")
        return pattern, values

    # Conditions

    def test(self, node: ast.expr) -> UOp:
        with self.at(node):
            answer = self.test_of(node)
        self.finished(node, number(answer))
        return answer

    def test_of(self, node: ast.expr) -> UOp:
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return code.not_(self.test(operand))
            case ast.BoolOp(op, values):
                return self.test_in_turn(isinstance(op, ast.Or), values)
        value = self.value_of(node).computed()
        del self.operands[self.operands_before :]
        return logic.truth(self.finished(node, value))

    def test_in_turn(self, is_or: bool, nodes: Sequence[ast.expr]) -> UOp:
        answer = self.test(nodes[0])
        if len(nodes) == 1:
            return answer
        decided, rest = lambda: number(TRUE if is_or else FALSE), lambda: number(self.test_in_turn(is_or, nodes[1:]))
        return logic.truth(self.one_of(answer, *((decided, rest) if is_or else (rest, decided))))

    def one_of(
        self, condition: UOp, chosen: Callable[[], Value], otherwise: Callable[[], Value], tested: ast.AST | None = None
    ) -> Value:
        """The tested node is not asked again after an exit, when an effect may have changed its truth."""
        result = Merge()

        def arm(truth: UOp, write: Callable[[], Value]) -> Callable[[], None]:
            def write_arm() -> None:
                self.operands = [(node, number(truth) if node is tested else value) for node, value in self.operands]
                value = write()
                self.checks.settle()
                result.put(value)

            return write_arm

        self.branch(condition, arm(TRUE, chosen), arm(FALSE, otherwise))
        return result.get()

    def first_decisive(self, is_or: bool, nodes: Sequence[ast.expr]) -> Value:
        value = self.evaluate(nodes[0])
        if len(nodes) == 1:
            return value
        decided, rest = lambda: value, lambda: self.first_decisive(is_or, nodes[1:])
        return self.one_of(logic.truth(value), *((decided, rest) if is_or else (rest, decided)), nodes[0])

    def chain(self, left: Value, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Value:
        right = (
            self.only_read(others[0])
            if isinstance(ops[0], ast.In | ast.NotIn) and len(ops) == 1
            else self.evaluate(others[0])
        )
        answer = logic.compared(ops[0], left, right, is_last=len(ops) == 1)
        if len(ops) == 1:
            return answer
        return self.one_of(logic.truth(answer), lambda: self.chain(right, ops[1:], others[1:]), lambda: answer)

    # Calls

    def call_of(self, node: ast.Call) -> Value:
        function = self.evaluate(node.func)
        if isinstance(function, Known) and (consumed := self.consumed(function.thing, node)) is not None:
            return consumed
        reads_all = (isinstance(function, Known) and function.thing in _READ_ALL) or attributes.is_method(
            function, "join"
        )
        takes_rows = isinstance(function, Known) and function.thing in _TAKE_ROWS
        args: list[Value] = []
        for arg in node.args:
            if reads_all and len(node.args) == 1 and not isinstance(arg, ast.Starred):
                args.append(self.read_whole(arg))
            else:
                args += (
                    self.spread([arg])
                    if isinstance(arg, ast.Starred)
                    else [self.argument(arg, takes_rows and not args)]
                )
        kwargs: dict[str, Value] = {}
        for keyword in node.keywords:
            value = (
                self.function_of(keyword.value)
                if isinstance(keyword.value, ast.Lambda)
                else self.evaluate(keyword.value)
            )
            kwargs |= {keyword.arg: value} if keyword.arg else attributes.keywords_in(value)
        self.checks.settle()
        return operations.apply(function, args, kwargs)

    def argument(self, node: ast.expr, is_rows: bool) -> Value:
        if (
            is_rows
            and isinstance(node, ast.List | ast.Tuple)
            and not any(isinstance(each, ast.Starred) for each in node.elts)
        ):
            with self.at(node):  # no list need be made
                rows = new_tuple(*[self.argument(each, is_rows).computed() for each in node.elts])
            return self.finished(node, rows)
        return self.function_of(node) if isinstance(node, ast.Lambda) else self.lazily(node)

    def function_of(self, node: ast.Lambda) -> Value:
        return self.closure(node, is_brief=node not in self.unit.escaping)

    def closure(self, node: ast.Lambda | ast.FunctionDef, *, is_brief: bool) -> Value:
        """It copies our variables, so they must not change while it lives. A brief one is an argument."""
        seen = [
            name
            for name in names.mentioned([node])
            if name in self.variables.registers and name != getattr(node, "name", "")
        ]
        captured = tuple(name for name in seen if is_brief or name in self.definition.own)
        if (
            node.args.defaults
            or any(node.args.kw_defaults)
            or any(isinstance(each, ast.Nonlocal) for each in ast.walk(node))
        ):
            raise UnsupportedError("an inner function with defaults or `nonlocal`")
        if not (is_brief or all(map(self.definition.is_assigned_once, captured))):
            raise UnsupportedError("an inner function whose variables change")
        return Lambda(
            tuple(map(self.variables.read, captured)), node, self.definition.source, captured, known(self.owner)
        )

    def consumed(self, function: Any, node: ast.Call) -> Value | None:
        """For `sum` and its kin over a generator expression, or over any items with a key."""
        name = getattr(function, "__name__", "")
        match node.args:
            case [ast.GeneratorExp() as terms, default] if (
                function is next and not node.keywords and are_plain([default])
            ):
                return self.comprehension(terms, name, lambda: self.evaluate(default))
            case [ast.Call(ast.Name("map") as mapper, [ast.Name() as each, items], [])] if (
                comprehensions.CONSUMERS.get(name) is function
            ):
                if (
                    not node.keywords
                    and not isinstance(items, ast.Starred)
                    and self.variables.read(mapper.id) == known(map)
                ):
                    return self.comprehension(_each_of(items, each), name, lambda: number(0))
        if comprehensions.CONSUMERS.get(name) is not function:
            return None
        match node.args, node.keywords:
            case [ast.GeneratorExp() as terms], []:
                return self.comprehension(terms, name, lambda: number(0))
            case [ast.GeneratorExp() as terms, start], [] if function is sum:
                return self.comprehension(terms, name, lambda: self.evaluate(start))
            case [items], [ast.keyword("key", key)] if function in (min, max) and not isinstance(items, ast.Starred):
                terms = items if isinstance(items, ast.GeneratorExp) else _each_of(items)
                scorer = (
                    (lambda: self.function_of(key)) if isinstance(key, ast.Lambda) else (lambda: self.evaluate(key))
                )
                return self.comprehension(terms, f"{name} by key", scorer)
        return None

    def consume(self, consumer: str, items: Value, extra: Value) -> Value:
        assert isinstance(self.node, ast.expr)
        definition = definitions.of_comprehension(_each_of(self.node), consumer, self.definition.source, ())
        return self.enter(definition, self.owner, {comprehensions.ITEMS: items, comprehensions.EXTRA: extra})

    def comprehension(self, node: Comprehension, consumer: str, extra: Callable[[], Value]) -> Value:
        if not comprehensions.can_spell_out(node):
            raise UnsupportedError("this comprehension")
        arguments = {comprehensions.ITEMS: self.only_read(node.generators[0].iter), comprehensions.EXTRA: extra()}
        body = comprehensions.spelt_out(node, consumer)
        captured = tuple(
            n
            for n in names.mentioned(body)
            if n in self.variables.registers and n not in names.assigned(body) and n not in arguments
        )
        definition = definitions.of_comprehension(node, consumer, self.definition.source, captured)
        return self.enter(definition, self.owner, arguments | {name: self.variables.read(name) for name in captured})


@lru_cache(maxsize=1024)
def _each_of(items: ast.expr, function: ast.expr | None = None) -> ast.GeneratorExp:
    item, target = (ast.copy_location(ast.Name(".item", context), items) for context in (ast.Load(), ast.Store()))
    term = ast.copy_location(ast.Call(function, [item], []), items) if function else item
    return ast.copy_location(ast.GeneratorExp(term, [ast.comprehension(target, items, [], 0)]), items)


_CONSTRUCTS: dict[type, str] = {
    ast.GeneratorExp: "a generator that is not used up on the spot",
    ast.Dict: "`**` in a dict",
    ast.Set: "a set of constants",
}
