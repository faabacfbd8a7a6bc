"""What the user has asked for, of one run and of all."""

from __future__ import annotations

from dataclasses import dataclass

from nbtensor.codegen.program import Options
from nbtensor.ir.rewrite import Rule
from nbtensor.runs.run import Run


@dataclass(frozen=True)
class Settings:
    device: str | None = None  # None follows the default
    strict: bool = False
    check: bool = False
    options: Options = Options()  # noqa: RUF009 (it is frozen)
    is_inspected: bool = False  # the user asks to see or to time kernels
    is_timed: bool = False  # against plain code
    least_size: int = 0  # elements in an operation, times the passes of its loops; smaller ones are left to NumPy

    @property
    def compiles_small_work(self) -> bool:
        """A cell that is timed does just what it does by default."""
        options, is_only_checked = self.options, self.check and not self.is_timed
        return (
            self.strict or is_only_checked or self.is_inspected or options.schedule is not None or bool(options.rules)
        )


class State:
    """What outlasts a session."""

    default_device = "cpu"
    rules: tuple[Rule, ...] = ()
    last_run: Run | None = None
