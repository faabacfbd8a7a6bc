"""How nbtensor's own functions on arrays fuse inside a capture, and run at once outside one."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place
from nbtensor.capture.recorder import Recorder
from nbtensor.capture.syntax import this_thread
from nbtensor.capture.tally import OPERATION_COST
from nbtensor.runs.session import Session, outside
from nbtensor.runs.settings import Settings

__tracebackhide__ = True

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Fusing(Capturable, Generic[Parameters, Result]):
    """A function whose first parameter, the recorder, is supplied for the caller.

    Its arguments may be unfilled, so it must flush the recorder before it reads their values.
    """

    __name__: str

    def __init__(self, record: Callable[Concatenate[Recorder, Parameters], Result]) -> None:
        update_wrapper(self, record)
        self.record, signature = record, inspect.signature(record)
        self.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if (hooks := this_thread.hooks) is not None and hooks.pending.recorder.defers_scalars:  # under `grad`
            return hooks.flushed(self.join(hooks, hooks.pending.recorder.place.place, args, kwargs)())  # type: ignore[no-any-return]
        with Session(Settings(), source="") as session:
            result: Result = self.join(session.hooks, outside(self.__name__), args, kwargs)()
            return result

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        hooks.pending.cost += OPERATION_COST
        return [hooks.pending.with_recorder(place, hooks.pending.dispatcher.invoke, self.record, args, kwargs)].pop

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<function {self.__module__}.{self.__name__}>"


fusing = Fusing
