"""Array work on what a loop never changes is done once, unless anything might change it."""

import pytest

from nbtensor.loops import entries
from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

SETUP = """
A, x, y = rng.random((12, 12)), rng.random(12), rng.random(12)
row, held, found = A[3], [x], []
def spoil(v): v[0] += 1
def nested(v, depth):
    total = 0.0
    for k in range(3):
        total += np.exp(v).sum() + (nested(v + 1, depth - 1) if depth else 0)
    return total
"""


@pytest.fixture
def kept(monkeypatch):
    """How many results the last entry has kept."""
    skip_optimising(monkeypatch)
    counts, run = [], entries.Entry.run

    def counting(entry, *args):
        run(entry, *args)
        counts.append(sum(bool(entry[word]) for word in entry.version.words if "kept by" in str(word.name)))

    def of(body):
        assert_exact(f"for i in range(9):\n    {body}\n    y = y / 2", [SETUP], action="default")
        return counts[-1]

    monkeypatch.setattr(entries.Entry, "run", counting)
    return of


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("y = np.linalg.inv(A.T @ A + np.eye(12)) @ y + np.exp(-x) * i", 2),
        ("y = y * 2 + (y - x.mean()) * np.hanning(12)", 2),
        ("w = np.exp(x); w[0] = i; found.append(w)", 1),
        ("B = A * i\n    for k in range(3): y = y + np.sort(B @ x) * k", 1),
        ("found.append(nested(y, 2))", 1),
    ],
)
def test_work_on_what_does_not_change_is_kept(kept, body, count):
    assert kept(body) == count


@pytest.mark.parametrize(
    "change",
    ["x[i] = 0", "row += 1", "spoil(A.T[1])", "held[0][2] = i", "x.sort()", "np.put(x, i, 0)", "rng.shuffle(x)"],
)
def test_work_on_what_may_change_is_done_each_time(kept, change):
    assert kept(f"y = y + np.exp(A @ x)\n    {change}") == 0


@pytest.mark.parametrize("change", ["x[i] = 0", "spoil(x)"])
def test_a_formula_on_what_changes_is_not_set_apart_to_be_kept(change):
    cell = f"for i in range(9):\n    y[1:-1] = (x[2:] + x[1:-1] + x[:-2]) / 3 + np.exp(A[0, 2:]).sum()\n    {change}"
    (loop,) = assert_exact(cell, [SETUP], action="default").loops
    assert sum("kept by" in str(word.name) for word in loop._version.words) == 1


def test_a_switch_may_let_numpy_overwrite_an_operand(kept):
    assert kept("y = y + np.exp(x)\n    np.median(x, overwrite_input=i > 4)") == 0


def test_an_array_changes_with_the_bytes_that_it_views():
    cell = "for i in range(9):\n    total += np.sqrt(view * 1.0).sum()\n    data[i : i + 1] = b'a'"
    assert_exact(cell, ["total, data = 0.0, bytearray(12); view = np.frombuffer(data, np.uint8)"], action="default")


@pytest.mark.parametrize("item", ["words[i]", "frame.iloc[i]"])
def test_a_string_or_a_row_keeps_its_value_when_its_source_is_overwritten(item):
    setup = """
import pandas as pd
words, x, found = np.array(["ab", "c"] * 9), rng.random(18), []
points, frame = words.view(np.uint32), pd.DataFrame({"x": x, "n": np.arange(18)}, copy=False)
"""
    cell = f"for i in range(18):\n    item = {item}\n    points[2 * i] = x[i] = 65\n    found.append(item)"
    assert_exact(cell, [setup] * 2)


def test_a_row_is_one_series_under_all_its_names_and_no_other_row_is():
    setup = "import pandas as pd\nframe, found = pd.DataFrame({'a': rng.random(18), 'b': 1.0}), []"
    cell = """for i in range(18):
    row, twin = frame.iloc[i], frame.iloc[i]
    same = row
    if i == 9:
        row["a"] = 5.0
    found.append((same["a"], twin["a"]))"""
    assert_exact(cell, [setup] * 2)


def test_reading_a_broadcast_array_gives_no_warning():
    setup = "wide, found = np.broadcast_arrays(rng.random((3, 3)), np.zeros((18, 3, 3)))[0], []"
    assert_exact("for each in wide:\n    found.append(np.sin(each).sum())", [setup] * 2)
