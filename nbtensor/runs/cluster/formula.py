"""The work on one block of some Dask arrays: what a worker is sent, and compiles for its own processor."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.hooks import Hooks
from nbtensor.capture.places import Place
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.settings import Settings


class Named(NamedTuple):
    """Stands for a block of an input, or for the result of an earlier step."""

    name: str


class Operation(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def reads(self) -> list[str]:
        return [arg.name for arg in self.args if type(arg) is Named]


@dataclass(frozen=True, eq=False)
class Formula:
    """Called with one block of each input, it gives the result of its last step."""

    inputs: tuple[str, ...]
    steps: Mapping[str, Operation]  # by the name of the result, in order
    otherwise: Mapping[str, Operation]  # for blocks that are not the plain arrays that Dask was told to expect
    settings: Settings

    def __call__(self, *blocks: Any) -> Any:
        values = dict(zip(self.inputs, blocks, strict=True))
        steps = self.steps if all(type(block) is np.ndarray for block in blocks) else self.otherwise
        last_readers = {source: name for name, step in steps.items() for source in step.reads}
        launcher, place = Launcher(self.settings, source=""), Place("", 1, None, "Dask block")
        launcher.is_last_run = False  # with Dask's threads, it would take the place of the user's own
        hooks = Hooks(launcher.pending, launcher, launcher.loop_compiler())
        with launcher:
            for name, step in steps.items():
                args = [values[arg.name] if type(arg) is Named else arg for arg in step.args]
                values[name] = hooks.call(place, step.function, *args, **step.kwargs)()
                del args
                for source in set(step.reads):
                    if last_readers[source] == name:
                        del values[source]  # an array that is still alive would have to be stored
        return values[name]
