"""The ways to call a ufunc: as an operator, in place, and with its `out` by position or in a tuple."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbtensor.capture.calls.arguments import NUMBERS, SEQUENCES, exponent
from nbtensor.capture.calls.defined import Defined, Silent
from nbtensor.capture.calls.entry import ENTRIES, Entry, at_site, without_arrays
from nbtensor.capture.places import Site, site_of
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import Function
from nbtensor.table.ufuncs import OPERATORS, POWERS, UfuncDefinition, is_complex_square
from nbtensor.table.unsupported import UnsupportedError

_SPELT = frozenset((*POWERS, np.square))
_PRODUCTS = _SPELT | {np.multiply}
_FOR_EXPONENTS = {(int, 2): "square", (int, -1): "reciprocal", (float, 0.5): "sqrt"}  # what `**` calls in their place


class Ufunc(Defined):
    def __init__(self, definition: UfuncDefinition) -> None:
        super().__init__(definition)
        self.ufunc = definition.ufunc
        self.is_plain_binary = self.ufunc.nin == 2 and self.ufunc not in _SPELT
        if self.ufunc in POWERS:
            self.positional[1] = exponent

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if len(args) == 2 and not kwargs and self.is_plain_binary and _are_real(*args):  # most calls, so it is quick
            return Defined.run(self, recorder, args, kwargs)
        is_foreign_operator = self.function is not self.ufunc and np.ndarray not in map(type, args)
        if is_foreign_operator and any(type(arg) in SEQUENCES for arg in args):
            raise UnsupportedError("a list's operators are not NumPy's", False)
        if len(args) != (count := self.ufunc.nin):
            if len(args) != self.ufunc.nargs or self.function is not self.ufunc or "out" in kwargs:
                raise UnsupportedError("it is not compiled with these arguments", type(args and args[0]) is np.ndarray)
            args, kwargs = args[:count], {**kwargs, "out": args[count:]}
        if kwargs and type(out := kwargs.get("out")) is tuple:
            if len(out) != 1:
                return self._into_both(recorder, args, **kwargs)
            kwargs = {**kwargs, "out": out[0]}
        may_decline = self.ufunc in _PRODUCTS and not (recorder.strict or recorder.defers_scalars)
        if may_decline and any(map(_is_reversed_complex64, (*args, kwargs.get("out")))):
            raise UnsupportedError("NumPy rounds a product otherwise if a complex64 array runs backwards")
        return _by_its_name(self, Defined.run, recorder, args, kwargs)

    def _into_both(self, recorder: Recorder, args: tuple[Any, ...], out: tuple[Any, ...], **others: Any) -> Any:
        def form(array: Any) -> Any:
            is_whole = type(array) is np.ndarray and array.flags.owndata and array.flags.writeable
            return is_whole and (array.shape, array.dtype)

        results: Any = Defined.run(self, recorder, args, others) if len(out) == self.ufunc.nout else [None]
        if [*map(form, results)] != [*map(form, out)] or not all(map(form, out)) or out[0] is out[1]:
            raise UnsupportedError("`out` is compiled for whole arrays of the results' shapes and dtypes")
        for target, result in zip(out, results, strict=True):
            recorder.write(target, recorder.value_of(result))
        return out


class SilentUfunc(Silent, Ufunc):
    """One of SciPy's."""


class InPlace(Entry):
    """`a += b`: the ufunc with `a` as its `out`, or the plain operator if `a` is a number."""

    def __init__(self, function: Function, plain: Function, ufunc: np.ufunc) -> None:
        super().__init__(function, __name__)
        self.plain, self.ufunc = plain, ufunc

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if type(args[0]) is np.ndarray:
            if self.ufunc is np.power and is_complex_square(args[0].dtype, args[1]):
                return ENTRIES[id(np.square)].run(recorder, args[:1], {"out": args[0]})
            entry = ENTRIES[id(self.ufunc)]
            return _by_its_name(self, lambda _, *call: entry.run(*call), recorder, args, {"out": args[0]})
        if type(args[0]) in NUMBERS:
            return ENTRIES[id(self.plain)].run(recorder, args, kwargs)
        if type(args[0]) in (list, tuple, str):
            raise UnsupportedError("the target is not an array", False)
        return without_arrays(recorder, self.function, args, kwargs)


def _are_real(first: Any, second: Any) -> bool:
    """Whether they are real arrays, or one and a number of Python's."""
    if type(first) is not np.ndarray:
        first, second = second, first
    if type(first) is not np.ndarray or first.dtype.kind == "c":
        return False
    return second.dtype.kind != "c" if type(second) is np.ndarray else type(second) in (float, int)


def _is_reversed_complex64(operand: Any) -> bool:
    return type(operand) is np.ndarray and operand.dtype == np.complex64 and min(operand.strides, default=0) < 0


def _by_its_name(
    entry: Ufunc | InPlace, run: Function, recorder: Recorder, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Any:
    """Powers and complex arithmetic are spelt with other operations, which a warning must not name."""
    name, is_spelt = entry.ufunc.__name__, entry.ufunc in _SPELT
    is_spelt = is_spelt or any(type(arg) is np.ndarray and arg.dtype.kind == "c" for arg in args)
    if not is_spelt or type(recorder.place) is not Site or recorder.defers_scalars:
        return run(entry, recorder, args, kwargs)
    if name == "power" and entry.function is not np.power and type(args[1]) in (int, float):
        name = _FOR_EXPONENTS.get((type(args[1]), args[1]), name)
    with at_site(recorder, site_of(name)):
        return run(entry, recorder, args, kwargs)


for _name, _ufunc in OPERATORS.items():
    if _in_place := getattr(operator, f"i{_name.rstrip('_')}", None):
        InPlace(_in_place, getattr(operator, _name), _ufunc).register()
