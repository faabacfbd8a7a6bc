"""The bar under a live explorer. Its buttons replay the run on a thread of their own, so that Stop can be heard."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial

from ipywidgets import Button, Dropdown, FloatProgress, HBox, Label, Textarea, Widget

from nbtensor.backends import DeviceError, available, find
from nbtensor.codegen.program import ScheduleError
from nbtensor.runs.figures import Variant
from nbtensor.runs.measuring import INPUTS, CannotMeasure, Request, Workload, carry_out, rerun, tuning
from nbtensor.runs.run import Run
from nbtensor.runs.settings import State
from nbtensor.runs.verdict import Finding
from nbtensor_widgets import idle, live, outputs, view
from nbtensor_widgets.detail import BRIEF, FULL
from nbtensor_widgets.live import HIDDEN, made
from nbtensor_widgets.templating import Card

Job = Callable[[], Sequence[Finding]]

STUDIES = {
    "Benchmark": (Request(bench=True), "Time the cell against plain NumPy"),
    "Check": (Request(check=True), "Compare each result with NumPy's"),
    "Compare": (Request(compare=()), "Set every device side by side"),
    "Tune": (Request(tune=tuning.SECONDS), "Search for faster schedules, and remember them"),
}
BUILDS = {
    "Trace rewrites": ("Rewrites", "Step through the compiler's passes"),
    "Build all code": ("Kernels", "Write each kernel as assembly, OpenCL C and MLIR too"),
}

_measuring = threading.Lock()  # two at once would spoil each other's times


class Stopped(BaseException):
    """Like an interrupt, it is not for the work to catch."""


class Explorer(live.LiveCard):
    """It is only a line until it is opened."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.original = self.run = run
        self.detail, self.stopping, self.wanted_schedule = BRIEF, threading.Event(), run._options.schedule
        self.appear(view.line(run))

    def open(self, tab: str, notes: Sequence[Finding]) -> None:
        if self.is_open:
            self.tab = tab
            self.fill_in(self._card(notes), self._bar() if self.run.kernels or self.run._ledger.native else [])
            idle.on_interrupt(_stop_all)

    def close(self) -> None:
        self.stopping.set()
        super().close()

    def _card(self, notes: Sequence[Finding]) -> Card:
        if self.run is not self.original:
            notes = [*notes, Finding("This is a replay on private copies. Your variables are as the cell left them.")]
        return view.whole(self.run, self.detail, tab=self.tab, notes=notes, has_controls=True)

    # The widgets

    def _bar(self) -> list[Widget]:
        # Listing the devices starts their drivers, so that waits until the first button is pressed.
        self.device = made(Dropdown, options=list(dict.fromkeys([self.run.device, "cpu", "opencl"])))
        self.device.observe(self._device_was_chosen, "value")
        self.schedule = made(Textarea, placeholder="lanes j 16; thread i 64")
        self._fill_editor()
        studies = [
            self._button(title, hint, view.tab_for(request), partial(self._study, request))
            for title, (request, hint) in STUDIES.items()
        ]
        self.builds = [self._button(title, hint, tab, self._build) for title, (tab, hint) in BUILDS.items()]
        apply = self._button("Run schedule", "Time these steps against the default", "Schedule", self._reschedule)
        self.inputs = [self.device, self.schedule, apply, *studies, *self.builds]
        self.meter, self.status = made(FloatProgress, max=1.0), made(Label)
        stop = made(Button, description="Stop", disabled=not outputs.hears_between_requests())
        stop.on_click(lambda _: self.stopping.set())
        self.working = made(HBox, HIDDEN, children=[stop, self.meter, self.status])
        editor = made(HBox, "nbt-editor", children=[self.schedule, apply])
        for control in (editor, self.device, *studies) if self.run not in INPUTS else ():
            control.add_class(HIDDEN)
        for control in () if self.run.kernels else (editor, self.device, studies[-1]):
            control.add_class(HIDDEN)
        return [editor, made(HBox, children=[self.device, *studies, *self.builds]), self.working]

    def _button(self, title: str, hint: str, tab: str, job: Job) -> Button:
        button = made(Button, description=title, tooltip=hint)
        button.on_click(lambda _: self._start(tab, job))
        return button

    def _fill_editor(self) -> None:
        kernels = self.run.kernels[: FULL.kernels]
        self.schedule.value = "\n".join(f"{kernel.name}: {kernel._binary.program.schedule}" for kernel in kernels)
        self.schedule.rows = min(max(len(kernels), 2), 6)

    def _device_was_chosen(self, change: dict[str, str]) -> None:
        if not self.device.disabled:
            self._start(None, partial(self._move, change["new"]))

    # Running a job

    def _start(self, tab: str | None, job: Job) -> None:
        """With no `tab`, whichever is open stays so."""
        if self.device.disabled:
            return
        self.stopping.clear()
        self._set_busy(is_busy=True)
        if outputs.hears_between_requests():
            threading.Thread(target=self._work, args=(tab, job), name="nbtensor explorer", daemon=True).start()
        else:
            self._work(tab, job)

    def _work(self, tab: str | None, job: Job) -> None:
        self.tab, self.tell = tab or self.tab, outputs.throttled(self._show_progress)
        try:
            notes = self._outcome(job)
            if self.is_open:
                self.update(self._card(notes), kept=None if tab else view.ROW_OF_TABS)
            names = [self.run.device, self.original.device, *(device.name for device in available())]
            self.device.options = list(dict.fromkeys(names))
            self.device.value = self.run.device
        finally:
            self._set_busy(is_busy=False)

    def _outcome(self, job: Job) -> Sequence[Finding]:
        """Nothing that this thread prints or raises would reach the cell, so every outcome goes in the view."""
        try:
            with _measuring:
                self._progress(0.0, "compiling")
                return job()
        except (Stopped, KeyboardInterrupt):
            return [Finding("Stopped.", "warn")]
        except (CannotMeasure, DeviceError, ScheduleError) as error:
            return [Finding(str(error), "bad")]
        except Exception as error:
            return [Finding(f"This is a bug in nbtensor: {type(error).__name__}: {error}", "bad")]

    def _set_busy(self, *, is_busy: bool) -> None:
        self._show_progress(0.0, "waiting")
        (self.working.remove_class if is_busy else self.working.add_class)(HIDDEN)
        for control in reversed(self.inputs):
            control.disabled = is_busy

    def _progress(self, share: float, what: str) -> None:
        if self.stopping.is_set():
            raise Stopped
        self.tell(share, what)

    def _show_progress(self, share: float, what: str) -> None:
        self.meter.value, self.status.value = share, what

    # The jobs

    def _workload(self, *, for_timing: bool = False) -> Workload:
        return INPUTS[self.original].workload(self.run, for_timing=for_timing, with_loops=True)

    def _study(self, request: Request) -> list[Finding]:
        work = self._workload(for_timing=request.bench or bool(self.run.loops))
        if request.check and work.changed:
            raise CannotMeasure(
                f"The inputs have changed since the cell ran: {_listed(work.changed)}. "
                "A check would now say nothing of its results, so run it again first."
            )
        notes = [Finding(problem, "warn") for problem in carry_out(request, work, self._progress)]
        if work.changed:
            notes.append(Finding(f"The inputs have changed since the cell ran: {_listed(work.changed)}.", "warn"))
        if request.check and work.unvouched:
            caveat = "To check the cell's own results, run it with `--check`."
            notes.append(Finding(f"This checks a replay on the present values of {_listed(work.unvouched)}. {caveat}"))
        return notes

    def _build(self) -> list[Finding]:
        self.detail = FULL
        for button in self.builds:
            button.add_class(HIDDEN)
        return []

    def _move(self, name: str) -> list[Finding]:
        """A schedule that this device cannot follow is kept for the next."""
        variant = Variant(find(name).name, self.wanted_schedule)
        try:
            self._switch(variant)
        except ScheduleError as error:
            self._switch(variant._replace(schedule=None))
            return [Finding(f"This is {variant.device}'s own schedule, as it cannot follow yours: {error}", "warn")]
        return []

    def _switch(self, variant: Variant) -> None:
        is_original = variant == Variant(self.original.device, self.original._options.schedule)
        shown = self.original if is_original else rerun(self._workload(), variant)
        INPUTS[shown] = INPUTS[self.original]
        if State.last_run is self.run:
            State.last_run = shown
        self.run = shown
        self._fill_editor()

    def _reschedule(self) -> list[Finding]:
        """An empty schedule is the default."""
        default = Variant(self.run.device)
        edited = default._replace(schedule=self.schedule.value.strip().replace("\n", "; ") or None)
        self._switch(edited)
        self.wanted_schedule = edited.schedule
        if edited == default:
            return []
        self.tab = "Compare"
        return self._study(Request(compare=(default, edited)))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _stop_all() -> None:
    for card in list(live.open_cards):
        if isinstance(card, Explorer):
            card.stopping.set()
