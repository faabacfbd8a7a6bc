import re
import runpy
import sys

import numpy as np
import pytest

import nbtensor
from nbtensor.backends import find
from nbtensor.codegen.steps import TRANSFORMS
from nbtensor_widgets.detail import BRIEF
from nbtensor_widgets.tabs.graph import drawings
from tests import notebook
from tests.widgets.viewing import ROWS, SOFTMAX, parsed, saved, shown, tabs

HOSTILE = "<script>alert(1)</script><img src=x>&amp;$x$"


def view(cell, setup=ROWS, flags=""):
    return tabs(shown(f"%%uop {flags}\n{cell}", setup)["text/html"])


def test_the_verdict_claims_nothing_that_was_not_measured():
    output = shown(f"%%uop\n{SOFTMAX}\ns = np.unwrap(p)")
    verdict, fallback = output["text/plain"].split("\n")
    assert re.fullmatch(r"cpu · 1 kernel · [\d.]+ (µ|m)?s( \(.* compiling\))? · 1 fallback", verdict)
    assert fallback.startswith("  line 4: ")
    assert "NumPy" not in parsed(output["text/html"]).select_one(".nbt-verdict").text


def test_without_the_libraries_of_graphviz_only_the_graph_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    panels = view("y = x * 2")
    assert "libglib" in panels["Graph"].text
    assert "map_1" in panels["Kernels"].text


def test_source_marks_each_line_with_its_kernel_or_its_fallback():
    source = view("y = x * 2\ns = np.unwrap(y)\nt = s.sum(axis=0)")["Source"]
    chips = [[chip.text for chip in line.select(".nbt-chip")] for line in source.select(".nbt-line")]
    assert chips == [[], ["map_1"], ["NumPy"], ["reduce_2"]]
    assert nbtensor.last_run().fallbacks[0].reason.replace("`", "") in source.text


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        (SOFTMAX, ["del e after line 3 would save storing 9.6 kB."]),
        (f"{SOFTMAX}\ndel e", []),
        (f"{SOFTMAX}\nprint(e[0, 0])", []),
        (f"{SOFTMAX}\nprint()", ["del e after line 3 would save storing 9.6 kB."]),
    ],
)
def test_del_is_advised_only_where_it_is_safe_and_saves_a_store(cell, advice):
    assert [remark.text for remark in view(cell)["Source"].select(".nbt-remark")] == advice


def test_the_graph_has_names_shapes_and_numbers_grouped_by_kernel():
    graph = view("h = x * 0.25\ny = np.cumsum(h @ x.T, axis=1)\ndel h")["Graph"]
    labels = [" ".join(node.select_one("text").text.split()) for node in graph.select(".nbt-node")]
    assert {"x BUFFER float64[1200]", "DEFINE_VAR 0.25", "h MUL float64[40, 30]", "y STORE float64[40, 40]"} <= {
        *labels
    }
    assert [group.text for group in graph.select(".nbt-group")] == [each.name for each in nbtensor.last_run().kernels]


def test_the_schedule_shows_transfers_transforms_and_reasons():
    schedule = view("y = x * 2", flags="--device opencl:as-gpu")["Schedule"]
    lanes = [[bar["title"].split(",")[0] for bar in lane.select("div")] for lane in schedule.select(".nbt-lane")]
    assert lanes == [["map_1"], ["upload x", "download y"]]
    assert "Transfers moved 19.2 kB" in schedule.text
    assert "moves 19.2 kB" in schedule.text
    assert "Why it ends here: it is a result" in schedule.text
    assert all(f"{name} " in schedule.select_one("details").text for name in TRANSFORMS)


def test_several_devices_each_get_a_lane():
    schedule = view("y = x * 2", flags="--device cpu,opencl:as-gpu")["Schedule"]
    lanes = [lane.find_previous_sibling("span").text for lane in schedule.select(".nbt-lane")]
    assert {"cpu", "opencl:0:as-gpu", "opencl:0:as-gpu transfers"} <= set(lanes)
    assert [re.search(r"on (\S+)", card.get_text(" "))[1] for card in schedule.select(".nbt-card")] == [
        "cpu",
        "opencl:0:as-gpu",
    ]


def test_a_line_does_not_belong_to_a_kernel_just_because_both_read_one_array():
    view("a = x * 2\nb = np.cumsum(x, axis=0)")
    assert sorted(kernel.lines for kernel in nbtensor.last_run().kernels) == [(2,), (3,)]


def test_the_default_view_holds_the_code_that_ran(device):
    listings = [code.text for code in view("y = x * 2 + 1", flags=f"--device {device}")["Kernels"].select("pre")]
    (kernel,) = nbtensor.last_run().kernels
    assert listings == [kernel.render("loops"), kernel.source]


@pytest.mark.parametrize(
    ("form", "root", "division"),
    [("Loops", "sqrt(", " / "), ("LLVM IR", "sqrt", "fdiv"), ("Assembly", "sqrt", "div"), ("OpenCL C", "sqrt(", " / ")],
)
def test_code_is_linked_to_the_line_that_it_came_from(form, root, division, tmp_path):
    notebook.run("%%uop --quiet\nr = np.sqrt(x)\nq = 3 / r\ndel r", ROWS)
    code = tabs(saved(nbtensor.last_run(), tmp_path))["Kernels"].select_one(f'pre[aria-label="{form}"]')
    second, third = ("".join(span.text for span in code.select(f".L{line}")) for line in (2, 3))
    assert (root in second, division in second, root in third, division in third) == (True, False, False, True)


def test_the_stepper_shows_a_rule_with_its_docstring_and_both_sides(tmp_path):
    notebook.run(f"%%uop --quiet --schedule 'lanes j 2'\n{SOFTMAX}", ROWS)
    steps = tabs(saved(nbtensor.last_run(), tmp_path))["Rewrites"].select(".nbt-stepper section")
    by_name = {step.strong.text: step for step in steps}
    assert by_name["lanes j 2"].p.text == TRANSFORMS["lanes"].__doc__.replace("`", "")
    before, after = by_name["exp_by_polynomial"].select("pre")
    assert before.select_one(".removed").text.startswith("MATH exp")
    assert "MATH exp" not in after.text


def test_a_comparison_marks_what_differs_and_explains_a_variant_that_cannot_run():
    compare = view("y = x * 2", flags="--compare 'cpu none' 'cpu lanes i 4' 'cpu lanes q 4'")["Compare"]
    plain, vectorised = compare.select('pre[aria-label="Loops"]')
    assert "range(length)" in plain.select_one(".removed").text
    assert "lanes(4)" in vectorised.select_one(".added").text
    assert "there is no loop 'q'" in compare.select("tr")[-1].text


@pytest.mark.parametrize(
    "cell",
    [
        "y = x\n" + "".join(f"y = y * {n} + x  # {'1, ' * 200}\n" for n in range(150)),
        "".join(f"y{n} = x[:{n + 2}].sum(axis=0)\n" for n in range(10)),
        "".join(f"y = np.unwrap(x + {n})\n" for n in range(200)),
    ],
    ids=["long", "many kernels", "many fallbacks"],
)
def test_the_default_view_of_a_large_cell_stays_small(cell):
    html = shown(f"%%uop\n{cell}")["text/html"]
    assert len(html.encode()) < 200_000
    assert 0 < len(parsed(html).select(".nbt-node")) <= 60


def test_users_text_stays_text(tmp_path, monkeypatch):
    monkeypatch.setattr(find("cpu"), "name", f"cpu{HOSTILE}")
    cell = f"%%uop --check\nd = {{{HOSTILE!r}: x}}  # {HOSTILE}\nλ = d[{HOSTILE!r}] * 2"
    for html in (shown(cell)["text/html"], saved(nbtensor.last_run(), tmp_path), shown("%uop_device")["text/html"]):
        assert not parsed(html).select("script, img")
        assert HOSTILE in parsed(html).text


def test_a_run_displays_as_the_explorer_even_from_jit():
    cell = "import nbtensor\n@nbtensor.jit\ndef double(a):\n    return a * 2\ndouble(x)\nnbtensor.last_run()"
    found = tabs(shown(cell)["text/html"])
    assert list(found) == ["Source", "Graph", "Schedule", "Kernels", "Rewrites"]
    assert "return a * 2" in found["Source"].text


def test_a_terminal_gets_text(monkeypatch):
    monkeypatch.setattr(notebook.shell().display_formatter, "active_types", ["text/plain"])
    assert list(shown("%uop y = x * 2")) == ["text/plain"]
    assert shown("%uop_device")["text/plain"].startswith("* cpu - CPU")


SCRIPT = """import numpy as np, nbtensor, os
DB_PASSWORD = "hunter2"
def unused():
    return "hunter2"
@nbtensor.jit(strict=True)
def double(a):
    os.path.basename("HOME/data.npy")
    return a * 2
key = "hunter2"; halve = nbtensor.jit(lambda a: a / 2, strict=True); other = "hunter2"
"""


@pytest.mark.parametrize(("function", "code"), [("double", '"~/data.npy"'), ("halve", "lambda a: a / 2")])
def test_a_saved_page_holds_the_code_that_ran_and_no_other_line_or_home_path(function, code, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "script.py").write_text(SCRIPT.replace("HOME", str(tmp_path)))
    runpy.run_path(str(tmp_path / "script.py"))[function](np.ones(10))
    html = saved(nbtensor.last_run(), tmp_path)
    assert code in tabs(html)["Source"].text
    assert "hunter2" not in html and str(tmp_path) not in html


def test_shards_are_not_joined_by_a_number_that_each_uses():
    view("y = x * 2 + 1", flags="--device cpu,opencl")
    (drawing,) = drawings(nbtensor.last_run(), BRIEF)
    assert [kernel for node, kernel in zip(drawing.nodes, drawing.kernels, strict=True) if node.kind == "scalar"] == [
        None,
        None,
    ]


def test_a_native_loop_is_in_every_tab_with_the_lines_of_its_own_functions(tmp_path):
    setup = "import os; a = np.ones(300, np.int64)\nSECRET = 'hunter2'\ndef twice(v):\n    return v * 2.5"
    cell = """%%uop --quiet --check --bench
t = 0.0
for i in range(300):
    h = twice(a[i % 300])
    t += h
    if i == 200:
        os.getpid()"""
    notebook.run(cell, setup)
    found = tabs(html := saved(nbtensor.last_run(), tmp_path))
    assert list(found) == ["Source", "Graph", "Schedule", "Kernels", "Rewrites", "Compare", "Benchmark", "Check"]
    assert [line.small.text for line in found["Source"].select('[title="h: float64"]')] == ["4"]
    assert "return v * 2.5" in found["Graph"].text and "hunter2" not in html
    for words in (
        "In line 7, Python took over 1 time",
        "Line 4 checks that a[i % 300] exists",
        "line 3 has no vectors",
    ):
        assert words in found["Schedule"].text
    (link,) = (line["class"][1] for line in found["Kernels"].select(".nbt-line") if "return v" in line.text)
    assert "mul" in "".join(span.text for span in found["Kernels"].select(f'[aria-label="Assembly"] .{link}'))
    assert "measured on" in found["Compare"].text
    assert {"t", "h"} <= {name.text for name in found["Check"].select("code")}
