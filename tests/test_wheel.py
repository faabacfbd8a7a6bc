"""What `pip install` gives someone who has no checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ["nbtensor", "magics/nbtensor_magics", "widgets/nbtensor_widgets"]
FIRST_STEPS = """
from IPython import InteractiveShell
import nbtensor, nbtensor_magics.command.lab as lab, nbtensor_widgets

shell = InteractiveShell.instance()
shell.run_cell("%load_ext nbtensor\\nimport numpy as np\\nx = np.arange(1e6)").raise_error()
shell.run_cell("%%uop --strict --quiet\\ny = x * 2 + 1").raise_error()
assert shell.user_ns["y"][-1] == 1_999_999
nbtensor.last_run().save("run.html")
print(nbtensor.__file__, nbtensor_widgets.__file__, *lab.tutorials(), sep="\\n")
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder, ROOT], check=True)
    return folder


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_it_holds_the_templates_the_pool_and_the_command(site):
    for package in map(Path, PACKAGES):
        assert files_under(ROOT / package) <= files_under(site / package.name)
    assert (site / "nbtensor/backends/cpu/pool.ll").exists()
    assert (site / "bin/nbtensor").exists()


def test_it_runs_a_cell_and_finds_its_tutorials(site, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(site), "IPYTHONDIR": str(tmp_path)}
    paths = subprocess.check_output([sys.executable, "-c", FIRST_STEPS], cwd=tmp_path, env=environment, text=True)
    assert [Path(path).is_relative_to(site) for path in paths.splitlines()] == [True] * (2 + 9)
    assert "map_1" in (tmp_path / "run.html").read_text()
