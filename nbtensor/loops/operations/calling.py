"""Decides how a call is made: by a rule, as a function of the user's, or as a step that Python makes."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from nbtensor.capture.hooks import Capturable
from nbtensor.loops import caches
from nbtensor.loops.models import MODELS
from nbtensor.loops.operations import attributes, library, partials
from nbtensor.loops.operations.arrays import rows
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.rules import by_rule, split_up
from nbtensor.loops.restated import containers
from nbtensor.loops.scope import UnsupportedError, here
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Mixed, Value
from nbtensor.loops.values.exposed import Exposed
from nbtensor.loops.values.formulas import Formula, Method
from nbtensor.loops.values.known import Known, Opaque, is_users, known
from nbtensor.loops.values.numbers import Complex, Scalar
from nbtensor.loops.values.options import split
from nbtensor.loops.values.tuples import Lambda, Made, Unstarted

_MOST_CHOICES = 4


def do(function: Any, *args: Value) -> Value:
    return apply(known(function), args, {})


def apply(function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    if found_in_partial := partials.parts_of(function):
        function, first, named = found_in_partial
        return apply(function, [*first, *(each.computed() for each in args)], {**named, **kwargs})
    if not _is_library_call(function, args):
        return _apply(function, args, kwargs)
    with here().guess() as may_be_native:
        if may_be_native:
            return _apply(function, args, kwargs)
    return library.step(function.computed(), [arg.computed() for arg in args], kwargs)


def _apply(function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    if isinstance(function, Method):
        work = function.holder
        found = None if work.result else by_rule(getattr(work.cls, function.name), [work, *args], kwargs)
        return found or apply(function.computed(), args, kwargs)
    if any(isinstance(arg, Formula) for arg in args):
        args = [arg.computed() if isinstance(arg, Formula) and arg.result else arg for arg in args]
        match function:
            case Known(thing):
                found = by_rule(thing, args, kwargs)
            case Made((Known(np.ufunc()) | Array() as owner, Known(name))) if function.maker is getattr:
                found = by_rule(getattr(owner.cls, name), [owner, *args], kwargs)
            case _:
                found = None
        return found or apply(function, [arg.computed() for arg in args], kwargs)
    method, given = function.thing if isinstance(function, Known) else None, args
    match function:
        case Mixed():
            return split(function, lambda option: apply(option, args, kwargs))
        case Lambda():
            return caller().call(function, args, kwargs)
        case Made((Mixed() as holder, name)) if function.maker is getattr:
            return split(holder, lambda option: apply(Made((option, name), getattr), args, kwargs))
        case Made((holder, Known(name))) if function.maker is getattr:
            if (found := attributes.call_method(holder, name, args, kwargs)) is not None:
                return found
            is_class = isinstance(holder, Known) and isinstance(holder.thing, type)
            method = getattr(holder.thing if isinstance(holder, Known) and is_class else holder.cls, name, None)
            method = f"{holder.cls.__module__}.{holder.cls.__name__}.{name}" if type(holder) is Opaque else method
            method = f"{holder.maker.sort}.{name}" if isinstance(holder, Exposed) else method
            given = args if is_class else [holder, *args]
            found = by_rule(method, given, kwargs)
        case Known(thing) if caches.function_in(thing) and is_users(thing) and not kwargs:
            parts = (caller().fetched(each, thing) for each in (caches.function_in, caches.results_of, caches.tally_of))
            found = modelled(containers.cached, [*parts, *args], {})
        case Known(thing) if is_users(thing) and not caches.function_in(thing):
            if (at := _first_mixed_array(args)) is not None:  # or each of its statements would be split many ways
                return split(args[at], lambda option: apply(function, [*args[:at], option, *args[at + 1 :]], kwargs))
            return (
                attributes.construct(thing, args, kwargs)
                if isinstance(thing, type)
                else caller().call(thing, args, kwargs)
            )
        case Known(Capturable(inner=FunctionType()) as wrapper):
            return apply(caller().fetched(getattr, wrapper, "inner"), args, kwargs)
        case Known(thing):
            found = by_rule(thing, args, kwargs) or attributes.by_special_method(thing, args, kwargs)
        case _:
            found = attributes.by_special_method(operator.call, [function, *args], kwargs)
    if found is None and not library.takes_anything(function):
        found = split_up(args, kwargs, lambda given, named: apply(function, given, named))
    found = found or modelled(method, given, kwargs) or _on_arrays(method, given, kwargs)
    return found or library.step(function, args, kwargs)


def _first_mixed_array(args: Sequence[Value]) -> int | None:
    """Unless a version of the function for each choice would be too many."""
    mixed = [at for at, each in enumerate(args) if sum(isinstance(option, Array) for option in each.options) > 1]
    return mixed[0] if 1 < math.prod(len(args[at].options) for at in mixed) <= _MOST_CHOICES else None


def _on_arrays(function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value | None:
    try:
        function, args, kwargs = rows.call_on_arrays(function, args, kwargs)
    except UnsupportedError:
        return None
    return by_rule(function, args, kwargs) or modelled(function, args, kwargs)


def _is_library_call(function: Value, args: Sequence[Value]) -> bool:
    """One whose rule may exit where Python would simply give a result."""
    match function:
        case Known(np.ufunc() | math.hypot | cmath.exp):
            return all(isinstance(arg, Scalar) for arg in args)
        case Known(operator.truediv | operator.pow):
            return all(isinstance(arg, Scalar) for arg in args) and any(isinstance(arg, Complex) for arg in args)
        case Known(thing) if isinstance(thing, type(np.sum)) or thing is operator.matmul:
            return any(isinstance(each, Array | Formula) for arg in args for each in arg.leaves())
        case Made((Array(), Known())):
            return function.maker is getattr
    return isinstance(function, Method)


def modelled(function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value | None:
    for model in MODELS.get(function, ()) if isinstance(function, Hashable) else ():
        if found := caller().call_model(model, args, kwargs):
            return replace(found, maker=function) if isinstance(found, Unstarted) else found
    return None
