"""The names by which a schedule speaks of a run's kernels and arrays: `reduce_1: pack b k; map_2: none`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from nbtensor.codegen.program import ScheduleError
from nbtensor.ir import Ops, UOp
from nbtensor.schedule.plan import Launch, Plan

_KINDS = {Ops.CUSTOM_KERNEL: "custom", Ops.SCAN_AXIS: "scan", Ops.REDUCE_AXIS: "reduce"}
_LABEL = re.compile(r"\s*([^\s:]+)\s*:")
_ARRAY = re.compile(r"\b(pack|prefetch)\s+([^\W\d]\w*)")


def kernel_names(plans: Iterable[Plan]) -> dict[UOp, str]:
    """A name for each distinct body: what it does, and its place in the order of first launch."""
    names: dict[UOp, str] = {}
    for plan in plans:
        for launch in plan.launches:
            if launch.body not in names:
                names[launch.body] = f"{_kind_of(launch)}_{len(names) + 1}"
    return names


def _kind_of(launch: Launch) -> str:
    ops = {node.op for node in launch.nodes}
    return next((kind for op, kind in _KINDS.items() if op in ops), "map")


def sections(text: str | None) -> dict[str | None, str]:
    """The steps for each kernel that the text names. Under None stand any that come before the first name."""
    if text is None:
        return {}
    steps: dict[str | None, list[str]] = {}
    name = None
    for step in re.split(r"[;\n]", text):
        if label := _LABEL.match(step):
            name, step = label[1], step[label.end() :]
            if name in steps:
                raise ScheduleError(f"the schedule names {name} twice")
            steps[name] = []
        if step.strip():
            steps.setdefault(name, []).append(step.strip())
    return {name: "; ".join(own) or "none" for name, own in steps.items()} or {None: "none"}


def schedule_of(text: str | None, name: str) -> str | None:
    """One kernel's own steps, or None if the choice is left to nbtensor."""
    found = sections(text)
    return found.get(name, found.get(None))


def with_arrays_numbered(steps: str, launch: Launch, arrays: Mapping[int, str]) -> str:
    """A kernel knows its arrays by number alone. They are named as in the listing of its loops."""
    names = {number: arrays.get(slot, f"buffer{number}") for number, slot in enumerate(launch.buffers)}
    read = {number: name for number, name in names.items() if launch.buffers[number] in launch.reads}

    def numbered(step: re.Match[str]) -> str:
        match [number for number, name in read.items() if name == step[2]]:
            case [number]:
                return f"{step[1]} {number}"
            case []:
                raise ScheduleError(f"it reads no array {step[2]!r}; it reads {', '.join(read.values()) or 'none'}")
            case numbers:
                raise ScheduleError(f"it reads several parts of {step[2]}; say {' or '.join(map(str, numbers))}")

    return _ARRAY.sub(numbered, steps)


def refuse_unknown(text: str | None, names: Sequence[str]) -> None:
    """Only when a run is over are all its kernels known."""
    for name in sections(text):
        if name is not None and name not in names:
            known = f"the kernels are {', '.join(names)}" if names else "nothing was compiled"
            raise ScheduleError(f"there is no kernel {name!r}; {known}")
