"""The messages that a real kernel sends."""

import time
from collections import defaultdict
from contextlib import contextmanager

import pytest
from jupyter_client.manager import start_new_kernel

from nbtensor_widgets.outputs import EXPORT_SWITCH
from tests.widgets.viewing import SOFTMAX, parsed, tabs

WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IPYTHONDIR", str(tmp_path_factory.mktemp("ipython")))
        manager, client = start_new_kernel(startup_timeout=180)

    def execute(code, cell_id="", interrupt_at=None, is_watched=False):
        """The contents of the cell's messages, by their types."""
        content = {"code": code, "silent": False, "stop_on_error": False, "allow_stdin": is_watched}
        client.shell_channel.send(
            request := client.session.msg("execute_request", content, metadata={"cellId": cell_id})
        )
        found = defaultdict(list)
        while {"execution_state": "idle"} not in found["status"]:
            message = client.get_iopub_msg(timeout=180)
            if message["parent_header"].get("msg_id") == request["msg_id"]:
                found[message["msg_type"]].append(message["content"])
                if interrupt_at and interrupt_at in str(message["content"].get("data")):
                    time.sleep(0.1)  # an interrupt in the middle of sending can lose ipykernel's next message
                    interrupt_at = manager.interrupt_kernel()
        while is_watched and not found["later"]:
            if (message := client.get_iopub_msg(timeout=180))["msg_type"] == "update_display_data":
                found["later"].append(message["content"])
        return found

    execute("%load_ext nbtensor\nimport os, numpy as np\nx = np.random.default_rng(0).random((400, 30))")
    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@contextmanager
def exporting(kernel):
    kernel(f"os.environ[{EXPORT_SWITCH!r}] = '1'")
    yield
    kernel(f"del os.environ[{EXPORT_SWITCH!r}]")


def comms(messages):
    return {content["comm_id"] for content in messages}


def test_a_cell_shows_a_view_and_a_bar_and_nothing_else(kernel):
    found = kernel(f"%%uop\n{SOFTMAX}")
    view, bar = (content["data"] for content in found["display_data"])
    assert ("text/html" in view, WIDGET in view, WIDGET in bar) == (True, False, True)
    assert not found["stream"] + found["error"]


def test_a_watched_cell_sends_only_its_line_and_the_tabs_follow_once_it_has_ended(kernel):
    kernel("%uop y = x * 2")
    found = kernel(f"%%uop\n{SOFTMAX}", is_watched=True)
    assert (len(found["display_data"]), len(found["comm_open"]), found["update_display_data"]) == (2, 1, [])
    assert not tabs(found["display_data"][0]["data"]["text/html"])
    assert "Graph" in tabs(found["later"][0]["data"]["text/html"])


def test_running_a_cell_again_closes_all_of_its_old_widgets_and_no_others(kernel):
    kernel("%uop y = x * 2\n%uop_device")  # all cards share their layouts and styles, which stay
    opened = comms(kernel("%uop y = x * 2\n%uop y = x * 3\n%uop_device", "first")["comm_open"])
    assert not kernel("%uop y = x * 2", "second")["comm_close"]
    assert comms(kernel("pass", "first")["comm_close"]) == opened != set()


def test_quiet_shows_and_builds_nothing(kernel):
    found = kernel("%%uop --quiet --check\ny = x * 2")
    assert not found["display_data"] + found["comm_open"] + found["stream"]


def test_an_interrupt_stops_measuring_and_keeps_the_cells_results(kernel):
    found = kernel("%%uop --tune=600\nlate = x * 2", interrupt_at="tried")
    assert "<progress" in found["update_display_data"][0]["data"]["text/html"]
    assert "Measuring was stopped" in found["update_display_data"][-1]["data"]["text/html"]
    assert [error["ename"] for error in found["error"]] == ["KeyboardInterrupt"]
    assert not kernel("assert (late == x * 2).all()")["error"]


def test_for_export_every_tab_is_built_and_there_is_no_control(kernel):
    with exporting(kernel):
        found, picker = kernel(f"%%uop\n{SOFTMAX}"), kernel("%uop_device")
    assert not found["comm_open"] + picker["comm_open"]
    assert len(found["display_data"]) == len(picker["display_data"]) == 1
    html = (found["display_data"] + found["update_display_data"])[-1]["data"]["text/html"]
    assert list(tabs(html)) == ["Source", "Graph", "Schedule", "Kernels", "Rewrites", "Compare", "Benchmark", "Check"]
    assert not parsed(html).select(".nbt-waiting, button, script")


def test_one_click_compiles_a_cell_of_small_work(kernel):
    kernel("small = np.arange(5.0)")
    assert "too small to repay" in str(kernel("%%uop\ntwice = small * 2", is_watched=True)["display_data"])
    click = "from nbtensor_widgets.live import open_cards\ndel twice\nopen_cards[-1].again.click()\nprint(twice)"
    found = kernel(click)
    assert found["stream"][0]["text"].strip() == "[0. 2. 4. 6. 8.]"
    assert "1 kernel" in found["update_display_data"][-1]["data"]["text/plain"]
