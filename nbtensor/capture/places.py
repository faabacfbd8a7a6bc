"""Where in the user's source an operation was written."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple


class Place(NamedTuple):
    source: str  # the whole cell or file, interned
    line: int
    name: str | None = None  # what the result is assigned to
    function: str | None = None

    @property
    def text(self) -> str:
        return self.source.split("\n")[self.line - 1].strip()


class Site(NamedTuple):
    """A place, and the line of the captured cell or function that led there. They differ inside helpers."""

    line: int
    place: Place


class MaskedSite(Site):
    """That of work on the whole array behind a mask's selection. A fault counts only where the mask holds."""


class SilentSite(Site):
    """That of work whose faults give no warning, as with pandas' operators."""


class NamedSite(Site):
    """That of a ufunc which a graph spells with others. Its warnings bear its own name."""

    ufunc: str


@cache
def site_of(ufunc: str) -> type[NamedSite]:
    return type(NamedSite.__name__, (NamedSite,), {"ufunc": ufunc})
