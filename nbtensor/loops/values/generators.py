"""Sources of random numbers. Native code works on their own state, so there is nothing to write back."""

from __future__ import annotations

import ctypes
import random
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython
from nbtensor.loops.cpython import HEAD, word_at
from nbtensor.loops.values.base import Require, Sizes, Value
from nbtensor.loops.values.known import Opaque

STATE = "random state"  # its region


@dataclass(frozen=True)
class Generator(Opaque):
    @property
    def bits(self) -> UOp:
        """The address of NumPy's `bitgen_t`: a state, and the functions that step it."""
        return self.pointer + (offset_of_bits(self.of) or 0)

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        found = super().unboxed(pointer, require)
        if self.of is random.Random:
            cpython.decref(answer := cpython.call_python(is_native, pointer))
            require(answer.eq(cpython.held(True)))
        return found

    def example(self, sizes: Sizes) -> Any:
        return np.random.default_rng(0) if self.of is np.random.Generator else self.of(0)

    @property
    def is_inert(self) -> bool:
        return True


def is_native(generator: Any) -> bool:
    if type(generator) is random.Random:
        return vars(generator).keys() <= {"gauss_next"} and _twister_is_as_expected()
    return offset_of_bits(generator.__class__) is not None


@cache
def offset_of_bits(cls: type) -> int | None:
    """No header gives these layouts, so they are found in a sample, and checked."""
    bits = np.random.PCG64(0)
    sample = cls(bits)
    offset = next((n for n in range(HEAD, HEAD + 32, 8) if word_at(id(sample) + n) == bits.ctypes.state_address), None)
    if offset is None or cls is np.random.Generator:
        return offset
    sample.normal()
    spare = sample.get_state(legacy=False)["gauss"]
    return offset if ctypes.c_double.from_address(id(sample) + offset + SPARE_NORMAL.offset).value == spare else None


# From the bits of a RandomState
HAS_SPARE_NORMAL, SPARE_NORMAL = code.Member(48, STATE, code.INT), code.Member(56, STATE, code.DOUBLE)
TWISTER_POSITION, TWISTER_WORDS = HEAD, HEAD + 4


@cache
def _twister_is_as_expected() -> bool:
    sample = random.Random(0)
    position, *words = (ctypes.c_uint32 * 625).from_address(id(sample) + TWISTER_POSITION)
    return bool(sample.getstate()[1] == (*words, position))
