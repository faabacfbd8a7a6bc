"""Arrays of draws have NumPy's values, and leave its state, whatever the bit generator."""

import pytest

from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

NEW = "source.random(n), source.standard_normal((n, 3)), source.integers(-5, 3 << 30, n), source.integers(9, size=n)"
OLD = "source.rand(n), source.randn(n), source.randint(-5, 2**30 + 9, n), source.randint(9, size=n)"
BOTH = "source.uniform(-1, 2, n), source.normal(0.25, 3, n), source.exponential(2, n), source.normal()"


@pytest.mark.parametrize("bits", ["PCG64", "MT19937", "PCG64DXSM"])
@pytest.mark.parametrize(("cls", "draws"), [("Generator", NEW), ("RandomState", OLD)], ids=["new", "old"])
def test_arrays_of_draws(cls, draws, bits, monkeypatch):
    skip_optimising(monkeypatch)
    cell = f"found = []\nfor n in (5, 5, 5, 5, 0, 1, 9, 10, 11, 311, 312, 2001):\n    found.append(({draws}, {BOTH}))"
    setup = f"source = np.random.{cls}(bits := np.random.{bits}(1))"
    (loop,) = assert_exact(cell + "\nstate = repr(bits.state)", [setup]).loops
    assert loop.passes > 7
    assert not loop.exits
