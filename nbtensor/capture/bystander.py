"""Hooks that record nothing. Code runs under them as it would unrewritten, but its loops can still be compiled."""

from __future__ import annotations

import ast
import dis
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import repeat
from types import CodeType, FunctionType, MethodType
from typing import Any

from nbtensor.capture import functions
from nbtensor.capture.hooks import Hooks
from nbtensor.capture.loops.written import HandBack, Written
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place
from nbtensor.capture.syntax import nested_code

__tracebackhide__ = True

_LOOKS_FOR_LOOPS = 3  # calls deep


class Bystander(Hooks):
    def operate(self, place: Place, function: Callable[..., Any], *operands: Any) -> Action:
        return partial(function, *operands)

    def attribute(self, place: Place, holder: Any, name: str) -> Action:
        return partial(getattr, holder, name)

    def store(self, place: Place, value: Any, setter: Callable[..., Any], holder: Any, key: Any) -> Action:
        return partial(setter, holder, key, value)

    def call(self, place: Place, function: Any, /, *args: Any, **kwargs: Any) -> Action:
        if type(function) is MethodType and type(function.__func__) is FunctionType:
            function, args = function.__func__, (function.__self__, *args)
        if type(function) is FunctionType and self.is_users(function):
            if functions.is_recursive(function.__code__):
                return partial(self.loops.compiler.call, self.pending.site(place), function, args, kwargs)
            if self.leads_to_loop(function, _LOOKS_FOR_LOOPS) and not isinstance(
                twin := functions.entered(function), str
            ):
                function = twin
        return self.foreign(function, *args, **kwargs)

    def leads_to_loop(self, function: FunctionType, depth: int) -> bool:
        called = (function.__globals__.get(name) for name in function.__code__.co_names if depth)
        return _has_loop(function.__code__) or any(
            type(each) is FunctionType and self.is_users(each) and self.leads_to_loop(each, depth - 1)
            for each in called
        )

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


@lru_cache(maxsize=1024)
def _has_loop(code: CodeType) -> bool:
    return any(
        functions.is_recursive(inner) or any("BACKWARD" in each.opname for each in dis.get_instructions(inner))
        for inner in nested_code(code)
    )
