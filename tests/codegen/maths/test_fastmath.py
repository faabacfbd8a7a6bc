"""Each fast-math flag allows its own shortcuts and no others."""

import math

import numpy as np
import pytest

from nbtensor.codegen.maths import FLAGS, expand, parse_flags
from nbtensor.codegen.maths.fastmath import with_flags
from nbtensor.codegen.program import Target
from nbtensor.ir import Ops, UOp, dtypes
from tests.codegen.maths.running import named, run

x = UOp(Ops.DEFINE_GLOBAL, dtypes.pointer(dtypes.float64, 8), arg=0).index(UOp.range("i", 8)).load()
a, b = UOp.variable(0, float), UOp.variable(1, float)
FALSE = UOp.const(False, bool)


def expanded(node, flags=()):
    return expand(node, Target(32), frozenset(flags))


@pytest.mark.parametrize(
    ("flag", "before", "after"),
    [
        ("reassoc", x + a + b, x + (a + b)),
        ("reassoc", a * x * b, x * (a * b)),
        ("nnan", x.ne(x), FALSE),
        ("nnan", x.maximum(a), (x < a).where(a, x)),
        ("ninf", abs(x).eq(math.inf), FALSE),
        ("nsz", x + 0, x),
        ("nsz", 0 - x, -x),
        ("arcp", x / a, x * (1 / a)),
        ("contract", x * a + b, x.mulacc(a, b)),
        ("contract", b - x * a, (-x).mulacc(a, b)),
        ("afn", x**-1.5, 1 / (x * x.sqrt())),
    ],
)
def test_a_shortcut_needs_its_own_flag(flag, before, after):
    assert expanded(before, [flag]) is after
    assert expanded(before, set(FLAGS) - {flag}) is not after


def test_flags_on_one_operation_leave_the_others_alone():
    assert expanded(with_flags(x.ne(x), frozenset({"nnan"})) | a.ne(a)) is FALSE | a.ne(a)


def test_contraction_does_not_reach_inside_a_maths_function():
    assert expanded(x**a, ["contract", "reassoc", "arcp", "nsz"]) is expanded(x**a)


def test_fast_functions_are_still_close(device):
    values, others = np.random.default_rng(0).uniform(0.1, 9, (2, 1000))
    cases = {name: (named(name), values) for name in ("exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh")}
    cases["power"] = named("power"), values, others
    for name, got in run(device, cases, FLAGS).items():
        np.testing.assert_allclose(got, getattr(np, name)(*cases[name][1:]), rtol=1e-13)


def test_flags_are_read_from_text_and_a_wrong_one_gets_a_hint():
    assert parse_flags("nnan, contract") == parse_flags(["contract", "nnan"]) == {"nnan", "contract"}
    assert parse_flags("fast") == set(FLAGS)
    assert parse_flags("none") == parse_flags(None) == set()
    with pytest.raises(ValueError, match="Did you mean 'nnan'"):
        parse_flags("nonan")
