"""What all routines share: whose turn it is, filled operands, and kernels that prepare them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.capture.arrays.error_state import require_deferrable
from nbtensor.capture.arrays.layout import in_c_order
from nbtensor.capture.arrays.memory import Array, owner_of
from nbtensor.capture.arrays.numbering import batch_of
from nbtensor.capture.arrays.sizes import TooSmallError
from nbtensor.capture.calls.arguments import SEQUENCES, holds_array, is_plain
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import ENTRIES, Entry, Handler
from nbtensor.capture.calls.pandas_columns import without_labels
from nbtensor.capture.calls.scalars import computed_now
from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.recorder import Recorder
from nbtensor.routines import NATIVE, NUMPYS, THREADS
from nbtensor.routines.formulas import Formula, formula_of
from nbtensor.table.definition import Decorated, Definition, Function
from nbtensor.table.unsupported import UnsupportedError, attempt

FEWEST = 1 << 16  # elements; with fewer, NumPy is done before the threads have woken
FEWEST_FOR_A_FORMULA = 1 << 20  # a smaller temporary stays in cache
WORK = 8  # NumPy's time for an element, in additions

ROUTINES: dict[int, Routine] = {}  # by the function's id. One whose function has another entry comes after that.
_REAL = frozenset(np.dtype(code) for code in "?bhilqBHILQfd")


class NumpysTurnError(Exception):
    """NumPy's own routine is the best one for this call. That is no fallback, as nothing is lost."""


def largest(*args: Any, **kwargs: Any) -> int:
    """The size of the largest array among the arguments, or in a short sequence that is one."""
    size = 0
    for arg in args:
        if type(arg) is np.ndarray:
            size = max(size, arg.size)
        elif type(arg) in SEQUENCES and len(arg) <= 16:
            size = max([size, *(item.size for item in arg if type(item) is np.ndarray)])
    return size


class Routine(Handler):
    """`size` gives a call's elements, or 0 if it is not meant. With `unlabels`, pandas columns count as arrays."""

    def __init__(
        self,
        function: Function,
        handle: Function,
        limits: str = "",
        *,
        how: str = NATIVE,
        size: Callable[..., int] = largest,
        fewest: int = FEWEST,
        unlabels: bool = False,
        is_detour: bool = False,
    ) -> None:
        super().__init__(function, handle, limits)
        self.how, self.size, self.fewest, self.unlabels, self.is_detour = how, size, fewest, unlabels, is_detour
        self.name = {"getitem": "subscript", "setitem": "assignment"}.get(function.__name__, function.__name__)

    def register(self) -> None:
        ROUTINES[id(self.function)] = self
        ENTRIES.setdefault(id(self.function), self)

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if self.unlabels:
            args, kwargs = without_labels(args, 1), {name: without_labels(item, 0) for name, item in kwargs.items()}
        if self.unlabels and self.function is not np.sort and np.memmap in map(type, args):
            args = tuple(np.asarray(arg) if type(arg) is np.memmap else arg for arg in args)
        if not (size := self.size(*args, **kwargs)):
            is_other = not all(type(arg) is np.ndarray for arg in args if holds_array([arg]))
            raise UnsupportedError("no operand is a plain array with elements", is_other)
        if recorder.defers_scalars:
            raise UnsupportedError("it is not among the compiled functions", holds_array(args))
        recorder.detours += size * self.is_detour
        if recorder.sizes.is_small(size):
            recorder.sizes.left += 1
            raise TooSmallError
        try:
            if recorder.sizes.is_applied and (size < self.fewest or (self.how is THREADS and thread_limit() == 1)):
                raise NumpysTurnError
            require_deferrable()
            work = partial(super().run, recorder, args, kwargs)
            result = recorder.timed(recorder, work, size, self.function, args, kwargs)
        except (NumpysTurnError, FloatingPointError):  # NumPy will warn of the fault, from the user's line
            recorder.routines[recorder.place, self.name, NUMPYS] = None
            raise UnsupportedError("NumPy's own routine does it", False) from None
        recorder.work += WORK * size
        recorder.routines[recorder.place, self.name, self.how] = None
        return result


def next_in_turn(entry: Entry, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Routine | None:
    """The routine for a call that the function's first entry has declined."""
    found = ROUTINES.get(id(entry.function))
    return found if found is not None and found is not entry and found.size(*args, **kwargs) else None


def routine(*functions: Function, limits: str = "", **options: Any) -> Callable[[Decorated], Decorated]:
    def register(handle: Decorated) -> Decorated:
        for function in functions:
            Routine(function, handle, limits, **options).register()
        return handle

    return register


def real(item: Any, kinds: str = "biuf") -> Array:
    """An operand as an array of real numbers. It may be pending."""
    if type(item) is not np.ndarray:
        if not is_plain([item]):
            raise UnsupportedError(f"an operand is a {type(item).__name__}, not a plain array")
        item = attempt(np.array, item)
    if item.dtype not in _REAL or item.dtype.kind not in kinds:
        raise UnsupportedError(f"it is not compiled for {item.dtype}")
    if not item.size:
        raise NumpysTurnError
    return item  # type: ignore[no-any-return]


def filled(recorder: Recorder, item: Any, kinds: str = "biuf") -> Array:
    array = real(item, kinds)
    require_filled(recorder, array)
    return array


def require_filled(recorder: Recorder, *arrays: Array) -> None:
    if recorder.nodes and not all(map(recorder.memory.is_filled, arrays)):
        raise UnfilledError


def as_formula(recorder: Recorder, array: Array) -> Formula | None:
    """For a large pending array that is cheaper to compute in a routine's own loop than to store."""
    if array.size < FEWEST_FOR_A_FORMULA or array.dtype.kind != "f" or recorder.memory.is_filled(array):
        return None
    batch = batch_of(recorder.memory, ((in_c_order(recorder.value_of(array)), None),), [np.empty(0)], ())
    return formula_of(batch.graph.src[0].src[1], batch.arrays, batch.scalars)


def require_plain(*options: Any) -> None:
    if not is_plain(options):
        raise UnsupportedError("an option is not a plain number or text")


def take_over(recorder: Recorder, target: Array) -> None:
    """Comes before a routine writes to the array. No pending work may then read it, or stand for it."""
    if not target.flags.writeable:
        raise UnsupportedError("the target is read-only", False)
    if recorder.nodes:
        memory = recorder.memory
        if memory.selections or any(np.may_share_memory(target, span.array) for span in memory.spans):
            raise UnfilledError
        require_filled(recorder, target)
        memory.blocks.pop(id(owner_of(target)), None)


def quietly(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Some small work in NumPy. If that would warn or fail, the user's own call is left to do so."""
    with np.errstate(all="raise", under="ignore"):
        return attempt(function, *args, **kwargs)


class Kernels:
    """Decorates a definition on values. Calling it on a recorder gives filled arrays, fused with what is pending."""

    def __init__(self, build: Function) -> None:
        self.entry = Defined(Definition(build, build, asks_numpy=False, needs_arrays=False))

    def __call__(self, recorder: Recorder, *args: Any) -> list[Array]:
        recipe, _, effort, size = self.entry.recipe(recorder, args, {})
        recorder.sizes.admit(size, gives_number=True)
        recorder.effort += effort
        return computed_now(recorder, [result.value for result in recipe.results], recipe.operands)


kernels = Kernels
