"""The whole route from a tensor graph to an executable, which all work takes on every device.

Captured NumPy, OVL and raw UOps each arrive as a graph. The `Plan` that is made of it is the one account of what is to
run, and `Executable.run` alone runs it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Protocol, TypeVar

from nbtensor.backends import tuned
from nbtensor.backends.device import Binary, Device, Executable
from nbtensor.codegen.addressing import kernel_names, schedule_of
from nbtensor.codegen.lower import lower
from nbtensor.codegen.program import Options, Program, ScheduleError
from nbtensor.ir import UOp
from nbtensor.schedule import plan_of
from nbtensor.schedule.plan import Plan

Compiled = TypeVar("Compiled", bound=Binary)


class Toolchain(Device, Protocol[Compiled]):
    """What a device adds to the route."""

    def compile(self, program: Program, options: Options) -> tuple[Compiled, bool]:
        """The program's binary, and whether it had to be built because the disk did not have it."""

    def link(self, plan: Plan, binaries: Sequence[Compiled]) -> Executable: ...

    def cached(self, body: UOp, options: Options, make: Callable[[], Compiled]) -> Compiled: ...


def executable_of(graph: UOp, device: Toolchain[Compiled], options: Options) -> tuple[Executable, int]:
    """Also gives the number of kernels that were found in no cache."""
    plan = plan_of(graph, options.rules)  # fusion, then memory, then loops
    names, built = kernel_names([*options.earlier, plan]), list[bool]()

    def compiled(body: UOp, own: Options) -> Compiled:
        try:
            program = _lowered(body, device, own)  # a schedule, then vectors, then instructions in order
            binary, is_new = device.compile(program, own)  # text, then machine code
        except ScheduleError as error:
            raise ScheduleError(f"{names[body]}: {error}") from None
        built.append(is_new)
        return binary

    def binary_of(body: UOp) -> Compiled:
        own = Options(schedule_of(options.schedule, names[body]), options.fastmath)
        return device.cached(body, own, lambda: compiled(body, own))

    return device.link(plan, [binary_of(launch.body) for launch in plan.launches]), sum(built)


def _lowered(body: UOp, device: Device, options: Options) -> Program:
    """The user's schedule comes first, then one that tuning left, and then that of the heuristics."""
    if options.schedule is None and (steps := tuned.recall(device, body, options.fastmath)):
        with suppress(ScheduleError):  # another version of nbtensor may have written it
            return replace(lower(body, device.target, replace(options, schedule=steps)), is_tuned=True)
    return lower(body, device.target, options)
