"""The backward pass on a tape: reverse mode, with the rules of the operations that a graph cannot see into."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial

from nbtensor.errors import FallbackError
from nbtensor.gradients.markers import Outcome, Ruled
from nbtensor.gradients.reverse import gradients
from nbtensor.gradients.tape import Tape
from nbtensor.handwritten.scattering import gathered
from nbtensor.ir import UOp
from nbtensor.table.value import Value


def backward(tape: Tape, output: UOp, inputs: tuple[UOp, ...], seed: UOp | None = None) -> tuple[Value, ...]:
    """The cotangents of the inputs, if the output's is `seed` or else one."""
    if runs_users_code(output):
        shares = tuple(map(Value, gradients(output, inputs, partial(_by_any_rule, tape), seed)))
    else:
        shares = _remembered(output, inputs, seed)
    tape.run_routines(shares)
    return shares


@lru_cache(64)
def runs_users_code(output: UOp) -> bool:
    """Whether its backward pass does. Such code may give something else each time, or have indices to check."""
    return any(type(node.arg) is Ruled or _is_operator(node) for node in output.toposort())


def _is_operator(node: UOp) -> bool:
    return getattr(node.arg, "gradient", gathered) is not gathered


@lru_cache(64)
def _remembered(output: UOp, inputs: tuple[UOp, ...], seed: UOp | None) -> tuple[Value, ...]:
    return tuple(map(Value, gradients(output, inputs, _by_own_rule, seed)))


def _by_own_rule(node: UOp, cotangent: UOp) -> Sequence[UOp | None]:
    if type(node.arg) is not Outcome:
        return gathered(node, cotangent, None)
    routine, number = node.arg
    assert routine.pullback is not None
    shares = routine.pullback(number, Value(cotangent), *map(Value, node.src[1:]), *routine.settings)
    return [None, *(share.node for share in shares)]


def _by_any_rule(tape: Tape, node: UOp, cotangent: UOp) -> Sequence[UOp | None]:
    if type(node.arg) is Ruled:
        return [cotangent, *tape.rules[node.arg.call](node.arg.number, cotangent)]
    if not _is_operator(node):
        return _by_own_rule(node, cotangent)
    if node.arg.gradient is None:
        raise FallbackError(f"{tape.line_of(node)}: `{node.arg.kernel.name}` has no @gradient. Give it one.")
    shares: Sequence[UOp] = node.arg.gradient(node, cotangent, tape)
    return shares
