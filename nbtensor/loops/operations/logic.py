"""Truth, comparisons, identity and classes."""

from __future__ import annotations

import ast
import operator
from typing import Any

import numpy as np

from nbtensor.capture.expressions import OPERATORS
from nbtensor.ir import Ops, UOp
from nbtensor.loops import code
from nbtensor.loops.code import FALSE, TRUE, any_of, choose, equal, not_
from nbtensor.loops.operations import attributes, iteration
from nbtensor.loops.operations.calling import do, modelled
from nbtensor.loops.operations.complex_numbers import compared_by_square
from nbtensor.loops.operations.promotion import as_index, by_origin, promoted
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, leave, require
from nbtensor.loops.values import comparing, heap
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Mixed, Value
from nbtensor.loops.values.known import NONE, Known, Opaque, known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import Number, Origin, Scalar, number
from nbtensor.loops.values.options import Merge, ask, split
from nbtensor.loops.values.records import Record, refuse_as_record
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import Lambda, Made, OpenTuple, Tuple

_OfOneClass = Scalar | Text | Tuple | OpenTuple | heap.Container | Array | Known


def truth(value: Value) -> UOp:
    match value:
        case Mixed():
            return truth(split(value, lambda option: number(truth(option))))
        case Number() if value.dtype.is_bool:
            return value.value
        case Scalar():
            return any_of(*(not_(equal(each, 0)) for each in value.components))
        case heap.Collection() | OpenTuple() | Text():
            return not_(equal(value.length, 0))
        case Tuple() if value.maker is tuple:
            return TRUE if value.items else FALSE
        case Known(thing) if thing is None or callable(thing):
            return TRUE if thing else FALSE
        case Record() if value.cls is not dict and not attributes.defines(value.cls, "__bool__", "__len__"):
            return TRUE
        case Record() if value.cls is not dict and not attributes.defines(value.cls, "__bool__"):
            if length := modelled(len, [value], {}):
                return truth(length)
        case Lambda():
            return TRUE
        case Array():
            require(equal(value.size, 1))
            return truth(value.read(0))
    refuse_as_record(value)
    raise UnsupportedError(f"the truth of {value}")


@does(bool, operator.truth)
def _bool(value: Value) -> Value:
    return number(truth(value))


def compared(op: ast.cmpop, left: Value, right: Value, is_last: bool) -> Value:
    if isinstance(op, ast.Is | ast.IsNot):
        same = _is(left, right)
        return number(same if isinstance(op, ast.Is) else not_(same))
    apply = do if is_last else natively
    if isinstance(op, ast.NotIn):
        found = modelled(operator.contains, [right, left], {}) or natively(operator.contains, right, left)
        return number(not_(truth(found)))
    return apply(operator.contains, right, left) if isinstance(op, ast.In) else apply(OPERATORS[type(op)], left, right)


def _is(left: Value, right: Value) -> UOp:
    match left, right:
        case (Mixed(), _):
            return ask(left, lambda option: _is(option, right))
        case (_, Mixed()):
            return _is(right, left)
        case (Known(), Known()):
            return TRUE if left.thing is right.thing else FALSE
        case (heap.Container(), heap.Container()):
            return left.address.eq(right.address)
        case (Array(), Array()) if left.family == right.family:  # a view is made anew whenever Python is to see it
            require(left.is_whole | right.is_whole | left.data.ne(right.data))
            return left.is_whole & right.is_whole & left.owner.eq(right.owner)
        case (Number(), Number()) if left.dtype.is_bool and right.dtype.is_bool:
            return equal(left.value, right.value) & equal(left.is_numpy, right.is_numpy)
        case _ if (
            left.family != right.family
            and not ({type(left), type(right)} & {Opaque, Made, OpenTuple} and left.cls is right.cls)
            and not all(isinstance(each, Scalar) and each.dtype.is_int for each in (left, right))
        ):
            return FALSE
    raise UnsupportedError(f"`is` between {left} and {right}")


@does(*comparing.RELATIONS)
def _between_scalars(function: Any, first: Scalar, second: Scalar) -> Value:
    def work(kind: Scalar, a: Scalar, b: Scalar) -> Value:
        for mine, other in ((a, b), (b, a)):
            if (
                mine.dtype.bits == 32
                and mine.dtype.is_float
                and isinstance(other, Number)
                and other.dtype.is_float
                and other.literal is None
            ):
                require(
                    any_of(other.is_numpy, ~(abs(other.value) > 3e38), abs(other.value).eq(float("inf")))
                )  # or NumPy warns
        is_ordering = function not in (operator.eq, operator.ne) and isinstance(b, Number)
        answer = compared_by_square(function, a.components[0], b.components[0]) if is_ordering else None
        return number(comparing.holds(function, a, b) if answer is None else answer, kind.is_numpy)

    return promoted(function, (first, second), work)


@does(*comparing.RELATIONS)
def _between_others(
    function: Any, first: Tuple | Text | Known | Scalar, second: Tuple | Text | Known | Scalar
) -> Value:
    is_ordered = isinstance(first, Tuple) and function not in (operator.eq, operator.ne)
    has_numpy = any(map(_has_numpy, (first, second)))
    if isinstance(first, Scalar) and isinstance(second, Scalar):
        raise UnsupportedError("these scalars")
    if is_ordered and isinstance(second, Tuple) and isinstance(first, Tuple):
        first, second = _deciding(function, first, second)
        has_numpy = any(map(_has_numpy, (first, second)))
    require(comparing.is_itself(first))
    answer = comparing.holds(function, first, second)
    if (has_numpy and not isinstance(first, Tuple | Text)) or (has_numpy and isinstance(second, Scalar)):
        return (
            number(answer, any_of(*(each.is_numpy for each in (first, second) if isinstance(each, Scalar))))
            if NONE in (first, second)
            else _decline()
        )
    return number(answer, _is_decided_by_numpy(first, second) if is_ordered and has_numpy else FALSE)


@does(*comparing.RELATIONS)
def _between_rows(
    function: Any, first: List | OpenTuple | Tuple | Known, second: List | OpenTuple | Tuple | Known
) -> Value:
    if function not in (operator.eq, operator.ne) and any(map(_has_numpy, (first, second))):  # whose bool it may be
        _decline()
    require(comparing.is_itself(first))
    return number(comparing.holds(function, first, second))


def _has_numpy(value: Value, depth: int = 4) -> bool:
    return any(
        not depth or _has_numpy(leaf.items.kind, depth - 1)
        if isinstance(leaf, List | OpenTuple)
        else isinstance(leaf, Scalar) and leaf.origin is not Origin.PYTHON
        for leaf in value.leaves()
    )


def _deciding(function: Any, first: Tuple, second: Tuple) -> tuple[Tuple, Tuple]:
    """Their first items, if later ones have no order here. Those must then differ."""
    for count, pair in enumerate(zip(first.items, second.items, strict=False)):
        try:
            with code.into([]):
                comparing.holds(function, *pair)
        except UnsupportedError:
            if not count:
                raise
            first, second = Tuple(first.items[:count]), Tuple(second.items[:count])
            require(not_(comparing.holds(operator.eq, first, second)))
            break
    return first, second


def _decline() -> Value:
    raise UnsupportedError("a comparison of a NumPy scalar with something else")


def _is_decided_by_numpy(first: Value, second: Value) -> UOp:
    """Ordering two tuples gives whatever their first unequal items give."""
    if isinstance(first, Tuple) and isinstance(second, Tuple):
        result = FALSE
        for pair in reversed(list(zip(first.items, second.items, strict=False))):
            result = choose(comparing.holds(operator.eq, *pair), result, _is_decided_by_numpy(*pair))
        return result
    return any_of(
        *(ask(each, lambda one: one.is_numpy if isinstance(one, Scalar) else FALSE) for each in (first, second))
    )


@does(operator.eq, operator.ne)
def _between_instances(function: Any, first: Record | Known, second: Record | Known) -> Value:
    if any(
        each != NONE and (not attributes.has_users_class(each) or attributes.defines(each.cls, "__eq__", "__ne__"))
        for each in (first, second)
    ):
        raise UnsupportedError("==")
    return number(_is(first, second) if function is operator.eq else not_(_is(first, second)))


@does(operator.contains)
def _contains(items: Tuple | OpenTuple | List | Array, wanted: Value) -> Value:
    if isinstance(items, Array) and (items.ndim > 1 or not isinstance(wanted, Scalar)):
        raise UnsupportedError("in")
    require(comparing.is_itself(wanted))
    if isinstance(items, Tuple):
        return number(any_of(*(comparing.holds(operator.eq, item, wanted) for item in items.items)))
    return number(iteration.position_of(items, wanted) >= 0)


@does(operator.contains)
def _in_range(items: Made, wanted: Number) -> Value:
    if items.maker is not range:
        raise UnsupportedError("in")
    (start, count, step), at = iteration.range_parts(items), as_index(wanted)
    require(code.all_of(at > -(1 << 61), at < 1 << 61))
    turns = (at - start).alu(Ops.IDIV, step)
    return number(code.all_of((turns * step).eq(at - start), turns >= 0, turns < count))


@does(operator.eq, operator.ne)
def _between_types(function: Any, first: Known, second: Known) -> Value:
    if not (isinstance(first.thing, np.dtype) and isinstance(second.thing, np.dtype | type)):
        raise UnsupportedError("==")
    return number(TRUE if function(first.thing, second.thing) else FALSE)


@does(min, max)
def _extreme_item(function: Any, items: Tuple, /) -> Value:
    if not items.items:
        leave()
    return _extreme(function, *items.items) if items.items[1:] else items.items[0]


@does(min, max)
def _extreme(function: Any, first: Value, second: Value, *others: Value) -> Value:
    best = first
    for value in (second, *others):
        best = select(truth(natively(operator.lt if function is min else operator.gt, value, best)), value, best)
    return best


def select(condition: UOp, chosen: Value, otherwise: Value) -> Value:
    if isinstance(chosen, Number) and isinstance(otherwise, Number) and chosen.dtype is otherwise.dtype:
        here().checks.settle()
        return number(
            choose(condition, chosen.value, otherwise.value), choose(condition, chosen.is_numpy, otherwise.is_numpy)
        )
    result = Merge()
    result.put(otherwise)
    with code.when(condition):
        result.put(chosen)
    return result.get()


@does(type)
def _type(value: _OfOneClass) -> Value:
    if isinstance(value, Scalar) and value.origin is Origin.EITHER:
        return by_origin((value,), _type)
    return known(value.cls)


@does(isinstance)
def _isinstance(value: _OfOneClass, classes: Known | Tuple) -> Value:
    given = classes.items if isinstance(classes, Tuple) else (classes,)
    wanted = tuple(each.thing for each in given if isinstance(each, Known) and isinstance(each.thing, type))
    if len(wanted) < len(given):
        raise UnsupportedError("isinstance")
    if not isinstance(value, Scalar):
        return number(TRUE if issubclass(value.cls, wanted) else FALSE)
    answers = {each: TRUE if issubclass(value.class_from(each), wanted) else FALSE for each in value.origin.value}
    return number(choose(value.is_numpy, answers.get(True, FALSE), answers.get(False, FALSE)))
