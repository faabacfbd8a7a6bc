"""Where a variable from outside a function lives in Python: in a cell, a module's dict or a class."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from nbtensor.loops.values.known import UNSET

NOTHING = UNSET.thing


class Home(NamedTuple):
    holder: Any
    name: str

    @property
    def key(self) -> Hashable:
        return id(self.holder) if type(self.holder) is CellType else (id(self.holder), self.name)

    def get(self) -> Any:
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.name, NOTHING)
        if type(self.holder) is not CellType:
            return self.holder.get(self.name, NOTHING)
        try:
            return self.holder.cell_contents
        except ValueError:
            return NOTHING

    def set(self, value: Any) -> None:
        if isinstance(self.holder, type):
            setattr(self.holder, self.name, value)
        elif type(self.holder) is not CellType:
            self.holder.pop(self.name, None) if value is NOTHING else self.holder.update({self.name: value})
        elif value is not NOTHING:
            self.holder.cell_contents = value
        else:
            with suppress(ValueError):
                del self.holder.cell_contents


def home_of(owner: Any, name: str) -> Home:
    """The owner is a function, a module or a class."""
    if isinstance(owner, type):
        return Home(next(base for base in owner.__mro__ if name in vars(base)), name)
    if type(owner) is ModuleType:
        return Home(vars(owner), name)
    free = owner.__code__.co_freevars
    return Home(owner.__closure__[free.index(name)] if name in free else owner.__globals__, name)


def own_value(owner: Any, name: str) -> Any:
    return home_of(owner, name).get()


def value_or_builtin(owner: Any, name: str) -> Any:
    home = home_of(owner, name)
    value = home.get()
    is_global = value is NOTHING and type(owner) is FunctionType and type(home.holder) is not CellType
    return owner.__builtins__.get(name, NOTHING) if is_global else value
