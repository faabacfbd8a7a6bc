"""Parameters such as `axis`, whose values rules must know. A function is compiled for each value that they take."""

from __future__ import annotations

import ast
from functools import lru_cache

from nbtensor.capture.loops import names
from nbtensor.loops.definitions import Definition
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import Fixed, Number, Origin, literal

_KEYWORDS = ("axis", "keepdims", "ord", "ddof")
_LARGEST = 4


@lru_cache(maxsize=1024)
def names_in(definition: Definition) -> frozenset[str]:
    calls = [node for statement in definition.body for node in ast.walk(statement) if isinstance(node, ast.Call)]
    by_keyword = (each.value for call in calls for each in call.keywords if each.arg in _KEYWORDS)
    by_position = (each for call in calls if isinstance(call.func, ast.Attribute) for each in call.args)
    return frozenset(
        [each.id for each in by_keyword if isinstance(each, ast.Name)]
        + [each.id for each in by_position if isinstance(each, ast.Name) and each.id in _KEYWORDS]
    )


@lru_cache(maxsize=1024)
def counts_in(definition: Definition) -> frozenset[str]:
    """The variables that it counts up to. One that is the length of a tiny array is fixed, as that length is."""
    calls = (node for node in names.in_scope(definition.body) if isinstance(node, ast.Call))
    ranges = (call.args for call in calls if getattr(call.func, "id", "") == "range")
    return frozenset(names.mentioned(arg for args in ranges for arg in args))


def fixed(value: Value) -> Value:
    if isinstance(value, Number) and value.origin is Origin.PYTHON and is_small(value.literal):
        return Fixed(value.dtype, value.origin, value.components, thing=value.literal)
    return value


def is_small(thing: object) -> bool:
    return type(thing) in (int, bool) and abs(thing) <= _LARGEST  # type: ignore[arg-type]


def kind_of(thing: int) -> Value:
    return Fixed((value := literal(thing)).dtype, value.origin, value.components, thing=thing)
