import base64
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup

from nbtensor_magics.command import main

PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
WIDGET = "application/vnd.jupyter.widget-view+json"


def code(source, *outputs, **more):
    return {"cell_type": "code", "source": source, "metadata": {}, "execution_count": 1, "outputs": [*outputs], **more}


def text(source, **more):
    return {"cell_type": "markdown", "source": source, "metadata": {}, **more}


def printed(words):
    return {"output_type": "stream", "name": "stdout", "text": words}


def shown(data):
    return {"output_type": "display_data", "data": data, "metadata": {}}


def notebook(*cells, minor=4, **metadata):
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": minor}, indent=1)


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def page(name="out.html"):
    return BeautifulSoup(Path(name).read_bytes(), "html.parser")


def export(line):
    return main(["export", *line.split()])


def complaint(capfd):
    (line,) = capfd.readouterr().err.splitlines()
    return line


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / ".jupyter"))


GREETING = [text("# Größe"), code("x = 1\nprint('naïve')", printed("naïve\n"))]
OLD_CELLS = [
    {"cell_type": "heading", "level": 1, "source": ["Größe"], "metadata": {}},
    {
        "cell_type": "code",
        "language": "python",
        "input": ["x = 1\n", "print('naïve')"],
        "prompt_number": 1,
        "outputs": [{"output_type": "stream", "stream": "stdout", "text": ["naïve\n"]}],
    },
]
SAVED = {
    "by Notepad": notebook(*GREETING).replace("\n", "\r\n").replace("\\n", "\\r\\n").encode("utf-8-sig"),
    "by PowerShell": notebook(*GREETING).encode("utf-16"),
    "by Colab": notebook(
        GREETING[0] | {"metadata": {"id": "a"}},
        code(GREETING[1]["source"], printed("naïve\n") | {"metadata": {"tags": []}}, id="b"),
        minor=0,
        colab={"provenance": []},
        widgets={"application/vnd.jupyter.widget-state+json": {"0a": {"state": {}}}},
    ),
    "by VS Code": notebook(
        GREETING[0] | {"id": "same"},
        GREETING[1] | {"id": "same"},
        minor=5,
        kernelspec={"display_name": ".venv"},
        language_info={"name": "python"},
    ),
    "by IPython 2": json.dumps({"nbformat": 3, "metadata": {"name": ""}, "worksheets": [{"cells": OLD_CELLS}]}),
    "by a script": json.dumps({"cells": [*GREETING, {"cell_type": "code", "source": ""}]}),
    "by a later Jupyter": notebook(*GREETING, minor=99),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_notebook_reads_alike_however_it_was_saved(how, capfd):
    write("in.ipynb", SAVED[how])
    assert export("in.ipynb -o out.html --no-execute") == 0
    exported = page()
    assert exported.title.text == "Größe"
    assert exported.select_one(".highlight").text.strip() == "x = 1\nprint('naïve')"
    assert exported.select_one(".jp-RenderedText").text.strip() == "naïve"
    assert export("in.ipynb -o out.ipynb --to ipynb --no-execute") == 0
    assert nbformat.read("out.ipynb", 4).cells[1].source == "x = 1\nprint('naïve')"
    assert capfd.readouterr().err == ""


def test_a_notebook_runs_in_its_folder_though_its_kernel_is_not_installed(capfd):
    cells = [
        code("%load_ext nbtensor\nimport numpy as np\nx = np.loadtxt('data.txt')"),
        code("#@title Squares\r\n%%uop\r\n(x * x).sum()\r\n", printed("stale")),
        code("1 / 0", metadata={"tags": ["raises-exception"]}),
    ]
    write("work/in.ipynb", stored := notebook(*cells, kernelspec={"name": "conda-env-lab", "display_name": "lab"}))
    write("work/data.txt", "3\n4\n")
    assert export("work/in.ipynb -o new/out.ipynb --to ipynb") == 0
    assert capfd.readouterr() == ("Running work/in.ipynb\nWrote new/out.ipynb\n", "")
    ran = nbformat.read("new/out.ipynb", 4)
    explorer, result = ran.cells[1].outputs
    assert result.data["text/plain"] == "np.float64(25.0)"
    tabs = BeautifulSoup(explorer.data["text/html"], "html.parser").select(".nbt-tab")
    assert " ".join(tab.text for tab in tabs) == "Source Graph Schedule Kernels Rewrites Compare Benchmark Check"
    assert ran.cells[2].outputs[0].ename == "ZeroDivisionError"
    assert Path("work/in.ipynb").read_text() == stored


def test_an_installed_kernel_is_used():
    launch = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    Path(".jupyter/kernels").mkdir(parents=True)
    write(".jupyter/kernels/mine/kernel.json", json.dumps({"argv": launch, "env": {"WHOSE": "my own kernel"}}))
    write("in.ipynb", notebook(code("%env WHOSE"), kernelspec={"name": "mine", "display_name": "Mine"}))
    assert export("in.ipynb -o out.html") == 0
    assert "my own kernel" in page().text


@pytest.mark.parametrize(
    ("source", "cause"),
    [("raise ValueError('no\\ngood')", "ValueError: no good"), ("import os; os._exit(3)", "the kernel died")],
)
def test_a_failing_cell_is_named_and_leaves_the_earlier_page(source, cause, capfd):
    write("in.ipynb", notebook(text("Hello"), code("pass"), code(source)))
    write("out.html", "earlier")
    assert export("in.ipynb -o out.html") == 1
    assert complaint(capfd) == f"nbtensor: in.ipynb: code cell 2 (`{source}`) failed: {cause}"
    assert Path("out.html").read_text() == "earlier"


def test_an_interrupt_ends_the_kernel_and_writes_nothing():
    write("in.ipynb", notebook(code("import os, time\nos.symlink(str(os.getpid()), 'kernel')\ntime.sleep(600)")))
    command = [Path(sys.executable).with_name("nbtensor"), "export", "in.ipynb", "-o", "out.html"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not Path("kernel").is_symlink() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("nbtensor: interrupted\n", 130)
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("kernel").readlink().name), 0)
    assert not Path("out.html").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        ("import numpy as np", "not JSON"),
        (base64.b64decode(PICTURE), "not JSON"),
        (notebook(*GREETING)[:-30], "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[1, 2]", "no cells"),
        ('{"name": "package"}', "no cells"),
        ('{"cells": 3}', "damaged"),
        (notebook(code(7)), "damaged"),
        (notebook(code("", {"output_type": "stream"})), "damaged"),
        ('{"cells": [], "nbformat": 9}', "version 9"),
        (notebook(code("1"), kernelspec={"name": "ir", "display_name": "R", "language": "R"}), "is in R"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_run_is_refused_in_one_line(content, cause, capfd):
    write("in.ipynb", content)
    assert export("in.ipynb -o out.html") == 1
    assert cause in complaint(capfd)
    assert [path.name for path in Path().glob("[!.]*")] == ["in.ipynb"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.ipynb -o out.html", "missing.ipynb: No such file"),
        ("empty -o out", "no notebook in it"),
        ("a.ipynb -o a.ipynb --to ipynb", "would be overwritten"),
        ("a.ipynb b.ipynb -o . --to ipynb", "would be overwritten"),
        ("-o a.ipynb b.ipynb", "Add --to ipynb"),
        ("a.ipynb b.ipynb -o a.ipynb", "not a folder"),
        ("a.ipynb -o pipe", "not a plain file"),
    ],
)
def test_a_slip_in_the_paths_damages_nothing(line, cause, capfd):
    write("a.ipynb", stored := notebook(*GREETING))
    write("b.ipynb", stored)
    Path("empty").mkdir()
    os.mkfifo("pipe")
    assert export(line) == 1
    assert cause in complaint(capfd)
    assert Path("a.ipynb").read_text() == Path("b.ipynb").read_text() == stored


def test_several_notebooks_get_a_page_each_an_index_and_links_that_lead_to_pages():
    write("one/index.ipynb", notebook(text("# `<b>` & co\n\nSee [it](../two/a%20b.ipynb#End), [not](gone.ipynb).")))
    write("one/a b.ipynb", notebook(text("# First")))
    write("two/a b.ipynb", notebook(code("")))
    assert export("one two -o site --no-execute") == 0
    links = {link["href"]: link.text for link in page("site/index.html").select("a")}
    assert links == {"a%20b.html": "First", "index-2.html": "<b> & co", "a%20b-2.html": "a b"}
    assert [link["href"] for link in page("site/index-2.html").select("p a")] == ["a%20b-2.html#End"]
    assert len(list(Path("site").iterdir())) == 4


def test_a_notebook_that_fails_does_not_stop_the_others(capfd):
    write("a.ipynb", notebook(code("1"), language_info={"name": "julia"}))
    write("b.ipynb", notebook(code("6 * 7")))
    assert export("a.ipynb b.ipynb -o site") == 1
    assert "a.ipynb is in julia" in complaint(capfd)
    assert "42" in page("site/b.html").main.text
    assert [link["href"] for link in page("site/index.html").select("a")] == ["b.html"]


def test_pictures_and_formulas_are_in_the_page():
    write("my plot.png", base64.b64decode(PICTURE))
    prose = r"![](<my plot.png>) ![](attachment:a) ![](attachment:lost) <b>bold</b> $\alpha < \text{<i>}$ $x^$"
    cells = text(prose, attachments={"a": {"image/png": PICTURE}}), code("", shown({"text/latex": r"$$\frac12$$"}))
    write("in.ipynb", notebook(*cells))
    assert export("in.ipynb -o out.html --no-execute") == 0
    exported = page()
    assert [each["src"] for each in exported.select("[src]")] == [f"data:image/png;base64,{PICTURE}"] * 2 + ["data:,"]
    assert [each.text for each in exported.select("math")] == ["\N{GREEK SMALL LETTER ALPHA}<<i>", "12"]
    assert exported.b.text == "bold"
    assert "$x^$" in exported.text
    assert not exported.select("script, i")


def test_a_widget_leaves_what_it_showed_and_no_dead_control():
    states = {
        "box": {"state": {"children": ["IPY_MODEL_slider", "IPY_MODEL_plot"]}},
        "plot": {"state": {"outputs": [shown({"image/png": PICTURE})]}},
    }
    cell = code("", shown({WIDGET: {"model_id": "box"}, "text/plain": "interactive(children=(IntSlider(), Output()))"}))
    write("in.ipynb", notebook(cell, widgets={"application/vnd.jupyter.widget-state+json": {"state": states}}))
    assert export("in.ipynb -o out.html --no-execute") == 0
    exported = page()
    assert exported.img["src"].endswith(PICTURE)
    assert not exported.select("script")
    assert "IntSlider" not in exported.text
