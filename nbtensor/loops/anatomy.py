"""What the compiler made of each line of a native loop, and of each loop inside it."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nbtensor.capture.loops import names
from nbtensor.loops.reports import Loop
from nbtensor.loops.translation.unit import LINES_OF_A_SOURCE

_VECTOR_WORK = re.compile(
    r"\s+(v?(add|sub|mul|div|sqrt|min|max|cmp\w*|fn?m\w+)p[sd]|v?p(add|sub|mul|min|max|cmp)\w+)\s|\bv\d+\.(2d|4s)\b"
)


class Line(NamedTuple):
    source: str
    number: int
    key: int  # what the version's listings call it
    kinds: dict[str, str]  # of the variables that it assigns
    checks: list[str]  # that the bounds of its values did not settle
    exits: list[tuple[str, int]]  # each reason, and how often


class Nest(NamedTuple):
    source: str
    number: int
    has_vectors: bool
    reason: str  # why not


def lines_of(loop: Loop) -> list[Line]:
    """Those that have native code or an exit: the loop's own source first."""
    version, exits = loop._version, defaultdict(list)
    sources = list(dict.fromkeys([*version.sources, *(source for source, _, _ in loop._exits)]))
    for (source, number, reason), count in loop._exits.items():
        exits[sources.index(source) * LINES_OF_A_SOURCE + number].append((reason, count))
    keys = {*exits, *version.kinds, *(key for _, key in version.lines if key)} - {0}
    return [
        Line(sources[at], number, key, version.kinds.get(key, {}), _checks(version.checks.get(key, ())), exits[key])
        for key in sorted(keys)
        for at, number in [divmod(key, LINES_OF_A_SOURCE)]
    ]


def _checks(nodes: Iterable[ast.AST | None]) -> list[str]:
    return list(dict.fromkeys(map(_check_of, nodes)))


def _check_of(node: ast.AST | None) -> str:
    match node:
        case None:
            return "for overflow, or a result that NumPy warns of"
        case ast.Assign([ast.Subscript() as target]) | ast.AugAssign(ast.Subscript() as target):
            return _check_of(target)
        case ast.Subscript():
            return f"that `{_short(node)}` exists"
    return f"that `{_short(node)}` raises nothing and keeps its type"


def _short(node: ast.AST) -> str:
    text = ast.unparse(node).partition("\n")[0].replace("`", "'")
    return text if len(text) <= 40 else f"{text[:40]}…"


def nests_of(loop: Loop) -> Iterator[Nest]:
    """It reads the assembly, since LLVM has the last word on vectors."""
    version = loop._version
    vectorised = {key for text, key in loop._linked("asm") if key and _VECTOR_WORK.search(text)}
    for definition in dict.fromkeys(point.definition for point in version.points):
        if definition.source not in version.sources:
            continue
        first = version.sources.index(definition.source) * LINES_OF_A_SOURCE
        inner = (node for node in names.in_scope(definition.body) if isinstance(node, ast.For | ast.While))
        for node in sorted([*filter(None, [definition.loop]), *inner], key=lambda node: node.lineno):
            inside = list(names.in_scope(node.body))
            keys = {first + each.lineno for each in inside if isinstance(each, ast.stmt)}
            is_outer = any(isinstance(each, ast.For | ast.While) for each in inside)
            has_checks = any(key in version.checks for key in keys)
            reason = "it holds other loops" if is_outer else _why_scalar(node, inside, has_checks)
            yield Nest(definition.source, node.lineno, not is_outer and bool(keys & vectorised), reason)


def _why_scalar(node: ast.stmt, inside: list[ast.AST], has_checks: bool) -> str:
    if isinstance(node, ast.While) or any(isinstance(each, ast.Break | ast.Return) for each in inside):
        return "its number of passes is not known when it begins"
    if has_checks:
        return "a check may end it at any pass"
    if any(isinstance(each, ast.Call) for each in inside):
        return "it makes calls, or a pass needs a result of the one before"
    return "a pass needs a result of the one before, or LLVM saw no gain"
