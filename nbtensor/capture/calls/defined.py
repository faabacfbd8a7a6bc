"""Records a call of a function that the table defines. Its recipe is made once for the same values and settings."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nbtensor.capture.arrays.cost import effort_of, is_worth_storing, work_of
from nbtensor.capture.arrays.error_state import require_deferrable
from nbtensor.capture.arrays.layout import REMEMBERED
from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import Reader, holds_array, operand, reader_for, setting, thawed
from nbtensor.capture.calls.entry import Entry, at_site, leave_long_lists, without_arrays
from nbtensor.capture.calls.scalars import computed_now
from nbtensor.capture.declined import Declined, UnfilledError
from nbtensor.capture.places import SilentSite
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import Definition, Guarded
from nbtensor.table.indexing import GATHER
from nbtensor.table.recipe import Recipe, recipe_of
from nbtensor.table.unsupported import UnsupportedError, attempt
from nbtensor.table.value import Value

Weighed = tuple[Recipe, int, int, int]  # with its work, its effort, and the size of its largest array

_MOST_ARGUMENTS = 32
_SEQUENCES = frozenset((list, tuple))
_PICKERS = (GATHER.function, np.take, np.ndarray.take)  # they read only as many elements as they give


class Defined(Entry):
    def __init__(self, definition: Definition) -> None:
        super().__init__(definition.function, definition.section, definition.limits)
        self.definition, self.needs_arrays = definition, definition.needs_arrays
        self.named: dict[str, Reader] = {"out": operand}
        self.positional: list[Reader] = []
        for parameter in definition.signature.parameters.values():
            self.named[parameter.name] = reader = reader_for(str(parameter.annotation))
            repeats = {"KEYWORD_ONLY": 0, "VAR_POSITIONAL": _MOST_ARGUMENTS}.get(parameter.kind.name, 1)
            self.positional += [reader] * repeats

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if self.needs_arrays and not (args and type(args[0]) is np.ndarray) and not holds_array(args):
            return without_arrays(recorder, self.function, args, kwargs)
        if not _SEQUENCES.isdisjoint(map(type, args)):
            leave_long_lists(recorder, args)
        recipe, work, effort, size = self.recipe(recorder, args, kwargs)
        recorder.work += work
        recorder.maths += work * (work > size)
        if size:
            recorder.sizes.admit(size, not recipe.results[0].value.shape)
        recorder.effort += effort
        if recipe.is_simple:
            return recorder.array_of(*recipe.results[0][:2])
        if not recipe.results:
            return attempt(self.function, *args, **kwargs)
        if recipe.guard is not None:
            _check(recorder, recipe.guard, recipe.operands)
        if (out := kwargs.get("out")) is not None:
            return _written(recorder, out, recipe.results[0].value)
        results = _made(recorder, recipe)
        return results[0] if len(results) == 1 else tuple(results)

    def work(self, results: Sequence[Value], operands: Sequence[Value]) -> int:
        """NumPy's time that compiling might save."""
        return work_of(results, operands)

    def recipe(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Weighed:
        if not recorder.nodes:  # whatever changes the error state is a foreign call, and so follows a flush
            require_deferrable()
        memory, readers = recorder.memory, self.positional
        if len(args) == 2 <= len(readers):
            read: tuple[Hashable, ...] = readers[0](memory, args[0]), readers[1](memory, args[1])
        elif len(args) <= len(readers):
            read = tuple([reader(memory, arg) for reader, arg in zip(readers, args, strict=False)])
        else:
            raise UnsupportedError("it is not compiled with so many positional arguments")
        named = kwargs and tuple([(name, self.named.get(name, setting)(memory, arg)) for name, arg in kwargs.items()])
        found = _remembered(self, read, named or ())
        if isinstance(found, Declined):
            raise UnsupportedError(*found)
        return found


class Silent(Defined):
    """It gives no floating-point warning, as its library gives none."""

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        with at_site(recorder, SilentSite):
            return super().run(recorder, args, kwargs)


def _check(recorder: Recorder, guard: Guarded, operands: tuple[Value, ...]) -> None:
    if recorder.nodes and not recorder.defers_scalars and any(map(is_worth_storing, operands)):
        raise UnfilledError
    if recorder.holds(guard.refused):
        raise UnsupportedError(guard.reason or "NumPy refuses one of the values", bool(guard.reason))


def _written(recorder: Recorder, out: Any, value: Value) -> Array:
    if type(out) is not np.ndarray or not out.flags.writeable:
        raise UnsupportedError("`out` is not a writable array", False)
    recorder.write(out, value)
    return out


def _made(recorder: Recorder, recipe: Recipe) -> list[Any]:
    if recipe.results[0].value.shape or recorder.defers_scalars:
        return [recorder.pending_result(result) for result in recipe.results]
    arrays = computed_now(recorder, [result.value for result in recipe.results], recipe.operands)
    return [
        result.scalar(array) if result.scalar else array for array, result in zip(arrays, recipe.results, strict=True)
    ]


@lru_cache(2 * REMEMBERED)
def _remembered(
    entry: Defined, read: tuple[Hashable, ...], named: tuple[tuple[str, Hashable], ...]
) -> Weighed | Declined:
    try:
        recipe = recipe_of(entry.definition, tuple(map(thawed, read)), {name: thawed(item) for name, item in named})
    except UnsupportedError as error:
        return Declined(*error.args)
    if not (results := [result.value for result in recipe.results]):
        return recipe, 0, 0, 0
    if entry.function in _PICKERS:
        size = work = max(value.size for value in results)
    else:
        size, work = max(value.size for value in (*results, *recipe.operands)), entry.work(results, recipe.operands)
    return recipe, work, effort_of(results, recipe.operands), size
