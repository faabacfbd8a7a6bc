"""Python's and NumPy's objects and C functions, as native code reaches them. It holds the GIL, unless in a task."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import DType, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import INT, LENGTHS, NULL, WORD, Int, Member, Word, when
from nbtensor.loops.routines import routine

HEAD = object.__basicsize__
OBJECTS = "objects"

TYPE = Member(HEAD - 8, OBJECTS)
REFERENCES = Member(HEAD - 16, OBJECTS, INT)  # the low half, which is the count in every version
SIZE = Member(HEAD, OBJECTS, bounds=LENGTHS)  # of a list, a tuple or bytes
LIST_ITEMS = Member(HEAD + 8, OBJECTS)
ARRAY_DATA, ARRAY_SHAPE, ARRAY_STRIDES, ARRAY_BASE, ARRAY_DTYPE, ARRAY_WEAK_REFERENCES = (
    Member(HEAD + offset, OBJECTS) for offset in (0, 16, 24, 32, 40, 56)
)
ARRAY_HANDLER = Member(HEAD + 72, OBJECTS)  # the capsule of the allocator that is to free its data
ARRAY_NDIM, ARRAY_FLAGS = Member(HEAD + 8, OBJECTS, INT), Member(HEAD + 48, OBJECTS, INT)
DTYPE_TYPE, DTYPE_BYTE_ORDER = Member(HEAD, OBJECTS), Member(HEAD + 10, OBJECTS, dtypes.uint8)
DTYPE_KIND = Member(HEAD + 8, OBJECTS, dtypes.uint8)
C_ORDER, F_ORDER, OWNS_DATA, ALIGNED, WRITABLE = 0x1, 0x2, 0x4, 0x100, 0x400

RESULT = Word("result")  # a list, for the error that a call into Python raised, or its result if that was unexpected
KEPT = Word("kept")  # a list of what must live until the exit
GARBAGE = Word("garbage")  # at most so many bytes would be freed by an exit

GARBAGE_LIMIT = Word("garbage limit")
IS_DUE = Word("is due")  # an exit should come soon, between two passes
FUEL = Word("fuel")  # the work that may be done before the next look at interrupts

_NUMPY_API = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_Resize": 80,
    "PyArray_SetBaseObject": 282,
    "GetArrFuncs": 365,
}
# Their places in `PyArray_ArrFuncs`
_ARRAY_FUNCTIONS = {"argmax": 26, "argmin": 46, "sort": 33, "stable sort": 35, "argsort": 36, "stable argsort": 38}


def api(name: str, *arguments: Int, result: DType | None = WORD) -> UOp:
    code.symbol(name, _address(name))
    return code.call(result, name, *arguments)


@cache
def _address(name: str) -> int:
    if name in _NUMPY_API:
        table = capsule_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]
        return word_at(table + 8 * _NUMPY_API[name])
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def array_function(dtype: np.dtype[Any], name: str, *arguments: Int) -> UOp:
    """Calls one of NumPy's C functions for contiguous elements of that type. It gives zero if all went well."""
    table = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(_address("GetArrFuncs"))(dtype)
    code.symbol(symbol := f"numpy.{name.replace(' ', '_')}.{dtype}", word_at(table + 8 * _ARRAY_FUNCTIONS[name]))
    return code.call(INT, symbol, *arguments, NULL)


def object_at(address: int) -> Any:
    return ctypes.cast(address, ctypes.py_object).value


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def index_of(thing: Any) -> int:
    """Its place among the objects that the code mentions."""
    things = code.module().held
    index = next((index for index, each in enumerate(things) if each is thing), len(things))
    things[index : index + 1] = [thing]
    return index


def place_of(index: int) -> Word:
    return Word(("held", index))


def held(thing: Any) -> UOp:
    """The address of its counterpart in this entry."""
    return place_of(index_of(thing)).get()


def is_a(pointer: UOp, cls: type) -> UOp:
    return TYPE[pointer].eq(held(cls))


def tuple_item(pointer: UOp, index: Int) -> UOp:
    return code.load(WORD, pointer, code.word(index) * 8 + tuple.__basicsize__, OBJECTS)


def increfed(pointer: UOp) -> UOp:
    api("Py_IncRef", pointer, result=None)
    return pointer


def decref(*pointers: UOp) -> None:
    """They may be null."""
    for pointer in pointers:
        api("Py_DecRef", pointer, result=None)


@contextmanager
def locked() -> Iterator[None]:
    """Surrounds the calls of Python that a task may make too."""
    state = api("PyGILState_Ensure", result=INT)
    yield
    api("PyGILState_Release", state, result=None)


def clear_error() -> None:
    api("PyErr_Clear", result=None)


@routine("cold")
def save_error() -> None:
    parts = code.stacked(0, 0, 0)
    for name in ("PyErr_Fetch", "PyErr_NormalizeException"):
        api(name, parts, parts + 8, parts + 16, result=None)
    cls, error, traceback = (code.load(WORD, parts, offset, "stack") for offset in (0, 8, 16))
    with when(traceback.ne(0)):
        api("PyException_SetTraceback", error, traceback, result=INT)
    api("PyList_Append", RESULT.get(), error, result=INT)
    decref(cls, error, traceback)


def call_python(function: Any, *arguments: UOp) -> UOp:
    """A new reference, or null. The function is an object, or the address of one."""
    function = function if isinstance(function, UOp) else held(function)
    return api("PyObject_Vectorcall", function, code.stacked(*arguments), len(arguments), NULL)


def call_consuming(function: Any, *arguments: UOp) -> UOp:
    result = call_python(function, *arguments)
    decref(*arguments)
    return result


def call_for_memory(function: Any, *arguments: UOp) -> UOp:
    """Null if there is none. Any other error is from the handler of a signal, and is raised at the exit."""
    with when((result := call_consuming(function, *arguments)).eq(0)):
        with when(api("PyErr_ExceptionMatches", held(MemoryError), result=INT).eq(0)):
            save_error()
        clear_error()
    return result


def new_tuple(*items: UOp) -> UOp:
    """It takes over the references."""
    result = api("PyTuple_New", len(items))
    with when(result.ne(0)):
        for index, item in enumerate(items):
            code.store(item, result, tuple.__basicsize__ + 8 * index, OBJECTS)
    return result


def new_int(value: Int) -> UOp:
    return api("PyLong_FromLongLong", value)


@routine("cold")
def keep(pointer: UOp, size: UOp) -> None:
    api("PyList_Append", KEPT.get(), pointer, result=INT)
    count_as_garbage(size + 64)


def count_as_garbage(size: UOp) -> None:
    GARBAGE.set(GARBAGE.get() + size)
    with when(GARBAGE.get() > GARBAGE_LIMIT.get()):
        IS_DUE.set(1)
        FUEL.set(-1)
