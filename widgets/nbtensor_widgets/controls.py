"""The bar under a live explorer. Its buttons replay the run on a thread of their own, so that Stop can be heard."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial

from ipywidgets import Button, Dropdown, FloatProgress, HBox, Label, Textarea, VBox

from nbtensor.backends import DeviceError, available, find
from nbtensor.codegen.program import ScheduleError
from nbtensor.runs.measuring import CannotMeasure, Request, Variant, Workload, carry_out, rerun, tuning
from nbtensor.runs.run import Run
from nbtensor.runs.settings import State
from nbtensor.runs.verdict import Finding
from nbtensor_widgets import outputs, view
from nbtensor_widgets.detail import BRIEF, FULL

Job = Callable[[], Sequence[Finding]]

STUDIES = {
    "Benchmark": (Request(bench=True), "Time the compiled work against NumPy"),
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


class Explorer:
    def __init__(self, run: Run, output: outputs.Output) -> None:
        self.original = self.run = run
        self.output, self.detail, self.stopping = output, BRIEF, threading.Event()

    def open(self, tab: str, notes: Sequence[Finding]) -> None:
        self._draw(tab, notes)
        if self.run.kernels:
            outputs.show_controls(self._bar(), self.stopping.set)

    def _draw(self, tab: str, notes: Sequence[Finding]) -> None:
        self.tab = tab
        if self.run is not self.original:
            notes = [*notes, Finding("This is a replay on private copies. Your variables are as the cell left them.")]
        self.output.show(str(self.run), view.render(self.run, self.detail, tab=tab, notes=notes, has_controls=True))

    # The widgets

    def _bar(self) -> VBox:
        # Listing the devices starts their drivers, so that waits until the first button is pressed.
        self.device = Dropdown(options=list(dict.fromkeys([self.run.device, "cpu", "opencl"])), tooltip="Device")
        self.device.observe(self._device_was_chosen, "value")
        self.schedule = Textarea(tooltip="Schedule", placeholder="lanes j 16; thread i 64")
        self._fill_editor()
        studies = [
            self._button(title, hint, view.tab_for(request), partial(self._study, request))
            for title, (request, hint) in STUDIES.items()
        ]
        self.builds = [self._button(title, hint, tab, self._build) for title, (tab, hint) in BUILDS.items()]
        apply = self._button("Run schedule", "Time these steps against the default", "Schedule", self._reschedule)
        self.inputs = [self.device, self.schedule, apply, *studies, *self.builds]
        self.meter, self.status, stop = FloatProgress(max=1.0), Label(), Button(description="Stop")
        stop.on_click(lambda _: self.stopping.set())
        self.working = HBox([stop, self.meter, self.status], layout={"display": "none"})
        editor, buttons = HBox([self.schedule, apply]).add_class("nbt-editor"), HBox(self.builds)
        if self.run._inputs is None:
            editor.layout.display = "none"
        buttons.children = [self.device, *studies, *self.builds]
        for control in (self.device, *studies) if self.run._inputs is None else ():
            control.layout.display = "none"
        return VBox([editor, buttons, self.working])

    def _button(self, title: str, hint: str, tab: str, job: Job) -> Button:
        button = Button(description=title, tooltip=hint, layout={"width": "auto"})
        button.on_click(lambda _: self._start(tab, job))
        return button

    def _fill_editor(self) -> None:
        kernels = self.run.kernels[: FULL.kernels]
        self.schedule.value = "\n".join(f"{kernel.name}: {kernel._binary.program.schedule}" for kernel in kernels)
        self.schedule.rows = min(max(len(kernels), 2), 6)

    def _device_was_chosen(self, change: dict[str, str]) -> None:
        if not self.device.disabled:
            self._start(self.tab, lambda: self._switch(Variant(find(change["new"]).name)))

    # Running a job

    def _start(self, tab: str, job: Job) -> None:
        if not self.device.disabled:
            self.stopping.clear()
            self._set_busy(is_busy=True)
            threading.Thread(target=self._work, args=(tab, job), name="nbtensor explorer", daemon=True).start()

    def _work(self, tab: str, job: Job) -> None:
        self.tab, self.tell = tab, outputs.throttled(self._show_progress)
        try:
            self._draw_after(job)
            names = [self.run.device, self.original.device, *(device.name for device in available())]
            self.device.options = list(dict.fromkeys(names))
            self.device.value = self.run.device
        finally:
            self._set_busy(is_busy=False)

    def _draw_after(self, job: Job) -> None:
        """Nothing that this thread prints or raises would reach the cell, so every outcome goes in the view."""
        try:
            with _measuring:
                self._progress(0.0, "compiling")
                notes = job()
        except Stopped:
            notes = [Finding("Stopped.", "warn")]
        except (CannotMeasure, DeviceError, ScheduleError) as error:
            notes = [Finding(str(error), "bad")]
        except Exception as error:
            notes = [Finding(f"This is a fault in nbtensor: {type(error).__name__}: {error}", "bad")]
        self._draw(self.tab, notes)

    def _set_busy(self, *, is_busy: bool) -> None:
        self._show_progress(0.0, "waiting")
        self.working.layout.display = None if is_busy else "none"
        for control in reversed(self.inputs):
            control.disabled = is_busy

    def _progress(self, share: float, what: str) -> None:
        if self.stopping.is_set():
            raise Stopped
        self.tell(share, what)

    def _show_progress(self, share: float, what: str) -> None:
        self.meter.value, self.status.value = share, what

    # The jobs

    def _workload(self) -> Workload:
        assert self.original._inputs is not None
        return self.original._inputs.workload(self.run)

    def _study(self, request: Request) -> list[Finding]:
        return [Finding(problem, "warn") for problem in carry_out(request, self._workload(), self._progress)]

    def _build(self) -> list[Finding]:
        self.detail = FULL
        for button in self.builds:
            button.layout.display = "none"
        return []

    def _switch(self, variant: Variant) -> list[Finding]:
        is_original = variant == Variant(self.original.device, self.original._options.schedule)
        shown = self.original if is_original else rerun(self._workload(), variant)
        shown._inputs = self.original._inputs
        if State.last_run is self.run:
            State.last_run = shown
        self.run = shown
        self._fill_editor()
        return []

    def _reschedule(self) -> list[Finding]:
        """An empty schedule is the default."""
        default = Variant(self.run.device)
        edited = default._replace(schedule=self.schedule.value.strip().replace("\n", "; ") or None)
        self._switch(edited)
        if edited == default:
            return []
        self.tab = "Compare"
        return self._study(Request(compare=(default, edited)))
