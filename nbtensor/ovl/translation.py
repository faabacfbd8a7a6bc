"""From a worker's statements to UOps.

A branch becomes choices between values and gates on stores, so that workers can share a vector. A variable is just
its latest value, but for a register in each loop that changes it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from itertools import count

from nbtensor.handwritten.assembling import NO_OVERRUN, TRUE, Checks, assemble, both, store, worse
from nbtensor.handwritten.bounds import Knowledge
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.dtypes import Space
from nbtensor.ir.handwritten import Handwritten, Output
from nbtensor.ir.statements import Arm, Body, Branch, Declare, Load, Loop, Storage, Store
from nbtensor.ovl.passes import passes_of
from nbtensor.ovl.races import refuse_race
from nbtensor.ovl.statements import Traced
from nbtensor.schedule.indexing import Index, offset_of

FEW_PASSES = 8  # a loop this short is not worth skipping or leaving early

_OVERRUN = Storage("variable", -1, (), NO_OVERRUN.dtype)


@lru_cache(256)
def translate(traced: Traced) -> Handwritten:
    position = tuple(UOp.range(f"worker{axis}", n) if n > 1 else UOp.const(0) for axis, n in enumerate(traced.grid))
    translation = _Translation(traced, position)
    context = _Context(Knowledge(), {_OVERRUN: NO_OVERRUN})
    translation.run(traced.body, context)
    outputs = [Output(memory.shape, memory.dtype) for memory in traced.outputs]
    effects = [effect for effect in context.stretch.effects if effect in translation.write_outputs]
    kernel = assemble(traced.name, position, outputs, effects, context.variables[_OVERRUN], translation.checks.messages)
    for what, loops, at, gate, value in translation.output_stores if kernel.scatters else ():
        refuse_race(f"{traced.name}, in writing {what}", position, loops, at, gate, value)
    return kernel


@dataclass
class _Stretch:
    """The worker's outermost code, or the body of one loop."""

    loops: Index = ()
    effects: list[UOp] = field(default_factory=list)
    conditions: list[UOp] = field(default_factory=list)  # for each store, the outermost condition on it in here
    written: dict[Storage, Index] = field(default_factory=dict)  # what a read of a tensor must come after
    read: dict[Storage, Index] = field(default_factory=dict)  # and what a write must come after as well


@dataclass
class _Context:
    """One block."""

    known: Knowledge
    variables: dict[Storage, UOp]
    stretch: _Stretch = field(default_factory=_Stretch)
    mask: UOp = TRUE  # whether the worker runs it
    outermost: UOp = TRUE  # the first of the mask's conditions that lies in the stretch

    def where(self, condition: UOp, holds: bool) -> _Context:
        test = condition if holds else ~condition
        return replace(
            self,
            known=self.known.assuming(condition, holds),
            variables=self.variables | {_OVERRUN: NO_OVERRUN},
            mask=both(self.mask, test),
            outermost=test if self.outermost is TRUE else self.outermost,
        )

    def note(self, overrun: UOp) -> None:
        self.variables[_OVERRUN] = worse(self.variables[_OVERRUN], overrun)


class _Translation:
    def __init__(self, traced: Traced, position: Index) -> None:
        self.position, self.outputs, self.names = position, traced.outputs, dict(traced.names)
        self.values = {name: at.cast(name.dtype) for name, at in zip(traced.position, position, strict=True)}
        self.storage: dict[Storage, UOp] = {}
        self.write_outputs: set[UOp] = set()  # the effects that do
        self.output_stores: list[tuple[str, Index, Index, UOp, UOp]] = []
        self.checks, self.serials = Checks(), count()

    def value(self, expression: UOp) -> UOp:
        if expression not in self.values:
            for node in expression.toposort(lambda node: node not in self.values):
                self.values[node] = node.with_src(self.values[source] for source in node.src)
        return self.values[expression]

    def run(self, body: Body, context: _Context) -> None:
        for statement in body:
            match statement:
                case Declare(Storage(role="variable") as memory, value) | Store(
                    value, Storage(role="variable") as memory
                ):
                    context.variables[memory] = self.value(value)
                case Load(result, Storage(role="variable") as memory):
                    self.values[result] = context.variables[memory]
                case Declare(memory, value):
                    self._declare(memory, value, context.stretch)
                case Load():
                    self.values[statement.result] = self._load(statement, context)
                case Store():
                    self._store(statement, context)
                case Branch(arms):
                    self._branch(arms, context)
                case Loop():
                    self._loop(statement, context)

    # Memory

    def _register(self, memory: Storage, loops: Index) -> UOp:
        """Its sources say whose it is: there is one for each worker, and for each pass of the loops around it."""
        pointer = dtypes.pointer(memory.dtype, math.prod(memory.shape), Space.REG)
        name = "overrun" if memory is _OVERRUN else self.names.get(memory, memory.role)
        return UOp(Ops.DEFINE_REG, pointer, (*self.position, *loops), f"{name}#{next(self.serials)}")

    def _counter(self, extent: UOp | int) -> UOp:
        return UOp.range(f"loop{next(self.serials)}", extent)

    def _declare(self, memory: Storage, value: UOp, stretch: _Stretch) -> None:
        self.storage[memory] = storage = self._register(memory, stretch.loops)
        counter = self._counter(storage.pointer.size)
        stretch.written[memory] = (storage.after(counter).index(counter).store(value).end(counter),)

    def _checked(self, access: Load | Store, context: _Context) -> tuple[Index, UOp]:
        memory, verb = access.storage, "reading" if isinstance(access, Load) else "writing"
        what = f"in {verb} {self.names.get(memory, f'a {memory.role} tensor')} at line {access.line}"
        index = tuple(map(self.value, access.index))
        at, is_valid, overrun = self.checks.access(what, index, memory.shape, context.known)
        context.note(overrun)
        return at, is_valid

    def _own_address(self, memory: Storage, at: Index, after: Index) -> UOp:
        offset, last = offset_of(at, row_major_strides(memory.shape)), math.prod(memory.shape) - 1
        is_inside = offset.lowest >= 0 and offset.highest <= last
        return self.storage[memory].after(*after).index(offset if is_inside else offset.maximum(0).minimum(last))

    def _load(self, load: Load, context: _Context) -> UOp:
        (at, _), memory, stretch = self._checked(load, context), load.storage, context.stretch
        if memory.role == "input":
            return UOp(Ops.LOAD, memory.dtype, at, memory.number)
        value = self._own_address(memory, at, stretch.written[memory]).load()
        stretch.read[memory] = (*stretch.read.get(memory, ()), value)
        return value

    def _store(self, statement: Store, context: _Context) -> None:
        (at, is_valid), memory, stretch = self._checked(statement, context), statement.storage, context.stretch
        value, earlier = self.value(statement.value), (*stretch.written.get(memory, ()), *stretch.read.pop(memory, ()))
        if memory.role == "output":
            order, gate = tuple(dict.fromkeys((*stretch.loops, *earlier))), both(context.mask, is_valid)
            effect = store(self.outputs.index(memory), at, value, gate, order)
            self.output_stores.append(
                (f"{self.names[memory]} at line {statement.line}", stretch.loops, at, gate, value)
            )
            self.write_outputs.add(effect)
        else:
            address = self._own_address(memory, at, earlier)
            effect = address.store(value if context.mask is TRUE else context.mask.where(value, address.load()))
        stretch.written[memory] = (effect,)
        stretch.effects.append(effect)
        stretch.conditions.append(context.outermost)

    # Control flow

    def _branch(self, arms: tuple[Arm, ...], context: _Context) -> None:
        taken: list[tuple[_Context, UOp, _Context]] = []
        rest = context
        for arm in arms:
            self.run(arm.loads, rest)
            if arm.condition is None:
                self.run(arm.body, rest)
                break
            condition = rest.known.on_indices(self.value(arm.condition))
            self.run(arm.body, inside := rest.where(condition, holds=True))
            taken.append((rest, condition, inside))
            rest = rest.where(condition, holds=False)
        for around, condition, inside in reversed(taken):
            for memory in around.variables:
                chosen, otherwise = inside.variables[memory], rest.variables[memory]
                value = chosen if chosen is otherwise else condition.where(chosen, otherwise)
                around.variables[memory] = worse(around.variables[memory], value) if memory is _OVERRUN else value
            rest = around

    def _loop(self, loop: Loop, context: _Context) -> None:
        outer = context.stretch
        start, stop, step = map(self.value, (loop.start, loop.stop, loop.step))
        passes = passes_of(start, stop, step, context.known)
        if passes.extent.highest <= 0:
            return
        is_skipped = context.mask is not TRUE and (passes.extent.op is not Ops.CONST or passes.extent.arg > FEW_PASSES)
        counter = self._counter(context.mask.where(passes.extent, 0) if is_skipped else passes.extent)
        self.values[loop.counter] = start + counter.cast(start.dtype) * _as(step, start.dtype)

        changed = dict.fromkeys(_stored_to(loop.body))
        registers = {each: self._register(each, outer.loops) for each in changed if each in context.variables}
        begun = {each: _start(registers[each], context.variables[each], counter) for each in registers}
        before = {each: begun[each].index(0).load() for each in registers}
        written = {each: (*last, counter) for each, last in outer.written.items()}
        inner = _Stretch(
            (*outer.loops, counter), written=dict(written), read={each: outer.read.get(each, ()) for each in changed}
        )
        variables = context.variables | before | {_OVERRUN: NO_OVERRUN}
        inside = _Context(
            passes.knowledge(counter, context.known), variables, inner, TRUE if is_skipped else context.mask
        )
        self.run(loop.body, inside)

        after = {each: inside.variables[each] for each in registers}
        conditions = [*inner.conditions, *(_condition_of_change(before[each], after[each]) for each in registers)]
        if (overrun := inside.variables[_OVERRUN]) is not NO_OVERRUN:
            registers[_OVERRUN] = self._register(_OVERRUN, outer.loops)
            begun[_OVERRUN] = _start(registers[_OVERRUN], NO_OVERRUN, counter)
            before[_OVERRUN] = begun[_OVERRUN].index(0).load()
            after[_OVERRUN] = worse(before[_OVERRUN], overrun)
            conditions.append(_condition_of_change(NO_OVERRUN, overrun))
        effects = [*inner.effects, *(begun[each].after(before[each]).index(0).store(after[each]) for each in after)]
        if not effects:
            return
        if counter.extent > FEW_PASSES and _depend_only_on(conditions, counter, set(before.values())):
            effects.append(UOp(Ops.BREAK, src=(~reduce(operator.or_, dict.fromkeys(conditions)), counter)))

        end = UOp(Ops.GROUP, src=effects).end(counter)
        if inner.effects:
            outer.effects.append(end)
            outer.conditions.append(context.outermost)
        if not self.write_outputs.isdisjoint(effects):
            self.write_outputs.add(end)
        for each, register in registers.items():
            last = register.after(end).index(0).load()
            context.variables[each] = worse(context.variables[each], last) if each is _OVERRUN else last
        for each, last_effects in inner.written.items():
            if last_effects != written.get(each):
                outer.written[each], outer.read[each] = (end,), ()
            elif inner.read.get(each):
                outer.read[each] = (*outer.read.get(each, ()), end)


def _as(step: UOp, dtype: DType) -> UOp:
    return UOp.const(step.arg, dtype) if step.op is Ops.CONST else step


def _start(register: UOp, value: UOp, counter: UOp) -> UOp:
    """The register, as each pass finds it."""
    return register.after(register.index(0).store(value), counter)


def _stored_to(body: Body) -> Iterator[Storage]:
    for statement in body:
        match statement:
            case Store():
                yield statement.storage
            case Loop():
                yield from _stored_to(statement.body)
            case Branch():
                yield from (memory for arm in statement.arms for memory in _stored_to(arm.body))


def _condition_of_change(old: UOp, new: UOp) -> UOp:
    if new.op is Ops.WHERE and old in new.src[1:]:
        return new.src[0] if old is new.src[2] else ~new.src[0]
    return ~TRUE if new is old else TRUE


def _depend_only_on(conditions: list[UOp], counter: UOp, variables: set[UOp]) -> bool:
    """If so, then after a pass in which none of the conditions held, nothing would ever happen again."""
    nodes = UOp.sink(*conditions).toposort(lambda node: node not in variables and counter in node.ranges)
    return TRUE not in conditions and counter not in nodes
