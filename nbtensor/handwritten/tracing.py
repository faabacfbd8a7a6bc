"""Whether a user's function can be traced while arrays are still unfilled."""

from __future__ import annotations

import builtins
import dis
import sys
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from nbtensor.capture.harmless import ATOMS

MOST_OBJECTS = 200
_INTROSPECTIVE = frozenset(("eval", "exec", "globals", "vars", "__import__"))
_PACKAGES = frozenset(("nbtensor", "numpy", "builtins", *sys.stdlib_module_names)) - {"sys"}


class Inert:
    """Tracing reads no array through one of these."""


def may_read_arrays(objects: Iterable[object]) -> bool:
    """Whether an array may be reached from them. Tracing runs plain Python, so then nothing may be pending."""
    stack, seen = list(objects), set[int]()
    while stack:
        item: Any = stack.pop()
        if id(item) in seen or type(item) in ATOMS or isinstance(item, Inert | np.dtype | np.ufunc | Enum):
            continue
        seen.add(id(item))
        if len(seen) > MOST_OBJECTS:
            return True
        if type(item) in (tuple, list, dict):
            stack += item.values() if type(item) is dict else item
        elif isinstance(item, ModuleType | FunctionType | BuiltinFunctionType | type) and _is_from_a_library(item):
            continue
        elif type(item) is FunctionType:
            names = _global_names(item.__code__)
            if not _INTROSPECTIVE.isdisjoint(names):
                return True
            stack += (item.__globals__.get(name, getattr(builtins, name, None)) for name in names)
            stack += item.__defaults__, item.__kwdefaults__
            for cell in item.__closure__ or ():
                with suppress(ValueError):  # it is empty
                    stack.append(cell.cell_contents)
        else:
            return True
    return False


def _is_from_a_library(item: Any) -> bool:
    return str(item.__name__ if isinstance(item, ModuleType) else item.__module__).partition(".")[0] in _PACKAGES


@lru_cache(1024)
def _global_names(code: CodeType) -> frozenset[str]:
    own = (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return frozenset(own).union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
