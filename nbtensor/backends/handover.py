"""`cpu` stands by for every other device, and takes over the work that one turns down."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from nbtensor.backends.device import Binary, CannotRun, Device, Event, Executable, Remark
from nbtensor.codegen.program import Options
from nbtensor.ir import UOp
from nbtensor.schedule.plan import Plan


def prepare_or_hand_over(device: Device, cpu: Device, graph: UOp, options: Options) -> tuple[Executable, int]:
    """Like `device.prepare`, but neither this nor the executable raises CannotRun."""
    if device is cpu:
        return device.prepare(graph, options)
    covered = _Covered(cpu, graph, options)
    try:
        covered.inner, compiles = device.prepare(graph, options)
    except CannotRun as refusal:
        compiles = covered.hand_over(refusal)
    return covered, compiles


class _Covered:
    inner: Executable

    def __init__(self, cpu: Device, graph: UOp, options: Options) -> None:
        self._cpu, self._graph, self._options = cpu, graph, options
        self._refusal: Remark | None = None

    def hand_over(self, refusal: CannotRun) -> int:
        """A schedule was written for the other device, so `cpu` chooses its own."""
        self._refusal = Remark(f"{refusal}, so this work ran on {self._cpu.name}")
        self.inner, compiles = self._cpu.prepare(self._graph, replace(self._options, schedule=None, earlier=()))
        return compiles

    @property
    def plan(self) -> Plan:
        return self.inner.plan

    @property
    def binaries(self) -> Sequence[Binary]:
        return self.inner.binaries

    @property
    def remarks(self) -> Sequence[Remark]:
        return self.inner.remarks if self._refusal is None else [self._refusal]

    def run(self, arrays: Sequence[NDArray[Any]], scalars: Sequence[Any]) -> Sequence[Event]:
        try:
            events = self.inner.run(arrays, scalars)
        except CannotRun as refusal:
            self.hand_over(refusal)
            events = self.inner.run(arrays, scalars)
        return events if self._refusal is None else [event._replace(device=self._cpu.name) for event in events]
