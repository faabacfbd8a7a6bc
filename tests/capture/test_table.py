"""Every entry of the table is run, under `--strict`, and held to NumPy."""

import contextlib
import re
import warnings

import numpy as np
import pytest

import nbtensor
from nbtensor.capture.arrays.memory import Memory
from nbtensor.capture.calls import entry_for
from nbtensor.capture.calls.routines.entry import Routine
from nbtensor.capture.calls.ufuncs import InPlace, Ufunc
from tests.capture.programs import sample
from tests.notebook import assert_same_as_plain
from tools import list_coverage

ENTRIES = {name: entry for name, entry in list_coverage.entries().items() if not isinstance(entry, Routine)}
ELEMENTWISE = [name for name, entry in ENTRIES.items() if isinstance(entry, Ufunc | InPlace) and "matmul" not in name]
SETUP = """
import operator, scipy
from tests.capture.programs import sample
a, b = sample(0, (5, 19), "f8", "plain", False), sample(1, (5, 19), "f4", "columns", False)
i, z, v = sample(2, (5, 19), "i2", "reversed", False), sample(3, (5, 19), "c16", "plain", False), a[0] + 0.125
cube, gappy, mask, rows = rng.random((3, 4, 3)), np.where(a > 3, np.nan, a), a > 0, np.array([4, -1, 0, 0])
"""

# By the names of functions, calls in which F stands for each of them.
CALLS = {
    "where": "F(mask, a, 2); F(i, i, b)",
    "select": "F([mask, i > 2], [a, i], -1); F([mask], [i])",
    "isposinf isneginf": "F(1 / np.floor(a))",
    "clip": "F(a, -1, b); F(i, None, 2**40); F(gappy, max=2)",
    "astype": "F(a, np.int8); F(i, np.float16); F(b, np.complex64)",
    "copy array asarray asanyarray ascontiguousarray asfortranarray": "F(a + 1); F(b)",
    "conj conjugate angle real imag iscomplexobj isrealobj": "F(z * 2); F(a + 1)",
    "round around": "F(a / 3, 2); F(b); F(z / 7, 1); F(a * 77, -1); F(i)",
    "nan_to_num": "F(gappy / np.floor(a)); F(gappy, nan=7)",
    "isclose allclose": "F(a, a + 1e-9); F(gappy, a, 0.5, equal_nan=True)",
    "array_equal": "F(a, a + 0); F(gappy, gappy); F(gappy, gappy, equal_nan=True)",
    "sinc": "F(a); F(b)",
    "np.polyval": "F([1, -2, 0.5], a)",
    "polynomial.polyval": "F(a, [1, -2, 0.5]); F(b, v[:3]); F(i, [3, 1]); F(z, [2.5])",
    "choose": "F(i & 1, [a, b]); F(i % 3, (0.5, v, i)); F(mask * 1, [b, 7])",
    "ravel_multi_index": "F((rows + 1, rows & 1), (6, 2)); F((rows[:, None] + 1, rows & 1, 2), [9, 3, 4])",
    "logsumexp softmax": "F(a * 99); F(b, 0); F(gappy, axis=1); F(cube, (0, 2)); F(np.where(mask, -np.inf, a), 1)",
    "cdist": "F(a, a[:3] + 1); F(a.T, cube.reshape(-1, 9)[:, :5], 'cityblock'); F(a, gappy, metric='sqeuclidean')",
    "sum prod mean": "F(a); F(b, 0); F(i, 1, keepdims=True); F(z, 0); F(cube, (0, 2), np.float32); F(a, where=mask)",
    "var std": "F(a); F(b, 0, ddof=1); F(z, 1); F(i, where=mask)",
    "max amax min amin": "F(gappy, 0); F(i); F(b, 1, where=mask, initial=0)",
    "any all count_nonzero ptp argmax argmin": "F(i, 0); F(gappy, 1, keepdims=True); F(a)",
    "cumsum cumprod nancumsum nancumprod": "F(gappy, 1); F(i, 0); F(b[:2]); F(a, 0, np.float32)",
    "reduce accumulate": """
        F(np.add, a); F(np.fmin, gappy, 1); F(np.bitwise_xor, i.ravel()); F(np.bitwise_and, i.astype("u1"), 1)
        F(np.logaddexp, a, 1); F(np.hypot, a); F(np.gcd, i * 6); F(np.logical_xor, mask, 1); F(np.subtract, a, 1)
        F(np.divide, a + 0.1); F(np.subtract, i); F(np.multiply, z, 1); F(np.logical_or, mask)
    """,
    "ufunc.outer": "F(np.subtract, v, i); F(np.less, v, v)",
    "average": "F(a); F(i, 1, v); F(b, weights=a + 9)",
    "norm": "F(a); F(z, axis=0); F(i, 1, 1); F(b, 3, 0); F(v, np.inf); F(v, 0); F(a, 1); F(a, -np.inf)",
    "nansum nanprod nanmean nanmax nanmin nanargmax nanargmin nanvar nanstd": "F(gappy, 1); F(gappy); F(i, 0)",
    "diff": "F(a); F(i, 2, 0); F(mask); F(b, prepend=0); F(v, append=v[:2])",
    "gradient": """
        F(a); F(i, 0.5, axis=1); F(b, 2, 0.1); F(v[:2])
        F(b, 0.3, edge_order=2); F(a, np.arange(5), np.arange(19.0) ** 2, edge_order=2); F(b, np.cumsum(v * v), axis=1)
    """,
    "searchsorted": "F(np.sort(v), gappy); F(np.sort(i[0]), b, 'right'); F(np.sort(v[:2]), [0, 9])",
    "digitize": "F(gappy, np.sort(v)); F(i, [-2, 0, 0, 3], True)",
    "interp": "F(gappy, np.sort(v), v * v); F(i, [-1, 0, 0, 2], [1, np.nan, 3, 5], -7, 9); F(v, np.sort(v), b[0])",
    "cov corrcoef": "F(a); F(v, i[0]); F(b.T, a.T, False)",
    "trapezoid": "F(a); F(a, v); F(b, dx=0.5, axis=0)",
    "convolve correlate": """
        F(v, v[:4]); F(v, v[:4], 'same'); F(z[0], z[1, :3], 'full'); F(i[0], [1, 2, 1], 'valid')
        F(a.ravel(), v, 'same'); F(v[:14], a.ravel(), 'same'); F(z[0], z[1], 'full'); F(v[:4], v, 'same'); F(i[0], i[1])
    """,
    "matmul dot": "F(a, b.T); F(a, v); F(i, i.T); F(z, z.T); F(cube, cube[0].T); F(v, v)",
    "imatmul": "F(a, np.outer(v, v))",
    "inner vdot vecdot np.outer kron": "F(a, b); F(z, z); F(v, i[0])",
    "matvec": "F(a, v); F(cube, cube[:, 0])",
    "vecmat": "F(z[:, 0], z); F(cube[..., 0], cube)",
    "cross": "F(cube, cube[0, 0]); F(i[:, :3], i[:, 3:6])",
    "tensordot": "F(a, b); F(cube, cube, ([0, 1], [2, 1]))",
    "trace diagonal": "F(a + 1); F(i, 2); F(cube, 0, 0, 2)",
    "einsum": "F('ij,kj,kl', a, b, i); F('iji->j', cube); F('...j,j', a, v)",
    "empty": "F((3, 4), int).shape",
    "empty_like": "F(b).strides",
    "zeros ones": "F((5, 19)) + a; F((2, 3), 'i1', 'F')",
    "zeros_like ones_like": "F(b); F(i, float) - 2",
    "full": "F((2, 3), 7); F((4, 19), v, np.float32)",
    "full_like": "F(b, 0.1); F(i, 2.5)",
    "arange": "F(7); F(2, -9, -3); F(0.1, 2, 0.3); F(9, dtype='u1'); F(stop=9, step=2); F(1, stop=4)",
    "linspace logspace": "F(0, 1); F(-2.5, 3, 7, False); F(b.min(), b.max(), 9)",
    "eye tri": "F(4); F(3, 5, -1, bool)",
    "identity": "F(4, int)",
    "indices": "F((3, 4)); F([5], float)",
    "meshgrid": "F(v, a[:, 0]); F(v, range(3), rows, indexing='ij', sparse=True)",
    "concatenate stack": "F([a, b]); F((i, mask), 1)",
    "hstack vstack dstack column_stack": "F([a, b]); F((v, i[0]))",
    "append": "F(v, 3); F(a, b, 1)",
    "roll": "F(a, 3); F(b, (1, -2), (0, 1))",
    "fftshift ifftshift": "F(z); F(b, 1); F(cube, (0, -1))",
    "tile repeat": "F(a, 2); F(v[:3], 3)",
    "pad": "F(a, 2); F(i, ((1, 0), (2, 3)), constant_values=7); F(b, 2, 'symmetric'); F(v, 3, 'wrap')",
    "tril triu diag": "F(a); F(v)",
    "getitem": "F(a, rows); F(i, (rows, rows)); F(cube, (..., [0, 2])); F(a + 1, (1, 2)); F(a, (mask[:, 0], 2)).mean()",
    "setitem": "F(a, mask, 0); F(b, slice(1, 4), v); F(i, mask, a[mask] * 2); F(z, (..., 3), 1j)",
    "take": "F(a, rows); F(a, rows * 9, 1, mode='wrap')",
    "take_along_axis": "F(a, i.argmax(0, keepdims=True), 0)",
    "fill_diagonal": "F(np.multiply(a, 2, out=a), np.inf)",
    "vector_norm": "F(cube); F(a, axis=0, ord=1); F(z, keepdims=True)",
    "fill": "F(a, 2); F(i, -1)",
    "copyto": "F(a, v); F(b, 3, where=mask)",
    "ravel flatten": "F(b + 1); F(a + 1, 'F')",
    "reshape": "F(b + 1, (19, 5)); F(a + 1, -1)",
    "view": "F(a + 1, np.int64) >> 3",
    "getattr": "F(z + 1, 'imag') * 2",
    "swapaxes moveaxis rollaxis": "F(cube + 1, 2, 1) * 2",
    "split array_split hsplit vsplit dsplit expand_dims": "F(cube + 1, 1)",
    "broadcast_to": "F(v + 1, (3, 19)) * 2",
    "sliding_window_view": "F(v + 1, 4).sum(1)",
    "transpose matrix_transpose squeeze atleast_1d atleast_2d atleast_3d flip fliplr flipud rot90": "F(b + 1) * 2",
    "shape ndim size len": "F(a + 1)",
}
MAY_ROUND = "logspace|angle|sinc|sum|prod|reduce|accumulate|mean|average|var|std|norm|dot|vec|matmul|inner|trace|trapez"
MAY_ROUND += "|cov|corrcoef|softmax|cdist"
CALLS_BY_NAME = {name: re.split(r"; |\n\s*", text.strip()) for names, text in CALLS.items() for name in names.split()}


@pytest.mark.parametrize("name", [name for name in ENTRIES if name not in ELEMENTWISE])
def test_function_agrees_with_numpy(name, monkeypatch):
    entry, runs = ENTRIES[name], []
    monkeypatch.setattr(entry, "run", lambda *args, run=entry.run: (run(*args), runs.append(1))[0])
    parts = name.split(".")
    calls = CALLS_BY_NAME.get(".".join(parts[-2:])) or CALLS_BY_NAME[parts[-1]]
    cell = "\n".join(f"r{number} = {call.replace('F(', f'{name}(', 1)}" for number, call in enumerate(calls))
    rounds = re.findall(r"^r\d+", cell, re.M) if re.search(MAY_ROUND, name) else []
    assert assert_same_as_plain(cell, SETUP, "--strict", rounds).error is None
    assert runs


def operands_for(entry, dtype):
    """Special values meet one another. Those that have no one right answer as integers are left out."""
    first, second = (sample(seed, 200, dtype, "plain", True) for seed in (0, 1))
    if entry.ufunc is np.ldexp:
        return first, sample(1, 200, "i4", "plain", False) * 50
    if entry.ufunc is np.reciprocal and first.dtype.kind in "biu":
        return ((first | True).astype(dtype),)
    if entry.ufunc is np.power and first.dtype.kind == "i":
        second = second & 7
    return (first, second)[: entry.ufunc.nin]


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_ufunc_agrees_with_numpy_on_every_kind_of_number(name):
    entry, cases, expected = ENTRIES[name], [], []
    limits = entry_for(entry.ufunc).limits
    dtypes = ["?", "i1", "u2", "i8", "f2", "f4", "f8", *["c16"] * ("complex" not in limits)]
    with warnings.catch_warnings(action="ignore"):
        for dtype in dtypes if entry.function is entry.ufunc else ["i8", "f4"]:
            with contextlib.suppress(TypeError):
                answer = entry.function(*operands_for(entry, dtype))
                if "float16" not in limits or answer.dtype != "f2":
                    cases.append(operands_for(entry, dtype))
                    expected.append(answer)
        function = entry.function
        results = nbtensor.jit(lambda: [function(*operands) for operands in cases], strict=True)()
        assert results
        for result, answer in zip(results, expected, strict=True):
            for got, want in zip(
                *((each if type(each) is tuple else [each]) for each in (result, answer)), strict=True
            ):
                assert got.dtype == want.dtype
                if name.endswith(("gammaln", "psi")):  # beside a root, SciPy's own error is absolute
                    got, want = (each + np.copysign(1, want) for each in (got, want))
                assert_within(64 if want.dtype.kind == "c" or "logaddexp" in name or "scipy" in name else 4, got, want)


def assert_within(ulps, got, want):
    if want.dtype.kind in "fc":
        np.testing.assert_allclose(got, want, ulps * float(np.finfo(want.dtype).eps), float(np.finfo(want.dtype).tiny))
    else:
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    "cell",
    [
        "np.add(a, i, out=b); np.sqrt(abs(a), a, where=mask); r = np.multiply(i, i, dtype='f4', order='F')",
        "np.multiply(a, 2.5, out=i, casting='unsafe')",
        "r = np.divmod(a, 0.75, out=(gappy, a)); s = np.modf(a / 3, a, gappy)",
        "x, step = np.linspace(0, 3, 11, retstep=True); r = np.vecdot(a, b, axis=0)",
        "r = np.linspace(-3, 9, 8, dtype=int); a[mask[:, 1], 1:] *= 2",
    ],
)
def test_options_are_compiled(cell):
    assert assert_same_as_plain(cell, SETUP, "--strict").error is None


def test_every_ufunc_on_real_numbers_is_in_the_table():
    ufuncs = {ufunc for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc)} - {np.isnat}
    assert [ufunc for ufunc in ufuncs if entry_for(ufunc) is None] == []


def test_the_coverage_page_is_current():
    assert list_coverage.PAGE.read_text() == list_coverage.page(), "run python tools/list_coverage.py"


@pytest.mark.parametrize(
    "call",
    [
        "np.array(rows)",
        "np.stack(tuple(rows))",
        "np.mean(rows, 0)",
        "np.array([[rows[:30]] * 30] * 30)",
    ],
)
def test_the_items_of_a_long_list_are_not_read_one_by_one(call, monkeypatch):
    reads, read = [], Memory.read
    monkeypatch.setattr(Memory, "read", lambda *args: (reads.append(1), read(*args))[1])
    assert_same_as_plain(f"r = {call}", "rows = list(rng.random((2000, 2)))")
    assert len(reads) < 10
