"""A compiled loop does what CPython does, also if Python must take over at any point of it."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import nbtensor
from nbtensor.loops import histories
from nbtensor.loops.operations import library
from tests.loops import random_arrays, random_holders
from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising, try_program
from tests.notebook import assert_same_as_plain


def cases(filename):
    for text in f"\n{(Path(__file__).parent / filename).read_text()}".split("\n# %% ")[1:]:
        name, _, body = text.partition("\n")
        setup, _, cell = f"\n{body}".partition("\n# --\n")
        yield pytest.param(name, setup, cell, id=name)


@pytest.mark.parametrize(("name", "setup", "cell"), list(cases("constructs.cells")))
def test_construct_is_compiled_and_exact(name, setup, cell):
    run = assert_exact(cell, [setup] * 2)
    assert sum(loop.passes for loop in run.loops) >= 7, run.fallbacks
    exits = sum((loop.exits for loop in run.loops), Counter())
    assert exits.total() <= 3, exits


@pytest.mark.parametrize(("name", "setup", "cell"), list(cases("constructs.cells")))
def test_python_can_take_over_at_every_point(name, setup, cell, monkeypatch):
    skip_optimising(monkeypatch)
    run = assert_exact(cell, [setup] * 4, forces_exits=True)
    assert run.loops


@pytest.mark.parametrize(("name", "setup", "cell"), list(cases("long.cells")))
def test_long_loop_keeps_its_meaning(name, setup, cell):
    assert assert_exact(cell, [setup], action="default").loops


@pytest.mark.parametrize("seed", range(8))
def test_random_program_agrees_with_cpython(seed):
    try_program(seed)


@pytest.mark.parametrize("seed", [*range(9), 10, 11, 14])  # the ninth raises in its first line
def test_random_array_statements_give_numpys_bits_and_layouts(seed):
    assert random_arrays.try_program(seed).loops


@pytest.mark.parametrize("seed", range(4))
def test_random_holders_keep_their_arrays_whole(seed, monkeypatch):
    skip_optimising(monkeypatch)
    assert random_holders.try_program(seed).loops


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("seed", [1, 2, 9])
def test_random_stores_to_overlapping_views_agree_as_kernels(seed, device):
    program, (setup, _) = random_arrays.program_for(seed, 3, ["statement"])
    assert_same_as_plain(program, setup, f"--compile --device {device}", rounds=[*"ABFGHLSTZxy"], action="ignore")
    assert nbtensor.last_run().kernels


@pytest.mark.parametrize("action", ["always", "default"])
def test_a_store_that_warns_leaves_python_all_that_the_statement_reads(action):
    setup = "x, y, z, w, v = rng.normal(size=(5, 12)); A, D = rng.normal(size=(12, 12)), np.ones((8, 12)); D[6, 3] = 0"
    cell = """
def first(array): return array[0]
for i in range(7):
    x[:] = (A @ x) / D[i]
for i in range(7):
    z[:] = y / z[0] / D[i]
for i in range(7):
    np.divide(np.tanh(w), D[i], out=w)
for i in range(7):
    v[:] = y * first(v) / D[i]
"""
    assert len(assert_exact(cell, [setup], action=action).loops) == 4


def test_a_muted_fault_hides_no_other_in_a_fused_statement():
    setup = """
p, q = rng.random((2, 30, 100))
p[5:, 2], p[20:, 3], q[20:, 3], q[25:, 4] = np.nan, 0, 0, -1
"""
    cell = """
for i in range(30):
    r = np.where(p[i] > 0, p[i] / q[i], 0) + np.sqrt(q[i])
    r += np.maximum(q[i] / (p[i] + 1), 0).sum()
"""
    (loop,) = assert_exact(cell, [setup], action="default").loops
    assert loop.exits.total() < 12


def test_a_rule_that_keeps_exiting_gives_way_to_a_call_of_numpy():
    cell = "found = []\nfor i in range(40):\n    found.append(np.searchsorted(unsorted, keys + i % 2))"
    (loop,) = assert_exact(cell, ["unsorted, keys = rng.random((2, 20))"] * 2).loops
    assert not loop.exits


def test_an_axis_that_turns_out_to_have_one_element_is_broadcast():
    setup = "parts, big = [rng.random((n, m)) for n in (1, 11) for m in (1, 12)], np.zeros((11, 12))"
    cell = "for i in range(64):\n    a, b = parts[i % 4], parts[i // 4 % 4]\n    big += np.arctan2(a, b) * a - b"
    (loop,) = assert_exact(cell, [setup] * 3).loops
    assert (loop.passes, loop.exits) == (64, {})


@pytest.mark.parametrize(
    "call",
    ["fft.dct(x)", "spline(x)", "solver.solve(x)", "sparse.diags(x) @ x", "stats.rankdata(x)", "stats.norm.cdf(x)"],
)
def test_the_work_around_a_call_of_scipy_stays_compiled(call):
    setup = "from scipy import fft, interpolate, sparse, stats; import scipy.sparse.linalg\nx = rng.random(12)\n"
    setup += "spline = interpolate.CubicSpline(range(12), x); solver = sparse.linalg.splu(sparse.eye(12, format='csc'))"
    cell = f"for i in range(9):\n    x = np.tanh({call}) + 0.1\ndel spline, solver"
    (loop,) = assert_exact(cell, [setup] * 3).loops
    assert (loop.passes, loop.exits) == (9, {})


def test_trying_a_call_of_scipy_draws_nothing_and_saves_nothing(tmp_path):
    setup = "from scipy import sparse; M = sparse.eye(3, format='csr')"
    never = f"if i > 99:\n        sparse.random(i, i, 1.0)\n        sparse.save_npz({str(tmp_path / 'M')!r}, M)"
    assert assert_exact(f"for i in range(9):\n    {never}\n    last = np.random.rand()\ndel M", [setup]).loops
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "statement",
    [
        "out = np.einsum('i,i', *rows), np.einsum('ij,ij,ij->i', rows, rows, rows)",
        "np.copyto(x[2:7], x[::2], where=x[:5] > 0); x += np.arange(10)",
        "out = linalg.cho_factor(S, lower=i % 2 / 2)",
        "out = linalg.solve_triangular(S, x, unit_diagonal=i // 4)",
        "out = np.diff(x, prepend=S if i > 7 else x)",
        "out = np.block([[S, S], (S, S) if i > 7 else [S, S]])",
        "out = np.array([[1, i], [3]], object), np.array([1, i], dtype='i8,i8')",
        "first = second = x.flat",
    ],
)
def test_unusual_arguments_mean_what_they_do_to_the_library(statement):
    setup = "from scipy import linalg\nrows, x, S = rng.random((2, 9000)), rng.random(10), np.eye(10) + 0.1"
    cell = f"first = second = None\nfor i in range(9):\n    {statement}\nsecond = first is second"
    assert_exact(cell, [setup] * 2)


@pytest.mark.parametrize("made", ["Scaled(a=0)().pdf", "interpolate.Rbf(x, x, function=lambda r: r * scale)"])
def test_an_object_of_scipy_that_calls_back_sees_the_loops_variables(made):
    setup = "from scipy import interpolate, stats\nx, scale = np.arange(1.0, 4), 1\n"
    setup += "class Scaled(stats.rv_continuous):\n    def _pdf(self, x): return np.exp(-x) * scale\n"
    cell = "total = 0.0\nfor scale in range(9):\n    total += f(x).sum()\ndel f"
    assert_exact(cell, [f"{setup}f = {made}"] * 2)


def test_a_call_that_sums_a_sparse_matrixs_duplicates_changes_its_arrays():
    setup = "from scipy import sparse; import scipy.sparse.linalg\n"
    setup += "A = sparse.csr_matrix((np.arange(1.0, 10), [0] * 6 + [1, 0, 1], [0, 6, 9]))"
    solve = "if i == 4:\n        x = sparse.linalg.spsolve(A, np.ones(2))"
    assert assert_exact(f"for i in range(9):\n    {solve}\n    A.data[0] += 1\nA = A.toarray()", [setup] * 2).loops


@pytest.mark.parametrize("pair", [("0", "f[i]"), ("np.uint8(3)", "np.int8(3)")])
@pytest.mark.parametrize("beside", [0, 1])
def test_an_array_of_items_whose_types_change_has_numpys_type_each_time(pair, beside):
    cell = f"for i in range(9):\n    a = {pair[0]} if i % 2 else {pair[1]}\n"
    cell += f"    out.append(np.array([a, {pair[beside]}]))"
    assert assert_exact(cell, ["f, out = rng.random(9, 'f4'), []"]).loops


def test_contractions_of_rows_that_dwindle_to_one_and_of_vectors_with_gaps():
    setup = "R, T, e = rng.normal(size=(12, 19)), rng.normal(size=(9, 11, 10)), rng.integers(-3, 4, (9, 2))"
    sums = "np.einsum('ij,ij->i', R[i:], R[i:]), np.einsum('ij,j', R[i:], R[i]), np.einsum('ij,kj', R[i:], R)"
    products = "np.tensordot(e[:, 0], T * i, 1), np.tensordot(R[:9, i], T, 1), np.tensordot(T, R[i, 9::-1], 1)"
    (loop,) = assert_exact(f"found = []\nfor i in range(12):\n    found.append(({sums}, {products}))", [setup]).loops
    assert not loop.exits


def test_an_exit_is_reported_where_it_began_though_that_function_has_had_no_effect():
    setup = "def inverse(k):\n    k -= 5\n    return 1 / np.float64(k)"
    cell = "s = 0.0\nfor i in range(9):\n    s += inverse(i)"
    (loop,) = assert_exact(cell, [setup]).loops
    assert [source.splitlines()[line - 1].strip() for source, line, _ in loop._exits] == ["return 1 / np.float64(k)"]


@pytest.mark.parametrize(
    "statement",
    [
        "out += [SimpleNamespace(name=i, size=1), SimpleNamespace(kind=2, name=i)]",
        "keywords['slope'] = i; out.append(steep(2))",
        "for each in reversed(queue): out.append(queue.append(i) if (i, each) == (7, 0) else each)",
    ],
)
def test_namespaces_keep_their_order_and_changes_are_seen_by_partial_functions_and_deques(statement):
    setup = "from types import SimpleNamespace\ndef line(x, slope): return x * slope\nqueue = deque(range(4))\n"
    setup += "steep = functools.partial(line, slope=3); keywords = steep.keywords"
    assert_exact(f"out = []\nfor i in range(9):\n    {statement}", [setup])


@pytest.mark.parametrize("items", ["deque([1, 2])", "{1, 2}"])
@pytest.mark.parametrize("consumer", ["sum(", "functools.reduce(max, "])
def test_a_generator_expression_notices_what_a_later_argument_does_to_its_items(items, consumer):
    assert_exact(
        f"for i in range(12):\n    q = {items}\n    t = {consumer}(k for k in q), q.clear() or 1 if i > 8 else 0)"
    )


def test_interpolation_takes_knots_ends_and_gaps_as_numpy_does():
    setup = "knots, values = np.sort(rng.normal(size=30)), rng.normal(size=30).astype(np.float32); values[3] = -0.0\n"
    setup += "x = np.r_[knots, np.nan, np.inf, -np.inf, np.linspace(-3, 3, 47), rng.normal(size=8000)].reshape(2, -1)"
    cell = (
        "for i in range(7):\n    r = np.interp(x.T, knots, values * i, right=i), np.interp(x[0] * 9, range(30), values)"
    )
    assert not assert_exact(cell, [setup]).loops[0].exits


def test_only_the_faults_that_errstate_ignores_are_no_exits():
    cell = "for i in range(9):\n    with np.errstate(divide='ignore'):\n        y = (x + (i < 8)) / 0"
    assert assert_exact(cell, ["x = np.zeros(30)"]).loops[0].exits.total() == 1


def test_a_loop_may_go_over_a_range_in_either_direction():
    cell = "for i in range(9):\n    for j in range(1, 8) if i % 2 else reversed(range(i % 3, 7)):\n"
    cell += "        x[j] += x[j - 1]"
    (loop,) = assert_exact(cell, ["x = rng.random(8)"] * 2).loops
    assert (loop.passes, loop.exits) == (9, {})
    assert_exact(cell, ["x = rng.random(8)"], forces_exits=True)


def test_only_the_call_that_keeps_exiting_is_left_to_numpy(monkeypatch):
    monkeypatch.setattr(histories, "_BRIEF", 0)  # as if each pass were long
    cell = "for i in range(40):\n    y = np.sort(x) + i\n    z = np.searchsorted(x, y - i) * np.cumsum(y)"
    stepped, step = set(), library.step
    monkeypatch.setattr(library, "step", lambda function, *rest: stepped.add(function.thing) or step(function, *rest))
    (loop,) = assert_exact(cell, ["x = rng.random(20)"] * 2).loops
    assert (loop.exits, stepped) == ({}, {np.searchsorted})
