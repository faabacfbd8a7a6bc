"""Hand the memory of a large result that has died to the next one, as clearing new pages takes as long as a kernel.

The arrays are NumPy's own in every way. They come from an allocator, as its C interface lets one define, that passes
everything on to the usual one but for a few blocks, which it keeps for a few seconds.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import cache
from typing import Any

import numpy as np
import psutil

from nbtensor import system
from nbtensor.backends.arena import SECONDS_KEPT
from nbtensor.backends.cpu.library import Library
from nbtensor.backends.cpu.machine import Machine

MOST_BLOCKS = 8
SIZES = range(4 << 20, min(256 << 20, psutil.virtual_memory().total // (8 * MOST_BLOCKS)))  # in bytes

_SET_HANDLER, _GET_HANDLER, _DEFAULT_HANDLER = 304, 305, 306  # in the table of NumPy's C interface

# A kept block holds its own size. `handler` is NumPy's PyDataMem_Handler.
_TEXT = """
@kept = internal global [{blocks} x ptr] zeroinitializer
@is_open = global i64 0
@handler = global {{[8 x i8], [119 x i8], i8, ptr, ptr, ptr, ptr, ptr}} {{
  [8 x i8] c"nbtensor", [119 x i8] zeroinitializer, i8 1, ptr inttoptr (i64 {context} to ptr),
  ptr @take, ptr @usual_calloc, ptr @usual_realloc, ptr @keep
}}

declare ptr @usual_malloc(ptr, i64)
declare ptr @usual_calloc(ptr, i64, i64)
declare ptr @usual_realloc(ptr, ptr, i64)
declare void @usual_free(ptr, ptr, i64)

; Goes through the kept blocks for one of that size. The others are kept again, or freed if no more may be.
define ptr @take(ptr %context, i64 %size) {{
entry:
  br label %look
look:
  %number = phi i64 [0, %entry], [%next, %go_on]
  %place = getelementptr ptr, ptr @kept, i64 %number
  %word = atomicrmw xchg ptr %place, i64 0 seq_cst
  %block = inttoptr i64 %word to ptr
  %is_empty = icmp eq i64 %word, 0
  br i1 %is_empty, label %go_on, label %measure
measure:
  %own = load i64, ptr %block
  %fits = icmp eq i64 %own, %size
  br i1 %fits, label %found, label %put_back
found:
  ret ptr %block
put_back:
  call void @keep(ptr %context, ptr %block, i64 %own)
  br label %go_on
go_on:
  %next = add i64 %number, 1
  %is_last = icmp eq i64 %next, {blocks}
  br i1 %is_last, label %allocate, label %look
allocate:
  %new = call ptr @usual_malloc(ptr %context, i64 %size)
  ret ptr %new
}}

define void @keep(ptr %context, ptr %block, i64 %size) {{
entry:
  %open = load atomic i64, ptr @is_open seq_cst, align 8
  %is_open = icmp ne i64 %open, 0
  %excess = sub i64 %size, {least}
  %suits = icmp ult i64 %excess, {spread}
  %is_wanted = and i1 %is_open, %suits
  br i1 %is_wanted, label %label, label %free
label:
  store i64 %size, ptr %block
  %word = ptrtoint ptr %block to i64
  br label %look
look:
  %number = phi i64 [0, %label], [%next, %go_on]
  %place = getelementptr ptr, ptr @kept, i64 %number
  %outcome = cmpxchg ptr %place, i64 0, i64 %word seq_cst seq_cst
  %is_kept = extractvalue {{i64, i1}} %outcome, 1
  br i1 %is_kept, label %done, label %go_on
go_on:
  %next = add i64 %number, 1
  %is_last = icmp eq i64 %next, {blocks}
  br i1 %is_last, label %free, label %look
free:
  call void @usual_free(ptr %context, ptr %block, i64 %size)
  br label %done
done:
  ret void
}}

; No block has the size of one byte, so each is freed.
define void @close() {{
  store atomic i64 0, ptr @is_open seq_cst, align 8
  %context = inttoptr i64 {context} to ptr
  %byte = call ptr @take(ptr %context, i64 1)
  call void @usual_free(ptr %context, ptr %byte, i64 1)
  ret void
}}
"""


def _c_function(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))


_pointer_in = _c_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_capsule = _c_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
_INTERFACE = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
_TABLE = ctypes.cast(_pointer_in(_INTERFACE, None), ctypes.POINTER(ctypes.c_size_t))
_USUAL = ctypes.py_object.from_address(_TABLE[_DEFAULT_HANDLER]).value
_CAPSULE_NAME = _c_function("PyCapsule_GetName", ctypes.c_void_p, ctypes.py_object)(_USUAL)
_USUAL_FUNCTIONS = _pointer_in(_USUAL, _CAPSULE_NAME)
_current_handler = ctypes.PYFUNCTYPE(ctypes.py_object)(_TABLE[_GET_HANDLER])


def copy_of_usual_handler() -> Any:
    """NumPy's own allocator in a new capsule, or None if another is in use, which might count on an array's size."""
    return _new_capsule(_USUAL_FUNCTIONS, _CAPSULE_NAME, None) if _current_handler() is _USUAL else None


def recycled(allocate: Callable[..., Any], *args: Any) -> Any:
    """Calls a function of NumPy's that makes one array, whose every element is going to be written."""
    return _recycler().call(allocate, args)


def recycled_if_large(size: int, allocate: Callable[..., Any], *args: Any) -> Any:
    return recycled(allocate, *args) if size in SIZES else allocate(*args)


class _Recycler:
    def __init__(self) -> None:
        context, *functions = (ctypes.c_size_t * 5).from_address(_USUAL_FUNCTIONS + 128)
        symbols = dict(zip(("usual_malloc", "usual_calloc", "usual_realloc", "usual_free"), functions, strict=True))
        text = _TEXT.format(blocks=MOST_BLOCKS, least=SIZES.start, spread=len(SIZES), context=context)
        library = Library([text], Machine.host(), ["handler", "is_open", "close"], symbols)
        library.keep_for_good()
        handler, is_open, close = library.addresses
        self._handler, self._is_open = _new_capsule(handler, _CAPSULE_NAME, None), ctypes.c_int64.from_address(is_open)
        self._set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(_TABLE[_SET_HANDLER])
        self._close = ctypes.PYFUNCTYPE(None)(close)
        self._timer = threading.Timer(SECONDS_KEPT, self._close)
        system.around_fork(after_in_child=self._close)  # the timer does not come along

    def call(self, allocate: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if not self._timer.is_alive():
            self._timer = timer = threading.Timer(SECONDS_KEPT, self._close)
            timer.daemon = True
            self._is_open.value = 1
            try:
                timer.start()
            except RuntimeError:  # there is no room for a thread
                self._close()
        context = copy_context()  # NumPy's choice of allocator is a context variable
        context.run(self._set_handler, self._handler)
        return context.run(allocate, *args)


_recycler = cache(_Recycler)
