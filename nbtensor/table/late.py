"""Functions of libraries that the user may never import. Each goes by a path until it is first called.

A path is a module and a name in it, as in "scipy.stats:rv_continuous.logpdf".
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any, Generic, TypeVar

import numpy as np

Item = TypeVar("Item")

_NAMED = frozenset((FunctionType, BuiltinFunctionType, MethodDescriptorType, np.ufunc, type(np.sum)))


class ByPath(Generic[Item]):
    def __init__(self) -> None:
        self._by_name: defaultdict[str, dict[str, Item]] = defaultdict(dict)

    def __setitem__(self, path: str, item: Item) -> None:
        self._by_name[path.replace(":", ".").rpartition(".")[2]][path] = item

    def __iter__(self) -> Iterator[str]:
        return (path for paths in self._by_name.values() for path in paths)

    def get(self, function: Any) -> Item | None:
        if type(function) in _NAMED and function.__name__ in self._by_name:
            for path, item in self._by_name[function.__name__].items():
                if found_at(path) is function:
                    return item
        return None


LATE = ByPath[Callable[[Any], object]]()  # each is given its function, and enters it


def found_at(path: str) -> Any:
    module, _, names = path.partition(":")
    return reduce(lambda holder, name: getattr(holder, name, None), names.split("."), sys.modules.get(module))
