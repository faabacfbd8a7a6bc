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
        ("map_7: none", "the kernels are map_1, reduce_2"),
    ],
)
def test_an_illegal_schedule_is_refused_with_the_reason_and_leaves_no_array_unfilled(schedule, reason):
    outcome = run(schedule)
    assert isinstance(outcome.error, UsageError)
    assert reason in str(outcome.error)
    if "y" in outcome.names:
        np.testing.assert_array_equal(outcome.names["y"], np.sort(2 * outcome.names["x"]))
