"""One sitting at a real JupyterLab. It is a single test, because starting the page costs more than all the rest."""

import json
import re
from functools import partial

import pytest
from playwright.sync_api import expect

from tools import jupyterlab

CELLS = [
    "%load_ext nbtensor\nimport numpy as np, nbtensor\nx = np.random.default_rng(0).random((300, 200))\nx0 = x.copy()",
    "%%uop\ne = np.exp(x)\np = e / e.sum(axis=1, keepdims=True)",
    "%uop_device",
    "%uop x + 1;",
    "print(nbtensor.last_run().benchmark.speedup > 0, (x == x0).all())",
    "del x",
]
TABS = ["Source", "Graph", "Schedule", "Kernels", "Rewrites", "Compare", "Benchmark", "Check"]


@pytest.fixture
def open_notebook(browser, tmp_path):
    expect.set_options(timeout=1000 * jupyterlab.PATIENCE_SECONDS)
    jupyterlab.write_notebook(tmp_path / "sitting.ipynb", CELLS)
    with jupyterlab.server(tmp_path) as address, browser.new_page(viewport={"width": 1300, "height": 2400}) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        yield partial(jupyterlab.Notebook, page, address)
        assert [url for url in requests if not re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url)] == []


def test_a_sitting_from_the_first_cell_to_reopening(open_notebook, tmp_path):
    notebook = open_notebook("sitting.ipynb")
    notebook.run(0)
    cell = notebook.run(1)
    every_tab_opens(cell)
    lines_and_code_are_linked(cell)
    the_stepper_is_built_on_demand(cell)
    a_schedule_is_edited(cell)
    the_device_is_switched(cell)
    tuning_is_stopped(cell)
    the_cell_is_checked_and_benchmarked(cell)
    expect(notebook.run(4).locator(".jp-OutputArea")).to_have_text("True True")
    the_picker_sets_the_default(notebook)
    notebook.run(5)
    press(cell, "Check")
    expect(cell.get_by_role("status").first).to_contain_text("x is gone")

    notebook.command("docmanager:save")
    notebook.restart_kernel()
    the_view_is_kept(open_notebook("sitting.ipynb").cell(1))

    strangers = json.loads((tmp_path / "sitting.ipynb").read_text())
    strangers["cells"][0]["source"] = "# This change voids the signature."
    (tmp_path / "strangers.ipynb").write_text(json.dumps(strangers))
    untrusted = open_notebook("strangers.ipynb").cell(1)
    expect(untrusted.get_by_text("cpu · 1 kernel").first).to_be_visible()
    expect(untrusted.locator("summary:visible")).to_have_text("reduce_1")
    expect(untrusted.get_by_text("Rewrites", exact=True)).to_be_hidden()


def panel(cell):
    return cell.locator(".nbt-main > section:visible")


def open_tab(cell, name):
    cell.get_by_role("radio", name=name, exact=True).check()


def press(cell, title):
    cell.locator(".nbt-controls").get_by_role("button", name=title).click()


def every_tab_opens(cell):
    expect(cell.locator(".nbt-verdict")).to_contain_text("cpu 1 kernel")
    expect(panel(cell)).to_have_count(0)
    texts = ["del e", "REDUCE_AXIS", "lanes", "exp(", "Trace rewrites", "side by side", "against NumPy", "how far"]
    for name, text in zip(TABS, texts, strict=True):
        open_tab(cell, name)
        expect(panel(cell)).to_contain_text(text, use_inner_text=name != "Graph")


def lines_and_code_are_linked(cell):
    open_tab(cell, "Kernels")
    code, lines = panel(cell).locator(".nbt-code:visible > span"), panel(cell).locator(".nbt-line")
    exponential, division = code.filter(has_text="exp(").first, code.filter(has_text=" / ").first
    lines.filter(has_text="np.exp").hover()
    expect(exponential).to_have_css("--lit", "1")
    expect(division).to_have_css("--lit", "0")
    division.hover()
    expect(lines.filter(has_text="e.sum")).to_have_css("--lit", "1")
    expect(lines.filter(has_text="np.exp")).to_have_css("--lit", "0")


def the_stepper_is_built_on_demand(cell):
    press(cell, "Trace rewrites")
    expect(panel(cell).locator("header:visible")).to_contain_text("pass · step")
    open_tab(cell, "Kernels")
    open_tab(cell, "Assembly")
    expect(panel(cell)).to_contain_text("The machine code that ran.", use_inner_text=True)


def a_schedule_is_edited(cell):
    open_tab(cell, "Schedule")
    editor = cell.locator(".nbt-editor textarea")
    expect(editor).to_have_value(re.compile("^reduce_1: .*lanes"))
    editor.fill("lanes q 4")
    press(cell, "Run schedule")
    expect(cell.get_by_role("status")).to_contain_text("there is no loop 'q'")
    editor.fill("lanes j 4")
    press(cell, "Run schedule")
    expect(panel(cell).locator(".added:visible").first).to_be_visible()
    expect(panel(cell).locator("tr").last).to_contain_text(re.compile("cpu lanes j 4.*agree", re.DOTALL))


def the_device_is_switched(cell):
    for name in ("opencl:0", "cpu"):
        cell.locator(".nbt-controls select").select_option(name)
        expect(cell.locator(".nbt-device-finding")).to_have_text(name)
    expect(cell.get_by_role("status")).to_have_count(0)


def tuning_is_stopped(cell):
    press(cell, "Tune")
    expect(cell.locator(".nbt-controls")).to_contain_text("tried")
    press(cell, "Stop")
    expect(cell.get_by_role("status")).to_have_text("Stopped.")


def the_cell_is_checked_and_benchmarked(cell):
    press(cell, "Check")
    expect(cell.locator(".nbt-verdict")).to_contain_text(re.compile("(agrees with|equal to) NumPy"))
    press(cell, "Benchmark")
    expect(cell.locator(".nbt-verdict")).to_contain_text("than NumPy")
    expect(panel(cell).locator("figure > svg")).to_have_count(3)


def the_picker_sets_the_default(notebook):
    picker = notebook.run(2)
    press(picker, "opencl:0")
    expect(picker.locator(".nbt-chosen")).to_contain_text(["opencl:0"])
    expect(notebook.run(3).locator(".nbt-device-finding")).to_have_text("opencl:0")
    picker.get_by_role("checkbox").check()
    press(picker, "cpu")
    expect(picker.locator(".nbt-device-finding")).to_have_text("opencl:0,cpu")


def the_view_is_kept(cell):
    open_tab(cell, "Benchmark")
    expect(panel(cell).locator("figure > svg")).to_have_count(3)
    open_tab(cell, "Graph")
    expect(panel(cell).locator("svg")).to_be_visible()
    expect(cell.locator(".jp-OutputArea-child:visible")).to_have_count(1)
