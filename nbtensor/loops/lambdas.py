"""Makes the Python function for a lambda or an inner function that native code was passing along when it exited."""

from __future__ import annotations

import ast
import inspect
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from nbtensor.capture.detached import cells_of
from nbtensor.capture.syntax import code_with_cells, placed


def made(
    node: ast.Lambda | ast.FunctionDef, captured: tuple[str, ...], owner: FunctionType, values: tuple[Any, ...]
) -> FunctionType:
    itself = {node.name: CellType()} if isinstance(node, ast.FunctionDef) else {}
    held = (value if type(value) is CellType else CellType(value) for value in values)
    cells, defaults = {**cells_of(owner), **dict(zip(captured, held, strict=False)), **itself}, values[len(captured) :]
    code = _code(node, tuple(cells), owner.__code__.co_filename, owner.__qualname__)
    function = FunctionType(
        code, owner.__globals__, None, defaults or None, tuple(cells[name] for name in code.co_freevars)
    )
    for cell in itself.values():
        cell.cell_contents = function
    return function


@lru_cache(maxsize=256)
def _code(node: ast.Lambda | ast.FunctionDef, cells: tuple[str, ...], filename: str, owner_name: str) -> CodeType:
    code = code_with_cells(placed(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node, cells, filename, {})
    if owner_name == "<lambda>" and not code.co_freevars:  # as the cell itself would have made it
        return code.replace(co_qualname=code.co_name, co_flags=code.co_flags & ~inspect.CO_NESTED)
    return code.replace(co_qualname=f"{owner_name.removesuffix('.<locals>.<lambda>')}.<locals>.{code.co_name}")
