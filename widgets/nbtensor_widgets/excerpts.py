"""Which of a run's source a view may show. A view gets shared, and the rest of a file may hold anything."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Collection

from nbtensor.runs.run import Run


def showable(run: Run, working: Collection[int]) -> dict[int, str]:
    """Lines by number: all of a cell, or of a file just the functions and statements that hold the working lines."""
    lines = run._source.rstrip().split("\n")
    if run._origin == "cell":
        return dict(enumerate(lines, 1))
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(run._source)))
    except (SyntaxError, ValueError, RecursionError):
        return {}
    kinds = (ast.stmt,) if run._origin == "script" else (ast.FunctionDef, ast.Lambda)
    pieces = [node for node in nodes if isinstance(node, ast.stmt | ast.Lambda) and isinstance(node, kinds)]
    shown: dict[int, str] = {}
    for line in working:
        around = [node for node in pieces if _first_line(node) <= line <= (node.end_lineno or 0)]  # outer before inner
        # A lambda that is all that ran may lie in a function that did not.
        functions = [node for node in around if isinstance(node, ast.FunctionDef | ast.Lambda)]
        for number, text in _text_of((functions or around)[-1], lines).items() if around else ():
            shown[number] = max(text, shown.get(number, ""), key=len)
    return shown


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _text_of(node: ast.stmt | ast.expr, lines: list[str]) -> dict[int, str]:
    """Less any other code that shares its first or last line. Columns count bytes."""
    own = {number: lines[number - 1].encode() for number in range(node.lineno, (node.end_lineno or 0) + 1)}
    own[max(own)] = own[max(own)][: node.end_col_offset]
    if own[node.lineno][: node.col_offset].strip():
        own[node.lineno] = own[node.lineno][node.col_offset :]
    return {number: text.decode() for number, text in own.items()}
