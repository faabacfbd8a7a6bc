"""Products of tiny matrices, written out with the roundings of whichever BLAS NumPy has.

Trials show in which order it adds the terms of each element, and which of them it adds unrounded. Random whole numbers
then confirm that, and Python's integers say what to expect. If they do not, BLAS is called.
"""

from __future__ import annotations

import ctypes
import random
from collections.abc import Callable, Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nbtensor.ir import DType, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import when, word
from nbtensor.loops.operations.arrays.faults import are_finite
from nbtensor.loops.operations.maths import InnerLoop
from nbtensor.loops.values.arrays import ELEMENTS

_MOST_TERMS = 128
_CONFIRMATIONS = 32  # elements


class Term(NamedTuple):
    """Where its factors lie, in floats from the start of each operand."""

    left: int
    right: int
    is_negated: bool


class Total(NamedTuple):
    first: Term | Total
    second: Term | Total
    is_fused: bool  # the second is a term, and is not rounded first


Element = tuple[int, Term | Total]  # its place, and how it is worked out


class Product(InnerLoop):
    """For `matmul`."""

    def run(self, pointers: Sequence[UOp], lengths: Sequence[code.Int], steps: Sequence[code.Int]) -> None:
        core = tuple(code.fixed(word(each)) for each in (*lengths[1:], *steps[3:]))
        elements = None if None in core else _elements(InnerLoop(*self), core)
        if not elements:
            super().run(pointers, lengths, steps)
            return
        with code.counting(lengths[0]) as index:
            left, right, target = (at + index * step for at, step in zip(pointers, steps, strict=False))
            values = _written_out(dtypes.of(_float_of(self)), elements, left, right, target)
            may_be_mirrored = core[0] == core[2] != 1 and core[3:5] == core[6:4:-1]  # which is another routine's work
            with when(~are_finite(values) | (left.eq(right) if may_be_mirrored else code.FALSE), is_rare=True):
                super().run([left, right, target], [1, *lengths[1:]], steps)


def _float_of(loop: InnerLoop) -> np.dtype[Any]:
    return np.dtype(loop.name[-1].lower())


def _written_out(dtype: DType, elements: Sequence[Element], left: UOp, right: UOp, target: UOp) -> list[UOp]:
    @cache
    def load(start: UOp, at: int) -> UOp:
        return code.load(dtype, start, at * dtype.itemsize, ELEMENTS)

    def factors(term: Term) -> tuple[UOp, UOp]:
        return -load(left, term.left) if term.is_negated else load(left, term.left), load(right, term.right)

    values = [_worked_out(tree, factors, lambda value: value, UOp.mulacc) + 0.0 for _, tree in elements]
    for (at, _), value in zip(elements, values, strict=True):
        code.store(value, target, at * dtype.itemsize, ELEMENTS)
    return values


def _worked_out(tree: Term | Total, factors: Callable[[Term], Any], rounded: Callable[[Any], Any], fused: Any) -> Any:
    if isinstance(tree, Term):
        first, second = factors(tree)
        return rounded(first * second)
    total = _worked_out(tree.first, factors, rounded, fused)
    if tree.is_fused and isinstance(tree.second, Term):
        return rounded(fused(*factors(tree.second), total))
    return rounded(total + _worked_out(tree.second, factors, rounded, fused))


@cache
def _elements(loop: InnerLoop, core: tuple[int, ...]) -> list[Element] | None:
    """The core has the three lengths, and then two strides for each matrix."""
    rows, depth, columns, *strides = core
    is_complex, lengths = loop.name[-1] in "FD", (rows, depth, depth, columns, rows, columns)
    is_plain = all(stride > 0 or (stride == 0 and length == 1) for stride, length in zip(strides, lengths, strict=True))
    if loop.name[-1] not in "fdFD" or not is_plain or not 0 < rows * depth * columns * 4**is_complex <= _MOST_TERMS:
        return None
    a, b, c, d, e, f = (stride // _float_of(loop).itemsize for stride in strides)
    pairs = [[(0, 0, False), (1, 1, True)], [(0, 1, False), (1, 0, False)]] if is_complex else [[(0, 0, False)]]
    sums = {
        (i * e + j * f + part): [
            Term(i * a + k * b + mine, k * c + j * d + theirs, sign)
            for k in range(depth)
            for mine, theirs, sign in pair
        ]
        for i, j, (part, pair) in product(range(rows), range(columns), enumerate(pairs))
    }
    trials = _Trials(loop, core, sums)
    with np.errstate(all="ignore"):
        elements = [(at, trials.tree_of(at, list(range(len(terms))))) for at, terms in sums.items()]
        return elements if trials.confirm(elements) else None


class _Trials:
    def __init__(self, loop: InnerLoop, core: tuple[int, ...], sums: dict[int, list[Term]]) -> None:
        self.sums, self.dtype = sums, _float_of(loop)
        every = [term for terms in sums.values() for term in terms]
        sizes = max(term.left for term in every), max(term.right for term in every), max(sums)
        self.left, self.right, self.result = arrays = [np.zeros(size + 1, self.dtype) for size in sizes]
        words = [each.ctypes.data for each in arrays], (1, *core[:3]), (0, 0, 0, *core[3:])
        arguments = [(ctypes.c_int64 * len(each))(*each) for each in words]
        function = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 4)(loop.address)
        self.run: Callable[[], object] = lambda: function(*arguments, loop.data)
        self.slight = 2.0 ** -(np.finfo(self.dtype).nmant // 2 + 2)  # its square is lost beside one

    def total(self, at: int, others: float, chosen: dict[int, tuple[float, float]]) -> float:
        """Of one element, with these factors for some of its terms."""
        for number, term in enumerate(self.sums[at]):
            first, self.right[term.right] = chosen.get(number, (others, 1))
            self.left[term.left] = -first if term.is_negated else first
        self.run()
        return float(self.result[at])

    def tree_of(self, at: int, numbers: list[int]) -> Term | Total:
        """Two huge terms that cancel swallow all the ones that are added to either before they meet."""
        first, *rest = numbers
        if not rest:
            return self.sums[at][first]
        outside = len(self.sums[at]) - len(numbers)
        near = [n for n in rest if len(rest) > 1 and self.total(at, 1, _cancelling(first, n)) > outside]
        sides = [[first, *near], [n for n in rest if n not in near]]
        if not sides[1]:  # it is no such tree, as the confirmation will show
            sides = [[first], rest]
        root = 1 + self.slight
        for one, other in (sides[::-1], sides):
            if len(one) == 1 and self.total(at, 0, {one[0]: (root, root), other[0]: (1 - 2 * root, 1)}):
                return Total(self.tree_of(at, other), self.sums[at][one[0]], True)
        return Total(self.tree_of(at, sides[0]), self.tree_of(at, sides[1]), False)

    def confirm(self, elements: list[Element]) -> bool:
        chance, limit = random.Random(0), 1 << np.finfo(self.dtype).nmant * 3 // 4

        def rounded(value: int) -> int:
            return int(self.dtype.type(float(value)))

        def factors(term: Term) -> tuple[int, int]:
            return int(self.left[term.left]) * (-1) ** term.is_negated, int(self.right[term.right])

        for _ in range(-(-_CONFIRMATIONS // len(elements))):
            for operand in (self.left, self.right):
                operand[:] = [chance.randrange(-limit, limit) for _ in operand]
            self.run()
            expected = ((at, _worked_out(tree, factors, rounded, lambda x, y, z: x * y + z)) for at, tree in elements)
            if any(int(self.result[at]) != value for at, value in expected):
                return False
        tiny = float(np.finfo(self.dtype).tiny)
        zeros = [self.total(at, 0, dict.fromkeys(range(len(terms)), (-tiny, tiny))) for at, terms in self.sums.items()]
        return not np.signbit(zeros).any()


def _cancelling(first: int, second: int) -> dict[int, tuple[float, float]]:
    return {first: (2.0**100, 1), second: (-(2.0**100), 1)}
