"""What became of one loop in one run."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from nbtensor.capture.places import Site
from nbtensor.loops.versions import Version


@dataclass(eq=False, repr=False)
class Loop:
    """A loop, or a recursive function, that ran as native code."""

    _site: Site
    _version: Version  # the latest
    passes: int = 0  # that began natively
    exits: Counter[tuple[int, str]] = field(default_factory=Counter)  # how often Python took over, by line and reason
    seconds: float = 0.0  # in native code
    _compile_seconds: float = 0.0
    _is_new: bool = False  # its code was in no cache

    @property
    def line(self) -> int:
        return self._site.line

    def _note_compiling(self, seconds: float, is_new: bool) -> None:
        self._compile_seconds, self._is_new = self._compile_seconds + seconds, self._is_new or is_new

    def render(self, form: str = "llvm") -> str:
        """Its code as "llvm" or "asm"."""
        if form not in ("llvm", "asm"):
            raise ValueError(f'a loop can be shown as "llvm" or "asm", not as {form!r}')
        return self._version.assembly() if form == "asm" else self._version.text

    def __repr__(self) -> str:
        return f"<Loop, line {self.line}>"
