"""An `np.memmap` compiles as a plain array does, wherever NumPy's result for it is a plain array too.

Pending work never stands for memory that an array does not own, so a write reaches the file within its statement.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtensor.capture.calls.arguments import NUMBERS, is_plain
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import Entry, View
from nbtensor.capture.calls.indexing import is_basic
from nbtensor.capture.calls.routines.entry import Routine
from nbtensor.capture.calls.ufuncs import InPlace, Ufunc
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import Function
from nbtensor.table.unsupported import UnsupportedError, attempt

_MAPPED_AGAIN = "an operand is a memmap, and so would the result be"


def run_on_mapped(
    entry: Entry, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any], apply: Function
) -> Any:
    function, plain = entry.function, tuple(map(_plain, args))
    if isinstance(entry, View) or (function is operator.getitem and is_basic(args[1])):
        if type(args[0]) is not np.memmap or not is_plain((*args[1:], *kwargs.values())):
            raise UnsupportedError("an option is not a plain number", False)
        return attempt(function, *args, **kwargs)
    if "out" in kwargs or (isinstance(entry, Ufunc) and len(args) > entry.ufunc.nin):
        raise UnsupportedError("`out` is not compiled beside an np.memmap")
    if isinstance(entry, InPlace):
        result = entry.run(recorder, plain, kwargs)
        return args[0] if result is plain[0] else result
    if function in (operator.getitem, operator.setitem) or isinstance(entry, Ufunc):
        return apply(function, plain, kwargs)
    if not isinstance(entry, Defined) or not _gives_plain_arrays(entry, args, kwargs):
        raise UnsupportedError(_MAPPED_AGAIN, isinstance(entry, Defined | Routine))
    return entry.run(recorder, plain, kwargs)


def _plain(item: Any) -> Any:
    return item.view(np.ndarray) if type(item) is np.memmap else item


def _gives_plain_arrays(entry: Defined, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
    """NumPy is asked, on miniatures."""

    def small(item: Any) -> Any:
        if type(item) in (np.ndarray, np.memmap):
            return np.ones([min(length, 2) for length in item.shape], item.dtype).view(type(item))
        return item

    if not is_plain(map(_plain, (*args, *kwargs.values())), arrays=True):
        return False
    with np.errstate(all="ignore"):
        probe = entry.definition.probe or entry.function
        answer = attempt(probe, *map(small, args), **{name: small(item) for name, item in kwargs.items()})
    return type(answer) is np.ndarray or type(answer) in NUMBERS
