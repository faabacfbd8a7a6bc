"""Identifiers for OpenCL C, as close to the user's names as is safe."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from itertools import chain, count

from nbtensor.codegen.render.opencl_values import BUILT_IN
from nbtensor.ir.evaluate import C_NAMES

LONGEST_NAME = 40

_WORDS = """
    asm auto break case complex const constant continue default do else enum extern false for generic global goto if
    imaginary inline kernel local main pipe private read_only read_write register restrict return signed sizeof static
    struct switch true typedef typeof uniform union unsigned vec_step void volatile while write_only
    all any atan2 barrier defined fmod linux unix item task two_over_pi
"""
_TAKEN = frozenset((*_WORDS.split(), *BUILT_IN.values(), *C_NAMES.values()))
_TYPE = r"(bool|u?char|u?short|u?int|u?long|half|quad|float|double)(\d+(x\d+)?)?"
# Types, the functions that kernels call, and anything that looks like one of a driver's macros.
_RESERVED = re.compile(
    rf"((as|convert|maximum|minimum|near_edge|trailing_zeros|fmod|reduced)_)?{_TYPE}"
    r"|v(load|store)\d+|(get|cl|cles|clk)_.*|\w+_t|[A-Z]\w*[A-Z]\w*"
)


class Names:
    """Gives each identifier out once."""

    def __init__(self) -> None:
        self._given = set(_TAKEN)
        self._numbers: Counter[str] = Counter()

    def like(self, wish: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", "".join(map(_in_ascii, wish[:LONGEST_NAME]))).strip("_")
        name = name if name[:1].isalpha() else f"array{name}"
        name = f"the_{name}_" if _RESERVED.fullmatch(name) else name
        choices = chain([name], (f"{name.rstrip('_')}_{number}" for number in count(1)))
        self._given.add(name := next(choice for choice in choices if choice not in self._given))
        return name

    def numbered(self, stem: str) -> str:
        self._numbers[stem] += 1
        return self.like(f"{stem}{'_' * stem[-1].isdigit()}{self._numbers[stem] - 1}")


def _in_ascii(character: str) -> str:
    """A Greek letter becomes its name, and an accented one loses its accent."""
    words = unicodedata.name(character, "").lower().split()
    return words[-1] if words[:1] == ["greek"] else unicodedata.normalize("NFKD", character)[0]
