"""`nbtensor.jit`: its forms, and its use from threads and from other processes."""

import functools
import inspect
import multiprocessing
import pickle
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nbtensor
from nbtensor.backends.cpu.limits import thread_limit
from tests.notebook import assert_close

X = np.linspace(0, 1, 200_000)


@nbtensor.jit(strict=True)
def line(x, slope=2.0):
    """A straight line."""
    return slope * x + 1


class Shape:
    side = 3.0

    @nbtensor.jit
    def scaled(self, x):
        return self.side * x + 1

    @nbtensor.jit
    @classmethod
    def of_class(cls, x):
        return cls.side * x + 1

    @staticmethod
    @nbtensor.jit
    def alone(x):
        return 3.0 * x + 1


def test_it_looks_like_the_function():
    assert (line.__name__, line.__doc__, str(inspect.signature(line))) == ("line", "A straight line.", "(x, slope=2.0)")


@pytest.mark.parametrize(
    "function",
    [Shape().scaled, Shape.of_class, Shape().alone, nbtensor.jit(functools.partial(line, slope=3.0))],
    ids=["method", "classmethod", "staticmethod", "partial"],
)
def test_each_kind_of_callable_is_one_kernel(function):
    assert_close(function(X), 3 * X + 1)
    assert (len(nbtensor.last_run().kernels), nbtensor.last_run().fallbacks) == (1, [])


def test_a_jit_function_fuses_into_the_one_that_calls_it():
    assert_close(nbtensor.jit(lambda x: line(line(x)))(X), 4 * X + 3)
    assert len(nbtensor.last_run().kernels) == 1


def test_a_strict_function_stays_strict_inside_one_that_is_not():
    assert_close(nbtensor.jit(lambda x: np.sort(line(x)))(X), 2 * X + 1)
    with pytest.raises(nbtensor.FallbackError):
        nbtensor.jit(lambda x: nbtensor.jit(np.unwrap, strict=True)(x))(X)


def test_mistakes_say_what_to_write():
    with pytest.raises(TypeError, match=r"jit\(device=\.\.\.\)"):
        nbtensor.jit("opencl")
    with pytest.raises(TypeError, match="'cpu,opencl'"):
        nbtensor.jit(line, device=["cpu", "opencl"])
    with pytest.raises(ValueError, match="Did you mean 'cpu'"):
        nbtensor.jit(device="cup")(line)(X)


def test_a_traceback_ends_at_the_users_line():
    with pytest.raises(ValueError, match="broadcast") as caught:
        line(X, X[1:])
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][-1] == "line"


def test_a_function_without_source_runs_in_numpy_and_says_so():
    assert_close(nbtensor.jit(eval("lambda x: x * 2"))(X), X * 2)
    assert "source" in nbtensor.last_run().fallbacks[0].reason


def test_many_threads_call_it_at_once():
    fast = nbtensor.jit(lambda x, k: (x * k + 1, np.abs(x - k).max()))
    with ThreadPoolExecutor(8) as pool:
        for k, (scaled, largest) in enumerate(pool.map(lambda k: fast(X, k % 3), range(200))):
            assert np.array_equal(scaled, X * (k % 3) + 1)
            assert largest == max(1, k % 3)


def test_it_pickles():
    assert pickle.loads(pickle.dumps(line)) is line
    assert_close(pickle.loads(pickle.dumps(Shape().scaled))(X), 3 * X + 1)
    assert_close(pickle.loads(pickle.dumps(nbtensor.jit(np.sqrt)))(X), np.sqrt(X))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_run_it_on_one_thread_each(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    line(X)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(line, [X, X[::2], X.astype("f4")]).get(120)
        assert pool.apply(thread_limit) == 1
    assert_close(results[1], 2 * X[::2] + 1)


def test_processes_share_one_cache_and_need_no_ipython(tmp_path, monkeypatch):
    monkeypatch.setenv("NBTENSOR_CACHE_DIR", str(tmp_path))
    script = (
        "import sys, numpy as np, nbtensor\n"
        "total = nbtensor.jit(lambda x: x * 3 - 1, strict=True)(np.arange(5.0)).sum()\n"
        "print(total, 'IPython' in sys.modules, nbtensor.last_run().compiles)"
    )

    def started():
        return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)

    assert [each.communicate()[0].split()[:2] for each in [started(), started()]] == [["25.0", "False"]] * 2
    assert started().communicate()[0].split() == ["25.0", "False", "0"]


def test_a_traceback_goes_from_the_caller_straight_to_the_users_line():
    @nbtensor.jit
    def mismatched(x):
        return x * 2 + x[1:]

    with pytest.raises(ValueError, match="broadcast") as caught:
        mismatched(np.ones(3))
    assert [entry.name for entry in caught.traceback][1:] == ["mismatched"]


def test_autoreload_gives_an_imported_function_its_new_code(tmp_path):
    script = """if True:
        import os, pathlib, IPython
        run, model = IPython.InteractiveShell.instance().run_cell, pathlib.Path("model.py")
        model.write_text("import nbtensor\\n@nbtensor.jit(strict=True)\\ndef fast(x):\\n    return x * 2\\n")
        run("%load_ext autoreload\\n%autoreload 2\\nimport numpy as np\\nfrom model import fast")
        for later, (old, new) in enumerate([("* 2", "* 2"), ("* 2", "* 3"), ("x * 3", "np.exp2(x + 1)")], 1):
            model.write_text("import numpy as np\\n" * (later == 3) + model.read_text().replace(old, new))
            os.utime(model, (model.stat().st_mtime + 10 * later,) * 2)
            run("print([fast(np.ones(4)) for _ in range(3)][-1][0])")
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2.0", "3.0", "4.0"]


def inner_columns(a):
    return a[:, 1:-1] * 2


def test_a_function_whose_slices_are_constants_pickles():
    grid = np.eye(4)
    assert_close(pickle.loads(pickle.dumps(nbtensor.jit(inner_columns)))(grid), inner_columns(grid))
