"""NumPy's RuntimeWarnings, for launches during which the processor flagged a fault."""

from __future__ import annotations

import linecache
import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from nbtensor.capture.arrays.error_state import are_warnings_ignored
from nbtensor.capture.batch import Batch
from nbtensor.capture.faults.search import DIVIDE, INVALID, OVERFLOW, Search, Suspect
from nbtensor.capture.places import Place, Site
from nbtensor.ir import Ops, UOp
from nbtensor.ir.ops import FUNCTIONS, POINTWISE

Runner = Callable[[Sequence[Any], Sequence[Any]], object]

MOST_SEARCHES = 3  # for one graph in one run, so that a loop over data with NaNs keeps its speed
MOST_WARNINGS = 8  # for one launch

_ARITHMETIC = (Ops.ADD, Ops.SUB, Ops.MUL)
_QUIET_ON_NAN = frozenset((*_ARITHMETIC, Ops.FDIV, Ops.RECIPROCAL, Ops.SQRT, Ops.NEG))
_WITH_DOMAIN = ("sqrt", "power", "divide", "log", "log2", "log10", "log1p", "arcsin", "arccos", "arccosh", "arctanh")
_search = lru_cache(64)(Search)


class Faults:
    """One for each run. `prepare` compiles a graph."""

    def __init__(self, prepare: Callable[[UOp], Runner]) -> None:
        self.prepare = prepare
        self.searches: Counter[tuple[UOp, int]] = Counter()
        self.reported: set[tuple[str, Hashable]] = set()

    def explain(self, batch: Batch, flags: int) -> list[tuple[str, Place]]:
        """NumPy's warnings for a batch that has just run, each with its operation's place, and each once in a run."""
        if self.searches[batch.graph, flags] >= MOST_SEARCHES:
            return []
        handling = dict(np.geterr())
        kinds = tuple(kind for kind in (INVALID, DIVIDE, OVERFLOW) if handling[kind.setting] == "warn")
        if not kinds or are_warnings_ignored():
            return []
        search = _search(batch.graph, kinds)
        if not search.suspects or not (search.hides_faults or _holds(batch, _is_spoilt)):
            return []
        self.searches[batch.graph, flags] += 1
        lost = search.inputs & {store.src[0].slot for store in batch.graph.src}
        found = _guessed(search, batch, flags) if lost else self._traced(search, batch)
        places = batch.places() if found else {}
        news = dict.fromkeys((suspect.message, places.get(suspect.node)) for suspect in found)
        fresh = [
            (text, site.place) for text, site in news if isinstance(site, Site) and (text, site) not in self.reported
        ]
        self.reported.update(news)
        return fresh

    def _traced(self, search: Search, batch: Batch) -> list[Suspect]:
        """Each run of the search finds the first and the last suspect to blame, among those below a ceiling."""
        if search.graph is None:
            return []
        run, codes = self.prepare(search.graph), np.zeros((2, 1), np.int32)
        arrays = [*(batch.arrays[slot] for slot in sorted(search.inputs)), *codes]
        found: set[int] = set()
        earliest, ceiling = 0, len(search.suspects) + 1
        while earliest < ceiling - 1 and len(found) < MOST_WARNINGS:
            run(arrays, [ceiling, *batch.scalars])
            earliest, ceiling = codes.ravel().tolist()
            found |= {earliest, ceiling} if ceiling else set()
        return [search.suspects[code - 1] for code in sorted(found)]


def warn(message: str, place: Place) -> None:
    """Warns from the user's line, whose frame may be gone by now, so that filters on modules and lines hold."""
    files = (name for name, entry in reversed(list(linecache.cache.items())) if _is_text_of(entry, place.source))
    filename = next(files, f"<{place.function or 'cell'}>")
    modules = (vars(module) for module in list(sys.modules.values()) if type(module) is ModuleType)
    names = next((names for names in modules if names.get("__file__") == filename), vars(sys.modules["__main__"]))
    registry = names.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, RuntimeWarning, filename, place.line, names.get("__name__", "__main__"), registry)


def _is_text_of(entry: tuple[Any, ...], source: str) -> bool:
    """An entry of `linecache` holds its lines third, unless they have not been read yet."""
    return len(entry) > 2 and 0 <= len(entry[2]) - source.count("\n") <= 1 and "".join(entry[2]).startswith(source)


def _is_spoilt(array: Any) -> bool:
    with np.errstate(all="ignore"):
        return not math.isfinite(array.sum())


def _holds(batch: Batch, test: Callable[[Any], Any]) -> bool:
    results = (batch.arrays[store.src[0].slot] for store in batch.graph.src)
    return any(test(array) for array in results if array.dtype.kind == "f")


def _guessed(search: Search, batch: Batch, flags: int) -> list[Suspect]:
    """Work in place leaves no inputs to search, so each flag that the results bear out goes to its likeliest cause."""
    is_quiet = all(node.op in _QUIET_ON_NAN or node.op not in POINTWISE for node in batch.graph.toposort())
    endless = [each for each in search.suspects if each.kind is not INVALID and flags & _flags_of(each)]
    invalid = [each for each in search.suspects if each.kind is INVALID and flags & INVALID.flag]
    if not is_quiet:  # a NaN that came in may have raised the flag
        invalid = [each for each in invalid if each.name in _WITH_DOMAIN]
    signs = ((endless, np.isinf), (invalid, np.isnan if is_quiet else _is_processors_nan))
    return [
        min(suspects, key=lambda suspect: suspect.node.op in _ARITHMETIC)
        for suspects, sign in signs
        if suspects and (search.hides_faults or _holds(batch, lambda array, sign=sign: sign(array).any()))  # type: ignore[misc]
    ]


def _flags_of(suspect: Suspect) -> int:
    """A maths function may reach its pole by overflowing."""
    return suspect.kind.flag | (OVERFLOW.flag if suspect.node.op in (Ops.MATH, *FUNCTIONS) else 0)


def _is_processors_nan(array: Any) -> Any:
    """The NaN that an x86 processor makes has its sign set, and `np.nan` has not."""
    return np.isnan(array) & np.signbit(array)
