"""The `python` blocks of each page run in order, as the cells of one notebook, and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
NOTEBOOK = """
import sys
from IPython import InteractiveShell

shell = InteractiveShell.instance()
sys.exit(not all(shell.run_cell(cell).success for cell in sys.argv[1:]))
"""


def cells_of(name):
    return re.findall(r"^```python\n(.*?)^```", PAGES[name].read_text(), re.S | re.M)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", [name for name in PAGES if cells_of(name)])
def test_examples_run(name, tmp_path, monkeypatch):
    """Each page has a process of its own, as examples add rules and change the default device."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    ran = subprocess.run(
        [sys.executable, "-c", NOTEBOOK, *cells_of(name)], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "failed to compile" not in ran.stdout + ran.stderr


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / (path or name)
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), anchor
