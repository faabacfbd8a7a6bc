"""NumPy's RuntimeWarnings for floating-point faults. A launch with no sign of one pays next to nothing for them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from nbtensor.capture.arrays.error_state import filter_action
from nbtensor.capture.batch import Batch
from nbtensor.capture.faults.copies import copied
from nbtensor.capture.faults.outlook import Outlook, outlook_of
from nbtensor.capture.faults.questions import LARGEST_FOR_NUMPY, Prepare, Question, joined_overall
from nbtensor.capture.faults.search import Scope, search_of
from nbtensor.capture.faults.suspects import INVALID, KINDS, Kind, is_infinite
from nbtensor.capture.places import Place, Site
from nbtensor.ir import UOp, dtypes
from nbtensor.ir.evaluate import Array

Warnings = Sequence[tuple[str, Place]]

MOST_BYTES_COPIED = 1 << 20  # of overwritten arrays, unless the graph has so many suspects:
WORTH_A_COPY = 12
LARGEST_FOR_HOST = 1 << 28  # a question's size, below which a driver would take longer to build it
REMEMBERED = 1000


class Faults:
    """One for each run. `fail` hears if nbtensor could not look for a fault: the results stand all the same."""

    def __init__(
        self, on_device: Prepare, on_host: Prepare, fail: Callable[[Exception], None], has_flags: bool
    ) -> None:
        self.on_device, self.on_host, self.fail, self.has_flags = on_device, on_host, fail, has_flags
        self.reported: dict[tuple[str, int], Site] = {}  # an operation may be computed again by a later launch

    def during(self, batch: Batch, launch: Callable[[], int]) -> Warnings:
        """`launch` gives the processor's flags. Inputs that it overwrites are copied, or searched first."""
        outlook = outlook_of(batch.graph)
        if not outlook.suspects or not (outlook.needs_old_contents or (outlook.lost and not self.has_flags)):
            return self._after(launch(), outlook, batch, batch.arrays, outlook.updates)
        lost = outlook.missed | {store.src[0].slot for store in outlook.updates} if self.has_flags else outlook.lost
        is_small = sum(batch.arrays[slot].nbytes for slot in lost) <= MOST_BYTES_COPIED
        if not (_audible() and (is_small or len(outlook.suspects) >= WORTH_A_COPY)):
            found = self.rehearse(batch)
            launch()
            return found
        with copied(batch.arrays, lost) as kept:
            return self._after(launch(), outlook, batch._replace(arrays=kept), batch.arrays, frozenset())

    def _after(
        self, flags: int, outlook: Outlook, before: Batch, after: Sequence[Array], updates: frozenset[UOp]
    ) -> Warnings:
        if not outlook.suspects or (self.has_flags and not flags and not outlook.unflagged):
            return ()
        is_suspicious = partial(self._is_suspicious, outlook, before, after, flags, updates)
        return self._explained_if(is_suspicious, before, updates, flags)

    def rehearse(self, batch: Batch) -> Warnings:
        """The warnings that the batch would give. Nothing is stored."""
        outlook = outlook_of(batch.graph)
        return self._explained_if(lambda: bool(outlook.suspects) and self._rings(outlook.any_fault, batch), batch)

    def _explained_if(
        self, is_suspicious: Callable[[], bool], batch: Batch, updates: frozenset[UOp] = frozenset(), flags: int = 0
    ) -> Warnings:
        try:
            return self._explained(batch, updates, flags) if _audible() and is_suspicious() else ()
        except Exception as error:
            self.fail(error)
            return ()

    def _is_suspicious(
        self, outlook: Outlook, before: Batch, after: Sequence[Array], flags: int, updates: frozenset[UOp]
    ) -> bool:
        if self.has_flags and not flags:
            return bool(updates) or self._rings(outlook.unflagged_fault, before)
        if self.has_flags and outlook.hidden:
            return True
        results = (after[store.src[0].slot] for store in before.graph.src)
        return any(map(self._is_spoilt, results)) or (not self.has_flags and self._rings(outlook.hidden_fault, before))

    def _rings(self, alarm: Question | None, batch: Batch) -> bool:
        return alarm is not None and self._ask(batch, alarm) != [0]

    def _ask(self, batch: Batch, question: Question) -> list[int]:
        prepare = self.on_device if question.size > LARGEST_FOR_HOST else self.on_host
        return question.ask(prepare, batch.arrays, batch.scalars)

    def _is_spoilt(self, array: Array) -> bool:
        if array.dtype.kind != "f":
            return False
        if array.size > LARGEST_FOR_NUMPY:
            return _spoilt(array.size, array.dtype).ask(self.on_host, [array], ()) != [0]
        with np.errstate(all="ignore"):
            return not math.isfinite(array.sum())

    def _scope(self, batch: Batch, flags: int) -> Scope:
        """Comparing a NaN raises the flag for an invalid value, so data with gaps raise that one alone."""
        outlook = outlook_of(batch.graph)
        if flags != INVALID.flag or outlook.unflagged or outlook.may_make_infinities:
            return Scope(_audible(), has_infinities=True)
        inputs = (batch.arrays[slot] for slot in outlook.float_inputs)
        has_infinities = any(map(math.isinf, batch.scalars)) or any(map(self._has_an_infinity, inputs))
        return Scope(tuple(kind for kind in _audible() if kind is INVALID), has_infinities)

    def _has_an_infinity(self, array: Array) -> bool:
        if array.size > LARGEST_FOR_NUMPY // 8:
            return _infinite(array.size, array.dtype).ask(self.on_host, [array], ()) != [0]
        return bool(np.isinf(array).any())

    def _explained(self, batch: Batch, updates: frozenset[UOp], flags: int) -> Warnings:
        """In the order in which the operations were recorded."""
        places = batch.places()
        search = search_of(batch.graph, places, self._scope(batch, flags), updates)
        order = {node: position for position, node in enumerate(places)}
        if len(self.reported) > REMEMBERED:
            self.reported.clear()
        found = []
        culprits = search.culprits(partial(self._ask, batch))
        for culprit in sorted(culprits, key=lambda culprit: order.get(culprit.node, 0)):
            site, is_confirmed = (
                places.get(culprit.node),
                culprit.node not in search.updated or flags & culprit.kind.flag,
            )
            if is_confirmed and isinstance(site, Site) and (culprit.message, id(site)) not in self.reported:
                self.reported[culprit.message, id(site)] = site
                found.append((culprit.message, site.place))
        return found


def _audible() -> tuple[Kind, ...]:
    """The kinds of fault that anyone would hear of."""
    handling = dict(np.geterr())
    return () if filter_action() == "ignore" else tuple(kind for kind in KINDS if handling[kind.setting] == "warn")


@lru_cache(256)
def _infinite(size: int, dtype: np.dtype[np.floating]) -> Question:
    return Question([joined_overall([is_infinite(UOp.buffer(0, size, dtype)).cast(dtypes.int32)])], {})


@lru_cache(256)
def _spoilt(size: int, dtype: np.dtype[np.floating]) -> Question:
    return Outlook(UOp.sink(UOp.buffer(1, size, dtype).store(UOp.buffer(0, size, dtype)))).any_fault
