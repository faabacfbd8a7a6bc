"""Call a hand-written kernel on tensor nodes, and raise IndexError if one of its checks fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbtensor.capture.declined import UnfilledError
from nbtensor.capture.recorder import Recorder
from nbtensor.ir import Ops, UOp
from nbtensor.ir.handwritten import Custom, Handwritten, siblings
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Value

Array = NDArray[Any]
Gradient = Callable[[UOp, UOp, Recorder], list[UOp]]

_value = lru_cache(256)(Value)  # a flush remembers its graph by the identity of its values


class Calls:
    """The calls that make up one piece of work, with the overruns that are still to be looked at."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.overruns: list[UOp] = []

    def inputs(self, arrays: Sequence[Array]) -> list[UOp]:
        """All of them at once, because a flush for one would spoil the nodes of those before it."""
        try:
            return [self.recorder.value_of(array).node for array in arrays]
        except (UnfilledError, UnsupportedError):  # such as a field of a structured array
            self.recorder.flush()
            return [self.recorder.value_of(array.astype(array.dtype.newbyteorder("="))).node for array in arrays]

    def call(self, kernel: Handwritten, inputs: Sequence[UOp], gradient: Gradient | None = None) -> list[UOp]:
        outputs = siblings(UOp(Ops.CUSTOM_KERNEL, kernel.outputs[0].dtype, inputs, Custom(kernel, 0, gradient)))
        self.recorder.work += sum(output.size for output in outputs)
        if kernel.checks:
            self.overruns.append(outputs.pop())
        return outputs

    def check(self) -> None:
        """Runs only what the checks need, and leaves the rest pending."""
        for overrun in self.overruns:
            _raise_any(overrun, self.recorder.compute(_value(overrun)))

    def arrays_of(self, nodes: Sequence[UOp]) -> list[Array]:
        """They are left pending, unless there are checks: those cannot wait, and are best made in the same pass."""
        recorder = self.recorder
        arrays = [recorder.array_of(_value(node)) for node in nodes]
        if recorder.defers_scalars:
            self.check()
        elif self.overruns:
            found = [recorder.array_of(_value(overrun)) for overrun in self.overruns]
            recorder.flush()
            for overrun, codes in zip(self.overruns, found, strict=True):
                _raise_any(overrun, codes)
        return arrays


def _raise_any(overrun: UOp, codes: Array) -> None:
    if code := int(codes.max()):
        kernel: Handwritten = overrun.arg.kernel
        worker = [int(at) for at in np.unravel_index(codes.argmax(), codes.shape)]
        message = kernel.checks[np.iinfo(codes.dtype).max - code]
        raise IndexError(f"{kernel.name}: {message}" + f", for the worker at {worker}" * bool(worker))
