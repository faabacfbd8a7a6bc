import numpy as np
import pytest
from IPython.core.error import UsageError

import nbtensor
from tests import notebook

SETUP = "x = rng.random((40, 32))"
TWO_GRAPHS = "y = np.sort(x * 2)\nz = y.sum(axis=1)"


def run(schedule, device="cpu"):
    return notebook.run(f"%%uop --quiet --device {device} --schedule '{schedule}'\n{TWO_GRAPHS}", SETUP)


def test_steps_go_to_the_kernel_that_they_name_and_the_rest_to_the_others(device):
    names = run("unroll i 5; reduce_2: lanes j 4", device).names
    first, second = (kernel.render("loops") for kernel in nbtensor.last_run().kernels)
    assert ("unrolled(5)" in first, "lanes(4)" in first) == (True, False)
    assert ("unrolled(5)" in second, "lanes(4)" in second) == (False, True)
    np.testing.assert_allclose(names["z"], 2 * names["x"].sum(axis=1))


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("lane i 4", "did you mean 'lanes'?"),
        ("lanes j 4", "map_1: `lanes j 4`: there is no loop 'j'; the loops are i"),
        ("lanes i", "write it like this"),
        ("lanes i 0", "at least 1"),
        ("map_1: prefetch q 64", "it reads no array 'q'; it reads x"),
        ("split i {size}", "name 'size' is not defined"),
        ("map_7: none", "the kernels are map_1, reduce_2"),
    ],
)
def test_an_illegal_schedule_is_refused_with_the_reason_and_leaves_no_array_unfilled(schedule, reason):
    outcome = run(schedule)
    assert isinstance(outcome.error, UsageError)
    assert reason in str(outcome.error)
    if "y" in outcome.names:
        np.testing.assert_array_equal(outcome.names["y"], np.sort(2 * outcome.names["x"]))


def test_a_schedule_takes_the_values_of_variables_and_the_names_of_arrays():
    setup = "n = 8; a, b = rng.random((2, 32, 32))"
    names = notebook.run("%uop --quiet --schedule 'split k {2 * n}; pack b k1' c = a @ b; d = {n: 1}", setup).names
    listing = nbtensor.last_run().kernels[0].render("loops")
    assert "range(16)" in listing
    assert "] = b[" in listing
    assert names["d"] == {8: 1}


def test_jit_takes_a_schedule_and_keeps_it_inside_other_captured_code():
    product = nbtensor.jit(lambda a, b: a @ b, schedule="reorder k i j")
    a = np.arange(36.0).reshape(6, 6)
    np.testing.assert_array_equal(product(a, a.T.copy()), a @ a.T)
    assert "\nfor k in" in nbtensor.last_run().kernels[0].render("loops")
    unknown = nbtensor.jit(lambda a: a + 1, schedule="map_2: none")
    with pytest.raises(ValueError, match="the kernels are map_1"):
        nbtensor.jit(lambda a: unknown(a) * 2)(a)
