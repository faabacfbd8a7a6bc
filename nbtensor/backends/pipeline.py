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
from nbtensor.codegen.addressing import kernel_names, schedule_of, with_arrays_numbered
from nbtensor.codegen.lower import lower
from nbtensor.codegen.program import Options, Program, ScheduleError
from nbtensor.ir import UOp
from nbtensor.schedule import plan_of
from nbtensor.schedule.plan import Launch, Plan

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
        program = _lowered(body, device, own)  # a schedule, then vectors, then instructions in order
        binary, is_new = device.compile(program, own)  # text, then machine code
        built.append(is_new)
        return binary

    def binary_of(launch: Launch) -> Compiled:
        try:
            steps = schedule_of(options.schedule, names[launch.body])
            own = Options(steps and with_arrays_numbered(steps, launch, dict(options.arrays)), options.fastmath)
            return device.cached(launch.body, own, lambda: compiled(launch.body, own))
        except ScheduleError as error:
            raise ScheduleError(f"{names[launch.body]}: {error}") from None

    return device.link(plan, list(map(binary_of, plan.launches))), sum(built)


def _lowered(body: UOp, device: Device, options: Options) -> Program:
    """The user's schedule comes first, then one that tuning left, and then that of the heuristics."""
    if options.schedule is None and (steps := tuned.recall(device, body, options.fastmath)):
        with suppress(ScheduleError):  # another version of nbtensor may have written it
            return replace(lower(body, device.target, replace(options, schedule=steps)), is_tuned=True)
    return lower(body, device.target, options)
