"""What every test gets: verifiers that are on, a private cache, and in CI no way to be skipped."""

import gc
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from nbtensor.capture.arrays import sizes
from nbtensor.capture.loops import recorded
from nbtensor.ir import verify
from nbtensor.ir.evaluate import evaluate
from nbtensor.loops import auditing, histories, lulls
from nbtensor.runs.launcher import Launcher
from tools import jupyterlab

verify.enabled = True
auditing.SAMPLE_SECONDS = 0  # or Python would do all the passes of a short loop, to be timed
histories.WORTH_COMPILING_FOR_LATER = float("inf")  # or the clock would decide what a second run shows
lulls.PATIENCE = 0
SMALL, sizes.SMALL = sizes.SMALL, 0  # tests are quick on small arrays, and are there to try the compiler
MANY_PASSES, recorded.MANY_PASSES = recorded.MANY_PASSES, 1 << 62
FEW_CASES, recorded.FEW_CASES = recorded.FEW_CASES, range(0)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
os.environ["POCL_SIGFPE_HANDLER"] = "0"  # PoCL's handler would hide a kernel's division by zero
os.environ.setdefault("POCL_CACHE_DIR", str(Path(__file__).parent.parent / ".pytest_cache" / "pocl"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NBTENSOR_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module", autouse=True)
def old_objects_set_aside():
    """Or each collection would look through all the libraries and caches that earlier tests have loaded."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def small_work_left_to_numpy(monkeypatch):
    """As users have it."""
    monkeypatch.setattr(sizes, "SMALL", SMALL)
    monkeypatch.setattr(recorded, "MANY_PASSES", MANY_PASSES)
    monkeypatch.setattr(recorded, "FEW_CASES", FEW_CASES)


@pytest.fixture
def uncompiled(monkeypatch):
    """NumPy evaluates each graph. It is quick, where only the recording is under test. Gives the graphs so far."""
    graphs = []

    def launch(_, batch):
        graphs.append(batch.graph)
        with np.errstate(all="ignore"):
            evaluate(batch.graph, batch.arrays, batch.scalars)

    monkeypatch.setattr(Launcher, "launch", launch)
    return graphs


@pytest.fixture(params=["cpu", "opencl"])
def device(request):
    """The name of each kind of device in turn."""
    return request.param


@pytest.fixture(scope="session")
def program():
    """Gives the path of a system program. Without it the test cannot run, which fails in CI."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed; .ci/run names its package")


@pytest.fixture(scope="module")
def browser(program):
    with jupyterlab.chromium(program("chromium")) as opened:
        yield opened


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """One JupyterLab for all tests: its folder, and its address."""
    with jupyterlab.server(folder := tmp_path_factory.mktemp("lab")) as address:
        yield folder, address


def pytest_collection_modifyitems(items):
    """The long tests in a browser come first, so that one worker starts one JupyterLab, and none ends on them."""
    items.sort(key=lambda item: not {"browser", "lab"} & set(item.fixturenames))


def pytest_collection_finish():
    threadpool_limits(2, "blas")  # with four threads, OpenBLAS 0.3.30 hangs in its first LU after a fork


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report
