"""The recorder that stands in for a capture's own while a function is being differentiated.

It never cuts its graph. Its arrays are reached only through `Traced`, so none needs filling before foreign code runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import MethodDescriptorType
from typing import Any

import numpy as np

from nbtensor.capture.arrays.layout import layout_of
from nbtensor.capture.arrays.memory import Array, Block, Span, address, owner_of
from nbtensor.capture.arrays.numbering import batch_of
from nbtensor.capture.calls.pandas_columns import is_column
from nbtensor.capture.places import Site
from nbtensor.capture.recorder import Recorder
from nbtensor.gradients.columns import Column
from nbtensor.gradients.markers import (
    Routine,
    marked,
    outcome,
    routines_behind,
    runnable,
    stored_both_ways,
    value_of_node,
)
from nbtensor.gradients.reverse import influenced
from nbtensor.gradients.traced import Function, Traced
from nbtensor.ir import Ops, UOp
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import PART_TYPES, Value

Order = tuple[int, ...] | None

CHECKPOINT = 24  # operations; after so many, what is alive is stored, so that a loop's passes share kernels
LARGEST_KEPT = 1 << 26  # elements; a larger array may well be one that only fusion can afford
_WITH_THE_WAY_BACK = 3  # times the effort of a function


class Tape(Recorder):
    """It takes over the memory of a recorder that has nothing pending, and gives it back on closing."""

    call_while_open: Function  # its dispatcher's

    def __init__(self, outer: Recorder, on_host: Callable[[Function, list[Array]], list[Array]]) -> None:
        super().__init__(outer.launch, outer.strict, outer.fall_back)
        self.outer: Recorder | None = outer
        self._on_host = on_host
        self.memory, self.place, self.work = outer.memory, outer.place, outer.work
        self.nodes, self.defers_scalars = 1, True  # no nodes would mean that the graph can be dropped
        self.inputs: list[UOp] = []  # of the differentiations that are under way
        self._watched = 0
        self._known: dict[UOp, UOp] = {}  # nodes that have been computed, each with the node that loads it
        self._arrays: dict[UOp, Array] = {}  # and with its contents, which nothing else may write to
        self.rules: list[Callable[[int, UOp], Sequence[UOp | None]]] = []  # for each call of a `custom_gradient`
        self._settled: set[Value] = set()  # values that a checkpoint would only copy
        self._copies: dict[tuple[int, int], Array] = {}  # by the start and the size of what was copied
        self._safe_spans = 0

    @property
    def is_open(self) -> bool:
        return self.outer is not None

    @property
    def site(self) -> Site:
        assert isinstance(self.place, Site)
        return self.place

    def close(self) -> None:
        """Leaves the arrays that are still alive pending in the outer recorder."""
        outer, self.outer = self.outer, None
        assert outer is not None
        blocks = [block for block, _ in self.memory.waiting()]
        recorded, places = [value for value, _ in self.history], [place for _, place in self.history]
        values = runnable((*(block.value for block in blocks), *recorded), self._known)
        for block, value in zip(blocks, values, strict=False):
            block.value = value
        outer.work, outer.sizes.is_applied = self.work, False  # the next step is to be fused with this one
        outer.effort += _WITH_THE_WAY_BACK * self.effort
        for value, outer.place in zip(values[len(blocks) :], places, strict=True):
            outer.note(value)
        outer.nodes = min(outer.nodes, CHECKPOINT)  # the update that follows a gradient should fuse with it
        self.forget()
        del self._on_host, self.call_while_open  # a stand-in that is kept must not keep the capture alive
        for kept in (self._copies, self._arrays, self.rules):
            kept.clear()

    # From arrays to traced ones, and back

    @contextmanager
    def watching(self) -> Iterator[list[UOp]]:
        """Gives a list, which at the end gets the inputs that were added meanwhile. They then cease to be inputs."""
        added, outer = list[UOp](), len(self.inputs)
        try:
            yield added
        finally:
            added += self.inputs[outer:]
            del self.inputs[outer:]

    def watch(self, value: Value) -> Value:
        """A copy to differentiate with respect to. Its node joins the inputs."""
        self._watched += 1
        value = marked(value, self._watched)
        self._settled.add(value)
        self.inputs.append(value.node)
        return value

    def traced(self, value: Value) -> Traced:
        return Traced(self.array_of(value), self)

    def real(self, item: Any) -> Traced | None:
        """The item as a traced array, if it is a real number or a real array with elements."""
        item = item.values if type(item) is Column else item
        if is_column(array := self.unwrapped(item)) or isinstance(array, int | float | np.number):
            array = np.asarray(array)
        if type(array) is not np.ndarray or array.dtype.kind not in "biuf" or not array.size:
            return None
        return item if type(item) is Traced else self.traced(self.value_of(array.copy()))

    def unwrapped(self, item: Any, seen: list[Array] | None = None, *, as_numbers: bool = False) -> Any:
        kind = type(item)
        if kind is Traced and (item._tape is self or not item._tape.is_open):
            if seen is not None:
                seen.append(item._array)
            return item._array[()] if as_numbers and not item._array.ndim else item._array
        if kind is Column:
            return item.around(self.unwrapped(item.values, seen))
        if kind is tuple or kind is list:
            members = [self.unwrapped(member, seen, as_numbers=as_numbers) for member in item]
            return item if all(new is old for new, old in zip(members, item, strict=True)) else kind(members)
        if kind is slice and Traced in map(type, bounds := (item.start, item.stop, item.step)):
            return slice(*(self.contents_of(each._array)[()] if type(each) is Traced else each for each in bounds))
        if kind is dict:
            return {key: self.unwrapped(member, seen, as_numbers=as_numbers) for key, member in item.items()}
        return item

    def wrapped(self, result: Any, args: tuple[Any, ...] = ()) -> Any:
        """An array that NumPy has just made is taken in too, since the function may write traced values to it."""
        kind = type(result)
        if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make")):
            return getattr(kind, "_make", kind)([self.wrapped(member, args) for member in result])
        if is_column(result) and type(result.values) is np.ndarray and self.memory.block_of(result.values):
            return Column(Traced(result.values, self), result.index, result.name)
        if kind is not np.ndarray:
            return result
        if self.memory.block_of(result) is not None:
            return Traced(result, self)
        is_new = result.flags.owndata and result.flags.writeable and not any(result is arg for arg in args)
        if is_new and result.size and result.dtype in PART_TYPES and result.dtype.kind in "fc":
            return Traced(self.array_of(self.value_of(result), result.strides), self)
        return result

    def call(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return (self.call_while_open if self.is_open else self.plainly)(function, args, kwargs)

    def plainly(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        as_numbers = type(function) is not MethodDescriptorType
        return function(*self.unwrapped(args, as_numbers=as_numbers), **self.unwrapped(kwargs, as_numbers=as_numbers))

    def carries_gradient(self, value: Value) -> bool:
        return any(influenced(part, self.inputs) for part in value.parts)

    def line_of(self, node: UOp) -> str:
        site = next((site for value, site in self.history if node in UOp.sink(*value.parts).toposort()), self.site)
        assert isinstance(site, Site)
        return f"line {site.place.line} of {site.place.function or 'the cell'}"

    # What a recorder does differently here

    def write(self, target: Array, value: Value) -> None:
        if (block := self.memory.block_of(target)) is None:
            raise UnsupportedError("its target was not made inside the function", False)
        self.memory.write(block, owner_of(target), target, value)
        self.note(block.value)

    def is_plain_copy(self, target: Array, source: object) -> bool:
        return False

    def compute(self, value: Value) -> Array:
        return self.computed(value)[0].copy()

    def holds(self, fault: Value) -> bool:
        return bool(self._on_host(_something_if, self.computed(fault)))

    def contents(self, nodes: Sequence[UOp]) -> list[Array]:
        """Filled arrays, which must not be written to."""
        return _transposed(*self._bases(nodes))

    def _bases(self, nodes: Sequence[UOp]) -> tuple[list[Array], list[Order]]:
        """A transpose of what has been computed is not computed again. It comes as that, with its order of axes."""
        bare = [node.src[0] if node.op is Ops.DETACH else node for node in nodes]
        bases = [node.src[0] if node.op is Ops.PERMUTE and node.src[0] in self._arrays else node for node in bare]
        self.computed(*(value_of_node(node) for node in bases if node not in self._arrays))
        orders = [None if node is base else node.arg for node, base in zip(bare, bases, strict=True)]
        return [self._arrays[base] for base in bases], orders

    def run_routines(self, values: tuple[Value, ...]) -> None:
        for node in routines_behind(values):
            if node not in self._known:
                routine, operands = node.arg.routine, node.src[1:]
                bases, orders = self._bases(operands)
                for number, array in enumerate(self._on_host(partial(_results_of, routine, orders), bases)):
                    self._remember(value_of_node(outcome(routine, number, array.shape, array.dtype, operands)), array)

    @contextmanager
    def in_passing(self) -> Iterator[None]:
        """What is computed meanwhile is let go afterwards, unless a rule of the user's may have kept it."""
        known, arrays, first, noted = dict(self._known), dict(self._arrays), len(self.memory.spans), len(self.history)
        yield
        if len(self.history) == noted:
            self._known, self._arrays = known, arrays
            for slot in range(first, len(self.memory.spans)):
                self._move(slot, np.empty(1))

    def _remember(self, value: Value, array: Array) -> None:
        self._known.update(zip(value.parts, self.value_of(array).parts, strict=True))
        if not value.is_complex:
            self._arrays[value.node] = array

    def computed(self, *values: Value) -> list[Array]:
        """The live arrays that lie on the way are kept too, so that no later look starts from the beginning."""
        if not values:
            return []
        way = frozenset(UOp.sink(*(part for value in values for part in value.parts)).toposort(self._is_unknown))
        live = (block.value for block, _ in self.memory.waiting() if block.value not in self._settled)
        kept = [value for value in live if way.issuperset(value.parts) and value.size <= LARGEST_KEPT]
        wanted = tuple(dict.fromkeys(value_of_node(*value.parts) for value in (*values, *kept)))
        arrays = {value: np.empty(value.shape, value.dtype) for value in wanted}
        stores = tuple((value, None) for value in runnable(wanted, self._known))
        history = self.history + [(value, self.place) for value in wanted]
        as_run = partial(runnable, known=self._known.copy())
        self.launch(batch_of(self.memory, stores, list(arrays.values()), history, as_run))
        for value, array in arrays.items():
            self._remember(value, array)
        return [arrays[value_of_node(*value.parts)] for value in values]

    def _is_unknown(self, node: UOp) -> bool:
        return node not in self._known

    def flush(self) -> None:
        self._copy_inputs()
        self.end_pass()

    def is_in_bounds(self) -> bool:
        """Nothing that it holds has a lasting name."""
        return True

    def end_pass(self) -> None:
        if self.nodes > CHECKPOINT:
            self.nodes = 1
            for block, _ in self.memory.waiting():
                self._checkpoint(block)

    def _checkpoint(self, block: Block) -> None:
        if block.value not in self._settled and block.value.size <= LARGEST_KEPT:
            block.value = stored_both_ways(block.value)
            self._settled.add(block.value)
            self.history.append((block.value, self.place))

    def _copy_inputs(self) -> None:
        """The graph reads its inputs at the very end, and the code that is about to run may change them."""
        spans = self.memory.spans
        private = set(map(id, self._arrays.values())) if self._safe_spans < len(spans) else set()
        for slot in range(self._safe_spans, len(spans)):
            if id(spans[slot].array) in private:
                continue
            now, key = spans[slot].flat().reshape(-1), (spans[slot].start, spans[slot].layout.nbytes)
            copy = self._copies.get(key)
            if copy is None or copy.dtype != now.dtype or not np.array_equal(copy.view(np.uint8), now.view(np.uint8)):
                copy = self._copies[key] = now.copy()
            self._move(slot, copy)
        self._safe_spans = len(spans)

    def _move(self, slot: int, array: Array) -> None:
        self.memory.move(slot, Span(array, address(array), layout_of(array.shape, array.strides, array.dtype)))


def _transposed(arrays: Sequence[Array], orders: Sequence[Order]) -> list[Array]:
    return [array if order is None else array.transpose(order) for array, order in zip(arrays, orders, strict=True)]


def _results_of(routine: Routine, orders: Sequence[Order], *bases: Array) -> Sequence[Array]:
    return routine.compute(*_transposed(bases, orders), *routine.settings)


def _something_if(condition: Array) -> list[Array]:
    """A call is repeated only while the host's results keep their form, so the answer is given as one."""
    return [np.empty(0)] if condition else []
