"""Python functions that write native ones, each once, however often it is called."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, cast

from nbtensor.ir import UOp
from nbtensor.loops import code

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Packable:
    """Made of expressions, and equal to all that differ from it only in those."""

    def packed(self) -> list[UOp]:
        raise NotImplementedError

    def unpacked(self, parts: Iterator[UOp]) -> Packable:
        raise NotImplementedError


class Routine(Generic[Arguments, Result]):
    """A native function, written once for each set of types that it is called with. Other arguments are fixed in it."""

    def __init__(self, write: Callable[Arguments, Result], use: str, gives: Callable[..., object] | None) -> None:
        """`gives` says what its result is like. Then it is written last, and only if the module is not stale."""
        self.write, self.use, self.gives = cast(Callable[..., Result], write), use, gives
        update_wrapper(self, write)

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        routines, key = code.module().routines, self.key(args)
        if key not in routines:
            name = self.new_name()
            routines[key] = name, self.gives(*args) if self.gives else self.define(name, args)
            if self.gives:
                code.module().postponed.append(lambda: self.define(name, args))
        name, result = routines[key]
        parts = code.call_own((part.dtype for part in _packed(result)), name, *_packed(args))
        return cast(Result, _unpacked(result, iter(parts)))

    def address(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> UOp:
        """It is written last, so it may mention itself, and rest on all that the module has learnt by then."""
        made, key = code.module(), (self.key(args), "address")
        if key not in made.routines:
            name = self.new_name()
            made.routines[key] = name, None
            made.pointed_to.append(name)
            made.postponed.append(lambda: self.define(name, args))
        return code.symbol(made.routines[key][0])

    def key(self, args: Sequence[object]) -> Hashable:
        return self, _typed(tuple(args))

    def new_name(self) -> str:
        return f"{self.write.__name__.strip('_')}.{next(code.module().serials)}"

    def define(self, name: str, args: tuple[object, ...]) -> Result:
        parameters = [code.fresh(part.dtype) for part in _packed(args)]
        with code.function(name, parameters, self.use) as results:
            result = self.write(*_unpacked(args, iter(parameters)))
            results += _packed(result)
        return result


def routine(
    use: str, gives: Callable[..., object] | None = None
) -> Callable[[Callable[Arguments, Result]], Routine[Arguments, Result]]:
    return lambda write: Routine(write, use, gives)


def a_word(*_: object) -> UOp:
    return code.NULL


def nothing(*_: object) -> None:
    pass


def _typed(item: Any) -> Any:
    return (
        tuple(map(_typed, item)) if type(item) is tuple else item.dtype if isinstance(item, UOp) else (type(item), item)
    )


def _packed(item: object) -> list[UOp]:
    if type(item) is tuple:
        return [part for each in item for part in _packed(each)]
    return [item] if isinstance(item, UOp) else item.packed() if isinstance(item, Packable) else []


def _unpacked(like: Any, parts: Iterator[UOp]) -> Any:
    if type(like) is tuple:
        return tuple(_unpacked(each, parts) for each in like)
    return next(parts) if isinstance(like, UOp) else like.unpacked(parts) if isinstance(like, Packable) else like
