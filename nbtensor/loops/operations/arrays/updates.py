"""Shows that an update such as `A -= np.outer(u, v)` can have no fault, by a look at its few operands.

Adding less than half the last place of the largest float overflows nothing. So the old values need not be kept.
"""

from __future__ import annotations

import operator
from functools import cache

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code
from nbtensor.loops.operations import maths
from nbtensor.loops.operations.arrays import elementwise, filling, lanes, terms
from nbtensor.loops.operations.arrays.filling import Fusion
from nbtensor.loops.operations.arrays.terms import Applied, Element, Function, Term
from nbtensor.loops.operations.arrays.twins import complex_numbers
from nbtensor.loops.values.arrays import TINY, Array

_SUMS = tuple(elementwise.exactly(each, np.dtype(cls))[0] for each in (np.add, np.subtract) for cls in (float, complex))
_PRODUCTS = operator.mul, maths.EXACT["square"], complex_numbers.product, complex_numbers.product_or_plain
_HARMLESS = operator.neg, abs, elementwise.exactly(np.conjugate, np.dtype(complex))[0], filling.unchanged


def is_safe(target: Array, fusion: Fusion, term: Term) -> UOp:
    """False, unless all that it adds to the target is made of scalars and of arrays that are repeated."""
    match term:
        case Applied(function, (Element(walk=walk, further=None), change)) if function in _SUMS:
            leaves = dict.fromkeys(_leaves(change))
            is_update = fusion.arrays[walk] is target and target.dtype.kind in "fc" and target.size.highest > TINY**2
        case _:
            return code.FALSE
    if not (is_update and (degree := _degree(change)) and all(_is_little(fusion, each) for each in leaves)):
        return code.FALSE
    info = np.finfo(target.dtype)
    harmless = info.maxexp - info.nmant - 3  # the exponent of a change that is lost beside the largest float
    if (exponent := harmless // degree - len(_leaves(change))) < 1:  # each sum may double it
        return code.FALSE
    is_modest = _is_below(exponent)
    given = [fusion.given[n] for each in leaves if isinstance(each, terms.Given) for n in each.numbers]
    arrays = [fusion.arrays[each.walk] for each in leaves if isinstance(each, Element)]
    floats = [each for each in given if each.dtype.is_float]
    return code.all_of(*map(is_modest, floats), *(elementwise.holds_for_all(is_modest, each) for each in arrays))


def _leaves(term: Term) -> list[Term]:
    return [leaf for each in term.operands for leaf in _leaves(each)] if isinstance(term, Applied) else [term]


def _is_little(fusion: Fusion, leaf: Term) -> bool:
    if isinstance(leaf, Element):
        return leaf.further is None and fusion.is_repeated(fusion.arrays[leaf.walk])
    return isinstance(leaf, terms.Given)


def _degree(term: Term) -> int:
    """Of a polynomial in its leaves. Anything else has none."""
    if not isinstance(term, Applied):
        return 1
    degrees = [*map(_degree, term.operands[:2])]
    is_known = all(degrees) and term.function in (*_SUMS, *_PRODUCTS, *_HARMLESS)
    return (degrees[0] + degrees[-1] if term.function in _PRODUCTS else max(degrees)) * is_known


@cache
def _is_below(exponent: int) -> Function:
    def test(value: UOp | terms.Components) -> UOp:
        parts = (value,) if isinstance(value, UOp) else value
        info = np.finfo(parts[0].dtype.numpy)
        return code.all_of(*(lanes.magnitude(each) < info.maxexp - 1 + exponent << info.nmant for each in parts))

    return test
