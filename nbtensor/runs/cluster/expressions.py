"""Dask arrays as formulas of other Dask arrays, so that a chain of operations is one task for each block."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize

from nbtensor.capture.batch import Batch
from nbtensor.capture.declined import Declined
from nbtensor.capture.dispatch import Dispatcher
from nbtensor.capture.recorder import Recorder
from nbtensor.runs.cluster.formula import Formula, Named, Operation
from nbtensor.runs.settings import Settings
from nbtensor.table.unsupported import UnsupportedError


class Expression(NamedTuple):
    name: str
    shape: tuple[Any, ...]  # a length that Dask does not know is NaN
    dtype: np.dtype[Any]
    inputs: Mapping[str, Any]  # Dask arrays, by name
    steps: Mapping[str, Operation]
    folded: frozenset[int] = frozenset()  # the axes, counted from the end, that a step reduces within each block

    @staticmethod
    def of(array: Any) -> Expression:
        """It holds a copy, because assigning to items changes a Dask array in place."""
        if type(da.utils.meta_from_array(array)) is not np.ndarray:
            raise UnsupportedError("its blocks are not plain arrays")
        return Expression(array.name, array.shape, array.dtype, {array.name: array.copy()}, {})

    def keeps_folded_axes_whole(self) -> bool:
        """Whether no input would have Dask cut one of those axes into blocks, or take it to have another length."""
        for axis in self.folded:
            chunks = {array.chunks[axis] for array in self.inputs.values() if array.ndim >= -axis} - {(1,)}
            if len(chunks) > 1 or any(len(each) > 1 for each in chunks):
                return False
        return True

    def as_array(self, settings: Settings, shrunk: Sequence[int] = (), otherwise: Expression | None = None) -> Any:
        """Each block has length one on the `shrunk` axes. `otherwise` is for blocks that are not plain arrays."""
        axes = tuple(range(-len(self.shape), 0))
        ones = {*shrunk, *(axis for axis in self.folded if self.shape[axis] == 1)}
        return da.blockwise(
            Formula(tuple(self.inputs), self.steps, (otherwise or self).steps, settings),
            axes,
            *(part for array in self.inputs.values() for part in (array, axes[len(axes) - array.ndim :])),
            name=f"{self.name}-{tokenize(repr(settings))[:8]}",
            adjust_chunks=dict.fromkeys(ones, 1),
            meta=np.empty((0,) * len(axes), self.dtype),
        )


def applied(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Expression:
    """The expression after one more step. Its shape is that of the operands, broadcast."""
    operands = [arg for arg in args if type(arg) is Expression]
    step = Operation(function, tuple(Named(arg.name) if type(arg) is Expression else arg for arg in args), kwargs)
    name = f"uop-{function.__name__.strip('_')}-{tokenize(function, repr(step[1:]))}"
    return Expression(
        name,
        da.core.broadcast_shapes(*(operand.shape for operand in operands)),
        np.dtype(float),
        {key: array for operand in operands for key, array in operand.inputs.items()},
        {key: each for operand in operands for key, each in operand.steps.items()} | {name: step},
        frozenset(axis for operand in operands for axis in operand.folded),
    )


def compiled(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Expression:
    """The same for a function of the table. The recorder is asked for its dtype, and whether it can be compiled."""
    small = [np.ones((2,) * len(arg.shape), arg.dtype) if type(arg) is Expression else arg for arg in args]
    answer = Dispatcher(Recorder(_fill_with_zeros)).apply(function, tuple(small), kwargs)
    if type(answer) is not np.ndarray:
        raise UnsupportedError(*(answer if type(answer) is Declined else ["its result is not one array"]))
    return applied(function, *args, **kwargs)._replace(dtype=answer.dtype)


def _fill_with_zeros(batch: Batch) -> None:
    for slot in batch.fresh:
        batch.arrays[slot].fill(0)
