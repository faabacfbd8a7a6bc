"""Drives the recorded passes of a loop: cuts the graph between them, and stops when recording does not pay.

A loop begins on trial: unless its arrays are large, NumPy does the first passes, and their tally says whether to record
the rest or to leave them to native code. So no kernel is compiled for a loop that is handed back. Every decision rests
on counts and never on the clock, so that a cell gives the same bits each time it runs.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from operator import length_hint
from types import FrameType, FunctionType
from typing import Any

from nbtensor.capture.arrays.sizes import SMALL, Trial
from nbtensor.capture.listener import Listener
from nbtensor.capture.loops.written import END, Compiler, HandBack, Offer, Repeat, Written
from nbtensor.capture.pending import Pending
from nbtensor.capture.places import Place
from nbtensor.capture.recorder import LONGEST
from nbtensor.capture.tally import LIGHT_PASS, LIGHT_PASS_WITH_WAITS, OPERATION_COST, Tally

__tracebackhide__ = True

CUT = 320  # operations in the graph of a long loop; every cut stores all the arrays that have names
EVEN_CUT = 160  # enough, if the remaining passes then make whole graphs and leave no odd one to compile
UNKNOWN_PASSES = 100
MANY_PASSES = 8  # fewer are better fused with one another than compiled as a loop
FEW_CASES = range(2, MANY_PASSES)  # the passes of a nest that native code may take all the same
PATIENCE = 3  # poor passes in a row before the original loop takes over
COMPILE_COST = 50_000_000  # as the elements that NumPy would compute in that time
LEAST_GAIN = 4_000_000  # likewise; nobody would notice less from a whole loop
LARGEST_ON_TRIAL = 1 << 19  # elements; beyond this, two passes in NumPy may take as long as compiling
LARGEST_IN_FIRST_PASS = 1_000_000  # likewise, for a loop that native code may take
ON_TRIAL_FOR_EACH_PASS = 1 << 14  # elements; a short loop would spend too many of its passes on trial
LONG_PASS = 40 * OPERATION_COST  # it would gain nothing by fusing with the next
OFFERS = 4  # passes in a row that are offered to `Loops.repeat` in vain; a shorter loop offers none
UNREPEATED_WORK = 12  # times the cost of recording it; below this, kernels that are not repeated lose to native code
LARGEST_ODD_PASS = 1 << 22  # elements; NumPy does the passes between repeats, unless they repay compiling
MINOR_PASSES, USUAL_PASS_COST = 128, 8 * OPERATION_COST  # as of a sweep along the levels of a grid

TOO_SMALL = "its passes do too little work to repay recording"
TOO_VARIED = "its passes keep changing shape, so each would need kernels of its own"


class Loops:
    """What the recorded loops of one capture share."""

    remaining: Iterable[Any] | None = None  # the items of the loop that was last handed back
    repeat: Repeat | None = None
    is_on_host = False  # kernels would run on the cores that native code has too
    hand_backs = repeats = 0
    stopping = False  # the condition of a `while` loop has failed

    def __init__(self, pending: Pending, listener: Listener, compiler: Compiler) -> None:
        self.pending, self.listener, self.compiler = pending, listener, compiler
        self.worthwhile: set[Place] = set()  # the loops that have come through a trial

    def tally(self) -> Tally:
        return Tally.of(self.pending, self.listener)


class Passes:
    """The items for the recorded form of a loop. On stopping, it leaves those that remain with `Loops`."""

    is_light = False  # a trace has shown that its passes suit native code

    def __init__(
        self, loops: Loops, loop: Written, scope: FunctionType, items: Iterator[Any], vectors: Sequence[Any] = ()
    ) -> None:
        """Taking an item reads an element of each of the vectors."""
        place, self.takeover, self.hand_backs = loop.place, loops.compiler.begin(loop, scope, items), loops.hand_backs
        self.loops, self.pending, self.place, self.items, self.vectors = loops, loops.pending, place, items, vectors
        self.loop, self.scope, self.started, self.is_repeating = loop, scope, False, False
        self.offers = OFFERS if type(self) is Passes and length_hint(items, OFFERS) >= OFFERS else 0
        self.first = self.last = self.loops.tally()
        self.earlier_nodes, self.graphs = self.pending.recorder.nodes, self.loops.listener.graphs
        self.first_noted, self.first_rounded = self.pending.recorder.noted, loops.listener.rounded_launches
        self.uncut_passes = self.cuts = self.small_passes = self.odd_passes = self.new_graphs = 0
        self.runs = self.odd_gain = 0  # of a script, and what recording the passes between them would gain
        self.sizes: set[int] = set()
        self.allowance = effort if (effort := self.pending.recorder.effort) >= LEAST_GAIN else -1
        self.first_repeats = self.repeats = loops.repeats
        passes = self.passes_left() or UNKNOWN_PASSES
        self.is_short_nest = loops.is_on_host and passes in FEW_CASES and self.takeover.is_nest()
        self.is_inner = self.pending.recorder.sizes.is_in_loop
        self.trial = self.new_trial(passes)
        self.could_go_native = loops.is_on_host and self.trial.limit > 0 and passes >= MANY_PASSES
        self.may_go_native = self.could_go_native or (self.is_short_nest and self.trial.limit > 0)

    def new_trial(self, passes: int) -> Trial:
        sizes = self.pending.recorder.sizes
        few = MANY_PASSES - 1 if sizes.is_on_trial else 1 if self.is_short_nest and not self.is_inner else PATIENCE
        if not sizes.is_applied or 0 < self.passes_left() <= few:  # it is part of the pass around it
            self.offers = 0 if sizes.is_on_trial else self.offers
            return Trial(0, passes)
        largest = LARGEST_IN_FIRST_PASS if self.loops.is_on_host else LARGEST_ON_TRIAL
        fitting = (FEW_CASES.stop if self.is_short_nest else passes) * ON_TRIAL_FOR_EACH_PASS
        sizes.begin(trial := Trial(0 if self.place in self.loops.worthwhile else min(largest, fitting), passes))
        return trial

    def __iter__(self) -> Passes:
        return self

    def __next__(self) -> Any:
        self.pending.reach(self.place)
        self.pending.cost += OPERATION_COST
        work = self.pending.recorder.work - self.last.work
        if is_minor := self.is_minor(work):
            self.last, self.trial.limit, reason = self.loops.tally(), 0, None
        elif self.started:
            self.cut()
            goes_on = self.loops.stopping or self.is_repeating
            reason = None if goes_on else self.strict_verdict() if self.pending.strict else self.verdict()
        else:
            self.flush_before_trial()
            reason = TOO_SMALL if self.pending.recorder.sizes.is_applied and self.takeover.is_expected() else None
        if reason and self.has_more():
            self.hand_back(reason)
            raise StopIteration
        self.started = True
        try:
            is_offered = self.offers and not is_minor
            return self.after_repeats(self.step(), sys._getframe(1), work) if is_offered else self.step()
        except StopIteration:
            if self.cuts:  # an outer loop then starts each of its passes alike
                self.pending.flush()
            if self.has_own_bits():
                self.takeover.note_own_bits()
            self.loops.remaining = None
            raise

    def flush_before_trial(self) -> None:
        """Kernels for the work before it would count as its own, and each later run would have to try it again."""
        if self.may_go_native and self.earlier_nodes:
            self.pending.flush()
            self.first = self.last = self.loops.tally()
            self.earlier_nodes, self.graphs = 0, self.loops.listener.graphs
            self.first_rounded = self.loops.listener.rounded_launches

    def is_minor(self, work: int) -> bool:
        """Whether the whole loop is little beside the pending work, which any other route would cut in two."""
        if self.allowance < 0:
            return False
        recorder, left, latest = self.pending.recorder, self.passes_left(), work + self.pending.cost - self.last.cost
        is_pending = 0 < self.earlier_nodes <= recorder.nodes and recorder.sizes.is_applied
        is_short = (left or self.started) and left <= MINOR_PASSES
        is_steady = not work or (work > SMALL and len(self.sizes | {work}) < PATIENCE)
        expected = latest + left * (latest if self.started else USUAL_PASS_COST)
        fits = is_pending and is_short and is_steady and expected <= self.allowance
        self.allowance = self.allowance - latest if fits else -1
        self.sizes.update([work] if fits and work else [])
        return self.allowance >= 0

    def step(self) -> Any:
        if self.loops.stopping:
            self.loops.stopping = False
            raise StopIteration
        if self.vectors:
            self.pending.fill(self.vectors)
        return next(self.items)

    def after_repeats(self, item: Any, frame: FrameType, work: int) -> Any:
        """The item of the first pass that is left to Python."""
        loops, self.offers, self.is_repeating = self.loops, self.offers - (not self.may_go_native), False
        is_in_scope = frame.f_code.co_flags & inspect.CO_OPTIMIZED or frame.f_locals is frame.f_globals
        if not (loops.repeat and is_in_scope) or self.pending.recorder.defers_scalars:
            return item
        repeated = loops.repeat(Offer(self.loop, self.scope, item, self.items, self.vectors, work, self.may_go_native))
        if repeated and repeated.suits_native_code:
            self.trial.limit, self.is_light = LARGEST_ODD_PASS, True
        elif repeated and repeated.gain is None:
            self.offers = self.trial.limit = 0
        elif repeated and repeated.gain is not None:
            loops.repeats += 1
            self.offers, self.last, item = OFFERS, loops.tally(), repeated.item
            self.is_repeating, self.may_go_native = True, False
            self.trial.limit = 0 if self.are_odd_passes_costly(repeated.passes, repeated.gain) else LARGEST_ODD_PASS
        if item is END:
            raise StopIteration
        return item

    def are_odd_passes_costly(self, period: int, gain: int) -> bool:
        """Whether those that a script leaves to Python repay compiling. The second shows how often they come."""
        self.runs += 1
        if self.runs > 1:
            to_come = self.passes_left() // (period + 1) if period > 1 else 0
            self.odd_gain = max(self.odd_gain, (self.runs + to_come) * gain)
        return self.odd_gain > COMPILE_COST / 2

    def has_more(self) -> bool:
        return length_hint(self.items, 1) > 0

    def passes_left(self) -> int:
        return length_hint(self.items, 0)

    def cut(self) -> None:
        self.pending.recorder.end_pass()
        nodes = self.pending.recorder.nodes
        if nodes < self.earlier_nodes:
            self.earlier_nodes = 0
        own = nodes - self.earlier_nodes
        self.uncut_passes = self.uncut_passes + 1 if own else 0
        if self.is_piling_up(own):
            self.pending.recorder.recomputes, self.new_graphs, own = False, -1, CUT
        if own and 2 * self.pending.recorder.effort > LONGEST:  # or it would be cut in the middle of a pass
            own = CUT
        if own >= CUT or (own >= EVEN_CUT and (left := self.passes_left()) and left % self.uncut_passes == 0):
            self.pending.flush()
            self.cuts += 1
            self.earlier_nodes = self.uncut_passes = 0

    def is_piling_up(self, nodes: int) -> bool:
        """Whether each pass takes a scalar from all the pending work of those before it, in a graph of its own."""
        graphs, self.graphs = self.graphs, self.loops.listener.graphs
        return nodes > 0 and self.uncut_passes > 1 and self.graphs > graphs and self.pending.recorder.recomputes

    def verdict(self) -> str | None:
        """Why the passes to come should not be recorded, if the latest ones show that."""
        before, now = self.last, self.loops.tally()
        self.last, size = now, now.work - before.work
        may_go_native, self.may_go_native = self.may_go_native, False
        middling = UNREPEATED_WORK * (now.cost - before.cost)
        if may_go_native and self.is_short_nest:
            is_long = now.cost - before.cost >= LONG_PASS or self.loops.hand_backs > self.hand_backs
            if is_long and (now.suits_native_code(before, middling) or not now.repays(before)):
                return TOO_SMALL
            self.sizes.add(size)  # it has no second pass to spare for its trial
        elif may_go_native and self.is_better_native(now, before, self.light_pass(now.launches > before.launches)):
            return TOO_SMALL
        if self.is_unrepeatable() and self.is_better_native(now, before, middling):
            return TOO_SMALL
        may_yet_go = self.could_go_native and 0 < self.offers < OFFERS and now.suits_native_code(before, middling)
        if may_go_native:
            self.trial.limit = min(self.trial.limit, LARGEST_ON_TRIAL)
        if self.trial.limit and size in self.sizes and now.repays(before) and (self.runs or not may_yet_go):
            if 0 < self.passes_left() * now.gain(before) < LEAST_GAIN:
                return TOO_SMALL
            self.trial.limit = 0
            self.loops.worthwhile.add(self.place)
        self.small_passes = 0 if now.repays(before) else self.small_passes + 1
        self.odd_passes = 0 if size in self.sizes else self.odd_passes + 1
        if len(self.sizes) < CUT:
            self.sizes.add(size)
        if now.launches > before.launches:
            self.new_graphs = self.new_graphs + 1 if now.graphs > before.graphs else 0
            if not (self.new_graphs or self.trial.limit):  # only NumPy's share varied, as with the members of a group
                self.odd_passes = 0
        repeats, self.repeats = self.repeats, self.loops.repeats
        if size >= COMPILE_COST or self.repeats > repeats:
            self.odd_passes = self.new_graphs = 0
        if self.small_passes >= (
            1 if self.loops.hand_backs > self.hand_backs and not self.has_recorded() else PATIENCE
        ):
            return TOO_SMALL
        return TOO_VARIED if self.odd_passes >= PATIENCE or self.new_graphs > PATIENCE else None

    def light_pass(self, has_waited: bool) -> int:
        """The most work in a pass that native code does better than kernels."""
        return LIGHT_PASS_WITH_WAITS if has_waited else LIGHT_PASS if self.trial.limit else 0

    def is_unrepeatable(self) -> bool:
        """It is true once, of a loop that native code might have had, if each of many passes must be recorded."""
        is_due = self.could_go_native and not self.runs and self.offers == OFFERS - 2
        self.could_go_native &= not is_due
        return is_due and (self.passes_left() or UNKNOWN_PASSES) >= MANY_PASSES

    def is_better_native(self, now: Tally, before: Tally, light_pass: int) -> bool:
        work, cost = now.work - before.work, now.cost - before.cost
        if not (self.is_light or now.suits_native_code(before, light_pass)):
            return False
        if work < cost / 8:  # no script could keep up with it either
            self.offers = 0
            return False
        if work * (self.passes_left() or UNKNOWN_PASSES) < LEAST_GAIN:
            self.offers *= self.is_inner  # only by running again could it repay a script
            return False
        self.pending.flush()
        return self.takeover.can_be_native(self.pending.site(self.place))

    def strict_verdict(self) -> str | None:
        """Under strict, only a loop that has no work for NumPy may stop being recorded."""
        self.small_passes += 1
        is_due = self.small_passes == PATIENCE and not self.pending.recorder.defers_scalars
        return TOO_SMALL if is_due and not self.has_recorded() and self.can_do_without_numpy() else None

    def can_do_without_numpy(self) -> bool:
        self.pending.flush()
        return self.takeover.can_do_without_numpy()

    def has_recorded(self) -> bool:
        return self.pending.recorder.noted > self.first_noted

    def has_own_bits(self) -> bool:
        """Whether a script or a kernel may round some of its work otherwise than NumPy would."""
        may_round = self.pending.recorder.nodes > 0 or self.loops.listener.rounded_launches > self.first_rounded
        return self.loops.repeats > self.first_repeats or (self.has_recorded() and may_round)

    def hand_back(self, reason: str) -> None:
        self.pending.flush()
        self.loops.hand_backs += 1
        self.loops.worthwhile.discard(self.place)
        work, cost = self.pending.recorder.work - self.first.work, self.pending.cost - self.first.cost
        handed = HandBack(self.pending.site(self.place), reason if work else None, self.has_own_bits(), work > cost / 8)
        self.loops.remaining = self.takeover.rest(handed._replace(has_begun=self.started))


class ForeignPasses(Passes):
    """Over an iterator that may run any code when it steps, and when it is dropped."""

    def step(self) -> Any:
        self.pending.flush()
        return next(self.items)

    def has_more(self) -> bool:
        return True

    def passes_left(self) -> int:
        return 0

    def __del__(self) -> None:
        self.pending.kept.append(self.items)
        del self.takeover, self.scope
