"""Calls on traced arrays: each is recorded on the tape, or made on their values if no gradient is lost by that."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array, owner_of
from nbtensor.capture.calls.entry import Entry
from nbtensor.capture.calls.pandas_columns import involves_pandas, without_labels
from nbtensor.capture.declined import Declined
from nbtensor.capture.dispatch import Dispatcher, unbound
from nbtensor.gradients.columns import Column
from nbtensor.gradients.library import call_of
from nbtensor.gradients.refusals import loses_gradient, lost_gradient
from nbtensor.gradients.tape import Tape
from nbtensor.gradients.traced import FORWARDED, Function, Traced, exported
from nbtensor.gradients.trees import leaves
from nbtensor.table.ufuncs import OPERATORS
from nbtensor.table.unsupported import UnsupportedError

_HANDLES = ("flat", "data", "ctypes")  # attributes that reach an array's memory
_COMPILED = (BuiltinFunctionType, type(np.random.Generator.shuffle))

# `total += x` gives a number a new value, and leaves the old one to its other names.
_REBINDING = {
    id(in_place): getattr(operator, name)
    for name in OPERATORS
    if (in_place := getattr(operator, f"i{name.rstrip('_')}", None))
}


class TapeDispatcher(Dispatcher):
    stand_in = Traced
    recorder: Tape

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape)
        tape.call_while_open = self.call

    def apply(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None = None) -> Any:
        if function is getattr and type(args[0]) is Traced and id(getattr(Traced, str(args[1]), None)) in FORWARDED:
            return getattr(*args)  # a method of the array itself would reach its memory
        if (translate := FORWARDED.get(id(function))) is not None:
            function, args = translate(*args)
        seen: list[Array] = []
        result = self._recorded(function, args, kwargs or {}, seen)
        # The call as it was written comes back by way of `call`, if it needs the values of traced arrays at all.
        return result._replace(is_fallback=False) if seen and type(result) is Declined else result

    def entry_of(self, function: Function, args: tuple[Any, ...]) -> tuple[Entry | None, tuple[Any, ...]]:
        if (translate := FORWARDED.get(id(function))) is not None:
            function, args = translate(*args)
        if (own := call_of(*unbound(function, args), {})) is None:
            return super().entry_of(function, args)
        given = (item for arg in args for item in (arg, *(arg if type(arg) is tuple else ())))
        is_evident = not own.kwargs and set(map(id, own.args)) <= set(map(id, given))  # and not found inside an object
        return own.entry if is_evident else None, own.args

    def unrecorded(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Function:
        """Some functions are given the values themselves, and not stand-ins.

        NumPy's random ones write to arguments, and take a stand-in for a list, whose rows are no views. SciPy's would
        stop at a stand-in before they raised their own error, such as that for a matrix that is not positive definite.
        """
        is_random = type(function) in _COMPILED and str(function.__module__).startswith("numpy.random")
        if (is_random or call_of(function, args, kwargs)) and Traced in map(type, leaves((args, kwargs))):
            return lambda *args, **kwargs: self.call(function, args, kwargs)
        return function

    def invoke(self, record: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        def bare(item: Any) -> Any:
            return self.recorder.unwrapped(item) if type(item) is Traced else item

        named = {name: bare(item) for name, item in kwargs.items()}
        return self.recorder.wrapped(record(self.recorder, *map(bare, args), **named), args)

    def call(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """An operation that a traced array was asked for, by code that may change any real array next."""
        seen: list[Array] = []
        result = self._recorded(function, args, kwargs, seen)
        self.recorder.flush()
        if type(result) is Declined:
            result = self._in_numpy(function, args, kwargs, seen, result)
        return result

    def _recorded(self, function: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any], seen: list[Array]) -> Any:
        if args and type(args[0]) is Column and id(function) in _REBINDING:
            if type(result := self._recorded(_REBINDING[id(function)], args, kwargs, seen)) is not Column:
                return Declined("it is not compiled for this column")
            args[0].values = result.values
            return args[0]
        if own := call_of(*unbound(function, args), kwargs):
            args, kwargs = own.args, own.kwargs
        bare, named = self.recorder.unwrapped(args, seen), kwargs and self.recorder.unwrapped(kwargs, seen)
        if own and seen:
            result = self._run(own.entry, bare, named)
        elif own or (not seen and involves_pandas(bare)):
            return Declined("no gradient passes through it", False)
        else:
            if seen and args and type(args[0]) is Traced and not seen[0].ndim:
                function = _REBINDING.get(id(function), function)
            result = super().apply(function, bare, named)
        return self.recorder.wrapped(result, (*bare, *named.values()))

    def _run(self, entry: Entry, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        try:
            return entry.run(
                self.recorder, without_labels(args), {name: without_labels(item) for name, item in kwargs.items()}
            )
        except UnsupportedError as error:
            return Declined(*error.args)
        except np.linalg.LinAlgError as error:  # the library is left to raise it, from the user's own call
            return Declined(str(error), False)

    def _in_numpy(
        self,
        function: Function,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        seen: list[Array],
        declined: Declined,
    ) -> Any:
        """Makes the call on the arrays' values. That is an error if a gradient would have had to pass through it."""
        owners = {id(owner): owner for owner in map(owner_of, seen)}.values()
        blocks = [(block, owner) for owner in owners if (block := self.recorder.memory.block_of(owner)) is not None]
        fixed = [(block, owner) for block, owner in blocks if not self.recorder.carries_gradient(block.value)]
        stale = [(block, owner) for block, owner in blocks if not block.is_current]
        for (_, owner), filled in zip(stale, self.recorder.computed(*(block.value for block, _ in stale)), strict=True):
            owner[...] = filled
        result = self.recorder.plainly(function, args, kwargs)
        if len(fixed) < len(blocks) and loses_gradient(result):
            raise lost_gradient(function, declined.reason)
        for block, owner in fixed:  # the call may have written to them
            block.value, block.is_current = self.recorder.value_of(owner.copy("K")), True
            if function is getattr and args[1] in _HANDLES:  # writes may come at any time, so it becomes a plain input
                del self.recorder.memory.blocks[id(owner)]
        if declined.is_fallback and function is not exported and type(result) is not str:
            self.recorder.fall_back(self.recorder.site, declined.reason)
        return self.recorder.wrapped(result, (*args, *kwargs.values()))
