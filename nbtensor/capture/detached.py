"""Runs statements in a function of their own, which sees the outer variables of another function."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from types import CellType, CodeType, FunctionType

from nbtensor.capture.clock import rewriting
from nbtensor.capture.loops import comprehensions, names
from nbtensor.capture.statements import Statements
from nbtensor.capture.syntax import Literal, code_with_cells, placed, renamed, replaced


@rewriting()
def rewritten(
    name: str,
    source: str,
    parameters: Sequence[str],
    body: Sequence[ast.stmt],
    own: Iterable[str],
    cells: Sequence[str],
    docstring: str = "",
    *,
    has_hooks: bool = True,
    is_generator: bool = False,
) -> CodeType:
    """The variables that it assigns are its own if they are listed so, and else the other function's."""
    at, own, rewriter = body[0], {*own, *parameters}, Statements(source, None if name == "<module>" else name)
    outer = [each for each in names.assigned(body) if each not in own and not each.startswith(names.PRIVATE)]
    free = [each for each in cells if each not in own]
    kinds = (
        (ast.Nonlocal, [each for each in outer if each in free]),
        (ast.Global, [each for each in outer if each not in free]),
    )
    declarations: list[ast.stmt] = [placed(kind(declared), at) for kind, declared in kinds if declared]
    unreached = ast.Delete([placed(ast.Name(each, ast.Del()), at) for each in sorted(own)])  # makes them all local
    statements = [
        placed(ast.Expr(placed(ast.Constant(docstring), at)), at),
        *declarations,
        *(rewriter.function_body(body) if has_hooks else body),
        placed(ast.Return(None), at),
        *([placed(unreached, at)] if own else []),
        *([placed(ast.Expr(placed(ast.Yield(), at)), at)] if is_generator else []),
    ]
    args = ast.arguments([], [placed(ast.arg(each), at) for each in parameters], None, [], [], None, [])
    function = placed(ast.FunctionDef("<detached>", args, statements, [], None), at)
    whole = replaced(function, lambda node: rewriter.constant(node.value, node) if isinstance(node, Literal) else None)
    return code_with_cells(whole, free, "<detached>", rewriter.constants).replace(co_name=name, co_qualname=name)


def beside(other: FunctionType, code: CodeType, more: Mapping[str, CellType] | None = None) -> FunctionType:
    cells = {**cells_of(other), **(more or {})}
    closure = tuple(cells[name] for name in code.co_freevars)
    return FunctionType(_in_file(code, id(code), other.__code__.co_filename), other.__globals__, None, None, closure)


def cells_of(function: FunctionType) -> Mapping[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


@lru_cache(maxsize=1024)
def _in_file(code: CodeType, identity: int, filename: str) -> CodeType:
    return renamed(code, filename)


@lru_cache(maxsize=1024)
def comprehension(node: names.Comprehension, consumer: str, source: str, cells: tuple[str, ...]) -> CodeType:
    body, parameters = comprehensions.spelt_out(node, consumer), (comprehensions.ITEMS, comprehensions.EXTRA)
    return rewritten(comprehensions.name_of(node), source, parameters, body, names.assigned(body), cells)
