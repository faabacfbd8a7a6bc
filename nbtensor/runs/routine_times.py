"""Times routines as they run and, under a flag, NumPy's own functions on copies of their arguments."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from copy import deepcopy
from time import perf_counter
from typing import Any

from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.places import Site
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.native import Native
from nbtensor.runs.run import Run

__tracebackhide__ = True

MOST_AUDITS = 8  # of one call in the source; later ones are taken to gain as the last did
MOST_TIMED_CALLS = 1000


class RoutineTimes:
    def __init__(self, run: Run) -> None:
        self.run, self.audits, self.gains = run, Counter[Hashable](), dict[Hashable, float]()

    def __call__(
        self,
        recorder: Recorder,
        work: Callable[[], Any],
        function: Any,
        args: Any,
        kwargs: Mapping[str, Any],
        *,
        are_filled: bool = False,
    ) -> Any:
        """`work` does what `function(*args, **kwargs)` would."""
        ledger, site, copies = self.run._ledger, recorder.place, None
        if ledger.is_audited and self.audits[key := (site, function)] < MOST_AUDITS:
            if recorder.nodes and not are_filled:
                raise UnfilledError
            copies = self.copied(args, kwargs)
        began, before = perf_counter(), self.spent_elsewhere()
        result = work()
        kernels, graphs, libraries = (now - then for now, then in zip(self.spent_elsewhere(), before, strict=True))
        ledger.compiling += libraries
        native = max(perf_counter() - began - kernels - graphs - libraries, 0.0)
        if copies is not None and (plain := self.in_numpy(function, *copies)) is not None:
            self.audits[key] += 1
            self.gains[key] = plain / (native + kernels + 1e-9)
        if (gain := self.gains.get((site, function))) is None:
            ledger.unknown += native
        elif len(ledger.timed_calls) < MOST_TIMED_CALLS:
            ledger.timed_calls.append(site)
        ledger.enter(
            site.line if isinstance(site, Site) else 0, native, native if gain is None else gain * (native + kernels)
        )
        return result

    def spent_elsewhere(self) -> tuple[float, float, float]:
        """In kernels, in getting them, and in compiling routines."""
        return (
            sum(part.seconds for part in self.run._parts.values()),
            self.run._compile_seconds,
            Native.compiling_seconds,
        )

    def copied(self, args: Any, kwargs: Mapping[str, Any]) -> tuple[Any, Any] | None:
        began = perf_counter()
        try:
            return deepcopy((args, dict(kwargs)))
        except Exception:  # such as a lack of memory
            return None
        finally:
            self.run._ledger.auditing += perf_counter() - began

    def in_numpy(self, function: Any, args: Any, kwargs: Mapping[str, Any]) -> float | None:
        began, seconds = perf_counter(), None
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            function(*args, **kwargs)
            seconds = perf_counter() - began
        self.run._ledger.auditing += perf_counter() - began
        return seconds
