"""One capture, from start to finish: joins the hooks, a launcher and Dask."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import replace
from types import TracebackType
from typing import Any

from nbtensor.backends.cpu.device import CpuDevice
from nbtensor.capture.declined import Declined
from nbtensor.capture.hooks import Hooks
from nbtensor.capture.places import Place
from nbtensor.capture.syntax import this_thread
from nbtensor.errors import hide_our_frames
from nbtensor.runs.launcher import Launcher, Variables
from nbtensor.runs.repeats import Repeats
from nbtensor.runs.settings import Settings

__tracebackhide__ = True


class Session:
    """While it is open, rewritten code on this thread records into it. On closing, it fills what is pending."""

    def __init__(
        self,
        settings: Settings,
        source: str,
        variables: Variables = tuple,
        namespace: MutableMapping[str, Any] | None = None,
        hooks: type[Hooks] = Hooks,
    ) -> None:
        self.launcher = launcher = Launcher(settings, source, variables, namespace)
        self.run, self.loops = launcher.run, launcher.loop_compiler()
        self.hooks = hooks(launcher.pending, launcher, self.loops, _OnDask(launcher))
        self.hooks.loops.is_on_host = isinstance(launcher.device, CpuDevice)
        if not settings.check and (residence := launcher.device.residence()):
            self.hooks.loops.repeat = Repeats(launcher, residence).repeat

    def __enter__(self) -> Session:
        self.outer, this_thread.hooks = this_thread.hooks, self.hooks
        self.launcher.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        try:
            self.launcher.__exit__(kind, error, traceback)
        except BaseException as late:
            error = late
            raise
        finally:
            this_thread.hooks = self.outer
            del self.hooks, self.loops, self.outer
            if error is not None:
                hide_our_frames(error)
            del error  # or it and this frame would keep each other alive

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For as long as the captured code awaits something, and other code has the thread."""
        self.hooks.flush()
        self.launcher.interrupts.remove()
        this_thread.hooks = self.outer
        try:
            yield
        finally:
            self.outer, this_thread.hooks = this_thread.hooks, self.hooks
            self.launcher.interrupts.install()


class _OnDask:
    """Fuses the operations of one run on Dask arrays."""

    fuser: Any = None

    def __init__(self, launcher: Launcher) -> None:
        self.launcher = launcher

    def __call__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], declined: Declined) -> Any:
        from nbtensor.runs.cluster import Fuser  # late, as Dask is optional

        self.fuser = self.fuser or Fuser(replace(self.launcher.settings, device=self.launcher.device_name))
        result = self.fuser.apply(function, args, kwargs, declined)
        if type(result) is not Declined:
            self.launcher.run._fused_for_dask += 1
        return result


def outside(name: str) -> Place:
    """The place of work that no captured line asked for."""
    return Place("", 1, None, name)
