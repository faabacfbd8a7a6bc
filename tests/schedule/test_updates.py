"""Writes to parts of arrays, as model code makes them."""

import numpy as np
import pytest

import nbtensor
from nbtensor.codegen.nest import Nest, stride_of
from nbtensor.ir import Ops
from tests import notebook

SETUP = """
a, b = rng.integers(1, 9, (2, 9, 7, 22, 3)) * 1.0
a, b, c, kept = a.copy(), b.copy(), rng.integers(1, 9, (9, 7, 22)) * 1.0, []
"""


def random_routine(seed):
    """Statements on windows of one shape each, with values that are used long after their sources have changed."""
    rng, lines = np.random.default_rng(seed), ["t = np.zeros_like(c)", "u = np.zeros_like(a)"]

    def window(lengths):
        starts = [rng.integers(whole - length + 1) for whole, length in zip((9, 7, 22), lengths, strict=True)]
        name, axes = rng.choice(list("aabctu")), [f"{at}:{at + n}" for at, n in zip(starts, lengths, strict=True)]
        return f"{name}[{', '.join(axes + [str(rng.integers(3))] * (name in 'abu'))}]"

    for _ in range(rng.integers(3, 10)):
        lengths = [rng.choice([whole, whole, whole - 1, whole - 2, whole // 2, 1]) for whole in (9, 7, 22)]
        value = f"{window(lengths)} {rng.choice(['+', '-', '/'])} (1 + abs({window(lengths)}))"
        is_kept = rng.random() < 0.2
        lines.append(f"kept.append({value})" if is_kept else f"{window(lengths)} {rng.choice(['=', '+='])} {value}")
    return "\n".join([*lines, *(f"del {name}" for name in "tu" if rng.random() < 0.7)])


def random_components(seed):
    """Most statements have windows of one shape, and set one or two of the three components."""
    rng = np.random.default_rng(seed)
    lines, usual = ["t = c * 2", f"u = {rng.choice(['np.zeros_like(a)', 'a + b'])}"], rng.integers(3, size=3)

    def window(margins, parts):
        starts = [rng.integers(margin + 1) if rng.random() < 0.3 else margin // 2 for margin in margins]
        axes = [f"{at}:{at + whole - margin}" for at, whole, margin in zip(starts, (9, 7, 22), margins, strict=True)]
        name, first = rng.choice(list("aabuuuct" if parts == 1 else "aabuuu")), rng.integers(4 - parts)
        return f"{name}[{', '.join(axes)}, {f'{first}:{first + parts}' if name in 'abu' else None}]"

    for _ in range(rng.integers(4, 12)):
        margins, parts = usual if rng.random() < 0.85 else rng.integers(6, size=3), rng.choice([1, 1, 1, 2, 3])
        value = f"{window(margins, parts)} {rng.choice(['+', '-', '/'])} (1 + abs({window(margins, 1)}))"
        if rng.random() < 0.15:
            lines.append(f"kept.append(({value}){rng.choice(['', '.max(axis=-1)'])})")
        else:
            lines.append(f"v = {value}")
            lines += (
                f"{window(margins, parts)} {rng.choice(['=', '+='])} v * {n}" for n in range(1, rng.integers(2, 4))
            )
    return "\n".join([*lines, "v = None", *(f"del {name}" for name in "tu" if rng.random() < 0.7)])


@pytest.mark.parametrize("routine", [random_routine, random_components])
@pytest.mark.parametrize("seed", range(4))
def test_random_writes_to_windows_give_numpys_bits(routine, seed):
    cell = routine(seed)
    ours, theirs = (notebook.run(magic + cell, SETUP).names for magic in ("%%uop --quiet --strict\n", ""))
    for name in ("a", "b", "c", "t", "u", "kept"):
        np.testing.assert_equal(ours.get(name), theirs.get(name), err_msg=cell)


def launches():
    return [launch for part in nbtensor.last_run()._parts.values() for launch in part.executable.plan.launches]


def test_time_levels_are_written_by_one_kernel_without_a_copy():
    def step(u):
        u[1:-1, :, 1] = u[2:, :, 0] - u[:-2, :, 0]
        u[1:-1, :, 2] += u[1:-1, :, 1] * u[:-2, :, 0]

    ours, theirs = (np.arange(6000.0).reshape(50, 40, 3) ** 2 for _ in range(2))
    nbtensor.jit(step, strict=True)(ours)
    step(theirs)
    np.testing.assert_array_equal(ours, theirs)
    (part,) = nbtensor.last_run()._parts.values()
    assert [launch.reason for launch in launches()] == ["it overwrites part of an array in place"]
    assert not part.executable.plan.temporaries


def divided_in_a_window(x, dz):
    slope = np.zeros_like(x)
    slope[:, :-1] = np.log(x[:, 1:] - x[:, :-1]) / dz[:-1]
    return slope


def power_of_zero(x, dz):
    return np.floor(x / 100) ** 0.3


def logarithm_in_place(x, dz):
    np.log(x * 1e-9, out=x)


@pytest.mark.parametrize("function", [divided_in_a_window, power_of_zero, logarithm_in_place])
def test_lanes_that_go_unused_raise_no_flag(function):
    nbtensor.jit(function, strict=True)(np.arange(1.0, 2551).reshape(51, 50).copy(), np.ones(50))
    assert [event.kind for part in nbtensor.last_run()._parts.values() for event in part.events] == ["kernel"]


def test_a_formula_of_300_operations_is_one_kernel():
    cell = "a = a * 0.5 + x * 0.25\na = (a - 0.125) / (1.5 + x)\n" * 50
    notebook.run(f"%%uop --quiet --strict\n{cell}", "x = rng.random(2000); a = x.copy()")
    assert len(launches()) == 1


def test_two_fields_that_drive_each_other_are_updated_where_they_lie():
    def step(e, h):
        for _ in range(2):
            h[0, :-1] -= e[1, 1:] - e[1, :-1]
            e[1, 1:] += h[0, 1:] - h[0, :-1]

    ours, theirs = ([np.random.default_rng(seed).random((2, 40, 50)) for seed in range(2)] for _ in range(2))
    nbtensor.jit(step, strict=True)(*ours)
    step(*theirs)
    np.testing.assert_array_equal(ours, theirs)
    assert [launch.reason for launch in launches()] == ["it overwrites part of an array in place"] * 4


def test_components_are_computed_side_by_side_and_written_once():
    def sepia(a):
        mixed = np.empty_like(a)
        mixed[..., 0] = 0.4 * a[..., 0] + 0.8 * a[..., 1]
        mixed[..., 1:] = 0.3 * a[..., :1] + 0.2 * a[..., 1:]
        mixed[..., 2] += mixed[..., 0]
        return np.minimum(mixed, 1)

    photo = np.random.default_rng(0).random((150, 151, 3))
    np.testing.assert_array_equal(nbtensor.jit(sepia)(photo), sepia(photo))
    (launch,) = launches()
    assert not any(node.op is Ops.CMPLT for node in launch.body.toposort())


def test_a_sweep_in_the_middle_of_long_work_is_recorded_and_reads_whole_levels():
    def solve(a):
        x, weights = a.copy(), a
        for _ in range(3):
            weights = 1 / (1 + weights) + 0.1 * a - 0.3 * weights * weights + a / (2 + a) - weights / 7
        for k in range(1, 24):
            x[..., k] -= weights[..., k] * x[..., k - 1]
        return x

    grid = np.random.default_rng(0).random((90, 101, 24))
    np.testing.assert_array_equal(nbtensor.jit(solve)(grid), solve(grid))
    assert len(nbtensor.last_run()._parts) == 1
    levels = [launch for launch in launches() if launch.reason == "it overwrites part of an array in place"]
    assert len(levels) == 23
    for nest in (Nest(launch.body) for launch in levels):
        assert {stride_of(access, nest.outputs[-1]) for access in (*nest.loads, *nest.stores)} == {1}
