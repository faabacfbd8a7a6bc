"""Floating-point faults warn as they do in NumPy."""

import warnings

import numpy as np
import pytest

import nbtensor
from tests.notebook import assert_same_as_plain, run

AWKWARD = "x = np.tile(np.array([0, 1, -1, 2, -2, 0.5, 1e30, -1e30, 1e300, np.inf, -np.inf]), 9)\n"
GAPPY = "x = rng.random((40, 50)) + 1; x[::7, ::3] = np.nan\n"
FUNCTIONS = "sqrt log log2 log10 log1p exp exp2 expm1 sin cos tan sinh cosh arcsin arccos arccosh arctanh"
OPERATORS = "add subtract multiply divide power remainder fmod floor_divide"


def warned(cell, setup, action="default"):
    with warnings.catch_warnings(record=True, action=action) as caught:
        outcome = run(cell, setup)
    assert outcome.error is None
    return [(str(warning.message), warning.lineno) for warning in caught]


def assert_warns_as_numpy(cell, setup, flags="--strict", action="default"):
    want = warned(f"#\n{cell}", setup, action)
    assert warned(f"%%uop --quiet {flags}\n{cell}", setup, action) == want
    return want


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_each_kind_of_fault_of_a_function_warns_on_its_own(name, dtype):
    function = nbtensor.jit(getattr(np, name), strict=True)
    faults = 0
    for number in (0, 1, -1, 2, -2, 3000, -3000, np.inf, -np.inf, np.nan):
        messages = []
        for call in (getattr(np, name), function):
            with warnings.catch_warnings(record=True, action="default") as caught:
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


@pytest.mark.parametrize("length", [50, 150_000])
@pytest.mark.parametrize(("element", "factor"), [("np.inf", 1), (1, "np.inf")])
def test_an_infinity_among_gaps_still_makes_a_product_invalid(length, element, factor):
    setup = f"x = rng.random({length}); x[::7], x[-2] = np.nan, {element}; c = {factor}"
    assert assert_warns_as_numpy("y = (x * c) * (x < 0)", setup)


def test_more_faults_than_one_answer_holds_are_all_found():
    cell = "y = 0\n" + "y = y + np.isnan(np.sqrt(x)) / (x - 2); x = x - 0\n" * 9
    assert len(assert_warns_as_numpy(cell, AWKWARD)) >= 18


HIDDEN = [
    "y = np.where(x > 0, np.log(x), 0)",
    "y = np.isnan(np.sqrt(x))",
    "y = 1 / (1 + np.exp(x))",
    "a = 1 / x\nb = np.sqrt(x)\nc = b.astype(int) > 0",
    "h = x[:6].astype('f2')\na = 1 / x\nc = h * h",
    "h = x.astype('f2')",
    "h = np.full(50, 300, 'f2')\nc = h * h",
    "y = np.log(x[x > -3]) > 0",
]
IN_PLACE = [
    "x *= 1e10",
    "y = np.zeros_like(x); str(y)\nx /= y",
    "x -= 1\nx *= 1e10\nx += 1",
    "x[:] = np.sqrt(x) + np.log(x) + 1 / x",
    "np.exp(x, out=x)\nx -= 1\nnp.log(x, out=x)",
    "x[1:] += 1e300 * x[:-1]",
    "for _ in range(20):\n    x *= 10\n    x -= 1",
]


@pytest.mark.parametrize("cell", HIDDEN + IN_PLACE)
def test_a_fault_warns_though_no_result_or_input_is_left_to_show_it(cell):
    assert assert_warns_as_numpy(cell, AWKWARD, "")


@pytest.mark.parametrize("cell", [HIDDEN[0], *HIDDEN[3:5], *IN_PLACE[1:4]])
def test_large_arrays_are_searched_by_kernels(cell):
    assert assert_warns_as_numpy(cell, f"{AWKWARD}x = np.tile(x, 11_000)")


@pytest.mark.parametrize("on", ["opencl", "cpu,opencl"])
def test_devices_without_flags_warn_too(on):
    assert assert_warns_as_numpy("a = 1 / x\nb = np.isnan(np.sqrt(x))\nx *= 1e10", AWKWARD, f"--device {on}")
    assert assert_warns_as_numpy("b = np.isnan(np.sqrt(x))", AWKWARD, f"--device {on}")


@pytest.mark.parametrize(
    "cell",
    [
        "c = np.isnan(np.sqrt(x).astype(int))",
        "1 / x;\ny = 0",
        "y = np.log(x)[1:2].copy()",
        "for k in range(3):\n    y = k / x",
        "y = (1 / x).max()\nz = 0",
    ],
)
def test_a_filter_that_shows_every_warning_gets_each_one(cell):
    assert assert_warns_as_numpy(cell, AWKWARD, action="always")


@pytest.mark.parametrize("action", ["default", "always"])
@pytest.mark.parametrize(
    "cell",
    [
        "y = np.log(x[x > 0])",
        "y = np.log(x[x > 0]).max()",
        "y = x.copy(); m = x > 0\ny[m] = np.log(x[m])",
        "y = np.log(x, where=x > 0, out=np.zeros_like(x))",
        "import pandas as pd\ns = pd.Series(x)\ny = (1 / s).values",
    ],
)
def test_what_numpy_would_not_compute_or_report_does_not_warn(cell, action):
    assert not assert_warns_as_numpy(cell, AWKWARD, "", action)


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


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_a_warning_names_the_ufunc_that_numpy_would(dtype):
    setup = f"z = np.ones(50, '{dtype}'); z[7] = 1e200; y = z.copy()"
    for cell in ("r = z**2", "r = np.power(z, 2)", "r = z**3", "r = z * z", "y **= 2", "r = np.square(z)"):
        assert_same_as_plain(cell, setup, rounds=["r", "y"])


def test_a_cast_in_one_of_several_targets_warns_from_its_own_line():
    cell = "a, z = np.zeros((2, 3)), np.ones(3) * 1j\na[0], a[1] = z, 2\na[0] = a[1] = z"
    assert len(assert_warns_as_numpy(cell, "", flags="")) == 2


def test_einsum_gives_no_warning_as_numpys_gives_none():
    assert assert_warns_as_numpy("y = np.einsum('i,j->i', x, x)", AWKWARD) == []
