"""Enters the user's functions: finds the source, proves that it is what runs, and rewrites it."""

from __future__ import annotations

import ast
import inspect
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType

from nbtensor.capture.sources import source_of
from nbtensor.capture.statements import Statements
from nbtensor.capture.syntax import compiled_again, finished, nested_code, placed, renamed, this_thread

Definition = ast.FunctionDef | ast.Lambda

SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def entered(function: FunctionType) -> FunctionType | str:
    """A twin of the function that calls the hooks, or the reason why there is none."""
    original = function.__code__
    code = _rewritten_in_file(original, original.co_filename)
    return code if isinstance(code, str) else with_code(function, code)


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


@lru_cache(maxsize=1024)
def _rewritten_in_file(code: CodeType, filename: str) -> CodeType | str:
    """Code objects are equal whatever their file, and a cell that runs again may get a new file name."""
    if code.co_flags & SUSPENDS:
        return "it is a generator or a coroutine"
    rewritten = _rewritten(code, source_of(code))
    return rewritten if isinstance(rewritten, str) else renamed(rewritten, filename)


@lru_cache(maxsize=1024)
def _rewritten(code: CodeType, source: str) -> CodeType | str:
    if not source:
        return "its source cannot be found"
    try:
        return _rewrite(code, source) or "its source is not the code that runs"
    except (SyntaxError, RecursionError):
        return "its source cannot be rewritten"


def _rewrite(code: CodeType, source: str) -> CodeType | None:
    with warnings.catch_warnings(action="ignore"):
        module = ast.parse(source)
    matches = [match for statement in module.body for match in _definitions(code, statement, statement, None)]
    if not matches:
        return None
    statement, definition, owner = matches[-1]
    alone = ast.Module([statement], [])

    # The bytecode depends on the imports that were compiled with it, and IPython compiles statement by statement.
    def compiles_to_code(tree: ast.Module) -> bool:
        return code in nested_code(compiled_again(tree, code.co_filename, code.co_flags))

    if not (compiles_to_code(alone) or compiles_to_code(module)):
        return None
    rewriter = Statements(source, code.co_name, owner)
    if isinstance(definition, ast.Lambda):
        definition.body = _marked(rewriter, rewriter.expression(definition.body))
    else:
        definition.body = rewriter.function_body(definition.body)
    whole = finished(compiled_again(alone, code.co_filename, code.co_flags), code.co_filename, rewriter.constants)
    twin = next((inner for inner in nested_code(whole) if any(c is this_thread for c in inner.co_consts)), None)
    return twin if twin and twin.co_freevars == code.co_freevars else None


def _marked(rewriter: Statements, body: ast.expr) -> ast.expr:
    """A body that mentions the hooks even if it has no operation, which is how its code is found again."""
    return placed(ast.BoolOp(ast.And(), [rewriter.hook("is_listening", body), body]), body)


def _definitions(
    code: CodeType, statement: ast.stmt, node: ast.AST, owner: str | None
) -> Iterator[tuple[ast.stmt, Definition, str | None]]:
    """Where the code may be defined, outer before inner: the top-level statement, the node and the class around it."""
    if getattr(node, "end_lineno", code.co_firstlineno) < code.co_firstlineno:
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
