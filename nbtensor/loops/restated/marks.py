"""Tells apart the models that have effects, and so cannot simply be given up at an exit."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from nbtensor.loops.models import Model, models

_WITH_EFFECTS: set[object] = set()


def with_effects(*functions: object) -> Callable[[Model], Model]:
    """Its opening assertions say when the real function is called instead. After a later exit, Python finishes it."""

    def enter(model: Model) -> Model:
        _WITH_EFFECTS.add(model)
        return models(*functions, model)(model)

    return enter


def is_model(function: Any) -> bool:
    return function.__globals__.get("__name__", "").startswith("nbtensor.loops.") or function.__globals__ is vars(
        random
    )


def changes_only_its_own(function: Any) -> bool:
    return is_model(function) and function not in _WITH_EFFECTS and not inspect.isgeneratorfunction(function)


def takes(model: Any, classes: list[type], named: dict[str, type]) -> bool:
    hints, code = _hints(model), model.__code__
    given = dict(zip(code.co_varnames[: code.co_argcount], classes, strict=False)) | named
    return all(issubclass(cls, hints.get(name, object)) for name, cls in given.items())


@cache
def _hints(model: Any) -> dict[str, tuple[Any, ...]]:
    options = {
        n: get_args(hint) if isinstance(hint, UnionType) else (hint,) for n, hint in get_type_hints(model).items()
    }
    return {
        n: tuple(object if each is Any else get_origin(each) or each for each in group) for n, group in options.items()
    }
