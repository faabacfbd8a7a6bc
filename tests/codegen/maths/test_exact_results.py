"""What has one right answer gives NumPy's, bit for bit."""

import operator

import numpy as np
import pytest

from nbtensor.ir import Ops
from tests.codegen.maths.running import assert_within, edges, named, pairs, run, spread

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


def check_ufuncs(device, names, x, y, more=()):
    """`more` holds further cases, as a name, a function of UOps and the right answer."""
    cases = {name: (named(name), *(x, y)[: getattr(np, name).nin]) for name in names.split()}
    wanted = {name: getattr(np, name)(*case[1:]).astype(x.dtype) for name, case in cases.items()}
    for name, build, answer in more:
        cases[name], wanted[name] = (build, x, y), answer
    for name, got in run(device, cases).items():
        assert_within(0, got, wanted[name], f"{name} of {x.dtype}", x, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats(device, dtype):
    x, y = pairs(dtype)
    names = "fmod remainder floor_divide sign heaviside nextafter spacing fabs trunc sqrt reciprocal square positive"
    more = [
        ("fmax", lambda a, b: a.math("fmax", b) + 0, np.fmax(x, y) + 0),  # which zero wins is NumPy's secret
        ("fmin", lambda a, b: a.math("fmin", b) + 0, np.fmin(x, y) + 0),
    ]
    check_ufuncs(device, names + " deg2rad rad2deg floor ceil rint copysign", x, y, more)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint16, np.uint64])
def test_integers(device, dtype):
    x, y = pairs(dtype)
    highest = np.iinfo(dtype).max
    more = [
        ("<<", operator.lshift, x << y),
        (">>", operator.rshift, x >> y),
        ("power", lambda a, b: a ** (b & highest), x ** (y & highest)),
        ("** 5", lambda a, b: a**5, x**5),
        *((f"// {n}", lambda a, b, n=n: a // n, x // n) for n in (0, 7, 8)),
        *((f"% {n}", lambda a, b, n=n: a % n, x % n) for n in (0, 7, 8)),
    ]
    check_ufuncs(device, "floor_divide remainder fmod absolute sign bitwise_count reciprocal fmax fmin", x, y, more)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64])
def test_common_divisors_and_multiples(dtype):
    x, y = pairs(dtype) if dtype is np.int64 else np.indices((256, 256)).reshape(2, -1).astype(dtype)
    check_ufuncs("cpu", "gcd lcm", x, y)


def test_bools(device):
    x, y = np.array([False, False, True, True]), np.array([False, True, False, True])
    operators = (operator.add, operator.mul, operator.lt, operator.le)
    check_ufuncs(device, "minimum maximum fmax fmin absolute", x, y, [(each, each, each(x, y)) for each in operators])


def casting(dtype):
    return lambda x: x.cast(dtype)


def test_every_float16_widens_and_the_midpoints_round_to_even(device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    cases = {f"to {dtype}": (casting(dtype), halves) for dtype in ("float32", "float64", "bool", "int16")}
    cases["from int64"] = casting("f2"), np.arange(-(1 << 15), 1 << 15) * 3
    midpoints = (halves.astype(float) + np.roll(halves, 1)) / 2
    for dtype in (np.float32, np.float64):
        middle = midpoints.astype(dtype)
        others = np.resize(np.concatenate([edges(dtype), dtype([65519.99, 65520]), spread(dtype)]), middle.shape)
        for number, x in enumerate([middle, np.nextafter(middle, 0), np.nextafter(middle, 2 * middle), others]):
            cases[f"from {dtype.__name__}, {number}"] = casting("f2"), x
    for name, got in run(device, cases).items():
        assert_within(0, got, cases[name][1].astype(got.dtype), name, cases[name][1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_become_the_integers_that_numpy_makes(device, dtype):
    limits = np.array([sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)], dtype)
    x = np.concatenate([edges(dtype), limits, np.nextafter(limits, 0), limits * 1.5, spread(dtype)])
    for target, got in run(device, {target: (casting(target), x) for target in (*INTEGERS, bool)}).items():
        # Out of range, NumPy's own uint32 depends on the element's position in the array.
        kept = (x >= -(2.0**31)) & (x < 2.0**32) if target is np.uint32 else slice(None)
        assert_within(0, got[kept], x.astype(target)[kept], target, x[kept])


def test_threefry_gives_random123s_known_answers(device):
    counters = np.array([0, 0xFFFFFFFF_FFFFFFFF, 0x85A308D3_243F6A88], np.uint64)
    keys = np.array([0, 0xFFFFFFFF_FFFFFFFF, 0x03707344_13198A2E], np.uint64)
    got = run(device, {"block": (lambda counter, key: counter.alu(Ops.THREEFRY, key), counters, keys)})
    assert got["block"].tolist() == [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]
