"""Turns the text of a cell into code for capture, by the steps that IPython itself would take."""

from __future__ import annotations

import ast
from functools import lru_cache
from typing import Any

from nbtensor.capture.cell import Cell, compile_cell
from nbtensor_magics.awaiting import Awaiting

__tracebackhide__ = True


def cell_of(shell: Any, body: str, header: str | None) -> Cell:
    """The code for a magic's body. `header` is the magic's own line, if the body starts on the next."""
    # The transformers of the shell may change, and may answer differently each time, so only ours are remembered.
    is_plain = not shell.ast_transformers and all(type(each) is Awaiting for each in shell.input_transformers_post)
    source = (_remembered_source if is_plain else _source)(shell, body, header)
    # The body needs a file name of its own: the one for the raw cell belongs to the call of the magic.
    filename = shell.compile.cache(source, _cell_number(shell), raw_code=f"{source}\n# uop")
    if is_plain and (cell := _recent.get((source, flags_of(shell)))):
        return cell.named(filename)
    cell = _compiled(shell, source, filename)
    if len(_recent) >= REMEMBERED:
        del _recent[next(iter(_recent))]
    _recent[source, flags_of(shell)] = cell
    return cell


REMEMBERED = 128
_recent: dict[tuple[str, int], Cell] = {}


def _source(shell: Any, body: str, header: str | None) -> str:
    """Python text whose lines are numbered as the editor numbers them."""
    blank_lines = body[: len(body) - len(body.lstrip())].count("\n")  # IPython drops these
    return ("" if header is None else f"# {header}\n") + "\n" * blank_lines + str(shell.transform_cell(body))


_remembered_source = lru_cache(REMEMBERED)(_source)


def _cell_number(shell: Any) -> int:
    """IPython's own count may or may not have moved on to the next cell."""
    result = shell.displayhook.exec_result
    return int(getattr(result, "execution_count", None) or shell.execution_count)


def _compiled(shell: Any, source: str, filename: str) -> Cell:
    tree: ast.Module = shell.compile.ast_parse(source, filename)
    is_silenced = _ends_in_semicolon(source, tree)
    tree = shell.transform_ast(tree)
    if is_silenced:
        tree.body.append(ast.Pass(lineno=1, col_offset=0))
    return compile_cell(tree, source, filename, flags_of(shell))


def _ends_in_semicolon(source: str, tree: ast.Module) -> bool:
    """Which asks for the last value not to be shown."""
    if not tree.body:
        return False
    last = tree.body[-1]
    return source.encode().splitlines()[(last.end_lineno or 1) - 1][last.end_col_offset :].lstrip().startswith(b";")


def flags_of(shell: Any) -> int:
    return int(shell.compile.flags | (ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if shell.autoawait else 0))
