"""Standard operators, with gradients. The binary ones take equal dtypes, and equal shapes or one side of size one."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from nbtensor.ovl import functions
from nbtensor.ovl.control import arange, if_
from nbtensor.ovl.lazy import STANDARD
from nbtensor.ovl.operators import Operator, gradient, operator
from nbtensor.ovl.tensors import output, output_like, position_in
from nbtensor.ovl.types import TensorType, int64

__all__ = [
    *("neg", "tanh", "sigmoid", "add", "sub", "mul", "div", "mod", "split", "concat", "sum"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
]

_LONGEST_SUM = 256  # for one worker, so that a long sum is shared out and stays accurate


def _elementwise(name: str, compute: Callable[..., Any]) -> Operator:
    @operator(name=name)
    def apply(*tensors: Any) -> Any:
        widest = max(tensors, key=lambda tensor: (tensor.size, tensor.rank))
        if any(each.dtype != widest.dtype or (each.size > 1 and each.shape != widest.shape) for each in tensors):
            types = " and ".join(str(each.tensor_type) for each in tensors)
            raise TypeError(f"{name} needs equal dtypes, and equal shapes or a side of size one, not {types}")
        result, here = output_like(widest), position_in(widest.shape)
        result[here] = compute(*(each[here if each.size > 1 else [0] * each.rank] for each in tensors))
        return result

    return apply


def _coordinates(offset: Any, shape: list[int]) -> list[Any]:
    return [offset / math.prod(shape[axis + 1 :]) % length for axis, length in enumerate(shape)]


def _offset(coordinates: list[Any], shape: list[int]) -> Any:
    return reduce(lambda offset, pair: offset * pair[1] + pair[0], zip(coordinates, shape, strict=True), 0)


def _parted(items: list[Any], axes: tuple[int, ...]) -> tuple[list[Any], list[Any]]:
    """Those of the summed axes, and the others."""
    return [items[axis] for axis in axes], [item for axis, item in enumerate(items) if axis not in axes]


@operator()
def _partial_sums(terms: Any, axes: Any = None, shape: Any = None) -> Any:
    """The sums of each block of terms, one block after another, in an array of that shape."""
    (summed, kept), sums = _parted(terms.shape, axes), output(shape, terms.dtype)
    block, place = (functions.cast(at, int64) for at in position_in([sums.size // math.prod(kept), math.prod(kept)]))
    total = functions.variable(0, terms.dtype)
    for offset in arange(block * _LONGEST_SUM, functions.minimum((block + 1) * _LONGEST_SUM, math.prod(summed))):
        along, across = iter(_coordinates(offset, summed)), iter(_coordinates(place, kept))
        total += terms[[next(along if axis in axes else across) for axis in range(terms.rank)]]
    sums[_coordinates(block * math.prod(kept) + place, sums.shape)] = total
    return sums


@gradient(_partial_sums)
@operator()
def _spread(terms: Any, sums: Any, axes: Any = None, shape: Any = None) -> Any:
    """Each term gets the element of its block."""
    spread, here = output_like(terms), position_in(terms.shape)
    (summed, kept), (along, across) = (
        _parted(terms.shape, axes),
        _parted([functions.cast(at, int64) for at in here], axes),
    )
    block = _offset(along, summed) / _LONGEST_SUM if axes else 0
    offset = block * math.prod(kept) + _offset(across, kept)
    spread[here] = sums[_coordinates(offset, sums.shape) if terms.rank else [0] * sums.rank]
    return spread


gradient(_spread)(lambda terms, _, incoming, **constants: (_zero(terms), _partial_sums(incoming, **constants)))


def _summed(terms: Any, axes: tuple[int, ...], shape: list[int]) -> Any:
    while (count := math.prod(_parted(TensorType.like(terms).shape, axes)[0])) > _LONGEST_SUM:
        terms, axes = _partial_sums(terms, axes=axes, shape=[-(-count // _LONGEST_SUM), math.prod(shape)]), (0,)
    return _partial_sums(terms, axes=axes, shape=shape)


def sum(terms: Any, axis: int | tuple[int, ...] | None = None, keepdims: bool = False) -> Any:
    """The sum along the axes, or all of them, in the dtype of the terms."""
    lengths = TensorType.like(terms).shape
    axes = tuple(range(len(lengths))) if axis is None else tuple(sorted(normalize_axis_tuple(axis, len(lengths))))
    ones = [1 if each in axes else length for each, length in enumerate(lengths)]
    return _summed(terms, axes, ones if keepdims else _parted(lengths, axes)[1])


def _summed_to(terms: Any, like: Any) -> Any:
    """The gradient of a side of size one is the sum over all the elements that it served."""
    shape = TensorType.like(like).shape
    return terms if terms.shape == shape else _summed(terms, tuple(range(terms.rank)), shape)


def _differentiable(name: str, compute: Callable[..., Any], *shares: Callable[..., Any]) -> Operator:
    """Each share gives one input's gradient, from the inputs and the incoming gradient."""
    forward, backward = _elementwise(name, compute), [_elementwise(f"{name}_gradient", share) for share in shares]
    gradient(forward)(
        lambda *tensors: [_summed_to(each(*tensors), like) for each, like in zip(backward, tensors, strict=False)]
    )
    return forward


def _logistic(x: Any) -> Any:
    return 1 / (1 + functions.exp(-x))


identity = _differentiable("identity", lambda x: x, lambda _, dz: dz)
_zero: Operator = _differentiable("zero", lambda x: 0, lambda _, dz: 0)
neg = _differentiable("neg", python.neg, lambda _, dz: -dz)
tanh = _differentiable("tanh", functions.tanh, lambda x, dz: dz * (1 - functions.tanh(x) * functions.tanh(x)))
sigmoid = _differentiable("sigmoid", _logistic, lambda x, dz: dz * _logistic(x) * _logistic(-x))
add = _differentiable("add", python.add, lambda x, y, dz: dz, lambda x, y, dz: dz)
sub = _differentiable("sub", python.sub, lambda x, y, dz: dz, lambda x, y, dz: 0 - dz)
mul = _differentiable("mul", python.mul, lambda x, y, dz: y * dz, lambda x, y, dz: x * dz)
div = _differentiable("div", python.truediv, lambda x, y, dz: dz / y, lambda x, y, dz: 0 - x / y * dz / y)
mod = _elementwise("mod", python.mod)
equal, not_equal = _elementwise("equal", python.eq), _elementwise("not_equal", python.ne)
less, less_equal = _elementwise("less", python.lt), _elementwise("less_equal", python.le)
greater, greater_equal = _elementwise("greater", python.gt), _elementwise("greater_equal", python.ge)


def _moved(position: Any, axis: int, distance: int) -> list[Any]:
    coordinates = list(position)
    coordinates[axis] = coordinates[axis] + distance
    return coordinates


def _with_length(shape: list[int], axis: int, length: int) -> list[int]:
    shape[axis] = length
    return shape


@operator()
def _cut(whole: Any, axis: int = 0, start: int = 0, length: int = 1) -> Any:
    part = output(_with_length(whole.shape, axis, length), whole.dtype)
    here = position_in(part.shape)
    part[here] = whole[_moved(here, axis, start)]
    return part


@operator()
def split(arg: Any, split_dim: Any = None, num_split: Any = None) -> Any:
    """`num_split` equal parts along the axis `split_dim`."""
    length, left_over = divmod(arg.shape[split_dim], num_split)
    if left_over:
        raise ValueError(f"an axis of length {arg.shape[split_dim]} does not split into {num_split} equal parts")
    parts = [output(_with_length(arg.shape, split_dim, length), arg.dtype) for _ in range(num_split)]
    here = position_in(parts[0].shape)
    for number, part in enumerate(parts):
        part[here] = arg[_moved(here, split_dim, number * length)]
    return parts


@operator()
def concat(*args: Any, concat_dim: Any = None) -> Any:
    """The tensors, one after another along the axis `concat_dim`."""
    if len({(each.dtype, *_with_length(each.shape, concat_dim, 1)) for each in args}) != 1:
        raise TypeError("concat needs tensors of one dtype, whose shapes differ only along concat_dim")
    *starts, total = accumulate((each.shape[concat_dim] for each in args), initial=0)
    joined = output(_with_length(args[0].shape, concat_dim, total), args[0].dtype)
    here = position_in(joined.shape)
    for part, start in zip(args, starts, strict=True):
        with if_(functions.logical_and(here[concat_dim] >= start, here[concat_dim] < start + part.shape[concat_dim])):
            joined[here] = part[_moved(here, concat_dim, -start)]
    return joined


@gradient(split)
def _join_gradients(_: Any, *gradients: Any, split_dim: int, num_split: int) -> Any:
    return concat(*gradients, concat_dim=split_dim)


@gradient(concat)
def _cut_gradient(*tensors: Any, concat_dim: int) -> list[Any]:
    lengths = [each.shape[concat_dim] for each in tensors[:-1]]
    pairs = zip(accumulate(lengths, initial=0), lengths, strict=False)
    return [_cut(tensors[-1], axis=concat_dim, start=start, length=length) for start, length in pairs]


def __dir__() -> list[str]:
    return __all__


STANDARD.update({name: each for name, each in globals().items() if isinstance(each, Operator)})
