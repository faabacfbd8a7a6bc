"""Records NumPy operations as a tensor graph, and hands back real arrays that are filled at the next flush."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from nbtensor.capture.batch import Batch
from nbtensor.capture.declined import Declined


class Recorder:
    """One for each thread and run."""

    def __init__(self, launch: Callable[[Batch], None], strict: bool = False) -> None:
        self.launch, self.strict = launch, strict
        self.place: Hashable = None
        self.nodes = 0  # operations recorded since the last flush; zero means that a flush has nothing to do
        self.work = 0  # elements computed by all the operations so far; it never falls

    def knows(self, function: object) -> bool:
        """Whether `apply` has anything to say about the function. If not, calling it is a foreign call."""
        return False

    def apply(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        """The result of `function(*args, **kwargs)`, or a `Declined`."""
        return Declined("nothing is recorded yet")

    def flush(self) -> None:
        """Fills every pending array that is still alive, and lets go of all arrays."""
