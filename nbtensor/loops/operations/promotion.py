"""The type of the result of arithmetic on scalars. Python and NumPy are asked, on examples."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from nbtensor.capture.syntax import unheard
from nbtensor.ir import DType, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, FALSE, TRUE, WORD, all_of, any_of, not_
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.numbers import KINDS, WIDE, Number, Origin, Scalar, number
from nbtensor.loops.values.options import Merge, split


@cache
def _result_class(function: Callable[..., Any], *classes: type) -> type | None:
    try:
        with np.errstate(all="ignore"), unheard():
            return type(function(*(cls(1) for cls in classes)))
    except TypeError:
        return None


def promoted(function: Any, operands: tuple[Scalar, ...], work: Callable[..., Value]) -> Value:
    """Calls `work(kind, *operands)`, once for each origin of the operands if the kinds of their results differ."""
    kinds: dict[tuple[bool, ...], Scalar] = {}
    for origins in itertools.product(*(operand.origin.value for operand in operands)):
        cls = _result_class(
            function, *(each.class_from(origin) for each, origin in zip(operands, origins, strict=True))
        )
        if cls in KINDS:
            kinds[origins] = KINDS[cls]
    if not kinds:
        raise UnsupportedError(f"{function.__name__} of {' and '.join(map(str, operands))}")
    if len({kind.family for kind in kinds.values()}) > 1 or len(kinds) < 2 ** sum(
        each.origin is Origin.EITHER for each in operands
    ):
        return by_origin(operands, lambda *pure: promoted(function, pure, work))
    if all((kind.origin is Origin.NUMPY) == any(origins) for origins, kind in kinds.items()):
        is_numpy = any_of(*(each.is_numpy for each in operands))
    else:
        cases = (origins for origins, kind in kinds.items() if kind.origin is Origin.NUMPY)
        is_numpy = any_of(
            *(
                all_of(
                    *(
                        each.is_numpy if origin else not_(each.is_numpy)
                        for each, origin in zip(operands, origins, strict=True)
                    )
                )
                for origins in cases
            )
        )
    return work(next(iter(kinds.values())).whose(is_numpy), *operands)


def by_origin(operands: tuple[Scalar, ...], work: Callable[..., Value]) -> Value:
    """Does the work for each origin of the first operand that may have either."""
    at, result = next(index for index, each in enumerate(operands) if each.origin is Origin.EITHER), Merge()
    here().checks.settle()
    with code.either(operands[at].is_numpy) as sides:
        for side, flag in zip(sides, (TRUE, FALSE), strict=True):
            with side, here().arm():
                given = work(*operands[:at], operands[at].whose(flag), *operands[at + 1 :])
                here().checks.settle()
                result.put(given)
    return result.get()


def fits(value: UOp, dtype: DType) -> UOp:
    lowest, highest = dtype.limits
    return all_of(
        TRUE if value.lowest >= lowest else value >= int(lowest),
        TRUE if value.highest <= highest else value <= int(highest),
    )


def converted(value: Number, dtype: DType, *, warns: bool = True) -> UOp:
    """As an operand of that type. An integer that does not fit is left to Python."""
    source = value.value
    if source.dtype is dtype:
        return source
    if value.literal is not None and (
        dtype is DOUBLE
        or (dtype.is_int and not source.dtype.is_float and dtype.convert(value.literal) == value.literal)
    ):
        return UOp.const(value.literal, dtype)
    if dtype.is_int and source.dtype.is_int:
        require(fits(source, dtype))
    elif source.dtype is WIDE and dtype.is_float:
        require(any_of(fits(source, WORD), fits(source, dtypes.uint64)))
        return code.choose(source < 0, source.cast(WORD).cast(DOUBLE), source.cast(dtypes.uint64).cast(DOUBLE)).cast(
            dtype
        )
    elif dtype is dtypes.float32 and source.dtype is DOUBLE:
        is_safe = not warns or (value.literal is not None and abs(value.literal) < 1e38)
        return source.cast(dtype) if is_safe else here().checks.suspect(source.cast(dtype), [source], TRUE)
    elif dtype is dtypes.float32 and value.origin is Origin.PYTHON:
        return source.cast(DOUBLE).cast(dtype)
    return source.cast(dtype)


def integer(value: UOp) -> Number:
    """Python's integer, in the narrower form if its bounds allow."""
    return number(value.cast(WORD if fits(value, WORD).lowest else WIDE))


def as_index(value: Value) -> UOp:
    """What `operator.index` gives."""
    if len(value.options) != 1:
        found = split(value, lambda option: number(as_index(option)))
        assert isinstance(found, Number)
        return found.value
    if not isinstance(value, Number) or not (
        value.dtype.is_int or (value.dtype.is_bool and value.origin is Origin.PYTHON)
    ):
        raise UnsupportedError(f"{value} as an index")
    return converted(value, WORD)
