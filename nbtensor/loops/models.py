"""Library functions, restated in Python that the loop compiler can take, with the same arithmetic in the same order.

They never run as Python. If one exits, the real function is called, so each may check whatever it likes with `assert`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Model = TypeVar("Model", bound=Callable[..., Any])

MODELS: dict[object, list[Any]] = {}


def models(*functions: object) -> Callable[[Model], Model]:
    """With none, it is a part of other models, and stands for itself."""

    def enter(model: Model) -> Model:
        for function in functions or (model,):
            MODELS.setdefault(function, []).append(model)
        return model

    return enter


@models(sorted)
def _sorted_by(items: Any, /, *, key: Any, reverse: Any = False) -> Any:
    copy = list(items)
    order = [(key(item), -index if reverse else index) for index, item in enumerate(copy)]
    order.sort()
    if reverse:
        order.reverse()
    return [copy[abs(index)] for _, index in order]
