"""Replays a routine on private arguments, as ours and as NumPy's own function."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.harmless import ATOMS
from nbtensor.capture.syntax import unheard
from nbtensor.runs.measuring.sketches import Sketch
from nbtensor.runs.session import Session, outside
from nbtensor.runs.settings import Settings

SAMPLED = 512  # elements of each large array
SMALL_BYTES = 16 * 1024


class Call(NamedTuple):
    """The first call of a routine from one place."""

    key: Hashable
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    is_sketched: bool = False

    def mapped(self, change: Callable[[Any], Any]) -> Call:
        def changed(arg: Any) -> Any:
            return type(arg)(map(changed, arg)) if type(arg) in (list, tuple) and len(arg) <= 16 else change(arg)

        return self._replace(
            args=changed(self.args), kwargs={name: changed(each) for name, each in self.kwargs.items()}
        )

    def copied(self) -> Call:
        return self.mapped(_copy_of)

    def sketched(self) -> Call:
        def sketch(arg: Any) -> Any:
            is_large = type(arg) is np.ndarray and arg.nbytes > SMALL_BYTES and not arg.dtype.hasobject
            return Sketch.of(arg, SAMPLED) if is_large else _copy_of(arg)

        return self.mapped(sketch)._replace(is_sketched=True)

    def with_stand_ins(self) -> Call:
        seeds = count()
        return self.mapped(lambda arg: arg.spread(next(seeds)) if type(arg) is Sketch else arg)

    def works(self) -> bool:
        """A stand-in may not suit the function. This also compiles whatever it needs."""
        with suppress(Exception):
            return self.in_numpy() + self.natively() > 0
        return False

    def in_numpy(self) -> float:
        _, function, args, kwargs, _ = self.copied()
        with np.errstate(all="ignore"), unheard():
            began = perf_counter()
            function(*args, **kwargs)
            return perf_counter() - began

    def natively(self) -> float:
        """Without its kernels, which are among the run's graphs."""
        _, function, args, kwargs, _ = self.copied()
        session = Session(Settings("cpu"), "")
        session.launcher.is_last_run = False
        with unheard(), session:
            result = session.hooks.record(outside("a replay"), function, args, dict(kwargs))()
        del result
        return sum(session.run._ledger.native.values())


def _copy_of(arg: Any) -> Any:
    """It raises TypeError for anything that could lead back to the user's objects."""
    if type(arg) is np.ndarray and not arg.dtype.hasobject:
        return arg.copy("K")
    if type(arg) is np.random.Generator:
        return np.random.Generator(copy.copy(arg.bit_generator))
    if type(arg) in (list, tuple) and len(arg) < SMALL_BYTES and ATOMS.issuperset(map(type, arg)):
        return arg[:]
    if type(arg) in ATOMS or issubclass(type(arg), slice | type | np.dtype | np.ufunc):
        return arg
    raise TypeError
