"""Nested lists, tuples and dicts, whose leaves are what is differentiated."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any


def mapped(change: Callable[[Any], Any], tree: Any, *, strictly: bool = False) -> Any:
    """The tree with each leaf changed. Any other container is a leaf, or `strictly` an error."""
    kind: Any = type(tree)
    if kind in (dict, OrderedDict, defaultdict):
        changed = tree.copy()
        changed.update({key: mapped(change, member, strictly=strictly) for key, member in tree.items()})
        return changed
    if kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return getattr(kind, "_make", kind)([mapped(change, member, strictly=strictly) for member in tree])
    if strictly and (issubclass(kind, dict | list | tuple) or is_dataclass(kind)):
        raise TypeError(f"a {kind.__name__} cannot be taken apart. Use a plain list, tuple or dict, or a named tuple.")
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found
