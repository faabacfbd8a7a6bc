"""Functions of Python and NumPy, restated as models for the loop compiler. Importing a module enters its own.

A parameter that is annotated with a class takes only that class.
"""

from nbtensor.loops.restated import (  # noqa: F401
    algebra,
    analysis,
    array_draws,
    arrays,
    containers,
    draws,
    iterators,
    normal,
    numbers,
    statistics,
    strings,
)
