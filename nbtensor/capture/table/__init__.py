"""One entry for each function that is compiled. Importing a module enters its functions in the table."""

from nbtensor.capture.table import (
    creation,
    differences,
    elementwise,
    indexing,
    joining,
    missing_values,
    pandas_columns,
    products,
    reductions,
    scipy_special,
    selections,
    ufuncs,
    views,
)

SECTIONS = {
    "Ufuncs and operators": ufuncs,
    "Other elementwise functions": elementwise,
    "Reductions and scans": reductions,
    "Skipping NaN": missing_values,
    "Differences and filters": differences,
    "Products": products,
    "Creation": creation,
    "Joining and rearranging": joining,
    "Subscripts and assignment": indexing,
    "Masks": selections,
    "Views": views,
    "SciPy": scipy_special,
    "pandas": pandas_columns,
}
