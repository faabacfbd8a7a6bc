"""Write a kernel as raw UOps, and add rewrite rules of your own."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nbtensor.backends import find
from nbtensor.capture.recorder import Recorder
from nbtensor.capture.syntax import this_thread
from nbtensor.codegen.program import Options
from nbtensor.handwritten.calling import Calls
from nbtensor.handwritten.raw import Parameter, from_uops
from nbtensor.handwritten.tracing import reach_of
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir import rewrite as engine
from nbtensor.ir.handwritten import Custom, Handwritten, siblings
from nbtensor.ir.rewrite import Rule
from nbtensor.ir.trace import Firing, recording
from nbtensor.ir.verify import VerificationError
from nbtensor.runs.fusing import fusing
from nbtensor.runs.operands import plain
from nbtensor.runs.settings import State
from nbtensor.schedule.own_rules import with_own_rules

__all__ = ["VerificationError", "kernel", "output", "rewrite", "rule", "use_rules"]

_outputs: ContextVar[list[UOp]] = ContextVar("outputs")


class Tensor:
    """A kernel's input or output. `x[i, j]` is an INDEX, and `x[i, j, gate]` one that a bool can switch off."""

    def __init__(self, role: str, number: int, shape: tuple[int, ...], dtype: DType) -> None:
        if min(shape, default=1) < 1 or math.prod(shape) >= 1 << 56:
            raise ValueError(f"a kernel's tensor needs at least one element, and must be able to exist, unlike {shape}")
        self.shape, self.dtype = shape, dtype
        self._pointer = UOp(
            Ops.DEFINE_GLOBAL, dtypes.pointer(dtype, math.prod(shape)), arg=Parameter(role, number, shape)
        )

    def __getitem__(self, key: UOp | int | tuple[UOp | int, ...]) -> UOp:
        entries = key if isinstance(key, tuple) else (key,)
        index = (each if isinstance(each, UOp) else UOp.const(operator.index(each)) for each in entries)
        return UOp(Ops.INDEX, self._pointer.dtype, (self._pointer, *index))

    __iter__ = None  # or Python would index it for ever


def output(shape: int | Iterable[int], dtype: DType | DTypeLike) -> Tensor:
    """Declares an output of the kernel that is being built. Elements that it does not write are zero."""
    if (declared := _outputs.get(None)) is None:
        raise RuntimeError("output belongs inside a function under @uops.kernel")
    lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    tensor = Tensor("output", len(declared), lengths, dtypes.of(dtypes.of(dtype).numpy))
    declared.append(tensor._pointer)
    return tensor


def kernel(build: Callable[..., UOp]) -> Callable[..., Any]:
    """Makes a function that builds a kernel's body one that runs it on arrays, and gives its outputs.

    The builder gets a tensor for each array, and any keywords as they are. It returns its stores, inside their loops.
    """

    def run(recorder: Recorder, /, *arrays: Any, **constants: Any) -> Any:
        if reach_of((build, constants)).holds_arrays:
            recorder.flush()
        inputs = [np.asarray(plain(recorder, array)) for array in arrays]
        written, calls = _built(build, inputs, constants), Calls(recorder)
        _try_any_target_text(written, inputs)
        results = calls.arrays_of(calls.call(written, calls.inputs(inputs)))
        return results[0] if len(results) == 1 else tuple(results)

    return wraps(build, updated=())(fusing(run))


def _built(build: Callable[..., UOp], arrays: Sequence[Any], constants: dict[str, Any]) -> Handwritten:
    inputs = [Tensor("input", number, each.shape, dtypes.of(each.dtype)) for number, each in enumerate(arrays)]
    token = _outputs.set(outputs := list[UOp]())
    try:
        body = build(*inputs, **constants)
    finally:
        _outputs.reset(token)
    if not isinstance(body, UOp) or not outputs:
        raise VerificationError(f"{build.__name__} must declare an output with uops.output, and return a UOp of stores")
    return from_uops(build.__name__, body, (*(each._pointer for each in inputs), *outputs))


def _try_any_target_text(written: Handwritten, arrays: Sequence[Any]) -> None:
    """Only the device can tell whether the text is right, and it should say so before other work depends on it."""
    if not any(node.op in (Ops.CUSTOM, Ops.CUSTOMI) for node in UOp.sink(*written.effects).toposort()):
        return
    inputs = [UOp.buffer(slot, each.size, each.dtype).reshape(each.shape) for slot, each in enumerate(arrays)]
    outputs = siblings(UOp(Ops.CUSTOM_KERNEL, written.outputs[0].dtype, inputs, Custom(written, 0)))
    stores = (UOp.buffer(slot, each.size, each.dtype).store(each) for slot, each in enumerate(outputs, len(inputs)))
    device = find(this_thread.hooks.listener.device_name)
    try:
        device.prepare(UOp.sink(*stores), Options())
    except Exception as error:
        language = "LLVM IR for cpu, and OpenCL C for the others"
        raise VerificationError(
            f"{device.name} refused the text in {written.name}, which must be {language}: {error}"
        ) from None


def rule(*ops: Ops) -> Callable[[Callable[[UOp], UOp | None]], Rule]:
    """Makes a function a rule for nodes with those ops. It gives a node's replacement, or None to leave it alone."""
    if not ops or not all(isinstance(op, Ops) for op in ops):
        raise TypeError("name the ops that the rule is for, as in @uops.rule(Ops.ADD)")
    return engine.rule(*ops)


def _only_rules(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    if not all(isinstance(each, Rule) for each in rules):
        raise TypeError("a rule is a function under @uops.rule(...)")
    return rules


def use_rules(*rules: Rule) -> None:
    """From now on these rules, and no earlier ones, rewrite each tensor graph before it is scheduled."""
    State.rules = _only_rules(rules)


@dataclass(frozen=True)
class Rewriting:
    """The graph that some rules left, and each firing: its `rule`, and the node `before` and `after`."""

    graph: UOp
    firings: tuple[Firing, ...]

    def __repr__(self) -> str:
        return "\n".join(f"{each.rule}: {each.before!r} -> {each.after!r}" for each in self.firings) or "No rule fired."


def rewrite(graph: UOp, *rules: Rule) -> Rewriting:
    """Applies the rules to a tensor graph or a kernel's body, from the leaves up, until none fires."""
    if not isinstance(graph, UOp):
        raise TypeError(f"rewrite takes a UOp, such as last_run().graph, not {type(graph).__name__}")
    with recording() as trace:
        result = with_own_rules(graph, _only_rules(rules))
    return Rewriting(result, tuple(firing for each in trace.rewrites for firing in each.firings))


def __dir__() -> list[str]:
    return __all__
