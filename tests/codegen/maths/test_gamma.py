"""gammaln and its derivatives, against mpmath."""

import mpmath
import numpy as np
import pytest

from nbtensor import backends
from nbtensor.codegen.program import Options
from tests.codegen.maths.running import graph_of, run

rng = np.random.default_rng(0)
ROOTS = np.outer([1, 2, 1.4616321449683623], 1 + np.array([-1e-9, 1e-13, 1e-4])).ravel()
POSITIVE = np.r_[rng.uniform(0, 12, 100), np.exp(rng.uniform(-30, 40, 30)), ROOTS, 0.5, 9]
X = np.r_[POSITIVE, -rng.uniform(0, 30, 30)]
COUNTS = np.arange(1.0, 13)
FUNCTIONS = {
    "gammaln": (lambda x: x.math("gammaln"), lambda x: mpmath.loggamma(x).real),
    "digamma": (lambda x: x.math("digamma"), mpmath.digamma),
    "trigamma": (lambda x: x.math("polygamma", 1), lambda x: mpmath.psi(1, x)),
    "tetragamma": (lambda x: x.math("polygamma", 2), lambda x: mpmath.psi(2, x)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_is_accurate_even_beside_its_positive_roots(name):
    build, exact = FUNCTIONS[name]
    with mpmath.workdps(40):
        expected = np.array([float(exact(x)) for x in X])
    error = abs(run("cpu", {name: (build, X)})[name] - expected)
    assert np.all(error <= 12 * np.spacing(abs(expected)) + 1e-14 * (X < 0))


def test_whole_numbers_raise_no_flag():
    graph, arrays, _ = graph_of({name: (build, COUNTS) for name, (build, _) in FUNCTIONS.items()})
    events = backends.find("cpu").prepare(graph, Options())[0].run(arrays, [])
    assert {event.kind for event in events} == {"kernel"}
