"""What `grad` and `jacobian` share: they run a function on a tape, with stand-ins for some of its arguments."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place, SilentSite
from nbtensor.capture.sources import source_of
from nbtensor.capture.syntax import this_thread
from nbtensor.errors import FallbackError
from nbtensor.gradients.backward import backward
from nbtensor.gradients.columns import Column
from nbtensor.gradients.dispatch import TapeDispatcher
from nbtensor.gradients.tape import Tape
from nbtensor.gradients.traced import Traced
from nbtensor.gradients.trees import mapped
from nbtensor.ir import UOp
from nbtensor.jitted import jit
from nbtensor.runs.session import Session, outside
from nbtensor.runs.settings import Settings
from nbtensor.table.value import PART_TYPES, Value

__tracebackhide__ = True

Positions = int | Sequence[int]


class Derivative(Capturable):
    __name__: str
    title: str

    def __init__(self, function: Callable[..., Any], argnums: Positions, has_aux: bool) -> None:
        if not callable(function):
            raise TypeError(f"{self.title} takes a function, not {type(function).__name__}. Write {self.title}(f)(x).")
        numbers: Sequence[Any] = argnums if isinstance(argnums, tuple | list) else [argnums]
        if not numbers or not all(isinstance(number, int | np.integer) for number in numbers):
            raise TypeError(f"argnums is the position of an argument or a tuple of them, not {argnums!r}")
        self.__name__ = type(function).__name__
        update_wrapper(self, function, updated=())
        self._function, self._argnums, self._numbers, self._has_aux = function, argnums, tuple(numbers), has_aux

    def derived(self, tape: Tape, result: Any, inputs: tuple[UOp, ...], shaped: Callable[..., Any], aux: Any) -> Any:
        """What the call gives. `shaped` puts a value for each input into the form of the chosen arguments."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        hooks = this_thread.hooks
        if hooks is not None and isinstance(hooks.pending.recorder, Tape):
            try:
                return self._differentiate(hooks, hooks.pending.recorder.site.place, args, kwargs)
            finally:
                hooks.flush()
        code = getattr(inspect.unwrap(self._function), "__code__", None)
        place = Place(source_of(code), code.co_firstlineno, None, self.__name__) if code else outside(self.title)
        with Session(Settings(hooks and hooks.listener.device_name), place.source) as session:
            return self._differentiate(session.hooks, place, args, kwargs)

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        return partial(self._differentiate, hooks, place, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._argnums, self._has_aux)

    def __repr__(self) -> str:
        return f"<{self.title} of {self._function!r}>"

    def _differentiate(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not all(-len(args) <= number < len(args) for number in self._numbers):
            raise TypeError(f"argnums is {self._argnums}, but {len(args)} arguments were given by position")
        try:
            if isinstance(hooks.pending.recorder, Tape):
                return self._on_tape(hooks, hooks.pending.recorder, place, args, kwargs)
            with _taping(hooks, place) as tape:
                result = self._on_tape(hooks, tape, place, args, kwargs)
        except ValueError as error:  # NumPy reports any failure to convert an element as one of these
            raise error.__cause__ if isinstance(error.__cause__, FallbackError) else error from error.__cause__
        return mapped(partial(_released, hooks), result)

    def _on_tape(self, hooks: Hooks, tape: Tape, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with tape.watching() as inputs:
            chosen = {number % len(args): args[number] for number in self._numbers}
            watched = mapped(partial(_watched, tape), chosen, strictly=True)
            nodes = mapped(lambda leaf: tape.value_of(leaf._array).node if type(leaf) is Traced else leaf, watched)
            step = hooks.call(place, self._function, *(watched.pop(at, arg) for at, arg in enumerate(args)), **kwargs)
            result, aux = step(), None
        if self._has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError("with has_aux, the function gives a pair: what is differentiated, and anything else")
            result, aux = result

        def shaped(values: Sequence[Value], leading: tuple[int, ...] = ()) -> Any:
            found = dict(zip(inputs, values, strict=True))

            def filled(leaf: Any) -> Any:
                if type(leaf) is UOp:
                    return tape.traced(found[leaf])
                return leaf if leaf is None else np.empty(leading + leaf.shape, leaf.dtype)

            each = tuple(mapped(filled, nodes[number % len(args)]) for number in self._numbers)
            return each if isinstance(self._argnums, tuple | list) else each[0]

        tape.place = SilentSite(*hooks.pending.site(place))  # slopes are worked out for unused elements too
        return self.derived(tape, result, tuple(inputs), shaped, aux)


class Gradient(Derivative):
    title = "grad"
    depends_on = ("_function", "_argnums", "_has_aux")
    _repeated: Callable[..., Any] | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """An optimiser calls it again and again, so from the second call on it is replayed as `jit` would."""
        if this_thread.hooks is not None:
            return super().__call__(*args, **kwargs)
        if self._repeated is None:
            self._repeated = jit(copy.copy(self))
            return super().__call__(*args, **kwargs)
        return self._repeated(*args, **kwargs)

    def derived(self, tape: Tape, result: Any, inputs: tuple[UOp, ...], shaped: Callable[..., Any], aux: Any) -> Any:
        gradient = shaped(backward(tape, tape.value_of(_one_number(tape, result)._array).node, inputs))
        return (gradient, aux) if self._has_aux else gradient


class ValueAndGradient(Gradient):
    title = "value_and_grad"

    def derived(self, tape: Tape, result: Any, inputs: tuple[UOp, ...], shaped: Callable[..., Any], aux: Any) -> Any:
        result = _one_number(tape, result)
        gradient = shaped(backward(tape, tape.value_of(result._array).node, inputs))
        return (result, aux) if self._has_aux else result, gradient


@contextmanager
def _taping(hooks: Hooks, place: Place) -> Iterator[Tape]:
    """Puts a tape in the recorder's place. Every loop and call is then recorded, however little work it does."""
    pending = hooks.pending
    pending.flush()
    pending.recorder.place = pending.site(place)
    tape, outer = Tape(pending.recorder, hooks.on_host), (pending.recorder, pending.dispatcher, pending.strict)
    pending.recorder, pending.dispatcher, pending.strict = tape, TapeDispatcher(tape), True
    try:
        yield tape
    finally:
        pending.recorder, pending.dispatcher, pending.strict = outer
        pending.with_recorder(None, tape.close)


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
    return tape.traced(tape.watch(tape.value_of(array if is_readable else array.astype(native))))


def _one_number(tape: Tape, result: Any) -> Traced:
    traced = tape.real(result)
    if traced is not None and traced._array.size == 1:
        return traced
    what, advice = f"a {type(result).__name__}", "For more results, pass has_aux=True."
    if isinstance(result, np.ndarray | np.generic | Column):
        what = f"an array of {result.dtype} with shape {result.shape}" if result.shape else str(result.dtype)
        advice = "Sum it, or use jacobian."
    raise TypeError(f"grad needs a function that gives one real number, and this gave {what}. {advice}")


def _released(hooks: Hooks, leaf: Any) -> Any:
    """A traced result as the real array, column or number that it stands for."""
    if type(leaf) is Column:
        return leaf.around(leaf.values._array)
    if type(leaf) is not Traced:
        return leaf
    return leaf._array if leaf._array.ndim else hooks.number_in(leaf._array)
