import numpy as np
import pytest

from nbtensor.ir.evaluate import evaluate
from nbtensor.runs.launcher import Launcher


@pytest.fixture
def uncompiled(monkeypatch):
    """NumPy evaluates each graph. A second derivative has scores of kernels, and a rule shows in the graph already."""

    def launch(_, batch):
        with np.errstate(all="ignore"):
            evaluate(batch.graph, batch.arrays, batch.scalars)

    monkeypatch.setattr(Launcher, "launch", launch)
