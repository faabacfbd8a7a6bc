"""Functions of Python and NumPy, restated as models for the loop compiler. Importing a module enters its own.

A parameter that is annotated with a class takes only that class.
"""

from nbtensor.loops.restated import analysis, array_draws, arrays, containers, draws, iterators, numbers, strings  # noqa: F401
