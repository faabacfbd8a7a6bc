"""Warns from a line of the user's whose frame may be gone by now, so that filters on modules and lines hold."""

from __future__ import annotations

import linecache
import sys
import warnings
from types import ModuleType
from typing import Any

from nbtensor.capture.places import Place


def warn(message: str, place: Place) -> None:
    files = (name for name, entry in reversed(list(linecache.cache.items())) if _is_text_of(entry, place.source))
    filename = next(files, f"<{place.function or 'cell'}>")
    modules = (vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType)
    names = next((names for names in modules if names.get("__file__") == filename), vars(sys.modules["__main__"]))
    registry = names.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, RuntimeWarning, filename, place.line, names.get("__name__", "__main__"), registry)


def _is_text_of(entry: tuple[Any, ...], source: str) -> bool:
    """An entry of `linecache` holds its lines third, unless they have not been read yet."""
    return len(entry) > 2 and 0 <= len(entry[2]) - source.count("\n") <= 1 and "".join(entry[2]).startswith(source)
