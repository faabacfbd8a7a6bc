"""Put a kernel's nodes in the order in which they run.

In: a SINK. Out: a LINEAR, in which each node stands in the outermost loop that gives it a value, loops over the same
counter are one wherever neither needs the other's result, and reductions are sums in registers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from nbtensor.codegen.nest import CLOSERS, fold, ungrouped
from nbtensor.codegen.program import ScheduleError
from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.dtypes import Space
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.trace import inherit
from nbtensor.ir.uop import identity


def linearise(body: UOp, *, fused: bool, for_reading: bool = False) -> UOp:
    """Hoists what it can out of loops, joins loops over one counter, and gives each reduction a register."""
    writer = _Writer(fused=fused, for_reading=for_reading)
    writer.block(body.src, frozenset())
    closings = [UOp(Ops.ENDIF, src=[root]) for root in body.src if root.op is Ops.IF]  # it guards all that follows it
    return UOp(Ops.LINEAR, src=[*writer.instructions, *closings])


class _Writer:
    def __init__(self, *, fused: bool, for_reading: bool) -> None:
        self.fused, self.for_reading = fused, for_reading
        self.instructions: list[UOp] = []
        self.written: dict[UOp, UOp] = {}  # the instruction for each node that has a value here
        self.registers = count()
        self.running: dict[UOp, UOp] = {}  # the register of each scan

    def block(self, roots: Sequence[UOp], inside: frozenset[UOp]) -> None:
        effects = dict.fromkeys(effect for root in roots for effect in ungrouped(root))
        *nodes, _ = UOp.sink(*effects).toposort(lambda node: node not in self.written)
        needed = {source for node in nodes for source in node.src}
        rounds: dict[UOp, int] = {}
        for node in nodes:
            is_loop = node.op in CLOSERS and node.ranges <= inside
            rounds[node] = max([0, *[rounds[source] for source in node.src if source in rounds]]) + is_loop
        # Stores that nothing waits for come last, because they may replace what the rest reads.
        final = [effect for effect in effects if effect.op in (Ops.STORE, Ops.END) and effect not in needed]
        rounds |= dict.fromkeys(final, max(rounds.values(), default=0))
        here: defaultdict[int, list[UOp]] = defaultdict(list)
        for node in sorted(nodes, key=set(final).__contains__):
            if node.ranges <= inside:
                here[rounds[node]].append(node)
        for _, round_ in sorted(here.items()):
            for counter in dict.fromkeys(node.src[1] for node in round_ if node.op in CLOSERS):
                self._loop(counter, [node for node in round_ if node.op in CLOSERS and node.src[1] is counter], inside)
            for node in round_:
                if node.op is Ops.SCAN:
                    self.written[node] = self._accumulate(node, self.running[node], fused=False)[0]
                elif node not in self.written:
                    self.written[node] = self._emit(node.with_src(map(self.written.__getitem__, node.src)), node)

    def _loop(self, counter: UOp, closers: list[UOp], inside: frozenset[UOp]) -> None:
        if counter in inside:
            self._loop_within_itself(counter, closers, inside)
            return
        contents = [closer.src[0] for closer in closers]
        for node in UOp.sink(*contents).toposort(lambda node: counter in node.ranges):
            if node.op is Ops.SCAN and node.src[1] is counter:
                self.running[node] = self._register(node)
        totals = {closer: self._register(closer) for closer in closers if closer.op is Ops.REDUCE}
        outside, self.written = self.written, dict(self.written)
        self.instructions.append(opened := counter.with_src([outside[counter.src[0]]]))
        self.written[counter] = self.written[opened] = opened
        self.block(contents, inside | {counter})
        effects = [
            self._accumulate(each, total, fused=self.fused and not each.tag)[1] for each, total in totals.items()
        ]
        effects += [self.written[e] for closer in closers if closer.op is Ops.END for e in ungrouped(closer.src[0])]
        self.instructions.append(end := self._emit(UOp.group(effects)).end(opened))
        self.written = outside
        self.written[end] = end
        for closer in closers:
            self.written[closer] = self._emit(totals[closer].after(end).index(0).load()) if closer in totals else end

    def _loop_within_itself(self, counter: UOp, closers: list[UOp], inside: frozenset[UOp]) -> None:
        """A listing writes lanes and work-items as loops, and those may well nest. The inner one is renamed."""
        if not self.for_reading:
            raise ScheduleError(f"a loop over {counter.arg.name} would stand inside another")
        twin = counter.replace(arg=counter.arg._replace(name=f"{counter.arg.name}_"))
        twins = rebuild(
            root := UOp.sink(*closers),
            lambda node, src: twin if node is counter else node.with_src(src),
            lambda node: node is root or node in closers or counter in node.ranges,
        ).src
        self._loop(twin, list(twins), inside)
        self.written |= {closer: self.written[renamed] for closer, renamed in zip(closers, twins, strict=True)}

    def _register(self, node: UOp) -> UOp:
        register = UOp(Ops.DEFINE_REG, dtypes.pointer(node.dtype, 1, Space.REG), arg=next(self.registers))
        start = identity(node.arg, node.dtype)
        if node.op is Ops.SCAN and node.arg is Ops.ADD:
            start = start.like(-0.0)  # the one float that changes nothing that it is added to
        self._emit(register.index(0).store(start), node)
        return register

    def _accumulate(self, node: UOp, register: UOp, *, fused: bool) -> tuple[UOp, UOp]:
        address = register.after(self.written[node.src[1]]).index(0)
        total = self._emit(fold(node.arg, address.load(), self.written[node.src[0]], fused=fused), node)
        return total, self._emit(address.store(total), node)

    def _emit(self, instruction: UOp, origin: UOp | None = None) -> UOp:
        """Writes the instruction, after any of its sources that are new."""
        if self.written.get(instruction) is not instruction:
            is_ready = tuple(map(self.written.get, instruction.src)) == instruction.src
            for node in [instruction] if is_ready else instruction.toposort(lambda n: self.written.get(n) is not n):
                self.instructions.append(node if origin is None else inherit(node, origin))
                self.written[node] = node
        return instruction
