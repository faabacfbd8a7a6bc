"""How the command says what went wrong: in one line, with no traceback."""

from __future__ import annotations

import sys
import textwrap

LONGEST_CAUSE = 600
INTERRUPTED = 130  # an exit status


class CommandError(Exception):
    """Something that the user can mend."""


def report(cause: object) -> None:
    if isinstance(cause, OSError) and cause.filename:
        cause = f"{cause.filename}: {cause.strerror}"
    print(f"nbtensor: {textwrap.shorten(str(cause), LONGEST_CAUSE, placeholder=' ...')}", file=sys.stderr)
