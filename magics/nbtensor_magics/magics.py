"""The IPython magics."""

from __future__ import annotations

from functools import partial
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
    output_can_be_silenced,
)
from IPython.display import display

from nbtensor.backends import DeviceError, available, find
from nbtensor.capture.places import Place
from nbtensor.codegen.program import ScheduleError
from nbtensor.errors import hide_our_frames
from nbtensor.session import Session, State
from nbtensor_magics import flags
from nbtensor_magics.cells import cell_of

__tracebackhide__ = True


@magics_class
class UopMagics(Magics):
    @no_var_expand
    @needs_local_scope
    @output_can_be_silenced
    @line_cell_magic
    def uop(self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        """Run NumPy code as fused, compiled kernels, with the results that it always had.

        Usage::

            %%uop [FLAGS]
            CELL

            %uop [FLAGS] STATEMENT

        What cannot be compiled runs in NumPy, and the output names its line and the reason.
        `nbtensor.last_run()` gives the graph and the kernels.

        Flags::

            --device NAME       cpu, opencl or opencl:N. %uop_device lists them and sets the default.
            --quiet             Show nothing but the cell's own output.
            --strict            Raise nbtensor.FallbackError where NumPy would have to do the work.
            --check             Compare each result with NumPy's.
            --schedule "TEXT"   Set the kernels' loop transforms by hand.
            --fastmath[=FLAGS]  Trade exactness for speed: all of, or some of,
                                reassoc,nnan,ninf,nsz,arcp,contract,afn.
        """
        try:
            return self._run(flags.parse(line), line, cell, local_ns)
        except (DeviceError, ScheduleError) as error:
            raise UsageError(str(error)) from None
        except BaseException as error:
            hide_our_frames(error)
            raise

    @no_var_expand
    @line_magic
    def uop_device(self, line: str) -> None:
        """Set the device that %%uop and nbtensor.jit use by default, or with no name, list the devices.

        Usage::

            %uop_device [NAME]
        """
        if name := line.partition("#")[0].strip().strip("\"'"):
            try:
                State.default_device = find(name).name
            except DeviceError as error:
                raise UsageError(str(error)) from None
            return
        chosen = find(State.default_device)
        for device in available():
            print("*" if device is chosen else " ", device.name, "-", device.properties.model)

    def _run(self, given: flags.Flags, line: str, body: str | None, local_ns: dict[str, Any] | None) -> Any:
        shell: Any = self.shell
        if body is not None:
            flags.refuse_leftovers(given.rest)
        elif not given.rest:
            raise UsageError("%uop needs a statement, as in `%uop y = x * 2`. For a whole cell, write %%uop.")
        cell = cell_of(shell, given.rest, None) if body is None else cell_of(shell, body, f"%%uop {line}".strip())
        names = shell.user_ns if local_ns is None else local_ns
        with Session(given.settings, cell.source, partial(cell.variables, names), names) as session:
            if not cell.is_rewritten:
                session.hooks.fall_back(Place(cell.source, 1), "the cell is nested too deeply to capture")
            result = cell.run(shell.user_global_ns, names)
        if not given.quiet:
            display({"text/plain": str(session.run)}, raw=True)
        return result
