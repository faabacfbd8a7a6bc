"""`jit`: the capture of `%%uop`, for a function and without IPython."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, update_wrapper
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeVar, cast, overload

from nbtensor.capture import functions, sources
from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place
from nbtensor.codegen.addressing import refuse_unknown, sections
from nbtensor.codegen.program import Options
from nbtensor.errors import hide_our_frames
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.run import Run
from nbtensor.runs.session import Session
from nbtensor.runs.settings import Settings, State
from nbtensor.runs.shortcuts import Shortcuts
from nbtensor.runs.shortcuts.checks import UnrepeatableError
from nbtensor.runs.shortcuts.lengths import AnyLength, LengthWitness
from nbtensor.runs.shortcuts.small import Sizes, sizes_of
from nbtensor.runs.shortcuts.witness import Witness

__tracebackhide__ = True

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def jit(
    function: Function, /, *, device: str | None = None, strict: bool = False, schedule: str | None = None
) -> Function: ...
@overload
def jit(
    *, device: str | None = None, strict: bool = False, schedule: str | None = None
) -> Callable[[Function], Function]: ...
def jit(
    function: Any = None, /, *, device: str | None = None, strict: bool = False, schedule: str | None = None
) -> Any:
    """Runs a NumPy function as fused, compiled kernels, with the results and effects that it always had.

    `device` is a name from `nbtensor.devices()`. With `strict`, work that cannot be compiled raises `FallbackError`.
    `schedule` sets the kernels' loop transforms, as the flag `--schedule` does.
    """
    if not isinstance(device, str | None):
        raise TypeError(f"device is a name, such as 'opencl:0' or 'cpu,opencl', not {device!r}")
    if not isinstance(schedule, str | None):
        raise TypeError(f"schedule is a text of steps, such as 'split i 32; reorder j i1', not {schedule!r}")
    sections(schedule)  # text that cannot be read is refused at once
    if function is None:
        return partial(jit, device=device, strict=strict, schedule=schedule)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, device=device, strict=strict, schedule=schedule))
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}. Options go by name: jit(device=...).")
    return Jitted(function, Settings(device, strict, options=Options(schedule)))


class Jitted(Capturable):
    __name__: str
    __qualname__: str
    depends_on = "_function", "_settings.device", "_settings.strict", "_settings.options.schedule"

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        self.__name__ = self.__qualname__ = type(function).__name__
        update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings
        self._package = str(self.__module__).partition(".")[0]
        code = _code_of(function)
        self._parameters = code.co_varnames[: code.co_argcount] if code else ()
        source, line = (sources.source_of(code), code.co_firstlineno) if code else ("", 1)
        self._place = Place(source, line, None, self.__name__)
        self._shortcuts = Shortcuts()
        # Pickle finds a function by its name, which now leads to this object. A twin has a name that leads to it.
        self._twin = _renamed(function, f"{self.__qualname__}._twin") if isinstance(function, FunctionType) else None
        autoreload = sys.modules.get("IPython.extensions.autoreload")
        if autoreload and _RELOADING not in autoreload.UPDATE_RULES:
            autoreload.UPDATE_RULES.append(_RELOADING)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._run(args, kwargs)
        except BaseException as error:
            hide_our_frames(error)
            raise

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        shortcuts = self._shortcuts
        if objects := shortcuts.any_length.fit((self._function, args, kwargs)):
            with suppress(UnrepeatableError):
                return shortcuts.any_length.take(objects, self._settings)
            del objects
        if shortcuts.small.largest and shortcuts.small.is_small(self._sizes(args, kwargs)):
            State.last_run = shortcuts.small.run
            return self._function(*args, **kwargs)
        variables = partial(self._variables, args, kwargs)
        if fitting := shortcuts.find((self._function, args, kwargs)):
            try:
                launcher = partial(Launcher, self._settings, self._place.source, variables)
                result = shortcuts.take(*fitting, self._place, self._settings, launcher)
                shortcuts.misses = 0
                return result
            except UnrepeatableError:
                del fitting
        if shortcuts.any_length.wants_to_watch((self._function, args, kwargs)):
            session = Session(self._settings, self._place.source, variables, hooks=LengthWitness)
            return self._watched(session, args, kwargs, shortcuts.any_length)
        shortcuts.misses, sizes = shortcuts.misses + 1, self._sizes(args, kwargs)
        hooks = Witness if shortcuts.is_worth_watching else Hooks
        session = Session(self._settings, self._place.source, variables, hooks=hooks)
        if hooks is Witness:
            result = self._watched(session, args, kwargs)
        else:
            with session:
                result = self._enter(session.hooks, self._place, args, kwargs)()
            self._refuse_unknown_kernels(session.run)
        shortcuts.small.note(sizes, session.run)
        return result

    def _sizes(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sizes | None:
        return None if State.rules or self._settings.compiles_small_work else sizes_of(self._function, args, kwargs)

    def _watched(
        self, session: Session, args: tuple[Any, ...], kwargs: dict[str, Any], lengths: AnyLength | None = None
    ) -> Any:
        witness = cast(Witness, session.hooks)
        self._admit_own_package(witness)
        args, kwargs = witness.begin(self._function, args, kwargs, (lengths or self._shortcuts).floats_change)
        try:
            with session:
                result = self._enter(witness, self._place, args, kwargs)()
            self._refuse_unknown_kernels(session.run)
            if not session.run.fallbacks:
                with suppress(UnrepeatableError):
                    self._shortcuts.keep(shortcut := witness.shortcut(result))
                    if lengths:
                        lengths.learn(shortcut, session.run)
            return result
        finally:
            witness.end()

    def _refuse_unknown_kernels(self, run: Run) -> None:
        if (schedule := self._settings.options.schedule) is not None:
            refuse_unknown(schedule, [kernel.name for kernel in run.kernels])

    def _variables(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterable[tuple[str, object]]:
        return (*zip(self._parameters, args, strict=False), *kwargs.items())

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        """Inside another capture it fuses with the work around it, unless it has its own device or schedule."""
        if (
            self._settings.device not in (None, hooks.listener.device_name)
            or self._settings.options.schedule is not None
        ):
            return hooks.foreign(self, *args, **kwargs)
        if self._settings.strict > hooks.pending.strict:
            return partial(hooks.listener.strictly, lambda: self._enter(hooks, place, args, kwargs)())
        return self._enter(hooks, place, args, kwargs)

    @property
    def inner(self) -> Any:
        is_plain = self._settings.device in (None, "cpu") and self._settings.options.schedule is None
        return self._function if is_plain and not self._settings.strict else None

    def _enter(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        self._admit_own_package(hooks)
        return hooks.call(place, self._function, *args, **kwargs)

    def _admit_own_package(self, hooks: Hooks) -> None:
        if isinstance(self._function, FunctionType | MethodType) and self._package not in ("numpy", "scipy"):
            hooks.packages.add(self._package)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None or not isinstance(self._function, FunctionType) else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._picklable(), self._settings, self.__qualname__, sources.behind(self._function))

    def __dask_tokenize__(self) -> Any:
        from dask.base import normalize_token  # only Dask calls this

        return "nbtensor.jit", normalize_token(self._picklable()), repr(self._settings)

    def _picklable(self) -> Callable[..., Any]:
        return self._twin if self._twin is not None and _find(self._twin) is self._twin else self._function

    def __repr__(self) -> str:
        return f"<jit function {self.__qualname__}>"


# `%autoreload` gives an old function the code of the one that replaced it. This has it do the same for ours.
_RELOADING = (lambda old, new: type(old) is type(new) is Jitted, lambda old, new: old.__dict__.update(vars(new)))


def _restore(function: Callable[..., Any], settings: Settings, name: str, texts: dict[bytes, str]) -> Jitted:
    sources.adopt(texts)
    if not isinstance(function, FunctionType) or function.__qualname__ == name:
        return Jitted(function, settings)
    found = _find(function, name)
    is_the_same = isinstance(found, Jitted) and found._twin is function
    return cast(Jitted, found) if is_the_same else Jitted(_renamed(function, name), settings)


def _find(function: FunctionType, name: str | None = None) -> object:
    """What a qualified name leads to in the function's module."""
    found: object = sys.modules.get(function.__module__)
    for part in (name or function.__qualname__).split("."):
        found = getattr(found, part, None)
    return found


def _renamed(function: FunctionType, name: str) -> FunctionType:
    twin = functions.with_code(function, function.__code__)
    twin.__qualname__, twin.__module__, twin.__doc__ = name, function.__module__, function.__doc__
    return twin


def _code_of(function: Callable[..., Any]) -> CodeType | None:
    """The code that the user would call the function's own, under any decorators."""
    return getattr(inspect.unwrap(function.func if isinstance(function, partial) else function), "__code__", None)
