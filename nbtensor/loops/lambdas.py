"""Makes the Python function for a lambda that native code was passing along when it exited."""

from __future__ import annotations

import ast
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from nbtensor.capture.syntax import code_with_cells, placed


def made(node: ast.Lambda, captured: tuple[str, ...], owner: FunctionType, values: tuple[Any, ...]) -> FunctionType:
    cells = dict(zip(owner.__code__.co_freevars, owner.__closure__ or (), strict=True))
    cells |= dict(zip(captured, map(CellType, values), strict=True))
    code = _code(node, tuple(cells), owner.__code__.co_filename)
    return FunctionType(code, owner.__globals__, None, None, tuple(cells[name] for name in code.co_freevars))


@lru_cache(maxsize=256)
def _code(node: ast.Lambda, cells: tuple[str, ...], filename: str) -> CodeType:
    return code_with_cells(placed(ast.Expr(node), node), cells, filename, {})
