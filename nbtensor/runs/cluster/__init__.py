"""Operations on Dask arrays. Each gives a lazy Dask array, whose blocks are each computed by one fused call.

Dask schedules and moves the blocks. Nothing here computes one, and this is imported only once Dask has been.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from nbtensor.capture.calls.arguments import is_plain
from nbtensor.capture.calls.entry import ENTRIES, View
from nbtensor.capture.declined import Declined
from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.runs.cluster import reductions
from nbtensor.runs.cluster.expressions import Expression, compiled
from nbtensor.runs.settings import Settings
from nbtensor.table.unsupported import UnsupportedError

Function = Callable[..., Any]

MOST_STEPS = 200  # in one task

_UFUNCS = {name: each for name, each in vars(np).items() if type(each) is np.ufunc}
_OTHERS = {name: getattr(np, name) for name in ("where", "clip", "round", "around", *reductions.NAMES)}
_NUMPYS_FORM: dict[int, Function] = {  # by the id of what the user called
    id(getattr(holder, name)): function
    for name, function in (_UFUNCS | _OTHERS | {"astype": np.ndarray.astype}).items()
    for holder in (np, da, da.Array)
    if hasattr(holder, name)
} | {id(function): function for function in (*OPERATORS.values(), abs)}
_WITHOUT_IN_PLACE = {id(in_place): OPERATORS[node] for node, in_place in IN_PLACE.items()}  # Dask arrays have none
_COMPUTE_NOTHING = frozenset(("reshape", "ravel", "copy", "astype", "asarray", "asanyarray", "array", "dtype", "save"))


class Fuser:
    """One for each run. It knows the expression behind each Dask array that it has handed out."""

    def __init__(self, settings: Settings) -> None:
        self.settings = replace(settings, strict=False, check=False)
        self.known: dict[int, tuple[weakref.ref[Any], str, Expression]] = {}  # by the array's id

    def apply(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], declined: Declined) -> Any:
        """The call's result, or a `Declined`: the recorder's own if the call has nothing to do with Dask."""
        given = [
            item for arg in (*args, *kwargs.values()) for item in (arg[:8] if type(arg) in (list, tuple) else [arg])
        ]
        if not (arrays := [item for item in given if type(item) is da.Array]):
            return declined
        is_fallback = any(array.ndim for array in arrays) and _computes(function)
        form = _NUMPYS_FORM.get(id(function), function if type(function) is np.ufunc else None)
        if args and type(args[0]) is da.Array:
            form = _WITHOUT_IN_PLACE.get(id(function), form)
        left = f"left to Dask: {getattr(function, '__name__', 'the call')}"
        try:
            if form is None or not any(type(arg) is da.Array and arg.ndim for arg in args):
                raise UnsupportedError("it is not among the functions that are fused")
            if form.__name__ in reductions.NAMES:
                return self.reduced(form, *args, **kwargs)
            return self.elementwise(form, args, kwargs)
        except UnsupportedError as error:
            return Declined(f"{left}, as {error.args[0]}", is_fallback and Declined(*error.args).is_fallback)
        except TypeError:
            return Declined(f"{left}, as it is not fused with these arguments", is_fallback)
        except ValueError as error:  # shapes or axes are wrong, which Dask says in its own words
            return Declined(str(error), is_fallback=False)

    def elementwise(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if (
            function is operator.matmul
            or getattr(function, "signature", None)
            or len(args) > getattr(function, "nin", 3)
        ):
            raise UnsupportedError("it is not elementwise")
        if kwargs.keys() - {"dtype", "decimals"} or (function in (np.where, np.clip) and len(args) != 3):
            raise TypeError
        if function is np.ndarray.astype and args[0].dtype == np.dtype([*args, *kwargs.values()][1]):
            raise UnsupportedError("it gives the same array", False)
        args = tuple(da.asarray(arg) if type(arg) in (np.ndarray, list, tuple, range) else arg for arg in args)
        if not is_plain(arg for arg in args if type(arg) is not da.Array):
            raise UnsupportedError("an operand is neither a plain array nor a number")
        result = compiled(function, *(self.expression(arg) if type(arg) is da.Array else arg for arg in args), **kwargs)
        if len(result.steps) > MOST_STEPS or not result.keeps_folded_axes_whole():
            result = compiled(function, *(Expression.of(a) if type(a) is da.Array else a for a in args), **kwargs)
        return self.array(result)

    def reduced(
        self, function: Function, array: Any, axis: Any = None, *, keepdims: bool = False, **options: Any
    ) -> Any:
        fan_in, of = options.pop("split_every", None), self.expression(array)
        options = {name: value for name, value in options.items() if value is not None}
        if options.keys() - {"dtype", "ddof"}:
            raise TypeError
        chosen = normalize_axis_tuple(range(array.ndim) if axis is None else axis, array.ndim)
        axes = tuple(each - array.ndim for each in chosen)
        if all(len(array.chunks[each]) == 1 and array.shape[each] > 0 for each in axes):
            result = compiled(function, of, axis=axis, keepdims=True, **options)
            shape = tuple(1 if each in chosen else length for each, length in enumerate(array.shape))
            kept = self.array(result._replace(shape=shape, folded=result.folded | set(axes)))
        else:
            kept = reductions.across_blocks(function.__name__, of, array, axes, self.settings, fan_in, **options)
        return kept if keepdims else kept[tuple(0 if each in chosen else slice(None) for each in range(array.ndim))]

    def expression(self, array: Any) -> Expression:
        if (known := self.known.get(id(array))) is None or known[1] != array.name or known[0]() is not array:
            return Expression.of(array)
        return known[2]

    def array(self, expression: Expression) -> Any:
        array = expression.as_array(self.settings)
        self.known[id(array)] = weakref.ref(array), array.name, expression
        return array


def _computes(function: Function) -> bool:
    """Whether it is an operator, or has a namesake in NumPy that does more than give a view."""
    if id(function) in _NUMPYS_FORM or id(function) in _WITHOUT_IN_PLACE or type(function) is np.ufunc:
        return True
    name, package = getattr(function, "__name__", ""), str(getattr(function, "__module__", "")).partition(".")[0]
    if package not in ("dask", "numpy") or name in _COMPUTE_NOTHING:
        return False
    namesake = getattr(np, name, None) or getattr(np.linalg, name, None) or getattr(np.fft, name, None)
    return callable(namesake) and not isinstance(ENTRIES.get(id(namesake)), View)
