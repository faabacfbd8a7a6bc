"""`functools.partial`. One from Python is taken apart on entry, and one that the loop makes is made only at an exit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.exposed import PARTIAL, Exposed
from nbtensor.loops.values.keywords import Keywords
from nbtensor.loops.values.known import Known
from nbtensor.loops.values.tuples import Lambda, Made, is_used_up_by_reading, lambdas_in


def given_some(function: Callable[..., Any], keywords: dict[str, Any], *args: Any) -> partial[Any]:
    return partial(function, *args, **keywords)


@does(partial)
def _new(callee: Known | Lambda, /, *args: Value, **keywords: Value) -> Value:
    made = Made((callee, Keywords(tuple(keywords.values()), tuple(keywords)), *args), given_some)
    cannot_last = is_used_up_by_reading(made) or any(each.is_brief for each in lambdas_in(made))
    if cannot_last or (isinstance(callee, Known) and not callable(callee.thing)):
        raise UnsupportedError("this partial function")
    return made


def parts_of(value: Value) -> tuple[Value, tuple[Value, ...], dict[str, Value]] | None:
    """The function and its arguments."""
    match value:
        case Made((function, Keywords() as keywords, *args)) if value.maker is given_some:
            return function, tuple(args), keywords.by_name
        case Exposed((_, function, *given), outline) if outline.sort == PARTIAL:
            count = len(given) - len(outline.names)
            return function, tuple(given[:count]), dict(zip(outline.names, given[count:], strict=True))
    return None
