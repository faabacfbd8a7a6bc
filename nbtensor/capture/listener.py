"""What a capture asks of the run that launches its work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from nbtensor.capture.places import Site


class Listener(Protocol):
    launches: int
    rounded_launches: int  # those whose last bits may not be NumPy's
    graphs: int  # distinct ones
    device_name: str

    def fall_back(self, site: Site, reason: str) -> None: ...

    def fail(self, error: Exception) -> None:
        """Takes note of a bug in nbtensor itself."""

    def compare(self, name: str, line: int, ours: list[Any], plain: list[Any]) -> None:
        """Takes note of what a loop's native code left in a variable, and what Python did."""

    def strictly(self, call: Callable[[], Any]) -> Any:
        """Makes a call during which a fallback is an error."""
