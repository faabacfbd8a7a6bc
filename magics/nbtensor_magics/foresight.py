"""Guesses how large a cell's work is, from its syntax and its variables, far quicker than it could be rewritten.

A wrong guess only loses time: a cell that looks small runs as written.
"""

from __future__ import annotations

import ast
import builtins
import math
import operator
import re
from collections.abc import Iterable, Mapping
from dis import opname
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture import sources

COMPILING = 1 << 24  # a kernel, as the elements that NumPy adds in that time
LEAST_SIZE = 1 << 18  # however long the code, as it may then need many kernels
FEW_PASSES = 2000

_CALL, _CALL_BY_NAME = 6, 48  # in additions: a function of NumPy's, and one that may be the user's
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow}
_ARITHMETIC |= {ast.Div: operator.truediv, ast.FloorDiv: operator.truediv, ast.LShift: lambda a, b: a * 2**b}
_READS = re.compile("load|read|from|open|fetch|memmap")  # what such a function gives may be of any size
_PAIRS = re.compile("outer|grid|newaxis|dist|kron|eye|identity")
_INERT = (ModuleType, BuiltinFunctionType, type, np.ufunc, type(np.sum), np.random.Generator, type(None), np.generic)
_UNKNOWN, _HUGE = math.inf, 1e30


class Guess(NamedTuple):
    size: float = 1.0  # its elements
    number: float = 1  # its magnitude, in case it is used as a length


_SMALL = Guess()


class Foresight:
    work = 0  # additions for each element, were each operation done once
    largest = passes = most_passes = 1.0  # `largest` counts an operation's elements in all of its passes

    def __init__(self, statements: Iterable[ast.stmt], variables: Mapping[str, Any]) -> None:
        self.variables, self.assigned = variables, dict[str, Guess]()
        self.of_all(statements)

    @property
    def least_size(self) -> int:
        """From which an operation should repay compiling in one run."""
        return max(COMPILING // max(self.work, 1), LEAST_SIZE)

    @property
    def is_small(self) -> bool:
        return not self.work or (self.largest <= self.least_size and self.most_passes <= FEW_PASSES)

    def of_all(self, nodes: Iterable[ast.AST]) -> Guess:
        size = number = 1.0
        for node in nodes:
            each = self.of(node)
            size, number = max(size, each.size), number * max(each.number, 1)
        return Guess(size, number)

    def of(self, node: ast.AST) -> Guess:
        match node:
            case ast.Name(name):
                return self.assigned.get(name) or self.of_value(self.variables.get(name))
            case ast.Constant(value):
                return Guess(1, _magnitude(value)) if isinstance(value, int | float) else _SMALL
            case ast.Attribute(holder, name):
                size = self.of(holder).size
                return Guess(size, size if name in ("shape", "size") else 1)
            case ast.Call():
                return self.note(self.of_call(node))
            case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right):
                self.work += 1
                (size, a), (other, b) = self.of(left), self.of(right)
                return self.note(Guess(max(size, other), _calculated(op, a, b) if size == other == 1 else 1))
            case ast.Assign(targets, value):
                return self.bind(targets, self.of(value))
            case ast.Subscript(holder, key):
                size, number = self.of(holder)
                adds_axis = isinstance(key, ast.Tuple) and any(map(_is_new_axis, key.elts))
                return Guess(max(size * size if adds_axis else size, self.of(key).size), number)
            case ast.For(target, items, body):
                return self.of_loops([(target, items)], [*body, *node.orelse])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                inner = (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.comprehension))
                return self.of_loops([(each.target, each.iter) for each in node.generators], inner)
            case ast.While():
                self.work, self.most_passes = self.work + 1, _UNKNOWN
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                self.assigned[name] = Guess(_UNKNOWN)
                return _SMALL
            case ast.ImportFrom(_, names):
                self.assigned |= {each.asname or each.name: Guess(_UNKNOWN) for each in names}
            case ast.Compare() | ast.UnaryOp():
                self.work += 1
                return self.note(self.of_all(ast.iter_child_nodes(node)))
        return self.of_all(ast.iter_child_nodes(node))

    def of_call(self, node: ast.Call) -> Guess:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if name in ("run_line_magic", "run_cell_magic", "system", "getoutput"):
            return _SMALL
        given, owner = self.of_all([*node.args, *node.keywords]), self.of(node.func)
        if isinstance(node.func, ast.Name) and hasattr(builtins, name) and name not in ("abs", "sum", "range"):
            return Guess(1, given.size) if name == "len" else given
        self.work += _CALL_BY_NAME if isinstance(node.func, ast.Name) and name != "range" else _CALL
        fractions = (self.of(each).number for each in node.args[2:] if name == "arange")
        size = max(owner.size, given.size, given.number / min(1, 1, *fractions))
        return Guess(_UNKNOWN if _READS.search(name) else size * size if _PAIRS.search(name) else size)

    def of_loops(self, loops: list[tuple[ast.expr, ast.expr]], body: Iterable[ast.AST]) -> Guess:
        outer, self.work = self.passes, self.work + 1
        for target, items in loops:
            size, number = self.of(items)
            is_count = isinstance(items, ast.Call) and getattr(items.func, "id", "") == "range"
            self.bind([target], Guess(1, size) if is_count else Guess(size, number))
            self.passes *= size
        self.most_passes = max(self.most_passes, self.passes)
        whole, self.passes = self.of_all(body).size * self.passes / outer, outer
        return Guess(whole if math.isfinite(outer) else _UNKNOWN)

    def bind(self, targets: list[ast.expr], guess: Guess) -> Guess:
        for target in targets:
            if isinstance(target, ast.Name):
                self.assigned[target.id] = guess
            elif isinstance(target, ast.Tuple | ast.List):
                self.bind(target.elts, guess)
        return _SMALL

    def note(self, guess: Guess) -> Guess:
        self.largest = max(self.largest, guess.size * self.passes)
        return guess

    def of_value(self, value: Any, depth: int = 2) -> Guess:
        """No code of the user's runs."""
        kind = type(value)
        if kind in (int, float):
            return Guess(1, _magnitude(value))
        if kind is np.ndarray or (kind.__name__ in ("DataFrame", "Series") and kind.__module__.startswith("pandas")):
            return Guess(float(value.size or 1))
        if issubclass(kind, _INERT) or kind is bool or (kind is FunctionType and sources.is_installed(value)):
            return Guess(_UNKNOWN) if issubclass(kind, type) and value.__module__ == "__main__" else _SMALL
        if kind in (str, bytes, range):
            return Guess(max(operator.length_hint(value[: 1 << 40]), 1) * 1.0)
        if kind in (list, tuple, dict, set) and depth:
            size, number = self.of_value(next(iter(value.values() if kind is dict else value), None), depth - 1)
            return Guess(float(len(value) or 1) * size, number ** min(len(value), 3) if kind is tuple else 1)
        if kind is FunctionType and depth and not value.__closure__ and _is_straight(code := value.__code__):
            seen = [*map(value.__globals__.get, code.co_names), *code.co_consts]
            return Guess(max(max(self.of_value(each, depth - 1)) for each in [None, *seen]))
        return Guess(_UNKNOWN)


def _calculated(op: ast.operator, a: float, b: float) -> float:
    try:
        return _magnitude(_ARITHMETIC.get(type(op), max)(float(a), float(b)))
    except OverflowError:
        return _HUGE


def _magnitude(number: float) -> float:
    return float(min(_HUGE, abs(number)) or 1)


def _is_new_axis(node: ast.expr) -> bool:
    return getattr(node, "value", 0) is None or getattr(node, "attr", "") == "newaxis"


def _is_straight(code: CodeType) -> bool:
    """Whether it has no loop, and makes nothing much larger than what it is given."""
    has_loop = any("BACKWARD" in opname[each] for each in set(code.co_code[::2]))
    words = " ".join(code.co_names)
    return not (has_loop or _READS.search(words) or _PAIRS.search(words) or code.co_name in code.co_names)
