"""An array `**` a number. For some exponents NumPy calls another ufunc, with its own rounding and its own warnings."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from nbtensor.loops.code import DOUBLE, all_of
from nbtensor.loops.operations.arrays import composing, filling
from nbtensor.loops.operations.arrays.elementwise import applied
from nbtensor.loops.scope import UnsupportedError, require
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import Number

_SPECIAL = (2, 0.5, -1, 1, 0)


def raised(base: Array | Formula, exponent: Number) -> Formula:
    if exponent.cls is np.bool:  # of which some versions warn
        raise UnsupportedError("this power")
    cuts, refused = _short_cuts(base.dtype, exponent.cls)
    if (literal := exponent.literal) in refused:
        raise UnsupportedError("this power")
    if literal == 2 and np.result_type(base.dtype, exponent.cls(2)) == base.dtype and base.dtype.kind != "c":
        return applied(np.square, [base])  # `power` has the same bits, and Python gives any warning
    if literal is not None:
        return applied(cuts[literal], [base]) if literal in cuts else applied(np.power, [base, exponent])
    value = exponent.value.cast(DOUBLE)
    require(all_of(*map(value.ne, refused)))
    base = filling.in_memory(base) if cuts else base
    work = applied(np.power, [base, exponent])
    for special, ufunc in cuts.items():
        work = composing.one_of(value.eq(special), applied(ufunc, [base]), work)
    return work


class _Witness(np.ndarray[Any, Any]):
    def __array_ufunc__(self, ufunc: Any, *_: Any, **__: Any) -> Any:
        return ufunc


@cache
def _short_cuts(dtype: np.dtype[Any], cls: type) -> tuple[dict[Any, Any], list[Any]]:
    """Those of this version of NumPy that matter: the ufuncs by exponent, and the exponents that change the dtype."""
    cuts, refused, ones = {}, [], np.ones(2, dtype)
    witness: Any = ones.view(_Witness)
    for special in _SPECIAL:
        exponent = cls(np.array(special).astype(cls))
        if exponent != special or (ufunc := witness**exponent) is np.power:
            continue
        if (ones**exponent).dtype != np.power(ones, exponent).dtype:
            refused.append(special)
        elif special != 0 and dtype.kind in "fc":  # else `power` gives the same, with no warning
            cuts[special] = ufunc
    return cuts, refused
