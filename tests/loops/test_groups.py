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


PATCHES = """
    out = 4.1 * u
    out[1:] -= u[:-1]
    out[:-1] -= u[1:]
    out[:, 1:] -= u[:, :-1]
    out[:, :-1] -= u[:, 1:] / scales[i]
    u = out / 4
"""
INTERIOR = """
    lap = np.zeros_like(u)
    lap[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] / scales[i] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    u = u + 0.1 * lap
"""


@pytest.mark.parametrize("body", [PATCHES, INTERIOR], ids=["updates", "interior"])
def test_stores_to_most_of_a_new_array_share_its_sweep(body):
    setups = [f"{SETUP}u = rng.random({shape})" for shape in ((20, 13), (150, 131), (9, 9))]
    (loop,) = assert_exact(f"for i in range(9):{body}", setups).loops
    assert not loop.exits
    assert loop.render("llvm").count('void @"sweep') - loop.render("llvm").count('declare void @"sweep') == 1


@pytest.mark.parametrize("action", ["always", "default", "error"])
@pytest.mark.parametrize("body", [PATCHES, INTERIOR], ids=["updates", "interior"])
def test_a_fault_in_such_a_store_comes_from_its_own_line(body, action):
    assert assert_exact(f"for i in range(9):{body}", [f"{SETUP}u = rng.random((20, 13)); scales[6] = 0"], action=action)


def test_margins_may_leave_nothing_and_a_second_name_sees_the_store():
    cell = """
for i in range(30):
    d = x[:i] * 2
    d[3:-2] += y[3:i][:-2]
    d[:-4] *= 3
    e = x + 1
    same = e
    e[1:] -= y[:-1]
    total = d.sum() + same.sum()
    wider = x.astype(np.float32)
    wider[1:] += y[1:]
"""
    (loop,) = assert_exact(cell, [SETUP]).loops
    assert loop.passes > 20
