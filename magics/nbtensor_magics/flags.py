"""Reads the flags of `%%uop` and `%uop`."""

from __future__ import annotations

import re
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple

from IPython.core.error import UsageError

from nbtensor.codegen.maths import parse_flags
from nbtensor.codegen.program import Options
from nbtensor.session import Settings

SWITCHES = ("quiet", "strict", "check")
VALUED = {"device": "--device cpu", "schedule": '--schedule "TEXT"'}
FLAGS = (*SWITCHES, *VALUED, "fastmath")

# argparse would split the statement of `%uop` into words, so the flags are read off the front of the line instead.
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s"'-][^\s"']*)"""
_FLAG = re.compile(rf"\s*--(?P<name>[A-Za-z][\w-]*)(?:=(?P<value>{_VALUE}))?(?=\s|=|$)")
_NEXT_WORD = re.compile(rf"\s+({_VALUE})(?=\s|$)")


class Flags(NamedTuple):
    settings: Settings
    quiet: bool
    rest: str  # what follows the flags


@lru_cache(maxsize=256)
def parse(line: str) -> Flags:
    given: dict[str, str] = {}
    position = 0
    while match := _FLAG.match(line, position):
        name, value, position = match["name"], match["value"], match.end()
        if name not in FLAGS:
            raise UsageError(_unknown(f"--{name}"))
        if name in VALUED and value is None and (word := _NEXT_WORD.match(line, position)):
            value, position = word[1], word.end()
        if name in SWITCHES and (value is not None or line.startswith("=", position)):
            raise UsageError(f"--{name} takes no value.")
        if (name in VALUED and value is None) or line.startswith("=", position):
            example = VALUED.get(name, "--fastmath=nnan,contract")
            raise UsageError(f"--{name} needs a value, with any quotes closed, as in `{example}`.")
        given[name] = "fast" if value is None else value[1:-1] if value[0] in "\"'" else value
    try:
        options = Options(given.get("schedule"), parse_flags(given.get("fastmath")))
    except ValueError as error:
        raise UsageError(str(error)) from None
    settings = Settings(given.get("device"), "strict" in given, "check" in given, options)
    return Flags(settings, "quiet" in given, line[position:].strip())


def refuse_leftovers(rest: str) -> None:
    """The line of a cell magic holds only flags, and perhaps a comment."""
    if rest and not rest.startswith("#"):
        raise UsageError(_unknown(rest.split()[0]))


def _unknown(word: str) -> str:
    name = word.lstrip("-")
    nearest = [flag for flag in FLAGS if name and flag.startswith(name)] or get_close_matches(name, FLAGS, n=1)
    if re.fullmatch(r"(cpu|gpu|opencl)(:\w+)?", word):
        nearest = [f"device {word}"]
    hint = f" Did you mean --{nearest[0]}?" if nearest else ""
    return f"%%uop does not know {word!r}.{hint} The flags are {', '.join(f'--{flag}' for flag in FLAGS)}."
