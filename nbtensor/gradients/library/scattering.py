"""Writes and sums at positions that integers give, and `np.interp`. NumPy works out the positions, at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import INTEGERS, SEQUENCES, is_plain
from nbtensor.capture.calls.entry import Handler
from nbtensor.capture.recorder import Recorder
from nbtensor.gradients.library.entries import Call, Formula, finds
from nbtensor.handwritten.scattering import scatter_add
from nbtensor.table.definition import Decorated
from nbtensor.table.unsupported import UnsupportedError, attempt
from nbtensor.table.value import Value, call


def _handles(path: str, applies: Callable[..., bool]) -> Callable[[Decorated], Decorated]:
    """Calls to which it does not apply are left to the table."""

    def register(handle: Decorated) -> Decorated:
        entry = Handler(handle, handle)

        @finds(path)
        def find(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call | None:
            return Call(entry, args, kwargs) if applies(*args, **kwargs) else None

        return handle

    return register


def _is_real(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size > 0


def _has_integers(key: Any) -> bool:
    items = key if type(key) is tuple else (key,)
    return any(
        np.asarray(item).dtype.kind in "iu" if type(item) in (*SEQUENCES, range) and is_plain(item) else _is_index(item)
        for item in items
    )


def _is_index(item: Any) -> bool:
    return type(item) not in INTEGERS and getattr(getattr(item, "dtype", None), "kind", "f") in "iu"


def _contents(recorder: Recorder, item: Any) -> Any:
    if type(item) in SEQUENCES:
        return type(item)(_contents(recorder, member) for member in item)
    return recorder.contents_of(item) if type(item) is np.ndarray else item


def _positions(recorder: Recorder, target: Array, key: Any) -> Array:
    if not target.flags.writeable:
        raise UnsupportedError("the target is read-only", False)
    return np.asarray(attempt(np.arange(target.size).reshape(target.shape).__getitem__, _contents(recorder, key)))


def _flat(terms: Value, like: Value, shape: tuple[int, ...]) -> Value:
    return terms.cast(like.dtype).reshape(terms.shape[max(terms.ndim - len(shape), 0) :]).expand(shape).flat()


@Formula
def _overwritten(old: Value, new: Value, turns: Value, shape: tuple[int, ...]) -> Value:
    return (turns < 0).where(old, Value(_flat(new, old, shape).node.gather(turns.node)))


@Formula
def _summed(terms: Value, positions: Value, old: Value, sign: int) -> Value:
    flat = _flat(terms, old, positions.shape)
    return old + sign * Value(scatter_add((old.size,), [positions.flat().node], flat.node)).reshape(old.shape)


@_handles("operator:setitem", lambda target=None, key=None, *_: _is_real(target) and _has_integers(key))
def setitem(recorder: Recorder, target: Array, key: Any, source: Any) -> None:
    """Of several values for one element, the last one stays."""
    if (positions := _positions(recorder, target, key)).size:
        turns = np.full(target.shape, -1)
        turns.reshape(-1)[positions.reshape(-1)] = np.arange(positions.size)
        recorder.write(
            target, recorder.value_of(_overwritten.run(recorder, (target, source, turns, positions.shape), {}))
        )


@_handles("numpy:ufunc.at", lambda ufunc, target=None, *_: ufunc in (np.add, np.subtract) and _is_real(target))
def at(recorder: Recorder, ufunc: np.ufunc, target: Array, key: Any, terms: Any) -> None:
    if (positions := _positions(recorder, target, key)).size:
        total = _summed.run(recorder, (terms, positions, target, 1 if ufunc is np.add else -1), {})
        recorder.write(target, recorder.value_of(total))


@_handles("numpy:bincount", lambda x=None, weights=None, *_, **__: weights is not None)
def bincount(recorder: Recorder, x: Any, weights: Any, minlength: int = 0) -> Any:
    bins = np.array(_contents(recorder, x))
    if type(weights) is not np.ndarray or weights.shape != bins.shape or weights.dtype.kind == "c":
        raise UnsupportedError("the weights are not a real array as long as the bins", False)
    return _summed.run(recorder, (weights, bins, np.zeros(attempt(np.bincount, bins, None, minlength).size), 1), {})


@Formula
def _interpolated(x: Value, xp: Value, fp: Value, below: Value, left: Value | None, right: Value | None) -> Value:
    x, xp, fp = (each.cast(float) for each in (x, xp, fp))
    above = call(np.minimum, below + 1, xp.size - 1)
    x0, x1, y0, y1 = (Value(table.node.gather(at.node)) for table in (xp, fp) for at in (below, above))
    inside = x1.eq(x0).where(y1, y0 + (x - x0) * ((y1 - y0) / x1.eq(x0).where(1, x1 - x0)))
    return (x < x0).where(left or y0, (x > x1).where(right or y1, inside))


@_handles("numpy:interp", lambda *args, **kwargs: True)
def interp(recorder: Recorder, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """At a knot the slope is that of the piece to its right, or of the last piece."""
    points, knots = (attempt(np.asarray, _contents(recorder, each), float) for each in (x, xp))
    if (
        knots.ndim != 1
        or not knots.size
        or (np.shape(fp) if type(fp) is np.ndarray else (attempt(len, fp),)) != knots.shape
    ):
        raise UnsupportedError("the knots and their values do not fit", False)
    below = np.asarray(np.clip(np.searchsorted(knots, points, "right") - 1, 0, max(knots.size - 2, 0)))
    return _interpolated.run(recorder, (x, xp, fp, below, left, right), {})
