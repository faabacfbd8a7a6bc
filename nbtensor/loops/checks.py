"""The checks of arithmetic, which wait until their results are about to matter. Most then merge or vanish.

NumPy's warnings are given by Python itself: the first fault at a place is an exit. If the filters would drop a repeat,
the place is then muted, so data full of NaN runs at full speed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import BOOL, FALSE, Slot, Word, all_of, any_of, is_finite, not_, when
from nbtensor.loops.routines import routine

TO_MUTE = Word("to mute")  # the address of the byte that mutes the fault behind this exit


@dataclass
class _Suspect:
    """A float result, which is at fault if it is not finite although its operands were."""

    result: UOp
    operands: tuple[UOp, ...]
    warns: UOp
    raises: UOp
    is_covered: bool = False  # it would make a later result not finite too


class Checks:
    def __init__(self, leave_if: Callable[[UOp], None]) -> None:
        self.leave_if = leave_if
        self.postponed: Slot | None = None  # gains bits from faults that only warn, if they are looked for later
        self.suspects: list[_Suspect] = []
        self.doubts: list[tuple[UOp, list[UOp]]] = []  # integers, and the conditions on which each has wrapped

    def suspect(self, result: UOp, operands: Sequence[UOp], warns: UOp, raises: UOp = FALSE, spreads: int = 0) -> UOp:
        """The first `spreads` operands cannot be infinite or NaN and leave the result finite."""
        if warns.highest or raises.highest:
            for earlier in self.suspects:
                earlier.is_covered |= earlier.result in operands[:spreads]
            self.suspects.append(_Suspect(result, tuple(operands), warns, raises))
        return result

    def cover(self, result: UOp) -> bool:
        """For a result that will be looked at later anyway. Whether it was a suspect."""
        found = [each for each in self.suspects if each.result is result]
        for each in found:
            each.is_covered = True
        return bool(found)

    def doubt(self, result: UOp, conditions: Sequence[UOp]) -> UOp:
        if open_ones := [condition for condition in conditions if condition.highest]:
            self.doubts.append((result, open_ones))
        return result

    def take_doubts(self, operand: UOp) -> list[UOp]:
        """For an operation whose low bits rest only on the low bits of its operands."""
        found = next((index for index, (value, _) in enumerate(self.doubts) if value is operand), None)
        return [] if found is None else self.doubts.pop(found)[1]

    def warns_if(self, condition: UOp, is_numpy: UOp) -> None:
        """For a fault of integers. With Python's own it is always an exit."""
        if self.postponed:
            self.leave_if(condition)
        elif condition.highest:
            self.settle()
            with when(condition, is_rare=True):
                self.leave_if(any_of(not_(is_numpy), is_heard(flags(), is_numpy)))

    def settle(self) -> None:
        doubts, suspects, self.doubts, self.suspects = self.doubts, self.suspects, [], []
        for _, conditions in doubts:
            for condition in conditions:
                self.leave_if(condition)
        if self.postponed:
            for each in suspects:
                if not (each.is_covered or each.raises.highest):
                    bits = (each.result - each.result).bitcast(dtypes.of(f"int{each.result.dtype.bits}"))
                    self.postponed.set(self.postponed.get() | code.word(bits))
                elif each.raises.highest:
                    self.leave_if(~is_finite(each.result))
        elif suspects:
            results = [each.result for each in suspects if not each.is_covered]
            with when(not_(all_of(*map(is_finite, results))), is_rare=True):
                found = code.NULL
                for each in suspects:
                    found = _fault_in(found, flags(), each.result, each.warns, each.raises, *each.operands)
                TO_MUTE.set(found.maximum(0))
                self.leave_if(found.ne(0))


def flags() -> UOp:
    """Bytes that mute the faults of one operation."""
    return code.in_context(("muted", next(code.module().serials)))


@routine("inline")
def is_heard(flag: UOp, condition: UOp) -> UOp:
    heard = condition & ~code.load(BOOL, flag, 0, "muted")
    with when(heard):
        TO_MUTE.set(flag)
    return heard


@routine("near")
def _fault_in(earlier: UOp, muted: UOp, result: UOp, warns: UOp, raises: UOp, *operands: UOp) -> UOp:
    """The byte that would mute it, or -1 if it raises. It writes nothing, so loads can be moved past it."""
    is_invalid = all_of(result.ne(result), *(each.eq(each) for each in operands))
    is_infinite = all_of(abs(result).eq(float("inf")), *map(is_finite, operands))
    is_pole = any_of(*(each.eq(0) for each in operands))
    fault = is_invalid | is_infinite
    flag = muted + code.choose(is_invalid, 2, code.word(is_pole))
    found = code.choose(fault & warns & ~code.load(BOOL, flag, 0, "muted"), flag, earlier)
    return code.choose(fault & raises, -1, found)
