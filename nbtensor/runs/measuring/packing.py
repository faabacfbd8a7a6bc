"""Packs what can be run of a cell, with copies of its variables. What might act on the outside world is left out."""

from __future__ import annotations

import ast
import builtins
import dis
import io
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from nbtensor.capture import sources
from nbtensor.capture.loops import names
from nbtensor.capture.syntax import nested_code

MOST_BYTES = 1 << 30

_ONLY_COMPUTE = re.compile(
    "_?(numpy|scipy|pandas|nbtensor|tqdm|cloudpickle|dateutil|abc|array|bisect|builtins|cmath|collections|copy|copyreg"
    "|dataclasses|datetime|decimal|enum|fractions|functools|heapq|itertools|math|numbers|operator|random|re|statistics"
    "|string|sys|time|types|typing|warnings|__future__|annotationlib|argparse|contextlib|json|logging|pathlib|pprint"
    r"|queue|reprlib|struct|textwrap|thread|unicodedata|weakrefset|zoneinfo|pytz|pyarrow\.lib|cython_\w+)(\..*)?"
)
_WRITING = re.compile(
    r"save\w*|tofile|dump|\w*memmap|plot|write_\w+|mkdir|to_(csv|json|excel|pickle|parquet|feather|orc|hdf|sql)"
)
_UNFORESEEABLE = ("open", "eval", "exec", "__import__", "breakpoint")
_CACHED = type(lru_cache(print))


class Packed(NamedTuple):
    source: str
    kept: list[ast.stmt]
    left_out: dict[ast.stmt, str]  # with the reason
    constants: list[str]  # the variables that it reads and never assigns
    pickled: bytes
    buffers: list[bytes]
    texts: dict[bytes, str]  # of the functions among the variables

    def variables(self) -> dict[str, Any]:
        """A new namespace, which is also that of the functions in it."""
        memory = (np.frombuffer(each, np.uint8).copy() for each in self.buffers)
        anchor, values = pickle.loads(self.pickled, buffers=memory)
        namespace: dict[str, Any] = anchor.__globals__
        namespace.update(values, __name__="__main__")
        return namespace


class _BarredError(Exception):
    pass


def packed(
    source: str, lines: range, namespace: dict[str, Any], earlier: Mapping[str, Any], *, has_run: bool
) -> Packed:
    """`earlier` has values that go before the namespace's. Once the cell has run, any line's results are there."""
    kept, left_out, made, values = list[ast.stmt](), dict[ast.stmt, str](), set[str](), dict[str, Any]()
    known, barred = vars(builtins) | namespace | dict(earlier), dict[str, str]()
    with warnings.catch_warnings(action="ignore"):
        for statement in (body := [each for each in ast.parse(source).body if each.lineno in lines]):
            own, read = names.assigned([statement]), [name for name in _read(statement) if name not in made]
            for name in read:
                if name in known and name not in barred:
                    barred[name] = _obstacle_in(known[name]) and f"`{name}`"
            # A name that the statement assigns may only be left over from other work.
            reasons = (barred.get(name) for name in read if name not in own)
            if reason := next(filter(None, reasons), None) or _obstacle_in_text(statement):
                left_out[statement], made = reason, made - own.keys()
                barred |= {name: reason for name in own if not (has_run and name in known)}
            else:
                kept.append(statement)
                values |= {name: known[name] for name in read if barred.get(name) == ""}
                made |= own.keys() if not hasattr(statement, "orelse") else set()
        values = {name: value for name, value in values.items() if name in namespace or name in earlier}
        pickler = _Pickler()
        pickler.dump((FunctionType((lambda: None).__code__, namespace), values))
    if pickler.file.tell() + sum(each.raw().nbytes for each in pickler.buffers) > MOST_BYTES:
        raise MemoryError("its variables are too large to copy")
    buffers = [bytes(each.raw()) for each in pickler.buffers]
    constants = list(values.keys() - names.assigned(body))
    return Packed(source, kept, left_out, constants, pickler.file.getvalue(), buffers, pickler.texts)


def _read(statement: ast.stmt) -> list[str]:
    """Those that it may look up."""
    if isinstance(statement, ast.Assign):
        reached = (node for target in statement.targets for node in ast.walk(target))
        indirect = [node for node in reached if isinstance(node, ast.Subscript | ast.Attribute)]
        return list(names.mentioned([statement.value, *indirect]))
    return list(names.mentioned([statement]))


def _obstacle_in_text(statement: ast.stmt) -> str:
    try:
        return _obstacle_in(compile(ast.Module([statement], []), "", "exec"))
    except SyntaxError:
        return "`await`"


def _obstacle_in(thing: object) -> str:
    try:
        _Pickler().dump(thing)
    except _BarredError as error:
        return f"`{error}`"
    except Exception:  # such as a generator or an open file
        return "something that cannot be copied"
    return ""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Takes the notebook's own functions and classes by value, and so sees all the code that can be reached."""

    def __init__(self) -> None:
        self.file, self.buffers, self.texts = io.BytesIO(), list[pickle.PickleBuffer](), dict[bytes, str]()
        super().__init__(self.file, pickle.HIGHEST_PROTOCOL, self.buffers.append)

    def reducer_override(self, thing: Any) -> Any:
        _vet_home(type(thing))  # before its own way of pickling runs, which for a file is to read it
        if type(thing) is CodeType:
            _vet(thing)
        elif isinstance(thing, np.dtype) and thing.isbuiltin == 1:
            return np.dtype, (thing.char,)  # with a mere copy of it, `ufunc.at` takes a slow path
        elif isinstance(thing, ModuleType):
            _vet_module(thing.__name__)
        elif callable(thing) and _vet_home(thing):
            pass  # it goes by its name
        elif type(thing) is FunctionType:
            self.texts |= sources.behind(thing)
        elif isinstance(thing, _CACHED):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        reduced = super().reducer_override(thing)
        match reduced:
            case _, (type(), str(), tuple(), dict(body), *_), *_ if "__slots__" in vars(thing):
                body["__slots__"] = thing.__slots__  # cloudpickle sets them too late, which spoils a named tuple
        return reduced


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _vet(outermost: CodeType) -> None:
    for step in (step for code in nested_code(outermost) for step in dis.get_instructions(code)):
        if step.opname == "IMPORT_NAME":
            _vet_module(step.argval)
        is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        is_variable = step.opname in ("LOAD_NAME", "LOAD_GLOBAL")
        if (is_attribute and _WRITING.fullmatch(step.argval)) or (is_variable and step.argval in _UNFORESEEABLE):
            raise _BarredError(step.argval)


def _vet_home(thing: Any) -> bool:
    """Whether it belongs to a module, and not to the notebook."""
    if is_imported := (home := getattr(thing, "__module__", None)) in sys.modules and home != "__main__":
        _vet_module(str(home))
    return is_imported


def _vet_module(name: str) -> None:
    if not _ONLY_COMPUTE.fullmatch(name):
        raise _BarredError(name)
