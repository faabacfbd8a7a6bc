"""Small changes to a schedule. They know of a step only what its signature says, so a new transform is searched too."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from nbtensor.codegen.nest import Nest, kind_of
from nbtensor.codegen.program import ScheduleError, Target
from nbtensor.codegen.steps import MOST_STEPS, TRANSFORMS, Schedule
from nbtensor.ir import AxisKind, UOp

Steps = tuple[str, ...]

SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024)


def followed(body: UOp, target: Target, steps: Sequence[str]) -> Schedule:
    """A step that a change has made illegal is left out."""
    schedule = Schedule(body, target)
    for step in steps[:MOST_STEPS]:
        with suppress(ScheduleError):
            schedule.follow(step)
    return schedule


def neighbours(steps: Steps) -> Iterator[Steps]:
    """Each size doubled and halved, then each step left out."""
    for position, step in enumerate(steps):
        words = step.split()
        if len(words) > 2 and words[-1].isdigit():
            for size in {2 * int(words[-1]), max(int(words[-1]) // 2, 1)}:
                yield _with(steps, position, " ".join([*words[:-1], str(size)]))
    for position in range(len(steps)):
        yield _with(steps, position)


def mutated(steps: Steps, body: UOp, target: Target, random: Random) -> Steps:
    """One step is added, moved, given another loop or another size, or left out."""
    change = random.choice(("add", "add", "move", "loop", "size", "size", "drop")) if steps else "add"
    position = random.randrange(len(steps) + (change == "add"))
    if change == "drop":
        return _with(steps, position)
    if change == "move":
        others, place = _with(steps, position), random.randrange(len(steps))
        return (*others[:place], steps[position], *others[place:])
    nest = followed(body, target, steps[:position]).nest
    if change == "add":
        return (*steps[:position], random_step(nest, random), *steps[position:])
    name, *words = steps[position].split()
    places = [at for at, word in enumerate(words) if word.isdigit() == (change == "size")]
    if places:
        at = random.choice(places)
        words[at] = _other_size(int(words[at]), random) if change == "size" else random.choice(_loops(nest) or words)
    return _with(steps, position, " ".join([name, *words]))


def random_step(nest: Nest, random: Random) -> str:
    """It fits the transform's signature, though perhaps not the kernel."""
    name = random.choice(list(TRANSFORMS))
    loops, words = _loops(nest) or ["i"], [name]
    for parameter in list(inspect.signature(TRANSFORMS[name]).parameters.values())[1:]:
        if parameter.annotation == "int":
            words.append(
                str(random.randrange(len(nest.loads) + 1) if parameter.name == "buffer" else random.choice(SIZES))
            )
        elif parameter.annotation == "UOp":
            count = random.randint(1, min(len(loops), 3)) if parameter.kind is parameter.VAR_POSITIONAL else 1
            words += random.sample(loops, count)
    return " ".join(words)


def _loops(nest: Nest) -> list[str]:
    return [loop.arg.name for loop in nest.counters if kind_of(loop) is AxisKind.LOOP and loop.extent > 1]


def _other_size(size: int, random: Random) -> str:
    return str(max(round(size * random.choice((1 / 8, 1 / 4, 1 / 2, 2 / 3, 3 / 2, 2, 4, 8))), 1))


def _with(steps: Steps, position: int, *replacement: str) -> Steps:
    return (*steps[:position], *replacement, *steps[position + 1 :])
