"""Where a script keeps its arrays while it runs. The user's own are only read, until it leaves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbtensor.backends.device import Held, Residence
from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.arrays.numbering import flat
from nbtensor.runs.repeats.arrays import Form
from nbtensor.runs.repeats.script import require


@dataclass
class Origin:
    """The array that the user knows some storage by."""

    array: Array
    copy: Held = None  # storage that is known to equal it


def admit(residence: Residence, origin: Origin) -> Held:
    origin.copy = residence.hold(flat(origin.array))
    return origin.copy


def take_in(residence: Residence, array: Any, form: Form, may_change: bool) -> Held:
    require(type(array) is np.ndarray and array.shape == form.shape and array.dtype == form.dtype)
    if may_change or not array.flags.c_contiguous:
        require((array := array.copy("K")).flags.c_contiguous)
    return residence.hold(flat(array))


class Computed(NamedTuple):
    """In place of storage, a new array in the host's memory, which the user can be given as it is."""

    array: Array


def allocate(form: Form, residence: Residence) -> Held:
    part = np.empty(0, form.dtype).real.dtype
    return residence.empty(form.nbytes // part.itemsize, part)


def to_compute(form: Form) -> Computed:
    return Computed(form.new())


def contents(residence: Residence, held: Held) -> Array:
    return flat(held.array) if type(held) is Computed else residence.contents(held)


def fetch(residence: Residence, held: Held, form: Form) -> Array:
    return np.ndarray(form.shape, form.dtype, contents(residence, held), 0, form.strides)


def publish(form: Form, residence: Residence, origin: Origin | None, held: Held) -> Origin:
    """Gives the user an array for the storage, unless they have one."""
    if origin is None and type(held) is Computed:
        return Origin(held.array)
    if origin is None:
        origin = Origin(form.new())
        origin.array[...] = fetch(residence, held, form)
    return origin


def write_back(form: Form, residence: Residence, origin: Origin | None, held: Held) -> None:
    if origin is not None and origin.copy is not held:
        origin.array[...] = fetch(residence, held, form)
