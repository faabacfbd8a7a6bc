"""What the compiler did, for those who want to watch: each rewrite, each rule that fired, and where nodes came from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from nbtensor.ir.uop import UOp


@dataclass(frozen=True)
class Firing:
    """One rule replaced one node."""

    rule: str
    explanation: str
    before: UOp
    after: UOp


@dataclass(frozen=True)
class Rewrite:
    """One change to a whole graph."""

    name: str
    explanation: str
    before: UOp
    after: UOp
    firings: tuple[Firing, ...]


@dataclass
class Trace:
    rewrites: list[Rewrite] = field(default_factory=list)
    firings: list[Firing] = field(default_factory=list)  # those of the rewrite under way

    def close_rewrite(self, name: str, explanation: str, before: UOp, after: UOp) -> None:
        self.rewrites.append(Rewrite(name, explanation, before, after, tuple(self.firings)))
        self.firings.clear()


active_trace: ContextVar[Trace | None] = ContextVar("active_trace", default=None)
active_origins: ContextVar[dict[UOp, UOp] | None] = ContextVar("active_origins", default=None)


@contextmanager
def recording() -> Iterator[Trace]:
    """Collects the rewrites and firings of whatever is compiled inside."""
    trace = Trace()
    token = active_trace.set(trace)
    try:
        yield trace
    finally:
        active_trace.reset(token)


@contextmanager
def unwatched() -> Iterator[None]:
    """For an attempt that may be given up."""
    token = active_trace.set(None)
    try:
        yield
    finally:
        active_trace.reset(token)


@contextmanager
def tracking(origins: dict[UOp, UOp]) -> Iterator[None]:
    """While inside, a node that replaces another inherits its entry in `origins`."""
    token = active_origins.set(origins)
    try:
        yield
    finally:
        active_origins.reset(token)


def inherit(new: UOp, old: UOp) -> UOp:
    """Notes that `new` does the work of `old`, and returns it."""
    origins = active_origins.get()
    if origins is not None and old in origins:
        origins.setdefault(new, origins[old])
    return new
