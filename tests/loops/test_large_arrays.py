"""Loops over arrays of many thousands of elements: which route they take, and what threads must not change."""

import tracemalloc

import pytest
from threadpoolctl import threadpool_limits

import nbtensor
from nbtensor.backends.cpu import library
from nbtensor.capture.loops import recorded
from nbtensor.loops import anatomy, entries, pacing
from nbtensor.runs import repeats
from tests.loops.exact import assert_exact, compiled_at_once
from tests.loops.random_programs import skip_optimising
from tests.notebook import assert_same_as_plain, run

pytestmark = pytest.mark.usefixtures("small_work_left_to_numpy")

GRIDS = "u, v, w = rng.normal(size=(3, 260, 300)).copy()\n"
STENCIL = "u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])"


def test_many_passes_of_arithmetic_go_to_native_code_with_no_kernel():
    cell = f"for step in range(300):\n    {STENCIL}\n    total = (u * v).sum()"
    for _ in range(20):  # the first runs go on in NumPy while LLVM works
        assert_same_as_plain(cell, GRIDS)
        assert not nbtensor.last_run().kernels
        if nbtensor.last_run().loops:
            return
    pytest.fail("it never ran natively")


@pytest.mark.parametrize(
    "cell", ["for i in range(3):\n    u = u * v + w", "for i in range(60):\n    u = np.sin(u) + v"]
)
def test_few_passes_and_maths_functions_are_left_to_kernels(cell):
    assert_same_as_plain(cell, GRIDS, rounds=["u"])
    assert nbtensor.last_run().kernels and not nbtensor.last_run().loops


def test_a_grid_of_short_vectors_is_left_to_kernels():
    cell = "for step in range(100):\n    for k in range(9):\n        f[:, :, k] = np.roll(f[:, :, k], k, 1) * 0.5 + 1"
    assert_same_as_plain(cell, "f = rng.random((90, 90, 9))", action="default")
    assert nbtensor.last_run().kernels and not nbtensor.last_run().loops


def test_picking_a_few_elements_of_a_large_array_is_small_work():
    cell = "for i in range(40):\n    corners = np.array([i, i + 1])\n    K[np.ix_(corners, corners)] += 1.5"
    assert_same_as_plain(cell, "K = np.zeros((1500, 1500))")
    assert not nbtensor.last_run().kernels


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_any_number_of_threads_gives_numpys_bits(threads):
    cell = f"""
for step in range(6):
    {STENCIL}
    v -= u * w.mean(axis=0)
    found = u.sum(), v.max(), np.exp(-w * w).sum(axis=1), u.argmin(axis=1), v[u > 1].std(), u[:, ::-1].T + 1
"""
    with threadpool_limits(threads, "nbtensor"):
        (loop,) = assert_exact(cell, [GRIDS]).loops
    assert loop.sweep_threads == threads
    assert [nest.has_vectors for nest in anatomy.nests_of(loop)] == [True]


@pytest.mark.parametrize("threads", [1, 3])
def test_totals_of_formulas_and_picks_by_masks_have_numpys_bits_at_any_length(threads):
    cell = """
found = []
for n in lengths:
    a, b, grid = u.ravel()[:n], v.ravel()[:n], u[: n // 300 + 1, 1:]
    found.append(((a * b).sum(), np.abs(a - b).max(), (a * b).astype(np.float32).sum(), (a > b).sum(), (a < 4).all()))
    found.append(((grid * 2).sum(), (-grid).min(), (grid * w[0, 1:]).sum(axis=1), (grid * 9).astype(int).max()))
    is_high, rows = a > b, grid > 0.5
    found.append((a[is_high], grid[rows], grid.T[rows.T], np.nonzero(rows), is_high.sum(), b[::2][is_high[::2]]))
    a[is_high] = b[is_high] - 1
    grid[rows] = grid[rows] * 0.5
"""
    lengths = "lengths = [1, 7, 9, 63, 64, 65, 129, 416, 417, 833, 3333, 9001, 26_001, 70_007, 78_000]"
    with threadpool_limits(threads, "nbtensor"):
        (loop,) = assert_exact(cell, [GRIDS + lengths] * 2).loops
    assert loop.passes == 15 and not loop.exits


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_sweeps_between_threaded_products_have_numpys_bits_and_faults(threads):
    cell = """
for step in range(9):
    u -= 1e-3 * np.outer(u @ v[0], w[0]) / np.vdot(v, v)
    w[-1, -1] = 1e300 if step == 7 else 1
    total = (w * w).sum()
"""
    with threadpool_limits(threads, "blas"), threadpool_limits(3, "nbtensor"):
        assert assert_exact(cell, [GRIDS]).loops[0].sweep_threads > 1


def test_only_dead_arrays_of_containers_serve_the_next_entry():
    cell = """
for step in range(300):
    parts = [u * step, v + step, (w - step).T.copy().T]
    if step % 11 == 0:
        kept.append((parts[0][::50, ::50], parts[2][::50, ::50]))
    if step % 13 == 0:
        last = parts[1]
    totals.append((parts[0] + parts[1] + last).sum())
"""
    assert assert_exact(cell, [GRIDS + "u, v, w, kept, totals = u[:20], v[:20], w[:20], [], []"]).loops


def test_arrays_that_shrink_and_grow_are_whole_and_their_own():
    cell = """
kept = []
for step in range(40):
    part = u[: 260 - step * 37 % 100] * step
    z = z[np.abs(z) < 3 - step / 15] * 1
    if step % 7 == 0:
        kept.append((part, z))
owned = [(each.flags.owndata, each.strides) for pair in kept for each in pair]
"""
    assert assert_exact(cell, [GRIDS + "z = v.flatten()"]).loops


@pytest.mark.parametrize(
    "statement", ["s = (u * v).max()", "u *= v", "u += v * w", "w[:] = u * v", "w = np.exp(v)", "s = (u * v).sum()"]
)
@pytest.mark.parametrize("state", ["warn", "raise"])
def test_a_fault_in_any_part_is_heard_and_spoils_nothing(statement, state):
    cell = f"""
with np.errstate(all={state!r}, under="ignore"):
    for step in range(8):
        if step > 4:
            u[-step, -1] = v[-step, -1] = w[-step, -1] = 1e300
        {statement}
"""
    assert assert_exact(cell, [GRIDS]).loops


def test_a_complex_product_with_a_large_temporary_has_numpys_bits():
    cell = """
for step in range(6):
    products = a * (b + 1), (a + 1) * (b + 1), (2 + 0.3j) * (b - a), a[0, 0] * (b - a), a * np.fft.fft(b), a[0] * -b
    a *= b + 1
"""
    assert assert_exact(cell, [GRIDS + "a, b = u[:60] + 1j * v[:60], v[:60] + 1j * w[:60]"]).loops


@pytest.mark.parametrize("first", [STENCIL, "out[k] = (u * v[k % 99]).sum()"], ids=["in turn", "spread"])
def test_more_passes_take_no_more_memory_and_compile_nothing(first, monkeypatch):
    cell = f"%%uop --quiet\nfor k in range(n):\n    {first}\n    part = u[k % 2 :] * 2"
    monkeypatch.setattr(pacing.Pacing, "shares", True)

    def peak(passes):
        tracemalloc.start()
        try:
            assert run(cell, f"{GRIDS}n, out = {passes}, np.zeros(3000)").error is None
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    for _ in range(20):
        few = peak(300)
        if nbtensor.last_run().loops and nbtensor.last_run().loops[0].passes == 300:
            break
    monkeypatch.setattr(library.Library, "__init__", lambda *_, **__: pytest.fail("more was compiled"))
    assert peak(3000) < few + 1.5e6  # an exit on the way leaves Python an array or two
    assert nbtensor.last_run().loops[0].passes >= 2999  # the first chooses the route for so many


@pytest.mark.parametrize(
    "statement",
    ["path.x = path.x + 1; path.x = x * i", "path.x = (x * i)[-3:]", "path = Path((x * i)[-3:])"],
    ids=["grown", "a view", "a view from the start"],
)
def test_dropped_instances_are_freed_by_the_size_of_what_they_keep(statement, monkeypatch):
    monkeypatch.setattr(entries, "_MOST_GARBAGE", 1 << 24)
    setup = "x = np.ones(30_000)\nclass Path:\n    def __init__(self, x): self.x = x"
    cell = f"total = 0.0\nfor i in range(900):\n    path = Path(x[:9]); {statement}; total += path.x[0]"
    tracemalloc.start()
    try:
        with compiled_at_once():
            assert run(f"%%uop --quiet\n{cell}", setup).error is None
        assert tracemalloc.get_traced_memory()[1] < 1e8  # of twice as much that is made
    finally:
        tracemalloc.stop()
    assert nbtensor.last_run().loops[0].passes > 890


def test_the_first_extreme_of_short_rows_is_numpys():
    cell = "found = []\nfor n in range(1, 30):\n    found.append((a[:n, :n].argmin(1), a[:, :n:2].argmax(1)))"
    setup = "a = rng.integers(0, 4, (37, 30)).astype(float); a[rng.random(a.shape) < 0.05] = np.nan"
    assert assert_exact(cell, [setup]).loops


@pytest.mark.parametrize(
    "last", ["if abs(new - u).max() < 1e-9: break", "if step % 5 == 0: peaks.append(new[9, 9])", "peaks += [new[7, 7]]"]
)
def test_larger_passes_go_to_native_code_if_python_would_wait_for_each(last):
    cell = f"""
for step in range(30):
    new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) - 0.01 * u[1:-1, 1:-1]
    {last}
    u, new = new, u
"""
    for _ in range(2):
        assert_same_as_plain(cell, "u = rng.random((800, 800)); new = u.copy(); peaks = []", action="default")
    assert nbtensor.last_run().loops[0].passes >= 29


@pytest.mark.parametrize(
    ("last", "is_native"),
    [
        ("peaks.append(u[9, 9])", False),
        ("if u.max() > 9: break", False),
        ("if step % 5 == 0: peaks.append(u[9, 9])", True),
        ("peaks.append(u[9, 9] + rng.random())", True),
    ],
)
def test_passes_with_waits_keep_a_kernel_that_spares_them_most_stores(last, is_native):
    cell = f"""
for step in range(30):
    flow = speed * u
    change = flow - np.roll(flow, 1, 0)
    u = u - 0.1 * change
    {last}
"""
    for _ in range(2):
        assert_same_as_plain(cell, "u, speed = rng.random((2, 900, 900)); peaks = []", action="default")
    assert bool(nbtensor.last_run().loops) == is_native


def test_operands_in_other_orders_may_turn_out_to_have_an_axis_of_one():
    cell = "for i in range(1, 30):\n    found = T[: i % 3 + 1].transpose(1, 0, 2) * w[:, : i % 3 + 1, None]"
    (loop,) = assert_exact(cell, ["T, w = rng.random((9, 10, 11)), rng.random((10, 9))"]).loops
    assert not loop.exits


def test_an_axis_of_one_may_change_the_order_of_the_others():
    cell = "for k in [5, 4, 3] * 9 + [1]:\n    r = F[:, None, :k] * b[:, None]\nr.reshape(-1)[0] = -1"
    assert assert_exact(cell, ["F, b = np.asfortranarray(rng.random((3, 5))), rng.random(4)"]).loops


def test_a_complex_product_is_turned_round_for_a_temporary_but_not_for_a_view():
    cell = """
def same(x): return x
for i in range(6):
    views = a * np.tile(a[i], (200, 1)), np.tile(a[i], (200, 1)) * (a + 1), a.T * a[:, order]
    given_back = a * same(a + i), a[::-1] * same(a)
"""
    setup = "a, order = rng.normal(size=(200, 200)) + 1j * rng.normal(size=(200, 200)), rng.permutation(200)"
    assert assert_exact(cell, [setup]).loops


@pytest.mark.parametrize("dtype", ["int16", "float64", "complex128"])
def test_transposed_operands_whose_rows_clash_in_the_cache_are_taken_by_strips(dtype):
    cell = """
found = []
for i in range(12):
    n = 256 - 13 * i
    found += [a[:n, i:].T.copy(), a[:n, :n] + a[:n, :n].T[::-1], cube[:, :n].transpose(0, 2, 1) * cube[0, 0, :n]]
    b[:n, i:n] -= b[i:n, :n].T
    b.T[:n, :9] = a[:n, :9] * 2
"""
    setup = f"a, b = cube = rng.integers(0, 9, (2, 256, 256)).astype('{dtype}'); b = b.copy()"
    (loop,) = assert_exact(cell, [setup]).loops
    assert loop.passes >= 8


def test_passes_of_many_sizes_get_no_script_each(monkeypatch):
    traces, traced = [], repeats.traced
    monkeypatch.setattr(repeats, "traced", lambda *given: traces.append(given[1]) or traced(*given))
    cell = """
for centres in groups:
    gaps = points[:, None] - centres
    near = (gaps * gaps).sum(-1).min(-1)
    np.minimum(best, near, out=best)
"""
    setup = "points, best = rng.random((9000, 2)), np.ones(9000); groups = [rng.random((n, 2)) for n in range(30, 60)]"
    monkeypatch.setattr(recorded.Passes, "is_better_native", lambda *_: False)  # as if the first pass were larger
    assert_same_as_plain(cell, setup, action="default")
    assert 0 < len(traces) < 3


MIXED_ORDERS = [
    *("2 * a.T - b", "b + a.T * 2", "a * 2 + a.T * 3", "a.T + b", "k.T / b", "b; b += a.T / 9", "doubled_first(a)"),
    *("turned(a) / b", "b * turned(a)", "b - turned(a)", "k ^ turned(k)", "turned(k) // k", "turned(k) / k"),
    *("(z * 1j) * turned(z)", "z * turned(z)", "a.T * np.broadcast_to(k[0], a.shape)"),
    *("a * 2; found = found + turned(a)", "a * 2; d = turned(a); found = d - found", "doubled_beside_call(a)"),
    "np.where(a.T > 0.5, a.T, np.broadcast_to(k[0], a.shape))",
]


@pytest.mark.parametrize(("expression", "side"), [("turned(a) + b", 60), *((each, 200) for each in MIXED_ORDERS)])
def test_a_large_temporary_gives_its_order_of_axes_to_the_result(expression, side, monkeypatch):
    skip_optimising(monkeypatch)
    setup = f"a, b = rng.random((2, {side}, {side})); z, k = a + 1j * b, rng.integers(1, 9, a.shape)"
    cell = f"""
def turned(m): return m.T + 1
def doubled_beside_call(m):
    twice = m * 2
    total = twice + turned(m)
    return total
def doubled_first(m):
    twice = m * 2
    total = twice + m.T * 3
    return total
for i in range(12):
    a[i, i] = z[i, i] = k[i, i] = i + 1
    found = {expression}
"""
    (loop,) = assert_exact(cell, [setup] * 2).loops
    assert not loop.exits
