"""What a page holds, and what it says that it cannot."""

import base64
import gzip
import json
from pathlib import Path

import pytest
from nbconvert import HTMLExporter

from tests.command.notebooks import PICTURE, code, export, notebook, page, shown, text, write

pytestmark = pytest.mark.usefixtures("in_empty_folder")

WIDGET = "application/vnd.jupyter.widget-view+json"
EMBEDDED = f"data:image/png;base64,{PICTURE}"


def exported(*cells, **metadata):
    write("work/in.ipynb", notebook(*cells, **metadata))
    assert export("work/in.ipynb -o out.html --no-execute") == 0
    return page()


def carried(soup):
    return json.loads(soup.select_one("#nbt-carried").text)


def model(name, module="@jupyter-widgets/controls", **state):
    return {"model_name": name, "model_module": module, "model_module_version": "2.0.0", "state": state}


def with_widget(name, **models):
    states = {"application/vnd.jupyter.widget-state+json": {"state": models}}
    return exported(code("", shown({WIDGET: {"model_id": name}, "text/plain": "Some(widget)"})), widgets=states)


def test_pictures_are_in_the_page_however_they_are_named(capfd):
    for name in ("work/my plot.png", "beside.png"):
        write(name, base64.b64decode(PICTURE))
    prose = '![](<my plot.png>) ![](attachment:a%20b) <img src="attachment:a b"> <b>bold</b> ![](../beside.png?1)'
    outputs = shown({"text/html": "<IMG src='my%20plot.png'>"}), shown({"text/markdown": "![](files/my%20plot.png)"})
    soup = exported(text(prose, attachments={"a b": {"image/png": PICTURE}}), code("", *outputs))
    assert [each["src"] for each in soup.select("[src]")] == [EMBEDDED] * 6
    assert soup.b.text == "bold"
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("cell", "loss"),
    [
        (text("![](gone.png)"), "gone.png, which is no file"),
        (text("![](attachment:gone)"), "attachment:gone, which its cell does not have"),
        (text('<img src="in.ipynb">'), "in.ipynb, which is no picture, sound or film"),
        (text("![](https://example.org/<b>.png)"), "https://example.org/%3Cb%3E.png, which needs the network"),
        (code("", shown({"text/html": '<script src="//example.org/&lt;i>"></script>'})), "//example.org/<i>, which"),
        (code("", shown({"application/x-mine": "", "text/plain": "<Mine object>"})), "type application/x-mine"),
        (code("", shown({WIDGET: {"model_id": "a"}, "text/plain": "IntSlider()"})), "state was not saved"),
    ],
)
def test_what_cannot_be_shown_is_marked_and_named(cell, loss, capfd):
    (mark,) = exported(cell).select(".nbt-lost")
    (line,) = capfd.readouterr().err.splitlines()
    assert loss in mark.text
    assert line.startswith("nbtensor: work/in.ipynb: not in the page: ") and loss in line


def test_a_picture_from_outside_the_folders_is_not_taken(monkeypatch):
    write("private.png", base64.b64decode(PICTURE))
    write("work/in.ipynb", notebook(text(f"![](../private.png) ![]({Path('private.png').absolute()})")))
    monkeypatch.chdir("work")
    assert export("in.ipynb -o out.html --no-execute") == 0
    assert PICTURE not in Path("out.html").read_text()
    assert ["outside" in mark.text for mark in page().select(".nbt-lost")] == [True, True]


def test_a_page_with_nothing_to_draw_has_no_script_and_is_no_larger_than_nbconverts(capfd):
    outputs = [
        shown({"text/html": "<td>$5</td><td>$6</td><pre>$x$</pre><p class='mathjax_ignore'>$y$</p><!-- $z$ -->"}),
        shown({"application/json": {"größe": [1, None]}, "text/plain": "<JSON object>"}),
        shown({"application/vnd.google.colaboratory.intrinsic+json": {}, "text/plain": "'$a$'"}),
        shown({WIDGET: {"model_id": "an explorer's bar"}, "text/plain": ""}),
        shown({"image/gif": "R0lG", "text/plain": "<Image object>"}),
    ]
    soup = exported(text(r"From \$5 to \\$6, or `$HOME` and `$PATH`"), code("cost = '$1 and $2'", *outputs))
    assert soup.main.p.text == "From $5 to $6, or $HOME and $PATH"
    assert json.loads(soup.select_one(".jp-RenderedHTML code").text) == {"größe": [1, None]}
    assert soup.img["src"] == "data:image/gif;base64,R0lG"
    assert not soup.select("script, .nbt-lost")
    assert capfd.readouterr().err == ""
    assert Path("out.html").stat().st_size < len(HTMLExporter().from_filename("work/in.ipynb")[0])


def test_a_page_carries_only_the_library_that_it_needs():
    def holds(cell):
        scripts = gzip.decompress(base64.b64decode(carried(exported(cell))["scripts"]))
        return [sign in scripts for sign in (b"MissingCloseBrace", b"sequenceDiagram", b"noUi-handle")]

    assert holds(code("", shown({"text/latex": "$x$"}))) == [True, False, False]
    assert holds(code("", shown({"text/vnd.mermaid": "graph LR"}))) == [False, True, False]


def test_of_the_widgets_only_what_was_shown_is_in_the_page():
    soup = with_widget(
        "box",
        box=model("VBoxModel", children=["IPY_MODEL_label", "IPY_MODEL_password", "IPY_MODEL_upload", "IPY_MODEL_box"]),
        label=model("LabelModel", value="</script><i>"),
        password=model("PasswordModel", value="secret"),
        upload=model("FileUploadModel", value=[{"name": "secret.csv"}]) | {"buffers": [{"data": "secret"}]},
        unshown=model("TextModel", value="secret"),
    )
    widgets = carried(soup)["widgets"]["state"]
    assert list(widgets) == ["box", "label", "password", "upload"]
    assert widgets["label"]["state"]["value"] == "</script><i>"
    assert "secret" not in json.dumps(widgets)


def test_a_widget_whose_extension_is_absent_is_named(capfd):
    soup = with_widget("box", box=model("VBoxModel", children=["IPY_MODEL_map"]), map=model("MapModel", "my-maps"))
    assert "a widget of my-maps" in soup.select_one(".nbt-lost").text
    assert "a widget of my-maps" in capfd.readouterr().err
    assert not soup.select("script")
