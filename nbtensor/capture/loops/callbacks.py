"""Lets the loops of a function compile when it is a library or a class that calls it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from time import perf_counter
from types import FunctionType
from typing import Any

from nbtensor.capture import harmless
from nbtensor.capture.syntax import this_thread

__tracebackhide__ = True

# Each calls its first argument in this thread, and keeps it no longer.
_SOLVERS = {
    "scipy.optimize": {"minimize", "minimize_scalar", "least_squares", "curve_fit", "fsolve", "root", "brentq", "fmin"},
    "scipy.integrate": {"quad", "solve_ivp", "odeint"},
}
CACHED = type(functools.cache(abs))
_HEAVY = 0.0003  # seconds for a call, which hooks then hardly slow down


def called_by(function: Any, kwargs: dict[str, Any]) -> Any:
    """The key of `min` or `max`, or the function under a cache. Any other function stands for itself."""
    function = kwargs.get("key") if function is min or function is max else function
    return getattr(function, "__wrapped__", None) if type(function) is CACHED else function


def initialiser_of(cls: Any) -> FunctionType | None:
    """If calling the class comes to no more than calling that on a new instance."""
    found, is_plain = harmless.class_attribute(cls, "__init__"), cls.__new__ is object.__new__
    if type(found) is not FunctionType or "warn" in found.__code__.co_names:  # its warning would name `made`
        return None
    return found if is_plain and not hasattr(cls, "__del__") else None


def made(cls: type[object], initialiser: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (result := initialiser(instance := object.__new__(cls), *args, **kwargs)) is not None:
        raise TypeError(f"__init__() should return None, not {type(result).__name__!r}")
    return instance


def is_solver(function: FunctionType, kwargs: dict[str, Any]) -> bool:
    if function.__name__ not in _SOLVERS.get(str(function.__module__).rpartition("._")[0], ()):
        return False
    return "workers" not in kwargs and "workers" not in (kwargs.get("options") or ())  # who are sent the function


def watched(function: FunctionType, twin: FunctionType, unrecorded: Callable[..., Any]) -> Callable[..., Any]:
    """The function, until two calls in a row have been slow. From then on, its twin."""
    hooks, slow_calls = this_thread.hooks, 0

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal slow_calls
        if slow_calls >= 2 and this_thread.hooks is hooks:
            return unrecorded(functools.partial(twin, *args, **kwargs))
        began, result = perf_counter(), function(*args, **kwargs)
        slow_calls = slow_calls + 1 if perf_counter() - began > _HEAVY else 0
        return result

    return call
