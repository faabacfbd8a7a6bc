"""On `cpu`, floating-point faults warn as they do in NumPy."""

import warnings

import numpy as np
import pytest

import nbtensor
from tests.notebook import run

AWKWARD = "x = np.tile(np.array([0, 1, -1, 2, -2, 0.5, 1e30, -1e30, 1e300, np.inf, -np.inf]), 9)\n"
GAPPY = "x = rng.random((40, 50)) + 1; x[::7, ::3] = np.nan\n"
FUNCTIONS = "sqrt log log2 log10 log1p exp exp2 expm1 sin cos tan sinh cosh arcsin arccos arccosh arctanh"
OPERATORS = "add subtract multiply divide power remainder fmod floor_divide"


def warned(cell, setup):
    with warnings.catch_warnings(record=True, action="always") as caught:
        outcome = run(cell, setup)
    assert outcome.error is None
    return {(str(warning.message), warning.lineno) for warning in caught}


def assert_warns_as_numpy(cell, setup):
    want = warned(f"#\n{cell}", setup)
    assert warned(f"%%uop --quiet --strict\n{cell}", setup) == want
    return want


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_each_kind_of_fault_of_a_function_warns_on_its_own(name, dtype):
    function = nbtensor.jit(getattr(np, name), strict=True)
    faults = 0
    for number in (0, 1, -1, 2, -2, 3000, -3000, np.inf, -np.inf, np.nan):
        messages = []
        for call in (getattr(np, name), function):
            with warnings.catch_warnings(record=True, action="always") as caught:
                call(np.full(37, number, dtype))
            messages.append([str(warning.message) for warning in caught])
        assert messages[1] == messages[0], number
        faults += len(messages[0])
    assert faults


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators_warn_of_all_their_faults(name):
    assert assert_warns_as_numpy(f"y = np.{name}(x[:, None], x)", AWKWARD)


@pytest.mark.parametrize(
    "cell",
    [
        "a = x + 1\nb = np.log(abs(x))\nc = np.sqrt(x)",
        "total = np.log(abs(x[:6])).sum()",
        "y = np.log(abs(x))\nlargest = y.min()\nprint(largest)",
        "y = x.astype(np.float32)",
        "y = x.astype(np.int64)",
        "y = np.exp(x[:7]).cumsum()",
        "y = np.add.reduce(np.full((9, 9), 1e308))",
        "x /= 0",
        "x[:6] = np.log(x[:6])",
        "with np.errstate(divide='ignore'):\n    y = np.log(x)",
        "def f(v):\n    return 1 / v\ny = f(x)",
        "i = np.arange(50)\ny = 7 // i",
        "i = np.arange(50)\ny = 7 % i",
    ],
)
def test_a_warning_names_the_operation_and_its_line(cell):
    assert assert_warns_as_numpy(cell, AWKWARD)


@pytest.mark.parametrize(
    "cell",
    [
        "y = np.exp(x) + np.log(x) * np.sin(x) ** x",
        "y = np.maximum(x, 1.5).max(axis=0) + (x > 1.2).sum(axis=0)",
        "y = np.nanmean(x, axis=1) + np.nanstd(x, axis=1)",
        "y = x @ x.T",
        "x *= 2\nnp.tanh(x, out=x)",
    ],
)
def test_a_nan_that_came_in_does_not_warn(cell):
    assert not assert_warns_as_numpy(cell, GAPPY)


def test_a_fault_that_reaches_no_result_does_not_warn():
    assert not warned("%%uop --quiet\ny = np.where(x > 0, np.log(x), 0)", AWKWARD)


@pytest.mark.parametrize(
    ("state", "error"),
    [("np.errstate(divide='raise')", FloatingPointError), ("warnings.catch_warnings(action='error')", RuntimeWarning)],
)
def test_a_fault_that_must_raise_does_so_at_its_line(state, error):
    outcome = run(
        f"%%uop --quiet\nwith {state}:\n    a = x + 1\n    b = 1 / x\n    c = 0", f"import warnings\n{AWKWARD}"
    )
    assert type(outcome.error) is error
    assert {"a", "b", "c"} & outcome.names.keys() == {"a"}


def test_a_filter_on_a_functions_module_holds():
    def inverse(x):
        return 1 / x

    with warnings.catch_warnings(record=True, action="always") as caught:
        nbtensor.jit(inverse)(np.zeros(9))
        warnings.filterwarnings("ignore", module=__name__)
        nbtensor.jit(inverse)(np.zeros(9))
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, inverse.__code__.co_firstlineno + 1)]
