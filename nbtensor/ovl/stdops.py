"""Standard operators, with gradients. The binary ones take equal dtypes, and equal shapes or one side of size one."""

from __future__ import annotations

import math
import operator as python
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from nbtensor.ovl import functions
from nbtensor.ovl.control import arange, if_
from nbtensor.ovl.lazy import STANDARD
from nbtensor.ovl.operators import Operator, gradient, operator
from nbtensor.ovl.tensors import output, output_like, position_in
from nbtensor.ovl.types import int64

__all__ = [
    *("neg", "tanh", "sigmoid", "add", "sub", "mul", "div", "mod", "split", "concat"),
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


@operator()
def _partial_sums(terms: Any, shape: Any = None) -> Any:
    sums = output(shape, terms.dtype)
    block = functions.cast(position_in(sums.size)[0], int64)
    total = functions.variable(0, terms.dtype)
    for offset in arange(block * _LONGEST_SUM, functions.minimum((block + 1) * _LONGEST_SUM, terms.size)):
        total += terms[_coordinates(offset, terms.shape)]
    sums[_coordinates(block, sums.shape)] = total
    return sums


def _summed_to(terms: Any, like: Any) -> Any:
    """The gradient of a side of size one is the sum over all the elements that it served."""
    while terms.shape != like.shape:
        terms = _partial_sums(terms, shape=like.shape if terms.size <= _LONGEST_SUM else -(-terms.size // _LONGEST_SUM))
    return terms


def _differentiable(name: str, compute: Callable[..., Any], *shares: Callable[..., Any]) -> Operator:
    """Each share gives one input's gradient, from the inputs and the incoming gradient."""
    forward, backward = _elementwise(name, compute), [_elementwise(f"{name}_gradient", share) for share in shares]
    gradient(forward)(
        lambda *tensors: [_summed_to(each(*tensors), like) for each, like in zip(backward, tensors, strict=False)]
    )
    return forward


def _logistic(x: Any) -> Any:
    return 1 / (1 + functions.exp(-x))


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
