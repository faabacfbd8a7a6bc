"""Builds the syntax that calls the hooks, and compiles it.

Rewritten code holds the hooks as a constant, so that no name of ours shows in `dir()` or `locals()`.
"""

from __future__ import annotations
import __future__

import ast
import copy
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any, TypeVar

from nbtensor.capture.places import Place

Node = TypeVar("Node", bound=ast.AST)

FUTURE_FLAGS = __future__.annotations.compiler_flag


class _ThisThread(threading.local):
    hooks: Any = None


this_thread = _ThisThread()


class Literal(ast.Constant):
    """Any object, in code that we write. It cannot be compiled until a `Builder` has made a constant of it."""

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)


class Builder:
    """The parts that the rewriters of expressions and of statements share."""

    def __init__(self, source: str, function: str | None = None, owner: str | None = None) -> None:
        self.source, self.function, self.owner = source, function, owner
        self.constants: dict[str, object] = {}
        self.stand_ins: dict[object, str] = {}

    def constant(self, value: object, at: ast.AST, key: object = None) -> ast.expr:
        """Any hashable object as a literal: a string holds its place until the code is compiled.

        The key tells apart objects that are equal.
        """
        stand_in = self.stand_ins.setdefault(key or value, f"\0nbtensor {len(self.stand_ins)}")
        self.constants[stand_in] = value
        return placed(ast.Constant(stand_in), at)

    def place(self, at: ast.expr | ast.stmt, name: str | None = None) -> ast.expr:
        return self.constant(Place(self.source, at.lineno, name, self.function), at)

    def hook(self, name: str, at: ast.AST, *args: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.expr:
        hooks = placed(ast.Attribute(self.constant(this_thread, at), "hooks", ast.Load()), at)
        return placed(ast.Call(placed(ast.Attribute(hooks, name, ast.Load()), at), list(args), keywords or []), at)

    def hook_statement(self, name: str, at: ast.AST, *args: ast.expr) -> ast.stmt:
        return placed(ast.Expr(self.hook(name, at, *args)), at)

    def attribute_name(self, node: ast.Attribute) -> ast.expr:
        """The name as a string, with the class's prefix on a private one."""
        name, owner = node.attr, (self.owner or "").lstrip("_")
        private = owner and name.startswith("__") and not name.endswith("__")
        return placed(ast.Constant(f"_{owner}{name}" if private else name), node)


def placed(node: Node, at: ast.AST) -> Node:
    """Gives a new node the position of the user's, so that tracebacks point at what they wrote."""
    return ast.copy_location(node, at)


def changed(node: Node, **fields: object) -> Node:
    """An altered copy. The original stays, because loops are also emitted as they were written."""
    node = copy.copy(node)
    vars(node).update(fields)
    return node


def replaced(node: Any, replacement: Callable[[Any], ast.AST | None]) -> Any:
    """A copy in which each node that has a replacement is replaced."""
    if isinstance(node, list):
        return [replaced(each, replacement) for each in node]
    if not isinstance(node, ast.AST) or not node._fields:
        return node
    return replacement(node) or changed(
        node, **{name: replaced(part, replacement) for name, part in ast.iter_fields(node)}
    )


def compiled(tree: ast.Module | ast.Expression, filename: str, flags: int = 0) -> CodeType:
    mode = "exec" if isinstance(tree, ast.Module) else "eval"
    code: CodeType = compile(
        tree, filename, mode, flags & (FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), dont_inherit=True
    )
    return code


def compiled_again(tree: ast.Module, filename: str, flags: int) -> CodeType:
    """Compiles source whose SyntaxWarnings the user has already seen."""
    with unheard():
        return compiled(tree, filename, flags)


@contextmanager
def unheard() -> Iterator[None]:
    """Drops warnings. Unlike `catch_warnings`, it does not make Python forget which ones it has shown."""
    filters: Any = warnings.filters
    filters.insert(0, ignoring := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters.remove(ignoring)


def finished(code: CodeType, filename: str, constants: Mapping[str, object]) -> CodeType:
    """The code under a file name, with the real constants in place of their stand-ins."""

    def real(value: object) -> object:
        if isinstance(value, CodeType):
            return finished(value, filename, constants)
        return constants.get(value, value) if type(value) is str else value

    return code.replace(co_filename=filename, co_consts=tuple(map(real, code.co_consts)))


def code_with_cells(
    definition: ast.stmt, cells: Sequence[str], filename: str, constants: Mapping[str, object]
) -> CodeType:
    """The code of a function or a lambda, as if it stood in a function with those variables."""
    args = ast.arguments([], [placed(ast.arg(name), definition) for name in cells], None, [], [], None, [])
    outer = placed(ast.FunctionDef("outer", args, [definition], [], None), definition)
    _, _, code, *_ = nested_code(finished(compiled_again(ast.Module([outer], []), filename, 0), filename, constants))
    return code


def renamed(code: CodeType, filename: str) -> CodeType:
    return code if code.co_filename == filename else finished(code, filename, {})


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code itself and then all that is defined in it, outer before inner."""
    yield code
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from nested_code(value)
