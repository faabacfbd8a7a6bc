"""Questions to a mask that is already filled. NumPy stops at the first element that answers, and no kernel does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.recorder import Recorder
from nbtensor.table.unsupported import UnsupportedError

QUESTIONS = frozenset(
    {np.count_nonzero}
    | {getattr(home, name) for home in (np, np.ndarray) for name in ("any", "all", "argmax", "argmin")}
)


class Question(Defined):
    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        is_free = recorder.may_use_routines and recorder.sizes.is_applied and not recorder.defers_scalars
        is_of_mask = len(args) == 1 and not kwargs and type(args[0]) is np.ndarray and args[0].dtype == bool
        if is_free and is_of_mask and not recorder.nodes and not recorder.sizes.is_small(args[0].size):
            raise UnsupportedError("NumPy's own routine does it", False)
        return super().run(recorder, args, kwargs)
