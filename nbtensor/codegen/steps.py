"""Schedules as text: steps such as `lanes j 16; thread i 64`, each of which names a transform and its arguments."""

from __future__ import annotations

import difflib
import inspect
import re
from collections.abc import Callable

from nbtensor.codegen import grouping, prefetching, staging, transforms
from nbtensor.codegen.nest import Nest
from nbtensor.codegen.program import ScheduleError, Target
from nbtensor.ir import UOp
from nbtensor.ir.rewrite import traced

MOST_STEPS = 64

TRANSFORMS: dict[str, Callable[..., UOp]] = {
    transform.__name__: transform
    for transform in (
        transforms.split,
        transforms.reorder,
        transforms.lanes,
        transforms.unroll,
        transforms.thread,
        grouping.pad,
        grouping.local,
        grouping.share,
        staging.pack,
        staging.keep,
        prefetching.prefetch,
    )
}


class Schedule:
    """A kernel, and the steps that have been applied to it so far."""

    def __init__(self, body: UOp, target: Target) -> None:
        self.nest = Nest(body)
        self.target = target
        self.steps: list[str] = []

    def __str__(self) -> str:
        return "; ".join(self.steps) or "none"

    def follow(self, text: str) -> None:
        steps = [words for step in re.split(r"[;\n]", text) if (words := step.split()) not in ([], ["none"])]
        if len(steps) > MOST_STEPS:
            raise ScheduleError(f"a schedule has at most {MOST_STEPS} steps")
        for name, *words in steps:
            self.apply(name, *(int(word) if re.fullmatch(r"-?[0-9]{1,18}", word) else word for word in words))

    def apply(self, name: str, *words: str | int) -> None:
        step = " ".join(map(str, (name, *words)))
        if (transform := TRANSFORMS.get(name)) is None:
            nearest = difflib.get_close_matches(name, TRANSFORMS, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"the steps are {', '.join(TRANSFORMS)}"
            raise ScheduleError(f"`{step}` is not a step; {hint}")
        try:
            arguments = self._arguments(transform, words)
            body = traced(self.nest.body, lambda _: transform(self.nest, *arguments), step, transform.__doc__ or "")
        except ScheduleError as error:
            raise ScheduleError(f"`{step}`: {error}") from None
        self.nest = Nest(body)
        self.steps.append(step)

    def _arguments(self, transform: Callable[..., UOp], words: tuple[str | int, ...]) -> list[UOp | int]:
        _, *parameters = inspect.signature(transform).parameters.values()
        if parameters[-1].kind is inspect.Parameter.VAR_POSITIONAL:
            parameters += parameters[-1:] * (len(words) - len(parameters))
        if [isinstance(word, int) for word in words] != [parameter.annotation == "int" for parameter in parameters]:
            raise ScheduleError(f"write it like this: {transform.__doc__}")
        return [word if isinstance(word, int) else self.nest.named(word) for word in words]
