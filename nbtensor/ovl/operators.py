"""`@operator` and `@gradient`: a function that describes one worker, and what calling it gives."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import update_wrapper
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from nbtensor.capture.harmless import is_inert
from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place
from nbtensor.capture.recorder import Recorder
from nbtensor.gradients.tape import Tape
from nbtensor.handwritten.calling import Calls
from nbtensor.handwritten.tracing import reach_of
from nbtensor.ir import UOp
from nbtensor.ir.handwritten import Handwritten, siblings
from nbtensor.ovl.assignments import with_stores
from nbtensor.ovl.lazy import Call, NoValuesError, Placeholder, Tensor, as_input, nodes_of
from nbtensor.ovl.statements import Traced, tracing
from nbtensor.ovl.tensors import InputTensor, OutputTensor
from nbtensor.ovl.translation import translate
from nbtensor.ovl.types import TensorType
from nbtensor.runs.fusing import fusing

Gradient = TypeVar("Gradient", bound=Callable[..., Any])

MOST_REMEMBERED = 32  # traces of one operator

_Kind = inspect.Parameter
_differentiating = ContextVar("differentiating", default=False)  # two operators may be each other's gradient


class Operator(Capturable):
    """Calling it traces its function for the inputs' types, and gives outputs that `evaluate` can compute."""

    __name__: str
    __qualname__: str
    autograph_info__ = None  # so that `tf.function` calls it as it is, and does not rewrite its source

    def __init__(self, function: Callable[..., Any], name: str | None, forbids_none: bool) -> None:
        update_wrapper(self, function, updated=())
        self.__name__ = name or getattr(function, "__name__", type(function).__name__)
        self._function, self._traceable, self._forbids_none = function, with_stores(function), forbids_none
        self._gradient: Callable[..., Any] | None = None
        self._kernels: dict[Hashable, Handwritten] = {}  # by all that a trace depends on
        parameters = inspect.signature(function).parameters.values()
        by_position = (each for each in parameters if each.kind in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD))
        self._inputs = [each.name for each in by_position if each.default is each.empty]
        self._rest = next((each.name for each in parameters if each.kind is _Kind.VAR_POSITIONAL), None)
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}

    def __call__(self, /, *inputs: Any, **constants: Any) -> Call:
        has_stand_ins = any(isinstance(each, np.ndarray) and not issubclass(type(each), np.ndarray) for each in inputs)
        if has_stand_ins:  # which `grad` gives in place of arrays
            return _call_in_a_capture(self, *inputs, **constants)
        call = self._call(inputs, constants)
        if call.pullback is not None and not _differentiating.get():
            with suppress(NoValuesError):  # it is checked when it runs, then
                if call.pullback.gradients(_placeholders([*call.inputs, *call])) is None:
                    call.pullback = None
        return call

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        return _call_in_a_capture.join(hooks, place, (self, *args), kwargs)

    def _call(self, arguments: Sequence[Any], constants: Mapping[str, Any]) -> Call:
        if len(arguments) < len(self._inputs) or (len(arguments) > len(self._inputs) and self._rest is None):
            wanted = f"{'at least ' * bool(self._rest)}{len(self._inputs)}"
            raise TypeError(f"{self.__name__} takes {wanted} inputs, not {len(arguments)}; constants go by keyword")
        inputs, constants = tuple(map(as_input, arguments)), self._defaults | dict(constants)
        for name, value in constants.items():
            if value is None and self._forbids_none:
                raise ValueError(f"{self.__name__} needs a value for its constant {name!r}")
        types = tuple(map(TensorType.like, inputs))
        key = reach_of((self._function, constants)).key
        if key is None or (kernel := self._kernels.get((types, key))) is None:
            kernel = translate(self._trace(types, constants))
            if key is not None:
                self._kernels = {(types, key): kernel, **dict(islice(self._kernels.items(), MOST_REMEMBERED))}
        pullback = (
            None if self._gradient is None else Pullback(self, tuple(map(_Constant, constants.items())), len(inputs))
        )
        return Call(kernel, inputs, types, pullback)

    def _trace(self, types: Sequence[TensorType], constants: Mapping[str, Any]) -> Traced:
        with tracing() as trace:
            tensors = [InputTensor(each, number) for number, each in enumerate(types)]
            more = (f"{self._rest}[{number}]" for number in range(len(types)))
            trace.names |= zip((each._memory for each in tensors), (*self._inputs, *more), strict=False)
            returned = self._traceable(*tensors, **constants)
            body = trace.close(trace.blocks[0])
        outputs = [] if returned is None else returned if isinstance(returned, list | tuple) else [returned]
        for each in outputs:
            if not isinstance(each, OutputTensor):
                raise TypeError(f"{self.__name__} returned {each!r}; an operator returns what `output` gave it")
        memories = tuple(each._memory for each in outputs)
        if not memories or sorted(memories, key=lambda memory: memory.number) != trace.outputs:
            declared = len(trace.outputs)
            raise ValueError(
                f"{self.__name__} must return each output once; it declared {declared} and returned {len(outputs)}"
            )
        if trace.grid is None:
            raise ValueError(f"{self.__name__} must call position_in, to say how many workers there are")
        trace.names |= {memory: f"output {number}" for number, memory in enumerate(memories)}
        return Traced(self.__name__, trace.grid, trace.position, memories, body, tuple(trace.names.items()))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kernels": {}}  # for Dask and joblib, whose workers trace it again

    def __repr__(self) -> str:
        return f"<operator {self.__name__}>"


@fusing
def _call_in_a_capture(recorder: Recorder, operator: Operator, /, *inputs: Any, **constants: Any) -> Call:
    if reach_of((operator._function, constants)).holds_arrays:
        recorder.flush()
    return operator(*inputs, **constants)


def _placeholders(tensors: Sequence[Tensor]) -> list[Placeholder]:
    return [Placeholder(TensorType.like(each)) for each in tensors]


class _Constant:
    """A name and its value, which need not be hashable: any but a plain value is known by its identity."""

    def __init__(self, item: tuple[str, Any]) -> None:
        self.name, self.value = item
        self.key = self.name, repr(self.value) if is_inert(self.value) else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Constant) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True)
class Pullback:
    """The gradient of one call. Tensor graphs carry it, so it holds none of the call's arrays."""

    operator: Operator
    constants: tuple[_Constant, ...]
    inputs: int

    def gradients(
        self, tensors: Sequence[Tensor], bare: Callable[[Any], Any] = lambda each: each
    ) -> list[Tensor] | None:
        """From the inputs and then a cotangent for each output. None if the gradient declines to give any one."""
        assert self.operator._gradient is not None
        token = _differentiating.set(True)
        try:
            returned = self.operator._gradient(*tensors, **{each.name: each.value for each in self.constants})
        finally:
            _differentiating.reset(token)
        found = list(returned) if isinstance(returned, list | tuple | Call) else [returned]
        if any(each is None for each in found):
            return None
        gradients = [as_input(np.asarray(each) if isinstance(each, np.number) else each) for each in map(bare, found)]
        got, wanted = ([TensorType.like(each) for each in group] for group in (gradients, tensors[: self.inputs]))
        if got != wanted:
            raise TypeError(
                f"the gradient of {self.operator.__name__} must give {wanted}, like its inputs, not {got}. "
                "ovl.stdops.sum adds up the terms of an input that workers share."
            )
        return gradients

    def needs_values(self, tensors: Sequence[Tensor]) -> bool:
        """Whether the gradient calls `evaluate`."""
        try:
            self.gradients(_placeholders(tensors))
        except NoValuesError:
            return True
        return False

    def __call__(self, node: UOp, cotangent: UOp, recorder: Tape) -> list[UOp]:
        outputs = siblings(node)[: -1 if node.arg.kernel.checks else None]
        nodes = [*node.src, *(cotangent if each is node else each.like(0).expand(each.shape) for each in outputs)]
        tensors = [Placeholder(TensorType(each.shape, each.dtype.numpy), each) for each in nodes]
        if (gradients := self.gradients(tensors, recorder.unwrapped)) is None:
            raise TypeError(f"the gradient of {self.operator.__name__} gave None, so it has none")
        found = nodes_of(gradients, calls := Calls(recorder))
        calls.check()
        return found


def operator(
    forbid_none_valued_constants: bool = True, name: str | None = None
) -> Callable[[Callable[..., Any]], Operator]:
    """Makes a function that describes one worker an operator.

    Its parameters without defaults are input tensors. Those with defaults are constants, which are compiled in.
    """
    if callable(forbid_none_valued_constants) or isinstance(forbid_none_valued_constants, str):
        raise TypeError("write @operator() or @operator(name=...), with the parentheses")
    return lambda function: Operator(function, None if name is None else str(name), forbid_none_valued_constants)


def gradient(op: Operator) -> Callable[[Gradient], Gradient]:
    """Attaches a vector-Jacobian product: an operator, or a function that composes or evaluates operators.

    It takes the inputs, then a gradient for each output, and the constants by keyword. It gives one for each input.
    """
    if not isinstance(op, Operator):
        raise TypeError(f"gradient takes an operator, not {op!r}")

    def attach(function: Gradient) -> Gradient:
        if op._gradient is not None:
            raise ValueError(f"{op.__name__} has a gradient already; define the operator again to give it another")
        op._gradient = function
        return function

    return attach
