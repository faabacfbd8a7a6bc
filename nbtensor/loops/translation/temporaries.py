"""The references that a statement holds until its end. They lie in the shadow, so that an exit can release them."""

from __future__ import annotations

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.code import WORD
from nbtensor.loops.translation.shadow import Shadow
from nbtensor.loops.values import allocation


class Temporaries:
    def __init__(self, shadow: Shadow) -> None:
        self.shadow = shadow
        self.offsets: list[int] = []  # of all of the function's
        self.current: list[int] = []  # those of this statement

    def add(self, reference: UOp) -> None:
        shadow = self.shadow
        self.offsets.append(offset := shadow.offset(len(self.offsets), WORD))
        self.current.append(offset)
        with code.into(code.module().writer.prologue):
            code.store(0, shadow.address, offset, shadow)
        code.store(reference, shadow.address, offset, shadow)

    def count(self, reference: UOp) -> UOp:
        held = (code.load(WORD, self.shadow.address, offset, self.shadow) for offset in self.current)
        return sum((code.word(each.eq(reference)) for each in held), start=code.NULL)

    def release(self) -> None:
        for offset in self.current:
            allocation.release_reference(code.load(WORD, self.shadow.address, offset, self.shadow))
            code.store(0, self.shadow.address, offset, self.shadow)
        self.current = []

    def release_all(self, address: UOp) -> None:
        """From a shadow at that address."""
        for offset in self.offsets:
            allocation.release_reference(code.load(WORD, address, offset, self.shadow))
