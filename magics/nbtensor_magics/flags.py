"""Reads the flags of `%%uop` and `%uop`."""

from __future__ import annotations

import re
from collections import ChainMap
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

from IPython.core.error import UsageError
from IPython.utils.text import DollarFormatter

from nbtensor.codegen.addressing import sections
from nbtensor.codegen.maths import parse_flags
from nbtensor.codegen.program import Options
from nbtensor.runs.figures import Variant
from nbtensor.runs.measuring import Request, tuning
from nbtensor.runs.settings import Settings

SWITCHES = ("quiet", "strict", "compile", "check", "bench")
VALUED = {"device": "--device cpu", "schedule": '--schedule "TEXT"'}
OPTIONAL = {"fastmath": "--fastmath=nnan,contract", "tune": "--tune=30", "compare": '--compare cpu "cpu lanes i 4"'}
FLAGS = (*SWITCHES, *VALUED, *OPTIONAL)
INSPECTING = ("compile", "tune", "compare")
MOST_VARIANTS = 8

# argparse would split the statement of `%uop` into words, so the flags are read off the front of the line instead.
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s"'-][^\s"']*)"""
_FLAG = re.compile(rf"\s*--(?P<name>[A-Za-z][\w-]*)(?:=(?P<value>{_VALUE}))?(?=\s|=|$)")
_NEXT_WORD = re.compile(rf"\s+({_VALUE})(?=\s|$)")
_SECONDS = re.compile(r"\s+([0-9.]+)(?=\s+[\w#]|\s+--|\s*$)")
_DEVICE = r"(?i:cpu|gpu|opencl)(?:[:,][\w:,-]+)?"
_VARIANT = re.compile(rf"""\s+("{_DEVICE}[^"]*"|'{_DEVICE}[^']*'|{_DEVICE})(?=\s+[^\s=]|\s*$)""")


class Flags(NamedTuple):
    settings: Settings
    request: Request  # what to measure once the cell has run
    quiet: bool
    rest: str  # what follows the flags


@lru_cache(maxsize=256)
def parse(line: str) -> Flags:
    given: dict[str, str | None] = {}
    variants, position = list[str](), 0
    while match := _FLAG.match(line, position):
        name, value, position = match["name"], match["value"], match.end()
        if name not in FLAGS:
            raise UsageError(_unknown(f"--{name}"))
        follower = _SECONDS if name == "tune" else _NEXT_WORD if name in VALUED else None
        if follower and value is None and (word := follower.match(line, position)):
            value, position = word[1], word.end()
        if name in SWITCHES and (value is not None or line.startswith("=", position)):
            raise UsageError(f"--{name} takes no value.")
        if (name in VALUED and value is None) or line.startswith("=", position):
            raise UsageError(f"--{name} needs a value, with any quotes closed, as in `{(VALUED | OPTIONAL)[name]}`.")
        given[name] = value and _unquoted(value)
        if name == "compare":
            variants += filter(None, [given[name]])
            while word := _VARIANT.match(line, position):
                variants, position = [*variants, _unquoted(word[1])], word.end()
    try:
        return Flags(_settings(given), _request(given, variants), "quiet" in given, line[position:].strip())
    except ValueError as error:
        raise UsageError(str(error)) from None


def expanded(given: Flags, *namespaces: dict[str, Any]) -> Flags:
    """Puts in what `{n}` and `$n` stand for, in schedules alone: the statement of `%uop` is Python, braces and all."""

    def filled(schedule: str | None) -> str | None:
        try:
            return schedule and DollarFormatter().vformat(schedule, [], dict(ChainMap(*reversed(namespaces))))
        except Exception as error:
            raise UsageError(f"The schedule {schedule!r} cannot be filled in: {error}.") from None

    settings, request = given.settings, given.request
    if settings.options.schedule:
        settings = replace(settings, options=replace(settings.options, schedule=filled(settings.options.schedule)))
    if request.compare:
        request = request._replace(
            compare=tuple(each._replace(schedule=filled(each.schedule)) for each in request.compare)
        )
    return given._replace(settings=settings, request=request)


def _unquoted(value: str) -> str:
    return value[1:-1] if value[0] in "\"'" else value


def _settings(given: dict[str, str | None]) -> Settings:
    sections(given.get("schedule"))  # text that cannot be read is refused before the cell runs
    fastmath = parse_flags(given["fastmath"] or "fast") if "fastmath" in given else frozenset()
    options, is_inspected = Options(given.get("schedule"), fastmath), any(flag in given for flag in INSPECTING)
    is_timed = "bench" in given or "compare" in given
    return Settings(given.get("device"), "strict" in given, "check" in given, options, is_inspected, is_timed)


def _request(given: dict[str, str | None], variants: list[str]) -> Request:
    seconds = given.get("tune") or str(tuning.SECONDS)
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]*)?|\.[0-9]+", seconds) or not float(seconds):
        raise ValueError("--tune takes the seconds to search for, as in `--tune=30`.")
    if "tune" in given and "schedule" in given:
        raise ValueError("--tune searches for a schedule and --schedule sets one. Give one or the other.")
    if len(variants) > MOST_VARIANTS:
        raise ValueError(f"--compare takes at most {MOST_VARIANTS} variants.")
    compare = tuple(map(Variant.parse, variants)) if "compare" in given else None
    return Request(bench="bench" in given, compare=compare, tune=float(seconds) if "tune" in given else None)


def refuse_leftovers(given: Flags) -> None:
    """The line of a cell magic holds only flags, and perhaps a comment."""
    if not given.rest or given.rest.startswith("#"):
        return
    if given.request.compare is not None:
        example = OPTIONAL["compare"]
        raise UsageError(f"{given.rest!r} is no variant. Each is a device, or one with a schedule, as in `{example}`.")
    raise UsageError(_unknown(given.rest.split()[0]))


def _unknown(word: str) -> str:
    name = word.lstrip("-")
    nearest = [flag for flag in FLAGS if name and flag.startswith(name)] or get_close_matches(name, FLAGS, n=1)
    if re.fullmatch(_DEVICE, word):
        nearest = [f"device {word}"]
    hint = f" Did you mean --{nearest[0]}?" if nearest else ""
    return f"%%uop does not know {word!r}.{hint} The flags are {', '.join(f'--{flag}' for flag in FLAGS)}."
