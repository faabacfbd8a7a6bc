"""What Python's operators and functions mean for native values. Importing a module here enters its rules."""

from nbtensor.loops.operations import (  # noqa: F401
    arithmetic,
    arrays,
    building,
    combinations,
    complex_numbers,
    conversions,
    draws,
    heaps,
    mappings,
    maths,
    plain_draws,
    sequences,
    sets,
    sorting,
    strings,
)
from nbtensor.loops.operations.calling import apply, do

__all__ = ["apply", "do"]
