"""What became of one loop in one run."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import cast

from nbtensor.backends.cpu import compiler
from nbtensor.backends.cpu.machine import Machine
from nbtensor.capture.places import Site
from nbtensor.codegen.program import Source
from nbtensor.codegen.render import assembly
from nbtensor.loops.versions import Version


@dataclass(eq=False, repr=False)
class Loop:
    """A loop, or a recursive function, that ran as native code."""

    _site: Site
    _version: Version  # the latest
    passes: int = 0  # that began natively
    threads: int = 1  # the most that its passes were spread over
    sweep_threads: int = 1  # the most that shared one of its array statements
    audited_passes: int = 0  # of those, the ones that a flag had Python do too
    seconds: float = 0.0  # in native code, with the copying before and after
    plain_seconds: float = 0.0  # Python's for the same passes; an estimate, but for those audited
    _exits: Counter[tuple[str, int, str]] = field(default_factory=Counter)  # by source, line and reason
    _audited: tuple[float, float] = 0.0, 0.0  # the seconds of those passes, natively and in Python
    _audit_seconds: float = 0.0
    _core_seconds: float = 0.0  # without the copying
    _is_new: bool = False  # its code was in no cache

    @property
    def line(self) -> int:
        return self._site.line

    @property
    def exits(self) -> Counter[tuple[int, str]]:
        """How often Python took over, by line and reason."""
        return sum((Counter({key[1:]: count}) for key, count in self._exits.items()), Counter())

    def render(self, form: str = "llvm") -> str:
        """Its code as "llvm" or "asm"."""
        return "\n".join(text for text, _ in self._linked(form))

    def _linked(self, form: str) -> list[tuple[str, int | None]]:
        """Each line of a listing, with the version's number for the line whose work it does."""
        if form not in ("llvm", "asm"):
            raise ValueError(f'a loop can be shown as "llvm" or "asm", not as {form!r}')
        return _assembly(self._version) if form == "asm" else self._version.lines

    def __str__(self) -> str:
        exits = "".join(f"; Python took over in line {line} ({n:,}): {why}" for (line, why), n in self.exits.items())
        return f"line {self.line}: {self.passes:,} passes as native code{exits}"

    def __repr__(self) -> str:
        return f"<Loop, line {self.line}>"


@lru_cache(maxsize=32)
def _assembly(version: Version) -> list[tuple[str, int | None]]:
    return [line for listing in version.listings for line in _assembled(listing)]


def _assembled(lines: list[tuple[str, int | None]]) -> list[tuple[str, int | None]]:
    texts, numbers = zip(*lines, strict=True)
    listing = assembly.render(Source("\n".join(texts), numbers), partial(compiler.assembly, machine=Machine.host()))
    return list(zip(listing.text.split("\n"), cast(list[int | None], listing.origins), strict=False))
