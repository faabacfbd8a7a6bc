"""Run operators: `evaluate` and `profile`."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbtensor.backends import find
from nbtensor.capture.batch import Batch
from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place
from nbtensor.capture.recorder import Recorder
from nbtensor.codegen.program import Options
from nbtensor.handwritten.calling import Array, Calls
from nbtensor.ir import Ops
from nbtensor.ovl.lazy import Placeholder, inputs_behind, nodes_of, outputs_among
from nbtensor.runs.fusing import fusing
from nbtensor.runs.session import Session, outside
from nbtensor.runs.settings import Settings, State

MERGING_LEVEL = 3
_LANGUAGES = {"cpp": "cpu", "cuda": "gpu"}


def _device_name(target_language: Any) -> str:
    if not isinstance(target_language, str):
        raise ValueError(f"the target language is 'cpp', 'cuda' or the name of a device, not {target_language!r}")
    return find(_LANGUAGES.get(target_language, target_language)).name


@fusing
def recorded(
    recorder: Recorder, output_list: Any, opt_level: int, values: Mapping[int, Any] | None = None
) -> list[Array]:
    calls = Calls(recorder)
    return calls.arrays_of(nodes_of(outputs_among(output_list), calls, values, merges=opt_level >= MERGING_LEVEL))


def _is_in_a_gradient(output_list: Any) -> bool:
    """Its inputs are nodes of the graph that is being differentiated, so it runs on the device of that."""
    return any(isinstance(each, Placeholder) for each in inputs_behind(outputs_among(output_list)))


class _Evaluate(Capturable):
    """The outputs' values, as a list of arrays. An operator stands for all its outputs.

    `target_language` is a device's name, 'cpp' for the processor or 'cuda' for an OpenCL GPU. Without it the work joins
    the running capture, or goes to the default device. Below an `opt_level` of 3, no operator merges with its inputs'.
    """

    __name__ = "evaluate"

    def __call__(self, output_list: Any, target_language: str | None = None, opt_level: int = 3) -> list[Array]:
        if target_language is None or _is_in_a_gradient(output_list):
            return recorded(output_list, opt_level)
        with Session(Settings(_device_name(target_language)), "") as session:
            arrays: list[Array] = recorded.join(session.hooks, outside("evaluate"), (output_list, opt_level), {})()
            return arrays

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        def joined(output_list: Any, target_language: str | None = None, opt_level: int = 3) -> Action:
            if target_language is not None and _device_name(target_language) != hooks.listener.device_name:
                return hooks.foreign(self, *args, **kwargs)
            return recorded.join(hooks, place, (output_list, opt_level), {})

        return joined(*args, **kwargs)

    def __repr__(self) -> str:
        return "<function nbtensor.ovl.evaluate>"


evaluate = _Evaluate()


def profile(
    output_list: Any, target_language: str, profiling_iterations: int, opt_level: int
) -> tuple[list[Array], dict[str, NDArray[np.float64]]]:
    """The outputs, and for each kernel that is left after merging, the milliseconds of each of its runs."""
    if (
        isinstance(profiling_iterations, bool)
        or not isinstance(profiling_iterations, Integral)
        or profiling_iterations < 1
    ):
        raise ValueError(f"profiling_iterations must be a positive int, not {profiling_iterations!r}")
    device = find(State.default_device if target_language is None else _device_name(target_language))
    times: dict[str, NDArray[np.float64]] = {}

    def launch(batch: Batch) -> None:
        executable, _ = device.prepare(batch.graph, Options())
        milliseconds = np.zeros((len(executable.plan.launches), profiling_iterations))
        for iteration in range(profiling_iterations):
            for event in executable.run(batch.arrays, batch.scalars):
                if event.kind == "kernel":
                    milliseconds[event.number, iteration] += 1000 * event.seconds
        spent = np.zeros(profiling_iterations)
        for number, each in enumerate(executable.plan.launches):
            spent = spent + milliseconds[number]
            if any(node.op is Ops.CUSTOM_KERNEL for node in each.nodes):  # filling with zeros counts toward the next
                times[hashlib.sha256(f"{number} {each.body}".encode()).hexdigest()[:16]] = spent
                spent = np.zeros(profiling_iterations)

    recorder = Recorder(launch)
    outputs = recorded.record(recorder, output_list, opt_level)
    recorder.flush()
    return outputs, times
