"""Calls a `jit` function as it is, when a call on arrays no smaller left all its work to NumPy."""

from __future__ import annotations

import dis
import operator
from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.harmless import CONTAINERS, NUMBERS
from nbtensor.runs.run import Run

MOST_IN_A_ROW = 32  # then one is captured, as a float or an element may decide a size
MOST_VALUES = 128
_MODULES = frozenset(("numpy", "math", "operator", "scipy", "scipy.special"))
_WITHOUT_SIZE = frozenset((type(None), np.random.Generator, np.ufunc, type(np.sum)))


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
    """None unless it has no loop, and reads only arrays, numbers, generators, NumPy and functions of the same sort."""
    if type(function) is not FunctionType:
        return None
    kinds: list[Any] = [*kwargs]
    amounts: list[int] = []
    values: list[Any] = [function, *args, *kwargs.values()]
    is_straight = True
    for value in values:  # it grows, and with a recursion it does so up to the limit
        if (kind := type(value)) is np.ndarray:
            kinds += kind, value.ndim, value.dtype
            amounts += value.shape
        elif kind is FunctionType:
            if (form := _form_of(value.__code__)) is None or len(values) > MOST_VALUES:
                return None
            kinds.append(value.__code__)
            is_straight &= form.is_straight
            values += map(value.__globals__.get, form.globals)
            if value.__closure__ or value.__defaults__ or value.__kwdefaults__:
                values += _bound_to(value)
        elif (kind is ModuleType and value.__name__ in _MODULES) or kind in _WITHOUT_SIZE:
            kinds.append(kind)
        elif kind in NUMBERS:
            kinds.append(kind)
            amounts += [abs(int(value))] if issubclass(kind, int | np.integer) else ()
        elif kind is str or (kind is type and value in NUMBERS):
            kinds += kind, value
        elif kind in CONTAINERS and len(values) + len(value) <= MOST_VALUES:
            kinds += kind, len(value)
            values += value.values() if kind is dict else value
        else:
            return None
    return Sizes(kinds, amounts, is_straight)


def _bound_to(function: FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    yield from (function.__kwdefaults__ or {}).values()
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable has no value yet
            yield cell.cell_contents


class _Form(NamedTuple):
    globals: tuple[str, ...]
    is_straight: bool


@lru_cache(1024)
def _form_of(code: CodeType) -> _Form | None:
    instructions = [*dis.get_instructions(code)]
    if any("BACKWARD" in each.opname or each.opname in ("MAKE_FUNCTION", "IMPORT_NAME") for each in instructions):
        return None
    names = tuple(dict.fromkeys(each.argval for each in instructions if each.opname == "LOAD_GLOBAL"))
    return _Form(names, not any("JUMP" in each.opname for each in instructions))
