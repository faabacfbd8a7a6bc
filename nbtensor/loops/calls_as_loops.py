"""A call of a function, as a loop of one pass. Recursion is compiled in this way."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from nbtensor.capture import sources
from nbtensor.capture.loops.written import Written
from nbtensor.capture.places import Place
from nbtensor.capture.syntax import code_with_cells


@lru_cache(maxsize=256)
def loop_for(code: CodeType, count: int, keywords: tuple[str, ...]) -> Written:
    arguments = [*(f"given{n}" for n in range(count)), *(f"{name}=given{n}" for n, name in enumerate(keywords, count))]
    node = ast.parse(f"for turn in once: return function({', '.join(arguments)})").body[0]
    assert isinstance(node, ast.For)
    ast.increment_lineno(node, code.co_firstlineno - 1)
    place = Place(sources.source_of(code), code.co_firstlineno, ", ".join(arguments), code.co_name)
    return Written(place, (code.co_firstlineno, -1), node)


def is_call(loop: Written) -> bool:
    return loop.position[1] < 0


def scope_for(loop: Written, function: Any, inner: FunctionType, values: Sequence[Any]) -> FunctionType:
    cells = {"turn": CellType(), "function": CellType(function)}
    cells |= {f"given{number}": CellType(value) for number, value in enumerate(values)}
    code = _seeing(tuple(cells), inner.__code__.co_filename)
    return FunctionType(code, inner.__globals__, None, None, tuple(cells[name] for name in code.co_freevars))


@lru_cache(maxsize=256)
def _seeing(cells: tuple[str, ...], filename: str) -> CodeType:
    return code_with_cells(ast.parse(f"lambda: ({', '.join(cells)})").body[0], cells, filename, {})
