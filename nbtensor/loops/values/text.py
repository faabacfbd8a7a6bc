"""Strings and bytes, as rows of 32-bit code points. A `bytearray` is used in place."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code, cpython
from nbtensor.loops.code import INT, LENGTHS, NULL, WORD, Slot, when, word
from nbtensor.loops.cpython import api
from nbtensor.loops.values import heap
from nbtensor.loops.values.base import Parts, Read, Require, Sizes, Value, part
from nbtensor.loops.values.known import Opaque

TEXT = "text"


@dataclass(frozen=True)
class Text(Value):
    of: type = str
    is_single: bool = False  # it is one character
    literal: str | bytes | None = None
    is_numpy: bool = False  # it is an `np.str_`
    data: UOp = part()
    length: UOp = part()
    pointer: UOp = part()  # to its object, or null if there is none

    @property
    def family(self) -> Hashable:
        return Text, self.cls

    @property
    def cls(self) -> type:
        return np.str_ if self.is_numpy else self.of

    def point(self, index: code.Int) -> UOp:
        if self.literal and (at := code.fixed(word(index))) is not None and 0 <= at < len(self.literal):
            return UOp.const(ord(self.literal[at : at + 1]), INT)
        return code.load(INT, self.data, word(index) * 4, TEXT, (0, 0x10FFFF))

    def piece(self, start: UOp, length: UOp) -> Text:
        return Text(self.of, code.fixed(length) == 1, data=self.data + start * 4, length=length)

    def parts(self) -> Parts:
        return [(("data",), self.data), (("length",), self.length), (("object",), self.pointer)]

    def built(self, read: Read) -> Self:
        known = 1 if self.is_single else None if self.literal is None else len(self.literal)
        length = read(("length",), WORD) & LENGTHS[1] - 1 if known is None else word(known)
        pointer = NULL if self.is_single else read(("object",), WORD)
        return replace(self, data=read(("data",), WORD), length=length, pointer=pointer)

    def joined(self, other: Text) -> Self:
        return self if self == other else type(self)(self.of, self.is_single and other.is_single, None, self.is_numpy)

    def erased(self) -> Value:
        return replace(self, is_single=False, literal=None)

    def boxed(self) -> UOp:
        result = Slot(cpython.increfed(self.pointer))
        with when(self.pointer.eq(0)):
            made = api("PyUnicode_FromKindAndData", UOp.const(4, INT), self.data, self.length)
            if self.of is bytes:
                made = cpython.call_consuming(str.encode, made, cpython.increfed(cpython.held("latin-1")))
            result.set(cpython.call_consuming(np.str_, made) if self.is_numpy else made)
        return result.get()

    def unboxed(self, pointer: UOp, require: Require) -> Value:
        require(cpython.is_a(pointer, self.cls))
        length = api("PyObject_Size", pointer)
        require(length.eq(1) if self.is_single else code.TRUE)
        if self.literal is not None:
            equal = UOp.const(2, INT)
            require(api("PyObject_RichCompareBool", pointer, cpython.held(self.literal), equal, result=INT).eq(1))
        require((data := heap.try_to_allocate(length * 4)).ne(0))
        if self.of is str:
            api("PyUnicode_AsUCS4", pointer, data, length, UOp.const(0, INT))
        else:
            source = api("PyBytes_AsString", pointer)
            with code.counting(length) as index:
                code.store(code.load(dtypes.uint8, source, index, cpython.OBJECTS).cast(INT), data, index * 4, TEXT)
        cpython.keep(pointer, length)
        return replace(self, data=data, length=length, pointer=pointer)

    def example(self, sizes: Sizes) -> Any:
        return self.literal if self.literal is not None else self.cls("1") if self.of is str else b"1"


@dataclass(frozen=True)
class ByteArray(Opaque):
    @property
    def length(self) -> UOp:
        return cpython.SIZE[self.pointer]

    @property
    def data(self) -> UOp:
        return code.load(WORD, self.pointer, cpython.HEAD + 24, cpython.OBJECTS)

    def example(self, sizes: Sizes) -> Any:
        return bytearray(sizes.length)

    @property
    def is_inert(self) -> bool:
        return True
