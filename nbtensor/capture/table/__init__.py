"""One entry for each NumPy function that is compiled. Importing a module enters its functions in the table."""

from nbtensor.capture.table import creation, elementwise, indexing, joining, products, reductions, ufuncs, views

SECTIONS = (ufuncs, elementwise, reductions, products, creation, joining, indexing, views)
