"""Arrays that take the memory of dead ones, of other shapes too, are NumPy's in every way."""

import contextvars

import numpy as np
import pytest

from nbtensor.backends.cpu import recycling
from nbtensor.loops.values import pool
from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

SHAPES = """
kept = []
for i in range(len(rows)):
    grid = a[: rows[i], : columns[i]] * i
    flags = a[0, : rows[i] * 3] > 0
    pairs = z[: columns[i]] + 1
    total = grid.sum() + flags.sum() + pairs.sum()
    if i % 7 == 0:
        kept.append((grid, flags, pairs, total))
"""
OPERANDS = "a = rng.normal(size=(90, 90)); z = a[0] + 1j * a[1]\n"


@pytest.fixture(autouse=True)
def compiled_quickly(monkeypatch):
    skip_optimising(monkeypatch)


def test_any_shapes_may_follow_one_another():
    lengths = (
        "rows, columns = rng.integers(0, 5, (2, 200))",
        "rows, columns = rng.integers(55, 75, (2, 60))",
        "rows = np.arange(90); columns = rows[::-1].copy()",
    )
    (loop,) = assert_exact(SHAPES, [OPERANDS + each for each in lengths]).loops
    assert loop.passes > 80 and not loop.exits


def test_an_array_that_python_has_resized_has_only_its_own_memory():
    cell = """
for i in range(60):
    part = a[: 81 + i % 16] + i
    if i % 5 == 0:
        part.resize(81, refcheck=False)
    other = part * 2
    total += other.sum() + part.sum()
"""
    assert assert_exact(cell, ["a, total = rng.normal(size=100), 0.0"]).loops


def test_more_dead_arrays_than_the_pool_holds():
    names = [f"t{n}" for n in range(28)]
    setup = f"def spent(a):\n    {'; '.join(f'{name} = a.copy()' for name in names)}\n"
    setup += f"    return {' + '.join(f'{name}[{n}]' for n, name in enumerate(names))}\na = rng.normal(size=20_000)"
    assert assert_exact("for i in range(9):\n    a[i] = spent(a[i % 3 * 9000 :])", [setup]).loops


def test_arrays_are_not_marked_under_another_allocator():
    def mark_under_ours():
        recycler = recycling._recycler()
        recycler._set_handler(recycler._handler)
        assert np._core.multiarray.get_handler_name() == "nbtensor"
        assert assert_exact(SHAPES, [OPERANDS + "rows, columns = rng.integers(0, 9, (2, 50))"]).loops
        return pool.empty()[-1]

    assert contextvars.copy_context().run(mark_under_ours) is None
    assert pool.empty()[-1] is not pool.empty()[-1]
