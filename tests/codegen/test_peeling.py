"""A stencil whose edges have a loop of their own gives NumPy's bits, whatever its lengths and its schedule."""

import pytest

import nbtensor
from nbtensor.ir import Ops
from tests.notebook import assert_same_as_plain

STENCILS = {
    "interior": "u[1:-1, 1:-1] = u[2:, 1:-1] - u[:-2, 1:-1] + u[1:-1, 2:] * u[1:-1, :-2]",
    "periodic": "w = np.roll(u, 3, 1) - np.roll(u, -1, 0)",
    "in place": "u[:, 20:] += v[:, :-20]",
    "joined": "w = np.concatenate([u.ravel()[70:], v.ravel()[:-1]]) * 2",
}


@pytest.mark.parametrize("shape", [(40, 131), (3, 700), (301, 65)])
@pytest.mark.parametrize("name", STENCILS)
def test_a_stencil_has_numpys_bits(name, shape):
    assert_same_as_plain(STENCILS[name], f"u, v = rng.random({shape}), rng.random({shape})", "--strict")


def test_a_stretch_that_leaves_no_edge_is_updated_once():
    setup = "u, v = rng.random((100, 260)), rng.random((100, 256))"
    assert_same_as_plain("u += np.pad(v, ((0, 0), (2, 2)))", setup, "--strict")


@pytest.mark.parametrize("schedule", ["lanes j 8", "lanes j 4; split j 5; unroll i 2"])
def test_the_stretch_between_the_edges_tests_no_position(schedule):
    assert_same_as_plain("w = np.roll(u, 30, 1) - u", "u = rng.random((40, 231))", f"--schedule '{schedule}'")
    instructions = next(iter(nbtensor.last_run()._parts.values())).executable.binaries[0].program.phases[0].instructions
    stores = [node for node in instructions.src if node.op is Ops.STORE]
    assert {store.src[1].src[0].op for store in stores} == {Ops.LOAD, Ops.WHERE}
