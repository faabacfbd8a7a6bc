"""Calls on real arrays: reads their arguments, consults the table, and records the results."""

from nbtensor.capture.calls import creation, indexing, products, routines, views
from nbtensor.capture.calls.defined import Defined, Silent
from nbtensor.capture.calls.entry import ENTRIES, Entry
from nbtensor.capture.calls.giving_way import SUITS_NUMPY, GivingWay
from nbtensor.capture.calls.routines.searches import Search
from nbtensor.capture.calls.ufuncs import SilentUfunc, Ufunc
from nbtensor.table import definition_of, scipy_special, searching
from nbtensor.table.definition import TABLE, Definition
from nbtensor.table.products import dot, einsum, matmul
from nbtensor.table.ufuncs import UfuncDefinition

MODULES = creation, indexing, products, routines, views  # importing one registers its handlers


def entry_for(function: object) -> Entry | None:
    """A function that has joined the table since it was imported gets its entry here."""
    if id(function) not in ENTRIES and (definition := definition_of(function)) is not None:
        _entry(definition).register()
    return ENTRIES.get(id(function))


def _entry(definition: Definition) -> Entry:
    if isinstance(definition, UfuncDefinition):
        return (SilentUfunc if definition.section == scipy_special.__name__ else Ufunc)(definition)
    if definition.section == scipy_special.__name__ or definition.build is einsum:
        return Silent(definition)
    if definition.function in SUITS_NUMPY:
        return GivingWay(definition)
    if definition.section == searching.__name__:
        return Search(definition)
    return (products.MatrixProduct if definition.build in (dot, matmul) else Defined)(definition)


for _definition in TABLE.values():
    _entry(_definition).register()
