"""A field or a shared variable that is given new arrays holds a reference to the latest, so that the others are reused.

The reference lies in a list of one item, which the exit frees. A reader only borrows it, as from any variable.
"""

from __future__ import annotations

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.code import NULL, WORD, Slot, when
from nbtensor.loops.cpython import OBJECTS, REFERENCES
from nbtensor.loops.routines import a_word, routine
from nbtensor.loops.values.arrays import Array, bytes_kept, keep_if_counted
from nbtensor.loops.values.base import Value

HOLDERS = "holders"  # the region of their places
SIZE = 16  # of a place, which has the item's address, and the most bytes that it has held
_ITEM, _MOST_HELD = code.Member(0, HOLDERS), code.Member(8, HOLDERS)


def is_held(value: Value) -> bool:
    return isinstance(value, Array) and value.is_counted


def fit_to_hold(value: Value) -> Value:
    return value if is_held(value) else value.lasting()


def clear(place: UOp) -> None:
    _ITEM[place] = _MOST_HELD[place] = NULL


def hold(place: UOp, value: Value) -> UOp:
    """The place is clear at first. It gives the earlier reference or null, for the caller to release."""
    if not (is_held(value) and isinstance(value, Array)):
        return NULL
    return exchange(place, value.counted, value.size * value.dtype.itemsize)


def are_used() -> bool:
    """By the code that has been written so far."""
    return bool(code.module().names_of(exchange))


@routine("glue", a_word)
def exchange(place: UOp, reference: UOp, size: UOp) -> UOp:
    with when(reference.ne(0) & _ITEM[place].eq(0), is_rare=True):
        _ITEM[place] = _new_item(reference, size)
    with when(reference.ne(0)), when((size := bytes_kept(reference, size)) > (most := _MOST_HELD[place]), is_rare=True):
        cpython.count_as_garbage(size - most)  # as its owner may be dropped unseen
        _MOST_HELD[place] = size
    earlier = Slot(NULL)
    with when((item := _ITEM[place]).ne(0)):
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
            cpython.keep(holder, NULL)
            item.set(cpython.LIST_ITEMS[holder])
            cpython.decref(holder)
    return item.get()
