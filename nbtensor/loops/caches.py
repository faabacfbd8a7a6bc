"""Functions under `functools.cache`. Native code works on the wrapper's own dict and counts."""

from __future__ import annotations

import ctypes
import functools
import gc
from types import FunctionType
from typing import Any

import numpy as np

from nbtensor.capture.loops.callbacks import CACHED
from nbtensor.loops.cpython import HEAD

_HITS, _MISSES = 8, 11  # words, after the head


def function_in(wrapper: Any) -> FunctionType | None:
    """If it is a cache that forgets nothing, and takes equal arguments of any type for the same."""
    if type(wrapper) is not CACHED or not _is_as_expected():
        return None
    function = gc.get_referents(wrapper)[2] if wrapper.cache_info().maxsize is None else None
    return function if type(function) is FunctionType and not wrapper.cache_parameters()["typed"] else None


def results_of(wrapper: Any) -> Any:
    return gc.get_referents(wrapper)[1]


def tally_of(wrapper: Any) -> Any:
    """Its counts of hits and misses, as a view."""
    words: Any = (ctypes.c_int64 * (_MISSES + 1)).from_address(id(wrapper) + HEAD)
    words.owner = wrapper
    return np.frombuffer(words, np.int64)[_HITS :: _MISSES - _HITS]


@functools.cache
def _is_as_expected() -> bool:
    sample = functools.cache(abs)
    for each in (-1, -1, -1, -1, -2):
        sample(each)
    return bool(gc.get_referents(sample)[1:3] == [{-1: 1, -2: 2}, abs] and tally_of(sample).tolist() == [3, 2])
