"""Makes the objects of a copy, from what `copying.py` has kept of them."""

from __future__ import annotations

import builtins
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import repeat
from types import ModuleType
from typing import Any

import numpy as np

from nbtensor.loops import caches, snapshots


def silence(*args: Any, **kwargs: Any) -> None:
    """Stands for `print`."""


@cache
def stopped_clock(clock: Callable[[], Any]) -> Callable[[], Any]:
    """So that native code and Python read the same time."""
    return repeat(clock()).__next__


def progress_bar(cls: type) -> Any:
    made: Any = object.__new__(cls)
    methods = (name for name in dir(cls) if name.startswith(("update", "set_", "refresh", "write")))
    vars(made).update(dict.fromkeys(methods, silence), disable=True)
    return made


def namespace() -> dict[str, Any]:
    """The last of its built-in names is for the code that `namedtuple` writes."""
    return {"__builtins__": vars(builtins) | {"print": silence, "_tuple_new": tuple.__new__}}


def fill_namespace(made: dict[str, Any], state: tuple[Mapping[str, Any], Sequence[ModuleType]]) -> None:
    """An import gives the module's copy too."""
    modules = {each.__name__: each for each in state[1]}
    made["__builtins__"]["__import__"] = lambda name, *more: modules.get(name) or __import__(name, *more)
    made.update((sys.intern(name), value) for name, value in state[0].items())


def module(name: str) -> ModuleType:
    """It has the numbers, which native code need not read."""
    made, attributes = ModuleType(name), list(getattr(sys.modules.get(name), "__dict__", {}).items())
    vars(made).update(each for each in attributes if type(each[1]) in (int, float, complex))
    return made


def fill(made: Any, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(made, name, value)


def instance(cls: type) -> Any:
    return object.__new__(cls)


def fill_instance(made: Any, fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        object.__setattr__(made, name, value)


def fill_cache(made: Any, results: Mapping[Any, Any]) -> None:
    caches.results_of(made).update(results)


def named_tuple(cls: Any, items: Sequence[Any]) -> Any:
    return tuple.__new__(cls, items)


def generator(cls: type, state: Any) -> Any:
    made = cls(0) if cls is random.Random else cls(getattr(np.random, state["bit_generator"])(0))
    snapshots.set_state(made, state)
    return made


def iterator(maker: Any, *pieces: Any) -> Any:
    return iter(maker(*pieces))


def view(memory: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writable: bool) -> Any:
    made = np.ndarray(shape, dtype, memory.reshape(-1, order="A").view(np.uint8), offset, strides)
    made.flags.writeable = is_writable
    return made
