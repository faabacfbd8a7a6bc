"""Thin borders get loops of their own."""

import numpy as np
import pytest

import nbtensor
from nbtensor.ir import Ops


def smoothed_in_place(a):
    a[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]
    return a


FILTERS = {
    "constant": lambda a: (p := np.pad(a, 1))[:-2, 1:-1] + p[1:-1, 2:],
    "reflected": lambda a: np.pad(a, ((2, 1), (0, 3)), mode="reflect") * 3,
    "rolled": lambda a: np.roll(a, (1, -2), (0, 1)) - a,
    "rows alone": lambda a: np.roll(a, 1, 0) + 1,
    "two results": lambda a: (np.roll(a, 1, 1) + 1, np.roll(a, -1, 1) * a),
    "in place": smoothed_in_place,
}


@pytest.mark.parametrize("name", FILTERS)
def test_the_interior_chooses_nothing_and_every_element_is_numpys(name):
    image = np.random.default_rng(0).integers(0, 256, (531, 1000), np.uint8)
    np.testing.assert_equal(nbtensor.jit(FILTERS[name], strict=True)(image.copy()), FILTERS[name](image))
    interior, *borders = nbtensor.last_run().kernels[0]._binary.program.phases
    assert borders
    assert Ops.WHERE not in {node.op for node in interior.loops.toposort()}


@pytest.mark.parametrize("name", FILTERS)
def test_a_small_grid_keeps_its_edges_in_its_rows(name):
    image = np.random.default_rng(0).integers(0, 256, (131, 300), np.uint8)
    np.testing.assert_equal(nbtensor.jit(FILTERS[name], strict=True)(image.copy()), FILTERS[name](image))
    assert len(nbtensor.last_run().kernels[0]._binary.program.phases) == 1
