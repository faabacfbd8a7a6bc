"""Operators as one op of a TensorFlow graph, with their gradients."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbtensor.ovl.lazy import (
    Gradients,
    OperatorOutput,
    Tensor,
    as_input,
    calls_behind,
    is_tensorflow,
    leaves_behind,
    outputs_among,
)
from nbtensor.ovl.running import MERGING_LEVEL, recorded
from nbtensor.ovl.stdops import add, identity
from nbtensor.ovl.types import TensorType


def as_tensorflow(tensor_list: Any, opt_level: int = 3) -> Any:
    """The outputs as TensorFlow tensors: one for one output, else a list. They run on nbtensor's default device."""
    try:
        import tensorflow as tf  # late, as it is optional and takes seconds to load
    except ImportError as error:
        raise ImportError("as_tensorflow needs TensorFlow: pip install 'nbtensor[tensorflow]'") from error
    outputs = outputs_among(tensor_list)
    leaves = list(filter(is_tensorflow, leaves_behind(outputs)))

    def run(*arrays: Any) -> Any:
        return recorded(outputs, opt_level, dict(zip(map(id, leaves), map(np.asarray, arrays), strict=True)))

    def backward(*cotangents: Any) -> list[Any]:
        incoming = [
            tf.ensure_shape(tf.convert_to_tensor(dy), y.shape) for dy, y in zip(cotangents, outputs, strict=True)
        ]
        gradients = _gradients(outputs, incoming, leaves)
        lazy = [each for each in gradients if isinstance(each, OperatorOutput)]
        computed = iter(tf.nest.flatten(as_tensorflow(lazy, opt_level)) if lazy else ())
        return [next(computed) if isinstance(each, OperatorOutput) else each for each in gradients]

    def forward(*tensors: Any) -> Any:
        results = tf.nest.flatten(tf.numpy_function(run, tensors, [each.dtype.as_numpy() for each in outputs]))
        return [tf.ensure_shape(result, each.shape) for result, each in zip(results, outputs, strict=True)], backward

    results = tf.custom_gradient(forward)(*map(tf.convert_to_tensor, leaves))
    return results[0] if len(results) == 1 else list(results)


vars(as_tensorflow)["autograph_info__"] = None  # as on an operator


def _shares(pullback: Gradients, tensors: Sequence[Tensor]) -> list[Tensor] | None:
    """A gradient that evaluates its inputs becomes one op, which is not differentiated further."""
    if not pullback.needs_values(tensors):
        return pullback.gradients(tensors)
    tf, inputs = sys.modules["tensorflow"], tensors[: pullback.inputs]

    def run(*arrays: Any) -> list[Any]:
        if (shares := pullback.gradients([identity(np.asarray(each))[0] for each in arrays])) is None:
            raise LookupError("a gradient gave None")
        return recorded([identity(each) for each in shares], MERGING_LEVEL)

    given = [as_tensorflow(each) if isinstance(each, OperatorOutput) else each for each in tensors]
    found = tf.numpy_function(run, given, [TensorType.like(each).dtype.as_numpy() for each in inputs])
    return [tf.ensure_shape(share, each.shape) for share, each in zip(tf.nest.flatten(found), inputs, strict=True)]


def _gradients(outputs: Sequence[Tensor], cotangents: Sequence[Tensor], leaves: Sequence[Tensor]) -> list[Tensor]:
    """Reverse mode over the calls. What it gives is lazy too, so the gradients merge as the operators do."""
    sums: dict[object, Tensor] = {}

    def key(tensor: Tensor) -> object:
        return (id(tensor.call), tensor.number) if isinstance(tensor, OperatorOutput) else id(tensor)

    def accumulate(tensors: Sequence[Tensor], shares: Sequence[Tensor]) -> None:
        for tensor, share in zip(tensors, shares, strict=True):
            sums[key(tensor)] = as_input(add(sums[key(tensor)], share)) if key(tensor) in sums else share

    accumulate(outputs, cotangents)
    varying, calls = set(map(key, leaves)), []
    for call in calls_behind(outputs):
        if not varying.isdisjoint(map(key, call.inputs)):
            varying.update(map(key, call))
            calls.append(call)
    for call in reversed(calls):
        incoming = [sums.get(key(each), np.broadcast_to(each.dtype.as_numpy()(0), each.shape)) for each in call]
        if call.pullback is None or (shares := _shares(call.pullback, [*call.inputs, *incoming])) is None:
            raise LookupError(f"{call.kernel.name} has no gradient; give it one with @gradient")
        accumulate(call.inputs, shares)
    return [sums[key(leaf)] for leaf in leaves]
