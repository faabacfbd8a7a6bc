"""Enters the user's functions: finds the source, proves that it is what runs, and rewrites it."""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

from nbtensor.capture.clock import rewriting
from nbtensor.capture.libraries import OWN_FOLDER
from nbtensor.capture.sources import source_of
from nbtensor.capture.statements import Statements
from nbtensor.capture.syntax import (
    FUTURE_FLAGS,
    changed,
    compiled_again,
    finished,
    nested_code,
    placed,
    renamed,
    replaced,
    this_thread,
    unheard,
)

Definition = ast.FunctionDef | ast.Lambda

SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_CANNOT_REWRITE, _IS_NOT_THE_CODE = "its source cannot be rewritten", "its source is not the code that runs"


def entered(function: FunctionType) -> FunctionType | str:
    """A twin of the function that calls the hooks, or the reason why there is none."""
    original = function.__code__
    code = _rewritten_in_file(original, original.co_filename)
    return code if isinstance(code, str) else with_code(function, code)


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


class Found(NamedTuple):
    node: Definition
    source: str
    statement: ast.stmt  # the one at the top level that holds it
    owner: str | None  # the class around it


def definition_of(code: CodeType) -> Found | str:
    """The syntax that the code was compiled from, or the reason why it is not known."""
    return "it is a generator or a coroutine" if code.co_flags & SUSPENDS else source_found(code)


def source_found(code: CodeType) -> Found | str:
    return _found(code, source_of(code))


@lru_cache(maxsize=1024)
def has_loop(code: CodeType) -> bool:
    return any(
        is_recursive(inner) or any("BACKWARD" in each.opname for each in dis.get_instructions(inner))
        for inner in nested_code(code)
    )


def is_recursive(code: CodeType) -> bool:
    return code.co_name in code.co_names or code.co_name in code.co_freevars


@lru_cache(maxsize=1024)
@rewriting()
def _rewritten_in_file(code: CodeType, filename: str) -> CodeType | str:
    """Code objects are equal whatever their file, and a cell that runs again may get a new file name."""
    found = definition_of(code)
    rewritten = found if isinstance(found, str) else _rewritten(code, found)
    return rewritten if isinstance(rewritten, str) else renamed(rewritten, filename)


@lru_cache(maxsize=1024)
def _found(code: CodeType, source: str) -> Found | str:
    if not source:
        return "its source cannot be found"
    try:
        module = _parsed(source)
        matches = [match for statement in module.body for match in _definitions(code, statement, statement, None)]
        for statement, node, owner in matches[-1:]:
            # Bytecode depends on the imports compiled with it, and IPython compiles statement by statement.
            statement = _narrowed(statement, node)
            trees = (ast.Module([statement], []), module)
            compiled = (_compiled(tree, code.co_filename, code.co_flags & FUTURE_FLAGS) for tree in trees)
            # Our own bytecode may have been cached by another release of this Python.
            if code.co_filename.startswith(OWN_FOLDER) or any(code in each for each in compiled):
                return Found(node, source, statement, owner)
    except (SyntaxError, RecursionError):
        return _CANNOT_REWRITE
    return _IS_NOT_THE_CODE


@lru_cache(maxsize=16)
def _parsed(source: str) -> ast.Module:
    with unheard():
        return ast.parse(source)


@lru_cache(maxsize=64)
def _compiled(tree: ast.Module, filename: str, flags: int) -> list[CodeType]:
    return list(nested_code(compiled_again(tree, filename, flags)))


def _narrowed(statement: ast.stmt, node: Definition) -> ast.stmt:
    """A class without its other methods, so that entering one costs no more than that one's length."""
    if not isinstance(statement, ast.ClassDef) or node not in statement.body:
        return statement
    return changed(statement, body=[node])


@lru_cache(maxsize=1024)
def _rewritten(code: CodeType, found: Found) -> CodeType | str:
    rewriter, node = Statements(found.source, code.co_name, found.owner), found.node
    try:
        body = (
            _marked(rewriter, rewriter.expression(node.body))
            if isinstance(node, ast.Lambda)
            else rewriter.function_body(node.body)
        )
        statement = replaced(found.statement, {node: changed(node, body=body)}.get)
        whole = compiled_again(ast.Module([statement], []), code.co_filename, code.co_flags)
    except (SyntaxError, RecursionError):
        return _CANNOT_REWRITE
    codes = nested_code(finished(whole, code.co_filename, rewriter.constants))
    twin = next((inner for inner in codes if any(c is this_thread for c in inner.co_consts)), None)
    return twin if twin and twin.co_freevars == code.co_freevars else _IS_NOT_THE_CODE


def _marked(rewriter: Statements, body: ast.expr) -> ast.expr:
    """A body that mentions the hooks even if it has no operation, which is how its code is found again."""
    return placed(ast.BoolOp(ast.And(), [rewriter.hook("is_listening", body), body]), body)


def _definitions(
    code: CodeType, statement: ast.stmt, node: ast.AST, owner: str | None
) -> Iterator[tuple[ast.stmt, Definition, str | None]]:
    """Where the code may be defined, outer before inner: the top-level statement, the node and the class around it."""
    lines = [getattr(each, "lineno", 0) for each in (node, *getattr(node, "decorator_list", ()))]
    if not min(lines) <= code.co_firstlineno <= getattr(node, "end_lineno", code.co_firstlineno):
        return
    if isinstance(node, Definition) and _fits(node, code):
        yield statement, node, owner
    for child in ast.iter_child_nodes(node):
        yield from _definitions(code, statement, child, node.name if isinstance(node, ast.ClassDef) else owner)


def _fits(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min(part.lineno for part in node.decorator_list) if node.decorator_list else node.lineno
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    if ("<lambda>", node.lineno) != (code.co_name, code.co_firstlineno):
        return False
    # Lambdas may share a line. This one's body must hold all of the code's instructions.
    body = node.body
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c is not None and d]
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    inside = [span for span in spans if span != ((node.lineno, node.col_offset), end)]
    return bool(inside) and all(start <= first and last <= end for first, last in inside)
