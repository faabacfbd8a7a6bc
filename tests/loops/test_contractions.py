"""`einsum` of windows adds its terms in NumPy's order, however their gaps fall."""

import pytest

from nbtensor.loops.translation.calls import Calls
from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

SETUP = "x, w = rng.normal(size=(4, 5, 24, 24)).astype({0}), rng.normal(size=(6, 5, 5, 5)).astype({0})"
SUMS = [
    "'nchw,fchw->nf', x[:, :, i : i + 5, 2:7], w",
    "'chw,fchw->f', x[1, :, i : i + 5, 2:7], w",
    "'chw,chw', x[1, :, i : i + 5, 2:7], w[2]",
    "'hw,hw', x[1, 1, i : i + 5, 2:7], w[2, 2]",
    "'ock,ck->o', w[:, 0], x[0, :, 3, i : i + 5 * (1 + i % 3) : 1 + i % 3]",
    "'nchw,nchw->nc', x[:, :, i : i + 3, 2:6], x[:, :, 1:4, i : i + 4]",
    "'nchw,fchw->nf', x[:, :, i : i + 2, :3], w[:, :, :2, :3]",
    "'cnk,ck->n', x[:, 0, i : i + 7, :5], w[:4, 0, 0]",
    "'nchw,fchw,chw->nf', x[:, :, i : i + 5, 2:7], w, w[0]",
    "'ni,ij,nj->n', x[0, 0, :, i : i + 5], w[0, 0], x[0, 1, :, :5]",
    "'ni,ij,nj->n', x[0, 0, :, i : i + 2], w[0, 0, :2, :2], x[0, 1, :, :2]",
    "'e,edi,edj,ej->ei', x[0, 0, i, :6], w[:, 0], w[:, 1], w[:, 2, 0]",
]


@pytest.mark.parametrize("dtype", ["float", "np.float32", "complex"])
def test_sums_over_windows(dtype, monkeypatch):
    skip_optimising(monkeypatch)
    if dtype != "complex":  # some of whose sums are left to NumPy
        monkeypatch.delattr(Calls, "step")
    calls = ", ".join(f"np.einsum({each})" for each in SUMS)
    (loop,) = assert_exact(f"found = []\nfor i in range(9):\n    found.append(({calls}))", [SETUP.format(dtype)]).loops
    assert not loop.exits
