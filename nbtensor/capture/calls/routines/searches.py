"""Searches in long vectors. On `cpu`, a guide to the vector takes the place of most steps of a binary search."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import NUMBERS
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.routines.entry import NumpysTurnError, filled, next_in_turn, routine
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.searching import Guide, guide_to, interpolated, ranks
from nbtensor.table.searching import LONGEST_FOR_EACH

SHORTEST = 64  # elements of the vector; a kernel searches a shorter one as fast, and is fused
FEWEST_SOUGHT = 1 << 15


class Search(Defined):
    """The table's definition, which gives way to the routine."""

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        is_free = recorder.may_use_routines and not recorder.defers_scalars
        if is_free and (faster := next_in_turn(self, args, kwargs)):
            return faster.run(recorder, args, kwargs)
        return super().run(recorder, args, kwargs)


def _searches(vector: Any = None, sought: Any = None, *_: Any, shortest: int = SHORTEST, **__: Any) -> int:
    if type(vector) is not np.ndarray or type(sought) is not np.ndarray or vector.ndim != 1:
        return 0
    is_long = shortest < vector.size <= LONGEST_FOR_EACH * sought.size and sought.size >= FEWEST_SOUGHT
    return sought.size if is_long else 0


def _searches_swapped(sought: Any = None, vector: Any = None, *_: Any, **__: Any) -> int:
    return _searches(vector, sought)


def _interpolations(x: Any = None, xp: Any = None, *_: Any, **__: Any) -> int:
    """NumPy is quick on points that come in order, and only the routine is quicker."""
    return _searches(xp, x, shortest=SHORTEST // 8)


@routine(np.searchsorted, np.ndarray.searchsorted, size=_searches, fewest=FEWEST_SOUGHT)
def searchsorted(recorder: Recorder, a: Any, v: Any, side: Any = "left") -> Array:
    a, v = filled(recorder, a, "iuf"), filled(recorder, v, "iuf")
    if type(side) is not str or side not in ("left", "right"):
        raise NumpysTurnError
    common = np.result_type(a, v)
    return ranks(_guide(a.astype(common, copy=False), v), v.astype(common, copy=False), side)


@routine(np.digitize, size=_searches_swapped, fewest=FEWEST_SOUGHT)
def digitize(recorder: Recorder, x: Any, bins: Any, right: Any = False) -> Array:
    if type(right) is not bool:
        raise NumpysTurnError
    return searchsorted(recorder, bins, x, "left" if right else "right")


@routine(np.interp, size=_interpolations, fewest=FEWEST_SOUGHT)
def interp(recorder: Recorder, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = (array.astype(float, copy=False) for array in [filled(recorder, each) for each in (x, xp, fp)])
    if fp.shape != xp.shape or not all(end is None or type(end) in NUMBERS for end in (left, right)):
        raise NumpysTurnError
    ends = (default if end is None else filled(recorder, end) for end, default in ((left, fp[0]), (right, fp[-1])))
    return interpolated(_guide(xp, x), fp, x, *map(float, ends))


def _guide(vector: Array, sought: Array) -> Guide:
    if (guide := guide_to(vector, sought.size)) is None:
        raise NumpysTurnError
    return guide
