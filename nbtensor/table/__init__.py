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
    scipy_special,
    searching,
    statistics,
)
from nbtensor.table.definition import TABLE, Definition
from nbtensor.table.late import LATE

MODULES = (
    creation,
    differences,
    elementwise,
    indexing,
    joining,
    missing_values,
    products,
    reductions,
    scipy_special,
    searching,
    statistics,
)


def definition_of(function: object) -> Definition | None:
    if id(function) not in TABLE and (enter := LATE.get(function)):
        enter(function)
    return TABLE.get(id(function))
