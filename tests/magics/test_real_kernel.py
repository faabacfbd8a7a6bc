"""`%%uop` in a real Jupyter kernel: tracebacks, interrupts and restarts."""

import os
import re
import threading

import pytest
from jupyter_client.manager import start_new_kernel

PRELUDE = "%load_ext nbtensor\nimport nbtensor, numpy as np\nx = np.linspace(0, 1, 1_000_000)"
PATIENCE = 120  # seconds, on a busy machine


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, cell, on_print=lambda: None):
        """The reply, and the text of all that the cell showed."""
        shown = []

        def note(message):
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/plain", ""))
            if message["msg_type"] == "stream":
                on_print()

        reply = self.client.execute_interactive(cell, output_hook=note, timeout=PATIENCE, stop_on_error=False)
        return reply["content"], "".join(shown)

    def value(self, cell):
        reply, text = self.run(cell)
        assert reply["status"] == "ok", traceback_of(reply)
        return text

    def interrupted(self, cell):
        """Interrupts the cell soon after it first prints."""
        timer = threading.Timer(0.5, self.manager.interrupt_kernel)
        reply, _ = self.run(cell, lambda: timer.ident or timer.start())
        assert reply["ename"] == "KeyboardInterrupt"
        return traceback_of(reply)


def traceback_of(reply):
    return re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(reply.get("traceback", ())))


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    folders = {name: str(tmp_path_factory.mktemp("kernel")) for name in ("IPYTHONDIR", "NBTENSOR_CACHE_DIR")}
    manager, client = start_new_kernel(PATIENCE, env=os.environ | folders)
    opened = Notebook(manager, client)
    opened.value(PRELUDE)
    yield opened
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_session_from_the_first_cell_to_a_restart(notebook):
    """One test, because each kernel takes seconds to start."""
    help_page = notebook.run("%%uop?")[0]["payload"][0]["data"]["text/plain"]
    assert all(flag in help_page for flag in ("--device", "--quiet", "--strict", "--check"))

    assert notebook.value("%%uop --quiet\ny = x * 2 + 1\nfloat(y[-1])") == "3.0"
    assert notebook.value("nbtensor.last_run().compiles") == "1"
    assert notebook.value("%%uop --quiet\ny = x * 5 + 0.5\ny[-1];") == ""
    assert notebook.value("nbtensor.last_run().compiles, float(y[-1])") == "(0, 5.5)"

    awaiting = "%%uop --quiet\nimport asyncio\ny = x * 2 + 1\nawait asyncio.sleep(0.01)\nfloat((y + 1)[-1])"
    assert notebook.value(awaiting) == "4.0"

    notebook.value("def halve(v):\n    return v / 2 + v[1:]")
    traceback = traceback_of(notebook.run("%%uop\nfine = x * 7 + 1\n\nbroken = halve(fine)")[0])
    assert re.search(r"-> 4 broken = halve\(fine\).*-> 2     return v / 2 \+ v\[1:\]", traceback, re.S)
    assert not re.search(r"nbtensor(_magics)?/", traceback)
    assert notebook.value("float(fine[-1])") == "8.0"

    endless = "np.sin(x[:, None] * x).sum(axis=1)"
    notebook.interrupted(f"%%uop --quiet\nprint(end='.', flush=True)\nfine = {endless}\nview = fine[:5]")
    assert notebook.value("float(fine[-1]), 'view' in dir()") == "(8.0, False)"
    loop = "for n in range(10**9):\n    y = y + 1\n    if n == 9999:\n        print(end='.', flush=True)"
    notebook.interrupted(f"%%uop --quiet\ny = np.zeros(len(x))\nstr(y)\n{loop}")
    assert notebook.value("%uop --quiet bool(n <= y.min() == y.max() <= n + 1)") == "True"

    notebook.manager.restart_kernel(now=True)
    notebook.client.wait_for_ready(PATIENCE)
    notebook.value(f"{PRELUDE}\n%uop --quiet y = x * 3 + 4")
    assert notebook.value("nbtensor.last_run().compiles, float(y[-1])") == "(0, 7.0)"
