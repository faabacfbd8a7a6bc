"""Spells a comprehension out as the body of a function, so that its loops are recorded and compiled like any others."""

from __future__ import annotations

import ast
import sys
from functools import lru_cache, reduce
from typing import Any

from nbtensor.capture.loops.names import Comprehension, in_scope, needs_frame
from nbtensor.capture.syntax import Literal

ITEMS, EXTRA = ".items", ".extra"  # its parameters: the first iterable, and what else the consumer was given

# For each consumer, the code before the loops, in them and after them. TERM is the element, and KEY that of a dict.
_EXTREME = """
_is_found = False
--
_term = TERM
if not _is_found or _term {0} _result:
    _result = _term
    _is_found = True
--
return _result if _is_found else {1}
"""
_EXTREME_BY_KEY = """
_is_found = False
--
_term = TERM
_new = _extra(_term)
if not _is_found or _new {0} _score:
    _result = _term
    _score = _new
    _is_found = True
--
return _result if _is_found else {1}(())
"""
_REDUCED = """
_is_found = len(_extra) > 1
if len(_extra) > 1:
    _result = _extra[1]
--
_term = TERM
_result = _extra[0](_result, _term) if _is_found else _term
_is_found = True
--
return _result if _is_found else reduce(_extra[0], ())
"""
_SUM = "_result = _extra\n--\n_result = _result + TERM\n--\nreturn _result"
# From 3.12 on, `sum` carries the rounding error along for as long as the terms are Python's own floats and integers.
_COMPENSATED_SUM = f"""
_result = _extra
_error = 0.0
_is_plain = type(_result) is int or type(_result) is float
--
_term = TERM
if not _is_plain:
    _result = _result + _term
elif type(_result) is float and (type(_term) is float{" or type(_term) is int" * (sys.version_info >= (3, 14))}):
    _term = float(_term)
    _new = _result + _term
    _error += (_result - _new) + _term if abs(_result) >= abs(_term) else (_term - _new) + _result
    _result = _new
else:
    _is_plain = type(_term) is int or type(_term) is float or type(_term) is bool
    _result = (_result + _error if not _is_plain and _error and _error - _error == 0 else _result) + _term
--
return _result + _error if _is_plain and _error and _error - _error == 0 else _result
"""
_LIST = "_result = []\n--\n_result.append(TERM)\n--\nreturn _result"
_FORMS = {
    "list": _LIST,
    "tuple": _LIST.replace("return _result", "return tuple(_result)"),
    "set": "_result = set()\n--\n_result.add(TERM)\n--\nreturn _result",
    "dict": "_result = {}\n--\n_key = KEY\n_result[_key] = TERM\n--\nreturn _result",
    "sum": _SUM if sys.version_info < (3, 12) else _COMPENSATED_SUM,
    "any": "--\nif TERM:\n    return True\n--\nreturn False",
    "all": "--\nif not TERM:\n    return False\n--\nreturn True",
    "next": "--\nreturn TERM\n--\nreturn _extra",
    "reduce": _REDUCED,
    "extend": "--\n_extra.append(TERM)\n--\nreturn None",
    "min": _EXTREME.format("<", "min(())"),
    "max": _EXTREME.format(">", "max(())"),
    "min or default": _EXTREME.format("<", "_extra"),
    "max or default": _EXTREME.format(">", "_extra"),
    "min by key": _EXTREME_BY_KEY.format("<", "min"),
    "max by key": _EXTREME_BY_KEY.format(">", "max"),
}
_BUILTINS: dict[str, Any] = {
    each.__name__: each for each in (set, tuple, min, max, type, int, float, bool, abs, len, reduce)
}
CONSUMERS: dict[str, Any] = {each.__name__: each for each in (list, set, tuple, sum, any, all, min, max)}
_DISPLAYS = {ast.ListComp: "list", ast.SetComp: "set", ast.DictComp: "dict"}
_NAMES = {
    ast.ListComp: "<listcomp>",
    ast.SetComp: "<setcomp>",
    ast.DictComp: "<dictcomp>",
    ast.GeneratorExp: "<genexpr>",
}


def can_spell_out(node: Comprehension) -> bool:
    targets = (part for loop in node.generators for part in ast.walk(loop.target))
    is_simple = not any(isinstance(part, ast.Attribute | ast.Subscript) for part in targets)
    return (
        is_simple and not needs_frame([node]) and not any(isinstance(part, ast.NamedExpr) for part in in_scope([node]))
    )


def name_of(node: Comprehension) -> str:
    return _NAMES[type(node)]


@lru_cache(maxsize=1024)
def spelt_out(node: Comprehension, consumer: str = "") -> list[ast.stmt]:
    key, term = (node.key, node.value) if isinstance(node, ast.DictComp) else (node.elt, node.elt)
    filler = _Filler(node, {"KEY": key, "TERM": term})
    before, body, after = (
        filler.visit(ast.parse(text)).body for text in _FORMS[consumer or _DISPLAYS[type(node)]].split("--\n")
    )
    for loop in reversed(node.generators):
        for test in reversed(loop.ifs):
            body = [ast.copy_location(ast.If(test, body, []), test)]
        items = ast.copy_location(ast.Name(ITEMS, ast.Load()), loop.iter) if loop is node.generators[0] else loop.iter
        body = [ast.copy_location(ast.For(loop.target, items, body, []), loop.target)]
    return [*before, *body, *after]


class _Filler(ast.NodeTransformer):
    def __init__(self, at: ast.AST, parts: dict[str, ast.expr]) -> None:
        self.at, self.parts = at, parts

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name) and node.id in self.parts:
            return self.parts[node.id]
        if isinstance(node, ast.Name):
            node = Literal(_BUILTINS[node.id]) if node.id in _BUILTINS else ast.Name(f".{node.id[1:]}", node.ctx)
        return ast.copy_location(self.generic_visit(node), self.at)
