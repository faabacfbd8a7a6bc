"""Calls that the table could compile, and that NumPy does better. A flag that asks for kernels still gets them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.recorder import Recorder
from nbtensor.table.folds import FOLDABLE
from nbtensor.table.other_folds import BLOCK, REGROUPABLE
from nbtensor.table.unsupported import UnsupportedError


class GivingWay(Defined):
    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        is_free = recorder.may_use_routines and recorder.sizes.is_applied and not recorder.defers_scalars
        if is_free and SUITS_NUMPY[self.function](recorder, args, kwargs):
            raise UnsupportedError("NumPy's own routine does it", False)
        return super().run(recorder, args, kwargs)


def _asks_a_filled_mask(recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """NumPy stops at the first element that answers, and no kernel does."""
    is_of_mask = len(args) == 1 and not kwargs and type(args[0]) is np.ndarray and args[0].dtype == bool
    return is_of_mask and not recorder.nodes and not recorder.sizes.is_small(args[0].size)


def _scans_by_levels(recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """A long vector would take dozens of kernels, and seconds to compile."""
    is_of_vector = len(args) > 1 and type(args[0]) is np.ufunc and type(args[1]) is np.ndarray and args[1].ndim == 1
    return is_of_vector and args[0] in REGROUPABLE and args[0] not in FOLDABLE and args[1].size > BLOCK**4


_QUESTIONS = (getattr(home, name) for home in (np, np.ndarray) for name in ("any", "all", "argmax", "argmin"))
SUITS_NUMPY: dict[object, Callable[[Recorder, tuple[Any, ...], Mapping[str, Any]], bool]] = {
    **dict.fromkeys((*_QUESTIONS, np.count_nonzero), _asks_a_filled_mask),
    np.ufunc.accumulate: _scans_by_levels,
}
