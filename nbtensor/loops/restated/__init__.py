"""Python's own functions, restated for the loop compiler as `models` does NumPy's. Importing a module enters its own.

A parameter that is annotated with a class takes only that class.
"""

from nbtensor.loops.restated import containers, draws, iterators, numbers, strings  # noqa: F401
