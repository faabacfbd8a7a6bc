"""Times routines as they run, and shows an observer the first call from each place."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Selection
from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.ledger import Calls
from nbtensor.capture.places import Site
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.native import Native
from nbtensor.runs.run import Run

__tracebackhide__ = True

MOST_SITES = 1000  # of one routine and place
MOST_ATTEMPTS = 3  # likewise, that are shown and then left to NumPy or put off


class RoutineTimes:
    observer: Callable[[Hashable, Any, Any, Mapping[str, Any]], None] | None = None

    def __init__(self, run: Run) -> None:
        self.run, self.attempts = run, Counter[Hashable]()

    def __call__(
        self, recorder: Recorder, work: Callable[[], Any], size: int, function: Any, args: Any, kwargs: Any
    ) -> Any:
        """`work` does what `function(*args, **kwargs)` would."""
        ledger, site = self.run._ledger, recorder.place
        selections = []
        if self.observer and (site, function) not in ledger.routines and self.attempts[site, function] < MOST_ATTEMPTS:
            self.attempts[site, function] += 1
            arrays = _arrays_in((*args, *kwargs.values()))
            selections = [each for each in arrays if recorder.memory.selection_of(each)]
            if not selections and _are_filled(recorder, arrays):
                self.observer((site, function), function, args, kwargs)
        began, before = perf_counter(), self.spent()
        result = work()
        kernels, libraries, core = (now - then for now, then in zip(self.spent(), before, strict=True))
        ledger.compiling += libraries
        seconds = max(perf_counter() - began - kernels - libraries, 0.0)
        ledger.native[site.line if isinstance(site, Site) else 0] += seconds
        calls = ledger.routines.setdefault((site, function), Calls(size))
        calls.size += size
        calls.seconds += seconds
        calls.core_seconds += core
        calls.sites += [site] * (len(calls.sites) < MOST_SITES)
        for number, array in enumerate(selections):
            self.show_picking((site, function, number), array.dtype, recorder.memory.selection_of(array))
        return result

    def show_picking(self, key: Hashable, dtype: Any, selection: Selection | None) -> None:
        """A call on pending arrays cannot be replayed. But NumPy would pick out a selection, and that can."""
        if self.observer and selection:
            mask = selection.mask
            self.run._ledger.routines[key] = Calls(mask.size, mask.size)
            self.observer(key, operator.getitem, (np.broadcast_to(np.zeros((), dtype), mask.shape), mask), {})

    def spent(self) -> tuple[float, float, float]:
        """On kernels, in compiling routines' loops, and in running those."""
        run = self.run
        kernels = sum(part.seconds for part in run._parts.values()) + run._compile_seconds
        return kernels + run._ledger.measuring, Native.compiling_seconds, Native.running_seconds


def _arrays_in(operands: Sequence[Any]) -> list[Any]:
    items = (item for each in operands for item in (each[:16] if type(each) in (list, tuple) else [each]))
    return [each for each in items if type(each) is np.ndarray]


def _are_filled(recorder: Recorder, arrays: Sequence[Any]) -> bool:
    with suppress(UnfilledError):
        return not recorder.nodes or all(map(recorder.memory.is_filled, arrays))
    return False
