"""The threads of NumPy's OpenBLAS, which spin for a long while after each call, and so starve those of the pool.

Some builds can run any function on them. Work that comes between threaded products is then done by those very threads.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any, NamedTuple

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]


class Lender(NamedTuple):
    """Addresses. Both are null if there is none."""

    run: int = 0  # int run(int count, void task(char *), char *first, int step), where the caller does the first
    threads: int = 0  # of an int, which says how many there are at the moment


@cache
def lender() -> Lender:
    library = ctypes.CDLL(_multiarray_umath.__file__)  # a name is looked up in what it depends on too
    found: list[Any] = [getattr(library, name, None) for name in ("gotoblas_pthread", "blas_cpu_number")]
    return Lender(*(ctypes.cast(each, ctypes.c_void_p).value or 0 for each in found)) if all(found) else Lender()
