"""Rules: table entries that say, as a pure function on values, what a function computes.

    @rule(np.square)
    def square(x: Value) -> Value:
        return x * x

A parameter annotated `Value` (or `Sequence[Value]`) is an operand: an array, or a number that becomes a variable.
Any other is a setting, and arrives as it was given. NumPy itself is asked for the result's dtype, its axis order and
any error, by running the function on miniatures, and `out=` needs no code. A rule runs once for each combination
of values and settings; what it gives is remembered as a recipe.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.arrays.cost import is_worth_storing, work_of
from nbtensor.capture.arrays.error_state import require_deferrable
from nbtensor.capture.arrays.layout import REMEMBERED
from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.arrays.recording import Recording
from nbtensor.capture.arrays.scalars import computed_now
from nbtensor.capture.arrays.value import Scalar, Value
from nbtensor.capture.arrays.windows import memory_order, packed_strides
from nbtensor.capture.declined import Declined, UnfilledError, UnsupportedError
from nbtensor.capture.table.arguments import Reader, holds_array, operand, reader_for, setting, thawed
from nbtensor.capture.table.entry import Decorated, Entry, Function, attempt, require_fit, without_arrays
from nbtensor.capture.table.miniature import miniature
from nbtensor.ir import Ops

_MOST_ARGUMENTS = 32
_NUMPY_NUMBER = itemgetter(())


class Guarded(NamedTuple):
    """A result that stands only if `fault` is false throughout. Otherwise NumPy takes over."""

    result: Value
    fault: Value
    reason: str = ""  # why, if NumPy will not simply raise


class Result(NamedTuple):
    value: Value
    byte_strides: tuple[int, ...] | None = None  # None for C order
    scalar: Callable[[Array], Any] | None = None  # takes the number out of a 0-d array, if NumPy gives a number


class Recipe(NamedTuple):
    results: tuple[Result, ...]  # none if NumPy gives back a view of an operand
    operands: tuple[Value, ...]
    work: int
    guard: Guarded | None = None
    is_simple: bool = False  # one array, and nothing to check


class Rule(Entry):
    """`probe` stands in for the function on miniatures; with `asks_numpy` off, results are as built and in C order."""

    def __init__(
        self,
        function: Function,
        build: Function,
        *,
        probe: Function | None = None,
        asks_numpy: bool = True,
        needs_arrays: bool = True,
        limits: str = "",
    ) -> None:
        super().__init__(function, build.__module__, limits)
        self.build, self.probe, self.needs_arrays = build, (probe or function) if asks_numpy else None, needs_arrays
        self.signature = inspect.signature(build)
        self.named: dict[str, Reader] = {"out": operand}
        self.positional: list[Reader] = []
        for parameter in self.signature.parameters.values():
            self.named[parameter.name] = reader = reader_for(str(parameter.annotation))
            repeats = {"KEYWORD_ONLY": 0, "VAR_POSITIONAL": _MOST_ARGUMENTS}.get(parameter.kind.name, 1)
            self.positional += [reader] * repeats

    def run(self, recording: Recording, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if self.needs_arrays and not (args and type(args[0]) is np.ndarray) and not holds_array(args):
            return without_arrays(recording, self.function, args, kwargs)
        recipe = self.recipe(recording, args, kwargs)
        recording.work += recipe.work
        if recipe.is_simple:
            return recording.array_of(*recipe.results[0][:2])
        if not recipe.results:
            return attempt(self.function, *args, **kwargs)
        if recipe.guard is not None:
            _check(recording, recipe.guard, recipe.operands)
        if (out := kwargs.get("out")) is not None:
            return _written(recording, out, recipe.results[0].value)
        results = _made(recording, recipe)
        return results[0] if len(results) == 1 else tuple(results)

    def work(self, results: Sequence[Value], operands: Sequence[Value]) -> int:
        """NumPy's time that compiling might save."""
        return work_of(results, operands)

    def recipe(self, recording: Recording, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Recipe:
        if not recording.nodes:  # whatever changes the error state is a foreign call, and so follows a flush
            require_deferrable()
        memory, readers = recording.memory, self.positional
        if len(args) == 2 <= len(readers):
            read: tuple[Hashable, ...] = readers[0](memory, args[0]), readers[1](memory, args[1])
        elif len(args) <= len(readers):
            read = tuple([reader(memory, arg) for reader, arg in zip(readers, args, strict=False)])
        else:
            raise UnsupportedError("it is not compiled with so many positional arguments")
        named = kwargs and tuple([(name, self.named.get(name, setting)(memory, arg)) for name, arg in kwargs.items()])
        recipe = _recipe(self, read, named or ())
        if isinstance(recipe, Declined):
            raise UnsupportedError(*recipe)
        return recipe


def rule(*functions: Function, kind: type[Rule] = Rule, **options: Any) -> Callable[[Decorated], Decorated]:
    """Enters the functions in the table. The options are those of `Rule`."""

    def register(build: Decorated) -> Decorated:
        for function in functions:
            kind(function, build, **options).register()
        return build

    return register


def _check(recording: Recording, guard: Guarded, operands: tuple[Value, ...]) -> None:
    if recording.nodes and not recording.defers_scalars and any(map(is_worth_storing, operands)):
        raise UnfilledError
    if recording.compute(guard.fault):
        raise UnsupportedError(guard.reason or "NumPy refuses one of the values", bool(guard.reason))


def _written(recording: Recording, out: Any, value: Value) -> Array:
    if type(out) is not np.ndarray or not out.flags.writeable:
        raise UnsupportedError("`out` is not a writable array", False)
    recording.write(out, value)
    return out


def _made(recording: Recording, recipe: Recipe) -> list[Any]:
    if recipe.results[0].value.shape or recording.defers_scalars:
        return [recording.array_of(value, byte_strides) for value, byte_strides, _ in recipe.results]
    arrays = computed_now(recording, [result.value for result in recipe.results], recipe.operands)
    return [
        result.scalar(array) if result.scalar else array for array, result in zip(arrays, recipe.results, strict=True)
    ]


@lru_cache(2 * REMEMBERED)
def _recipe(entry: Rule, read: tuple[Hashable, ...], named: tuple[tuple[str, Hashable], ...]) -> Recipe | Declined:
    args, kwargs = tuple(map(thawed, read)), {name: thawed(item) for name, item in named}
    try:
        try:
            built = _built(entry, args, kwargs)
        except (ValueError, IndexError) as error:
            return Declined(f"NumPy refuses it: {error}", False)
        except (TypeError, OverflowError, AttributeError) as error:
            _probed(entry, args, kwargs)
            return Declined(str(error) if isinstance(error, OverflowError) else "it is not compiled for these types")
        return _shaped(entry, built, args, kwargs)
    except UnsupportedError as error:
        return Declined(*error.args)


def _built(entry: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out = None
    if "out" not in entry.signature.parameters:
        kwargs = dict(kwargs)
        out = kwargs.pop("out", None)
    require_fit(entry.signature, args, kwargs)
    built = entry.build(*args, **kwargs)
    if out is not None and not (isinstance(built, Value) and (built.shape, built.dtype) == (out.shape, out.dtype)):
        raise UnsupportedError("`out` differs from the result in dtype or shape")
    return built


def _probed(entry: Rule, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
    """NumPy's results on miniatures, or None if it gives a view."""
    if entry.probe is None:
        return ()
    small = miniature(args)
    with np.errstate(all="ignore"):
        answer = attempt(entry.probe, *small, **{name: miniature(item) for name, item in kwargs.items()})
    if type(answer) is np.ndarray and any(
        type(arg) is np.ndarray and np.may_share_memory(answer, arg) for arg in small
    ):
        return None
    return answer if type(answer) is tuple else (answer,)


def _shaped(entry: Rule, built: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recipe:
    """Gives the built values the dtypes and layouts that NumPy's results have."""
    given = [item for arg in (*args, *kwargs.values()) for item in (arg if type(arg) is tuple else (arg,))]
    operands = tuple(item for item in given if isinstance(item, Value) and not isinstance(item, Scalar))
    if (answers := _probed(entry, args, kwargs)) is None:
        return Recipe((), operands, 0)
    guard = _folded(built) if isinstance(built, Guarded) else None
    built = built.result if isinstance(built, Guarded) else built
    values = built if isinstance(built, tuple) else (built,)
    if answers:
        results = tuple(_like(answer, value) for answer, value in zip(answers, values, strict=True))
    else:
        results = tuple(Result(Value(*value.parts), None, None if value.shape else _NUMPY_NUMBER) for value in values)
    is_simple = len(results) == 1 and bool(values[0].shape) and guard is None and kwargs.get("out") is None
    return Recipe(results, operands, entry.work(values, operands), guard, is_simple)


def _folded(guard: Guarded) -> Guarded | None:
    """The guard with one bool as its fault, or None if bounds rule the fault out."""
    if not guard.fault.node.highest:
        return None
    return guard._replace(fault=Value(guard.fault.flat().node.reduce_axis(Ops.MAX, [0]).reshape(())))


def _like(answer: Any, value: Value) -> Result:
    if type(answer) in (bool, int):
        return Result(value.cast(type(answer)), None, np.ndarray.item)
    if not isinstance(answer, np.ndarray | np.generic) or answer.ndim != value.ndim:
        raise UnsupportedError("it is not compiled for these arguments")
    parts = value.cast(answer.dtype).parts
    if answer.flags.c_contiguous:
        return Result(Value(*parts), None, _NUMPY_NUMBER if isinstance(answer, np.generic) else None)
    strides = packed_strides(value.shape, memory_order(answer.strides))
    return Result(Value(*parts, strides=strides), tuple(stride * answer.itemsize for stride in strides))
