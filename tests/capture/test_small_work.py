"""Work that is too small to repay compiling is left to NumPy, and a loop is judged before anything is compiled."""

import numpy as np
import pytest

import nbtensor
from tests.notebook import assert_same_as_plain, run

pytestmark = pytest.mark.usefixtures("small_work_left_to_numpy")

SETUP = "x = rng.random(400); m = rng.random((20, 20)); big = rng.random(40_000)"


@pytest.mark.parametrize(
    "cell",
    [
        "y = np.exp(-x**2 / 2).sum() + x @ x",
        "z = np.zeros(400); z[1:] += np.diff(x); z[x > 0.5] = 1; top = x[x > 0.1].max()",
        "t = np.linspace(0, 1000, 50); w = np.concatenate([t, x]); p = (m @ m).T.cumsum(axis=0)",
        "big[:100] *= 2",
    ],
)
def test_small_work_compiles_nothing_and_is_no_fallback(cell):
    assert_same_as_plain(cell, SETUP)
    assert (nbtensor.last_run().kernels, nbtensor.last_run().fallbacks) == ([], [])
    assert "too small to repay compiling" in str(nbtensor.last_run())


@pytest.mark.parametrize(
    "work", ["x[:, None] - x", "np.subtract.outer(x, x)", "np.tile(x, 400)", "np.arange(0, 1, 1e-5)", "m[:, :1] * big"]
)
def test_large_work_from_small_operands_is_compiled(work):
    assert_same_as_plain(f"y = np.abs({work}).max()", SETUP)
    assert len(nbtensor.last_run().kernels) == 1


def test_small_work_fuses_with_the_large_work_before_it():
    assert_same_as_plain("y = np.sqrt(big.reshape(-1, 40).max(axis=1))", SETUP)
    assert "sqrt" in nbtensor.last_run().kernels[0].render("loops")


@pytest.mark.parametrize("flag", ["--strict", "--compile", "--check", '--schedule "unroll i 2"'])
def test_flags_that_ask_for_kernels_get_them(flag):
    assert run(f"%%uop --quiet {flag}\ny = x * 2", SETUP).error is None
    assert nbtensor.last_run().kernels


def test_jit_compiles_by_the_size_of_each_call():
    def score(x):
        return np.sum((x - 0.5) ** 2)

    fast = nbtensor.jit(score)
    for size in (20, 20, 20, 40_000, 20):
        assert np.isclose(fast(np.arange(size)), score(np.arange(size)))
        assert bool(nbtensor.last_run().kernels) == (size > 20)


@pytest.mark.parametrize(
    "loop",
    [
        "for _ in range(500):\n    big[:9000] /= big[:9000].sum()",
        "for k in range(300):\n    square[k:, k:] -= square[k:, k:].mean()",
        "n = 0\nwhile (n := n + 1) < 50:\n    big[:9000] = np.sort(big[:9000] * 2)",
    ],
)
def test_a_loop_that_is_handed_back_has_compiled_nothing(loop):
    assert_same_as_plain(loop, f"{SETUP}; square = rng.random((400, 400))")
    assert nbtensor.last_run().kernels == []
    assert nbtensor.last_run().loops or "the rest of the loop ran in NumPy" in nbtensor.last_run().fallbacks[-1].reason


def test_a_loop_that_repays_is_recorded_after_its_trial_and_a_break_ends_a_trial():
    assert_same_as_plain("for _ in range(99):\n    big = np.sqrt(np.exp(big) * 0.3)", SETUP)
    assert (bool(nbtensor.last_run().kernels), nbtensor.last_run().fallbacks) == (True, [])
    assert_same_as_plain("for _ in range(99):\n    break\ny = big * 2", SETUP)
    assert nbtensor.last_run().kernels


def test_small_calls_of_a_jit_function_do_not_hide_a_large_one():
    fast, compiled = nbtensor.jit(lambda x, n: (x[:, None] * x).sum() + np.ones(n).sum()), []
    for length, n in [(50, 9), (20, 3), (30, 9), (200, 9), (20, 3), (20, 90_000)]:
        assert fast(np.ones(length), n) == length**2 + n
        compiled.append(bool(nbtensor.last_run().kernels))
    assert compiled == [False, False, False, True, False, True]


def test_a_small_jit_call_is_made_plainly_through_helpers_and_containers_until_one_holds_more():
    held = {"weights": [np.ones(9)]}

    def helper(x):
        return (x[:, None] * held["weights"][0]).sum()

    fast, runs = nbtensor.jit(lambda pair: helper(pair[0]) + pair[1]), []
    for length in (9, 9, 8, 9000):
        held["weights"][0] = np.ones(length)
        assert fast((np.ones(5), 1.0)) == 5 * length + 1
        runs.append(nbtensor.last_run())
    assert runs[0] is runs[1] is runs[2] is not runs[3]
    assert runs[3].kernels


def test_a_jit_call_with_nothing_to_record_is_made_plainly_until_it_has_more_to_do():
    fast, runs = nbtensor.jit(lambda rng, x, n: (x.T, rng.normal(size=n))), []
    for n in (900, 900, 800, 90_000):
        drawn = fast(np.random.default_rng(n), np.ones((300, 300)), n)[1]
        np.testing.assert_array_equal(drawn, np.random.default_rng(n).normal(size=n))
        runs.append(nbtensor.last_run())
    assert runs[0] is runs[1] is runs[2] is not runs[3]
    assert runs[3].routines


def test_numpy_answers_for_a_filled_mask_and_scans_what_would_take_many_kernels():
    cell = "r = mask.any(), np.argmax(mask), np.count_nonzero(mask), np.logaddexp.accumulate(big)"
    assert_same_as_plain(cell, f"{SETUP}; mask = big > 0.5")
    assert (nbtensor.last_run().kernels, nbtensor.last_run().fallbacks) == ([], [])


def test_a_loop_over_groups_of_differing_sizes_is_native_or_on_a_device_stays_recorded(device):
    cell = f"r = [(x[group == k] ** 2).std() for k in range(40)]  # on {device}"
    for _ in range(2):  # the second run waits for the native code
        assert_same_as_plain(
            cell, "x = rng.random(1_200_000); group = rng.integers(0, 40, x.size)", f"--device {device}"
        )
    shown = nbtensor.last_run()
    assert (len(shown.loops), len(shown.kernels), shown.fallbacks) == ((1, 0, []) if device == "cpu" else (0, 1, []))


@pytest.mark.parametrize(("size", "has_kernels"), [(50_000, False), (400_000, True)])
def test_a_few_cases_of_a_program_on_middling_arrays_need_no_kernel(size, has_kernels):
    cell = "def relax(x):\n    for _ in range(3):\n        x = x * 0.5 + 1\n    return x\n"
    cell += "for case in range(3):\n    x = relax(x + case)\n    for i in range(9):\n        x[i] += 1"
    assert_same_as_plain(cell, f"x = rng.random({size})")
    assert bool(nbtensor.last_run().kernels) == has_kernels
