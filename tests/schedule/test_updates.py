"""Writes to parts of arrays, as model code makes them."""

import numpy as np
import pytest

import nbtensor
from tests import notebook

SETUP = """
a, b = rng.integers(1, 9, (2, 9, 7, 20, 3)) * 1.0
a, b, c, kept = a.copy(), b.copy(), rng.integers(1, 9, (9, 7, 20)) * 1.0, []
"""


def random_routine(seed):
    """Statements on windows of one shape each, with values that are used long after their sources have changed."""
    rng, lines = np.random.default_rng(seed), ["t = np.zeros_like(c)", "u = np.zeros_like(a)"]

    def window(lengths):
        starts = [rng.integers(whole - length + 1) for whole, length in zip((9, 7, 20), lengths, strict=True)]
        name, axes = rng.choice(list("aabctu")), [f"{at}:{at + n}" for at, n in zip(starts, lengths, strict=True)]
        return f"{name}[{', '.join(axes + [str(rng.integers(3))] * (name in 'abu'))}]"

    for _ in range(rng.integers(3, 10)):
        lengths = [rng.choice([whole, whole, whole - 1, whole - 2, whole // 2, 1]) for whole in (9, 7, 20)]
        value = f"{window(lengths)} {rng.choice(['+', '-', '/'])} (1 + abs({window(lengths)}))"
        is_kept = rng.random() < 0.2
        lines.append(f"kept.append({value})" if is_kept else f"{window(lengths)} {rng.choice(['=', '+='])} {value}")
    return "\n".join([*lines, *(f"del {name}" for name in "tu" if rng.random() < 0.7)])


@pytest.mark.parametrize("seed", range(6))
def test_random_writes_to_windows_give_numpys_bits(seed):
    cell = random_routine(seed)
    ours, theirs = (notebook.run(magic + cell, SETUP).names for magic in ("%%uop --quiet --strict\n", ""))
    for name in ("a", "b", "c", "t", "u", "kept"):
        np.testing.assert_equal(ours.get(name), theirs.get(name), err_msg=cell)


def launches():
    return [launch for part in nbtensor.last_run()._parts.values() for launch in part.executable.plan.launches]


def test_time_levels_are_written_in_one_graph_without_a_copy():
    def step(u):
        u[1:-1, :, 1] = u[2:, :, 0] - u[:-2, :, 0]
        u[1:-1, :, 2] += u[1:-1, :, 1] * u[:-2, :, 0]

    ours, theirs = (np.arange(6000.0).reshape(50, 40, 3) ** 2 for _ in range(2))
    nbtensor.jit(step, strict=True)(ours)
    step(theirs)
    np.testing.assert_array_equal(ours, theirs)
    (part,) = nbtensor.last_run()._parts.values()
    assert [launch.reason for launch in launches()] == ["it overwrites part of an array in place"] * 2
    assert not part.executable.plan.temporaries


def divided_in_a_window(x, dz):
    slope = np.zeros_like(x)
    slope[:, :-1] = np.log(x[:, 1:] - x[:, :-1]) / dz[:-1]
    return slope


def logarithm_in_place(x, dz):
    np.log(x * 1e-9, out=x)


@pytest.mark.parametrize("function", [divided_in_a_window, logarithm_in_place])
def test_lanes_that_go_unused_raise_no_flag(function):
    nbtensor.jit(function, strict=True)(np.arange(1.0, 2551).reshape(51, 50).copy(), np.ones(50))
    assert [event.kind for part in nbtensor.last_run()._parts.values() for event in part.events] == ["kernel"]


def test_a_formula_of_300_operations_is_one_kernel():
    cell = "a = a * 0.5 + x * 0.25\na = (a - 0.125) / (1.5 + x)\n" * 50
    notebook.run(f"%%uop --quiet --strict\n{cell}", "x = rng.random(2000); a = x.copy()")
    assert len(launches()) == 1
