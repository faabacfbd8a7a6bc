"""Several devices as one: each is given its jobs of a sharded graph, and they run them at the same time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbtensor.backends.caching import MOST_EXECUTABLES, Recent
from nbtensor.backends.device import Binary, Device, Event, Executable, Properties, Remark
from nbtensor.backends.handover import prepare_or_hand_over
from nbtensor.backends.interrupts import run_together
from nbtensor.codegen.addressing import kernel_names, schedule_of
from nbtensor.codegen.program import Options, Target
from nbtensor.ir import Ops, UOp
from nbtensor.ir.trace import tracking
from nbtensor.schedule import plan_of
from nbtensor.schedule.plan import Launch, Plan
from nbtensor.schedule.several.jobs import Job, Region, Stages
from nbtensor.schedule.several.sharding import shard

Array = NDArray[Any]


class SeveralDevices:
    def __init__(self, devices: Sequence[Device], cpu: Device) -> None:
        self.devices, self.cpu = devices, cpu
        self.name = ",".join(device.name for device in devices)
        self._executables: Recent[Executable] = Recent(MOST_EXECUTABLES)

    @property
    def target(self) -> Target:
        return self.devices[0].target

    @property
    def properties(self) -> Properties:
        *texts, cores, memories, float64s = zip(*(device.properties for device in self.devices), strict=True)
        kind, model, driver = map(" + ".join, texts)
        return Properties(kind, model, driver, sum(cores), sum(memories), all(float64s))

    def residence(self) -> None:
        """Its pieces meet in the host's memory after each graph."""

    def prepare(self, graph: UOp, options: Options) -> tuple[Executable, int]:
        compiles: list[int] = []
        executable = self._executables.get((graph, options), lambda: self._executable(graph, options, compiles))
        return executable, sum(compiles)

    def _executable(self, graph: UOp, options: Options, compiles: list[int]) -> Executable:
        stands_for = {node: node for node in graph.toposort()}
        with tracking(stands_for):
            sharded, unsplit = shard(graph, [device.name for device in self.devices])
        first = self.devices[0]
        remarks = [Remark(f"{why}, so it ran on {first.name} alone", stands_for[node]) for node, why in unsplit.items()]
        if any(node.op is Ops.MSTACK and len(node.src) > 1 for node in sharded.toposort()):
            return _Sharded(self, Plan(sharded, (), 0, (), stands_for), options, remarks, compiles)
        executable, count = prepare_or_hand_over(first, self.cpu, graph, options)
        compiles.append(count)
        too_small = Remark(f"single numbers cannot be split, so they were computed on {first.name} alone")
        return _Unsplit(executable, first.name, remarks or [too_small])


class _Unsplit(NamedTuple):
    inner: Executable
    device: str
    reasons: Sequence[Remark]

    @property
    def plan(self) -> Plan:
        return self.inner.plan

    @property
    def binaries(self) -> Sequence[Binary]:
        return self.inner.binaries

    @property
    def remarks(self) -> Sequence[Remark]:
        return [*self.reasons, *self.inner.remarks]

    def run(self, arrays: Sequence[Array], scalars: Sequence[Any]) -> Sequence[Event]:
        return [event._replace(device=event.device or self.device) for event in self.inner.run(arrays, scalars)]


class _Task(NamedTuple):
    """A job, compiled for its device."""

    device: str
    executable: Executable
    loads: list[Region]
    stores: list[Region]
    first_launch: int  # its place in the plan of the whole

    def run(self, host: Sequence[Array], scalars: Sequence[Any], began: float, events: list[Event]) -> None:
        """A slice that is not one stretch of the host's memory passes through a copy."""
        regions = [*self.loads, *self.stores]
        views = [_view(host[region.slot], region) for region in regions]
        arrays = [np.ascontiguousarray(view) for view in views[: len(self.loads)]]
        arrays += [
            view if view.flags.c_contiguous else np.empty(view.shape, view.dtype) for view in views[len(arrays) :]
        ]
        start = perf_counter()
        own = [event for event in self.executable.run(arrays, scalars) if event.kind != "fault"]
        for event in own:
            is_kernel = event.kind == "kernel"
            number = self.first_launch + event.number if is_kernel else regions[event.number].slot
            device = event.device or self.device
            events.append(event._replace(number=number, start=event.start + start - began, device=device))
        for region, view, array in list(zip(regions, views, arrays, strict=True))[len(self.loads) :]:
            if array is not view:
                events.append(_joined(view, array, region.slot, began)._replace(device=self.device))


class _Sharded:
    def __init__(
        self, devices: SeveralDevices, sharded: Plan, options: Options, reasons: list[Remark], compiles: list[int]
    ) -> None:
        self.plan, self._reasons, self._tasks = sharded, reasons, list[list[_Task]]()
        origins = {node: node for node in sharded.graph.toposort() if node.op is not Ops.BUFFER}
        with tracking(origins):
            stages = Stages(sharded.graph)
        self._temporaries = [(node.size, node.dtype.numpy) for node in stages.temporaries]
        self._overwrites = stages.overwrites
        sizes = tuple(size * dtype.itemsize for size, dtype in self._temporaries)
        self.plan = replace(sharded, slots=stages.slots, temporaries=sizes)
        for jobs in stages.stages:
            self._tasks.append([self._task(job, devices, dict(origins), options, compiles) for job in jobs])

    def _task(
        self, job: Job, devices: SeveralDevices, origins: dict[UOp, UOp], options: Options, compiles: list[int]
    ) -> _Task:
        device, first_launch = devices.devices[job.device], len(self.plan.launches)
        with tracking(origins):
            graph = job.graph()
        if options.schedule is not None:
            options = self._as_the_device_names_them(options, plan_of(graph), device)
            names, loads = dict(options.arrays), enumerate(job.loads.values())
            options = replace(options, arrays=tuple((n, names[each.slot]) for n, each in loads if each.slot in names))
        executable, count = prepare_or_hand_over(device, devices.cpu, graph, options)
        compiles.append(count)
        task = _Task(device.name, executable, list(job.loads.values()), list(job.stores), first_launch)
        slots = [region.slot for region in (*task.loads, *task.stores)]
        first_private = self.plan.slots + len(self.plan.temporaries)
        slots += range(first_private, first_private + len(executable.plan.temporaries))
        launches = (_in_the_whole(launch, device, slots, origins) for launch in executable.plan.launches)
        temporaries = self.plan.temporaries + executable.plan.temporaries
        self.plan = replace(self.plan, launches=(*self.plan.launches, *launches), temporaries=temporaries)
        return task

    def _as_the_device_names_them(self, options: Options, plan: Plan, device: Device) -> Options:
        """The user counts kernels through the whole run, and a device only through one job."""
        launches = tuple(replace(launch, body=_on(device, launch.body)) for launch in plan.launches)
        names = kernel_names([*options.earlier, self.plan, replace(plan, launches=launches)])
        steps = {own: schedule_of(options.schedule, names[_on(device, b)]) for b, own in kernel_names([plan]).items()}
        text = "; ".join(f"{name}: {own}" for name, own in steps.items() if own is not None)
        return replace(options, schedule=text or None, earlier=())

    def _executables(self) -> Iterator[Executable]:
        return (task.executable for tasks in self._tasks for task in tasks)

    @property
    def binaries(self) -> Sequence[Binary]:
        return [binary for executable in self._executables() for binary in executable.binaries]

    @property
    def remarks(self) -> Sequence[Remark]:
        return [*self._reasons, *(remark for executable in self._executables() for remark in executable.remarks)]

    def run(self, arrays: Sequence[Array], scalars: Sequence[Any]) -> Sequence[Event]:
        host = [*arrays[: self.plan.slots], *(np.empty(size, dtype) for size, dtype in self._temporaries)]
        began, events = perf_counter(), list[Event]()
        for tasks in self._tasks:
            run_together([partial(task.run, host, scalars, began, events) for task in tasks])
        for slot, temporary in self._overwrites.items():
            joined = _joined(host[slot].reshape(-1), host[temporary], slot, began)
            events.append(joined._replace(device=self._tasks[0][0].device))
        return sorted(events, key=lambda event: event.start)


def _on(device: Device, body: UOp) -> UOp:
    """Equal pieces have equal bodies, but each device compiles a kernel of its own."""
    return body.replace(arg=device.name)


def _in_the_whole(launch: Launch, device: Device, slots: Sequence[int], origins: Mapping[UOp, UOp]) -> Launch:
    return replace(
        launch,
        body=_on(device, launch.body),
        buffers=tuple(slots[slot] for slot in launch.buffers),
        reads=frozenset(slots[slot] for slot in launch.reads),
        writes=frozenset(slots[slot] for slot in launch.writes),
        nodes=tuple(origins.get(node, node) for node in launch.nodes),
        stored=tuple(origins.get(node, node) for node in launch.stored),
        origins={scalar: origins.get(node, node) for scalar, node in launch.origins.items()},
    )


def _view(array: Array, region: Region) -> Array:
    axis, begin, end = region.cut
    return array.reshape(region.shape or (1,))[(*[slice(None)] * axis, slice(begin, end))]


def _joined(target: Array, source: Array, slot: int, began: float) -> Event:
    start = perf_counter()
    target[...] = source
    return Event("join", slot, start - began, perf_counter() - start, size=source.nbytes)
