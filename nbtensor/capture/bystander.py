"""Hooks that record nothing. Code runs under them as it would unrewritten, but its loops can still be compiled."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from types import FunctionType, MethodType
from typing import Any

from nbtensor.capture import functions, harmless
from nbtensor.capture.arrays import temporaries
from nbtensor.capture.hooks import Hooks
from nbtensor.capture.loops.written import HandBack, Written
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place

__tracebackhide__ = True


class Bystander(Hooks):
    def operate(self, place: Place, function: Callable[..., Any], *operands: Any) -> Action:
        return partial(function, *(temporaries.as_multiplied(operands) if function is operator.mul else operands))

    def attribute(self, place: Place, holder: Any, name: str) -> Action:
        return partial(getattr, holder, name)

    def store(self, place: Place, value: Any, setter: Callable[..., Any], holder: Any, key: Any) -> Action:
        return partial(setter, holder, key, value)

    def call(self, place: Place, function: Any, /, *args: Any, **kwargs: Any) -> Action:
        method = harmless.class_attribute(type(function), "__call__")
        if type(function) is MethodType and type(function.__func__) is FunctionType:
            function, args = function.__func__, (function.__self__, *args)
        elif type(method) is FunctionType and self.is_users(method):
            function, args = method, (function, *args)
        if type(function) is FunctionType and self.is_users(function):
            if functions.is_recursive(function.__code__):
                return partial(self.loops.compiler.call, self.pending.site(place), function, args, kwargs)
            owner = type(args[0]) if args else object
            if self.leads_to_loop(function, owner) and not isinstance(twin := functions.entered(function), str):
                function = twin
        return self.for_inner_loops(place, function, args, kwargs) or self.foreign(function, *args, **kwargs)

    def items_to_record(self, loop: Written, scope: FunctionType, iterable: Any) -> Iterator[Any]:
        takeover = self.loops.compiler.begin(
            loop, scope, repeat(()) if isinstance(loop.node, ast.While) else iter(iterable)
        )
        self.loops.remaining = takeover.rest(HandBack(self.pending.site(loop.place)))
        return iter(())

    def keep(self, value: object) -> None:
        pass

    def release(self) -> None:
        pass

    def leave(self) -> None:
        pass

    def settled(self, value: Any, is_local: bool) -> Any:
        return value

    def read(self, value: Any) -> Any:
        return value

    def unpacked(self, value: Any, depth: int = 1) -> Any:
        return value
