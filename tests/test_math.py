"""nbtensor.math has the functions of MLIR's math dialect, with their edge cases."""

import inspect
import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

import nbtensor
from nbtensor import math as m
from tests.codegen.maths.running import assert_within, edges, pairs

ALIKE = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan sinh cosh tanh"
ROUNDED = {
    **{name: getattr(np, name) for name in ALIKE.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
}
EXACT = {
    **{name: getattr(np, name) for name in ("ceil", "floor", "trunc", "sqrt", "isfinite", "isinf", "isnan")},
    "absf": np.fabs,
    "roundeven": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x),
    "isnormal": lambda x: np.isfinite(x) & (abs(x) >= np.finfo(x.dtype).tiny),
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def together(device, *calls):
    """The results of some calls, from one capture."""

    def call_all():
        return [function(*operands) for function, *operands in calls]

    return nbtensor.jit(call_all, device=device, strict=True)()


def test_there_are_46_and_those_on_floats_take_fastmath():
    functions = {name: getattr(m, name) for name in m.__all__ if name != "matmul_axpby"}
    strict = {name for name, each in functions.items() if "fastmath" not in inspect.signature(each).parameters}
    assert len(functions) == 46
    assert strict == {"absi", "ctlz", "cttz", "ctpop", "ipowi"}
    assert all(each.__doc__ and pickle.loads(pickle.dumps(each)) is each for each in functions.values())


def test_functions_of_one_float(device):
    x = np.concatenate([edges(np.float64), [0.49999999999999994, -1.5, 2.0**52 + 1, 0.1, 20]])
    references = ROUNDED | EXACT
    *results, (sine, cosine) = together(device, *((getattr(m, name), x) for name in (*references, "sincos")))
    for (name, reference), got in zip(references.items(), results, strict=True):
        assert_within(0 if name in EXACT else 16 if name == "erfc" else 2, got, reference(x), name, x)
    assert_within(1, np.r_[sine, cosine], np.r_[np.sin(x), np.cos(x)], "sincos")


def test_functions_of_several_floats(device):
    x, y = pairs(np.float32)
    n = np.resize(np.array([0, 1, -1, 2, -3, 7, 2**30 + 1, -(2**30)], np.int32), len(x))
    wide = x.astype(float)
    cases = [
        ((m.atan2, x, y), np.arctan2(wide, y)),
        ((m.copysign, x, y), np.copysign(x, y)),
        ((m.powf, x, y), np.power(wide, y)),
        ((m.powf, x, 0.5), np.power(wide, np.full(len(x), 0.5))),
        ((m.fpowi, x, n), np.power(wide, n)),
        ((m.fpowi, x, -3), wide**-3),
        ((m.clampf, x, -1.5, abs(y) + 1), np.clip(x, -1.5, abs(y) + 1)),
    ]
    for (call, wanted), got in zip(cases, together(device, *(call for call, _ in cases)), strict=True):
        assert_within(1, got, wanted.astype(np.float32), call[0], x, y)


def test_fma_rounds_once(device):
    a, b = np.random.default_rng(0).random((2, 50))
    (lost,) = together(device, (m.fma, a, b, -(a * b)))
    assert lost.tolist() == [Fraction(x) * Fraction(y) - Fraction(x * y) for x, y in zip(a, b, strict=True)]


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
def test_integers_are_signless(device, dtype):
    x, y = pairs(dtype)
    width = 8 * x.itemsize
    texts = [f"{number % 2**width:0{width}b}" for number in x.tolist()]
    bases, exponents = (each.view(f"i{x.itemsize}").tolist() for each in (x, y))
    wanted = [
        [abs(number) for number in bases],
        [width - len(text.lstrip("0")) for text in texts],
        [width - len(text.rstrip("0")) for text in texts],
        [text.count("1") for text in texts],
        [pow(a, abs(n), 2**width) * (n >= 0 or abs(a) == 1) for a, n in zip(bases, exponents, strict=True)],
    ]
    results = together(device, (m.absi, x), (m.ctlz, x), (m.cttz, x), (m.ctpop, x), (m.ipowi, x, y))
    for got, numbers in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(got, np.array(numbers, np.uint64).astype(dtype), strict=True)


def test_outside_a_capture_any_array_or_number_gets_its_answer_at_once():
    grid = np.arange(12.0).reshape(3, 4)
    field = np.array([(1, 4.0), (2, 9.0)], "i1,f8")["f1"]
    for x in (grid.T, grid[::-1, ::2], grid.astype(">f4"), grid.astype("f2"), field, grid[:0], [4.0, 9.0], 2.0):
        np.testing.assert_array_equal(m.sqrt(x), np.sqrt(x), strict=True)
    assert type(m.exp(np.float32(0))) is np.float32
    assert m.isnan(grid[:0]).dtype == bool
    assert m.isnormal(np.float16([1e-5, 1e-4])).tolist() == [False, True]
    assert m.ipowi(lhs=np.uint8([3]), rhs=5).tolist() == [243]
    np.testing.assert_array_equal(m.copysign(grid[:, :1], [-1.0, 1.0]), np.copysign(grid[:, :1], [-1.0, 1.0]))


def test_inside_a_capture_they_fuse_with_numpy():
    @nbtensor.jit(strict=True)
    def gelu(x):
        return 0.5 * x * (1 + m.erf(x * m.rsqrt(np.full_like(x, 2), fastmath="afn")))

    x = np.linspace(-3, 3, 100)
    np.testing.assert_allclose(gelu(x), x * scipy.special.ndtr(x), atol=1e-15)
    assert len(nbtensor.last_run().kernels) == 1


@pytest.mark.parametrize("flags", ["nnan", ["nnan", "nsz"], 2, True, "fast"])
def test_fastmath_reaches_the_one_operation(flags):
    assert m.isnan(np.array([np.nan]), fastmath=flags).tolist() == [False]
    assert m.isnan(np.array([np.nan]), fastmath="ninf").tolist() == [True]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: m.sin(np.arange(3)), TypeError, "takes floats, not int64"),
        (lambda: m.sin(1j), TypeError, "takes floats"),
        (lambda: m.sin("a"), TypeError, "takes floats"),
        (lambda: m.ctpop(np.ones(3)), TypeError, "takes integers"),
        (lambda: m.ipowi(np.arange(3), 0.5), TypeError, "takes integers"),
        (lambda: m.atan2(np.ones(3), np.ones(3, "f4")), TypeError, "float32 and float64"),
        (lambda: m.atan2(np.ones(3), np.ones(4)), ValueError, "broadcast"),
        (lambda: m.sin(np.ones(3), fastmath="quick"), ValueError, "not a fast-math flag"),
        (lambda: m.matmul_axpby(np.ones((2, 3)), np.ones((2, 3)), 0, 1, 1), ValueError, "differ in length"),
    ],
)
def test_bad_operands_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_matmul_axpby_is_one_kernel_in_which_alpha_scales_the_old_values(device):
    rng = np.random.default_rng(0)
    lhs, rhs, out = (rng.integers(-4, 5, shape).astype("f4") for shape in ((3, 40, 50), (3, 50, 60), (3, 40, 60)))
    before = out.copy()
    (got,) = together(device, (m.matmul_axpby, lhs, rhs, out, 2.0, -3.0))
    np.testing.assert_array_equal(got, before * 2 - 3 * (lhs @ rhs), strict=True)
    np.testing.assert_array_equal(out, before)
    assert len(nbtensor.last_run().kernels) == 1
    np.testing.assert_array_equal(m.matmul_axpby(lhs[..., :0], rhs[:, :0], out, 2, 1), out * 2)
