"""What a function will do with its arguments, where that lets them be made more cheaply, or at all."""

from __future__ import annotations

import ast
import collections
import inspect
import math
import random
from collections.abc import Hashable
from types import FunctionType
from typing import Any

import numpy as np

from nbtensor.loops.operations import attributes, iteration
from nbtensor.loops.operations.arrays import rows
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import Known, known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.tuples import Lambda, Made

_MOST_GUESSED = 8
_COLLECTORS = tuple, dict, sorted, collections.Counter, collections.deque
_FOLDS = min, max, sum, math.fsum, math.prod, random.choice
_ARRAY_MAKERS = np.array, np.asarray, np.zeros, np.ones, np.empty
_ARRAY_JOINERS = np.concatenate, np.stack, np.vstack, np.hstack, np.dstack, np.column_stack
_SEQUENCES: dict[Any, int] = {
    **dict.fromkeys((*_ARRAY_MAKERS, *_ARRAY_JOINERS), 1),
    np.select: 2,
    np.pad: 2,
    np.tensordot: 3,
}


def reads_all(function: Value, call: ast.Call) -> bool:
    """Whether it uses a generator up, as its first argument, before it does anything else."""
    if function == known(np.fromiter):
        return len(call.args) + len(call.keywords) == 2 and all(each.arg == "dtype" for each in call.keywords)
    is_listed = isinstance(function, Known) and function.thing in (*_COLLECTORS, *_FOLDS)
    return len(call.args) == 1 and (is_listed or attributes.is_method(function, "join"))


def takes_rows(function: Value, place: int | str | None) -> bool:
    """Whether a tuple will do for a list that is written out as that argument."""
    match function:
        case Made((Known(np.ufunc()), Known("reduce"))):
            return place == 0
        case Known(thing) if isinstance(thing, Hashable) and (count := _SEQUENCES.get(thing) or rows.leading(thing)):
            return place in (*range(count), "axes", "pad_width")
    return False


def tells_rows_apart(function: Value, call: ast.Call, dtype: Value | None) -> bool:
    """Whether a list that is written out makes another array than a tuple would, as one of objects or records."""
    if function not in (known(np.array), known(np.asarray)) or dtype is None or not call.args:
        return False
    is_rows = isinstance(call.args[0], ast.List | ast.Tuple)
    has_list = is_rows and any(isinstance(each, ast.List) for each in ast.walk(call.args[0]))
    return has_list and not all(map(_is_plain_dtype, dtype.options))


def _is_plain_dtype(dtype: Value) -> bool:
    name: Any = dtype.thing if isinstance(dtype, Known) else getattr(dtype, "literal", None) or object
    try:
        return np.dtype(name).kind not in "OV"
    except (TypeError, ValueError):
        return False


def places_for(items: Value, function: Value, call: ast.Call) -> int | None:
    """How many items `*items` must have, if its kind does not say, but the function's parameters or its past do."""
    if (
        iteration.fixed_count(items) is not None
        or call.keywords
        or sum(isinstance(each, ast.Starred) for each in call.args) > 1
    ):
        return None
    thing = function.thing if isinstance(function, Known) else None
    if isinstance(function, Lambda) and not function.maker.args.vararg:
        count = len(function.maker.args.posonlyargs) + len(function.maker.args.args)
    elif type(thing) is FunctionType and not thing.__code__.co_flags & inspect.CO_VARARGS:
        count = thing.__code__.co_argcount - len(thing.__defaults__ or ())
    elif isinstance(thing, np.ufunc):
        count = thing.nin
    else:
        usual = items.items.root.usual_count if isinstance(items, List) else None
        return usual if usual and usual <= _MOST_GUESSED else None
    return max(count - len(call.args) + 1, 0)
