"""The explorer in a real JupyterLab. The tests share one page, as starting it costs more than all the rest."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.widgets.viewing import open_tab, panel, press
from tools import jupyterlab

PRELUDE = """%load_ext nbtensor
import numpy as np, nbtensor
x = np.random.default_rng(0).random((300, 200))
x0 = x.copy()"""
SOFTMAX = "e = np.exp(x)\np = e / e.sum(axis=1, keepdims=True)"
TABS = ["Source", "Graph", "Schedule", "Kernels", "Rewrites", "Compare", "Benchmark", "Check"]


@pytest.fixture(scope="module")
def notebook(browser, lab):
    folder, address = lab
    expect.set_options(timeout=1000 * jupyterlab.PATIENCE_SECONDS)
    jupyterlab.write_notebook(folder / "sitting.ipynb", [PRELUDE])
    with browser.new_page(viewport={"width": 1300, "height": 2400}) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        opened = jupyterlab.Notebook(page, address, "sitting.ipynb")
        opened.run(0)
        yield opened
        assert [url for url in requests if not re.match(r"(blob:)?http://127\.0\.0\.1:|data:", url)] == []


def live(cell):
    return cell.locator(".nbt-live")


def output(cell):
    return cell.locator(".jp-OutputArea")


def test_a_view_outlives_the_page_and_then_the_kernel(notebook, lab):
    """It comes first: on a busy machine, JupyterLab gives up on widgets that take two seconds to restore."""
    cell, picker = notebook.enter(f"%%uop\n{SOFTMAX}"), notebook.enter("%uop_device")
    expect(cell.locator(".nbt-controls")).to_be_visible()
    notebook.reopen()
    press(cell, "Check")
    expect(cell.locator(".nbt-verdict:visible")).to_contain_text(re.compile("(agrees with|equal to) NumPy"))
    for name in ("opencl:0", "cpu"):
        press(picker, name)
        expect(picker.locator(".nbt-device-finding:visible")).to_have_text(name)

    notebook.restart_kernel()
    notebook.reopen()
    open_tab(cell, "Graph")
    expect(panel(cell).locator("svg")).to_be_visible()
    expect(cell.locator(".jp-OutputArea-child:visible")).to_have_count(1)

    strangers = json.loads((lab[0] / "sitting.ipynb").read_text())
    strangers["cells"] = [strangers["cells"][-2] | {"source": "# This change voids the signature."}]
    (lab[0] / "strangers.ipynb").write_text(json.dumps(strangers))
    notebook.reopen("strangers.ipynb")
    untrusted = notebook.cell(0)
    expect(untrusted.locator("summary:visible")).to_have_text(re.compile("^cpu · 1 kernel"))
    untrusted.locator("summary:visible").click()
    expect(untrusted.locator("summary:visible").last).to_have_text("reduce_1")
    expect(untrusted.get_by_text("Rewrites", exact=True)).to_be_hidden()
    notebook.reopen("sitting.ipynb")
    notebook.run(0)


def test_a_sitting_with_every_tab_and_button(notebook):
    cell = live(notebook.enter(f"%%uop\n{SOFTMAX}"))
    every_tab_opens(cell)
    lines_and_code_are_linked(cell)
    the_stepper_is_built_on_demand(cell)
    a_schedule_is_edited(cell)
    the_cell_is_checked_and_benchmarked(cell)
    after = notebook.enter("print(nbtensor.last_run().benchmark.speedup > 0, (x == x0).all())")
    expect(output(after)).to_have_text("True True")


def test_check_says_when_its_inputs_have_changed_or_gone(notebook):
    notebook.enter("h = np.ones(200_000); h[5] = np.nan")
    cell = live(notebook.enter("%%uop --fastmath --check\nmissing = np.isnan(h)"))
    notebook.enter("h[5] = 1")
    press(cell, "Check")
    expect(cell.get_by_role("status")).to_contain_text("The inputs have changed since the cell ran: h.")
    expect(cell.locator(".nbt-verdict")).to_contain_text("DIFFERS")
    notebook.enter("del h")
    press(cell, "Check")
    expect(cell.get_by_role("status")).to_contain_text("h is gone")


def test_switching_the_device_keeps_the_open_tab_and_the_schedule(notebook):
    cell = live(notebook.enter('%%uop --schedule "unroll i 2"\ny = x * 2'))
    open_tab(cell, "Schedule")
    for name in ("opencl", "cpu"):
        cell.locator(".nbt-controls select").select_option(name)
        expect(cell.locator(".nbt-device-finding")).to_contain_text(name)
        expect(panel(cell).locator(".nbt-steps code")).to_have_text(["unroll i 2"])
    expect(cell.get_by_role("status")).to_have_count(0)


def test_the_picker_sets_the_default_and_follows_it(notebook):
    picker = live(notebook.enter("%uop_device"))
    default = picker.locator(".nbt-device-finding")
    press(picker, "opencl:0")
    expect(picker.locator(".nbt-chosen")).to_contain_text(["opencl:0"])
    expect(live(notebook.enter("%uop x + 1;")).locator(".nbt-device-finding")).to_have_text("opencl:0")
    picker.get_by_role("checkbox").check()
    press(picker, "cpu")
    expect(default).to_have_text("opencl:0,cpu")
    picker.get_by_role("checkbox").uncheck()
    expect(default).to_have_text("opencl:0")
    notebook.enter("%uop_device cpu")
    expect(default).to_have_text("cpu")
    expect(picker.locator(".mod-primary")).to_have_text("cpu")


def test_tuning_ends_at_an_interrupt_or_at_stop(notebook):
    whole = notebook.enter("%%uop --tune=600\ny = x * 3", wait=False)
    expect(output(whole)).to_contain_text("tried")
    notebook.command("notebook:interrupt-kernel")
    error = whole.locator("[data-mime-type='application/vnd.jupyter.stderr']")
    expect(error).to_have_text("KeyboardInterrupt: Measuring was stopped. The cell itself had finished.")
    cell = live(whole)
    notebook.enter("%uop y = x * 3")  # by its view, the kernel has been idle
    for stop in (lambda: notebook.command("notebook:interrupt-kernel"), lambda: press(cell, "Stop")):
        press(cell, "Tune")
        expect(cell.locator(".nbt-controls .widget-label:visible")).to_contain_text(re.compile("compiling|tried"))
        stop()
        expect(cell.get_by_role("button", name="Tune")).to_be_enabled()
        expect(cell.get_by_role("status")).to_have_text("Stopped.")


def test_each_kernel_names_its_results_and_each_line_its_kernel(notebook):
    cell = live(notebook.enter("%%uop\ns = x.sum(axis=1)\nz = x / s[:, None]\nc = np.cumsum(z, axis=0)"))
    open_tab(cell, "Schedule")
    stores = panel(cell).locator(".nbt-card").first.locator("p code")
    assert sorted(stores.all_inner_texts()) == ["s", "z"]
    open_tab(cell, "Kernels")
    (line := panel(cell).locator(".nbt-line", has_text="cumsum")).hover()
    expect(panel(cell).locator(".nbt-pill").last).to_have_css("--lit", "1")
    expect(line.locator(".nbt-chip:visible")).to_have_text(panel(cell).locator(".nbt-pill").last.inner_text())


def test_a_cell_that_compiles_nothing_says_why(notebook):
    timed = notebook.enter("%%uop\n%%time\ny = x * 2")
    expect(live(timed).get_by_role("status")).to_contain_text("Put %%time above %%uop")
    notebook.enter("import pandas; df = pandas.DataFrame({'a': x[0]})")
    refused = output(notebook.enter("%%uop --strict\ndf.a.rolling(5).mean()"))
    expect(refused).to_contain_text("FallbackError: nothing was compiled")
    expect(refused).not_to_contain_text("contextlib")


def test_the_report_lists_the_cells_that_auto_captured_and_opens_their_explorers(notebook):
    notebook.enter("%uop_auto on\nimport time; big = np.ones(2_000_000)")
    slow = notebook.enter("wave = np.sin(big) * np.cos(big)\ntime.sleep(0.5)\nprint(wave.shape)")
    expect(output(slow)).to_have_text("(2000000,)")
    notebook.enter("doubled = list(range(9)); time.sleep(0.01); total = sum(doubled)")
    rows = notebook.enter("%uop_auto off\n%uop_report").locator(".nbt-entry")
    expect(rows.filter(has_text="doubled")).to_contain_text(re.compile("too little array work.*NumPy's method", re.S))
    row = rows.filter(has_text="wave = np.sin")
    expect(row.locator(".nbt-gain")).to_contain_text("plain NumPy")
    expect(row.locator(".nbt-why")).to_contain_text(re.compile(r"Line 2 takes \d+% of the time and did not compile"))
    row.locator("summary").first.click()
    expect(panel(row).locator(".nbt-time")).to_contain_text(["native", "library"])
    open_tab(row, "Graph")
    expect(panel(row).locator("svg")).to_be_visible()
    opened = live(notebook.enter(f"%uop_report {row.locator('.nbt-which').inner_text()}"))
    press(opened, "Check")
    expect(opened.locator(".nbt-verdict")).to_contain_text(re.compile("(agrees with|equal to) NumPy"))


def test_a_native_loop_shows_its_types_exits_and_assembly(notebook):
    loop = "t = 0.0\nfor i in range(90_000):\n    h = x[0, i % 200] * 2.5\n    t += h\n    if i == 80_000: os.getpid()"
    cell = live(notebook.enter(f"%%uop --compile\nimport os\n{loop}"))
    expect(cell.locator(".nbt-verdict")).to_contain_text("1 native loop")
    open_tab(cell, "Source")
    expect(panel(cell)).to_contain_text("Python took over 1 time")
    panel(cell).locator(".nbt-line", has_text="h = x").hover()
    expect(panel(cell).locator(".nbt-types:visible")).to_have_text("h: float64")
    open_tab(cell, "Schedule")
    expect(panel(cell)).to_contain_text("The loop in line 4 has no vectors")
    open_tab(cell, "Kernels")
    open_tab(cell, "Assembly")
    panel(cell).locator(".nbt-line", has_text="h = x").hover()
    expect(panel(cell).locator(".nbt-code:visible > .L5").first).to_have_css("--lit", "1")
    press(cell, "Check")
    expect(cell.locator(".nbt-verdict")).to_contain_text("equal to NumPy")


def test_check_compare_and_benchmark_measure_a_loop_and_change_no_variable(notebook):
    notebook.enter("totals, log = np.zeros(200), []")
    loop = "for i in range(30_000):\n    totals[i % 200] += x[0, i % 200]\nlog.append(totals.tolist())\nprint('ran')"
    cell = live(whole := notebook.enter(f"%%uop --compile\n{loop}"))
    press(cell, "Compare")
    expect(panel(cell)).to_contain_text(re.compile(r"measured on [\d,]+ passes"))
    press(cell, "Check")
    expect(panel(cell).locator("tr", has_text="totals").first).to_contain_text("equal")
    press(cell, "Benchmark")
    expect(cell.locator(".nbt-verdict")).to_contain_text(re.compile("plain NumPy.* on the compiled work alone"))
    expect(whole.locator("[data-mime-type='application/vnd.jupyter.stdout']")).to_have_text("ran")
    expect(output(notebook.enter("print(len(log), (log[0] == totals).all())"))).to_have_text("1 True")
    large = live(
        notebook.enter("%%uop --compile\nfor row in [[k] for k in range(70_000)][:]:\n    totals[0] += row[0]")
    )
    press(large, "Check")
    expect(large.get_by_role("status")).to_contain_text("too much data for the view to keep a copy. Run the cell with")


def test_in_colab_no_output_hides_another_and_a_button_needs_no_thread(notebook):
    notebook.enter("import sys; sys.modules['google.colab'] = sys")
    cell = notebook.enter(f"%%uop\n{SOFTMAX}")
    press(cell, "Check")
    expect(cell.locator(".nbt-verdict")).to_contain_text(re.compile("(agrees with|equal to) NumPy"))
    expect(cell.locator(".nbt-saved .nbt-verdict")).to_be_visible()
    expect(cell.locator(".nbt-editor")).to_be_visible()
    notebook.enter("del sys.modules['google.colab']")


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
    exponential, division = code.filter(has_text="exp(").first, code.filter(has_text="/ total").first
    lines.filter(has_text="np.exp").hover()
    expect(exponential).to_have_css("--lit", "1")
    expect(division).to_have_css("--lit", "0")
    division.hover(position={"x": 60, "y": 8})  # the middle of a long line is out of sight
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


def the_cell_is_checked_and_benchmarked(cell):
    press(cell, "Check")
    expect(cell.locator(".nbt-verdict")).to_contain_text(re.compile("(agrees with|equal to) NumPy"))
    press(cell, "Benchmark")
    expect(cell.locator(".nbt-verdict")).to_contain_text(re.compile("plain NumPy.* on the compiled work alone"))
    expect(panel(cell).locator("figure > strong").first).to_have_text("The whole cell")
    expect(panel(cell).locator("figure > svg")).to_have_count(4)
