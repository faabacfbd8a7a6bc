"""What a kernel that was written by hand means: NumPy runs all its workers at once, one node at a time."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbtensor.ir.handwritten import RACE_ADVICE, Handwritten, is_read
from nbtensor.ir.ops import Ops
from nbtensor.ir.uop import UOp, identity

Array = NDArray[Any]


class TargetTextError(NotImplementedError):
    """Only a device knows what its own language means."""


def simulate(kernel: Handwritten, inputs: Sequence[Array], compute: Callable[..., Any]) -> list[Array]:
    """The outputs. `compute` gives the value of an arithmetic node from those of its sources."""
    simulation = _Simulation(kernel, inputs, compute)
    lengths = [counter.extent for counter in kernel.workers]
    positions = zip(kernel.workers, np.indices(lengths).reshape(len(lengths), simulation.workers.size), strict=True)
    with np.errstate(all="ignore"):
        simulation.run(UOp.sink(*kernel.effects), dict(positions), frozenset(kernel.workers), simulation.workers >= 0)
    for number, output in enumerate(simulation.outputs):
        if writes := simulation.writes.get(id(output)):
            _spoil_races(kernel, number, output, *map(np.concatenate, zip(*writes, strict=True)))
    return simulation.outputs


def _spoil_races(kernel: Handwritten, number: int, output: Array, at: Array, workers: Array, values: Array) -> None:
    """An element that two workers leave different values in has no right value. It gets one that `--check` rejects."""
    order = np.lexsort((workers, at))
    is_last = np.r_[(np.diff(at[order]) != 0) | (np.diff(workers[order]) != 0), True][: order.size]
    at, workers, values = (each[order[is_last]] for each in (at, workers, values))
    differs = (values[1:] != values[:-1]) & ((values[1:] == values[1:]) | (values[:-1] == values[:-1]))
    if (races := np.flatnonzero((np.diff(at) == 0) & differs)).size:
        output.flat[at[races]] = np.nan if output.dtype.kind == "f" else ~values[races]
        first, second = workers[races[0] : races[0] + 2]
        element = list(map(int, np.unravel_index(at[races[0]], output.shape)))
        message = f"workers {first} and {second} write different values to element {element} of output {number}"
        warnings.warn_explicit(f"{kernel.name}: {message}. {RACE_ADVICE}", RuntimeWarning, kernel.name, 0)


class _Simulation:
    """A value is an array with an element for each worker. Memory is a flat array, and where each worker's begins."""

    def __init__(self, kernel: Handwritten, inputs: Sequence[Array], compute: Callable[..., Any]) -> None:
        self.name, self.inputs, self.compute = kernel.name, inputs, compute
        self.workers = np.arange(math.prod(counter.extent for counter in kernel.workers))
        self.outputs = [np.zeros(output.shape, output.dtype.numpy) for output in kernel.outputs]
        self.totals: dict[UOp, Array] = {}
        # By the id of each output that workers may share elements of: where each store went, whose it was, and what.
        shared = (array for array, output in zip(self.outputs, kernel.outputs, strict=True) if not output.is_covered)
        self.writes: dict[int, list[tuple[Array, Array, Array]]] = {id(array): [] for array in shared}

    def run(self, root: UOp, values: dict[UOp, Any], inside: frozenset[UOp], active: Array) -> None:
        for node in root.toposort(lambda node: node not in values):
            if node not in values and node.ranges <= inside:
                is_loop = node.op in (Ops.END, Ops.REDUCE)
                values[node] = self._loop(node, values, inside, active) if is_loop else self._step(node, values, active)

    def _loop(self, closer: UOp, values: dict[UOp, Any], inside: frozenset[UOp], active: Array) -> Array | None:
        body, counter = closer.src
        self.totals = {node: total for node, total in self.totals.items() if node.src[1] is not counter}
        total = None if closer.op is Ops.END else self._start(closer)
        extent = np.where(active, values[counter.src[0]], 0)
        for position in range(extent.max()):
            own, goes_on = values | {counter: np.full(active.shape, position)}, position < extent
            self.run(body, own, inside | {counter}, goes_on)
            if total is not None:
                total = np.where(goes_on, self._folded(closer, total, own[body]), total)
            if any(node.op is Ops.BREAK and own[node.src[0]][goes_on].all() for node in body.src):
                break
        return total

    def _start(self, fold: UOp) -> Array:
        return np.full(self.workers.shape, identity(fold.arg, fold.dtype).arg, fold.dtype.numpy)

    def _folded(self, fold: UOp, total: Array, value: Array) -> Any:
        return self.compute(fold.alu(fold.arg, fold), total, value)

    def _step(self, node: UOp, values: dict[UOp, Any], active: Array) -> Any:
        src = [values[source] for source in node.src]
        match node.op:
            case Ops.DEFINE_GLOBAL:
                return self.outputs[node.arg].reshape(-1), 0 * self.workers
            case Ops.DEFINE_REG:
                memory = np.zeros(self.workers.size * node.pointer.size, node.pointer.element.numpy)
                return memory, self.workers * node.pointer.size
            case Ops.INDEX:
                (memory, start), offset, *gate = src
                return memory, start + offset.clip(0, node.pointer.size - 1), np.logical_and.reduce([active, *gate])
            case Ops.LOAD if is_read(node):
                tensor = self.inputs[node.arg]
                value = tensor[tuple(at.clip(0, length - 1) for at, length in zip(src, tensor.shape, strict=True))]
            case Ops.LOAD:
                memory, offset, _ = src[0]
                return memory[offset]
            case Ops.STORE:
                memory, offset, is_on = src[0]
                memory[offset[is_on]] = src[1][is_on]
                if id(memory.base) in self.writes and self.workers.size > 1:
                    self.writes[id(memory.base)].append((offset[is_on], self.workers[is_on], src[1][is_on]))
                return None
            case Ops.SCAN:
                value = self.totals[node] = self._folded(node, self.totals.get(node, self._start(node)), src[0])
            case Ops.AFTER:
                return src[0]
            case Ops.GROUP | Ops.SINK | Ops.BREAK:
                return None
            case Ops.CUSTOM | Ops.CUSTOMI:
                raise TargetTextError(f"NumPy cannot run {self.name}, which holds text in a device's own language")
            case _:
                value = self.compute(node, *src)
        return np.broadcast_to(np.asarray(value, node.dtype.numpy), self.workers.shape)
