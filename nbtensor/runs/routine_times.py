"""Times routines as they run, and shows an observer the first call from each place."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from time import perf_counter
from typing import Any

import numpy as np

from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.ledger import Calls
from nbtensor.capture.places import Site
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.native import Native
from nbtensor.runs.run import Run

__tracebackhide__ = True

MOST_SITES = 1000  # of one routine and place


class RoutineTimes:
    observer: Callable[[Hashable, Any, Any, Mapping[str, Any]], None] | None = None

    def __init__(self, run: Run) -> None:
        self.run = run

    def __call__(
        self,
        recorder: Recorder,
        work: Callable[[], Any],
        size: int,
        function: Any,
        args: Any,
        kwargs: Mapping[str, Any],
    ) -> Any:
        """`work` does what `function(*args, **kwargs)` would."""
        ledger, site = self.run._ledger, recorder.place
        is_new = self.observer and (site, function) not in ledger.routines
        if self.observer and is_new and _are_filled(recorder, (*args, *kwargs.values())):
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
        return result

    def spent(self) -> tuple[float, float, float]:
        """On kernels, in compiling routines' loops, and in running those."""
        run = self.run
        kernels = sum(part.seconds for part in run._parts.values()) + run._compile_seconds
        return kernels + run._ledger.measuring, Native.compiling_seconds, Native.running_seconds


def _are_filled(recorder: Recorder, operands: Any) -> bool:
    if not recorder.nodes:
        return True
    items = (item for each in operands for item in (each[:16] if type(each) in (list, tuple) else [each]))
    try:
        return all(recorder.memory.is_filled(each) for each in items if type(each) is np.ndarray)
    except UnfilledError:
        return False
