"""What nbtensor raises, and how its own frames are kept out of the user's tracebacks."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from traceback import walk_tb
from types import TracebackType

STANDS_IN = "Finishes a pass of its caller's loop."  # the docstring of such code
PASSES_ON = "Makes its caller's call."  # likewise
_PACKAGE = Path(__file__).parent


class FallbackError(RuntimeError):
    """Under `--strict` or `strict=True`, some array work would have run in NumPy and not in a kernel."""


def hide_our_frames(error: BaseException) -> None:
    """Drops the frames that only stand between one piece of the user's code and the next. Their modules say so."""
    traceback, kept = error.__traceback__, list[TracebackType]()
    while traceback is not None:
        docstring = traceback.tb_frame.f_code.co_consts[:1]
        if not traceback.tb_frame.f_globals.get("__tracebackhide__") and docstring != (PASSES_ON,):
            if kept and docstring == (STANDS_IN,):
                kept.pop()
            kept.append(traceback)
        traceback = traceback.tb_next
    for step in reversed(kept):
        step.tb_next, traceback = traceback, step
    error.__traceback__ = traceback


def clear_our_frames(traceback: TracebackType | None) -> None:
    """Lets go of the temporaries that an interrupted operation held, which would otherwise have to be filled."""
    for frame, _ in walk_tb(traceback):
        if Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
            with suppress(RuntimeError):  # it is still running
                frame.clear()
