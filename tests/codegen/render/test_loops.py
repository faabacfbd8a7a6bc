"""The listing of loops says what the kernel does, under any schedule."""

import numpy as np
import pytest

import nbtensor
from nbtensor import backends
from nbtensor.codegen.lower import lower
from nbtensor.codegen.program import Options
from nbtensor.codegen.render import loops
from nbtensor.runs.listings import TYPICAL_GPU
from nbtensor.schedule import plan_of
from tests import notebook
from tests.graphs import RandomGraph

AS_PYTHON = {
    **dict.fromkeys(("lanes", "unrolled", "tasks"), range),
    **{name: getattr(np, name) for name in ("exp", "inf", "minimum", "where")},
}


@pytest.mark.parametrize("steps", ["none", "lanes j 8; unroll i 4; keep j", "lanes i 8; unroll j 4", "lanes j 30"])
def test_a_listing_run_as_python_gives_the_kernels_result(steps):
    cell = "e = np.exp(x - x.max(axis=1, keepdims=True))\np = e / e.sum(axis=1, keepdims=True)\ndel e"
    names = notebook.run(f"%%uop --quiet --schedule '{steps}'\n{cell}", "x = rng.random((40, 30))").names
    memory = {"x": names["x"].ravel(), "p": np.zeros(1200), "scratch0": np.zeros(999)}
    exec(nbtensor.last_run().kernels[0].render("loops"), AS_PYTHON | memory)
    np.testing.assert_allclose(memory["p"], names["p"].ravel(), rtol=1e-14)


@pytest.mark.parametrize("seed", [53, 71, 124, 292, 333])
def test_lanes_and_work_items_that_are_folded_twice_over_get_a_second_name(seed):
    bodies = [launch.body for launch in plan_of(RandomGraph(seed).sink).launches]
    targets = backends.find("cpu").target, TYPICAL_GPU
    for text in (loops.render(lower(body, target, Options())).text for body in bodies for target in targets):
        open_loops = {}
        for line in text.splitlines():
            depth = len(line) - len(line.lstrip())
            open_loops = {at: name for at, name in open_loops.items() if at < depth}
            if line.lstrip().startswith("for "):
                assert line.split()[1] not in open_loops.values(), text
                open_loops[depth] = line.split()[1]
