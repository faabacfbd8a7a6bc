"""Random programs give NumPy's answers. `NBTENSOR_PROGRAMS=20000` runs that many on each device."""

import itertools
import os
import warnings

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import nbtensor
from tests.capture.programs import drawn
from tests.notebook import run, scrambled_memory

USUAL_COUNTS = {"cpu": 24, "opencl": 3}


def arrays_after(cell, setup):
    with warnings.catch_warnings(action="ignore"), scrambled_memory():
        outcome = run(cell, setup)
    if outcome.error is not None:
        raise outcome.error
    return {name: value for name, value in outcome.names.items() if isinstance(value, np.ndarray | np.generic)}


def form(array):
    return type(array), array.dtype, array.shape, [array.flags[flag] for flag in "CFW"]


def aliases(arrays):
    return [(a, b) for a, b in itertools.combinations(sorted(arrays), 2) if np.shares_memory(arrays[a], arrays[b])]


def assert_agrees(program, device):
    want = arrays_after(program.cell, program.setup)
    got = arrays_after(f"%%uop --quiet --device {device}\n{program.cell}", program.setup)
    assert not [fallback for fallback in nbtensor.last_run().fallbacks if "failed to compile" in fallback.reason]
    assert got.keys() == want.keys()
    for name, expected in want.items():
        assert form(got[name]) == form(expected), name
        if name in program.slack and expected.dtype.kind in "fc":
            limits = np.finfo(expected.dtype)
            share = (16 if device == "opencl" else 8) * float(limits.eps)
            floor = 8 * share * program.slack[name] + float(limits.tiny)
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(got[name], expected, rtol=share, atol=floor, err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], expected, err_msg=name)
            if expected.dtype.kind == "f":
                assert (np.signbit(got[name]) == np.signbit(expected))[expected == 0].all(), f"zeros of {name}"
    assert aliases(got) == aliases(want)


def test_random_programs_agree_with_numpy(device):
    count = int(os.environ.get("NBTENSOR_PROGRAMS", USUAL_COUNTS[device]))

    @seed(0)
    @settings(max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=True).map(drawn))
    def check(program):
        assert_agrees(program, device)

    check()
