"""What a function will do with its arguments, where that lets them be made more cheaply, or at all."""

from __future__ import annotations

import ast
import collections
import math
import random
from types import FunctionType

import numpy as np

from nbtensor.loops.operations import attributes, iteration
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.known import Known
from nbtensor.loops.values.tuples import Lambda

_COLLECTORS = tuple, dict, sorted, collections.Counter, collections.deque
_FOLDS = min, max, sum, math.fsum, math.prod, random.choice
_ARRAY_MAKERS = np.array, np.asarray, np.zeros, np.ones, np.empty
_ARRAY_JOINERS = np.concatenate, np.stack, np.vstack, np.hstack, np.column_stack
_ARRAY_FOLDS = np.min, np.max, np.sum, np.mean, np.argmin, np.argmax, np.linalg.norm, np.polyval


def reads_all(function: Value) -> bool:
    """Whether it uses a generator up before it does anything else."""
    is_listed = isinstance(function, Known) and function.thing in (*_COLLECTORS, *_FOLDS)
    return is_listed or attributes.is_method(function, "join")


def takes_rows(function: Value) -> bool:
    """Whether a tuple will do for a list that is written out as its first argument."""
    return isinstance(function, Known) and function.thing in (*_ARRAY_MAKERS, *_ARRAY_JOINERS, *_ARRAY_FOLDS)


def places_for(items: Value, function: Value, call: ast.Call) -> int | None:
    """How many items `*items` must have, if its kind does not say, but the function's parameters do."""
    if (
        iteration.fixed_count(items) is not None
        or call.keywords
        or sum(isinstance(each, ast.Starred) for each in call.args) > 1
    ):
        return None
    if isinstance(function, Lambda):
        count = len(function.maker.args.posonlyargs) + len(function.maker.args.args)
    elif isinstance(function, Known) and type(function.thing) is FunctionType:
        count = function.thing.__code__.co_argcount - len(function.thing.__defaults__ or ())
    else:
        return None
    return max(count - len(call.args) + 1, 0)
