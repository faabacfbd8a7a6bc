"""Whether a floating-point fault would do more than warn. If so it must happen at its own line, in NumPy."""

from __future__ import annotations

import warnings

import numpy as np

from nbtensor.table.unsupported import UnsupportedError

_DEFERRABLE = frozenset(("ignore", "warn"))


def is_deferrable() -> bool:
    try:
        require_deferrable()
    except UnsupportedError:
        return False
    return True


def require_deferrable() -> None:
    handling = dict(np.geterr())
    if handling.pop("under") != "ignore" or not _DEFERRABLE.issuperset(handling.values()):
        raise UnsupportedError("np.errstate asks to hear of floating-point faults at once")
    for action, message, category, module, line in warnings.filters:
        if action == "error" and issubclass(RuntimeWarning, category) and "warn" in handling.values():
            raise UnsupportedError("a warning filter turns floating-point warnings into errors")
        if not (message or module or line) and issubclass(RuntimeWarning, category):
            return


def filter_action() -> str:
    """What the filters do with a RuntimeWarning. It is "ignore" only if they drop every one."""
    for action, message, category, module, line in warnings.filters:
        if issubclass(RuntimeWarning, category) and (action != "ignore" or not (message or module or line)):
            return action
    return "default"
