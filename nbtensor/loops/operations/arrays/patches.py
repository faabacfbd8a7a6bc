"""A store to most of an array that is not yet computed joins its formula, as in `d = 4 * u` and `d[1:] -= u[:-1]`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeGuard

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.operations import maths, slices
from nbtensor.loops.operations.arrays import composing, elementwise, filling, indexing, layouts
from nbtensor.loops.operations.arrays.filling import Compound, Copy, Patched, Window
from nbtensor.loops.operations.arrays.layouts import Operand, kind_of
from nbtensor.loops.operations.arrays.operators import UFUNCS
from nbtensor.loops.values.arrays import Array, c_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import WIDE, Number

_ARITHMETIC = operator.add, operator.sub, operator.mul, operator.truediv


def can_take(old: Value | None, margins: Sequence[bool], function: Any) -> TypeGuard[Compound | Copy]:
    """The key has a slice for each of its first axes, and those with margins leave a few elements out.

    The function is an operator, or None for an assignment. That would hide the faults of what it replaces.
    """
    if not isinstance(old, Compound | Copy) or old.result or len(margins) > old.ndim:
        return False
    is_wide = old.dtype.kind in "fi" and old.dtype.itemsize >= 4  # or the ends of rows would take longer than the rest
    is_plain = is_wide and old.order == c_order(old.ndim) and filling.length_of(old) < composing.LONGEST
    cut = (length for length, has_margin in zip(old.shape, margins, strict=False) if has_margin)
    is_long = all(code.fixed(length) is None for length in (*cut, old.shape[-1]))
    return is_plain and is_long and (function in _ARITHMETIC if function else not filling.has_faults(_of(old)))


def window_of(old: Formula, key: Value) -> Window:
    spans = [slices.resolved(each, length)[:2] for each, length in zip(indexing.parts_of(key), old.shape, strict=False)]
    return (*spans, *((code.NULL, length) for length in old.shape[len(spans) :]))


def patched(old: Compound | Copy, window: Window, function: Any, value: Value) -> Patched | None:
    if old.result or not isinstance(value, Array | Formula | Number) or kind_of(value).dtype is WIDE:
        return None
    if len(layouts.shape_of(value)) > old.ndim or not _keeps_type(old, function, value):
        return None
    join, may_fault = elementwise.exactly(UFUNCS[function], old.dtype) if function else (_replaced, False)
    assert join
    (change,) = composing.evened([filling.current(value)], shape := tuple(count for _, count in window))
    layouts.require_fit(layouts.shape_of(change), shape)
    change = composing.with_plain_leaves(composing.fitted(composing.cast(change, old.element), shape))
    if old.result:  # since the value rests on it
        return None
    return Patched(old.element, old.shape, old.order, join, (_of(old), change), may_fault, window)


def _keeps_type(old: Formula, function: Any, value: Array | Formula | Number) -> bool:
    if function is None:
        return isinstance(value, Number) or value.element == old.element
    return set(maths.resolved(UFUNCS[function], [old.element, kind_of(value)])) == {old.dtype}


def _of(old: Compound | Copy) -> Operand:
    return old.source if isinstance(old, Copy) else old


def _replaced(_: UOp, new: UOp) -> UOp:
    return new
