"""Elements and views of arrays."""

from __future__ import annotations

import operator
from typing import cast

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import NULL, all_of, word
from nbtensor.loops.operations import slices
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.operations.promotion import as_index
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import NONE, Known, known
from nbtensor.loops.values.numbers import Number, Scalar
from nbtensor.loops.values.tuples import Made, Tuple

ELLIPSIS = known(...)
_FEW = 4


def parts_of(key: Value) -> tuple[Value, ...]:
    return key.items if isinstance(key, Tuple) else (key,)


def is_integer(value: Value) -> bool:
    return all(isinstance(option, Number) and option.dtype.is_int for option in value.options)


def selected(array: Array, key: Value) -> Array | UOp:
    """The view that a basic index selects, or the offset of the element."""
    parts = list(parts_of(key))
    missing = array.ndim - sum(part not in (NONE, ELLIPSIS) for part in parts)
    is_basic = all(is_integer(part) or slices.is_slice(part) or part in (NONE, ELLIPSIS) for part in parts)
    has_no_axes = ELLIPSIS in parts and not missing and all(is_integer(part) or part == ELLIPSIS for part in parts)
    if not is_basic or missing < 0 or parts.count(ELLIPSIS) > 1 or has_no_axes:  # the last is an array, not a scalar
        raise UnsupportedError(f"{key} as an index")
    offset, axes = NULL, enumerate(zip(array.shape, array.strides, strict=True))
    kept: list[tuple[UOp, UOp, int | None]] = []
    for part in parts if ELLIPSIS in parts else [*parts, ELLIPSIS]:
        if part == NONE:
            kept.append((word(1), NULL, None))
            continue
        for axis, (length, stride) in (next(axes) for _ in range(missing if part == ELLIPSIS else 1)):
            if is_integer(part):
                offset += slices.checked(as_index(part), length) * stride
                continue
            first, count, step = (NULL, length, word(1)) if part == ELLIPSIS else slices.resolved(part, length)
            if array.ndim > 1 and (written := _written_length(part)):
                require(code.equal(count, written))
                count = word(written)
            is_simple = code.fixed(step) == 1
            shift = code.times(first if is_simple else code.choose(count > 0, first, 0), stride)
            offset = offset if code.fixed(shift) == 0 else offset + shift
            kept.append((count, code.times(step, stride), axis))
    return array.view(offset, *zip(*kept, strict=True)) if kept else offset


def _written_length(key: Value) -> int | None:
    """One can then be broadcast, and so may what is left of a few."""
    if slices.is_of_one(key):
        return 1
    match key:
        case Made((start, Number(literal=int(stop)), Known(None))) if start == NONE or isinstance(start, Number):
            first = getattr(start, "literal", 0)
            is_few = type(first) is int and 0 <= first < stop <= _FEW
            return stop - first if is_few and here().may_assume() else None
    return None


def offset_given(offset: Number | None) -> UOp:
    require(all_of((found := as_index(offset) if offset else NULL) > -(1 << 31), found < 1 << 31))
    return code.bounded(found, -(1 << 31), 1 << 31)


def diagonal(matrix: Array, offset: UOp = NULL) -> Array:
    if matrix.ndim != 2:
        raise UnsupportedError("a diagonal")
    for axis, skipped in enumerate((-offset, offset)) if code.fixed(offset) != 0 else ():
        first = skipped.maximum(0).minimum(matrix.shape[axis])
        matrix = matrix.part_of(axis, first, (matrix.shape[axis] - first).maximum(0))
    return matrix.view(0, [matrix.shape[0].minimum(matrix.shape[1])], [matrix.strides[0] + matrix.strides[1]])


@does(operator.getitem)
def _get(array: Array, key: Value) -> Value:
    return found if isinstance(found := selected(array, key), Array) else cast(Value, here().element(array, found))


@does(operator.setitem)
def _set(array: Array, key: Value, value: Scalar) -> Value:
    if len(parts_of(key)) != array.ndim or not all(map(is_integer, parts_of(key))):
        raise UnsupportedError("this store")
    array.expect_store()
    offset, components = selected(array, key), as_element(value, array.element)
    assert isinstance(offset, UOp)
    here().set_element(array, offset, components)
    return NONE
