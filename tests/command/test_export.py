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

from tests.command.notebooks import PICTURE, code, export, notebook, page, printed, text, write

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def complaint(capfd):
    (line,) = capfd.readouterr().err.splitlines()
    return line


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


def test_the_index_keeps_the_pages_of_earlier_exports_and_no_others():
    for name in "abcd":
        write(f"{name}.ipynb", notebook(text(f"# Page {name}\n\nOn to [b](b.ipynb)."), code("1")))
    write("site/mine.html", "<h1>Not a notebook</h1>")

    def listed(line):
        assert export(f"{line} --no-execute") == 0
        return [(link.text, link.find_next("p").text) for link in page("site/index.html").select("a")]

    three = [(f"Page {name}", "On to b.") for name in "cba"]
    assert listed("c.ipynb b.ipynb a.ipynb -o site") == three
    assert listed("a.ipynb c.ipynb -o site") == three
    assert page("site/a.html").select_one("p a")["href"] == "b.html"
    Path("site/c.html").unlink()
    assert [title for title, _ in listed("d.ipynb -o site/d.html")] == ["Page b", "Page a", "Page d"]


def test_cells_that_write_to_output_widgets_all_finish():
    cells = [code(f"with Output():\n    display({number}); print('more')") for number in range(40)]
    Path("a.ipynb").write_text(notebook(code("from ipywidgets import Output"), *cells))
    command = [Path(sys.executable).with_name("nbtensor"), "export", "a.ipynb", "-o", "b.ipynb", "--to", "ipynb"]
    subprocess.run(command, check=True, timeout=120)
    assert [cell.execution_count for cell in nbformat.read("b.ipynb", 4).cells] == [*range(1, 42)]
