"""With `%uop_auto on`, a notebook does what it did."""

import traceback
import zlib

import pytest

import nbtensor
from nbtensor.loops import histories, takeover
from nbtensor_magics import auto
from nbtensor_magics.foresight import Foresight
from nbtensor_magics.journal import Journal
from tests import notebook
from tests.cells.test_cells_match_numpy import cases
from tests.widgets.viewing import parsed, shown

LARGE = "x = rng.random(2_000_000)"
CORPUS_SHARE = 8


@pytest.fixture(autouse=True)
def off_afterwards():
    Journal.of(notebook.shell()).entries.clear()
    yield
    auto.switch(notebook.shell(), on=False)


@pytest.fixture
def all_captured(monkeypatch):
    monkeypatch.setattr(Foresight, "least_size", 0)


def both_ways(cell, setup=""):
    """All the facts about the plain cell, and about the same under `%uop_auto on`."""
    return [notebook.observed(cell, f"{setup}\n%uop_auto {word}", "default") for word in ("off", "on")]


def assert_same(cell, setup=""):
    (_, want), (_, got) = both_ways(cell, setup)
    assert got.keys() == want.keys()
    for path, fact in want.items():
        if hasattr(fact, "dtype"):
            notebook.assert_close(got[path], fact, path)
        else:
            assert got[path] == fact, path


def captured(cell, setup=LARGE):
    assert notebook.run(cell, f"{setup}\n%uop_auto on").error is None
    return Journal.of(notebook.shell()).entries[cell].run


CORPUS = [case for case in cases() if case.values[0] == "cpu" and zlib.crc32(case.id.encode()) % CORPUS_SHARE == 1]


@pytest.mark.parametrize(("on", "name", "setup", "cell", "marks"), CORPUS)
def test_a_cell_of_the_corpus_does_what_it_did(on, name, setup, cell, marks, all_captured):
    assert_same(cell, setup)


@pytest.mark.parametrize(
    "cell",
    [
        "y = x * 2\n%prun -q z = y + 1\nz[0]",
        "y = x * 2\nlisted = !echo {y[0]}",
        "%%capture _heard\nprint((x * 2)[0])",
        "%%uop --quiet\ny = x * 2\ny[0]",
        "import asyncio\ny = x * 2\nawait asyncio.sleep(0)\ny[0] + 1",
        "from __future__ import division\ny = x / 2",
        "from math import *\ny = x * pi",
        "y = x * 2\nreturn y",
        "y = x * 2\nraise SystemExit(3)",
        "y = x * 2\n_ = 5\ndef f(a): return a\nf(1) + 1",
    ],
)
def test_ipythons_own_syntax_works_as_it_did(cell, all_captured):
    assert_same(cell, "x = rng.random(99)")


@pytest.mark.parametrize("setting", ["all", "last", "last_expr_or_assign", "none"])
def test_the_same_values_are_shown_under_any_setting(setting, monkeypatch, all_captured):
    monkeypatch.setattr(notebook.shell(), "ast_node_interactivity", setting)
    monkeypatch.setattr(notebook.shell().displayhook, "write_format_data", lambda data, _: print(data["text/plain"]))
    assert_same("a = 1 + 1\na + 1\nfor n in range(2):\n    n * 5\nb = a * 7")
    assert_same("a = 1 + 1\nfor n in range(2):\n    n * 5")


def test_a_traceback_has_the_same_frames():
    """IPython 7 has a name of its own for the cell's."""
    outcomes = both_ways("def f(a):\n    return a + a[1:]\ny = x * 2\nz = f(y)", LARGE)
    plain, ours = (
        [
            (at.lineno, at.name.startswith("<") or at.name, at.line)
            for at in traceback.extract_tb(each.error.__traceback__)
        ]
        for each, _ in outcomes
    )
    assert ours == plain != []


@pytest.mark.parametrize(
    ("cell", "compiles"),
    [
        ("y = np.exp(-x * x) * np.sin(x)", True),
        ("y = x + 1", False),
        ("y = np.exp(-x[:100_000] ** 2) * np.sin(x[:100_000])", False),
        ("y = x[:200_000]\nfor _ in range(200):\n    y = 3.5 * y * (1 - y)", True),
        ("y = x[:200_000]\nfor _ in range(5):\n    y = 3.5 * y * (1 - y)", False),
    ],
)
def test_only_work_that_repays_it_is_compiled(cell, compiles, small_work_left_to_numpy):
    assert bool((run := captured(cell)) and run._compile_seconds) == compiles


@pytest.mark.parametrize(("seconds", "compiles"), [(1e9, False), (0.0, True)])
def test_a_loop_must_repay_compiling_in_the_runs_so_far(seconds, compiles, monkeypatch, small_work_left_to_numpy):
    monkeypatch.setattr(histories, "WORTH_COMPILING", 0.0)
    monkeypatch.setattr(takeover, "_WORTH_COMPILING_UNASKED", seconds)
    run = captured(f"t = {seconds}\nfor i in range(50_000):\n    t += i")
    assert bool(run and run.loops) == compiles


def test_off_ends_it_and_a_cell_with_no_array_work_leaves_the_last_run():
    run = captured("y = np.sin(x) * np.cos(x)")
    notebook.run_next("n = len(y) + 1")
    assert notebook.run_next("%uop_auto off\n%uop_auto").printed == "%uop_auto is off.\n"
    notebook.run_next("y = np.sin(x) * np.sin(x)")
    assert nbtensor.last_run() is run
    assert "`on` or `off`" in str(notebook.run_next("%uop_auto yes").error)


def test_the_report_ranks_cells_keeps_each_ones_latest_run_and_writes_their_text_as_text():
    captured("y = np.sin(x) * np.cos(x)", f"{LARGE}\nimport time")
    for _ in range(2):
        notebook.run_next("time.sleep(0.05), np.shape(x)  # <img src=x>")
    entries = Journal.of(notebook.shell()).entries
    entries[cell] = entries[cell := "time.sleep(0.05), np.shape(x)  # <img src=x>"]._replace(seconds=99.0)
    rows = parsed(shown("%uop_report", "")["text/html"]).select(".nbt-entry > summary")
    assert [row.code.text for row in rows] == [cell, "y = np.sin(x) * np.cos(x)"]
    assert rows[0].select_one(".nbt-gain").text == "nothing compiled"
    assert "a library does its work" in rows[0].text
    assert "plain NumPy" in rows[1].select_one(".nbt-gain").text
    assert "no cell [77]" in str(notebook.run_next("%uop_report 77").error)
