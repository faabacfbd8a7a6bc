"""Decides how a call is made: by a rule, as a function of the user's, or as a step that Python makes."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping, Sequence
from types import FunctionType
from typing import Any

from nbtensor.capture.hooks import Capturable
from nbtensor.loops.models import MODELS
from nbtensor.loops.operations import attributes, library
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.rules import by_rule, split_up
from nbtensor.loops.values.base import Mixed, Value, split
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import Known, is_users, known
from nbtensor.loops.values.tuples import Lambda, Made


def do(function: Any, *args: Value) -> Value:
    return apply(known(function), args, {})


def apply(function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    if any(isinstance(arg, Formula) for arg in args):
        args = [arg.computed() if isinstance(arg, Formula) and arg.result else arg for arg in args]
        found = (
            by_rule(function.thing, args, kwargs)
            if isinstance(function, Known) and any(isinstance(arg, Formula) for arg in args)
            else None
        )
        return found or apply(function, [arg.computed() for arg in args], kwargs)
    match function:
        case Mixed():
            return split(function, lambda option: apply(option, args, kwargs))
        case Lambda():
            return caller().call(function, args, kwargs)
        case Made((Mixed() as holder, name)) if function.maker is getattr:
            return split(holder, lambda option: apply(Made((option, name), getattr), args, kwargs))
        case Made((holder, Known(name))) if function.maker is getattr:
            if attributes.has_users_class(holder):
                return attributes.call_method(holder, name, args, kwargs)
            found = by_rule(getattr(holder.cls, name, None), [holder, *args], kwargs)
        case Known(thing) if is_users(thing):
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
    for model in (
        MODELS.get(function.thing, ()) if isinstance(function, Known) and isinstance(function.thing, Hashable) else ()
    ):
        found = found or caller().call_model(model, args, kwargs)
    return found or library.step(function, args, kwargs)
