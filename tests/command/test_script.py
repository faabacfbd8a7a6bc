"""`nbtensor run` against `python`."""

import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.widgets.viewing import open_tab, panel

NBTENSOR = [Path(sys.executable).with_name("nbtensor"), "run"]
SCRIPT = '''# -*- coding: latin-1 -*-
"""Caf\xe9."""
from __future__ import annotations
import atexit, pickle, sys, time
import numpy as np
import beside
DB_PASSWORD = "hunter2"
class Point:
    x: Undefined
atexit.register(lambda: print(pickle.loads(pickle.dumps(Point())).__annotations__))
# %% The wave
x = np.linspace(0, 1, 2_000_000)
def main():
    y = np.sqrt(x) * np.abs(x) + np.square(x)
    time.sleep(0.1)
    print(y[-2], sys.argv, ascii(__doc__), __name__, __file__, beside.NAME, sorted(globals()))
    return y
if __name__ == "__main__":
    y = main()
# %%
if "--fail" in sys.argv:
    y + y[1:]
sys.exit(7)
'''


@pytest.fixture
def run(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a script.py").write_bytes(SCRIPT.replace("\n", "\r\n").encode("latin-1"))
    (tmp_path / "in" / "beside.py").write_text("NAME = 'beside'")
    (tmp_path / "in" / "broken.py").write_text("print('ran')\nx = (")

    def outcome(*words):
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=False)
        return done.returncode, done.stdout, done.stderr

    return outcome


@pytest.mark.parametrize("words", [["in/a script.py", "--fail", "-h", "--", "3"], ["in/broken.py"]])
def test_a_script_does_what_it_does_under_python(words, run):
    assert run(*NBTENSOR, *words) == run(sys.executable, *words)


def test_the_report_lists_its_cells_and_holds_no_idle_line(run, tmp_path, browser):
    assert run(*NBTENSOR, "--report", "times.html", "in/a script.py")[0] == 7
    assert "hunter2" not in (tmp_path / "times.html").read_text("utf-8")
    with browser.new_page(offline=True) as page:
        page.goto((tmp_path / "times.html").as_uri())
        expect(page.locator(".nbt-entry")).to_have_count(3)
        row = page.locator(".nbt-entry", has_text="The wave")
        expect(row.locator(".nbt-gain")).to_contain_text("plain NumPy")
        expect(row.locator(".nbt-why")).to_contain_text("Line 15 takes")
        row.locator("summary").first.click()
        open_tab(row, "Kernels")
        expect(panel(row)).to_contain_text("sqrt(")


def test_a_report_never_replaces_the_script(run):
    status, printed, complaint = run(*NBTENSOR, "--report", "in/broken.py", "in/broken.py")
    assert (status, printed, "a file of its own" in complaint) == (1, "", True)
