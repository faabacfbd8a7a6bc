"""A loop over a generator, as a loop of one pass that holds it.

Native code cannot go on with a generator that Python has begun. But before its first item, it can make another like it.
"""

from __future__ import annotations

import ast
import inspect
import itertools
import sys
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from nbtensor.capture.loops.written import Written
from nbtensor.capture.syntax import Literal, changed, placed
from nbtensor.loops import homes
from nbtensor.loops.definitions import Outcome

_HARMLESS = (
    map,
    filter,
    enumerate,
    zip,
    range,
    len,
    *(getattr(itertools, name) for name in ("chain", "pairwise", "accumulate", "islice")),
)


def can_be_repeated(header: ast.expr, scope: FunctionType) -> bool:
    """Whether it is a call that could be made twice, and nothing would tell."""
    return isinstance(header, ast.Call) and _is_harmless(header, scope)


def _is_harmless(node: ast.expr, scope: FunctionType) -> bool:
    match node:
        case ast.Call(ast.Attribute(holder, "iterrows" | "itertuples"), [], []):
            return type(_looked_up(holder, scope)) is getattr(sys.modules.get("pandas"), "DataFrame", None)
        case ast.Call(function, args, keywords):
            found = _looked_up(function, scope)
            is_lazy = any(found is each for each in _HARMLESS) or (
                type(found) is FunctionType and inspect.isgeneratorfunction(found)
            )
            return is_lazy and all(_is_harmless(each, scope) for each in (*args, *(word.value for word in keywords)))
        case ast.BinOp(left, _, right):
            return all(_is_number(each, scope) for each in (left, right))
    return isinstance(node, ast.Name | ast.Constant | ast.Lambda)


def _is_number(node: ast.expr, scope: FunctionType) -> bool:
    return isinstance(node, ast.Constant) or type(_looked_up(node, scope)) in (int, float)


def _looked_up(node: ast.expr, scope: FunctionType) -> Any:
    match node:
        case ast.Name(name):
            return homes.value_or_builtin(scope, name)
        case ast.Attribute(holder, name) if type(module := _looked_up(holder, scope)) is ModuleType:
            return vars(module).get(name)
    return None


@lru_cache(maxsize=256)
def whole(loop: Written) -> Written:
    node = loop.node
    ended = placed(ast.Return(placed(Literal(Outcome.ENDED), node)), node)
    body = [changed(node, orelse=[ended]), placed(ast.Break(), node)]
    once = changed(node, target=placed(ast.Tuple([], ast.Store()), node), body=body, orelse=[])
    return Written(loop.place, (*loop.position, 0), once)
