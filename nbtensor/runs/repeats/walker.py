"""Follows one pass of a loop through its syntax tree, and through the functions that it calls. It changes nothing."""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbtensor.capture import functions, sources
from nbtensor.capture.arrays import temporaries
from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.capture.harmless import ABSENT, class_attribute
from nbtensor.capture.hooks import LARGEST_GRAPH
from nbtensor.capture.loops.names import PRIVATE
from nbtensor.capture.places import Place, Site
from nbtensor.capture.statements import label_of
from nbtensor.runs.repeats.operations import PLAIN_FORM, Operations, lates_in
from nbtensor.runs.repeats.outside import Fetch, Outer, Outside, attribute, content, entry, property_of
from nbtensor.runs.repeats.script import Late, UntraceableError

MOST_NODES = 40_000  # of syntax, visited in one pass
FEW_PASSES = 12  # of an inner loop, which are fused; more are stages that share their kernels
DEEPEST = 16  # calls


@dataclass
class Exit:
    """How a block ended early."""

    statement: ast.stmt
    value: Any = None


class Names:
    """The variables that a function sees."""

    def __init__(self, outside: Outside, function: Outer, arguments: dict[str, Any]) -> None:
        self.outside, self.function, self.values = outside, function, arguments
        code = outside.read(function, getattr, "__code__")
        self.own, self.free = {*code.co_varnames, *code.co_cellvars}, code.co_freevars

    def home(self, name: str) -> tuple[Outer, Fetch, Any]:
        if name not in self.free:
            return self.outside.read(self.function, getattr, "__globals__"), entry, name
        closure = self.outside.read(self.function, getattr, "__closure__")
        return self.outside.read(closure, operator.getitem, self.free.index(name)), content, "cell_contents"

    def get(self, name: str) -> Any:
        outside = self.outside
        value = self.values.get(name, ABSENT) if name in self.own else outside.read(*self.home(name))
        if value is ABSENT and name not in self.own and name not in self.free:
            value = outside.read(outside.read(self.function, getattr, "__builtins__"), entry, name)
        return outside.present(value)

    def set(self, name: str, value: Any) -> None:
        if name in self.own:
            self.values[name] = value
        else:
            self.outside.assign(*self.home(name), value)


class Walker:
    def __init__(self, operations: Operations, names: Names, place: Place, line: int | None) -> None:
        """`line` is that of the captured code which led here, unless the loop is in that code itself."""
        self.operations, self.names, self.place, self.line = operations, names, place, line
        self.hidden: dict[str, Any] = {}  # the variables of comprehensions
        self.visits = self.depth = self.latest_line = 0

    def one_pass(self, loop: ast.For | ast.While, item: Any) -> None:
        if isinstance(loop, ast.For):
            self.assign(loop.target, item)
        elif not self.test(loop.test, True):
            raise UntraceableError
        if (ending := self.block(loop.body)) and not isinstance(ending.statement, ast.Continue):
            raise UntraceableError

    # Statements

    def block(self, body: Sequence[ast.stmt]) -> Exit | None:
        for node in body:
            if ending := self.statement(node):
                return ending
            self.operations.arrays.end_statement()
            if self.operations.arrays.nodes > LARGEST_GRAPH:
                self.operations.arrays.cut()
        return None

    def statement(self, node: ast.stmt) -> Exit | None:
        match node:
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.value(value, label_of(targets[0]))
                for target in targets:
                    self.assign(target, result)
            case ast.AugAssign():
                self.augmented(node)
            case ast.If(test, body, orelse):
                branches, holds = self.operations.branches, self.test(test, None if orelse else False)
                self.operations.may_turn |= self.operations.branches > branches and type(body[-1]) is not ast.Break
                return self.block(body if holds else orelse)
            case ast.Assert(test):
                if not self.test(test, True):
                    raise UntraceableError
            case ast.For():
                return self.inner_loop(node)
            case ast.Return(value):
                return Exit(node, value and self.value(value))
            case ast.Break() | ast.Continue():
                return Exit(node)
            case _:
                raise UntraceableError
        return None

    def inner_loop(self, node: ast.For) -> Exit | None:
        operations = self.operations
        items, branches = operations.items(self.value(node.iter)), operations.branches
        is_long = len(items) > FEW_PASSES
        for item in items:
            if is_long:
                operations.arrays.cut()
            self.assign(node.target, item)
            if (ending := self.block(node.body)) and not isinstance(ending.statement, ast.Continue):
                return None if isinstance(ending.statement, ast.Break) else ending
            if is_long and (operations.branches > branches or not operations.arrays.is_large()):
                raise UntraceableError
        if is_long:
            operations.arrays.cut()
        return self.block(node.orelse)

    def assign(self, target: ast.expr, value: Any, hidden: dict[str, Any] | None = None) -> None:
        match target:
            case ast.Name(name):
                self.names.set(_public(name), value) if hidden is None else hidden.update({name: value})
            case ast.Tuple(parts) | ast.List(parts):
                for part, item in zip(parts, self.operations.items(value), strict=True):
                    self.assign(part, item, hidden)
            case ast.Subscript(holder, key):
                self.store(target, self.value(holder), self.value(key), value)
            case ast.Attribute(holder, name):
                self.store(target, self.value(holder), name, value)
            case _:
                raise UntraceableError

    def store(self, target: ast.Subscript | ast.Attribute, holder: Any, key: Any, value: Any) -> None:
        operations = self.at(target, label_of(target))
        if isinstance(target, ast.Subscript):
            operations.store(holder, key, value)
        elif type(holder) is Outer and not issubclass(type(holder.thing), type | ModuleType | FunctionType):
            operations.outside.assign(holder, attribute, _public(key), value)
        else:
            raise UntraceableError

    def augmented(self, node: ast.AugAssign) -> None:
        target, function, label = node.target, IN_PLACE[type(node.op)], label_of(node.target)
        if isinstance(target, ast.Name):
            operands = self.names.get(_public(target.id)), self.value(node.value)
            self.names.set(target.id, self.at(node, label).call(function, operands, {}))
            return
        holder = self.value(target.value)
        key = self.value(target.slice) if isinstance(target, ast.Subscript) else _public(target.attr)
        operations = self.at(target)
        old = (
            operations.subscript(holder, key)
            if isinstance(target, ast.Subscript)
            else operations.attribute(holder, key)
        )
        operand = self.value(node.value)
        if type(old) is Late and type(old.example) is np.ndarray:  # Python will store it
            new = self.at(node, label).call(PLAIN_FORM[function], (old, operand), {})
            if (new.shape, new.dtype) != (old.example.shape, old.example.dtype) or not any(lates_in([key])):
                raise UntraceableError
        else:
            new = self.at(node, label).call(function, (old, operand), {})
        self.store(target, holder, key, new)

    # Expressions

    def at(self, node: ast.expr | ast.stmt, name: str | None = None) -> Operations:
        if not self.depth:
            self.latest_line = self.line or node.lineno
        self.operations.place = Site(self.latest_line, self.place._replace(line=node.lineno, name=name))
        return self.operations

    def value(self, node: ast.expr, name: str | None = None) -> Any:
        self.visits += 1
        if self.visits > MOST_NODES:
            raise UntraceableError
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(variable):
                return self.hidden[variable] if variable in self.hidden else self.names.get(_public(variable))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
                pair: tuple[Any, ...] = self.value(left), self.value(right)
                pair = temporaries.as_multiplied(pair) if isinstance(op, ast.Mult) else pair
                return self.at(node, name).call(OPERATORS[type(op)], pair, {})
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                return (self.value(left) is None) is isinstance(op, ast.Is)
            case ast.UnaryOp(ast.Not(), operand):
                return not self.test(operand, None)
            case ast.UnaryOp(op, operand):
                found = self.value(operand)
                return self.at(node, name).call(OPERATORS[type(op)], (found,), {})
            case ast.Subscript(holder, key):
                operands = self.value(holder), self.value(key)
                return self.at(node, name).subscript(*operands)
            case ast.Attribute(holder):
                return self.attribute(node, self.value(holder), name)
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.value(part) for part in (lower, upper, step)))
            case ast.Tuple(items):
                return tuple(self.values(items))
            case ast.List(items):
                return self.values(items)
            case ast.IfExp(test, body, orelse):
                return self.value(body if self.test(test, None) else orelse, name)
            case ast.ListComp(element, loops):
                return [*self.elements(element, loops)]
            case ast.Call():
                return self.call(node, name)
        raise UntraceableError

    def values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            found += (
                self.operations.items(self.value(node.value)) if isinstance(node, ast.Starred) else [self.value(node)]
            )
        return found

    def attribute(self, node: ast.Attribute, holder: Any, name: str | None) -> Any:
        operations = self.at(node, name)
        if type(holder) is Outer and type(found := class_attribute(type(holder.thing), node.attr)) is property:
            outside = operations.outside
            getter = outside.read(outside.read(holder, property_of, node.attr), getattr, "fget")
            if type(found.fget) is FunctionType:
                return self.enter(getter, (holder,), {})
        return operations.attribute(holder, _public(node.attr))

    def test(self, node: ast.expr, guess: bool | None) -> bool:
        """The way that a branch is taken to go. The script checks it."""
        match node:
            case ast.BoolOp(op, parts):
                return (all if isinstance(op, ast.And) else any)(self.test(part, guess) for part in parts)
            case ast.UnaryOp(ast.Not(), operand):
                return not self.test(operand, None if guess is None else not guess)
            case ast.Compare(left, ops, [_, _, *_] as others) if all(type(op) in OPERATORS for op in ops):
                before = self.value(left)
                for comparison, other in zip(ops, others, strict=True):
                    operands = before, (before := self.value(other))
                    if not self.operations.truth(
                        self.at(node).call(OPERATORS[type(comparison)], operands, {}), other, guess
                    ):
                        return False
                return True
        return self.operations.truth(self.value(node), node, guess)

    def elements(self, element: ast.expr, loops: Sequence[ast.comprehension]) -> Iterator[Any]:
        if not loops:
            yield self.value(element)
            return
        outer, items = self.hidden, self.operations.items(self.value(loops[0].iter))
        for item in items:
            self.hidden = dict(outer)
            self.assign(loops[0].target, item, self.hidden)
            if all(self.test(test, None) for test in loops[0].ifs):
                yield from self.elements(element, loops[1:])
        self.hidden = outer

    def call(self, node: ast.Call, name: str | None) -> Any:
        function = self.value(node.func)
        if function is sum and len(node.args) == 1 and isinstance(terms := node.args[0], ast.GeneratorExp):
            args: tuple[Any, ...] = ([*self.elements(terms.elt, terms.generators)],)
        else:
            args = tuple(self.values(node.args))
        kwargs = {_public(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        operations = self.at(node, name)
        outside = operations.outside
        if (
            type(function) is Outer
            and type(function.thing) is MethodType
            and type(function.thing.__func__) is FunctionType
        ):
            args = outside.read(function, getattr, "__self__"), *args
            function = outside.read(function, getattr, "__func__")
        if type(function) is Outer and type(function.thing) is FunctionType:
            return self.enter(function, args, kwargs)
        return operations.call(function, args, kwargs)

    def enter(self, function: Outer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outside = self.operations.outside
        code = outside.read(function, getattr, "__code__")
        if (
            self.depth > DEEPEST
            or sources.is_installed(function.thing)
            or isinstance(found := functions.definition_of(code), str)
        ):
            raise UntraceableError
        if code.co_flags & inspect.CO_VARKEYWORDS:
            raise UntraceableError
        arguments = _bound(outside, function, code, args, kwargs)
        source, tree = found.source, found.node
        outer = self.names, self.place, self.hidden
        self.names, self.hidden = Names(outside, function, arguments), {}
        self.place, self.depth = Place(source, 0, None, code.co_name), self.depth + 1
        ending = Exit(ast.Pass(), self.value(tree.body)) if isinstance(tree, ast.Lambda) else self.block(tree.body)
        (self.names, self.place, self.hidden), self.depth = outer, self.depth - 1
        return ending and ending.value


def _bound(
    outside: Outside, function: Outer, code: CodeType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    count = code.co_argcount
    positional, names = code.co_varnames[:count], code.co_varnames[: count + code.co_kwonlyargcount]
    bound = dict(zip(positional, args, strict=False))
    if code.co_flags & inspect.CO_VARARGS:
        bound[code.co_varnames[len(names)]] = args[count:]
    elif args[count:]:
        raise UntraceableError
    if not kwargs.keys() <= {*names[max(min(len(args), count), code.co_posonlyargcount) :]}:
        raise UntraceableError
    for index, name in enumerate(names):
        if name not in bound and name not in kwargs:
            field, key = ("__defaults__", index - count) if index < count else ("__kwdefaults__", name)
            bound[name] = outside.item(outside.present(outside.read(function, getattr, field) or ABSENT), key)
    return bound | kwargs


def _public(name: str | None) -> str:
    """A class changes its private names."""
    if name is None or name.startswith(PRIVATE) or (name.startswith("__") and not name.endswith("__")):
        raise UntraceableError
    return name
