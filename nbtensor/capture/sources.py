"""Finds the text of the user's functions, in this process or in the one that sent them."""

from __future__ import annotations

import builtins
import gc
import linecache
import marshal
import sys
from collections.abc import Mapping
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from nbtensor.capture.libraries import is_users_file as is_users_file
from nbtensor.capture.syntax import nested_code, renamed

_IS_IMMUTABLE, _IS_HEAP_TYPE = 1 << 8, 1 << 9
_adopted: dict[bytes, str] = {}


def is_installed(function: FunctionType) -> bool:
    """Whether it belongs to Python or to a library, and so is not the user's own."""
    return not is_users_file(function.__code__.co_filename)


def is_users_module(module: ModuleType | None) -> bool:
    filename = getattr(module, "__file__", None)
    return is_users_file(filename) if filename else getattr(module, "__name__", "") == "__main__"


def is_users_class(cls: type) -> bool:
    if cls.__module__ == "builtins":  # as is that of a class from a namespace with no name
        return (
            bool(cls.__flags__ & _IS_HEAP_TYPE)
            and not cls.__flags__ & _IS_IMMUTABLE
            and not hasattr(builtins, cls.__name__)
        )
    return (
        cls.__module__ == "__main__"
        or cls.__module__ not in sys.modules
        or is_users_module(sys.modules[cls.__module__])
    )


def source_of(code: CodeType) -> str:
    """The text of the cell or file that holds the code, as it was when first asked for. Empty if there is none."""
    return _source_of(code, code.co_filename)


@lru_cache(maxsize=1024)
def _source_of(code: CodeType, filename: str) -> str:
    if _adopted and (source := _adopted.get(_key(code))):
        return sys.intern(source)
    if filename == "<string>" and sys.argv[:1] == ["-c"]:
        return sys.intern(sys.orig_argv[-len(sys.argv)])
    linecache.checkcache(filename)  # the module may have been edited and reloaded
    return sys.intern("".join(linecache.getlines(filename)))


def behind(function: object) -> dict[bytes, str]:
    """The texts of the user's functions that a call may enter, for another process to `adopt`."""
    texts: dict[bytes, str] = {}
    reached, seen = [function], set[int]()
    while reached:
        if id(item := reached.pop()) in seen:
            continue
        seen.add(id(item))
        if type(item) is FunctionType and not is_installed(item):
            codes = list(nested_code(item.__code__))
            texts |= dict.fromkeys(map(_key, codes), source_of(item.__code__))
            reached += (item.__globals__.get(name) for code in codes for name in code.co_names)
            reached += gc.get_referents(*item.__closure__ or (), item.__defaults__, item.__kwdefaults__)
        elif type(item) in (MethodType, partial, staticmethod, property):
            reached += gc.get_referents(item)
        elif type(item).__module__ == "__main__":
            reached += (type(item), *getattr(item, "__dict__", {}).values())
        elif isinstance(item, type) and item.__module__ == "__main__":
            reached += (*item.__bases__, *vars(item).values())
    return texts


def adopt(texts: Mapping[bytes, str]) -> None:
    _adopted.update(texts)


def _key(code: CodeType) -> bytes:
    """cloudpickle drops the file's name. Later versions of marshal's format depend on reference counts."""
    return marshal.dumps(_without_slices(renamed(code, "")), 2)


def _without_slices(constant: Any) -> Any:
    """From Python 3.14 a slice can be a constant, which that format cannot hold."""
    if type(constant) is CodeType:
        return constant.replace(co_consts=tuple(map(_without_slices, constant.co_consts)))
    if type(constant) is tuple:
        return tuple(map(_without_slices, constant))
    return repr(constant) if type(constant) is slice else constant
