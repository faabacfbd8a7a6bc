"""Compares what the kernels computed with what NumPy computes from the same inputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.batch import Batch
from nbtensor.ir import Ops, UOp
from nbtensor.ir.evaluate import Array
from nbtensor.runs.baseline import Baseline

# By item size, as a share of the value plus the array's largest: a sum that cancels may lose all its own digits.
TOLERANCE = {2: 2e-3, 4: 1e-5, 8: 1e-11}
ELEMENTS_AT_ONCE = 1 << 18


class Difference(NamedTuple):
    """How far one result is from NumPy's, at its worst."""

    name: str | None
    line: int | None
    absolute: float
    ulps: float  # units in the last place of NumPy's value; for integers, the same as `absolute`
    agrees: bool

    def worst_with(self, other: Difference) -> Difference:
        absolute, ulps = max(self.absolute, other.absolute), max(self.ulps, other.ulps)
        return self._replace(absolute=absolute, ulps=ulps, agrees=self.agrees and other.agrees)


class Expected(NamedTuple):
    """NumPy adds down a column one row after another, so where the two differ it may be NumPy that has drifted."""

    value: Array
    with_exact_sums: Callable[[], Array]


def expected_results(batch: Batch) -> dict[int, Expected]:
    """NumPy's value for each slot that the batch stores to, in private memory. Ask before the batch runs."""
    arrays = [None if slot in batch.fresh else array for slot, array in enumerate(batch.arrays)]
    return expected_from(batch.graph, batch.places(), arrays, batch.scalars)


def expected_from(
    graph: UOp, places: Mapping[UOp, Hashable], arrays: Sequence[Array | None], scalars: Sequence[Any]
) -> dict[int, Expected]:
    """Nothing is expected of a graph that holds a kernel which only a device can run."""

    def values(inputs: Sequence[Array | None], *, exact_sums: bool) -> dict[int, Array]:
        return Baseline(graph, places, exact_sums=exact_sums).run(spared(graph, inputs), scalars)

    has_sums = any(node.op in (Ops.REDUCE_AXIS, Ops.SCAN_AXIS) and node.dtype.is_float for node in graph.toposort())
    try:
        plain = values(arrays, exact_sums=False)
    except NotImplementedError:
        return {}
    exact = cache(partial(values, spared(graph, arrays), exact_sums=True)) if has_sums else plain.copy
    return {slot: Expected(value, partial(lambda slot: exact()[slot], slot)) for slot, value in plain.items()}


def spared(graph: UOp, arrays: Sequence[Array | None]) -> list[Array | None]:
    """The arrays, with a copy in the place of each that the graph overwrites."""
    stored = {store.src[0].slot for store in graph.src}
    return [array.copy() if slot in stored and array is not None else array for slot, array in enumerate(arrays)]


def measure(got: Array, want: Expected) -> tuple[float, float, bool]:
    """The largest absolute and ULP differences from NumPy's value, and whether rounding explains them."""
    absolute, ulps, agrees = distance(got, want.value)
    return absolute, ulps, agrees or distance(got, want.with_exact_sums())[2]


def distance(got: Array, want: Array) -> tuple[float, float, bool]:
    """The largest absolute and ULP differences between two arrays, and whether they are within `TOLERANCE`."""
    got, want = got.reshape(-1), want.reshape(-1)
    pieces = [slice(start, start + ELEMENTS_AT_ONCE) for start in range(0, got.size, ELEMENTS_AT_ONCE)]
    largest = cache(lambda: max(float(np.abs(want[at]).max(where=np.isfinite(want[at]), initial=0)) for at in pieces))
    with np.errstate(all="ignore"):
        absolutes, ulps, agreements = zip(*(_distance(got[at], want[at], largest) for at in pieces), strict=True)
    return max(absolutes), max(ulps), all(agreements)


def flat_distance(got: Sequence[Any], want: Sequence[Any]) -> tuple[float, float, bool]:
    """The same for two lists of arrays, numbers and other things."""
    if list(map(_form, got)) != list(map(_form, want)):
        return np.inf, np.inf, False
    found, floats = [(0.0, 0.0, True)], list[tuple[Any, Any]]()
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(ours, np.ndarray) and ours.size and ours.dtype.kind in "biufc":
            found.append(
                distance(
                    *(np.array([each.real, each.imag]) if each.dtype.kind == "c" else each for each in (ours, theirs))
                )
            )
        elif isinstance(ours, float | complex | np.inexact):
            floats += (ours.real, theirs.real), (ours.imag, theirs.imag)
        elif not (ours.tobytes() == theirs.tobytes() if isinstance(ours, np.ndarray) else ours == theirs):
            found.append((np.inf, np.inf, False))
    found += [distance(*np.array(floats, float).T)] if floats else []
    absolutes, ulps, agreements = zip(*found, strict=True)
    return max(absolutes), max(ulps), all(agreements)


def _form(thing: Any) -> object:
    return (thing.shape, thing.dtype) if isinstance(thing, np.ndarray) else type(thing)


def _distance(got: Array, want: Array, largest: Callable[[], float]) -> tuple[float, float, bool]:
    differs = (got != want) & ((got == got) | (want == want))
    if not differs.any():
        return 0.0, 0.0, True
    ours, theirs = got[differs], want[differs]
    if want.dtype.kind != "f":
        gap = float((np.maximum(ours, theirs).astype(np.uint64) - np.minimum(ours, theirs).astype(np.uint64)).max())
        return gap, gap, False
    if not (np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return np.inf, np.inf, False
    gaps, sizes = np.abs(ours.astype(float) - theirs), np.abs(theirs)
    agrees = (gaps <= TOLERANCE[want.itemsize] * (sizes.astype(float) + largest())).all()
    return float(gaps.max()), float((gaps / np.spacing(sizes)).max()), bool(agrees)
