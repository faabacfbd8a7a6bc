"""What can be learnt of xarray's and pandas' objects without importing either, or reading an element."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

_ABOUT_LABELS = frozenset(("dims", "sizes", "shape", "ndim", "size", "dtype", "name", "attrs"))


def is_labelled(item: object) -> bool:
    xarray = sys.modules.get("xarray")
    return type(item) is getattr(xarray, "DataArray", None) or type(item) is getattr(xarray, "Dataset", None)


def is_of_pandas(item: object) -> bool:
    pandas = sys.modules.get("pandas")
    return type(item) is getattr(pandas, "Series", None) or type(item) is getattr(pandas, "DataFrame", None)


def is_only_found_in_pandas(holder: Any, name: str) -> bool:
    """Whether getting the attribute reads no element: it is a method, a label, a column or a column's values."""
    if (member := getattr(type(holder), name, None)) is None:
        return holder.ndim == 2 and holder.columns.nlevels == 1 and holder.columns.is_unique and name in holder.columns
    return type(member) is FunctionType or name in _ABOUT_LABELS or (name == "values" and holder.ndim == 1)


def variables_of(item: Any) -> dict[Any, Any]:
    """Those that hold its data, by their names in a `Dataset`."""
    if type(item) is sys.modules["xarray"].DataArray:
        return {None: item.variable}
    return {name: item.variables[name] for name in item.data_vars}


def is_loaded(variable: Any) -> bool:
    return bool(variable._in_memory)  # nothing public says so


def is_index(variable: Any) -> bool:
    return type(variable) is sys.modules["xarray"].IndexVariable


def is_only_found(holder: Any, name: str) -> bool:
    """Whether getting the attribute of a labelled array reads no element: it is a method, a label or a variable."""
    if (member := getattr(type(holder), name, None)) is None:
        return name in holder.coords or name in getattr(type(holder), "keys", lambda _: ())(holder)
    is_data = name in ("values", "data") and all(map(is_loaded, variables_of(holder).values()))
    return type(member) is FunctionType or name in _ABOUT_LABELS or is_data


def held_by(item: Any) -> list[object]:
    """What the user may have put into a labelled array. Its labels are a maze of xarray's and pandas' own objects."""
    variables = variables_of(item).values()
    return [item.attrs, *(each.data for each in variables if is_loaded(each) and not is_index(each))]
