import subprocess
import sys

import pytest

import nbtensor
from nbtensor_magics.command import main


def test_devices_are_listed_by_the_names_that_the_flag_takes(capsys):
    assert main(["devices"]) == 0
    listed = capsys.readouterr().out
    for device in nbtensor.devices():
        assert f"{device.name} - {device.properties.kind}, {device.properties.model}" in listed


@pytest.mark.parametrize(("line", "absent"), [("lab", "jupyterlab"), ("export a.ipynb -o a.html", "nbformat")])
def test_a_missing_extra_is_named_in_one_line(line, absent, tmp_path):
    script = f"import sys; sys.modules[{absent!r}] = None; from nbtensor_magics.command import main; sys.exit(main())"
    ended = subprocess.run([sys.executable, "-c", script, *line.split()], cwd=tmp_path, capture_output=True, text=True)
    (complaint,) = ended.stderr.splitlines()
    assert ended.returncode == 1
    assert complaint.endswith("Run: pip install 'nbtensor[lab]'")
    assert not list(tmp_path.iterdir())
