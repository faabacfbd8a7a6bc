"""Calls whose work no graph can express. Kernels compute what feeds them, and a routine does the rest at once."""

from nbtensor.capture.calls.routines import (
    draws,
    histograms,
    library,
    order,
    quantiles,
    scatter,
    scipy_calls,
    searches,
    sets,
    subsets,
)

# Importing one registers its entries.
MODULES = draws, histograms, library, order, quantiles, scatter, scipy_calls, searches, sets, subsets
