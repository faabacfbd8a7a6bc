"""`with np.errstate(...)`, as `try` and `finally`. Python really enters it, so it holds for all that Python is left."""

from __future__ import annotations

import ast
from contextvars import ContextVar
from typing import Any

from nbtensor.capture.loops.names import PRIVATE
from nbtensor.capture.syntax import Literal, changed, placed

__tracebackhide__ = True


class Hushed(ast.Try):
    """Its body runs with some warnings off."""

    ignored: frozenset[str | None]  # the keywords of `errstate`, each of which can only be "ignore" in native code


# The one around the code under way. A function is compiled apart for each, since it has other warnings to mute.
hushed_by: ContextVar[Hushed | None] = ContextVar("hushed by", default=None)


def entered(make: Any, /, **actions: Any) -> Any:
    (state := make(**actions)).__enter__()
    return state


def left(state: Any) -> None:
    state.__exit__(None, None, None)


def spelt_out(node: ast.With, call: ast.Call) -> list[ast.stmt]:
    def name(stem: str, context: ast.expr_context) -> ast.Name:
        return placed(ast.Name(f"{PRIVATE}{stem} {node.lineno}", context), node)

    def calling(function: Any, argument: ast.expr, keywords: list[ast.keyword]) -> ast.Call:
        return changed(call, func=placed(Literal(function), call), args=[argument], keywords=keywords)

    body, after = node.body, []
    if isinstance(last := body[-1], ast.Return) and last.value:
        body = [*body[:-1], placed(ast.Assign([name("result", ast.Store())], last.value), last)]
        after = [changed(last, value=name("result", ast.Load()))]
    opening = placed(ast.Assign([name("state", ast.Store())], calling(entered, call.func, call.keywords)), node)
    closing = placed(ast.Expr(calling(left, name("state", ast.Load()), [])), node)
    hushed = placed(Hushed(body, [], [], [closing]), node)
    hushed.ignored = frozenset(each.arg for each in call.keywords)
    return [opening, hushed, *after]


def is_ignored(fault: str) -> bool:
    """In the code under way."""
    return bool((node := hushed_by.get()) and not node.ignored.isdisjoint((fault, "all")))
