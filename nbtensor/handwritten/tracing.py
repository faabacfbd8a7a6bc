"""What tracing a user's function can depend on. It is plain Python, which no capture sees into."""

from __future__ import annotations

import builtins
import dis
import sys
from collections.abc import Hashable, Iterable
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.harmless import ATOMS

MOST_OBJECTS = 200
_STEADY_PACKAGES = frozenset(
    ("nbtensor", "numpy", "builtins", "math", "itertools", "functools", "operator", "_operator")
)
_PACKAGES = _STEADY_PACKAGES | sys.stdlib_module_names - {"sys"}
_INTROSPECTIVE = frozenset(("eval", "exec", "globals", "vars", "__import__"))
_UNSTEADY = frozenset(("print", "input", "open", "breakpoint", "random", "logger", "load", "loadtxt", "fromfile"))


class Inert:
    """It never changes, and leads to no array."""


class Reach(NamedTuple):
    holds_arrays: bool  # or may do; if so, nothing may be pending while the function is traced
    key: Hashable  # while this stays the same, so does the trace; None if that cannot be said


def reach_of(objects: Iterable[object]) -> Reach:
    stack, seen, key, is_steady = list(objects), dict[int, int](), list[object](), True
    while stack:
        item: Any = stack.pop()
        if type(item) in ATOMS:
            key.append(repr(item))
        elif isinstance(item, Inert | np.dtype | np.ufunc | Enum):
            key.append(item)
        elif id(item) in seen:
            key.append(seen[id(item)])
        elif (package := _package_of(item)) in _PACKAGES:
            key.append(item)
            is_steady &= package in _STEADY_PACKAGES and not getattr(item, "__name__", "").endswith("random")
        elif len(seen) == MOST_OBJECTS or (parts := _parts_of(item)) is None or len(parts) > MOST_OBJECTS:
            return Reach(holds_arrays=True, key=None)
        else:
            seen[id(item)] = len(seen)
            key.append((item.__code__ if type(item) is FunctionType else type(item), len(parts)))
            is_steady &= type(item) is not FunctionType or _UNSTEADY.isdisjoint(_names_in(item.__code__)[1])
            stack += parts
    return Reach(holds_arrays=False, key=tuple(key) if is_steady else None)


def _package_of(item: Any) -> str | None:
    if type(item) is BuiltinFunctionType and not isinstance(item.__self__, ModuleType | None):
        return None  # a method, which holds its object
    if type(item) is FunctionType:  # a library's wrapper may hold a function of the user's
        return None if hasattr(item, "__wrapped__") else str(item.__globals__.get("__name__")).partition(".")[0]
    if isinstance(item, ModuleType | BuiltinFunctionType | type):
        return str(item.__name__ if isinstance(item, ModuleType) else item.__module__).partition(".")[0]
    return None


def _parts_of(item: Any) -> list[object] | None:
    if type(item) in (tuple, list, dict):
        return [*item, *item.values()] if type(item) is dict else list(item)
    if type(item) is not FunctionType or not _INTROSPECTIVE.isdisjoint(names := _names_in(item.__code__)[0]):
        return None
    parts = [item.__globals__.get(name, getattr(builtins, name, None)) for name in names]
    for cell in item.__closure__ or ():
        with suppress(ValueError):  # it is empty
            parts.append(cell.cell_contents)
    return [*parts, item.__defaults__, item.__kwdefaults__, item.__dict__ or None]


@lru_cache(1024)
def _names_in(code: CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that it reads, and those together with its attributes."""
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    own = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    read = dict.fromkeys((*own, *(name for names, _ in inner for name in names)))
    return tuple(read), frozenset(code.co_names).union(*(names for _, names in inner))
