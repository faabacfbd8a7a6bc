"""The table from Python's functions to native code. A rule's annotations say which values it takes."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from types import FunctionType
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np

from nbtensor.loops import code
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.base import Mixed, Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Number, number
from nbtensor.loops.values.options import Merge, split

Rule = TypeVar("Rule", bound=Callable[..., Value])

_RULES: defaultdict[object, list[Callable[..., Value]]] = defaultdict(list)


def does(*functions: object) -> Callable[[Rule], Rule]:
    """A rule whose first parameter is `function` is told which. It declines by raising, before any effect."""

    def enter(rule: Rule) -> Rule:
        for function in functions:
            _RULES[function].append(rule)
        return rule

    return enter


def by_rule(function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value | None:
    key = f"{function.__module__}.{function.__name__}" if _is_of_scipy(function) else function
    rules = _RULES.get(key, []) if isinstance(key, Hashable) else []
    for rule in (*rules, *(_RULES[np.ufunc] if type(function) is np.ufunc else ())):
        if bound := _bound(rule, function, args, kwargs):
            with suppress(UnsupportedError):
                try:
                    return bound()
                except OpenAxisError as error:
                    return _for_each_axis(error, function, args, kwargs)
    return None


def _is_of_scipy(function: Any) -> bool:
    return type(function) is FunctionType and str(function.__module__).startswith("scipy.")


class OpenAxisError(UnsupportedError):
    """An axis is known only at run time. The rule is then tried with each that it can be."""

    def __init__(self, axis: Number, ndim: int) -> None:
        super().__init__("an axis that changes")
        self.axis, self.ndim = axis, ndim


def _for_each_axis(error: OpenAxisError, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    axis, ndim, values, result = error.axis, error.ndim, [*args, *kwargs.values()], Merge()
    if "keepdims" in kwargs or sum(each is axis for each in values) != 1:  # an axis of length one must be fixed
        raise error
    here().compute_waiting(all_of_them=True)
    values = [each.computed() for each in values]
    require(((given := code.word(axis.value)) >= -ndim) & (given < ndim))
    here().checks.settle()
    with code.block() as done:
        for index in range(ndim):
            with code.when(given.eq(index) | given.eq(index - ndim) if index < ndim - 1 else code.TRUE):
                changed = [number(index) if each is axis else each for each in values]
                found = by_rule(function, changed[: len(args)], dict(zip(kwargs, changed[len(args) :], strict=True)))
                if found is None:
                    raise error
                found = found.computed()
                here().checks.settle()
                result.put(found)
                code.jump(done)
    return result.get()


def split_up(args: Sequence[Value], kwargs: Mapping[str, Value], work: Callable[..., Value]) -> Value | None:
    """Does the work for each option of the first argument that has several."""
    values = [*args, *kwargs.values()]
    if (at := next((index for index, value in enumerate(values) if isinstance(value, Mixed)), None)) is None:
        return None

    def with_option(option: Value) -> Value:
        changed = [*values[:at], option, *values[at + 1 :]]
        return work(changed[: len(args)], dict(zip(kwargs, changed[len(args) :], strict=True)))

    return split(values[at], with_option)


def natively(function: Any, *args: Value) -> Value:
    """For a part of another operation, which therefore cannot be left to a call into Python."""
    result = by_rule(function, args, {}) or split_up(args, {}, lambda given, _: natively(function, *given))
    if result is None:
        raise UnsupportedError(f"{function.__name__} of {' and '.join(map(str, args))}")
    return result


def _bound(
    rule: Callable[..., Value], function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Callable[[], Value] | None:
    signature, hints = _declared(rule)
    given = (function, *args) if "function" in signature.parameters else args
    try:
        arguments = signature.bind(*given, **kwargs).arguments
    except TypeError:
        return None
    for name, value in arguments.items():
        if name != "function" and not all(
            _fits(each, hints[name])
            for each in (value if type(value) is tuple else value.values() if type(value) is dict else [value])
        ):
            return None
    return partial(rule, *given, **kwargs)


def _fits(value: Value, hint: Any) -> bool:
    """Only a rule that names formulas takes them."""
    return isinstance(value, hint) and (not isinstance(value, Formula) or Formula in get_args(hint))


@cache
def _declared(rule: Callable[..., Value]) -> tuple[inspect.Signature, dict[str, Any]]:
    return inspect.signature(rule), get_type_hints(rule)
