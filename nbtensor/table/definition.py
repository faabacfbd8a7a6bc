"""Definitions say, as pure functions on values, what NumPy's functions compute.

    @defines(np.square)
    def square(x: Value) -> Value:
        return x * x

A parameter annotated `Value` (or `Sequence[Value]`) is an operand: an array, or a number that becomes a variable.
Any other is a setting, and arrives as it was given. NumPy itself is asked for the result's dtype, its axis order and
any error, and `out=` needs no code: see `recipe.py`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from nbtensor.table.late import LATE
from nbtensor.table.value import Value

Function = Callable[..., Any]
Decorated = TypeVar("Decorated", bound=Function)

TABLE: dict[int, Definition] = {}  # by the function's id, so that looking up a user's object runs none of its code


class Guarded(NamedTuple):
    """A result that stands only if `refused` is false throughout. Otherwise NumPy takes over."""

    result: Value
    refused: Value
    reason: str = ""  # why, if NumPy will not simply raise


class Definition:
    """`probe` stands in for the function on miniatures; with `asks_numpy` off, results are as built and in C order.

    `limits` says, for docs/coverage.md, what is left to NumPy.
    """

    def __init__(
        self,
        function: Function,
        build: Function,
        *,
        probe: Function | None = None,
        asks_numpy: bool = True,
        needs_arrays: bool = True,
        limits: str = "",
    ) -> None:
        self.function, self.build, self.signature = function, build, inspect.signature(build)
        self.probe, self.needs_arrays = (probe or function) if asks_numpy else None, needs_arrays
        self.section, self.limits = build.__module__, limits

    def register(self) -> None:
        TABLE[id(self.function)] = self


def defines(*functions: Function, **options: Any) -> Callable[[Decorated], Decorated]:
    """Enters the functions in the table. The options are those of `Definition`."""

    def register(build: Decorated) -> Decorated:
        for function in functions:
            Definition(function, build, **options).register()
        return build

    return register


def defines_late(path: str, **options: Any) -> Callable[[Decorated], Decorated]:
    """For a function whose module may not have been imported."""

    def register(build: Decorated) -> Decorated:
        LATE[path] = lambda function: Definition(function, build, **options).register()
        return build

    return register
