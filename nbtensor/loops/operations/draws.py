"""Random numbers: the same values as NumPy's generators give, from the same state."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import numpy as np

from nbtensor.ir import DType, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, FALSE, INT, NULL, TRUE, WORD, Slot, all_of, is_finite, when, word
from nbtensor.loops.operations import samplers
from nbtensor.loops.operations.arrays import filling, rows
from nbtensor.loops.operations.arrays.casts import kind_named
from nbtensor.loops.operations.arrays.elementwise import require_of_all
from nbtensor.loops.operations.arrays.indexing import is_integer, parts_of
from nbtensor.loops.operations.iteration import item_of, length_of
from nbtensor.loops.operations.promotion import as_index, converted
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values import generators
from nbtensor.loops.values.allocation import new_array
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.generators import STATE, Generator
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Number, Scalar, number
from nbtensor.loops.values.tuples import Tuple, new_tuple

New, Old = np.random.Generator, np.random.RandomState

ZERO, ONE = number(UOp.const(0, DOUBLE)), number(UOp.const(1, DOUBLE))
U32 = dtypes.uint32
_NOTHING = UOp.const(-0.0, DOUBLE)  # adding it keeps the sign of a zero


def in_c(name: str, x: UOp) -> UOp:
    return code.call(DOUBLE, name, x, is_pure=True)


@cache
def _address(name: str) -> int:
    try:
        return ctypes.cast(getattr(ctypes.CDLL(np.random._generator.__file__), name), ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        raise UnsupportedError(name) from None


def _exported(name: str, result: DType | None, source: Generator, *arguments: code.Int) -> Callable[[], UOp]:
    code.symbol(name := f"random_{name}", _address(name))
    return lambda: code.call(result, name, source.bits, *arguments)


def _uniform(source: Generator) -> UOp:
    return _stepped(source, 24, DOUBLE)


def _stepped(source: Generator, offset: int, result: DType) -> UOp:
    """By the function at that offset of NumPy's `bitgen_t`."""
    return code.call(result, code.load(WORD, source.bits, offset, STATE), code.load(WORD, source.bits, 0, STATE))


def _drawn(size: Value | None, dtype: DType, draw: Callable[[], UOp], is_numpy: UOp = FALSE, fill: Any = None) -> Value:
    """An array has the values that as many single draws would give. `fill` makes some of the first more quickly."""
    if size is None or size == NONE:
        here().effect()
        return number(draw(), is_numpy)
    if not (parts_of(size) and all(map(is_integer, parts_of(size)))):
        raise UnsupportedError("this size")
    array = new_array(dtype.numpy, [as_index(length) for length in parts_of(size)])
    here().effect()
    with code.counting(array.size, fill(array.size, array.data) if fill else 0) as index:
        array.write(index * dtype.itemsize, [draw()])
    here().spend(array.size)
    return array


def _quickly(source: Generator, name: str, offset: UOp = _NOTHING, scale: UOp = ONE.value) -> Callable[..., UOp]:
    return lambda count, data: samplers.floats(source, name, count, data, offset, scale)


def _positive(*values: Any) -> list[UOp]:
    floats = [converted(value, DOUBLE) for value in values]
    require(all_of(*((each > 0) & is_finite(each) for each in floats)))
    return floats


@does(New.random, Old.random, Old.random_sample)
def _random(source: Generator, size: Value | None = None) -> Value:
    return _drawn(size, DOUBLE, lambda: _uniform(source), fill=_quickly(source, "random"))


@does(New.random, New.standard_normal)
def _of_a_type(function: Any, source: Generator, size: Number | Tuple, dtype: Value) -> Value:
    if (kind := kind_named(dtype)).cls not in (np.float32, np.float64):
        raise UnsupportedError("this dtype")
    name = ("standard_uniform" if function is New.random else "standard_normal") + "_f" * (kind.dtype is not DOUBLE)
    return _drawn(size, kind.dtype, _exported(name, kind.dtype, source))


@does(Old.rand, Old.randn)
def _by_lengths(function: Any, source: Generator, *lengths: Number) -> Value:
    return (_random if function is Old.rand else _standard_normal)(source, new_tuple(*lengths) if lengths else None)


@does(New.uniform, Old.uniform)
def _between(source: Generator, low: Number = ZERO, high: Number = ONE, size: Value | None = None) -> Value:
    lowest = converted(low, DOUBLE)
    span = converted(high, DOUBLE) - lowest
    require(is_finite(span) & (span > 0))
    draw = _exported("uniform", DOUBLE, source, lowest, span)
    return _drawn(size, DOUBLE, draw, fill=_quickly(source, "random", lowest, span))


def _gaussian(source: Generator) -> Callable[[], UOp]:
    return _exported("standard_normal", DOUBLE, source) if source.of is New else lambda: _by_polar_method(source)


@routine("apart")
def _by_polar_method(source: Generator) -> UOp:
    """RandomState makes two at a time, and keeps one."""
    has_spare, spare = generators.HAS_SPARE_NORMAL, generators.SPARE_NORMAL
    result = Slot(spare[source.bits])
    spare[source.bits] = 0
    with when((had := has_spare[source.bits]).eq(0)), code.block(repeats=True) as trying:
        x, y = _uniform(source) * 2 - 1, _uniform(source) * 2 - 1
        square = x * x + y * y
        with when((square < 1) & square.ne(0)):
            factor = (in_c("log", square) * -2 / square).sqrt()
            spare[source.bits] = factor * x
            result.set(factor * y)
            code.jump(trying)
    has_spare[source.bits] = had.eq(0).cast(INT)
    return result.get()


@does(New.standard_normal, Old.standard_normal)
def _standard_normal(source: Generator, size: Value | None = None) -> Value:
    return _drawn(size, DOUBLE, _gaussian(source), fill=_quickly(source, "standard_normal"))


@does(New.normal, Old.normal)
def _normal(source: Generator, loc: Number = ZERO, scale: Number = ONE, size: Value | None = None) -> Value:
    mean, spread, draw = converted(loc, DOUBLE), converted(scale, DOUBLE), _gaussian(source)
    require(spread.bitcast(WORD) >= 0)
    return _drawn(
        size,
        DOUBLE,
        _exported("normal", DOUBLE, source, mean, spread) if source.of is New else lambda: mean + spread * draw(),
        fill=_quickly(source, "standard_normal", mean, spread),
    )


@does(New.exponential, Old.exponential)
def _exponential(source: Generator, scale: Number = ONE, size: Value | None = None) -> Value:
    (mean,) = _positive(scale)
    draw = (
        _exported("exponential", DOUBLE, source, mean)
        if source.of is New
        else lambda: mean * -in_c("log", 1 - _uniform(source))
    )
    return _drawn(size, DOUBLE, draw, fill=_quickly(source, "standard_exponential", scale=mean))


@does(New.standard_exponential, Old.standard_exponential)
def _standard_exponential(source: Generator, size: Value | None = None) -> Value:
    return _exponential(source, size=size)


@does(New.poisson, Old.poisson)
def _poisson(source: Generator, lam: Number, size: Value | None = None) -> Value:
    require(((rate := converted(lam, DOUBLE)) >= 0) & (rate < 1e9))
    return _drawn(size, _whole_type(source, size), _exported("poisson", WORD, source, rate))


@does(New.binomial)
def _binomial(source: Generator, n: Number, p: Number, size: Value | None = None) -> Value:
    trials, chance = as_index(n), converted(p, DOUBLE)
    require(all_of(trials >= 0, chance >= 0, chance <= 1))
    return _drawn(size, WORD, _exported("binomial", WORD, source, chance, trials, code.in_context("binomial", 256)))


@does(New.multinomial)
def _multinomial(source: Generator, n: Number, pvals: Array | Formula) -> Value:
    if pvals.ndim > 1 or pvals.dtype != np.float64:
        raise UnsupportedError("these probabilities")
    odds, trials = filling.aside(pvals), as_index(n)
    require_of_all(_is_probability, odds)
    total = cast(Number, natively(np.sum, odds))
    require(all_of(trials >= 0, odds.size > 0, total.value < 1 + 1e-13))
    filling.fill(counts := new_array(np.dtype(np.int64), odds.shape), number(0, TRUE))
    draw = _exported(
        "multinomial", None, source, trials, counts.data, odds.data, odds.size, code.in_context("binomial", 256)
    )
    here().effect()
    draw()
    return counts


def _is_probability(value: UOp) -> UOp:
    return (value >= 0) & (value <= 1)


@does(New.gamma)
def _gamma(source: Generator, shape: Number, scale: Number = ONE, size: Value | None = None) -> Value:
    return _drawn(size, DOUBLE, _exported("gamma", DOUBLE, source, *_positive(shape, scale)))


@does(New.beta)
def _beta(source: Generator, a: Number, b: Number, size: Value | None = None) -> Value:
    return _drawn(size, DOUBLE, _exported("beta", DOUBLE, source, *_positive(a, b)))


@does(New.chisquare, New.standard_t, New.weibull, New.pareto, New.rayleigh, New.standard_gamma)
def _of_one_parameter(function: Any, source: Generator, parameter: Number, /, size: Value | None = None) -> Value:
    return _drawn(size, DOUBLE, _exported(function.__name__, DOUBLE, source, *_positive(parameter)))


@does(New.laplace, New.gumbel, New.logistic, Old.laplace, Old.gumbel, Old.logistic)
def _placed(
    function: Any, source: Generator, loc: Number = ZERO, scale: Number = ONE, size: Value | None = None
) -> Value:
    return _drawn(size, DOUBLE, _exported(function.__name__, DOUBLE, source, converted(loc, DOUBLE), *_positive(scale)))


@does(New.geometric)
def _geometric(source: Generator, p: Number, size: Value | None = None) -> Value:
    require(((chance := converted(p, DOUBLE)) > 0) & (chance <= 1))
    return _drawn(size, WORD, _exported("geometric", WORD, source, chance))


@does(New.shuffle, Old.shuffle)
def _shuffle(source: Generator, x: Array | List) -> Value:
    if x.cls is deque or (isinstance(x, Array) and x.ndim > 1):
        raise UnsupportedError("this shuffle")
    if isinstance(x, Array):
        x.expect_store()
    code.symbol("random_interval", _address("random_interval"))
    swap_at_random(x, lambda last: code.call(WORD, "random_interval", source.bits, last))
    return NONE


def swap_at_random(items: Array | List, draw: Callable[[UOp], UOp]) -> None:
    """Each item from the last down, with one that is no later."""
    here().effect()
    with code.counting((length := length_of(items)) - 1) as done:
        places = (last := length - 1 - done), draw(last)
        for at, item in zip(places[::-1], [item_of(items, at) for at in places], strict=True):
            if isinstance(items, List):
                items.write(at, item)
            else:
                items.write(at * items.strides[0], cast(Scalar, item).components)
    if isinstance(items, List):
        items.touch()
    here().spend(length * 4)


@does(New.lognormal)
def _lognormal(source: Generator, mean: Number = ZERO, sigma: Number = ONE, size: Value | None = None) -> Value:
    return _drawn(size, DOUBLE, _exported("lognormal", DOUBLE, source, converted(mean, DOUBLE), *_positive(sigma)))


def _whole_type(source: Generator, size: Value | None) -> DType:
    if source.of is Old and size and np.dtype("long").itemsize != 8:
        raise UnsupportedError("32-bit integers")
    return WORD


def _fill_between(source: Generator, low: UOp, high: UOp, count: code.Int, data: UOp) -> None:
    _exported("bounded_uint64_fill", None, source, low, high - low - 1, count, UOp.const(source.of is Old, INT), data)()


def _below(source: Generator, low: UOp, high: UOp) -> Callable[[], UOp]:
    if source.of is Old:
        require(all_of(low < high, low >= -(1 << 31), high <= 1 << 31))
        return lambda: code.bounded(low + _by_masking(source, high - low - 1), low.lowest, high.highest - 1)
    require(low < high)
    place = code.on_stack(8)
    fill = partial(_fill_between, source, low, high, 1, place)
    return lambda: (fill(), code.bounded(code.load(WORD, place, 0, "stack"), low.lowest, high.highest - 1))[1]


@routine("hot")
def _by_masking(source: Generator, most: UOp) -> UOp:
    """RandomState's way to draw up to a number of 32 bits, which NumPy has promised never to change."""
    found, mask = Slot(0), (1 << 64 - (most | 1).math("ctlz")) - 1
    with when(most > 0), code.block(repeats=True) as trying:
        found.set(word(_stepped(source, 16, U32)) & mask)
        code.jump(trying, found.get() <= most)
    return found.get()


@does(New.integers, Old.randint)
def _integers(source: Generator, low: Number, high: Number | None = None, size: Value | None = None) -> Value:
    bounds = (as_index(low), as_index(high)) if high else (NULL, as_index(low))
    draw, is_numpy = _below(source, *bounds), TRUE if source.of is New else FALSE

    def fill(count: UOp, data: UOp) -> UOp:
        done = samplers.integers(source, count, data, *bounds)
        _fill_between(source, *bounds, count - done, data + done * 8)
        return count

    return _drawn(size, _whole_type(source, size), draw, is_numpy, fill)


@does(New.choice, Old.choice)
def _positions(source: Generator, a: Number, size: Number | Tuple) -> Value:
    return _integers(source, a, size=size)


@does(New.choice, Old.choice)
def _choice(source: Generator, a: Array | List) -> Value:
    kind = a.element if isinstance(a, Array) else a.items.kind
    if not isinstance(kind, Number) or kind.dtype.bits > 64 or (isinstance(a, Array) and a.ndim > 1):
        raise UnsupportedError("this choice")
    draw = _below(source, NULL, length_of(a))
    here().effect()
    item = item_of(a, draw())
    assert isinstance(item, Number)
    return item.whose(TRUE)


@does(New.choice, Old.choice)
def _weighted_choice(source: Generator, a: Number | Array, *, p: Array | None = None) -> Value:
    if (isinstance(a, Array) and a.ndim > 1) or (p and (p.ndim > 1 or p.dtype != np.float64)):
        raise UnsupportedError("this choice")
    count = a.shape[0] if isinstance(a, Array) else as_index(a)
    if not p:
        draw = _below(source, NULL, count)
        here().effect()
        return number(draw())
    total, is_valid = Slot(ZERO.value), Slot(p.shape[0].eq(count))
    with code.counting(p.shape[0]) as index:
        total.set(total.get() + (odds := p.read(index * p.strides[0]).components[0]))
        is_valid.set(is_valid.get() & (odds >= 0))
    require(is_valid.get() & (abs(total.get() - 1) < 1e-9))
    here().effect()
    luck, running, chosen = _uniform(source), Slot(ZERO.value), Slot(0)
    with code.counting(count - 1) as index:
        running.set(running.get() + p.read(index * p.strides[0]).components[0])
        chosen.set(chosen.get() + word(running.get() / total.get() <= luck))
    return item_of(a, chosen.get()) if isinstance(a, Array) else number(code.bounded(chosen.get(), *code.LENGTHS))


@does(New.choice, Old.choice)
def _choice_from_lists(function: Any, source: Generator, a: Number | Array | List, *, p: Array | List) -> Value:
    pool, odds = (rows.from_rows(each) if isinstance(each, List) else each for each in (a, p))
    assert isinstance(pool, Number | Array) and isinstance(odds, Array)
    return _weighted_choice(source, pool, p=odds)


@does(New.choice, Old.choice)
def _choices(source: Generator, a: Array | List, size: Value, replace: Number | None = None) -> Value:
    pool = rows.from_rows(a) if isinstance(a, List) else a
    is_sized = parts_of(size) and all(map(is_integer, parts_of(size)))
    if not isinstance(pool, Array) or pool.ndim > 1 or not is_sized or (replace and not replace.literal):
        raise UnsupportedError("this choice")
    result = new_array(pool.dtype, [as_index(each) for each in parts_of(size)])
    positions = cast(Array, _integers(source, number(pool.shape[0]), size=size))
    with code.counting(result.size) as index:
        position = positions.read(index * positions.dtype.itemsize).components[0]
        result.write(index * pool.dtype.itemsize, pool.read(position * pool.strides[0]).components)
    return result
