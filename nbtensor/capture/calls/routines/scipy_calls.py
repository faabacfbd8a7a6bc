"""SciPy on threads. Its own routine does each piece of a large array, so the bits are SciPy's.

The methods of `rv_continuous` serve norm, t, chi2, f, gamma, beta, expon, lognorm, logistic, laplace, cauchy, uniform
and weibull_min, frozen or not. The `pdf`, `logpdf`, `cdf` and `sf` of norm are kernels instead, and are fused.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import NUMBERS, is_plain
from nbtensor.capture.calls.defined import Silent
from nbtensor.capture.calls.pandas_columns import without_labels
from nbtensor.capture.calls.routines.entry import NumpysTurnError, Routine, largest, require_filled
from nbtensor.capture.recorder import Recorder
from nbtensor.routines import THREADS
from nbtensor.routines.batches import by_element, in_bands
from nbtensor.table.definition import Function
from nbtensor.table.late import LATE, found_at
from nbtensor.table.scipy_special import NORMAL
from nbtensor.table.unsupported import UnsupportedError, attempt

FEWEST = 1 << 17

_UFUNCS = """
    gamma beta betaln binom gammainc gammaincc betainc ndtri erfinv erfcinv erfcx wofz voigt_profile stdtr chdtr chdtrc
    j0 j1 jv y0 y1 yv i0 i0e i1 iv k0 k1 kv expi exp1 ellipk ellipe entr rel_entr boxcox eval_legendre eval_hermite
"""
_DISTRIBUTIONS = "norm t chi2 f gamma beta expon lognorm logistic laplace cauchy uniform weibull_min"
_METHODS = "pdf logpdf cdf logcdf sf logsf ppf isf"
_FROZEN = "scipy.stats._distn_infrastructure:rv_continuous_frozen"
_NORMAL = {name: Silent(definition) for name, definition in NORMAL.items()}


class OfScipy(Routine):
    """A call that SciPy is left to make by itself is no fallback."""

    def __init__(self, function: Function, handle: Function, limits: str = "") -> None:
        super().__init__(function, handle, limits, how=THREADS, fewest=FEWEST)

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        try:
            return self.spread(recorder, args, kwargs)
        except UnsupportedError as error:
            raise UnsupportedError(error.args[0], False) from None

    spread = Routine.run


class OfDistribution(OfScipy):
    def spread(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        family: Any = args[0] if args else None
        operands = [*args[1:]]
        if type(family) is found_at(_FROZEN) and len(operands) == 1 and not kwargs:
            family, operands, kwargs = family.dist, [*operands, *family.args], family.kwds
        name = type(family).__name__.removesuffix("_gen")
        if name not in _DISTRIBUTIONS.split() or type(family) is not type(found_at(f"scipy.stats:{name}")):
            raise UnsupportedError("it is not compiled for this distribution")
        if recorder.defers_scalars or family.badvalue == family.badvalue:
            raise UnsupportedError("it is not compiled here")
        given, named = without_labels((*operands,), 1), {key: without_labels(item, 0) for key, item in kwargs.items()}
        if name == "norm" and self.name in _NORMAL and largest(*given, *named.values()) > 1:
            return _NORMAL[self.name].run(recorder, given, named)
        return super().spread(recorder, (family, *given), named)


def _by_element(recorder: Recorder, function: Function, operands: tuple[Any, ...]) -> Array:
    arrays = [each for each in operands if type(each) not in NUMBERS]
    if not all(type(each) is np.ndarray and each.flags.c_contiguous and each.dtype.kind in "iufc" for each in arrays):
        raise NumpysTurnError
    if any(way != "ignore" for error, way in sys.modules["scipy.special"].geterr().items() if error != "memory"):
        raise NumpysTurnError
    require_filled(recorder, *arrays)
    return attempt(by_element, function, operands)  # type: ignore[no-any-return]


def _enter_ufunc(ufunc: np.ufunc) -> None:
    def on_elements(recorder: Recorder, *operands: Any) -> Array:
        if len(operands) != ufunc.nin:
            raise NumpysTurnError
        return _by_element(recorder, ufunc, operands)

    OfScipy(ufunc, on_elements, "`out`").register()


def _enter_method(method: Function) -> None:
    def on_elements(recorder: Recorder, family: Any, *args: Any, **named: Any) -> Array:
        def on_piece(*pieces: Any) -> Any:
            options = dict(zip(named, pieces[len(args) :], strict=True))
            return getattr(family, method.__name__)(*pieces[: len(args)], **options)

        return _by_element(recorder, on_piece, (*args, *named.values()))

    OfDistribution(method, on_elements).register()


def _enter_filter(reach: Callable[..., Any], function: Function) -> None:
    """`reach` is given the call's options, and says how many rows away an element can have an effect."""
    signature = inspect.signature(function)

    def on_bands(recorder: Recorder, image: Any, /, *args: Any, **named: Any) -> Array:
        options = dict(attempt(signature.bind, image, *args, **named).arguments, input=None)
        options |= options.pop("kwargs", None) or {}
        if type(image) is not np.ndarray or image.ndim < 2 or not is_plain(options.values(), arrays=True):
            raise NumpysTurnError
        if options.keys() & {"output", "origin", "axes", "radius"} or "wrap" in str(options.get("mode")):
            raise NumpysTurnError
        require_filled(recorder, image, *(each for each in options.values() if type(each) is np.ndarray))
        rows = attempt(lambda: int(reach(**options)) + 1)
        if not 0 < 8 * rows <= len(image) // thread_limit():
            raise NumpysTurnError
        return attempt(in_bands, lambda band: function(band, *args, **named), image, rows)  # type: ignore[no-any-return]

    OfScipy(function, on_bands, "`output`; `origin`; `axes`; `radius`; wrapping round").register()


_REACHES: dict[str, Callable[..., Any]] = {
    "gaussian_filter gaussian_laplace gaussian_gradient_magnitude": lambda sigma, truncate=4, **_: (
        np.max(sigma) * truncate + 0.5
    ),
    "sobel prewitt laplace": lambda **_: 1,
    "median_filter": lambda size=1, footprint=None, **_: (np.max(size) if footprint is None else len(footprint)) // 2,
    "convolve correlate": lambda weights, **_: len(weights) // 2,
}
for _name in _UFUNCS.split():
    LATE[f"scipy.special:{_name}"] = _enter_ufunc
for _name in _METHODS.split():
    LATE[f"scipy.stats:rv_continuous.{_name}"] = LATE[f"{_FROZEN}.{_name}"] = _enter_method
for _names, _reach in _REACHES.items():
    for _name in _names.split():
        LATE[f"scipy.ndimage:{_name}"] = partial(_enter_filter, _reach)
