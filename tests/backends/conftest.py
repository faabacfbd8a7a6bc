import os
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def python(tmp_path):
    """Runs a script in a process of its own, where the drivers have not started yet, and gives what it printed."""

    def run(code, **environment):
        (script := tmp_path / "script.py").write_text(textwrap.dedent(code))
        options = {"env": os.environ | environment, "capture_output": True, "text": True, "timeout": 200}
        finished = subprocess.run([sys.executable, script], check=False, **options)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    return run
