"""Python's comparisons and hashes of values. Nothing here exits, so routines may use it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from nbtensor.ir import UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, FALSE, TRUE, WORD, Slot, all_of, any_of, choose, not_, when, word
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.values.base import Mixed, Value
from nbtensor.loops.values.known import NONE, Known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import WIDE, Complex, Number, Origin, Scalar
from nbtensor.loops.values.options import ask
from nbtensor.loops.values.records import Record, has_plain_equality
from nbtensor.loops.values.text import Text
from nbtensor.loops.values.tuples import OpenTuple, Row, Tuple, is_flat

Relation = Callable[[Any, Any], Any]

RELATIONS: dict[Relation, Callable[[UOp, UOp], UOp]] = {
    operator.eq: code.equal,
    operator.ne: lambda first, second: not_(code.equal(first, second)),
    **{relation: relation for relation in (operator.lt, operator.le, operator.gt, operator.ge)},
}
_EQUALITIES = (operator.eq, operator.ne)
_GOLDEN = 0x9E3779B97F4A7C15


def holds(relation: Relation, first: Value, second: Value) -> UOp:
    if isinstance(first, Mixed):
        return ask(first, lambda option: holds(relation, option, second))
    if isinstance(second, Mixed):
        return ask(second, lambda option: holds(relation, first, option))
    match first, second:
        case (OpenTuple() | List(), Known(None)) | (Known(None), OpenTuple() | List()) if relation in _EQUALITIES:
            return TRUE if relation is operator.ne else FALSE
        case Number(), Number():
            return _between_numbers(relation, first, second)
        case Scalar(), Scalar() if relation in _EQUALITIES and WIDE not in (first.dtype, second.dtype):
            others = [each.components[0] for each in (first, second) if each.dtype is not DOUBLE]
            if any(each.dtype.is_float or each.highest > 2**53 for each in others):
                raise UnsupportedError("a comparison of a complex number")
            pairs = zip(
                *([*(c.cast(DOUBLE) for c in each.components), UOp.const(0, DOUBLE)][:2] for each in (first, second)),
                strict=True,
            )
            same = all_of(*(mine.eq(theirs) for mine, theirs in pairs))
            return same if relation is operator.eq else not_(same)
        case Tuple(), Tuple():
            return _between_tuples(relation, first, second)
        case (Tuple() | OpenTuple(), Tuple() | OpenTuple()) if is_flat(first) and is_flat(second):
            return _between_rows(relation, first, second)
        case List(), List() if first.cls is second.cls and _is_flat_list(first) and _is_flat_list(second):
            return _between_rows(relation, first, second)
        case Text(), Text() if first.of is second.of:
            return _between_texts(relation, first, second)
        case Record(), Record() if relation in _EQUALITIES and is_by_identity(first) and is_by_identity(second):
            return RELATIONS[relation](first.address, second.address)
    if relation in _EQUALITIES and _is_plain(first) and _is_plain(second) and not _may_broadcast(first, second):
        return TRUE if (first == second) == (relation is operator.eq) else FALSE
    raise UnsupportedError(f"a comparison of {first} and {second}")


def _is_plain(value: Value) -> bool:
    return isinstance(value, Scalar | Text | Tuple) or value == NONE or is_by_identity(value)


def is_by_identity(value: Value) -> bool:
    return isinstance(value, Record) and has_plain_equality(value.cls)


def _is_flat_list(items: List, depth: int = 3) -> bool:
    return all(
        depth > 0 and _is_flat_list(each, depth - 1) if isinstance(each, List) else is_flat(each)
        for each in items.items.kind.options
    )


def _may_broadcast(*values: Value) -> bool:
    has_numpy = any(isinstance(each, Scalar) and each.origin is not Origin.PYTHON for each in values)
    return has_numpy and any(isinstance(each, Tuple | Record) for each in values)


def _between_numbers(relation: Relation, first: Number, second: Number) -> UOp:
    compare, a, b = RELATIONS[relation], first.value, second.value
    if not (a.dtype.is_float or b.dtype.is_float):
        is_narrow = all(WORD.limits[0] <= each.lowest and each.highest <= WORD.limits[1] for each in (a, b))
        common = a.dtype if a.dtype is b.dtype else WORD if is_narrow else WIDE
        return compare(a.cast(common), b.cast(common))
    if WIDE in (a.dtype, b.dtype):
        raise UnsupportedError("a comparison of a float with a very large integer")
    result = compare(a.cast(DOUBLE), b.cast(DOUBLE))
    for mine, other in ((first, second), (second, first)):
        if mine.dtype is dtypes.float32 and other.origin is not Origin.NUMPY:  # Python's numbers take the other's type
            if (
                other.dtype.is_float
                and other.literal is not None
                and float(np.finfo(np.float32).max) < abs(other.literal) < np.inf
            ):
                raise UnsupportedError("a constant that is too large for float32")
            weak = compare(*(each.cast(DOUBLE).cast(dtypes.float32) for each in (a, b)))
            return choose(other.is_numpy, result, weak)
        if mine.dtype is WORD and max(-mine.value.lowest, mine.value.highest) > 2**53:  # Python compares exactly
            tied = all_of(a.cast(DOUBLE).eq(b.cast(DOUBLE)), not_(any_of(first.is_numpy, second.is_numpy)))
            is_beyond = other.value >= 2.0**63
            whole = choose(is_beyond, UOp.const(2**63, WIDE), other.value.cast(WORD).cast(WIDE))
            exact = compare(*(whole if each is other else each.value.cast(WIDE) for each in (first, second)))
            found = Slot(result)
            with when(all_of(tied, abs(other.value) >= 2.0**53), is_rare=True):
                found.set(exact)
            return found.get() if tied.highest else result
    return result


def _between_tuples(relation: Relation, first: Tuple, second: Tuple) -> UOp:
    pairs = list(zip(first.items, second.items, strict=False))
    by_length = TRUE if relation(len(first.items), len(second.items)) else FALSE
    if relation in _EQUALITIES:
        same = all_of(*(holds(operator.eq, *pair) for pair in pairs))
        return choose(same, by_length, TRUE if relation is operator.ne else FALSE)
    result = by_length
    for pair in reversed(pairs):
        result = choose(holds(operator.eq, *pair), result, holds(relation, *pair))
    return result


def _between_rows(relation: Relation, first: Tuple | OpenTuple | List, second: Tuple | OpenTuple | List) -> UOp:
    """The first unequal items decide, or else the lengths."""
    result, shortest = Slot(RELATIONS[relation](first.length, second.length)), first.length.minimum(second.length)

    def compare(mine: Value, theirs: Value) -> None:
        with when(not_(holds(operator.eq, mine, theirs))):
            result.set(holds(relation, mine, theirs))
            code.jump(done)

    with code.block() as done:
        if relation in _EQUALITIES:
            code.jump(done, first.length.ne(second.length))
        if isinstance(first, Tuple) or isinstance(second, Tuple):
            for at in range(min(len(each.items) for each in (first, second) if isinstance(each, Tuple))):
                code.jump(done, shortest <= at)
                compare(
                    *(each.items[at] if isinstance(each, Tuple) else each.read(word(at)) for each in (first, second))
                )
        else:
            with code.counting(shortest) as index:
                compare(first.read(index), second.read(index))
    return result.get()


def _between_texts(relation: Relation, first: Text, second: Text) -> UOp:
    compare = RELATIONS[relation]
    if first.literal is not None and second.literal is not None:
        return TRUE if relation(first.literal, second.literal) else FALSE
    if first.is_single and second.is_single:
        return compare(first.point(0), second.point(0))
    return compare(_difference(first.data, first.length, second.data, second.length), code.NULL)


@routine("hot")
def _difference(first: UOp, first_length: UOp, second: UOp, second_length: UOp) -> UOp:
    result = Slot(first_length - second_length)
    with code.block() as done, code.counting(first_length.minimum(second_length)) as index:
        difference = Text(data=first).point(index) - Text(data=second).point(index)
        with when(difference.ne(0)):
            result.set(word(difference))
            code.jump(done)
    return result.get()


def is_itself(value: Value) -> UOp:
    """False for NaN, which Python's containers would find by its identity."""
    match value:
        case Mixed():
            return ask(value, is_itself) if value.among else TRUE
        case Tuple():
            return all_of(*map(is_itself, value.items))
        case OpenTuple() | List() if _is_flat_list(value) if isinstance(value, List) else is_flat(value):
            result = Slot(TRUE)
            with code.counting(value.length) as index:
                result.set(all_of(result.get(), is_itself(value.read(index))))
            return result.get()
        case Scalar() if value.dtype.is_float:
            return all_of(*(each.eq(each) for each in value.components))
    return TRUE


def require_hashable(value: Value) -> None:
    for leaf in value.leaves():
        is_number = isinstance(leaf, Number) and (leaf.dtype is DOUBLE or not leaf.dtype.is_float)
        if isinstance(leaf, OpenTuple) and is_flat(leaf):
            require_hashable(leaf.items.kind)
        elif not (is_number or isinstance(leaf, Text) or leaf == NONE or is_by_identity(leaf)):
            raise UnsupportedError(f"{'a complex number' if isinstance(leaf, Complex) else leaf} as a key")
    if any(isinstance(option, Row) and not isinstance(option, Tuple) for option in value.options):
        raise UnsupportedError(f"{value} as a key")


def hash_of(value: Value) -> UOp:
    """For dicts. Equal keys have equal hashes, but not Python's, which nothing about a dict shows."""
    require_hashable(value)
    match value:
        case Mixed():
            return word(ask(value, hash_of))
        case Number() if value.dtype is DOUBLE:
            is_whole = (abs(value.value) < 2.0**63) & value.value.cast(WORD).cast(DOUBLE).eq(value.value)
            return choose(is_whole, value.value.cast(WORD), value.value.bitcast(WORD))
        case Number():
            return word(value.value)
        case Tuple() | OpenTuple():
            result = Slot(value.length)
            value.for_each(lambda item: result.set(result.get() * _GOLDEN + hash_of(item)))
            return result.get()
        case Text():
            return word(value.point(0)) if value.is_single else _hash_of_text(value.data, value.length)
    return value.address if isinstance(value, Record) else code.NULL


def mixed(value: UOp) -> UOp:
    spread = value * _GOLDEN
    return spread ^ word(code.unsigned(spread) >> 32)


@routine("hot")
def _hash_of_text(data: UOp, length: UOp) -> UOp:
    result = Slot(0)
    with code.counting(length) as index:
        result.set(result.get() * 1_000_003 + word(Text(data=data).point(index)))
    return result.get()
