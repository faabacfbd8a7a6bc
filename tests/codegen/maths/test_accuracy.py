"""The functions that round stay within NumPy's tolerances, and have its special values."""

import math
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special

from nbtensor.codegen.maths import expand
from nbtensor.codegen.program import Target
from nbtensor.ir import Ops
from nbtensor.ir.evaluate import evaluate
from tests.codegen.maths.running import assert_within, edges, graph_of, named, pairs, run, spread

FILES = sorted((Path(np.__file__).parent / "_core/tests/data").glob("umath-validation-set-*.csv"))
floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def validation_data(path, dtype):
    rows = [line.split(",") for line in path.read_text().splitlines() if line.startswith(f"np.{dtype.__name__},")]
    words = (np.array([int(row[column], 16) for row in rows], f"u{np.dtype(dtype).itemsize}") for column in (1, 2))
    return *(each.view(dtype) for each in words), max(int(row[3]) for row in rows)


def precisely(function, *operands):
    return function(*(np.asarray(operand, np.longdouble) for operand in operands)).astype(operands[0].dtype)


@floats
def test_functions_meet_the_tolerances_of_numpys_validation_files(device, dtype):
    assert len(FILES) >= 20
    others, cases, answers = np.concatenate([edges(dtype), spread(dtype, 2000)]), {}, {}
    for path in FILES:
        name, (x, wanted, ulps) = path.stem.rpartition("-")[2], validation_data(path, dtype)
        cases[name] = named(name), np.concatenate([x, others])[: len(others)]
        answers[name] = np.concatenate([wanted, precisely(getattr(np, name), others)])[: len(others)], ulps
    for name, got in run(device, cases).items():
        assert_within(answers[name][1], got, answers[name][0], name, cases[name][1])


@floats
@pytest.mark.parametrize("on", ["opencl", "opencl:as-gpu"])
def test_huge_angles_need_no_help_from_the_driver_even_next_to_a_quarter_turn(on, dtype):
    closest = 6381956970095103 * 2.0**797 if dtype is np.float64 else 16367173 * 2.0**72
    sizes = 2 ** np.random.default_rng(0).uniform(15, np.finfo(dtype).maxexp - 1, 600)
    x = np.concatenate([[closest, -closest, np.finfo(dtype).max, 0.5], sizes]).astype(dtype)
    with mpmath.workprec(1300):
        for name, got in run(on, {name: (named(name), x) for name in ("sin", "cos", "tan")}).items():
            assert_within(1, got, np.array([float(getattr(mpmath, name)(float(each))) for each in x], dtype), name, x)


@floats
def test_functions_of_two_operands_and_error_functions(device, dtype):
    x, y = pairs(dtype)
    straining = (np.random.default_rng(0).uniform(-1.1, 1.1, len(x)) * np.finfo(dtype).maxexp / np.log2(x)).astype(
        dtype
    )
    cases = {name: (named(name), x, y) for name in ("power", "arctan2", "hypot", "logaddexp", "logaddexp2")}
    cases |= {name: (named(name), x) for name in ("erf", "erfc")} | {"large": (named("power"), x, straining)}
    got = run(device, cases)
    for name in ("power", "arctan2", "hypot"):
        assert_within(1, got[name], precisely(getattr(np, name), x, y), name, x, y)
    assert_within(1, got["large"], precisely(np.power, x, straining), "power", x, straining)
    for name in ("logaddexp", "logaddexp2"):
        precision = np.finfo(dtype).eps
        np.testing.assert_allclose(got[name], getattr(np, name)(x, y), rtol=4 * precision, atol=precision)
    for name in ("erf", "erfc"):
        assert_within(4, got[name], np.array([getattr(math, name)(each) for each in x], dtype), name, x)
        np.testing.assert_allclose(got[name], getattr(scipy.special, name)(x), rtol=1e-6, atol=1e-37)


@floats
def test_constant_powers_are_accurate(device, dtype):
    x = np.concatenate([edges(dtype), spread(dtype)])
    exponents = [0, 1, 2, 3, 4, 7, 16, -1, -2, -3, 0.5, 1.5, 2.5, -0.5, -1.5, -3.5]
    for y, got in run(device, {y: (lambda base, y=y: base**y, x) for y in exponents}).items():
        wanted = np.sqrt(x) if y == 0.5 else precisely(np.power, x, np.full_like(x, y))
        assert_within(0 if y in (0, 1, 0.5) else 1, got, wanted, y, x)


def test_inverse_cube_of_a_distance_takes_one_root_and_one_division():
    graph, _, _ = graph_of({"pull": (lambda x: x**-1.5, np.ones(4))})
    ops = [node.op for node in expand(graph, Target(32)).toposort()]
    assert (ops.count(Ops.SQRT), ops.count(Ops.FDIV), ops.count(Ops.BITCAST)) == (1, 1, 0)


@floats
def test_results_that_a_float_can_hold_come_out_exactly(dtype):
    whole, tens = np.arange(-120, 121, dtype=dtype), np.resize(np.arange(11 if dtype is np.float32 else 23), 241)
    powers_of_two, powers_of_ten = np.ldexp(dtype(1), whole.astype(int)), np.array([10 ** int(n) for n in tens], dtype)
    cases = {
        "exp2": (named("exp2"), whole, powers_of_two),
        "log2": (named("log2"), powers_of_two, whole),
        "log10": (named("log10"), powers_of_ten, tens),
        "cbrt": (named("cbrt"), whole * whole * whole, whole),
        "2 ** n": (named("power"), np.full_like(whole, 2), whole, powers_of_two),
        "10 ** n": (named("power"), np.full_like(whole, 10), tens.astype(dtype), powers_of_ten),
        "n ** 3": (named("power"), whole, np.full_like(whole, 3), whole * whole * whole),
        "hypot": (named("hypot"), 3 * whole, 4 * whole, 5 * abs(whole)),
    }
    for name, got in run("cpu", {name: case[:-1] for name, case in cases.items()}).items():
        np.testing.assert_array_equal(got, cases[name][-1], name)


def test_without_fused_multiply_add_the_library_computes():
    x = abs(spread(np.float64, 20))
    graph, arrays, got = graph_of({"x": (lambda x: x.math("arctan") + x**1.5 + x**2, x)})
    expanded = expand(graph, Target(16, has_fma=False), frozenset({"contract"}))
    assert Ops.MULACC not in {node.op for node in expanded.toposort()}
    evaluate(expanded, arrays)
    np.testing.assert_allclose(got["x"], np.arctan(x) + x**1.5 + x**2, rtol=1e-15)
