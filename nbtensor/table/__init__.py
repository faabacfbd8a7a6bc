"""NumPy's functions as pure functions on values. Importing a module enters its definitions in the table."""

from nbtensor.table import (
    creation,
    differences,
    elementwise,
    indexing,
    joining,
    missing_values,
    products,
    reductions,
    searching,
    statistics,
)
from nbtensor.table.definition import TABLE, Definition
from nbtensor.table.scipy_special import enter_if_special

MODULES = (
    creation,
    differences,
    elementwise,
    indexing,
    joining,
    missing_values,
    products,
    reductions,
    searching,
    statistics,
)


def definition_of(function: object) -> Definition | None:
    enter_if_special(function)
    return TABLE.get(id(function))
