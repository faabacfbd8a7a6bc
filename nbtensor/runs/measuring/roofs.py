"""The roofline: the most that a device was seen to move and to compute, and where each kernel stands under that."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from nbtensor.backends import Device, find
from nbtensor.backends.caching import CachingDevice
from nbtensor.codegen import maths
from nbtensor.codegen.nest import Nest, memory_of, spanned
from nbtensor.codegen.program import Options
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.ops import POINTWISE
from nbtensor.runs.figures import Load, Roofline
from nbtensor.runs.measuring import replay
from nbtensor.runs.measuring.progress import Progress, within
from nbtensor.runs.measuring.timing import side_by_side
from nbtensor.runs.measuring.workload import CannotMeasure, Workload, explained
from nbtensor.schedule.costs import passes
from nbtensor.schedule.plan import Launch

STREAM_BYTES = 256 * 1024 * 1024  # more than a cache holds
CHAIN_LENGTH = 128  # multiply-adds on each element, so that memory does not matter
CHAIN_ELEMENTS = 1 << 21
SECONDS_EACH = 0.3

_NOT_ARITHMETIC = frozenset((Ops.CAST, Ops.BITCAST, Ops.WHERE, Ops.PATCH, Ops.NEG))


def flops_and_bytes(launch: Launch) -> tuple[int, int]:
    """The arithmetic as it is written, so that `exp` counts as one, and the least that must be read and written."""
    return _flops(launch.body).total(), _bytes(launch.body)


def _flops(body: UOp) -> Counter[DType]:
    counts: Counter[DType] = Counter()
    for node in body.toposort():
        is_arithmetic = node.op in (Ops.REDUCE, Ops.SCAN) or (node.op in POINTWISE and node.op not in _NOT_ARITHMETIC)
        if is_arithmetic and node.dtype.is_float:
            counts[node.dtype] += (1 + (node.op is Ops.MULACC)) * passes(spanned(node))
    return counts


def _bytes(body: UOp) -> int:
    nest, touched = Nest(body), Counter[tuple[Ops, UOp]]()
    for access in nest.loads + nest.stores:
        touched[access.op, memory_of(access)] += passes(access.ranges)
    return sum(min(count, each.pointer.size) * each.pointer.element.itemsize for (_, each), count in touched.items())


def roofline(work: Workload, progress: Progress, seconds: float = SECONDS_EACH) -> Roofline:
    """Here a maths function counts as the arithmetic that it was compiled to."""
    if not isinstance(work.run._device, CachingDevice):
        raise CannotMeasure("A roofline is drawn for one device at a time.")
    with explained():
        ready = replay.compiled(work)
        device = find(ready.run.device)
        loads = _loads(ready, device, seconds, within(progress, 0.0, 0.3))
        bandwidth = _bandwidth(device, seconds, within(progress, 0.3, 0.6, "measuring the memory's bandwidth"))
        types = [dtypes.float32, dtypes.float64][: 1 + device.properties.has_float64]
        peaks = {
            dtype.numpy.name: _peak(device, dtype, seconds, within(progress, start, start + 0.2, f"timing {dtype}"))
            for start, dtype in zip((0.6, 0.8), types, strict=False)
        }
    return Roofline(device.name, bandwidth, peaks, loads)


def _loads(work: Workload, device: Device, seconds: float, progress: Progress) -> list[Load]:
    """Results go to memory that has been touched before, as the roof's do."""
    times: defaultdict[UOp, list[float]] = defaultdict(list)
    for number, case in enumerate(work.cases):
        arrays, executable = case.with_results(case.private_inputs()), case.part.executable

        def trial(case=case, arrays=arrays, executable=executable) -> float:  # type: ignore[no-untyped-def]
            for store in case.part.graph.src:
                if (old := case.inputs[store.src[0].slot]) is not None:
                    arrays[store.src[0].slot][...] = old
            for event in executable.run(arrays, case.scalars):
                if event.kind == "kernel":
                    times[executable.plan.launches[event.number].body].append(event.seconds)
            return 0.0

        share = 1 / len(work.cases)
        side_by_side([("the kernels", trial)], seconds * share, within(progress, number * share, (number + 1) * share))
    loads = []
    for kernel in work.run.kernels:
        body = kernel._uses[0][1].body
        flops = _flops(maths.expand(body, device.target, work.run._options.fastmath))
        dtype = max(flops, key=flops.__getitem__, default=dtypes.float64).numpy.name
        loads.append(Load(kernel.name, flops.total(), _bytes(body), max(float(np.median(times[body])), 1e-9), dtype))
    return loads


def _bandwidth(device: Device, seconds: float, progress: Progress) -> float:
    """The better of reading an array, and of reading it and writing it back."""
    size = min(STREAM_BYTES, device.properties.memory_bytes // 16) // 4
    stream, total = UOp.buffer(0, size, dtypes.float32), UOp.buffer(1, 1, dtypes.float32)
    graphs = UOp.sink(total.store(stream.reduce_axis(Ops.ADD, [0]))), UOp.sink(stream.store(-stream))
    reading, updating = _best_times(device, graphs, [stream, total], seconds, progress)
    return 4 * size / min(reading, updating / 2)


def _peak(device: Device, dtype: DType, seconds: float, progress: Progress) -> float:
    values = UOp.buffer(0, CHAIN_ELEMENTS, dtype)
    step = (lambda x, _: x.mulacc(0.5, 0.25)) if device.target.has_fma else (lambda x, _: x * 0.5 + 0.25)
    graph = UOp.sink(values.store(reduce(step, range(CHAIN_LENGTH), values)))
    return 2 * CHAIN_LENGTH * CHAIN_ELEMENTS / math.prod(_best_times(device, [graph], [values], seconds, progress))


def _best_times(
    device: Device, graphs: Sequence[UOp], buffers: Sequence[UOp], seconds: float, progress: Progress
) -> list[float]:
    """Of the kernels alone, without transfers."""
    arrays = [np.ones(buffer.size, buffer.dtype.numpy) for buffer in buffers]

    def trial(graph: UOp) -> float:
        events = device.prepare(graph, Options())[0].run(arrays, ())
        return sum(event.seconds for event in events if event.kind == "kernel")

    trials = [("the roof", partial(trial, graph)) for graph in graphs]
    return [min(timing.samples) for timing in side_by_side(trials, seconds, progress)]
