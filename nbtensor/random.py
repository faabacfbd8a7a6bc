"""Random numbers that are a function of a seed and a position, so that they fuse like any other arithmetic.

Element n of a draw comes from Threefry-2x32-20 with the counter n and the seed as its key. There is no state: the same
seed gives the same numbers, and `split` gives new seeds.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from nbtensor.capture.recorder import Recorder
from nbtensor.codegen.maths.floats import LAYOUTS
from nbtensor.ir import DType, Ops, UOp, dtypes, evaluate
from nbtensor.runs.fusing import fusing
from nbtensor.runs.operands import plain, recorded
from nbtensor.table.value import Value, aligned

__all__ = ["normal", "split", "threefry", "uniform"]

_Shape = SupportsIndex | Iterable[SupportsIndex]
# No array is long enough for its own counters to reach these.
_ANGLES, _SEEDS = 1 << 62, 1 << 63


def _word(recorder: Recorder, number: Any, name: str) -> np.uint64:
    if not isinstance(number, int | np.integer):
        recorder.flush()
    try:
        return np.uint64(operator.index(number))
    except TypeError:
        raise TypeError(f"the {name} must be one integer, not {type(number).__name__}") from None
    except OverflowError:
        raise ValueError(f"the {name} must be from 0 to 2**64 - 1, not {number}") from None


def _lengths(recorder: Recorder, shape: Any) -> tuple[int, ...]:
    if not all(type(length) is int for length in (shape if type(shape) is tuple else [shape])):
        recorder.flush()
    lengths = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if min(lengths, default=0) < 0 or math.prod(lengths) >= _ANGLES // 8:
        raise ValueError(f"no array can have the shape {lengths}")
    return lengths


def _unit(word: UOp, dtype: DType) -> UOp:
    """A number in [0, 1): the word's top bits become the fraction of a float between one and two."""
    fraction, bias, unsigned = LAYOUTS[dtype]
    return ((word >> (word.dtype.bits - fraction)).cast(unsigned) | (bias << fraction)).bitcast(dtype) - 1


def _draw(
    recorder: Recorder, seed: Any, shape: _Shape, dtype: DTypeLike, build: Callable[..., Value], *more: Any
) -> Any:
    key, lengths = _word(recorder, seed, "seed"), _lengths(recorder, shape)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"random numbers are float32 or float64, not {np.dtype(dtype)}; convert them with astype")
    if np.broadcast_shapes(lengths, *map(np.shape, more)) != lengths:
        raise ValueError(f"mean and std must broadcast to the shape {lengths}")
    if 0 in lengths:
        return np.empty(lengths, dtype)
    counter = UOp.iota(math.prod(lengths)).reshape(lengths).cast(dtypes.uint64)
    return recorded(recorder, lambda word, *rest: [build(counter, word.node, dtypes.of(dtype), *rest)], key, *more)[0]


@fusing
def threefry(recorder: Recorder, counter: ArrayLike, key: ArrayLike) -> Any:
    """One Threefry-2x32-20 block for each counter and key, which broadcast.

    Counters, keys and results are pairs of 32-bit words, each pair held in a uint64 with word 0 in the low half.
    """
    items = [_word(recorder, item, "word") if type(item) is int else plain(recorder, item) for item in (counter, key)]
    for dtype in map(np.result_type, items):
        if dtype.kind not in "iu":
            raise TypeError(f"counters and keys are integers, not {dtype}; give a list of large ones dtype=np.uint64")
    if 0 in (shape := np.broadcast_shapes(*map(np.shape, items))):
        return np.empty(shape, np.uint64)

    def block(*words: Value) -> list[Value]:
        first, second = (word.node for word in aligned(*(word.cast(np.uint64) for word in words)))
        return [Value(first.alu(Ops.THREEFRY, second))]

    return recorded(recorder, block, *items)[0]


@fusing
def uniform(recorder: Recorder, seed: SupportsIndex, shape: _Shape, dtype: DTypeLike = np.float64) -> Any:
    """Numbers in [0, 1), with the same bits on every device, schedule and thread count."""
    return _draw(recorder, seed, shape, dtype, lambda at, key, real: Value(_unit(at.alu(Ops.THREEFRY, key), real)))


def _box_muller(counter: UOp, key: UOp, dtype: DType, mean: Value, std: Value) -> Value:
    block = counter.alu(Ops.THREEFRY, key)
    if dtype is dtypes.float64:
        tail, turn = 1 - _unit(block, dtype), _unit((counter + _ANGLES).alu(Ops.THREEFRY, key), dtype)
    else:
        tail = ((block >> 33).cast(dtypes.int32) | 1).cast(dtype) * 2.0**-31
        turn = _unit(block.cast(dtypes.uint32), dtype)
    standard = Value((tail.math("log") * -2).sqrt() * (turn * math.tau).math("cos"))
    return standard * std.cast(dtype.numpy) + mean.cast(dtype.numpy)


@fusing
def normal(
    recorder: Recorder,
    seed: SupportsIndex,
    shape: _Shape,
    mean: ArrayLike = 0,
    std: ArrayLike = 1,
    dtype: DTypeLike = np.float64,
) -> Any:
    """Normally distributed numbers, by the Box-Muller transform. `mean` and `std` may be arrays that broadcast."""
    if isinstance(std, int | float | np.integer | np.floating) and std < 0:
        raise ValueError(f"std cannot be negative, and is {std}")
    return _draw(recorder, seed, shape, dtype, _box_muller, plain(recorder, mean), plain(recorder, std))


@fusing
def split(recorder: Recorder, seed: SupportsIndex, count: int = 2) -> NDArray[np.uint64]:
    """New seeds, whose numbers are independent of one another's and of this seed's."""
    key, (length,) = _word(recorder, seed, "seed"), _lengths(recorder, (count,))
    seeds: NDArray[np.uint64] = evaluate.threefry(np.arange(length, dtype=np.uint64) + _SEEDS, np.array([key]))
    return seeds


def __dir__() -> list[str]:
    return __all__
