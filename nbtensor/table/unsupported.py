"""How the table says that a call is NumPy's to make."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any


class UnsupportedError(Exception):
    """Its arguments are the reason and, if the call computes nothing on arrays or is about to raise, `False`."""


def require_fit(signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        unknown = [f"`{name}`" for name in kwargs if name not in signature.parameters]
        raise UnsupportedError(f"it is not compiled with {', '.join(unknown) or 'these arguments'}") from None


def attempt(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Makes a call that has no effects. If it fails, the user's own call is left to fail in the same way."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise UnsupportedError(f"NumPy refuses it: {error}", False) from None
