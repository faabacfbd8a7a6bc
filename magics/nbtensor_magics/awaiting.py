"""Top-level `await` under the magics. IPython calls a magic and never awaits it, so the call is rewritten."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from typing import Any

from IPython.core.error import UsageError

from nbtensor_magics import flags

_CALL = re.compile(r"get_ipython\(\)\.run_(?:cell|line)_magic\(('uop', .*(?:await|async)\b.*)\)$")


class Awaiting:
    """An input transformer. A magic whose code awaits gives a coroutine, and this has IPython await that."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell

    def __call__(self, lines: list[str]) -> list[str]:
        return [_CALL.sub(self._awaited, line) if "'uop', " in line else line for line in lines]

    def _awaited(self, call: re.Match[str]) -> str:
        with suppress(SyntaxError, ValueError, UsageError):  # the magic will say what is wrong
            _, line, *body = ast.literal_eval(call[1])
            code = body[0] if body else flags.parse(line).rest
            if self.shell.should_run_async(code, transformed_cell=self.shell.transform_cell(code)):
                return f"await {call[0]}"
        return call[0]
