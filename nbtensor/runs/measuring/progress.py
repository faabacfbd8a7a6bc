"""How long work says where it has got to. The listener stops the work by raising."""

from __future__ import annotations

from collections.abc import Callable

Progress = Callable[[float, str], None]  # the share that is done, and what is being done


def silent(share: float, what: str) -> None:
    """Listens to nothing."""


def within(progress: Progress, start: float, end: float, title: str = "") -> Progress:
    """The listener for one stretch of the work."""
    return lambda share, what: progress(start + (end - start) * min(share, 1.0), title or what)
