"""NumPy's operators write their result over a large temporary. To do so they may exchange the factors of a product.

That changes the last bit of a complex one. An operand that a hook holds is no temporary to NumPy, so it is done here.
"""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

import numpy as np

REUSED_FROM = 1 << 18  # bytes


@cache
def are_reused() -> bool:
    """NumPy must be able to walk the C stack for that, which on Windows it cannot."""
    addresses = []

    def noted(array: Any) -> Any:
        addresses.append(array.ctypes.data)
        return array

    noted(noted(np.zeros(REUSED_FROM, np.uint8)) + np.uint8(1))
    return bool(addresses[0] == addresses[1])


def as_multiplied(factors: tuple[Any, ...]) -> tuple[Any, ...]:
    """In NumPy's order. A temporary is one that only this tuple holds."""
    is_complex = type(factors[1]) is np.ndarray and factors[1].dtype.kind == "c"
    is_exchanged = is_complex and _can_take_result(factors, 1) and not _can_take_result(factors, 0) and are_reused()
    return factors[::-1] if is_exchanged else factors


def _can_take_result(factors: tuple[Any, ...], at: int) -> bool:
    if sys.getrefcount(factors[at]) > 2:  # the tuple's reference, and the argument
        return False
    array, other = factors[at], factors[1 - at]
    if type(array) is not np.ndarray or type(other) not in (np.ndarray, bool, int, float, complex):
        return False
    is_free = array.nbytes >= REUSED_FROM and array.flags.owndata and array.flags.writeable
    return is_free and np.shape(other) in ((), array.shape) and np.can_cast(np.asarray(other).dtype, array.dtype)
