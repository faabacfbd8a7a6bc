"""Searches for each kernel's fastest schedule, starting from the one that the heuristics choose."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from random import Random
from time import perf_counter

from nbtensor.backends import CannotRun
from nbtensor.backends.caching import CachingDevice
from nbtensor.backends.device import Executable
from nbtensor.codegen import estimates
from nbtensor.codegen.lower import lower
from nbtensor.codegen.nest import Nest, kind_of
from nbtensor.codegen.normalise import normalise
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.short_sums import keeps_order
from nbtensor.codegen.steps import Schedule
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.runs import check
from nbtensor.runs.figures import Candidate, Timing, Tuning, Variant
from nbtensor.runs.measuring import replay
from nbtensor.runs.measuring.mutations import Steps, followed, mutated, neighbours
from nbtensor.runs.measuring.progress import Progress, within
from nbtensor.runs.measuring.timing import side_by_side
from nbtensor.runs.measuring.workload import CannotMeasure, Workload, explained
from nbtensor.runs.parts import Kernel

SECONDS = 20.0
SEARCH_SHARE = 0.85  # of a kernel's time; the rest is for the final
LEAST_SHARE = 0.02  # a kernel that takes less of the run's time than this is left alone
LEAST_GAIN = 1.05
MOST_GROWTH = 4  # a candidate with this many times the default's code or estimated cycles is not even compiled
SHORT_SUM = 128  # additions in a row that lose no more than NumPy's own blocks do
MOST_REPEATS = 300  # the search ends early once it has met this many known schedules in a row
MOST_TURNS = 20
FINALISTS = 3


def tune(work: Workload, seconds: float, progress: Progress) -> list[Tuning]:
    """Shares the time among the kernels by how long they take. Each winner is remembered as soon as it is known."""
    with explained():
        deadline = perf_counter() + seconds
        work = replay.compiled(work, Variant(work.run.device))
        if not isinstance(work.run._device, CachingDevice):
            raise CannotMeasure("Kernels are tuned on one device at a time. Choose one with --device.")
        if not (weights := _weights(work)):
            raise CannotMeasure(f"No kernel runs on {work.run.device}, so there is nothing to tune.")
        kernels = [kernel for kernel, weight in weights.most_common() if weight >= LEAST_SHARE * weights.total()]
        kernels = kernels or [max(weights, key=weights.__getitem__)]
        tunings, whole = dict[Kernel, Tuning](), sum(weights[kernel] for kernel in kernels)
        left = whole
        for kernel in kernels:
            if tunings and perf_counter() >= deadline:
                break
            stretch = within(progress, 1 - left / whole, 1 - (left - weights[kernel]) / whole)
            budget = max(deadline - perf_counter(), 0) * weights[kernel] / left
            tunings[kernel] = Search(work, kernel, budget, stretch).finish()
            left -= weights[kernel]
    progress(1.0, "tuned")
    return [tunings[kernel] for kernel in work.run.kernels if kernel in tunings]


def _weights(work: Workload) -> Counter[Kernel]:
    """The nanoseconds that the run spends in each kernel."""
    kernels, weights = {kernel._uses[0][1].body: kernel for kernel in work.run.kernels}, Counter[Kernel]()
    for case in work.cases:
        launches = case.part.executable.plan.launches
        for event in replay.launch(case)[1]:
            if event.kind == "kernel" and event.device in ("", work.run.device):
                weights[kernels[launches[event.number].body]] += 1 + int(1e9 * event.seconds * case.part.runs)
    return weights


class Search:
    """Climbs from the best schedule so far by small changes, then has the leaders meet the default in a final."""

    def __init__(self, work: Workload, kernel: Kernel, seconds: float, progress: Progress) -> None:
        self.began, self.seconds, self.progress = perf_counter(), seconds, progress
        (part, launch), self.name = kernel._uses[0], kernel.name
        number = [case.part for case in work.cases].index(part)
        self.case, self.device, self.body = work.cases[number], work.run._device, launch.body
        self.options = replace(work.run._options, schedule="none").after(
            case.part.executable.plan for case in work.cases[:number]
        )
        self.loops = normalise(self.body)
        self.arrays = self.case.with_results(self.case.private_inputs())
        self.results = [store.src[0].slot for store in part.graph.src]
        self.incumbent = _steps(kernel._binary.program.schedule)
        self.default = _steps(lower(self.body, self.device.target, work.run._options).schedule)
        self.executables = {self.default: self._compiled(self.default)}
        self._launch(self.executables[self.default])
        self.expected = {slot: self.arrays[slot].copy() for slot in self.results}
        self.times = {self.default: 1.0}  # as multiples of the default's
        self.candidates = [Candidate(_text(self.default), min(self._race(self.default, self.default)))]

    @property
    def best(self) -> Steps:
        return min(self.times, key=self.times.__getitem__)

    def finish(self) -> Tuning:
        for steps in self._untried():
            spent, gain = (perf_counter() - self.began) / (self.seconds or 1e-9), 1 / self.times[self.best]
            if spent >= SEARCH_SHARE and steps != self.incumbent:
                break
            self.progress(spent, f"{self.name}: {len(self.candidates)} tried, the best {gain:.2f} times as fast")
            self.candidates.append(self._tried(steps))
        return self._final()

    def _untried(self) -> Iterator[Steps]:
        """Schedules that are legal, new, as accurate as the default, and not absurd."""
        target, repeats = self.device.target, 0
        start = followed(self.loops, target, self.default).nest
        most_code, most_cycles = (MOST_GROWTH * each for each in _estimates(start, self))
        seen, longest = {start.body}, max([SHORT_SUM, *(loop.extent for loop in _sums(start))])
        for steps in self._proposals():
            schedule = followed(self.loops, target, steps)
            _shorten_sums(schedule, longest)
            code, cycles = _estimates(schedule.nest, self)
            is_sound = code <= max(most_code, 400) and cycles <= most_cycles and _is_accurate(schedule.nest, longest)
            if is_sound and schedule.nest.body not in seen:
                seen.add(schedule.nest.body)
                repeats = 0
                yield tuple(schedule.steps)
            elif (repeats := repeats + 1) > MOST_REPEATS or perf_counter() - self.began > self.seconds:
                return

    def _proposals(self) -> Iterator[Steps]:
        random, explored = Random(0), set[Steps]()
        yield self.incumbent
        while True:
            if (best := self.best) not in explored:
                explored.add(best)
                near = list(neighbours(best))
            if near:
                yield near.pop(0)
            steps = random.choice([best, *sorted(self.times, key=self.times.__getitem__)[:FINALISTS]])
            for _ in range(random.choice((1, 1, 2, 3))):
                steps = mutated(steps, self.loops, self.device.target, random)
            yield steps

    def _tried(self, steps: Steps) -> Candidate:
        try:
            executable = self._compiled(steps)
            for slot in self.results:  # so that a candidate which skips an element cannot pass on an earlier one's work
                self.arrays[slot].reshape(-1).view("u1").fill(0xA5)
            self._launch(executable)
        except (ScheduleError, CannotRun) as error:
            return Candidate(_text(steps), None, str(error).removeprefix(f"{self.name}: "))
        except MemoryError:
            return Candidate(_text(steps), None, "it needs more memory than there is")
        except Exception as error:  # one schedule that trips the compiler need not end the search
            return Candidate(_text(steps), None, f"nbtensor failed to compile it ({type(error).__name__}: {error})")
        if not all(check.distance(self.arrays[slot], want)[2] for slot, want in self.expected.items()):
            return Candidate(_text(steps), None, "its results differ from the default's")
        self.executables[steps] = executable
        own, leader = self._race(steps, self.best)
        self.times[steps] = self.times[self.best] * own / leader
        return Candidate(_text(steps), own)

    def _final(self) -> Tuning:
        """What an earlier search found keeps its place, as long as it is still ahead of the default."""
        leaders = [steps for steps in sorted(self.times, key=self.times.__getitem__) if steps != self.default]
        field = list(dict.fromkeys([self.default, *leaders[:FINALISTS], *{self.incumbent} & set(leaders)]))
        trials = [(self.name, partial(self._launch, self.executables[steps])) for steps in field]
        seconds = (1 - SEARCH_SHARE) * self.seconds / len(field)
        timings = side_by_side(trials, seconds, within(self.progress, SEARCH_SHARE, 1.0))
        holder = field.index(self.incumbent) if self.incumbent in field else 0
        winner = winner_among(timings, holder if timings[holder].median < timings[0].median else 0)
        assert isinstance(self.device, CachingDevice)
        self.device.remember(self.body, self.options.fastmath, _text(field[winner]) if winner else None)
        default, best = (Candidate(_text(field[at]), timings[at].median) for at in (0, winner))
        return Tuning(self.name, default, best, self.candidates)

    def _compiled(self, steps: Steps) -> Executable:
        options = replace(self.options, schedule=f"{self.name}: {_text(steps)}")
        return self.device.prepare(self.case.part.graph, options)[0]

    def _launch(self, executable: Executable) -> float:
        """Runs the whole graph, so that the kernel meets its real inputs, and gives the kernel's own mean time."""
        for slot in self.results:
            if (old := self.case.inputs[slot]) is not None:
                self.arrays[slot][...] = old
        events, launches = executable.run(self.arrays, self.case.scalars), executable.plan.launches
        own = [event.seconds for event in events if event.kind == "kernel" and launches[event.number].body is self.body]
        return max(sum(own) / len(own), 1e-9)

    def _race(self, challenger: Steps, leader: Steps) -> tuple[float, float]:
        """The best time of each. They take turns, because the machine's speed drifts by more than they differ."""
        began, own, other = perf_counter(), math.inf, math.inf
        for turn in range(MOST_TURNS):
            own = min(own, self._launch(self.executables[challenger]))
            other = min(other, self._launch(self.executables[leader]))
            if own > (1.5 if turn else 3) * other or (turn and perf_counter() - began > self.seconds / 200):
                break
        return own, other


def winner_among(timings: Sequence[Timing], holder: int) -> int:
    """The holder yields only to one that is ahead in the median by a margin, and by more than the two spreads."""
    held = timings[holder]
    clear = [at for at, each in enumerate(timings) if each.median * LEAST_GAIN < held.median and each.high < held.low]
    return min(clear, key=lambda at: timings[at].median, default=holder)


def _estimates(nest: Nest, search: Search) -> tuple[float, float]:
    return estimates.code_size(nest), estimates.cycles(nest, search.device.target)


def _sums(nest: Nest) -> list[UOp]:
    """The loops that add floats one after another."""
    sums = (node for node in nest.having(Ops.REDUCE) if node.arg is Ops.ADD and node.dtype.is_float)
    return [node.src[1] for node in sums if kind_of(node.src[1]) is AxisKind.LOOP and not node.tag]


def _is_accurate(nest: Nest, longest: int) -> bool:
    """A sum that is kept in memory adds all its terms in a row."""
    return all(loop.extent <= longest for loop in _sums(nest)) and keeps_order(nest) and nest.body.arg is None


def _shorten_sums(schedule: Schedule, longest: int) -> None:
    with suppress(ScheduleError):
        while loop := [loop for loop in _sums(schedule.nest) if loop.extent > longest][:1]:
            schedule.apply("split", loop[0].arg.name, longest)


def _steps(text: str) -> Steps:
    return () if text == "none" else tuple(text.split("; "))


def _text(steps: Steps) -> str:
    return "; ".join(steps) or "none"
