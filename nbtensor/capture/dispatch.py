"""Finds what is to record a call: its entry in the table or, if that declines, one for the kind of its operands."""

from __future__ import annotations

from collections.abc import Mapping
from types import BuiltinMethodType, FunctionType, MethodDescriptorType
from typing import Any

import numpy as np

from nbtensor.capture.arrays.sizes import TooSmallError
from nbtensor.capture.calls import entry_for
from nbtensor.capture.calls.arguments import holds_array
from nbtensor.capture.calls.entry import ENTRIES, Entry, at_site
from nbtensor.capture.calls.labelled_arrays import labelled_entry
from nbtensor.capture.calls.mapped import run_on_mapped
from nbtensor.capture.calls.pandas_columns import involves_pandas, run_on_columns
from nbtensor.capture.calls.pandas_methods import pandas_entry
from nbtensor.capture.calls.routines.entry import Routine, next_in_turn
from nbtensor.capture.calls.selections import run_on_selections
from nbtensor.capture.calls.small import evident_size
from nbtensor.capture.declined import TOO_SMALL, Declined, UnfilledError
from nbtensor.capture.places import MaskedSite, SilentSite, Site
from nbtensor.capture.recorder import Recorder
from nbtensor.table.definition import Function
from nbtensor.table.unsupported import UnsupportedError

_NO_OPTIONS: Mapping[str, Any] = {}
_PLAIN = frozenset((np.ndarray, float, int, tuple, slice, str))
_DISPATCHER = type(np.sum)
_HANDS_OVER = frozenset(("tolist", "item", "tobytes", "tofile", "dump", "dumps", "setflags", "resize", "view"))


class Dispatcher:
    stand_in: type | None = None  # the class of any objects that take the place of the recorder's arrays

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def knows(self, function: object) -> bool:
        """Whether the function is in the table. If not, calling it is a foreign call."""
        return entry_for(unbound(function, ())[0]) is not None

    def entry_of(self, function: Function, args: tuple[Any, ...]) -> tuple[Entry | None, tuple[Any, ...]]:
        """The entry that `apply` would run, and the arguments that it would get."""
        function, args = unbound(function, args)
        return self._for_the_operands(function, args) or entry_for(function), args

    def apply(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None) -> Any:
        """The result of `function(*args, **kwargs)`, or a `Declined`."""
        recorder = self.recorder
        if recorder.may_be_idle:
            recorder.forget_if_idle()
        if (entry := self._for_the_operands(function, args) or ENTRIES.get(id(function))) is None:
            function, args = unbound(function, args)
            if (entry := entry_for(function)) is None:
                return Declined("it is not among the compiled functions", _computes(function) and holds_array(args))
        if (
            recorder.sizes.is_small(1)
            and (size := evident_size(function, args, kwargs))
            and recorder.sizes.is_small(size)
        ):
            recorder.work += size
            recorder.sizes.left += 1
            return TOO_SMALL
        try:
            try:
                return entry.run(recorder, args, kwargs or _NO_OPTIONS)
            except UnfilledError:
                if not recorder.memory.selections:
                    raise
                with at_site(recorder, MaskedSite):
                    return run_on_selections(entry, recorder, args, kwargs or _NO_OPTIONS)
            except UnsupportedError:
                if not recorder.defers_scalars and (routine := next_in_turn(entry, args, kwargs or _NO_OPTIONS)):
                    return routine.run(recorder, args, kwargs or _NO_OPTIONS)
                if np.memmap in map(type, args):
                    return run_on_mapped(entry, recorder, args, kwargs or _NO_OPTIONS, self.apply)
                if not involves_pandas(args) or isinstance(entry, Routine):
                    raise
            with at_site(recorder, Site if type(function) is np.ufunc else SilentSite):
                return run_on_columns(entry, recorder, args, kwargs or _NO_OPTIONS)
        except TooSmallError:
            return TOO_SMALL
        except UnsupportedError as error:
            return Declined(*error.args)
        except UnfilledError:
            if recorder.defers_scalars:
                return Declined("it needs an array's bytes")
            recorder.flush()
        finally:
            if not recorder.nodes and (recorder.memory.spans or recorder.memory.numbers):
                recorder.forget()
        return self.apply(function, args, kwargs)

    def unrecorded(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Function:
        """What to call in place of a function whose call was declined."""
        return function

    def invoke(self, record: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Calls one of nbtensor's own functions, which take the recorder first. NumPy could not do their work."""
        self.recorder.sizes.is_applied = False
        return record(self.recorder, *args, **kwargs)

    def _for_the_operands(self, function: Function, args: tuple[Any, ...]) -> Entry | None:
        if _PLAIN.issuperset(map(type, args)):
            return None
        labelled = labelled_entry(function, args, entry_for)
        return labelled if labelled or self.recorder.defers_scalars else pandas_entry(function, args)


def unbound(function: Any, args: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """`x.sum` and `np.add.reduce` are made anew at each use, so the table holds their classes' functions."""
    if type(function) is BuiltinMethodType and type(function.__self__) in (np.ndarray, np.memmap, np.ufunc):
        return getattr(type(function.__self__), function.__name__, function), (function.__self__, *args)
    return function, args


def _computes(function: Any) -> bool:
    """Whether it is one of NumPy's functions or methods, and does more than hand an array's data over."""
    if type(function) is MethodDescriptorType:
        return function.__objclass__ in (np.ndarray, np.ufunc) and function.__name__ not in _HANDS_OVER
    is_function = type(function) in (FunctionType, BuiltinMethodType, _DISPATCHER)
    return type(function) is np.ufunc or (is_function and str(function.__module__).partition(".")[0] == "numpy")
