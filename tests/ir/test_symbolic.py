import itertools

import numpy as np
import pytest

from nbtensor.ir import Ops, UOp
from nbtensor.ir.affine import Affine
from nbtensor.ir.symbolic import simplify

i, j, k = UOp.range("i", 6), UOp.range("j", 4), UOp.range("k", 3)
MEANINGS = {
    Ops.ADD: int.__add__,
    Ops.SUB: int.__sub__,
    Ops.MUL: int.__mul__,
    Ops.IDIV: lambda a, b: int(a / b),
    Ops.MOD: lambda a, b: int(np.fmod(a, b)),
}


def value_of(index, counters):
    if index.op in (Ops.CONST, Ops.RANGE):
        return counters.get(index, index.arg)
    return MEANINGS[index.op](*(value_of(source, counters) for source in index.src))


@pytest.mark.parametrize(
    ("index", "simpler"),
    [
        ((i * 4 + j) // 4, i),
        ((i * 4 + j) % 4, j),
        ((i * 12 + j * 3 + k) // 6, i * 2 + j // 2),
        (i // 4 * 4 + i % 4, i),
        (j + i * 4 + 1 - 1, i * 4 + j),
        (i.minimum(9).maximum(0), i),
        ((j < 4).where(i, k), i),
    ],
)
def test_indices_simplify(index, simpler):
    assert simplify(index) is simpler


def test_float_arithmetic_is_left_alone():
    x = UOp.variable(0, np.float64)
    for expression in (x * 0, x + 0, x - x, x.eq(x)):
        assert simplify(expression) is expression


def test_division_rounds_down_as_python_does_and_stays_within_its_bounds():
    rng = np.random.default_rng(0)
    for _ in range(150):
        *factors, constant = map(int, rng.integers(-13, 14, 4))
        first, second = map(int, rng.integers(1, 13, 2))
        index = Affine.sum(zip((i, j, k), factors, strict=True), constant)
        nodes = [(index // first // second).node, (index // first % second).node, (index % first).node]
        for point in itertools.product(range(6), range(4), range(3)):
            exact = int(np.dot(point, factors)) + constant
            wanted = exact // first // second, exact // first % second, exact % first
            for node, number in zip(nodes, wanted, strict=True):
                assert node.lowest <= value_of(node, dict(zip((i, j, k), point, strict=True))) == number <= node.highest
