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
from nbtensor.loops.operations.arrays.layouts import Operand, long_axes, shape_of
from nbtensor.loops.operations.arrays.sweeps import sweep
from nbtensor.loops.operations.arrays.terms import Element, Function, Term
from nbtensor.loops.operations.arrays.twins import complex_numbers
from nbtensor.loops.operations.conversions import as_element
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.allocation import new_array, scratch
from nbtensor.loops.values.arrays import TINY, Array, Order, Shape, c_order, gapless_strides, settled_order
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.numbers import KINDS, Complex, Number, Scalar, number

LONGEST = 100  # operations and operands of one sweep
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


def one_of(condition: UOp, chosen: Formula, otherwise: Formula) -> Formula:
    """They have the same shape and order, and their operands are in memory."""

    def job(target: Array) -> None:
        with code.either(condition) as sides:
            for side, work in zip(sides, (chosen, otherwise), strict=True):
                with side:
                    work.fill(target)

    return deferred(otherwise.element, otherwise.shape, job, otherwise.order)


def copy_of(source: Operand, element: Scalar, shape: Sequence[UOp], order: Order = ()) -> Formula:
    return Copy(element, tuple(shape), settled_order(order or c_order(len(shape)), shape), source)


def kept(array: Array) -> Formula:
    return Kept(array.element, array.shape, array.axes, array)


def formula(function: Function, result: Scalar, operands: Sequence[Operand], *, may_fault: bool = False) -> Formula:
    """It is broadcast and laid out as a ufunc's result."""
    operands = evened([*map(current, operands)])
    shape = layouts.broadcast(*map(shape_of, operands))
    order = layouts.common_order(operands, shape)
    return Elementwise(result, shape, order, function, tuple(fitted(each, shape) for each in operands), may_fault)


def evened(operands: Sequence[Operand], shape: Shape = ()) -> Sequence[Operand]:
    """In one shape, if the loop has shown that lengths which are not fixed may be one. Each stride then says so."""
    shapes = [shape_of(each) for each in operands]
    is_in_order = all(isinstance(each, Scalar) or each.order == c_order(each.ndim) for each in operands)
    if not (here().may_stretch() and is_in_order) or any(len(each) > len(shape) > 0 for each in shapes):
        return operands
    shape = shape or tuple(
        reduce(lambda a, b: code.choose(code.equal(a, 1), b, a), (each[-back] for each in shapes if len(each) >= back))
        for back in range(max(map(len, shapes)), 0, -1)
    )
    layouts.require_room(shape)
    return [_stretched(each, shape) for each in operands]


def _stretched(operand: Operand, within: Shape) -> Operand:
    own = shape_of(operand)
    shape = tuple(
        mine if code.fixed(mine) == 1 else theirs
        for mine, theirs in zip(own, within[len(within) - len(own) :], strict=True)
    )
    if isinstance(operand, Scalar) or shape == own:
        return operand
    require(code.all_of(*(code.equal(mine, theirs) | mine.eq(1) for mine, theirs in zip(own, shape, strict=True))))
    array = in_memory(operand)
    strides = [code.choose(code.equal(*pair[:2]), pair[2], 0) for pair in zip(own, shape, array.strides, strict=True)]
    return Elementwise(
        array.element, shape, c_order(array.ndim), unchanged, (array.laid_out(array.data, shape, strides, None),), False
    )


def joined(function: Function, result: Scalar, operands: Sequence[Operand]) -> Formula:
    """For cheap work that cannot fault, and so is fused even where that repeats it."""
    shape = layouts.broadcast(*map(shape_of, operands))
    return Elementwise(result, shape, c_order(len(shape)), function, tuple(operands), False)


def fitted(operand: Operand, shape: Shape) -> Operand:
    """A formula is computed on its own if it is long, if fusing would repeat it, or if its statement warns."""
    if isinstance(operand, Fusable) and (
        not here().may_fuse() or len(long_axes(operand.shape)) < len(long_axes(shape)) or length_of(operand) > LONGEST
    ):
        return on_its_own(operand)
    return operand


def on_its_own(work: Formula) -> Formula:
    if isinstance(array := as_named(work), Array):
        return kept(array)
    return Deferred(work.element, work.shape, work.order, work.fill)


def cast(operand: Operand, kind: Scalar) -> Operand:
    """A scalar is converted as a store would. Floats must not become integers."""
    if isinstance(operand, Scalar):
        return replace(kind, components=as_element(operand, kind))
    if (source := operand.element) == kind:
        return operand
    if (isinstance(source, Complex) and isinstance(kind, Number)) or (source.dtype.is_float and kind.dtype.is_int):
        raise UnsupportedError("this cast")
    may_overflow = source.dtype.is_float and kind.dtype.is_float and kind.dtype.bits < source.dtype.bits
    function = _as_complex(kind.dtype) if isinstance(kind, Complex) else cast_to(kind.dtype)
    return formula(function, kind, [operand], may_fault=may_overflow)


def cast_array(operand: Array | Formula, kind: Scalar) -> Array | Formula:
    result = cast(operand, kind)
    assert not isinstance(result, Scalar)
    return result


@cache
def cast_to(dtype: DType) -> Callable[[UOp], UOp]:
    return lambda value: value.cast(dtype)


@cache
def _as_complex(dtype: DType) -> Function:
    def converted(value: UOp | terms.Components) -> terms.Components:
        return tuple(each.cast(dtype) for each in ((value, UOp.const(0, dtype)) if isinstance(value, UOp) else value))

    return converted


def unchanged(value: object) -> object:
    return value


_SPREADING = (operator.neg, abs, unchanged, _as_complex(DOUBLE), cast_to(DOUBLE))  # they keep a value from being finite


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


def compute_together(values: Sequence[Value]) -> None:
    """Formulas that share an array with the first are stored by its sweep, which then loads that only once."""
    waiting = [each for each in values if isinstance(each, Elementwise) and not (each.result or each.names)]
    if len(waiting) > 1 and here().may_fuse() and here().is_unconditional():
        first, *others = waiting
        if alike := [each for each in others if each.order == first.order and _wholes(each) & _wholes(first)]:
            fill(target := new_array(first.dtype, first.shape, first.order), first, is_for_itself=True, beside=alike)
            first.result.append(target)


def _wholes(work: Operand) -> set[object]:
    """The arrays within it that have its very shape."""
    if not isinstance(work, Elementwise):
        return {(work.data, work.shape)} if isinstance(work, Array) else set()
    outline = [code.fixed(length) == 1 for length in work.shape]
    alike = (each for each in work.operands if [code.fixed(length) == 1 for length in shape_of(each)] == outline)
    return set().union(*map(_wholes, alike))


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
        sweep(terms.Stores(tuple(pairs)), shape, order, self.arrays, self.given, cost=self.cost, is_serial=is_serial)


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


def at_index(operand: Operand, ndim: int, axis: int, index: int, keeps_axis: bool) -> Operand:
    """What it has at one index along an axis of a broadcast with so many. Its leaves are arrays and scalars."""
    own = axis - ndim + len(shape_of(operand))
    if isinstance(operand, Scalar) or own < 0:
        return operand
    others = [each for each in range(operand.ndim) if each != own or keeps_axis]
    if isinstance(operand, Array):
        part = operand if operand.lengths[own] == 1 else operand.part_of(own, index, 1)
        return part.permuted(others or [None])
    assert isinstance(operand, Elementwise)
    operands = tuple(at_index(each, ndim, axis, index, keeps_axis) for each in operand.operands)
    shape = tuple(code.word(1) if each == own else operand.shape[each] for each in others)
    order = settled_order(tuple(others.index(each) for each in operand.order if each in others), shape)
    return replace(operand, shape=shape, order=order, operands=operands)


def with_plain_leaves(operand: Operand) -> Operand:
    """The same, with all that is not elementwise computed."""
    if isinstance(operand := as_named(operand), Elementwise):
        return replace(operand, operands=tuple(map(with_plain_leaves, operand.operands)))
    return in_memory(operand) if isinstance(operand, Formula) else operand
