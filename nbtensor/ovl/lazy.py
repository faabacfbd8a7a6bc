"""Calls of operators that have not been run, and the tensor graph that they make."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from nbtensor.capture.harmless import Deferring
from nbtensor.handwritten.calling import Calls
from nbtensor.ir import UOp
from nbtensor.ir.handwritten import Handwritten
from nbtensor.ovl.types import TensorType, Typed

Tensor = Any  # an input of a call: an array, a TensorFlow tensor, an OperatorOutput or a Placeholder
STANDARD: dict[str, Callable[..., Call]] = {}  # `stdops` enters its operators here, by name


class Gradients(Protocol):
    """A call's gradients, from its inputs and then a cotangent for each output."""

    @property
    def inputs(self) -> int: ...

    def gradients(self, tensors: Sequence[Tensor]) -> list[Tensor] | None: ...

    def needs_values(self, tensors: Sequence[Tensor]) -> bool: ...

    def __call__(self, node: UOp, cotangent: UOp, recorder: Any) -> list[UOp]: ...


def _standard(name: str, *, reflected: bool = False) -> Callable[..., Call]:
    def method(self: Lazy, *others: Any) -> Call:
        operands = [each._single(SyntaxError) if isinstance(each, Call) else each for each in (self, *others)]
        return STANDARD[name](*operands[:: -1 if reflected else 1])

    return method


class Lazy(Typed, Deferring):
    """Its operators are those of `stdops`, which are themselves written with this module."""

    __array_ufunc__ = None  # so that an array on the left leaves arithmetic to us

    __add__, __radd__ = _standard("add"), _standard("add", reflected=True)
    __sub__, __rsub__ = _standard("sub"), _standard("sub", reflected=True)
    __mul__, __rmul__ = _standard("mul"), _standard("mul", reflected=True)
    __truediv__, __rtruediv__ = _standard("div"), _standard("div", reflected=True)
    __mod__, __rmod__ = _standard("mod"), _standard("mod", reflected=True)
    __lt__, __le__, __neg__ = _standard("less"), _standard("less_equal"), _standard("neg")
    __gt__, __ge__ = _standard("greater"), _standard("greater_equal")
    __eq__, __ne__ = _standard("equal"), _standard("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        raise SyntaxError("an operator's output has no truth value yet; test the array that ovl.evaluate gives")

    def __array__(self, *_: object, **__: object) -> Any:
        raise TypeError("an operator's output, or a gradient's input, has no values yet; ovl.evaluate gives them")


class NoValuesError(TypeError):
    """A gradient has asked for values while only its types were being checked."""


class Placeholder(Lazy):
    """What a gradient is traced on. Under `nbtensor.grad` it stands for a node of the graph."""

    def __init__(self, tensor_type: TensorType, node: UOp | None = None) -> None:
        self.tensor_type, self.node = tensor_type, node


class OperatorOutput(Lazy):
    def __init__(self, call: Call, number: int) -> None:
        output = call.kernel.outputs[number]
        self.call, self.number, self.tensor_type = call, number, TensorType(output.shape, output.dtype.numpy)

    def __repr__(self) -> str:
        return f"<output {self.number} of {self.call.kernel.name}, {self.tensor_type}>"


class Call(Lazy):
    """An operator on its inputs. Item n is output n, and with only one output it stands for that."""

    def __init__(
        self, kernel: Handwritten, inputs: Sequence[Tensor], types: Sequence[TensorType], pullback: Gradients | None
    ) -> None:
        self.kernel, self.inputs, self.types, self.pullback = kernel, inputs, types, pullback
        self._numbers = range(len(kernel.outputs) - bool(kernel.checks))

    @property
    def tensor_type(self) -> TensorType:  # type: ignore[override]
        return self._single(ValueError).tensor_type

    def _single(self, error: type[Exception]) -> OperatorOutput:
        if len(self) > 1:
            raise error(f"{self.kernel.name} has {len(self)} outputs; choose one by indexing")
        return OperatorOutput(self, 0)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, int) and not -len(self) <= key < len(self):
            raise IndexError(f"{self.kernel.name} has no output {key}; to index an output's elements, evaluate it")
        chosen = self._numbers[key]
        return OperatorOutput(self, chosen) if isinstance(chosen, int) else [self[number] for number in chosen]

    def __iter__(self) -> Iterator[OperatorOutput]:
        return (OperatorOutput(self, number) for number in self._numbers)

    def __repr__(self) -> str:
        return f"<{self.kernel.name}: {', '.join(repr(output.tensor_type) for output in self)}, not yet evaluated>"


def is_tensorflow(item: object) -> bool:
    return "tensorflow" in sys.modules and bool(sys.modules["tensorflow"].is_tensor(item))


def as_input(item: Any) -> Tensor:
    if isinstance(item, Call):
        return item._single(ValueError)
    if not (isinstance(item, Lazy | np.ndarray) or is_tensorflow(item)):
        raise TypeError(f"an input is an array, a TensorFlow tensor or an operator's output, not {type(item).__name__}")
    return np.asarray(item) if isinstance(item, np.ndarray) else item


def outputs_among(items: Any) -> list[OperatorOutput | Placeholder]:
    """An operator stands for all its outputs."""
    listed = items if isinstance(items, list | tuple) else [items]
    for item in listed:
        if not isinstance(item, Lazy):
            raise TypeError(f"only operators and their outputs can be run, not {type(item).__name__}")
    return [output for item in listed for output in (item if isinstance(item, Call) else [item])]


def calls_behind(tensors: Iterable[Tensor]) -> list[Call]:
    """Each comes after those that it reads."""
    order: dict[int, Call] = {}
    stack = [each.call for each in tensors if isinstance(each, OperatorOutput)][::-1]
    while stack:
        sources = (each.call for each in stack[-1].inputs if isinstance(each, OperatorOutput))
        if (waiting := next((call for call in sources if id(call) not in order), None)) is not None:
            stack.append(waiting)
        else:
            order.setdefault(id(stack[-1]), stack.pop())
    return list(order.values())


def inputs_behind(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [*tensors, *(each for call in calls_behind(tensors) for each in call.inputs)]


def leaves_behind(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The arrays and TensorFlow tensors that they are computed from."""
    return list({id(each): each for each in inputs_behind(tensors) if not isinstance(each, Lazy)}.values())


def nodes_of(
    tensors: Sequence[Tensor], calls: Calls, values: Mapping[int, Any] | None = None, *, merges: bool = True
) -> list[UOp]:
    """`values` gives an array for each TensorFlow tensor, by its id."""
    arrays = {id(leaf): (values or {}).get(id(leaf), leaf) for leaf in leaves_behind(tensors)}
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise TypeError("an input is a TensorFlow tensor; use as_tensorflow, or give it NumPy arrays")
    leaves, outputs = dict(zip(arrays, calls.inputs(list(arrays.values())), strict=True)), dict[int, list[UOp]]()

    def node_of(tensor: Tensor) -> UOp:
        if isinstance(tensor, Placeholder):
            if tensor.node is None:
                raise NoValuesError("the inputs of a gradient have values only while a derivative is being computed")
            return tensor.node
        return outputs[id(tensor.call)][tensor.number] if isinstance(tensor, OperatorOutput) else leaves[id(tensor)]

    for call in calls_behind(tensors):
        inputs = list(map(node_of, call.inputs))
        if [(node.shape, node.dtype) for node in inputs] != [(t._lengths, t.dtype._element) for t in call.types]:
            raise ValueError(f"an input of {call.kernel.name} has changed its shape or its dtype since the call")
        if not merges:
            is_computed = (isinstance(each, OperatorOutput) for each in call.inputs)
            inputs = [node.contiguous() if apart else node for node, apart in zip(inputs, is_computed, strict=True)]
        outputs[id(call)] = calls.call(call.kernel, inputs, call.pullback)
    return list(map(node_of, tensors))
