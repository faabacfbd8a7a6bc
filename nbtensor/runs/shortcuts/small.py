"""Calls a `jit` function as it is, when a call on arrays no smaller left all its work to NumPy."""

from __future__ import annotations

import dis
import operator
from collections.abc import Hashable
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.harmless import NUMBERS
from nbtensor.runs.run import Run

MOST_IN_A_ROW = 32  # then one is captured, as a float or an element may decide a size
_MODULES = frozenset(("numpy", "math", "operator", "scipy", "scipy.special"))
_WITHOUT_SIZE = frozenset((type(None), np.random.Generator))


class Sizes(NamedTuple):
    """Of all that a call can read."""

    kinds: list[Hashable]
    amounts: list[int]  # the lengths of arrays, and integers
    is_straight: bool  # it has no branch, behind which work could hide


class SmallCalls:
    largest: Sizes | None = None
    run: Run | None = None  # of that call
    in_a_row = 0

    def is_small(self, sizes: Sizes | None) -> bool:
        known, self.in_a_row = self.largest, (self.in_a_row + 1) % MOST_IN_A_ROW
        if sizes is None or known is None or not self.in_a_row:
            return False
        return sizes.kinds == known.kinds and all(map(operator.le, sizes.amounts, known.amounts))

    def note(self, sizes: Sizes | None, run: Run) -> None:
        known = self.largest
        has_own_work = bool(run._parts or run._fused_for_dask or run._ledger.native or run._fallbacks)
        if sizes is None or has_own_work or not (sizes.is_straight or (run._small_operations and not run._routines)):
            self.largest = None
        elif known is None or known.kinds != sizes.kinds or any(map(operator.gt, sizes.amounts, known.amounts)):
            self.largest, self.run = sizes, run


def sizes_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sizes | None:
    """None unless it has no loop, and reads only arrays, numbers, generators and NumPy."""
    if type(function) is not FunctionType or function.__closure__ or (names := _globals_of(function.__code__)) is None:
        return None
    kinds: list[Any] = [function.__code__, *kwargs]
    amounts: list[int] = []
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    values: tuple[Any, ...] = (*args, *kwargs.values(), *defaults, *map(function.__globals__.get, names))
    for value in values:
        kinds.append(kind := type(value))
        if kind is np.ndarray:
            kinds += value.ndim, value.dtype
            amounts += value.shape
        elif kind in NUMBERS:
            amounts += [abs(int(value))] if issubclass(kind, int | np.integer) else ()
        elif kind not in _WITHOUT_SIZE and not (kind is ModuleType and value.__name__ in _MODULES):
            return None
    return Sizes(kinds, amounts, _is_straight(function.__code__))


@lru_cache(1024)
def _globals_of(code: CodeType) -> tuple[str, ...] | None:
    instructions = [*dis.get_instructions(code)]
    if any("BACKWARD" in each.opname or each.opname in ("MAKE_FUNCTION", "IMPORT_NAME") for each in instructions):
        return None
    return tuple(dict.fromkeys(each.argval for each in instructions if each.opname == "LOAD_GLOBAL"))


@lru_cache(1024)
def _is_straight(code: CodeType) -> bool:
    return not any("JUMP" in each.opname for each in dis.get_instructions(code))
