"""A field or a shared variable that is given new arrays holds a reference to the latest, so that the others are reused.

The reference lies in a list of one item, which the exit frees. A reader only borrows it, as from any variable.
"""

from __future__ import annotations

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import NULL, WORD, Slot, when
from nbtensor.loops.cpython import OBJECTS, REFERENCES
from nbtensor.loops.routines import a_word, routine
from nbtensor.loops.values.arrays import Array, keep_if_counted
from nbtensor.loops.values.base import Value

HOLDERS = "holders"  # the region of the words that point to those items


def is_held(value: Value) -> bool:
    return isinstance(value, Array) and value.is_counted


def fit_to_hold(value: Value) -> Value:
    return value if is_held(value) else value.lasting()


def hold(place: UOp, value: Value) -> UOp:
    """The word at the place is zero at first. It gives the earlier reference or null, for the caller to release."""
    if not (is_held(value) and isinstance(value, Array)):
        return NULL
    return exchange(place, value.counted, value.size * value.dtype.itemsize)


def are_used() -> bool:
    """By the code that has been written so far."""
    return bool(code.module().names_of(exchange))


@routine("glue", a_word)
def exchange(place: UOp, reference: UOp, size: UOp) -> UOp:
    with when(reference.ne(0) & code.load(WORD, place, 0, HOLDERS).eq(0), is_rare=True):
        code.store(_new_item(reference, size), place, 0, HOLDERS)
    earlier = Slot(NULL)
    with when((item := code.load(WORD, place, 0, HOLDERS)).ne(0)):
        earlier.set(code.load(WORD, item, 0, OBJECTS))
        code.store(reference, item, 0, OBJECTS)
        with when(reference.ne(0)):
            REFERENCES[reference] += 1
    return earlier.get()


@routine("cold", a_word)
def _new_item(reference: UOp, size: UOp) -> UOp:
    """Its address. If there is no memory it is null, and the array lasts until the exit."""
    item = Slot(NULL)
    with cpython.locked(), code.either((holder := cpython.api("PyList_New", 1)).eq(0)) as (failed, succeeded):
        with failed:
            cpython.clear_error()
            keep_if_counted(reference, size)
        with succeeded:
            cpython.keep(holder, size)
            item.set(cpython.LIST_ITEMS[holder])
            cpython.decref(holder)
    return item.get()
