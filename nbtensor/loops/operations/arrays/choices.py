"""Elements that are chosen by a condition, or held between bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops.code import choose
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import composing, filling
from nbtensor.loops.operations.arrays.composing import cast, formula
from nbtensor.loops.operations.arrays.elementwise import applied
from nbtensor.loops.operations.arrays.layouts import kind_of
from nbtensor.loops.operations.arrays.terms import Components
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import NONE
from nbtensor.loops.values.numbers import KINDS, Number, Scalar, number
from nbtensor.loops.values.tuples import Tuple

_CLIP: Any = np._core.umath.clip  # type: ignore[attr-defined]


@does(np.where)
def where(condition: Array | Formula, chosen: Array | Formula | Scalar, otherwise: Array | Formula | Scalar) -> Formula:
    """Both sides are computed everywhere, and may warn anywhere."""
    kind = KINDS[maths.resolved(np.maximum, [kind_of(chosen), kind_of(otherwise)])[-1].type]
    test, *sides = composing.cast_all([condition, chosen, otherwise], [KINDS[np.bool], kind, kind])
    if isinstance(kind, Number) and kind.dtype.is_float and any(map(filling.has_faults, sides)):
        return formula(_selected_from_both, kind, [test, *sides, filling.hidden_zero()])
    sides = [filling.on_its_own(each) if filling.has_faults(each) else each for each in sides]
    return formula(selected, kind, [test, *sides])


@does(np.select)
def _first_that_holds(condlist: Tuple, choicelist: Tuple, default: Array | Scalar | None = None) -> Value:
    choices = [each for each in (*choicelist.items, default or number(0)) if isinstance(each, Array | Scalar)]
    tests = [each for each in condlist.items if isinstance(each, Array) and each.dtype == bool]
    if not 0 < len(tests) == len(condlist.items) == len(choicelist.items) == len(choices) - 1:
        raise UnsupportedError("select")
    kind = maths.common_kind([*map(kind_of, choices)])
    result = cast(choices[-1], kind)
    for test, choice in zip(tests[::-1], choices[-2::-1], strict=True):
        result = composing.joined(selected, kind, [test, cast(choice, kind), result])
    return result


def selected(condition: UOp, chosen: UOp | Components, otherwise: UOp | Components) -> UOp | Components:
    if isinstance(chosen, UOp) and isinstance(otherwise, UOp):
        return condition.where(chosen, otherwise)
    assert isinstance(chosen, tuple) and isinstance(otherwise, tuple)
    return tuple(map(condition.where, chosen, otherwise))


def _selected_from_both(condition: UOp, chosen: UOp, otherwise: UOp, zero: UOp) -> UOp:
    """LLVM cannot know that the other side does not count, and so cannot skip it."""
    return filling.tied(condition.where(chosen, otherwise), zero, chosen, otherwise)


@does(np.clip, np.ndarray.clip)
def _clip(a: Array | Formula, low: Number, high: Number, /) -> Value:
    kind = KINDS[maths.resolved(_CLIP, [a.element, low, high])[-1].type]
    value, lowest, highest = (cast(each, kind) for each in (a, low, high))
    if not (isinstance(lowest, Number) and isinstance(highest, Number)):
        raise UnsupportedError("clip")
    require(lowest.value < highest.value)
    return formula(_clipped, kind, [value, lowest, highest])


def _clipped(x: UOp, low: UOp, high: UOp) -> UOp:
    return choose(x < low, low, choose(x > high, high, x))


@does(np.clip, np.ndarray.clip)
def _clip_by_ufunc(function: Any, a: Array | Formula, /, *given: Value, min: Value = NONE, max: Value = NONE) -> Value:
    if given:
        if len(given) not in (2, 1 + (function is np.clip)) or (min, max) != (NONE, NONE):
            raise UnsupportedError("these arguments")
        min, max = (*given, NONE)[:2]
    bounds = [each for each in (min, max) if isinstance(each, Array | Formula | Number)]
    if a.dtype.kind not in "fi" or not bounds or len(bounds) + (min, max).count(NONE) < 2:
        raise UnsupportedError("clip")
    return applied(_CLIP if len(bounds) == 2 else np.maximum if max == NONE else np.minimum, [a, *bounds])


@does(np.clip)
def _clip_by_names(a: Array | Formula, /, *, a_min: Value, a_max: Value) -> Value:
    return natively(np.clip, a, a_min, a_max)
