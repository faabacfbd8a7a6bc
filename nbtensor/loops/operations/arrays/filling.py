"""The sorts of formula, and how a tree of them becomes the terms of one sweep."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, cached_property, reduce
from typing import Any, TypeGuard

import numpy as np

from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE
from nbtensor.loops.operations.arrays import faults, layouts, terms
from nbtensor.loops.operations.arrays.layouts import Operand, long_axes
from nbtensor.loops.operations.arrays.sweeps import sweep
from nbtensor.loops.operations.arrays.terms import Element, Function, Term
from nbtensor.loops.operations.arrays.twins import complex_numbers
from nbtensor.loops.scope import here
from nbtensor.loops.values.allocation import new_array, scratch
from nbtensor.loops.values.arrays import TINY, Array, Order, Shape, c_order, gapless_strides, settled_order
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS, Complex, Number, Scalar, number

_LEAST_COST = 4
_SLOW: tuple[Function, ...] = (operator.truediv, UOp.sqrt)

Window = tuple[tuple[UOp, UOp], ...]  # for each axis, the first index and how many there are


@dataclass(frozen=True, eq=False)
class Deferred(Formula):
    """Work that fills a whole array, and fuses with nothing."""

    job: Callable[[Array], None]

    def fill(self, target: Array) -> None:
        self.job(target)


@dataclass(frozen=True, eq=False)
class Kept(Formula):
    """The result of work that has been done, as in an earlier pass. Whoever wants an array gets a copy."""

    array: Array

    def fill(self, target: Array) -> None:
        fill(target, self.array)


@dataclass(frozen=True, eq=False)
class Copy(Formula):
    """A new array, with another's values or with one number throughout."""

    source: Operand

    def fill(self, target: Array) -> None:
        fill(target, self.source)


@dataclass(frozen=True, eq=False)
class Fusable(Formula):
    def fill(self, target: Array) -> None:
        fill(target, self, is_for_itself=True)


@dataclass(frozen=True, eq=False)
class Compound(Fusable):
    function: Function
    operands: tuple[Operand, ...]
    may_fault: bool

    @cached_property
    def length(self) -> int:
        return 1 + sum(map(length_of, self.operands))

    @cached_property
    def has_faults(self) -> bool:
        return self.may_fault or any(map(has_faults, self.operands))


class Elementwise(Compound):
    pass


@dataclass(frozen=True, eq=False)
class Patched(Compound):
    """The first operand, but within the window the function of both. The second has the window's shape."""

    window: Window


@dataclass(frozen=True, eq=False)
class Picked(Fusable):
    """Elements of the source. Each lies some bytes beyond the one that `start` has in its place."""

    source: Array
    start: Array
    further: Operand


@dataclass(frozen=True, eq=False)
class Counted(Fusable):
    """Integers that are evenly spaced along each axis: the addresses of an array that is never read."""

    walk: Array


def length_of(operand: Operand) -> int:
    return operand.length if isinstance(operand, Compound) else 1


def has_faults(operand: Operand) -> TypeGuard[Compound]:
    return isinstance(operand, Compound) and operand.has_faults


def hidden_zero() -> Number:
    return number(code.Word("zero").get(), code.TRUE)


def tied(value: UOp, zero: UOp, *others: UOp) -> UOp:
    """The float itself. LLVM cannot see that, and so must compute it and the others, with their faults."""
    bits = dtypes.of(f"int{value.dtype.bits}")
    rest = reduce(operator.or_, [each.bitcast(bits) for each in others], UOp.const(-(not others), bits))
    return (value.bitcast(bits) ^ rest & zero.cast(bits)).bitcast(value.dtype)


def current(operand: Operand) -> Operand:
    return operand.result[0] if isinstance(operand, Formula) and operand.result else operand


def as_named(operand: Operand) -> Operand:
    """For a formula that is to be computed on its own. If a variable waits for it, once is enough."""
    is_due = isinstance(operand, Formula) and operand.names and here().is_unconditional()
    return operand.computed() if is_due and isinstance(operand, Formula) else current(operand)


def deferred(element: Scalar, shape: Sequence[UOp], job: Callable[[Array], None], order: Order = ()) -> Formula:
    return Deferred(element, tuple(shape), settled_order(order or c_order(len(shape)), shape), job)


def copy_of(source: Operand, element: Scalar, shape: Sequence[UOp], order: Order = ()) -> Formula:
    return Copy(element, tuple(shape), settled_order(order or c_order(len(shape)), shape), source)


def kept(array: Array) -> Formula:
    return Kept(array.element, array.shape, array.axes, array)


def on_its_own(work: Formula) -> Formula:
    if isinstance(array := as_named(work), Array):
        return kept(array)
    return Deferred(work.element, work.shape, work.order, work.fill)


@cache
def cast_to(dtype: DType) -> Callable[[UOp], UOp]:
    return lambda value: value.cast(dtype)


@cache
def as_complex(dtype: DType) -> Function:
    def converted(value: UOp | terms.Components) -> terms.Components:
        return tuple(each.cast(dtype) for each in ((value, UOp.const(0, dtype)) if isinstance(value, UOp) else value))

    return converted


def unchanged(value: object) -> object:
    return value


_SPREADING = (operator.neg, abs, unchanged, as_complex(DOUBLE), cast_to(DOUBLE))  # they keep a value from being finite


def in_memory(operand: Array | Formula) -> Array:
    """For an operation to read. It may lie in scratch memory."""
    if isinstance(array := as_named(operand), Array):
        return array
    assert isinstance(operand, Formula)
    if isinstance(operand, Kept):
        return operand.array
    operand.fill(target := scratch(operand.element, operand.shape, operand.order))
    return target


def as_array(operand: Array | Formula) -> Array:
    return operand.computed() if isinstance(operand, Formula) else operand


def as_view(work: Formula) -> Array | Formula:
    """For a result that NumPy gives as a view. No complex product is turned round to write over it."""
    return replace(work.computed(), is_whole=code.FALSE) if work.dtype.kind == "c" else work


def aside(operand: Array | Formula, order: Order = ()) -> Array:
    """A copy in scratch memory, by default in C's order."""
    fill(target := scratch(operand.element, operand.shape, order), operand)
    return target


def copied(operand: Array | Formula, order: Order = ()) -> Array:
    """A new array, by default in C's order."""
    fill(target := new_array(operand.dtype, operand.shape, order), operand)
    return target


def flattened(operand: Array | Formula) -> Array:
    """Its elements in C's order, to be read."""
    if operand.ndim == 1:
        return in_memory(operand)
    is_ready = isinstance(operand, Formula) or operand.is_gapless
    array = in_memory(operand) if is_ready and operand.order == c_order(operand.ndim) else aside(operand)
    return array.reshaped([array.size])


def fill(target: Array, value: Operand, *, is_for_itself: bool = False, beside: Sequence[Formula] = ()) -> None:
    """The value has the target's type, fits its shape, and reads none of it. Named parts are stored on the way."""
    fusion = Fusion(target, stores_named=here().is_unconditional())
    pairs = [(fusion.stored(0), fusion.new_term(value) if is_for_itself else fusion.whole_term(value))]
    for each in beside:
        fusion.term(each)
        fusion.named.append(each)
        fusion.hides_faults = True
    named = {each: new_array(each.dtype, each.shape, each.order) for each in fusion.named if not each.result}
    pairs += [(fusion.stored(fusion.walk(array)), fusion.term(each)) for each, array in named.items()]
    with fusion.watched():
        fusion.run(pairs, target.shape, target.axes)
    for each, array in named.items():
        each.result.append(array)


class Fusion:
    """One sweep under way. Its first array is the target. What cannot fuse is computed at once."""

    def __init__(self, target: Array, stores_named: bool = False) -> None:
        self.arrays, self.stores_named = [target], stores_named
        self.named: list[Formula] = []
        self.given: list[UOp] = []
        self.in_step: list[Array] = []  # those that are read at the sweep's own index
        self.anywhere: list[Array] = []
        self.may_fault = self.hides_faults = False
        self.flag_raisers: set[Function] = set()  # comparing a NaN raises a flag too, of which NumPy does not warn
        self.own_cost = 1
        self.corner: Shape = ()  # of the window whose term is under way
        self.terms: dict[object, tuple[Operand, Term]] = {}

    @property
    def cost(self) -> int:
        """Threads that share one sweep had better share the next, whose operands are then in their own caches."""
        return max(self.own_cost + len(self.terms) // 4, _LEAST_COST)

    def watched(self, work: UOp | None = None, undo: Callable[[], None] | None = None) -> AbstractContextManager[None]:
        shown_by = None if self.hides_faults else self.arrays[0]
        work = self.arrays[0].size if work is None else work
        return faults.watched(work, self.may_fault, shown_by, is_fused=len(self.flag_raisers) > 1, undo=undo)

    def stored(self, number: int, further: Term | None = None) -> Element:
        return Element(self.arrays[number].element, number, further, ("stored", number))

    def whole_term(self, value: Operand) -> Term:
        """For what the target is to hold."""
        return self.term(on_its_own(value) if isinstance(value, Fusable) and self.is_repeated(value) else value)

    def is_repeated(self, operand: Array | Formula) -> bool:
        return len(long_axes(operand.shape)) < len(long_axes(self.arrays[0].shape))

    def is_better_copied(self, array: Array) -> bool:
        """One that is repeated is little. A copy lets the results go straight to the target, or gives rows vectors."""
        target, long = self.arrays[0], long_axes(array.shape)
        is_along_rows = [axis - array.ndim for axis in long] == [target.axes[-1] - target.ndim]
        has_gaps = (
            is_along_rows and array.size.highest > TINY and code.fixed(array.strides[long[0]]) != array.dtype.itemsize
        )
        return self.is_repeated(array) and (has_gaps or array.owner is target.owner is not code.NULL)

    def term(self, operand: Operand) -> Term:
        if (key := (_identity(operand), self.corner)) not in self.terms:
            self.terms[key] = operand, self.new_term(self.fused_or_computed(operand))
        return self.terms[key][1]

    def fused_or_computed(self, operand: Operand) -> Operand:
        target = self.arrays[0]
        if not (isinstance(operand, Formula) and operand.names and not operand.result and self.stores_named):
            return as_named(operand)
        if (operand.order, long_axes(operand.shape)) != (target.order, long_axes(target.shape)):
            return as_named(operand)
        self.named.append(operand)
        return operand

    def new_term(self, operand: Operand) -> Term:
        match operand:
            case Scalar():
                self.given += operand.components
                return terms.Given(tuple(range(len(self.given) - len(operand.components), len(self.given))))
            case Array():
                operand = _moved_to(self.corner, aside(operand) if self.is_better_copied(operand) else operand)
                self.in_step.append(operand)
                return Element(operand.element, self.walk(operand))
            case Counted():
                return terms.Position(self.walk(operand.walk))
            case Picked():
                self.anywhere.append(operand.source)
                self.own_cost += 4
                return Element(operand.element, self.walk(operand.start), self.term(operand.further))
            case Patched():
                return self.patch(operand)
            case Elementwise(function=function, operands=operands):
                self.note_faults(function, operands, operand.may_fault)
                self.own_cost += 3 * (function in _SLOW)
                if function is operator.truediv and (divisor := _plain_divisor(operands[1])) is not None:
                    return terms.Applied(function, (self.term(operands[0]), divisor))
                return terms.Applied(function, tuple(self.term_for(operand, each) for each in operands))
        return Element(operand.element, self.walk(in_memory(operand)))

    def patch(self, work: Patched) -> Term:
        """A bound counts the elements from its axis on, so that rows which have no margin can still be joined."""
        self.note_faults(work.function, work.operands, work.may_fault)
        self.flag_raisers |= {terms.Patch} if work.has_faults else set()  # whose warnings are of several lines
        bounds, steps = [], gapless_strides(np.dtype(np.uint8), work.shape, work.order)
        for axis, (first, count) in enumerate(work.window):
            if count is not work.shape[axis]:
                index = counted(0, work.shape[axis:], steps[axis:], KINDS[np.int64])
                ends = (number(code.times(each, steps[axis])) for each in (first, first + count))
                bounds.append(terms.Bound(self.term(index), *map(self.term, ends)))
        old, self.corner = self.term(work.operands[0]), tuple(first for first, _ in work.window)
        change, self.corner = self.term(work.operands[1]), ()
        return terms.Patch(work.function, (old, change), tuple(bounds))

    def note_faults(self, function: Function, operands: Sequence[Operand], may_fault: bool) -> None:
        self.may_fault |= may_fault
        self.hides_faults |= function is complex_numbers.quotient
        if function is operator.truediv:  # an infinite divisor gives a finite quotient
            self.hides_faults |= has_faults(operands[1])
        elif not (may_fault or function in _SPREADING):
            self.hides_faults |= any(map(has_faults, operands))
        if function not in _SPREADING and any(layouts.kind_of(each).dtype.is_float for each in operands):
            self.flag_raisers.add(function)

    def term_for(self, work: Elementwise, operand: Operand) -> Term:
        """LLVM would answer a question such as `sqrt(x) > 0` without the root."""
        if work.dtype == bool and has_faults(operand) and operand.dtype.kind == "f":
            return terms.Applied(tied, (self.term(operand), self.term(hidden_zero())))
        return self.term(operand)

    def walk(self, array: Array) -> int:
        self.arrays.append(array)
        self.own_cost += 1 + (array.gapless == 0) * 3 + isinstance(array.element, Complex)
        return len(self.arrays) - 1

    def run(self, pairs: Sequence[tuple[Element, Term]], shape: Shape, order: Order, is_serial: bool = False) -> None:
        row, given = terms.Stores(tuple(pairs)), self.given
        sweep(row, shape, order, self.arrays, given, cost=self.cost, is_serial=is_serial, in_any_order=not is_serial)


def _identity(operand: Operand) -> object:
    """Operands that agree in it share a term."""
    match operand:
        case Array():
            return operand.element, operand.data, operand.shape, operand.strides
        case Counted():
            return Counted, _identity(operand.walk)
        case Scalar():
            return operand.components
    return id(operand)


def _moved_to(corner: Shape, array: Array) -> Array:
    """The same, for a sweep that comes to its first element only at that index."""
    strides = layouts.strides_within(array, len(corner))
    back = reduce(operator.add, map(code.times, corner, strides), code.NULL)
    return replace(array, data=array.data - back) if corner else array


def literal_of(operand: Operand) -> Any:
    """The number that was written, perhaps before a cast, or None."""
    if not isinstance(operand, Number):
        return None
    literal = operand.value.src[0] if operand.value.op is Ops.CAST else operand.value
    return literal.arg if literal.op is Ops.CONST else None


def _plain_divisor(operand: Operand) -> UOp | None:
    """Other floats are kept from LLVM, which would work out what it can of a formula, and so raise no flag for that."""
    return operand.value if isinstance(operand, Number) and abs(literal_of(operand) or 0) >= 1 else None


def counted(first: code.Int, shape: Sequence[UOp], steps: Sequence[UOp], kind: Scalar) -> Formula:
    walk = Array(kind, (), None, 0).laid_out(code.word(first), shape, steps, None)
    return Counted(kind, tuple(shape), c_order(len(shape)), walk)
