"""What a mask selects in a traced pass. Elementwise work on it is done on whole arrays, so no size depends on data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.harmless import NUMBERS, NUMPYS_UFUNCS
from nbtensor.runs.repeats.arrays import ArrayTrace
from nbtensor.runs.repeats.script import Late, UntraceableError
from nbtensor.table.value import Value

Record = Callable[[Any, tuple[Any, ...], Mapping[str, Any]], Any]


@dataclass(eq=False)
class Selected:
    whole: Array
    mask: Array  # a copy
    key: tuple[int, Value]  # equal for equal masks


def is_mask_of(array: Any, key: Any) -> bool:
    return type(array) is type(key) is np.ndarray and key.dtype.kind == "b" and key.shape == array.shape != ()


def selected(record: Record, arrays: ArrayTrace, array: Array, mask: Array) -> Selected:
    """The other elements become ones, at which few functions have a fault."""
    if array.dtype.kind == "c":  # so costly that NumPy does better on the few that are selected
        raise UntraceableError
    whole = record(np.where, (mask, array, array.dtype.type(1)), {})
    return Selected(whole, record(np.ndarray.copy, (mask,), {}), _key_of(arrays, mask))


def applied(record: Record, function: Any, args: tuple[Any, ...], is_operator: bool) -> Selected:
    first = next(each for each in args if type(each) is Selected)
    is_elementwise = is_operator or (function in NUMPYS_UFUNCS and not function.signature and function.nin == len(args))
    if not is_elementwise or not all(_is_number(each) or getattr(each, "key", None) == first.key for each in args):
        raise UntraceableError
    whole = record(function, tuple(each.whole if type(each) is Selected else each for each in args), {})
    if type(whole) is not np.ndarray:
        raise UntraceableError
    owners = (each for each in args if type(each) is Selected and each.whole is whole)  # one, after `+=`
    return next(owners, Selected(whole, first.mask, first.key))


def store(record: Record, arrays: ArrayTrace, target: Any, mask: Any, source: Selected) -> None:
    if not is_mask_of(target, mask) or _key_of(arrays, mask) != source.key:
        raise UntraceableError
    record(np.copyto, (target, source.whole), {"where": mask, "casting": "unsafe"})


def _key_of(arrays: ArrayTrace, mask: Array) -> tuple[int, Value]:
    arrays.open(arrays.owner(mask))
    return len(arrays.stages), arrays.value_of(mask)


def _is_number(value: Any) -> bool:
    return type(value.example if type(value) is Late else value) in NUMBERS
