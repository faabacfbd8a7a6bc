"""The calls that Python may make in the middle of native code, and what they probably give.

Such a call must run no code of the user's, change no list or dict, and be harmless to try on examples.
"""

from __future__ import annotations

import collections
import copy
import math
import operator
import random
import re
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.capture.syntax import unheard
from nbtensor.loops import code, hushing
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.rules import does
from nbtensor.loops.scope import UnsupportedError, here, leave, require
from nbtensor.loops.values.arrays import Array, OtherArray
from nbtensor.loops.values.base import NEVER, Mixed, Sizes, Value, join
from nbtensor.loops.values.exposed import Exposed
from nbtensor.loops.values.generators import Generator
from nbtensor.loops.values.heap import Collection
from nbtensor.loops.values.known import EXAMPLES, NONE, Known, Opaque, is_numerical_object, known, passes
from nbtensor.loops.values.numbers import Complex, Number, Scalar
from nbtensor.loops.values.records import refuse_as_record
from nbtensor.loops.values.tables import Table
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Made, OpenTuple, Tuple

_FUNCTIONS = {
    *OPERATORS.values(),
    *(
        abs,
        ascii,
        bin,
        bool,
        complex,
        divmod,
        float,
        format,
        hex,
        int,
        oct,
        pow,
        repr,
        round,
        str,
        str.format,
        bytes,
        bytearray,
    ),
    *(len, max, min, sorted, sum, any, all, list, tuple, dict, set, frozenset, collections.Counter, getattr),
    *(operator.getitem, operator.contains, time.time, time.perf_counter, time.monotonic, math.prod),
    *(np.array, np.asarray, np.ascontiguousarray, np.arange, np.empty, np.zeros, np.ones, np.full, np.eye, np.identity),
    *(np.indices, np.tri, np.triu_indices, np.tril_indices, np.diag_indices, np.fromiter, np.isscalar),
    *(np.random.default_rng, np.random.RandomState, random.Random),
    *(np.asanyarray, np.asfortranarray, as_strided, operator.abs),
    *(np.hanning, np.hamming, np.blackman, np.bartlett, np.kaiser, np.fft.fftfreq, np.fft.rfftfreq),
}
_ON_ARRAYS = {operator.setitem, *IN_PLACE.values()}
_ARITHMETIC = operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul
_MEMORIES = (np.ndarray, bytearray)
_LEAVE_TO_OVERWRITE = frozenset(("copy", "overwrite_input"))  # an example tries only one of their values
_OF_SCIPY = "fft fftpack integrate interpolate linalg ndimage optimize signal sparse spatial special stats"
_MODULES = {"math", "cmath", "statistics", "numpy.polynomial", *(f"scipy.{part}" for part in _OF_SCIPY.split())}
_REACHING_OUT = re.compile(r"^(save|seterr|set_|use_|show_|register_)|plot")  # to files, settings or figures
_MAY_PRINT = frozenset(("disp", "verbose", "show", "options"))
_ARRAY_FUNCTION = type(np.sum)  # whatever takes part in `__array_function__`
_ARRAY_METHODS = frozenset(dir(np.ndarray)) - {"resize", "setflags", "setfield", "tofile", "dump", "byteswap"}
_READ_ONLY_METHODS = frozenset(
    {"count", "index", "copy", "most_common", "total", "union", "intersection", "difference"}
    | {"symmetric_difference", "issubset", "issuperset", "isdisjoint"}
)
_OF_SPARSE = frozenset(  # which keep its arrays
    {"dot", "multiply", "transpose", "conj", "diagonal", "sum", "mean", "copy", "toarray", "tocsr", "tocsc", "tocoo"}
)
_PROGRESS_METHODS = frozenset(
    ("update", "set_description", "set_description_str", "set_postfix", "set_postfix_str", "refresh", "write")
)


def takes_anything(function: Value) -> bool:
    """Whether its result is of one kind whatever it is given, so that the options need no code of their own."""
    return isinstance(function, Known) and function.thing in (print, str.format, repr)


def step(function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    values = [*args, *kwargs.values()]
    if _fails_for_none(function, args):
        leave()
    for value in (*values, *(function.items if isinstance(function, Made) else ())):
        refuse_as_record(value)
    name = (
        f"{function.items[0]}.{function.items[-1].thing}"
        if isinstance(function, Made) and isinstance(function.items[-1], Known)
        else str(function)
    )
    if (
        _may_add_a_key(function, args)
        or _is_better_in_python(function, args)
        or not (_is_allowed(function, args) and all(value.is_inert for value in values))
    ):
        raise UnsupportedError(f"{name}({', '.join(map(str, values))})")
    is_silent = (isinstance(function, Known) and function.thing is print) or _is_progress_bar(function)
    key = (
        "example",
        name,
        *map(str, values),
        *(each.literal for each in values if isinstance(each, Scalar | Text) and hasattr(each, "literal")),
    )
    kind = NONE if is_silent else here().remembered(key, lambda: _kind_from_examples(function, args, kwargs))
    if not (is_silent or here().remembered((*key, "reads"), lambda: _only_reads(function, args, kwargs))):
        leaves = (leaf for value in (function, *values) for leaf in value.leaves())
        arrays = (leaf for leaf in leaves if leaf.cls in _MEMORIES or is_numerical_object(leaf.cls))
        code.module().stored_to += (each.owner if isinstance(each, Array) else code.fresh(code.WORD) for each in arrays)
    only_looks = is_silent or name.rpartition(".")[2] in ("matmul", "dot", "getattr", "transpose")
    for value in (*values, *(function.items if isinstance(function, Made) else ())):
        if isinstance(value, Exposed) and isinstance(matrix := value.items[0], Opaque) and not only_looks:
            here().checks.settle()
            require(passes(_keeps_its_arrays, matrix.pointer))
    return caller().step(function, args, kwargs, kind)


def _keeps_its_arrays(matrix: object) -> bool:
    """Many calls sum a sparse matrix's duplicates in place. The question leaves a note on whatever is asked."""
    return bool(getattr(copy.copy(matrix), "has_canonical_format", True))


def _only_reads(function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> bool:
    """Whether it is NumPy's or Python's, and takes arrays that are read-only. `at` takes no notice of that."""
    is_scipys = isinstance(function, Known) and str(getattr(function.thing, "__module__", "")).startswith("scipy")
    if is_scipys or (isinstance(function, Made) and str(function.items[-1].example(Sizes(1, 1))) == "at"):
        return False

    def read_only(value: Value) -> Value:
        return value.mapped(lambda each: replace(each, is_writable=False) if isinstance(each, Array) else each)

    leaves = [leaf for value in (function, *args, *kwargs.values()) for leaf in value.leaves()]
    named = {name: read_only(value) for name, value in kwargs.items()}
    is_seen = all(isinstance(each, Array) for each in leaves if each.cls in _MEMORIES)
    is_plain = not any(isinstance(each, Mixed) for each in (*args, *kwargs.values()))
    if not (is_seen and is_plain and _LEAVE_TO_OVERWRITE.isdisjoint(kwargs)):
        return False
    return _kind_from_examples(read_only(function), [*map(read_only, args)], named) != NEVER


@does(hushing.entered)
def _hush(make: Known, /, **actions: Text) -> Value:
    if make.thing is not np.errstate or any(each.literal != "ignore" for each in actions.values()):
        raise UnsupportedError("an error state that does more than ignore")
    return caller().step(known(hushing.entered), [make], actions, Opaque(np.errstate))


@does(hushing.left)
def _end_hush(state: Opaque) -> Value:
    return caller().step(known(hushing.left), [state], {}, NONE)


def _fails_for_none(function: Value, args: Sequence[Value]) -> bool:
    """Such code is seldom reached, as the program has tested for None before."""
    match function, args:
        case Known(thing), (Known(None), Known(name)) if thing is getattr:
            return not hasattr(None, name)
        case Known(thing), (Known(None), *_) if thing in (operator.getitem, len):
            return True
        case Known(thing), (Known(None), Scalar() | Array()) | (Scalar() | Array(), Known(None)):
            return thing in _ARITHMETIC
    return False


def _may_add_a_key(function: Value, args: Sequence[Value]) -> bool:
    """Merely reading a `defaultdict` can."""
    match function:
        case Known(operator.getitem | operator.mod | operator.imod) | Made((_, Known("format_map"))):
            return any(isinstance(arg, Table) and arg.cls is collections.defaultdict for arg in args)
    return False


def _is_better_in_python(function: Value, args: Sequence[Value]) -> bool:
    """Arithmetic on arrays that only NumPy can work on would gain nothing, and each result would last until an exit."""
    is_arithmetic = isinstance(function, Known) and function.thing in (operator.add, operator.sub, operator.mul)
    return is_arithmetic and any(isinstance(each, OtherArray) and each.ndim for each in args)


def _is_allowed(function: Value, args: Sequence[Value]) -> bool:
    match function:
        case Known(thing) if isinstance(thing, Hashable) and thing in _ON_ARRAYS:
            return isinstance(args[0], Array | Scalar | Text | Tuple | OpenTuple) or args[0].cls in (int, bytearray)
        case Known(thing) if _REACHING_OUT.search(str(getattr(thing, "__name__", ""))):
            return False
        case Known(thing):
            module = ".".join(str(getattr(thing, "__module__", "")).split(".")[:2])
            is_numpy = isinstance(thing, np.ufunc | _ARRAY_FUNCTION)
            is_scalar_class = isinstance(thing, type) and issubclass(thing, np.number | np.bool)
            is_plain = is_numerical_object(thing) if isinstance(thing, type) else module in _MODULES
            return bool(
                is_scalar_class
                or is_plain
                or (is_numpy and "O->" not in "".join(getattr(thing, "types", ())[:1]))
                or thing is print
                or (isinstance(thing, Hashable) and thing in _FUNCTIONS)
            )
        case Opaque(cls):
            return is_numerical_object(cls)
        case Made((holder, Known(name))) if function.maker is getattr and not name.startswith("_"):
            if isinstance(holder, Generator):
                return name not in ("set_state", "setstate", "spawn") and (
                    name != "shuffle" or (holder.of is not random.Random and isinstance(args[0], Array))
                )
            if isinstance(holder, Collection):
                return name in _READ_ONLY_METHODS and holder.is_inert
            is_plain = isinstance(holder, Scalar | Text | Tuple | OpenTuple) or (
                isinstance(holder, Known) and isinstance(holder.thing, np.ufunc)
            )
            return (
                (isinstance(holder, Array) and name in _ARRAY_METHODS)
                or (is_plain and holder.is_inert)
                or (is_numerical_object(holder.cls) and (name in _OF_SPARSE or isinstance(holder, Opaque)))
                or (isinstance(holder, Known) and isinstance(holder.thing, type) and is_numerical_object(holder.thing))
                or _is_progress_bar(function)
            )
    return False


def _is_progress_bar(function: Value) -> bool:
    match function:
        case Made((Opaque(of), Known(name))):
            return of.__module__.startswith("tqdm.") and name in _PROGRESS_METHODS
    return False


def _kind_from_examples(function: Value, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    """If no example works, the first real call exits and shows the kind."""
    leaves = [leaf for value in (function, *args, *kwargs.values()) for leaf in value.leaves()]
    lengths = [length for leaf in leaves if isinstance(leaf, Array) for length in leaf.lengths]
    is_open = None in lengths or any(
        isinstance(leaf, Collection | OpenTuple | Generator | OtherArray)
        or is_numerical_object(leaf.cls)
        or (isinstance(leaf, Number) and leaf.dtype.is_int and leaf.literal is None)
        or (isinstance(leaf, Complex) and function == known(operator.getitem))  # the count of a grid
        for leaf in leaves
    )
    kinds = _example_kinds(function, args, kwargs, [each for each in lengths if each is not None])
    if (kind := next(kinds, NEVER)) == NEVER or not is_open:
        return kind
    # An axis may have a length of one only because the example's integers are ones.
    is_doubtful = any(isinstance(leaf, Array) and leaf.ndim > 1 and 1 in leaf.lengths for leaf in kind.leaves())
    if is_doubtful and not isinstance(both := join(kind, next(kinds, kind)), Mixed):
        kind = both
    return kind.mapped(lambda leaf: leaf.of_any_shape() if isinstance(leaf, Array) else leaf)


def _example_kinds(
    function: Value, args: Sequence[Value], kwargs: Mapping[str, Value], fixed_lengths: Sequence[int]
) -> Iterator[Value]:
    is_telling = function != known(as_strided)  # whose kind rests on the values of its strides
    for sizes in _attempts(fixed_lengths) if is_telling and _MAY_PRINT.isdisjoint(kwargs) else ():
        try:
            with unheard(), np.errstate(all="ignore"), _keeping_random_state():
                result = function.example(sizes)(
                    *(arg.example(sizes) for arg in args),
                    **{name: value.example(sizes) for name, value in kwargs.items()},
                )
        except Exception:
            continue
        if is_numerical_object(type(result)):
            EXAMPLES[type(result)] = result
        yield caller().kind_of([result])


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    """Some of SciPy's functions draw from NumPy's own generator."""
    state = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        np.random.set_state(state)


def _attempts(fixed_lengths: Sequence[int]) -> Iterator[Sizes]:
    for length in dict.fromkeys((3, *fixed_lengths, 1)):
        yield from (Sizes(length, integer) for integer in dict.fromkeys((1, length, 0)))
