"""`grad`, `value_and_grad` and `detach`: reverse mode on the graph of a plain NumPy function."""

from __future__ import annotations

import inspect
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import lru_cache, partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place, Site
from nbtensor.capture.sources import source_of
from nbtensor.capture.syntax import this_thread
from nbtensor.errors import FallbackError
from nbtensor.gradients.markers import detached
from nbtensor.gradients.reverse import gradients
from nbtensor.gradients.tape import Tape
from nbtensor.gradients.traced import Traced
from nbtensor.ir import Ops, UOp
from nbtensor.runs.session import Session, outside
from nbtensor.runs.settings import Settings
from nbtensor.table.value import PART_TYPES, Value

__all__ = ["detach", "grad", "value_and_grad"]
__tracebackhide__ = True

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _Harmless(Capturable, Generic[Parameters, Result]):
    """A function that looks at no array's values, so that a capture need not flush before it."""

    __name__: str
    depends_on = ("_function",)

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        update_wrapper(self, function)
        self._function = function

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return self._function(*args, **kwargs)

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        return [hooks.pending.with_recorder(place, partial(self._function, *args, **kwargs))].pop

    def __reduce__(self) -> str:
        return self.__name__


@_Harmless
def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The function that gives the gradient of `f`, whose result is one real number.

    The gradient is with respect to the positional argument `argnums`, or is a tuple if that names several. An argument
    is a float array or a number, or lists, tuples and dicts of them, and its gradient has the same form.
    """
    return Gradient(f, argnums, gives_value=False)


@_Harmless
def value_and_grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., tuple[Any, Any]]:
    """As `grad`, but the function gives the pair of `f`'s result and its gradient, for the work of the gradient."""
    return Gradient(f, argnums, gives_value=True)


@_Harmless
def detach(x: Any) -> Any:
    """The value of x, through which no gradient flows. Outside `grad` it changes nothing."""
    return _mapped(_detached, x)


def _detached(x: Any) -> Any:
    if type(x) is not Traced or not isinstance(tape := x._tape, Tape) or not tape.is_open or not x._array.size:
        return x
    return Traced(tape.array_of(detached(tape.value_of(x._array))), tape)


class Gradient(Capturable):
    __name__: str
    depends_on = ("_function", "_argnums", "_gives_value")

    def __init__(self, function: Callable[..., Any], argnums: int | Sequence[int], gives_value: bool) -> None:
        if not callable(function):
            raise TypeError(f"grad takes a function, not {type(function).__name__}. Write grad(f)(x).")
        numbers: Sequence[Any] = argnums if isinstance(argnums, tuple | list) else [argnums]
        if not numbers or not all(isinstance(number, int | np.integer) for number in numbers):
            raise TypeError(f"argnums is the position of an argument or a tuple of them, not {argnums!r}")
        self.__name__ = type(function).__name__
        update_wrapper(self, function, updated=())
        self._function, self._argnums, self._numbers, self._gives_value = function, argnums, tuple(numbers), gives_value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        hooks = this_thread.hooks
        if hooks is not None and isinstance(hooks.pending.recorder, Tape):
            try:
                return self._differentiate(hooks, hooks.pending.recorder.site.place, args, kwargs)
            finally:
                hooks.flush()
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        place = Place(source_of(code), code.co_firstlineno, None, self.__name__) if code else outside("grad")
        with Session(Settings(hooks and hooks.listener.device_name), place.source) as session:
            return self._differentiate(session.hooks, place, args, kwargs)

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        return partial(self._differentiate, hooks, place, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gradient, (self._function, self._argnums, self._gives_value)

    def __repr__(self) -> str:
        return f"<{'value and ' * self._gives_value}gradient of {self._function!r}>"

    def _differentiate(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not all(-len(args) <= number < len(args) for number in self._numbers):
            raise TypeError(f"argnums is {self._argnums}, but {len(args)} arguments were given by position")
        if isinstance(hooks.pending.recorder, Tape):
            return self._on_tape(hooks, hooks.pending.recorder, place, args, kwargs)
        with _taping(hooks, place) as tape:
            result = self._on_tape(hooks, tape, place, args, kwargs)
        return _mapped(partial(_released, hooks), result)

    def _on_tape(self, hooks: Hooks, tape: Tape, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer_inputs = len(tape.inputs)
        try:
            chosen = {number % len(args): args[number] for number in self._numbers}
            watched = _mapped(partial(_watched, tape), chosen)
            nodes = _mapped(lambda leaf: tape.value_of(leaf._array).node if type(leaf) is Traced else leaf, watched)
            step = hooks.call(place, self._function, *(watched.pop(at, arg) for at, arg in enumerate(args)), **kwargs)
            result = _one_number(tape, step())
            inputs = tuple(tape.inputs[outer_inputs:])
            tape.place = hooks.pending.site(place)
            values = dict(zip(inputs, _gradients(tape, tape.value_of(result._array), inputs), strict=True))
        except ValueError as error:  # NumPy reports any failure to convert an element as one of these
            raise error.__cause__ if isinstance(error.__cause__, FallbackError) else error from error.__cause__
        finally:
            del tape.inputs[outer_inputs:]
        found = _mapped(lambda node: Traced(tape.array_of(values[node]), tape) if type(node) is UOp else node, nodes)
        each = tuple(found[number % len(args)] for number in self._numbers)
        gradient = each if isinstance(self._argnums, tuple | list) else each[0]
        return (result, gradient) if self._gives_value else gradient


@contextmanager
def _taping(hooks: Hooks, place: Place) -> Iterator[Tape]:
    """Puts a tape in the recorder's place. Every loop and call is then recorded, however little work it does."""
    hooks.pending.flush()
    recorder, strict = hooks.pending.recorder, hooks.pending.strict
    recorder.place = hooks.pending.site(place)
    tape = hooks.pending.recorder = Tape(recorder)
    hooks.pending.strict = True
    try:
        yield tape
    finally:
        hooks.pending.recorder, hooks.pending.strict = recorder, strict
        hooks.pending.with_recorder(None, tape.close)


def _watched(tape: Tape, leaf: Any) -> Any:
    """What the function is given for one array or number. There is nothing to watch in None or in an empty array."""
    if leaf is None:
        return None
    if type(leaf) not in (np.ndarray, Traced) and not isinstance(leaf, int | float | complex | np.number):
        raise TypeError(
            f"grad is with respect to plain arrays and numbers, not a {type(leaf).__name__}. Use np.asarray."
        )
    array = np.asarray(float(leaf) if type(leaf) is int else tape.unwrapped(leaf))
    if array.dtype.kind != "f" or (native := array.dtype.newbyteorder("=")) not in PART_TYPES:
        raise TypeError(f"grad is with respect to floats, not {array.dtype}. Use astype(float), or another argnums.")
    if not array.size:
        return array.copy()
    is_readable = array.dtype == native and not any(stride % array.itemsize for stride in array.strides)
    return tape.watch(array if is_readable else array.astype(native))


def _one_number(tape: Tape, result: Any) -> Traced:
    array = tape.unwrapped(result)
    if type(array) is np.ndarray or isinstance(array, int | float | np.number):
        array = np.asarray(array)
        if array.size == 1 and array.dtype.kind in "biuf":
            return result if type(result) is Traced else Traced(tape.array_of(tape.value_of(array.copy())), tape)
        what = f"an array of {array.dtype} with shape {array.shape}" if array.shape else str(array.dtype)
    else:
        what = f"a {type(result).__name__}"
    raise TypeError(f"grad needs a function that gives one real number, and this gave {what}. Sum it, perhaps.")


def _gradients(tape: Tape, output: Value, inputs: tuple[UOp, ...]) -> tuple[Value, ...]:
    def through_operator(node: UOp, cotangent: UOp) -> Sequence[UOp]:
        if node.arg.gradient is None:
            raise FallbackError(f"{_line_of(tape, node)}: `{node.arg.kernel.name}` has no @gradient. Give it one.")
        shares: Sequence[UOp] = node.arg.gradient(node, cotangent, tape)
        return shares

    return _remembered(output, inputs) or tuple(map(Value, gradients(output.node, inputs, through_operator)))


@lru_cache(64)
def _remembered(output: Value, inputs: tuple[UOp, ...]) -> tuple[Value, ...]:
    """Nothing if there is a hand-written kernel, whose gradient may have to check its indices at each run."""
    if any(node.op is Ops.CUSTOM_KERNEL for node in output.node.toposort()):
        return ()
    return tuple(map(Value, gradients(output.node, inputs, lambda *_: ())))


def _line_of(tape: Tape, node: UOp) -> str:
    site = next((site for value, site in tape.history if node in UOp.sink(*value.parts).toposort()), tape.site)
    assert isinstance(site, Site)
    return f"line {site.place.line} of {site.place.function or 'the cell'}"


def _released(hooks: Hooks, leaf: Any) -> Any:
    """A traced result as the real array or number that it stands for."""
    if type(leaf) is not Traced:
        return leaf
    return leaf._array if leaf._array.ndim else hooks.number_in(leaf._array)


def _mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """Nested lists, tuples and dicts, with each leaf changed."""
    kind: Any = type(tree)
    if kind in (dict, OrderedDict, defaultdict):
        changed = tree.copy()
        changed.update({key: _mapped(change, member) for key, member in tree.items()})
        return changed
    if kind in (list, tuple) or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return getattr(kind, "_make", kind)([_mapped(change, member) for member in tree])
    if issubclass(kind, dict | list | tuple) or is_dataclass(kind):
        raise TypeError(f"a {kind.__name__} cannot be taken apart. Use a plain list, tuple or dict, or a named tuple.")
    return change(tree)
