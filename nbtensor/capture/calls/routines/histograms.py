"""Histograms. A kernel finds each element's bin, fused with what feeds it and with a mask, and a routine counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import INTEGERS, SEQUENCES, is_plain
from nbtensor.capture.calls.routines.entry import (
    NumpysTurnError,
    as_formula,
    filled,
    kernels,
    quietly,
    real,
    require_filled,
    require_plain,
    routine,
)
from nbtensor.capture.calls.selections import wholes_of
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.ordering import extremes
from nbtensor.routines.scattering import added, tally
from nbtensor.table.reductions import reduced
from nbtensor.table.searching import element, rank_among
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, call

LARGEST_EXACT = 2.0**52  # up to here, integers compare with float edges as they would with integers


@routine(np.bincount, fewest=1 << 18, unlabels=True, is_detour=True)
def bincount(recorder: Recorder, x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    x, weights = real(x, "biu"), weights if weights is None else real(weights)
    is_usual = x.ndim == 1 and x.dtype != np.uint64 and type(minlength) in INTEGERS and minlength >= 0
    if not is_usual or (weights is not None and weights.shape != x.shape):
        raise NumpysTurnError
    if weights is not None and weights.dtype.kind != "f":
        weights = _floats(recorder, weights)[0]
    elif weights is not None and not as_formula(recorder, weights):
        weights = recorder.contents_of(weights)
    for dtype in map(np.dtype, ("u2", "u4")[minlength >= 1 << 16 :]):
        places = x if recorder.memory.is_filled(x) and x.dtype.kind != "b" else _narrowed(recorder, x, dtype)[0]
        lowest, highest = extremes(places)
        if places is x or highest < np.iinfo(dtype).max:
            break
    if lowest < 0 or highest >= 1 << 31:
        raise NumpysTurnError
    bins = max(highest + 1, int(minlength))
    if weights is None:
        return tally(places, bins)
    if (formula := as_formula(recorder, weights)) and added(totals := np.zeros(bins), places, formula):
        return totals
    return tally(places, bins, recorder.contents_of(weights))


@routine(np.histogram, limits="bins chosen by a named rule", fewest=1 << 17, unlabels=True)
def histogram(
    recorder: Recorder, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    require_plain(range, density)
    bins, a = _bins(recorder, bins), real(a, "iuf")
    weights = _weights([a], weights)
    is_counted = not np.ndim(bins)
    ends = _ends(recorder, a) if is_counted and range is None else np.zeros(2, a.dtype)
    edges = quietly(np.histogram_bin_edges, ends, bins, range)
    if is_counted and _scale(edges) is None:  # NumPy's own guess at a bin may then be wrong, and stand
        raise NumpysTurnError
    counts = _counted(recorder, [a], [edges], weights, may_regroup=True)
    if weights is not None:
        if not np.isfinite(counts[:-1]).all():  # in NumPy, such a weight may spoil other bins too
            raise NumpysTurnError
        counts = quietly(counts.astype, weights.dtype)
    counts = counts[:-2].copy()
    return quietly(lambda: counts / np.diff(edges).astype(float) / counts.sum()) if density else counts, edges


@routine(np.histogram2d, fewest=1 << 13, unlabels=True)
def histogram2d(
    recorder: Recorder, x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, ...]:
    def empty(ends: Sequence[Array], bins: Any) -> tuple[Array, list[Array]]:
        counts, *edges = np.histogram2d(ends[0], ends[1], bins, range)
        return counts, edges

    counts, edges = _in_cells(recorder, [x, y], empty, bins, range, density, weights)
    return counts, *edges


@routine(np.histogramdd, limits="over 8 axes", fewest=1 << 13)
def histogramdd(
    recorder: Recorder, sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, list[Array]]:
    if type(sample) is np.ndarray and sample.ndim in (1, 2):
        sample = [sample] if sample.ndim == 1 else list(sample.T[:9])
    if type(sample) not in SEQUENCES or len(sample) > 8:
        raise UnsupportedError("it is compiled for up to 8 vectors, or the columns of a matrix")
    return _in_cells(
        recorder, sample, lambda ends, bins: np.histogramdd(ends, bins, range), bins, range, density, weights
    )


def _in_cells(
    recorder: Recorder, sample: Sequence[Any], empty: Any, bins: Any, range: Any, density: Any, weights: Any
) -> tuple[Array, list[Array]]:
    """NumPy's histogram of the extremes alone has the edges, and an array for the counts."""
    require_plain(range, density)
    vectors = [real(vector, "iuf") for vector in sample]
    if vectors[0].ndim != 1:
        raise NumpysTurnError
    bins, common = _bins(recorder, bins), np.result_type(*vectors)
    weights = _weights(vectors, weights)
    is_given = type(range) in SEQUENCES and all(each is not None for each in range)
    ends = [np.zeros(2, common) if is_given else _ends(recorder, vector).astype(common) for vector in vectors]
    counts, edges = quietly(empty, ends, bins)
    counts[...] = _counted(recorder, vectors, edges, weights)[:-2].reshape(counts.shape)
    return quietly(_density, counts, edges) if density else counts, edges


def _density(counts: Array, edges: Sequence[Array]) -> Array:
    total = counts.sum()
    for widths in np.ix_(*map(np.diff, edges)):
        counts = counts / widths
    return np.asarray(counts / total)


def _bins(recorder: Recorder, bins: Any) -> Any:
    for item in bins if type(bins) in SEQUENCES else [bins]:
        if type(item) is np.ndarray:
            require_filled(recorder, real(item, "iuf"))
        elif type(item) is str or not is_plain([item]):
            raise UnsupportedError("it is compiled for a number of bins, or their edges")
    return bins


def _weights(samples: Sequence[Array], weights: Any) -> Array | None:
    given = [*samples] if weights is None else [*samples, real(weights, "if")]
    if len({array.shape for array in given}) > 1 or (weights is not None and given[-1].dtype.char in "bhi"):
        raise NumpysTurnError
    return None if weights is None else given[-1]


def _ends(recorder: Recorder, sample: Array) -> Array:
    mask, [whole] = wholes_of(recorder, [sample])
    return np.stack(_extremes(recorder, mask, whole))


def _scale(edges: Array) -> float | None:
    """Bins for each unit, if that tells every number's bin to within one."""
    with np.errstate(all="ignore"):
        offsets = edges.astype(float) - float(edges[0])
        scale = (edges.size - 1) / offsets[-1]
        return float(scale) if np.abs(offsets * scale - np.arange(edges.size)).max() < 0.45 else None


def _step(edges: Array) -> float | None:
    """If multiples of it give all the edges but the last to the bit, which is faster than looking them up."""
    step = (float(edges[-1]) - float(edges[0])) / (edges.size - 1)
    computed = (np.arange(edges.size - 1) * step + float(edges[0])).astype(edges.dtype)
    return step if np.array_equal(computed, edges[:-1]) else None


def _counted(
    recorder: Recorder,
    samples: Sequence[Array],
    edges: Sequence[Array],
    weights: Array | None,
    may_regroup: bool = False,
) -> Array:
    """The counts of all cells, then of what lies in none, then of what the mask leaves out."""
    common, cells = np.result_type(*samples), math.prod(each.size - 1 for each in edges)
    is_inexact = common.kind != "f" and any(np.abs(each.astype(float)).max() >= LARGEST_EXACT for each in edges)
    if not 0 < cells < 1 << 30 or is_inexact or not all(np.all(each[:-1] <= each[1:]) for each in edges):
        raise NumpysTurnError
    edges = [filled(recorder, each) for each in edges]
    scales = [_scale(each) for each in edges]
    steps = [scale and _step(each) for scale, each in zip(scales, edges, strict=True)]
    mask, wholes = wholes_of(recorder, samples if weights is None else [*samples, weights])
    if weights is not None:
        selection = recorder.memory.selection_of(weights)
        weights = recorder.contents_of(weights) if selection is None else recorder.whole_of(selection)
    [places] = _places(recorder, mask, wholes[: len(samples)], edges, scales, steps, common)
    return tally(places.reshape(-1), cells + 2, None if weights is None else weights.ravel(), may_regroup=may_regroup)


@kernels
def _places(
    mask: Value | None,
    samples: Sequence[Value],
    edges: Sequence[Value],
    scales: Sequence[Value | None],
    steps: Sequence[Value | None],
    common: np.dtype[Any],
) -> Value:
    cell, is_inside, cells = Scalar(np.int32(0)).cast(None), Scalar(True).cast(None), 1
    for sample, bounds, scale, step in zip(samples, edges, scales, steps, strict=True):
        bins = bounds.size - 1
        first, last = (bounds.cut(0, at, at + 1).reshape(()) for at in (0, bins))
        x = (sample if mask is None else mask.where(sample, Scalar(0).cast(sample.dtype))).cast(common)
        is_within = (x >= first) & (x <= last)
        if scale is None:
            number = (rank_among(bounds.cut(0, 0, bins), x, "right") - 1).cast(np.int32)
        else:
            number = _even_bin(is_within.where(x, first), bounds, first.cast(float), scale, step)
        cell, is_inside, cells = cell * bins + number, is_inside & is_within, cells * bins
    cell = is_inside.where(cell, cells)
    return (cell if mask is None else mask.where(cell, cells + 1)).cast(np.min_scalar_type(cells + 1))


def _even_bin(x: Value, edges: Value, first: Value, scale: Value, step: Value | None) -> Value:
    """A guess, which rounding may have put one bin off."""

    def edge(number: Value) -> Value:
        return element(edges, number.cast(np.int32)) if step is None else (number * step + first).cast(edges.dtype)

    last = float(edges.size - 2)
    guess = call(np.floor, (x.cast(float) - first) * scale)
    guess = (guess < last).where(guess, last)
    above = ((x >= edge(guess + 1.0)) & (guess < last)).where(guess + 1.0, guess)
    return (x < edge(guess)).where(guess - 1.0, above).cast(np.int32)


@kernels
def _extremes(mask: Value | None, x: Value) -> tuple[Value, ...]:
    ends = (np.inf, -np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).max, np.iinfo(x.dtype).min)
    sides = (x if mask is None else mask.where(x, Scalar(end).cast(x.dtype)) for end in ends)
    return tuple(reduced(fold, side, None) for fold, side in zip((np.minimum, np.maximum), sides, strict=True))


@kernels
def _floats(x: Value) -> Value:
    return x.cast(float)


@kernels
def _narrowed(x: Value, dtype: np.dtype[Any]) -> Value:
    """Fewer bytes to store. The dtype's highest value stands for all that do not fit."""
    wide, highest = x.cast(np.uint64), np.iinfo(dtype).max
    return (wide < highest).where(wide, highest).cast(dtype)
