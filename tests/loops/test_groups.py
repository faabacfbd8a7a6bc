"""Array work fuses across neighbouring statements, and every exit still leaves the plain loop's variables."""

import pytest

from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

SETUP = """
x, y = rng.random((2, 30)); scales = np.ones(9)
def pull(x, y):
    gap = x - y
    size = gap * gap + 1
    return x / size
"""


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    skip_optimising(monkeypatch)


@pytest.mark.parametrize(
    "body",
    ["gap = x - y; half = i / 2; size = gap * gap + half; y = x / size", "y = pull(x, y)", "x, y = x + y / i, y * 0.5"],
)
def test_named_temporaries_and_the_items_of_a_tuple_share_one_sweep(body):
    (loop,) = assert_exact(f"for i in range(1, 9):\n    {body}", [SETUP]).loops
    assert loop.render("llvm").count('define void @"sweep') + loop.render("llvm").count('internal void @"sweep') == 1


@pytest.mark.parametrize("state", ["warn", "raise"])
@pytest.mark.parametrize(
    "last",
    ["y = x * late", "y -= late", "y = late * scales[i + 2]", "print(late[0])", "x, y = y + x, y / scales[i + 1]"],
)
def test_a_fault_or_an_error_leaves_each_variable_as_python_does(last, state):
    cell = f"""
with np.errstate(all={state!r}, under="ignore"):
    for i in range(9):
        early = x + i
        ratio = early / scales[i]
        count = i + 1
        late = ratio - y
        {last}
"""
    assert assert_exact(cell, [SETUP + "scales[6] = 0"]).loops
