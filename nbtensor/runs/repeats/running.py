"""Takes a script through as many passes as it can, from one entry."""

from __future__ import annotations

import copy
import operator
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, repeat
from operator import length_hint
from typing import Any

import numpy as np

from nbtensor.capture.loops.written import END, Offer
from nbtensor.capture.pending import Pending
from nbtensor.capture.recorder import LONGEST
from nbtensor.runs.repeats import late
from nbtensor.runs.repeats.chains import BrokenChainError
from nbtensor.runs.repeats.launching import Launching
from nbtensor.runs.repeats.script import FAILURES, MismatchError
from nbtensor.runs.repeats.tracing import Traced

FEWEST_PASSES, MOST_PASSES = 6, 1 << 14  # then the variables are read again, as another thread may have set one
LONGEST_CHAIN = 36  # launches
TURN = 12  # passes, after which the usual rings of storage are as they were

_COUNTERS = (type(iter(range(0))), repeat)  # the second is for the passes of a `while` loop
_SEQUENCES = (type(iter([0])), type(iter((0,))), type(iter(np.empty(0))))


class Running:
    count = 0
    culprit: Sequence[Hashable] = ()  # the branch that went the other way, if one did

    def __init__(
        self, traced: Traced, registers: list[Any], offer: Offer, pending: Pending, launching: Launching
    ) -> None:
        self.traced, self.registers, self.pending, self.launching = traced, registers, pending, launching
        self.item, self.items = offer.item, offer.items
        self.done: list[Any] | None = None  # the registers of the latest pass
        self.most = min(MOST_PASSES, max(8 * LONGEST // traced.effort, FEWEST_PASSES))

    def run(self) -> None:
        """After a BrokenChainError nothing has changed, and the passes can be run again one by one."""
        may_chain = self.traced.may_chain and self.launching.may_chain and type(self.items) in _COUNTERS + _SEQUENCES
        self.launching.listen()
        try:
            with np.errstate(all="raise", under="ignore"):
                self.in_chains() if may_chain else self.one_by_one(self.items, self.most)
        except BrokenChainError:
            self.launching.may_chain, self.done = False, None
            raise
        finally:
            if self.done:
                self.traced.leave(self.done)

    def goes_on(self) -> bool:
        return self.item is not END and self.count < self.most and not self.pending.held_interrupt

    def one_by_one(self, items: Iterator[Any], passes: int) -> None:
        traced, registers, end, states = self.traced, self.registers, self.count + passes, list[Any]()
        attempt, commit, retire, move, at = (
            traced.attempt,
            traced.commit,
            traced.retire,
            traced.move,
            traced.script.item,
        )
        generators = [registers[each] for each in traced.generators]
        try:
            while self.count < end and self.goes_on():
                registers[at], states = self.item, generators and [*map(late.state_of, generators)]
                attempt(registers)
                commit(registers)
                if self.done:
                    retire(self.done)
                self.done, registers, self.count, states = registers, [*move(registers)], self.count + 1, []
                self.item = next(items, END)
        except FAILURES as error:
            self.most, self.culprit = 0, error.args if type(error) is MismatchError else ()
        finally:
            self.registers = registers
            for generator, state in zip(generators, states, strict=False):
                late.restore(generator, state)

    def in_chains(self) -> None:
        """The loop's own iterator stays where it is until they have all run. The first pass compiles the launches."""
        traced, chains = self.traced, self.launching.chains
        items = self.items if type(self.items) is repeat else copy.copy(self.items)
        passes = max(min(LONGEST_CHAIN // traced.tally.launches, LONGEST // 4 // traced.effort), 1)
        passes -= passes % TURN * (passes > TURN)
        self.one_by_one(items, 1)
        try:
            while self.goes_on():
                chains.queue = [] if self.launching.may_chain else None
                before = self.registers.copy()
                self.one_by_one(items, passes)
                before[traced.script.item] = self.registers[traced.script.item]
                chains.end()
                is_alike = traced.ignores_item and all(map(operator.is_, before, self.registers))
                while is_alike and chains.latest and type(items) in _COUNTERS and self.goes_on():
                    if not self.take_again(items, passes):
                        break
        except BaseException:
            chains.queue = self.done = None
            raise
        deque(islice(self.items, self.count), 0)

    def take_again(self, items: Iterator[Any], passes: int) -> bool:
        """The next passes would make the very same launches, so no Python runs between them."""
        if length_hint(items, passes) < passes - 1 or not self.done:
            return False
        self.launching.chains.again()
        self.done[self.traced.script.item] = [self.item, *islice(items, passes - 1)][-1]
        self.item, self.count = next(items, END), self.count + passes
        return True
