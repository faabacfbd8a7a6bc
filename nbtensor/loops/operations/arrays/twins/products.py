"""Products of tiny matrices, written out with the roundings of whichever BLAS NumPy has.

Trials show in which order it adds the terms of each element, and which of them it adds unrounded. Random whole numbers
then confirm that, and Python's integers say what to expect. If they do not, BLAS is called.
"""

from __future__ import annotations

import ctypes
import random
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import chain, groupby, product
from typing import Any, NamedTuple

import numpy as np

from nbtensor.ir import DType, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import when, word
from nbtensor.loops.operations.arrays import lanes
from nbtensor.loops.operations.arrays.faults import are_finite
from nbtensor.loops.operations.maths import InnerLoop
from nbtensor.loops.values.arrays import ELEMENTS

_MOST_TERMS = 256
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


class _Recipe(NamedTuple):
    elements: list[Element]
    minds_underflow: bool  # BLAS may then give a negative zero


class Product(InnerLoop):
    """For `matmul`."""

    def run(self, pointers: Sequence[UOp], lengths: Sequence[code.Int], steps: Sequence[code.Int]) -> None:
        core = tuple(code.fixed(word(each)) for each in (*lengths[1:], *steps[3:]))
        recipe = None if None in core else _recipe(InnerLoop(*self), core)
        if not recipe:
            super().run(pointers, lengths, steps)
            return
        with code.counting(lengths[0]) as index:
            left, right, target = (at + index * step for at, step in zip(pointers, steps, strict=False))
            is_right = _written_out(dtypes.of(_float_of(self)), recipe, left, right, target)
            may_be_mirrored = core[0] == core[2] != 1 and core[3:5] == core[6:4:-1]  # which is another routine's work
            with when(~is_right | (left.eq(right) if may_be_mirrored else code.FALSE), is_rare=True):
                super().run([left, right, target], [1, *lengths[1:]], steps)


def _float_of(loop: InnerLoop) -> np.dtype[Any]:
    return np.dtype(loop.name[-1].lower())


def _written_out(dtype: DType, recipe: _Recipe, left: UOp, right: UOp, target: UOp) -> UOp:
    """Whether the result can stand. Neighbours that are worked out alike share vectors."""
    operands: dict[tuple[UOp, tuple[int, ...]], UOp] = {}

    def load(start: UOp, places: tuple[int, ...]) -> UOp:
        if (start, places) not in operands:
            operands[start, places] = lanes.loaded(dtype, start, [at * dtype.itemsize for at in places])
        return operands[start, places]

    def factors(terms: Any) -> tuple[UOp, UOp]:
        signs = lanes.together([UOp.const(-1 if each else 1, dtype) for each in terms.is_negated])
        second = load(right, terms.right)
        return load(left, terms.left), second * signs if any(terms.is_negated) else second

    values = {}
    for _, run in groupby(enumerate(recipe.elements), lambda each: (each[1][0] - each[0], _outline(each[1][1]))):
        for (at, first), *others in lanes.in_vectors([element for _, element in run], dtype):
            trees = _side_by_side([first, *(tree for _, tree in others)])
            values[at] = _worked_out(trees, factors, lambda value: value, UOp.mulacc) + 0.0
    for at, value in values.items():
        code.store(value, target, at * dtype.itemsize, ELEMENTS)
    if not recipe.minds_underflow:
        return are_finite([*values.values()])
    terms = [term for _, tree in recipe.elements for term in _terms_of(tree)]
    places = ((start, sorted({term[side] for term in terms})) for side, start in enumerate((left, right)))
    given = [load(start, tuple(each)) for start, own in places for each in lanes.in_vectors(own, dtype)]
    return are_finite([*values.values()]) & ~lanes.is_any_negative(map(_excess_over_tiny, given))


def _excess_over_tiny(floats: UOp) -> UOp:
    """Negative if a product with it might underflow, as one with zero cannot."""
    info, size = np.finfo(floats.dtype.numpy), lanes.magnitude(floats)
    return (size - 1 & int(size.dtype.limits[1])) - (info.maxexp * 5 // 8 << info.nmant)


def _outline(tree: Term | Total) -> Hashable:
    return None if isinstance(tree, Term) else (_outline(tree.first), _outline(tree.second), tree.is_fused)


def _terms_of(tree: Term | Total) -> list[Term]:
    return [tree] if isinstance(tree, Term) else [*_terms_of(tree.first), *_terms_of(tree.second)]


def _side_by_side(trees: Sequence[Any]) -> Term | Total:
    """One tree of their outline, whose terms hold tuples."""
    parts: list[Any] = [*zip(*trees, strict=True)]
    if isinstance(trees[0], Term):
        return Term(*parts)
    return Total(_side_by_side(parts[0]), _side_by_side(parts[1]), trees[0].is_fused)


def _worked_out(tree: Term | Total, factors: Callable[[Term], Any], rounded: Callable[[Any], Any], fused: Any) -> Any:
    if isinstance(tree, Term):
        first, second = factors(tree)
        return rounded(first * second)
    total = _worked_out(tree.first, factors, rounded, fused)
    if tree.is_fused and isinstance(tree.second, Term):
        return rounded(fused(*factors(tree.second), total))
    return rounded(total + _worked_out(tree.second, factors, rounded, fused))


@cache
def _recipe(loop: InnerLoop, core: tuple[int, ...]) -> _Recipe | None:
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
        elements = [(at, trials.tree_of(at, list(range(len(terms))))) for at, terms in sorted(sums.items())]
        is_confirmed = trials.confirm(elements) and not trials.show_negative_zero(1)
        return _Recipe(elements, trials.show_negative_zero(np.finfo(trials.dtype).tiny)) if is_confirmed else None


class _Trials:
    def __init__(self, loop: InnerLoop, core: tuple[int, ...], sums: dict[int, list[Term]]) -> None:
        self.sums, self.dtype, self.parts = sums, _float_of(loop), 1 + loop.name[-1].isupper()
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
        return True

    def show_negative_zero(self, size: Any) -> bool:
        """From zeros and numbers of that size, with any signs. The two parts of a complex number may differ."""
        choices, left, right = np.array([0.0, -0.0, size, -size], self.dtype), self.left, self.right
        chance = np.random.default_rng(0)
        mixed = zip(*(chance.choice(choices, (16, len(each))) for each in (left, right)), strict=True)
        even = product(
            *([np.resize(pair, len(each)) for pair in product(choices, repeat=self.parts)] for each in (left, right))
        )
        found = []
        for left[:], right[:] in chain(even, mixed):
            self.run()
            found.append(self.result.copy())
        return bool((np.signbit(found) & np.equal(found, 0)).any())


def _cancelling(first: int, second: int) -> dict[int, tuple[float, float]]:
    return {first: (2.0**100, 1), second: (-(2.0**100), 1)}
