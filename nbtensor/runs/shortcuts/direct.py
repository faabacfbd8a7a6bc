"""Launches with no launcher, whose setting up takes longer than a kernel on 100,000 elements.

They serve a call that changes no argument, and whose every fault raises a flag. Then an interrupt needs no holding
back, and at a flag the call can be made again in full. What it leaves as the last run is that of an earlier call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, cast

from nbtensor.backends import find
from nbtensor.backends.cpu.executable import CpuExecutable
from nbtensor.backends.device import Executable
from nbtensor.capture.batch import Batch
from nbtensor.capture.faults.outlook import outlook_of
from nbtensor.runs.run import Run
from nbtensor.runs.settings import Settings, State
from nbtensor.runs.shortcuts.checks import UnrepeatableError
from nbtensor.runs.shortcuts.shortcut import Launch

__tracebackhide__ = True


def is_direct(steps: Sequence[object], run: Run) -> bool:
    """Whether the steps, which that run has just taken, need no launcher."""
    return all(_is_direct(step.batch, run) for step in steps if isinstance(step, Launch))


def _is_direct(batch: Batch, run: Run) -> bool:
    return (
        (part := run._parts.get(batch.graph)) is not None
        and isinstance(part.executable, CpuExecutable)
        and {store.src[0].slot for store in batch.graph.src} <= batch.fresh
        and not outlook_of(batch.graph).unflagged
        and not any(event.kind == "fault" for event in part.events)
    )


def as_in(earlier: Run, settings: Settings, take: Callable[[], Any]) -> Any:
    """Takes the steps, unless another device or other rules have been chosen since that run."""
    if State.rules or earlier._options is not settings.options:
        raise UnrepeatableError
    if find(settings.device or State.default_device) is not earlier._device:
        raise UnrepeatableError
    began, result, run = perf_counter(), take(), object.__new__(Run)
    vars(run).update(vars(earlier), compiles=0, _compile_seconds=0.0, _seconds=perf_counter() - began)
    State.last_run = run
    return result


def launch_directly(executable: Executable, batch: Batch) -> None:
    if cast(CpuExecutable, executable).raises_a_flag(batch.arrays, batch.scalars):
        raise UnrepeatableError
