"""Jacobians, a row at a time. The row is a variable, so all of them share their kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from nbtensor.errors import FallbackError
from nbtensor.gradients.backward import backward, runs_users_code
from nbtensor.gradients.derivative import Derivative
from nbtensor.gradients.markers import value_of_node
from nbtensor.gradients.tape import Tape
from nbtensor.gradients.trees import mapped
from nbtensor.ir import UOp
from nbtensor.table.pieces import pasted
from nbtensor.table.value import Value, iota

__tracebackhide__ = True


class Jacobian(Derivative):
    title = "jacobian"

    def derived(self, tape: Tape, result: Any, inputs: tuple[UOp, ...], shaped: Callable[..., Any], aux: Any) -> Any:
        is_nested = bool(tape.inputs)

        def of_leaf(leaf: Any) -> Any:
            if leaf is None:
                return None
            if (traced := tape.real(leaf)) is None:
                what = f"one of {leaf.dtype}, shape {leaf.shape}" if hasattr(leaf, "dtype") else type(leaf).__name__
                raise TypeError(f"jacobian needs a function that gives real arrays with elements, not {what}")
            output = tape.value_of(traced._array).node
            if output.size > 2 * sum(node.size for node in inputs):
                with suppress(FallbackError):  # a rule of the user's may not be differentiable itself
                    return shaped(_by_columns(tape, output, inputs, is_nested), output.shape)
            return shaped(_by_rows(tape, output, inputs, is_nested), output.shape)

        jacobian = mapped(of_leaf, result, strictly=True)
        return (jacobian, aux) if self._has_aux else jacobian


def _by_rows(tape: Tape, output: UOp, inputs: tuple[UOp, ...], is_nested: bool) -> list[Value]:
    if is_nested:  # the rows must stay in the graph
        rows = [backward(tape, output, inputs, _unit(output, _row(tape, number))) for number in range(output.size)]
        return [_stacked(each).reshape(output.shape + each[0].shape) for each in zip(*rows, strict=True)]
    wholes, row = [np.empty(output.shape + node.shape, node.dtype.numpy) for node in inputs], _row(tape, 0)
    for number, at in enumerate(np.ndindex(output.shape)):
        row = _row(tape, number, None if runs_users_code(output) else row)
        with tape.in_passing():
            shares = tape.contents([share.node for share in backward(tape, output, inputs, _unit(output, row))])
        for whole, share in zip(wholes, shares, strict=True):
            whole[at] = share
    return [tape.value_of(whole) for whole in wholes]


def _by_columns(tape: Tape, output: UOp, inputs: tuple[UOp, ...], is_nested: bool) -> list[Value]:
    """The backward pass is linear in its seed, so its own Jacobian is the transpose of the one that is wanted."""
    with tape.watching():
        seed = tape.watch(value_of_node(output.like(1).expand(output.shape))).node
        shares = backward(tape, output, inputs, seed)
        transposes = [_by_rows(tape, share.node, (seed,), is_nested)[0] for share in shares]
    return [
        each.permute([*range(len(node.shape), each.ndim), *range(len(node.shape))]).cast(node.dtype.numpy)
        for each, node in zip(transposes, inputs, strict=True)
    ]


def _row(tape: Tape, number: int, reused: Value | None = None) -> Value:
    if reused is None:
        return tape.memory.number(np.int64(number))
    tape.memory.numbers[reused.node.slot] = np.int64(number)
    return reused


@lru_cache(64)
def _unit(output: UOp, row: Value) -> UOp:
    return iota(output.size).eq(row).cast(output.dtype.numpy).reshape(output.shape).node


def _stacked(rows: Sequence[Value]) -> Value:
    whole = Value(rows[0].node.like(0).expand((len(rows), rows[0].size)))
    for number, row in enumerate(rows):
        whole = pasted(whole, row.map(UOp.contiguous).reshape((1, row.size)), (number, 0))
    return whole
