"""Compiles the body of a cell for capture."""

from __future__ import annotations

import ast
import inspect
import sys
import types
from collections.abc import Callable, Coroutine, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

from nbtensor.capture.statements import Statements, is_plain_definition
from nbtensor.capture.syntax import compiled, finished, renamed

__tracebackhide__ = True

Suspended = Callable[[], AbstractContextManager[None]]


class Cell(NamedTuple):
    source: str
    preamble: CodeType | None  # the imports and definitions that it starts with
    body: CodeType
    result: CodeType | None  # the last expression, if the cell ends in one
    is_rewritten: bool
    work: ast.Module  # all that follows the preamble

    @property
    def codes(self) -> list[CodeType]:
        return [code for code in (self.preamble, self.body, self.result) if code]

    def named(self, filename: str) -> Cell:
        preamble, result = (code and renamed(code, filename) for code in (self.preamble, self.result))
        return self._replace(preamble=preamble, body=renamed(self.body, filename), result=result)

    def variables(self, namespace: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
        """The values of the names that it mentions."""
        return ((name, namespace.get(name)) for code in self.codes for name in code.co_names)

    @property
    def awaits(self) -> bool:
        return any(code.co_flags & inspect.CO_COROUTINE for code in self.codes)

    def run(self, global_names: dict[str, Any], local_names: dict[str, Any]) -> Any:
        self.run_preamble(global_names, local_names)
        return self.run_work(global_names, local_names)

    def run_preamble(self, global_names: dict[str, Any], local_names: dict[str, Any]) -> None:
        if self.preamble:
            exec(self.preamble, global_names, local_names)

    def run_work(self, global_names: dict[str, Any], local_names: dict[str, Any]) -> Any:
        exec(self.body, global_names, local_names)
        return self.result and eval(self.result, global_names, local_names)

    async def run_awaiting(
        self, global_names: dict[str, Any], local_names: dict[str, Any], suspended: Suspended
    ) -> Any:
        """Whenever the cell gives way to other tasks, it does so from inside `suspended`."""
        for code in self.codes:
            result = eval(code, global_names, local_names)
            if code.co_flags & inspect.CO_COROUTINE:
                result = await _stepped(result, suspended)
        return result


@types.coroutine
def _stepped(coroutine: Coroutine[Any, Any, Any], suspended: Suspended) -> Generator[Any, Any, Any]:
    resume: Callable[[], Any] = partial(coroutine.send, None)
    while True:
        try:
            awaited = resume()
        except StopIteration as stop:
            return stop.value
        try:
            with suspended():
                resume = partial(coroutine.send, (yield awaited))
        except BaseException as error:
            resume = partial(coroutine.throw, error)


def compile_cell(tree: ast.Module, source: str, filename: str, flags: int = 0) -> Cell:
    """Code that calls the hooks. A cell that is nested too deeply for that is compiled as it was written."""
    source, body, last = sys.intern(source), list(tree.body), None
    if body and isinstance(ending := body[-1], ast.Expr):
        body, last = body[:-1], ending.value
    rewriter = Statements(source)

    def code(part: ast.Module | ast.Expression) -> CodeType:
        return finished(compiled(part, filename, flags), filename, rewriter.constants)

    try:
        result = code(ast.Expression(rewriter.expression(last))) if last else None
        count = len([*takewhile(_only_defines, body)])
        preamble = code(ast.Module(rewriter.scope(body[:count]), [])) if count else None
        statements = rewriter.scope(body[count:]) + (rewriter.reaching(last) if last else [])
        return Cell(source, preamble, code(ast.Module(statements, [])), result, True, ast.Module(tree.body[count:], []))
    except (SyntaxError, RecursionError):
        pass  # a mistake of the user's is raised below, in terms of what they wrote
    result = code(ast.Expression(last)) if last else None
    return Cell(source, None, code(ast.Module(body, [])), result, is_rewritten=False, work=tree)


def _only_defines(node: ast.stmt) -> bool:
    is_import = isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", "") != "__future__"
    return is_import or (isinstance(node, ast.FunctionDef) and is_plain_definition(node))
