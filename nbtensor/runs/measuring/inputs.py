"""Where a replay's inputs come from: copies made while the cell ran, or the user's variables, found again."""

from __future__ import annotations

import enum
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from time import perf_counter
from types import GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbtensor.capture.arrays.memory import address
from nbtensor.capture.batch import Batch
from nbtensor.capture.harmless import ATOMS, class_attribute
from nbtensor.ir import UOp
from nbtensor.ir.evaluate import Array
from nbtensor.runs.measuring.loops import Keeper
from nbtensor.runs.measuring.routines import Call
from nbtensor.runs.measuring.sketches import Sketch
from nbtensor.runs.measuring.workload import CannotMeasure, Case, Workload, explained
from nbtensor.runs.parts import Part
from nbtensor.runs.run import Run
from nbtensor.runs.session import Session

Variables = Callable[[], Iterable[tuple[str, object]]]

SMALL_BYTES = 16 * 1024  # an array without a name is kept if it is no larger than this,
MOST_KEPT_BYTES = 256 * 1024  # until they add up to this
SAMPLED = 256  # elements of any other, from which to make a stand-in for timing
MOST_SUMMED_BYTES = 1 << 20  # a checksum of more would slow the cell, which only a flag may do
MOST_CALLS = 64  # of routines, from different places
MOST_ITEMS = 64  # how far into a list, a dict or an object's attributes names are sought

INPUTS: WeakKeyDictionary[Run, Inputs] = WeakKeyDictionary()  # of each run that can be measured
_HOLDS_NONE = ATOMS | {ModuleType}
_USE_A_FLAG = "Run the cell again with --bench, --check or --compare, which take its inputs as it runs."


class Holder(NamedTuple):
    """An array that the user can name, such as `x` or `args[0]`."""

    name: str
    form: tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any]]  # its shape, strides and dtype
    bounds: tuple[int, int]


class Named(NamedTuple):
    """Some of a holder's memory."""

    holder: Holder
    window: Window
    checksum: int | None = None

    def summed(self, array: Array) -> Named:
        return self._replace(checksum=_checksum(array))


class Produced(NamedTuple):
    """Some of a result of an earlier graph of the run."""

    graph: UOp
    slot: int
    window: Window


class Window(NamedTuple):
    offset: int  # in bytes, from the lowest address of the whole
    nbytes: int
    dtype: np.dtype[Any]

    def on(self, whole: Array) -> Array:
        """A view that is never written. It is not marked so, because `np.argmax` would then copy it."""
        lowest = whole[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in whole.strides) or None]
        first = lowest.reshape(1).view(np.uint8)
        return as_strided(first, (self.offset + self.nbytes,), (1,))[self.offset :].view(self.dtype)


class Fresh:
    """The place of a result."""


Origin = Array | Named | Produced | Fresh | None  # None: the array had no name, and was too large to keep


class Watch(enum.Enum):
    """How much a run may spend on what measuring it later would need. Each does what those before it do."""

    QUIET = enum.auto()  # inputs are sought among the variables that the cell mentions
    REPORTED = enum.auto()  # and among all the notebook's; routines' arguments are sketched
    SHOWN = enum.auto()  # small inputs get checksums, and what loops begin with is copied


class Inputs:
    """Watches a run's launches. Unless it is told to take the inputs, it keeps no large array, even weakly."""

    def __init__(
        self, session: Session, mentioned: Variables, namespace: dict[str, Any], watch: Watch, *, take: bool = False
    ) -> None:
        run, launcher, shown = session.run, session.launcher, watch is Watch.SHOWN
        self._parts, self._ledger, self._takes, self._searches = run._parts, run._ledger, take, watch is not Watch.QUIET
        self._mentioned, self._namespace = mentioned, namespace
        self._sketches: dict[tuple[UOp, int], Sketch] = {}
        self._bytes_to_sum, self._sums_all = MOST_SUMMED_BYTES * shown, take or run.differences is not None
        self._launches: dict[UOp, tuple[list[Origin], list[Any]]] = {}
        self._taken: dict[UOp, list[Array | None]] = {}
        self._calls, self._taken_calls = dict[Hashable, Call](), dict[Hashable, Call]()
        self._results: list[tuple[int, int, UOp, int]] = []  # the bounds in memory of each, its graph and its slot
        self._kept_bytes = 0
        self._first_holders = _holders(mentioned)  # by the launch of `x = 2 * x`, the name has left the input
        self._keeper = Keeper(run._source, run._ledger, namespace)
        launcher.observer, session.loops.shared.keeper = self._observe, self._keeper if shown else None
        launcher.routine_times.observer = self._observe_call if self._searches else None

    def _observe(self, batch: Batch) -> None:
        """Comes before a graph's first launch, which is the one that is replayed."""
        inputs = [None if slot in batch.fresh else array for slot, array in enumerate(batch.arrays)]
        began, holders, unsummed = perf_counter(), _holders(self._mentioned), dict[int, Named]()
        if self._searches and not all(array is None or _named(array, holders) for array in inputs):
            holders = _holders(self._variables)  # only now, as a notebook has many
        origins = [Fresh() if array is None else self._origin(array, holders) for array in inputs]
        stored = [batch.arrays[store.src[0].slot] for store in batch.graph.src]
        for slot, (origin, array) in enumerate(zip(origins, batch.arrays, strict=True)):
            if not isinstance(origin, np.ndarray | Fresh):
                count = max((SAMPLED if self._searches else SAMPLED // 4) >> len(self._sketches) // 32, 16)
                self._sketches[batch.graph, slot] = Sketch.of(array.reshape(-1), count)
            if isinstance(origin, Named) and (self._bytes_to_sum or self._sums_all):
                if any(np.may_share_memory(array, each) for each in stored):
                    continue
                if array.nbytes <= self._bytes_to_sum:
                    origins[slot], self._bytes_to_sum = origin.summed(array), self._bytes_to_sum - array.nbytes
                elif self._sums_all:
                    unsummed[slot] = origin
        self._launches[batch.graph] = origins, list(batch.scalars)
        for store in batch.graph.src:
            self._results.append((*_bounds(batch.arrays[slot := store.src[0].slot]), batch.graph, slot))
        self._charge(began)
        if self._sums_all:
            with self._for_a_flag():
                for slot, origin in unsummed.items():
                    origins[slot] = origin.summed(batch.arrays[slot])
                if self._takes:
                    self._take(batch.graph, inputs)

    def _observe_call(self, key: Hashable, function: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
        began, call = perf_counter(), Call(key, function, args, kwargs)
        if len(self._calls) < MOST_CALLS:
            with suppress(TypeError, RecursionError):
                self._calls[key] = call.sketched()
        self._charge(began)
        if self._takes and key in self._calls:
            with self._for_a_flag():
                self._taken_calls[key] = call.copied()

    def _charge(self, began: float) -> None:
        """To the buttons."""
        self._ledger.keeping[None] += (seconds := perf_counter() - began)
        self._ledger.measuring += seconds

    @contextmanager
    def _for_a_flag(self) -> Iterator[None]:
        began = perf_counter()
        try:
            yield
        except MemoryError:  # the cell itself must go on, and its inputs may still be found by name
            self._takes, self._taken, self._taken_calls = False, {}, {}
        self._ledger.measuring += perf_counter() - began

    def _variables(self) -> Iterator[tuple[str, object]]:
        return chain(self._mentioned(), list(self._namespace.items()))

    def _take(self, graph: UOp, inputs: Sequence[Array | None]) -> None:
        earlier = [copy for copies in self._taken.values() for copy in copies if copy is not None]
        self._taken[graph] = [None if array is None else _copy_of(array, earlier) for array in inputs]

    def _origin(self, array: Array, holders: Sequence[Holder]) -> Origin:
        named, start = _named(array, holders), _bounds(array)[0]
        whole = named.holder.bounds if named else _bounds(array)
        for first, last, graph, slot in reversed(self._results):
            # Memory that was freed may have been given to another array, but hardly to one of just the same bounds.
            if (first, last) == whole:
                return Produced(graph, slot, Window(start - first, array.nbytes, array.dtype))
        if named:
            return named
        if array.nbytes > min(SMALL_BYTES, MOST_KEPT_BYTES - self._kept_bytes):
            return _named(array, self._first_holders) or self._from_a_later_pass(array)
        self._kept_bytes += array.nbytes
        return array.copy()

    def _from_a_later_pass(self, array: Array) -> Produced | None:
        """Only a graph's first launch was watched, so that one's result stands in for those of the others."""
        for first, last, graph, slot in reversed(self._results):
            dtype = next(store.src[0].dtype.numpy for store in graph.src if store.src[0].slot == slot)
            if self._parts[graph].runs > 1 and (last - first, dtype) == (array.nbytes, array.dtype):
                return Produced(graph, slot, Window(0, array.nbytes, array.dtype))
        return None

    def numbers(self, graph: UOp) -> Sequence[Any]:
        """The values of the graph's variables at its first launch."""
        return self._launches[graph][1] if graph in self._launches else ()

    def let_go(self, *, keep_names: bool) -> None:
        """Drops any copies that were not handed over."""
        self._taken, self._taken_calls = {}, {}
        if not keep_names:
            self._mentioned, self._namespace, self._keeper.variables = tuple, {}, {}

    def workload(self, run: Run, *, for_timing: bool = False, with_loops: bool = False) -> Workload:
        """Hands over the copies if it still has them, and otherwise finds the inputs again.

        `for_timing`, one that cannot be found is made up of values that it held.
        """
        taken, taken_calls, self._taken, self._taken_calls = self._taken, self._taken_calls, {}, {}
        parts = [part for part in run._parts.values() if part.runs and part.graph in self._launches]
        if not parts and not run._ledger.native:
            raise CannotMeasure("No kernel ran, so there is nothing to measure.")
        arrays, cases = dict(_arrays_among(self._variables())), dict[UOp, Case]()
        results: dict[UOp, list[Array]] = {}
        changed, unvouched, stand_ins = set[str](), set[str](), list[int]()

        def found(origin: Origin, part: Part) -> Array | None:
            if isinstance(origin, Named):
                array = origin.window.on(_found(origin.holder, arrays))
                if origin.checksum is not None and origin.checksum != _checksum(array):
                    changed.add(origin.holder.name)
                elif origin.checksum is None:
                    unvouched.add(origin.holder.name)
                return array
            if isinstance(origin, Produced) and origin.graph in cases:
                if origin.graph not in results:
                    case = cases[origin.graph]
                    results[case.part.graph] = case.with_results(case.private_inputs())
                    case.part.executable.run(results[case.part.graph], case.scalars)
                return origin.window.on(results[origin.graph][origin.slot])
            if isinstance(origin, np.ndarray | Fresh):
                return None if isinstance(origin, Fresh) else origin
            lines = sorted({site.line for site in part.sites.values()})
            where = f" of line {lines[0]}" if len(lines) == 1 else ""
            raise CannotMeasure(f"An input{where} was in no variable, so it cannot be found again. {_USE_A_FLAG}")

        def found_or_made(origin: Origin, part: Part, slot: int) -> Array | None:
            try:
                return found(origin, part)
            except CannotMeasure:
                if not for_timing:
                    raise
            stand_ins.append(slot)
            return self._sketches[part.graph, slot].drawn(slot)

        with explained():
            for part in parts:
                origins, scalars = self._launches[part.graph]
                inputs = taken.get(part.graph) or [found_or_made(each, part, n) for n, each in enumerate(origins)]
                cases[part.graph] = Case(part, inputs, scalars)
        calls = [taken_calls.get(key, call) for key, call in self._calls.items() if key in run._ledger.routines]
        keeper = self._keeper if with_loops else None
        unvouched.update(keeper.names if keeper else ())
        return Workload(run, list(cases.values()), calls, keeper, sorted(changed), sorted(unvouched), bool(stand_ins))


def _holders(variables: Variables) -> list[Holder]:
    return [Holder(name, _form(array), _bounds(array)) for name, array in _arrays_among(variables()) if array.size]


def _named(array: Array, holders: Sequence[Holder]) -> Named | None:
    """By the smallest array that holds it."""
    start, end = _bounds(array)
    around = [holder for holder in holders if holder.bounds[0] <= start and end <= holder.bounds[1]]
    holder = min(around, key=lambda holder: holder.bounds[1] - holder.bounds[0], default=None)
    return None if holder is None else Named(holder, Window(start - holder.bounds[0], array.nbytes, array.dtype))


def _found(holder: Holder, arrays: dict[str, Array]) -> Array:
    if (array := arrays.get(holder.name)) is None:
        raise CannotMeasure(f"`{holder.name}` is gone, or is no longer an array. Define it, and run the cell again.")
    if _form(array) != holder.form:
        now, then = (f"{dtype}{list(shape)}" for shape, _, dtype in (_form(array), holder.form))
        change = f"it is now {now}, and was {then}" if now != then else "it lies in memory in another order"
        raise CannotMeasure(f"`{holder.name}` no longer fits: {change}. {_USE_A_FLAG}")
    return array


def _arrays_among(variables: Iterable[tuple[str, object]]) -> Iterator[tuple[str, Array]]:
    """The variables that are arrays, then the arrays that are one step inside the others. No user's code runs."""
    values = [(name, value) for name, value in variables if type(value) not in _HOLDS_NONE and not _is_history(name)]
    yield from ((name, value) for name, value in values if type(value) is np.ndarray)
    for name, value in values:
        for step, item in () if type(value) is np.ndarray else _items_of(value):
            if type(item) is np.ndarray:
                yield name + step, item


def _is_history(name: str) -> bool:
    """IPython's names for earlier outputs, which move on with each cell."""
    return name in ("Out", "_oh") or not name.strip("_")


def _items_of(value: Any) -> Iterator[tuple[str, object]]:
    if issubclass(type(value), list | tuple):
        items = (list if issubclass(type(value), list) else tuple).__iter__(value)
        return ((f"[{position}]", item) for position, item in enumerate(islice(items, MOST_ITEMS)))
    if type(value) is dict:
        return ((f"[{key!r}]", item) for key, item in _first(value) if type(key) in (str, int))
    kind: Any = type(value)
    has_own_dict = type(class_attribute(kind, "__dict__")) in (GetSetDescriptorType, MemberDescriptorType)
    is_plain_object = has_own_dict and kind.__getattribute__ is object.__getattribute__
    return ((f".{name}", item) for name, item in _first(vars(value))) if is_plain_object else iter(())


def _first(table: dict[Any, object]) -> list[tuple[Any, object]]:
    """In one step, as another thread may be changing it."""
    return list(islice(dict.items(table), MOST_ITEMS))


def _checksum(array: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


def _form(array: Array) -> tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any]]:
    return array.shape, array.strides, array.dtype


def _bounds(array: Array) -> tuple[int, int]:
    if array.flags.forc:  # in a fifth of the time
        return (start := address(array)), start + array.nbytes
    return np.lib.array_utils.byte_bounds(array)


def _copy_of(array: Array, earlier: Sequence[Array]) -> Array:
    """Graphs often share an input, and then they share its copy."""
    flat, bits = array.reshape(-1), f"u{array.itemsize}"
    for copy in earlier:
        is_alike = (copy.size, copy.dtype) == (flat.size, flat.dtype)
        if is_alike and all(np.array_equal(copy[at].view(bits), flat[at].view(bits)) for at in (slice(64), ...)):
            return copy
    return flat.copy()
