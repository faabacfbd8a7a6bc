"""All that a call may do and still be repeated without its Python. Whatever is not listed here means no shortcut."""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from nbtensor.capture.calls.arguments import is_plain, is_short
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.entry import ENTRIES, Entry, View
from nbtensor.capture.calls.ufuncs import InPlace, Ufunc
from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.capture.harmless import NUMBERS, NUMPYS_UFUNCS, ON_ATOMS, ON_ITERABLES

# The hooks that only choose another hook, or only decide when to flush. `Witness` judges some more, call by call.
HOOKS = frozenset(
    {"operate", "attribute", "call", "store", "slot", "note_target", "read_target", "update", "tested", "apply"}
    | {"comprehension", "is_same", "turns", "items_to_record", "stop", "ran_out"}
    | {"for_inner_loops", "for_initialiser", "leads_to_loop"}
    | {"is_users", "repays_entering", "is_listening", "beware_of", "keep", "settled", "release", "leave", "reach"}
)

# No hook sees a variable being used. The checks cover what these instructions read, and the hooks see the attributes.
_ON_NAMES = frozenset(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CLOSURE", "LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR"))
_ON_OWN_CELLS = frozenset(("MAKE_CELL", "STORE_DEREF", "DELETE_DEREF"))

_PURE = frozenset(
    {*OPERATORS.values(), *IN_PLACE.values(), operator.getitem, isinstance, len, type}
    | ON_ATOMS
    | ON_ITERABLES
    | NUMPYS_UFUNCS
)
_READS_A_DICT = frozenset(("get", "items", "keys", "values"))

_BLIND_HANDLERS = frozenset(
    {np.empty, np.empty_like, np.zeros, np.zeros_like, np.arange, np.linspace, np.logspace, np.meshgrid}
    | {np.copyto, np.fill_diagonal}
    | {np.reshape, np.trace, np.ndarray.reshape, np.ndarray.trace, np.ndarray.view, np.ndarray.fill}
)
# Each with the most arguments that it takes before an `out`.
_ALONG_AN_AXIS = ("sum", "prod", "mean", "max", "min", "cumsum", "cumprod")
_QUIET = {id(getattr(home, name)): 2 for home in (np, np.ndarray) for name in (*_ALONG_AN_AXIS, "dot")}
_QUIET |= {id(operator.matmul): 2, id(np.diff): 2, id(np.ndarray.copy): 1, id(np.where): 3, id(np.clip): 3}
_MAKERS = {id(getattr(np, name)) for name in ("array", "asarray", "arange", "linspace", "eye", "ones", "zeros", "full")}


@lru_cache(maxsize=1024)
def changes_only_its_own_variables(code: CodeType) -> bool:
    return all(
        each.opname in _ON_NAMES or (each.opname in _ON_OWN_CELLS and each.argval not in code.co_freevars)
        for each in dis.get_instructions(code)
        if each.opcode in dis.hasname or each.opcode in dis.hasfree
    )


def is_plain_call(function: Any, args: Sequence[Any], is_new: Callable[[object], bool]) -> bool:
    """For a call that the hooks leave to Python. It may change a list or a dict only if the call made that."""
    holder = getattr(function, "__self__", None)
    if type(holder) is list or type(holder) is dict:
        return is_new(holder) or (type(holder) is dict and function.__name__ in _READS_A_DICT)
    if function is operator.setitem or (function in IN_PLACE.values() and type(args[0]) is list):
        return is_new(args[0])
    return is_arithmetic(function)


def is_arithmetic(function: Any) -> bool:
    """Whether all that it does with numbers is to give a result."""
    return function in _PURE


def tells_form(entry: Entry) -> bool:
    """Whether its result, of whatever type, follows from shapes, strides and dtypes."""
    return isinstance(entry, View) or entry.function is getattr


def is_blind(entry: Entry, args: Sequence[Any]) -> bool:
    """Whether it gives arrays without looking at an element, unless by way of a launch."""
    if entry.function is operator.getitem:
        return not _may_be_mask(args[1])
    if entry.function is operator.setitem:
        return not _may_be_mask(args[1]) or type(args[2]) in NUMBERS
    return isinstance(entry, Defined | InPlace) or entry.function in _BLIND_HANDLERS


def is_quiet_in_numpy(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether NumPy's own call changes no argument, and warns of nothing but floating-point faults."""
    entry = ENTRIES.get(id(function))
    most = entry.ufunc.nin if type(entry) is Ufunc else _QUIET.get(id(function), 0)
    are_numbers = all(type(arg) in NUMBERS or (type(arg) is np.ndarray and arg.dtype.kind in "biufc") for arg in args)
    return 0 < len(args) <= most and are_numbers and kwargs.keys() <= {"axis", "keepdims"} and is_plain(kwargs.values())


def makes_constant(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether it makes a new array from a few numbers, with no cast that could warn."""
    if id(function) not in _MAKERS or not kwargs.keys() <= {"dtype", "endpoint", "num"}:
        return False
    given = [*args, *kwargs.values()]
    return is_short(given) and is_plain(given) and not _holds_complex(given)


def _holds_complex(items: Sequence[Any]) -> bool:
    return any(_holds_complex(each) if type(each) in (list, tuple) else np.iscomplexobj(each) for each in items)


def _may_be_mask(key: Any) -> bool:
    if type(key) in (tuple, list):
        return any(map(_may_be_mask, key))
    return isinstance(key, np.ndarray | np.bool) and key.dtype.kind == "b"
