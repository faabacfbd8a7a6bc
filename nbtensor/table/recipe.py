"""A definition on one set of values and settings: its results, with the dtypes and layouts that NumPy gives them."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbtensor.ir import Ops
from nbtensor.table.definition import Definition, Guarded
from nbtensor.table.miniature import miniature
from nbtensor.table.unsupported import UnsupportedError, attempt, require_fit
from nbtensor.table.value import Scalar, Value
from nbtensor.table.windows import memory_order, packed_strides

_NUMPY_NUMBER = itemgetter(())


class Result(NamedTuple):
    value: Value
    byte_strides: tuple[int, ...] | None = None  # None for C order
    scalar: Callable[[NDArray[Any]], Any] | None = None  # takes the number out of a 0-d array, if NumPy gives a number
    is_view: bool = False  # a complex one is, in NumPy, so that no product is turned round to write over it


class Recipe(NamedTuple):
    results: tuple[Result, ...]  # none if NumPy gives back a view of an operand
    operands: tuple[Value, ...]
    guard: Guarded | None = None
    is_simple: bool = False  # one array, and nothing to check


def recipe_of(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recipe:
    """Each operand among the arguments is a value. Raises UnsupportedError if the call is NumPy's to make."""
    try:
        built = _built(definition, args, kwargs)
    except (ValueError, IndexError) as error:
        raise UnsupportedError(f"NumPy refuses it: {error}", False) from None
    except (TypeError, OverflowError, AttributeError) as error:
        _probed(definition, args, kwargs)
        reason = str(error) if isinstance(error, OverflowError) else "it is not compiled for these types"
        raise UnsupportedError(reason) from None
    return _shaped(definition, built, args, kwargs)


def _built(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    out = None
    if "out" not in definition.signature.parameters:
        kwargs = dict(kwargs)
        out = kwargs.pop("out", None)
    require_fit(definition.signature, args, kwargs)
    built = definition.build(*args, **kwargs)
    if out is not None and not (isinstance(built, Value) and (built.shape, built.dtype) == (out.shape, out.dtype)):
        raise UnsupportedError("`out` differs from the result in dtype or shape")
    return built


def _probed(definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
    """NumPy's results on miniatures, or None if it gives a view."""
    if definition.probe is None:
        return ()
    small = miniature(args)
    with np.errstate(all="ignore"):
        answer = attempt(definition.probe, *small, **{name: miniature(item) for name, item in kwargs.items()})
    if type(answer) is np.ndarray and any(
        type(arg) is np.ndarray and np.may_share_memory(answer, arg) for arg in small
    ):
        return None
    return answer if type(answer) is tuple else (answer,)


def _shaped(definition: Definition, built: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recipe:
    """Gives the built values the dtypes and layouts that NumPy's results have."""
    given = [item for arg in (*args, *kwargs.values()) for item in (arg if type(arg) is tuple else (arg,))]
    operands = tuple(item for item in given if isinstance(item, Value) and not isinstance(item, Scalar))
    if (answers := _probed(definition, args, kwargs)) is None:
        return Recipe((), operands)
    guard = _folded(built) if isinstance(built, Guarded) else None
    built = built.result if isinstance(built, Guarded) else built
    values = built if isinstance(built, tuple) else (built,)
    if answers:
        results = tuple(_like(answer, value) for answer, value in zip(answers, values, strict=True))
    else:
        results = tuple(Result(Value(*value.parts), None, None if value.shape else _NUMPY_NUMBER) for value in values)
    is_simple = len(results) == 1 and bool(values[0].shape) and guard is None and kwargs.get("out") is None
    return Recipe(results, operands, guard, is_simple and not results[0].is_view)


def _folded(guard: Guarded) -> Guarded | None:
    """The guard with one bool for all its elements, or None if bounds show that none is refused."""
    if not guard.refused.node.highest:
        return None
    return guard._replace(refused=Value(guard.refused.flat().node.reduce_axis(Ops.MAX, [0]).reshape(())))


def _like(answer: Any, value: Value) -> Result:
    if type(answer) in (bool, int):
        return Result(value.cast(type(answer)), None, np.ndarray.item)
    if not isinstance(answer, np.ndarray | np.generic) or answer.ndim != value.ndim:
        raise UnsupportedError("it is not compiled for these arguments")
    parts = value.cast(answer.dtype).parts
    is_view = answer.dtype.kind == "c" and answer.base is not None
    if answer.flags.c_contiguous:
        return Result(Value(*parts), None, _NUMPY_NUMBER if isinstance(answer, np.generic) else None, is_view)
    strides = packed_strides(value.shape, memory_order(answer.strides))
    return Result(Value(*parts, strides=strides), tuple(stride * answer.itemsize for stride in strides), None, is_view)
