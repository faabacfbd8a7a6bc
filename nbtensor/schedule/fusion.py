"""Decide which values reach memory, and which kernel computes each element.

In: a tensor graph. Out: kernels in the order in which they run.

Nodes are visited from the results back to the inputs, so each knows every element of it that some kernel needs. It
is then either computed right there, which hands the need on to its sources, or stored, for a reason that is kept.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from nbtensor.ir import Ops, UOp
from nbtensor.ir.handwritten import scatters, siblings
from nbtensor.ir.ops import VIEWS
from nbtensor.schedule import costs
from nbtensor.schedule.components import MOST_COMPONENTS, component_of
from nbtensor.schedule.costs import SHORT_AXIS, fold_length, is_contraction, passes
from nbtensor.schedule.indexing import Index, is_assigned
from nbtensor.schedule.joining import Joining, lengths_of, place_in
from nbtensor.schedule.kernel import (
    MOST_OPERATIONS,
    MOST_WRITES,
    Array,
    Element,
    Kernel,
    Write,
    loops_of,
)
from nbtensor.schedule.needs import Needs, Scope, write_out
from nbtensor.schedule.updates import Updates

LONGEST_ROW = 32_768  # elements that stay in cache from one pass over them to the next
LONG_ROW = 256  # elements
FEWEST_ROWS = 16  # to give each thread whole rows
ALWAYS_AFFORDABLE = 128 << 20  # bytes of one temporary

OVERWRITTEN = "part of it is about to be overwritten"

_FREE = VIEWS | {Ops.CONST, Ops.DEFINE_VAR, Ops.IOTA}
_MOVES = _FREE | {Ops.ASSIGN, Ops.CAST}
_ANYWHERE = UOp(Ops.NOOP)  # the offset of a write that equals no read's


def fuse(graph: UOp) -> list[Kernel]:
    return _Fusion(graph).kernels[::-1]


def results_of(graph: UOp) -> dict[UOp, Array]:
    """The nodes that the graph stores, each laid out as its buffer wants it."""
    results: dict[UOp, Array] = {}
    for store in graph.src:
        buffer, value = store.src
        node = value.src[0] if value.op is Ops.RESHAPE else value
        array = Array.row_major(node, buffer.slot)
        if node.op is Ops.PERMUTE and node.src[0].op is not Ops.ASSIGN and not scatters(node.src[0]):
            array = Array(node.src[0], node.arg, buffer.slot)
        if array.node in results or array.node.op in (Ops.BUFFER, Ops.CONST, Ops.DEFINE_VAR):
            array = Array.row_major(UOp(Ops.NOOP, node.dtype, (node,), buffer.slot), buffer.slot)
        results[array.node] = array
    return results


class _Fusion:
    def __init__(self, graph: UOp) -> None:
        self.results = results_of(graph)
        roots = sorted(self.results, key=lambda node: node.op is Ops.ASSIGN)  # readers of old versions run early
        order = UOp.sink(*roots).toposort(lambda node: node.dtype.kind != "V")[:-1]
        order = list(dict.fromkeys(sibling for node in order for sibling in siblings(node)))
        self.position = {node: position for position, node in enumerate(order)}
        self.folds: dict[UOp, frozenset[UOp]] = {}  # the reductions that would share a node's loops
        self.moved: set[UOp] = set()  # what is made of inputs by moving and converting them alone
        self.updates = Updates(order, {array.home for array in self.results.values()})
        self.costs = costs.costs_from_memory(order, self.results, self.updates.components)
        for node in order:
            self._survey(node)
        in_memory = (node for node in order if node.op is Ops.BUFFER or node in self.results)
        self.affordable = max(ALWAYS_AFFORDABLE, 4 * sum(node.size * node.dtype.itemsize for node in in_memory))
        self.kernels: list[Kernel] = []
        self.needs: defaultdict[UOp, Needs] = defaultdict(dict)
        self.demanded = dict.fromkeys(self.results, "it is a result")
        self.updated_by: defaultdict[UOp, list[Kernel]] = defaultdict(list)
        self.joining = Joining(self.updates, self.kernels, self.needs, self.folds)
        for node in reversed(order):
            self._place(node, self.needs.pop(node, {}))

    def _survey(self, node: UOp) -> None:
        if node.op is Ops.BUFFER or (node.op in _MOVES and self.moved.issuperset(node.src)):
            self.moved.add(node)
        shared = [self.folds[source] for source in node.src if source in self.folds and source not in self.results]
        folds = frozenset().union(*shared) if node.op is not Ops.EXPAND else frozenset[UOp]()
        self.folds[node] = frozenset([node]) if node.op is Ops.REDUCE_AXIS else folds
        if len(folds) > MOST_WRITES:
            self.folds[node] = frozenset([min(folds, key=self.position.__getitem__)])

    def _place(self, node: UOp, needs: Needs) -> None:
        array = self.results.get(node) or Array.row_major(node)
        host = None
        if node.op is Ops.ASSIGN and self._stays_unstored(node, needs):
            self._compute_where_needed(node, needs)
            return
        if node.op is Ops.ASSIGN and self.updates.is_in_place(node, is_stored=node in self.demanded):
            host = self._update(array, needs)
        elif scatters(node):
            if node is siblings(node)[-1]:  # the first of them to be placed
                self._scatter(node)
        elif node.op is not Ops.BUFFER and (needs or node in self.demanded):
            apart = self._reason_to_stand_apart(node, needs)
            reason = self.demanded.get(node) or apart or self._reason_to_store(node, needs)
            if reason is None:
                self._compute_where_needed(node, needs)
                return
            host = self._store(array, needs, reason, apart=apart is not None)
        for kernel, index in needs:
            if kernel is not host:
                kernel.loaded[Element(node, index)] = array

    def _stays_unstored(self, assign: UOp, needs: Needs) -> bool:
        """Whether each use is known to take either a new element or an old one, and nothing else wants the array."""
        if assign not in self.demanded and not self._write_out_components(assign, needs):
            self.demanded[assign] = "its components are computed side by side"
        if any(is_assigned(assign, at) is None for _, at in needs):
            return False
        return assign not in self.demanded or self._is_taken_over(assign, needs)

    # Components

    def _write_out_components(self, node: UOp, needs: Needs) -> bool:
        """Takes away the loops along its components. Gives whether every kernel that needs it could do without."""
        axes = self.updates.components.get(node, ())
        while loops := [(kernel, loop) for kernel, at in needs for axis in axes for loop in at[axis].ranges]:
            kernel, counter = loops[0]
            fits = counter.extent <= MOST_COMPONENTS and kernel.operations * counter.extent <= MOST_OPERATIONS
            if not (fits and kernel.can_write_out(counter)):
                return False
            write_out(kernel, counter, (needs, *self.needs.values()))
        return True

    # Writing windows in place

    def _update(self, array: Array, needs: Needs) -> Kernel:
        assign, (old, value) = array.node, array.node.src
        hosts = (kernel for kernel in self._candidates(assign, needs) if self.joining.fits_in(assign, needs, kernel))
        if (kernel := next(hosts, None)) is None:
            self.kernels.append(kernel := Kernel(len(self.kernels)))
            kernel.loops = loops_of(kernel.counters_for(lengths_of(assign)))
        kernel.writes.append(write := Write(array, {}, kernel.loops, "it overwrites part of an array in place"))
        self._add_window(assign, kernel, write)
        self._compute_where_needed(assign, {key: scopes for key, scopes in needs.items() if key[0] is kernel})
        if self.updates.needs_a_copy(assign):
            self.demanded.setdefault(value, "it is read from the array that it is about to be written to")
        self._overwrite(old, kernel, write)
        return kernel

    def _add_window(self, assign: UOp, kernel: Kernel, write: Write) -> None:
        offset, value = place_in(assign, write.loops)
        write.windows.append(assign)
        write.places[offset] = value
        self._need(kernel, value, [Scope(write.loops)])

    def _overwrite(self, old: UOp, kernel: Kernel, write: Write) -> None:
        while old.op is Ops.RESHAPE:
            old = old.src[0]
        write.old = old
        self.demanded.setdefault(old, OVERWRITTEN)
        self.updated_by[old].append(kernel)

    def _is_taken_over(self, assign: UOp, needs: Needs) -> bool:
        """Has the kernel that writes the next version write this window too, unless it writes over it anyway."""
        if self.demanded[assign] is not OVERWRITTEN or len(self.updated_by[assign]) > 1:
            return False
        (kernel,) = self.updated_by[assign]
        (write,) = (write for write in kernel.writes if write.old is assign)
        if any(user is not kernel and is_assigned(assign, at) for user, at in needs):
            return False
        if not self.joining.is_written_over(assign, needs, kernel, write):
            if not self.joining.fits_beside(assign, kernel, write):
                return False
            self._add_window(assign, kernel, write)
        self._overwrite(assign.src[0], kernel, write)
        return True

    # Whether to store

    def _reason_to_stand_apart(self, node: UOp, needs: Needs) -> str | None:
        """Why the node cannot be computed inside the kernels that need it."""
        if node.op is Ops.SCAN_AXIS:
            return "a running total needs a loop of its own"
        if node.op is Ops.CONTIGUOUS:
            return "it was asked for in memory"
        if node.op in _FREE or node.size * node.dtype.itemsize > self.affordable:
            return None
        if self.costs[node] > 8 and any(kernel.operations > MOST_OPERATIONS for kernel, _ in needs):
            return "the kernel that uses it is long enough"
        if node.op is not Ops.REDUCE_AXIS or node.src[0].size < 4096:
            return None
        by_columns = math.prod(node.shape[max(node.arg[1], default=0) :]) > 1 and node.src[0].size > LONGEST_ROW
        for (kernel, index), scopes in needs.items():
            shares_loops = any(scope.around(index) != scope.loops for scope in scopes)
            if is_contraction(node) and (shares_loops or kernel.has_contraction or any(s.in_reduction for s in scopes)):
                return "a matrix product is tiled in a kernel of its own"
            if shares_loops and (fold_length(node) > LONGEST_ROW or by_columns):
                return "what it folds would not stay in cache for a second pass"
            if shares_loops and node.size < FEWEST_ROWS:
                return "every thread that uses it would have to fold it again"
        return None

    def _reason_to_store(self, node: UOp, needs: Needs) -> str | None:
        if node.op in _FREE or node.size * node.dtype.itemsize > self.affordable:
            return None
        if node.op is Ops.REDUCE_AXIS and node.dtype.is_float and node.arg[0] is not Ops.MAX and len(needs) > 1:
            return "every use of a sum must see the same rounding"
        cost, is_padding = self.costs[node], node in self.moved and node.op is Ops.ASSIGN and _has_long_rows(node)
        evaluations = sum(max(scope.evaluations(index) for scope in scopes) for (_, index), scopes in needs.items())
        storing = node.size * cost + costs.cost_of_storing(node)
        if not is_padding and evaluations > 1.25 * node.size and evaluations * (cost - costs.RELOAD_COST) > storing:
            uses = f"{evaluations / node.size:,.1f}".removesuffix(".0")
            return f"each element is used {uses} times, and loading is cheaper than computing"
        copies = max(Counter((kernel, component_of(node, index)) for kernel, index in needs).values(), default=1)
        if (copies - 1) * cost > (4 * costs.LOAD_COST if node.op is Ops.ASSIGN and not is_padding else 200):
            return f"computing it at {copies} places would make too much code"
        return None

    # Where to compute

    def _compute_where_needed(self, node: UOp, needs: Needs) -> None:
        for (kernel, index), scopes in needs.items():
            self._compute(kernel, Element(node, index), scopes)

    def _store(self, array: Array, needs: Needs, reason: str, *, apart: bool) -> Kernel:
        node = array.node
        kernel = None if node.op is Ops.SCAN_AXIS else self._host_for(array, needs, apart=apart)
        if kernel is None:
            self.kernels.append(kernel := Kernel(len(self.kernels), takes_more=node.op is not Ops.SCAN_AXIS))
        index = next((index for user, index in needs if user is kernel), None)
        if index is None:
            index = array.index(kernel.counters_for(array.memory_shape, kernel.loops))
        loops = loops_of(index[axis] for axis in array.order)
        if node.op is Ops.SCAN_AXIS:
            loops = tuple(sorted(loops, key=lambda counter: counter is index[node.arg[1]]))
        kernel.loops = max(kernel.loops, loops, key=len)
        kernel.writes.append(Write(array, {array.offset(index): Element(node, index)}, loops, reason))
        own: Needs = {(kernel, index): {Scope(loops): None, **needs.get((kernel, index), {})}}
        self._write_out_components(node, own)
        self._compute_where_needed(node, own)
        return kernel

    def _host_for(self, array: Array, needs: Needs, *, apart: bool) -> Kernel | None:
        """A kernel that can write the array as well, and that runs no later than any that needs it."""
        for kernel in self._candidates(array.node, needs):
            match [(index, scopes) for (user, index), scopes in needs.items() if user is kernel]:
                case []:
                    if not kernel.updated and self._suits_as_sibling(array, kernel):
                        return kernel
                case [(index, scopes)] if not apart and _visits_each_once(array, index, scopes, kernel):
                    return kernel
        return None

    def _candidates(self, node: UOp, needs: Needs) -> Iterator[Kernel]:
        users = [*(kernel for kernel, _ in needs), *self.updated_by[node]]
        for kernel in self.kernels[max((kernel.number for kernel in users), default=0) :][-8:]:
            is_full = len(kernel.writes) >= MOST_WRITES or kernel.operations > MOST_OPERATIONS
            if kernel.takes_more and not is_full and kernel not in self.updated_by[node]:
                yield kernel

    def _suits_as_sibling(self, array: Array, kernel: Kernel) -> bool:
        if [length for length in array.memory_shape if length > 1] != [loop.extent for loop in kernel.loops]:
            return False
        folds = self.folds[array.node].union(*(self.folds[write.array.node] for write in kernel.writes))
        return not any(map(is_contraction, folds)) and len({(fold.src[0].shape, fold.arg[1]) for fold in folds}) <= 1

    def _scatter(self, call: UOp) -> None:
        self.kernels.append(kernel := Kernel(len(self.kernels), takes_more=False))
        kernel.loops = kernel.counters_for(tuple(worker.extent for worker in call.arg.kernel.workers))
        worker, reason = Element(call, kernel.loops), "its workers choose for themselves where they write"
        for output in siblings(call):
            array = self.results.get(output) or Array.row_major(output)
            kernel.writes.append(Write(array, {_ANYWHERE: worker}, kernel.loops, reason))
        self._compute(kernel, worker, [Scope(kernel.loops)])

    def _compute(self, kernel: Kernel, element: Element, scopes: Iterable[Scope]) -> None:
        node, index = element
        folded: Index = ()
        if node.op is Ops.REDUCE_AXIS:
            enclosing = [loop for scope in scopes for loop in scope.around(index)]
            if any(passes(scope.around(index)) < FEWEST_ROWS for scope in scopes):
                enclosing += kernel.loops  # threads will need them, and cannot split a loop that also folds
            lengths = tuple(node.src[0].shape[axis] for axis in node.arg[1])
            folded = kernel.counters_for(lengths, (loop for scope in scopes for loop in scope.loops), enclosing)
            scopes = [Scope(scope.around(index) + loops_of(folded), in_reduction=True) for scope in scopes]
            kernel.has_contraction |= is_contraction(node)
        kernel.add(element, kernel.operands(element, folded))
        for operand in kernel.computed[element]:
            within = [scope.with_loops_of(operand.at) for scope in scopes] if node.op is Ops.CUSTOM_KERNEL else scopes
            self._need(kernel, operand, within)

    def _need(self, kernel: Kernel, element: Element, scopes: Iterable[Scope]) -> None:
        self.needs[element.node].setdefault((kernel, element.at), {}).update(dict.fromkeys(scopes))


def _has_long_rows(node: UOp) -> bool:
    """Then its borders get loops of their own, and the rest of it costs no more than a load."""
    return next((length for length in reversed(node.shape) if length > SHORT_AXIS), 0) >= LONG_ROW


def _visits_each_once(array: Array, index: Index, scopes: Iterable[Scope], kernel: Kernel) -> bool:
    """Whether the kernel's loops, or a row's reductions within them, pass over the whole array in its own order."""
    loops = loops_of(index[axis] for axis in array.order)
    lengths = [length for length in array.memory_shape if length > 1]
    if any(at not in kernel.counters for at in loops) or [loop.extent for loop in loops] != lengths:
        return False
    if loops == kernel.loops[: len(loops)]:
        return True
    is_row = (
        passes(kernel.loops) >= FEWEST_ROWS
        and not kernel.has_contraction
        and any(scope.loops == loops for scope in scopes)
    )
    return is_row and loops[: len(kernel.loops)] == kernel.loops
