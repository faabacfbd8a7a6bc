"""Objects that native code never looks into: those that it is compiled for, and those that it only passes on."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType
from typing import Any, Self

import numpy as np

from nbtensor.capture import sources
from nbtensor.ir import UOp
from nbtensor.loops import caches, code, cpython
from nbtensor.loops.code import WORD, Word
from nbtensor.loops.cpython import held
from nbtensor.loops.values.base import Parts, Read, Require, Sizes, Value, part

MATCHER = Word("matcher")  # takes an index and an object, and says whether that can be the counterpart


@dataclass(frozen=True)
class Known(Value):
    """One object, such as a function. If a cell defines it anew, its counterpart takes its place on entry."""

    thing: Any = field(compare=False)
    identity: int
    has_parts = False

    @property
    def cls(self) -> type:
        return type(self.thing)

    def __str__(self) -> str:
        return "None" if self.thing is None else str(getattr(self.thing, "__name__", self.cls.__name__))

    def boxed(self) -> UOp:
        return cpython.increfed(held(self.thing))

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(is_counterpart(pointer, self.thing))
        return self

    def example(self, sizes: Sizes) -> Any:
        return self.thing

    @property
    def is_inert(self) -> bool:
        return not callable(self.thing) or (isinstance(self.thing, type | np.ufunc) and not is_users(self.thing))


def known(thing: object) -> Known:
    return Known(thing, id(thing))


class _Unset:
    """Stands for no value, in a variable or an attribute."""


NONE, UNSET = known(None), known(_Unset())


def is_users(thing: object) -> bool:
    if isinstance(thing, type):
        return sources.is_users_class(thing)
    thing = caches.function_in(thing) or thing
    return type(thing) is FunctionType and not sources.is_installed(thing)


def is_counterpart(pointer: UOp, thing: object) -> UOp:
    if is_users(thing):
        with code.when(pointer.ne(held(thing))):
            index = cpython.new_int(cpython.index_of(thing))
            cpython.decref(cpython.call_python(MATCHER.get(), index, pointer), index)
    return pointer.eq(held(thing))


def is_numerical_object(cls: type) -> bool:
    """Whether it is one of SciPy's or NumPy's that hold only numbers, and so can run no code of the user's."""
    name = f"{cls.__module__}.{cls.__name__}"
    return name.startswith(_NUMERICAL) and not name.startswith(_CALLING_BACK) and not is_users(cls)


def _holds_no_code(thing: object) -> bool:
    """A frozen distribution may be of the user's own class, and an interpolator may have the user's kernel."""
    return not any(
        is_users(type(each)) or is_users(getattr(each, "__func__", each)) or isinstance(each, partial)
        for name, each in getattr(thing, "__dict__", {}).items()
        if callable(each) and not name.startswith("_parse_args")  # which SciPy makes with `exec`
    )


def passes(test: Callable[[Any], bool], pointer: UOp) -> UOp:
    """Asks Python. An error counts as no."""
    with code.when((answer := cpython.call_python(test, pointer)).eq(0)):
        cpython.clear_error()
    with code.when(answer.ne(0)):
        cpython.decref(answer)
    return answer.eq(held(True))


EXAMPLES: dict[type, object] = {}  # of those, as a trial of some function has made them
_NUMERICAL = (
    *("scipy.interpolate.", "scipy.spatial.", "scipy.stats.", "scipy.sparse._", "numpy.polynomial.", "numpy.poly1d"),
    *("scipy.sparse.linalg._dsolve.", "builtins.SuperLU"),
)
_CALLING_BACK = ("scipy.stats._unuran.", "scipy.stats._sampling.", "scipy.stats._distribution_infrastructure.")
_GRIDS = tuple(map(type, (np.mgrid, np.ogrid, np.r_, np.c_)))


@dataclass(frozen=True)
class Opaque(Value):
    of: type
    pointer: UOp = part()
    is_last_resort = True

    @property
    def family(self) -> Hashable:
        return type(self), self.of

    @property
    def cls(self) -> type:
        return self.of

    def parts(self) -> Parts:
        return [(("object",), self.pointer)]

    def built(self, read: Read) -> Self:
        return replace(self, pointer=read(("object",), WORD))

    def boxed(self) -> UOp:
        return cpython.increfed(self.pointer)

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(is_counterpart(cpython.TYPE[pointer], self.of))
        if is_numerical_object(self.of):
            require(passes(_holds_no_code, pointer))
        cpython.keep(pointer, code.word(1 << 16 if self.of is np.ndarray or is_numerical_object(self.of) else 0))
        return replace(self, pointer=pointer)

    def example(self, sizes: Sizes) -> Any:
        if self.of in _GRIDS:
            return self.of()
        if self.of.__module__.startswith("scipy.sparse._"):
            return self.of(np.eye(sizes.length) + 1)
        if self.of in EXAMPLES:
            return EXAMPLES[self.of]
        return self.of(1) if issubclass(self.of, np.number) else super().example(sizes)

    @property
    def is_inert(self) -> bool:
        is_plain = issubclass(self.of, np.number | np.str_ | np.dtype | frozenset)
        return is_plain or self.of in _GRIDS or is_numerical_object(self.of)
