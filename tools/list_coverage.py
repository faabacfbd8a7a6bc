"""Writes docs/coverage.md from the table of compiled functions: `python tools/list_coverage.py`."""

import builtins
import inspect
import operator
import textwrap
from importlib import import_module
from pathlib import Path

import numpy as np
import scipy.ndimage
import scipy.spatial
import scipy.special
import scipy.stats

from nbtensor.capture.calls import entry_for
from nbtensor.capture.calls.entry import ENTRIES
from nbtensor.capture.calls.routines.entry import ROUTINES
from nbtensor.table.late import LATE, found_at

PAGE = Path(__file__).parent.parent / "docs" / "coverage.md"
HOMES = {
    "np.": np,
    "np.linalg.": np.linalg,
    "np.fft.": np.fft,
    "np.random.Generator.": np.random.Generator,
    "np.lib.stride_tricks.": np.lib.stride_tricks,
    "np.ndarray.": np.ndarray,
    "np.ufunc.": np.ufunc,
    "scipy.special.": scipy.special,
    "np.polynomial.polynomial.": np.polynomial.polynomial,
    "scipy.spatial.distance.": scipy.spatial.distance,
    "scipy.stats.rv_continuous.": scipy.stats.rv_continuous,
    "scipy.ndimage.": scipy.ndimage,
    "operator.": operator,
    "": builtins,
}
SECTIONS = {
    "Ufuncs and operators": "table.ufuncs",
    "Other elementwise functions": "table.elementwise",
    "Reductions and scans": "table.reductions",
    "Skipping NaN": "table.missing_values",
    "Differences and filters": "table.differences",
    "Searches": "table.searching",
    "Statistics": "table.statistics",
    "Products": "table.products",
    "Creation": "table.creation",
    "Joining and rearranging": "table.joining",
    "Subscripts and assignment": "table.indexing",
    "Masks": "capture.calls.selections",
    "Histograms": "capture.calls.routines.histograms",
    "Scatter": "capture.calls.routines.scatter",
    "Sizes that depend on values": "capture.calls.routines.subsets",
    "Searches in long vectors": "capture.calls.routines.searches",
    "Sorting": "capture.calls.routines.order",
    "Medians and quantiles": "capture.calls.routines.quantiles",
    "Sets": "capture.calls.routines.sets",
    "Random arrays": "capture.calls.routines.draws",
    "Library calls": "capture.calls.routines.library",
    "Mapping a function": "capture.mapping",
    "Memory maps": "capture.calls.mapped",
    "Views": "capture.calls.views",
    "SciPy": "table.scipy_special",
    "SciPy on threads": "capture.calls.routines.scipy_calls",
    "pandas": "capture.calls.pandas_columns",
    "Methods of pandas": "capture.calls.pandas_methods",
    "xarray": "capture.calls.labelled_arrays",
}
HEAD = """\
# What compiles

The functions on this page are recorded and fused. Any other runs in NumPy with its usual result, and the output names
its line. Arrays must be plain `ndarray`s of bool, integers, float16, float32, float64, complex64 or complex128, in any
layout. An option that a function is not compiled with is also left to NumPy.

The sections from Histograms to Library calls are *routines*: steps between kernels, which run at once and on the CPU
whatever the device. They give NumPy's bits, with the same order among ties. Where NumPy's own routine is the fastest,
as for short arrays, that is the one that runs. `last_run().routines` lists them, and none is a fallback.

On 2¹⁸ elements or more, the series of `np.polynomial` and `np.poly1d` are compiled from NumPy's own code.

`python tools/list_coverage.py` writes this page from `nbtensor/table/` and `nbtensor/capture/calls/`.
"""
TAIL = """\
## Adding a function

A function is one definition in the table, which says what it computes from its operands:

```text
@defines(np.isposinf)
def isposinf(x: Value) -> Value:
    return x.eq(math.inf)
```

NumPy itself is asked for the result's dtype, memory order and errors. Add a call of the function to
`tests/capture/test_table.py`, and write this page again.
"""


def entries():
    """Every entry of the table, by the name that a user would write."""
    for path in LATE:
        import_module(path.partition(":")[0])
        entry_for(found_at(path))
    return by_name({key: entry for key, entry in ENTRIES.items() if entry.section})


def by_name(table):
    """The methods of frozen distributions go by those of their families."""
    return {name_of(each.function): each for each in table.values() if "frozen" not in name_in_class(each.function)}


def name_in_class(function):
    return getattr(function, "__qualname__", "")


def name_of(function):
    name = function.__name__
    return next(prefix + name for prefix, home in HOMES.items() if getattr(home, name, None) is function)


def section(title, path):
    """A module of the table shares its section with its namesake in capture/calls/."""
    module, ending = import_module(f"nbtensor.{path}"), path[path.rindex(".") :]
    listed = entries()
    listed = by_name(ROUTINES) if "routines" in path else listed
    own = {name: entry.limits for name, entry in sorted(listed.items()) if entry.section.endswith(ending)}
    by_limits = {limits: ", ".join(f"`{name}`" for name in own if own[name] == limits) for limits in own.values()}
    text = inspect.getdoc(module).removeprefix(f"{title}.").strip()
    parts = [f"## {title}", text, textwrap.fill(by_limits.pop("", ""), 120)]
    if by_limits:
        rows = (f"| {names} | {limits} |" for limits, names in by_limits.items())
        parts.append("\n".join(["| Also compiled | Left to NumPy |", "|---|---|", *rows]))
    return "\n\n".join(filter(None, parts)) + "\n"


def page():
    return "\n".join([HEAD, *(section(*each) for each in SECTIONS.items()), TAIL])


if __name__ == "__main__":
    PAGE.write_text(page())
