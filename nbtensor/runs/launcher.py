"""Launches the batches of one capture, and leaves on the `Run` what became of them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from dataclasses import replace
from functools import lru_cache, partial
from time import perf_counter
from types import TracebackType
from typing import Any, NoReturn

import numpy as np

from nbtensor.backends import Device, find
from nbtensor.backends.handover import prepare_or_hand_over
from nbtensor.capture.batch import Batch
from nbtensor.capture.clock import OURS
from nbtensor.capture.faults import Faults, Warnings
from nbtensor.capture.faults.questions import Runner
from nbtensor.capture.faults.warning import warn
from nbtensor.capture.interrupts import Interrupts
from nbtensor.capture.pending import Pending
from nbtensor.capture.places import Site
from nbtensor.capture.recorder import Recorder
from nbtensor.capture.tally import LAUNCH_COST
from nbtensor.codegen.program import Options, ScheduleError
from nbtensor.errors import FallbackError, clear_our_frames
from nbtensor.ir import Ops, UOp
from nbtensor.ir.evaluate import evaluate
from nbtensor.ir.ops import FUNCTIONS
from nbtensor.ir.simulation import TargetTextError
from nbtensor.loops.takeover import LoopCompiler
from nbtensor.runs import check
from nbtensor.runs.naming import Within, variables_of
from nbtensor.runs.parts import Part
from nbtensor.runs.routine_times import RoutineTimes
from nbtensor.runs.run import MOST_FALLBACKS, MOST_GRAPHS, Fallback, Run
from nbtensor.runs.settings import Settings, State

__tracebackhide__ = True

_ROUNDING = frozenset((*FUNCTIONS, Ops.MATH, Ops.PATCH, Ops.MUL, Ops.MULACC, Ops.REDUCE_AXIS, Ops.SCAN_AXIS))

Variables = Callable[[], Iterable[tuple[str, object]]]


class Launcher:
    """While it is open, it launches what its recorder flushes. On closing, it fills what is still pending."""

    launches = rounded_launches = graphs = 0
    is_last_run, is_closing = True, False
    observer: Callable[[Batch], None] | None = None  # sees each graph just before its first launch
    uncompilable: frozenset[object] = frozenset()

    def __init__(
        self,
        settings: Settings,
        source: str,
        variables: Variables = tuple,
        namespace: MutableMapping[str, Any] | None = None,
    ) -> None:
        """`variables` gives the names that inputs may go by. Abandoned results are deleted from `namespace`."""
        if State.rules:
            settings = replace(settings, options=replace(settings.options, rules=State.rules))
        self.variables, self.namespace = variables, namespace
        self.known_variables: dict[UOp, Mapping[int, Within]] = {}  # of the graphs that an earlier run has named
        self.device: Device = find(settings.device or State.default_device)
        self.device_name = self.device.name
        self.run = Run(self.device, settings.options, source)
        if settings.check:
            self.run._differences = {}
        self.pending = Pending(Recorder(self.launch, settings.strict, self.fall_back), source, settings.strict)
        self.routine_times = RoutineTimes(self.run)
        self.pending.recorder.rehearse, self.pending.recorder.timed = self.rehearse, self.routine_times
        self.run._ledger, self.pending.ledger.is_audited = self.pending.ledger, settings.check or settings.is_timed
        self.faults = Faults(partial(_runner, self.device), _runner_on_host, self.fail, self.device_name == "cpu")
        self.interrupts = Interrupts(self.pending)
        self.adopt(settings)

    def adopt(self, settings: Settings) -> None:
        self.settings, recorder = settings, self.pending.recorder
        self.pending.strict = recorder.strict = settings.strict
        recorder.sizes.is_applied = not (settings.compiles_small_work or recorder.defers_scalars)
        recorder.sizes.least = settings.least_size
        recorder.may_use_routines = (
            not settings.strict and settings.options.schedule is None and self.device_name == "cpu"
        )

    def loop_compiler(self) -> LoopCompiler:
        return LoopCompiler(
            self.pending, self, self.run._loops, self.settings.compiles_small_work or self.settings.is_timed
        )

    def __enter__(self) -> Launcher:
        self.interrupts.install()
        self.start = perf_counter()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            if isinstance(error, KeyboardInterrupt):
                clear_our_frames(traceback)
            else:
                self.pending.flush()
        except BaseException as late:
            clear_our_frames(late.__traceback__)
            raise
        finally:
            self.close()

    def close(self) -> None:
        """Anything that is still pending is the work of statements that came before an interrupt."""
        self.is_closing = True
        try:
            self.pending.flush()
        finally:
            self.run._seconds = self.elapsed(perf_counter())
            self.run._compile_seconds += self.pending.ledger.compiling
            self.pending.clock.charge(OURS)
            self.run._recording_cost = self.pending.cost + LAUNCH_COST * self.launches
            self.run._accounts = self.pending.clock.seconds
            self.run._small_operations = self.pending.recorder.sizes.left
            self.run._routines = self.pending.recorder.routines
            if self.is_last_run:
                State.last_run = self.run
            self.interrupts.remove()
            self.pending.kept.clear()
            del self.pending, self.interrupts, self.faults  # they lead back here, and a cycle waits for the collector
            self.variables, self.namespace, self.observer, self.routine_times.observer = tuple, None, None, None

    def elapsed(self, until: float) -> float:
        """Measuring is no part of the run's time."""
        return until - self.start - self.run._ledger.measuring

    # What the hooks report

    def fall_back(self, site: Site, reason: str) -> None:
        if site.place.source is not self.run._source:
            reason += f" (line {site.place.line} of {site.place.function})"
        fallback = Fallback(site.line, reason)
        self.pending.clock.blame(reason)
        if len(self.run._fallbacks) < MOST_FALLBACKS:
            self.run._fallbacks.setdefault(fallback, site)
        if self.settings.strict:
            self.complain(FallbackError(f"{fallback}. Without strict, NumPy would do this work."))

    def fail(self, error: Exception) -> None:
        site = self.pending.recorder.place
        assert isinstance(site, Site)
        reason = f"nbtensor failed to compile this ({type(error).__name__}: {error})"
        if self.settings.strict:
            self.complain(FallbackError(f"line {site.line}: {reason}"), cause=error)
        else:
            self.fall_back(site, reason)
            message = f"{reason}, so line {site.line} ran in NumPy. This is a bug in nbtensor."
            self.pending.when_free(partial(warnings.warn, message, RuntimeWarning))

    def compare(self, name: str, line: int, ours: list[Any], plain: list[Any]) -> None:
        self.run._enter_loop_difference(name, line, check.flat_distance(ours, plain))

    def strictly(self, call: Callable[[], Any]) -> Any:
        self.adopt(replace(before := self.settings, strict=True))
        try:
            return call()
        finally:
            self.adopt(before)

    def complain(self, error: Exception, cause: Exception | None = None) -> None:
        error.__cause__ = cause
        self.pending.when_free(partial(_throw, error))

    # Launching

    def launch(self, batch: Batch) -> None:
        """Fills the batch's arrays one way or another. Only an interrupt, or a lack of memory, leaves them unfilled."""
        self.launches += 1
        self.rounded_launches += _may_round_otherwise(batch.graph)
        interrupts = self.interrupts
        interrupts.may_stop_launch = batch.may_stop and not self.is_closing
        try:
            interrupts.is_launching = True
            interrupts.offer()
            if (part := self.part_for(batch)) is None:
                evaluate(batch.graph, batch.arrays, batch.scalars)
            elif self.settings.check:
                self.execute_and_check(part, batch)
            else:
                self.execute(part, batch)
        except BaseException as error:
            if not interrupts.may_stop_launch:
                error.add_note(self.abandon(batch))
            raise
        finally:
            interrupts.is_launching = False
        interrupts.note_launch()

    def part_for(self, batch: Batch) -> Part | None:
        return self.run._parts.get(batch.graph) or self.new_part(batch)

    def new_part(self, batch: Batch) -> Part | None:
        if batch.graph in self.uncompilable:
            return None
        self.graphs += 1
        began, variables = (
            perf_counter(),
            self.known_variables.get(batch.graph) or variables_of(batch, self.variables()),
        )
        try:
            plans = (part.executable.plan for part in self.run._parts.values())
            options = self.settings.options.after(plans, ((slot, each.name) for slot, each in variables.items()))
            executable, compiles = prepare_or_hand_over(self.device, find("cpu"), batch.graph, options)
        except Exception as error:
            self.uncompilable |= {batch.graph}
            if isinstance(error, ScheduleError) and self.settings.options.schedule is not None:
                self.complain(error.with_traceback(None))
            else:
                self.fail(error)
            return None
        self.run.compiles += compiles
        self.run._compile_seconds += perf_counter() - began
        if len(self.run._parts) == MOST_GRAPHS:
            return Part(batch.graph, executable, batch.places, {})
        if self.observer:
            self.observer(batch)
        part = Part(batch.graph, executable, batch.places, variables)
        return self.run._parts.setdefault(batch.graph, part)

    def execute(self, part: Part, batch: Batch) -> None:
        self.warn(self.faults.during(batch, partial(self.timed, part, batch)))

    def timed(self, part: Part, batch: Batch) -> int:
        """Gives the flags that the processor raised."""
        began = perf_counter()
        events = part.executable.run(batch.arrays, batch.scalars)
        if not part.runs:
            part.start, part.events = self.elapsed(began), events
        part.runs += 1
        part.seconds += perf_counter() - began
        return events[-1].number if events and events[-1].kind == "fault" else 0

    def rehearse(self, batch: Batch) -> None:
        self.warn(self.faults.rehearse(batch))

    def warn(self, found: Warnings) -> None:
        for message, place in reversed(found):
            self.pending.when_free(partial(warn, message, place))

    def execute_and_check(self, part: Part, batch: Batch) -> None:
        began = perf_counter()
        try:
            expected = check.expected_results(batch)
        except (MemoryError, TargetTextError) as error:
            expected = {}
            reason = "NumPy lacks the memory" if isinstance(error, MemoryError) else error
            self.pending.when_free(partial(warnings.warn, f"some results were not checked: {reason}", RuntimeWarning))
        spent = part.seconds
        self.execute(part, batch)
        self.run._enter_differences(part, batch.arrays, expected)
        self.run._ledger.measuring += perf_counter() - began - (part.seconds - spent)

    def abandon(self, batch: Batch) -> str:
        """Deletes the names of arrays that will never be filled, and says what was lost."""
        stored = {store.src[0].slot for store in batch.graph.src}

        def names_of(slots: Iterable[int]) -> list[str]:
            targets = [batch.arrays[slot] for slot in slots]
            values = self.variables() if self.namespace is None else self.namespace.items()
            arrays = ((name, value) for name, value in values if type(value) is np.ndarray)
            return sorted(name for name, array in arrays if any(np.may_share_memory(array, each) for each in targets))

        message = "nbtensor stopped before its kernels finished."
        if self.namespace is not None and (unfilled := names_of(stored & batch.fresh)):
            for name in unfilled:
                del self.namespace[name]
            message += f" Deleted, because they were never filled: {', '.join(unfilled)}."
        if overwritten := names_of(stored - batch.fresh):
            message += f" Perhaps partly overwritten: {', '.join(overwritten)}."
        return f"{message} Any other array that this work was to fill or change cannot be trusted."


@lru_cache(maxsize=MOST_GRAPHS)
def _may_round_otherwise(graph: UOp) -> bool:
    """Whether a kernel could differ from NumPy in a last bit. Complex arithmetic, which can, has products."""
    return any(node.dtype.is_float and node.op in _ROUNDING for node in graph.toposort())


def _runner(device: Device, graph: UOp) -> Runner:
    return prepare_or_hand_over(device, find("cpu"), graph, Options())[0].run


def _runner_on_host(graph: UOp) -> Runner:
    return _runner(find("cpu"), graph)


def _throw(error: Exception) -> NoReturn:
    raise error
