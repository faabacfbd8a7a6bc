"""One notebook with all that JupyterLab draws by script. Its page must show the same, in two browsers, offline."""

import base64
import time
from contextlib import contextmanager

import pytest

from nbtensor_magics.command import main
from tests.command.notebooks import PICTURE, code, notebook, text
from tools import firefox, jupyterlab

FORMULAS = r"""
$\newcommand{\half}[1]{\frac{#1}{2}}$ and $\boldsymbol{\beta} < \mathbb{R}$, but `$not$` this.

$$\begin{aligned} a &= b \\ c &= d \end{aligned}$$

$$\begin{gathered} a = b \\ c + d = e \end{gathered}$$

\begin{eqnarray} a &=& b \\ c &=& d \end{eqnarray}

\begin{align} x_1 &= y_1 \\ x_2 &= y_2 \tag{7} \end{align}
"""
WIDGETS = r"""
picture = Image(value=open("pic.png", "rb").read(), width=33)
display(VBox([widgets.HTML("<b>bold words</b>"), Label("a label"), picture, Button(description="Go", icon="check")]))
display(slider := IntSlider(37, description=r"$\gamma$"), twin := IntText(37))
link = jslink((slider, "value"), (twin, "value"))
display(Tab([Label("first page"), Label("second page")], titles=["One", "Two"]))
with (outer := Output()):
    display(Markdown("**inside** $z^9$"), Label("nested"))
display(outer)
for _ in tqdm(range(3), bar_format="{n} of {total} {bar} done"): pass
for _ in tqdm(range(3), desc="gone", leave=False): pass
"""
CELLS = [
    text("# Step $\\frac{1}{2}$ and $10^3$\n\nAbout $\\pi$."),
    text(FORMULAS),
    text(
        'Later, $\\half{q}$.\n\n<img src="attachment:b.png" width="120">', attachments={"b.png": {"image/png": PICTURE}}
    ),
    text("```mermaid\ngraph LR\n  Record --> Fuse\n```"),
    code(
        "import ipywidgets as widgets, pandas\nfrom ipywidgets import *\nfrom tqdm.auto import tqdm\n"
        "from IPython import display as shown\nfrom IPython.display import HTML, JSON, Markdown, Math"
    ),
    code(r"""pandas.DataFrame({r"$\alpha$": [1]})"""),
    code(r"""display(Math(r"\sqrt{w}"), HTML('<img src="pic.png" width="21">'), JSON({"answer": 42}))"""),
    code(WIDGETS),
    code("""interact(lambda k=4: display(shown.Image("pic.png", width=10 + k)));"""),
]
FACTS = """async () => {
  await document.fonts.ready;
  const all = (selector) => [...document.querySelectorAll(selector)].filter((each) => !each.closest(".cm-editor"));
  const words = (each) => each.textContent.replace(/\\s+/g, " ").trim();
  const svg = (each) => new DOMParser().parseFromString(decodeURIComponent(each.src.split(",")[1]), "image/svg+xml");
  const inEms = (each) => each.getBoundingClientRect().width / parseFloat(getComputedStyle(each).fontSize);
  const labels = ".widget-html-content, .widget-label, .widget-readout, .widget-tab .lm-TabBar-tab, .widget-button";
  return {
    formulas: all("mjx-assistive-mml math").map((each) => each.outerHTML),
    widths: all("mjx-math:not(:has(mjx-labels))").map(inEms),
    pictures: all(".jp-Notebook img:not(.jp-RenderedMermaid *)").map((each) => [each.naturalWidth, each.width]),
    diagrams: all(".jp-RenderedMermaid img").map((each) => [...svg(each).querySelectorAll(".node")].map(words)),
    widgets: all(labels).filter((each) => each.offsetWidth && !each.querySelector("math")).map(words).filter(Boolean),
    bars: all(".progress-bar").map((each) => each.style.width),
    icons: all(".widget-button .fa").map((each) => getComputedStyle(each, "::before").content),
    undrawn: all(".nbt-undrawn > pre, .jp-Mermaid > pre").map(words),
    faults: all(".nbt-lost, mjx-merror, .jupyter-widgets-error-widget").map(words),
  };
}"""
TYPE_A_NUMBER = """() => {
  const box = Object.assign(document.querySelector("input[type=number]"), { value: 12 });
  box.dispatchEvent(new Event("change", { bubbles: true }));
}"""


@pytest.fixture(scope="module")
def folder(lab):
    folder, _ = lab
    (folder / "pic.png").write_bytes(base64.b64decode(PICTURE))
    (folder / "new.ipynb").write_text(notebook(*CELLS, kernelspec={"name": "python3", "display_name": "Python"}))
    (folder / "plain.ipynb").write_text(notebook(text("# Plain")))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("IPYTHONDIR", str(folder / ".ipython"))
        assert main(["export", "new.ipynb", "-o", "ran.ipynb", "--to", "ipynb"]) == 0
        assert main(["export", "ran.ipynb", "plain.ipynb", "-o", "site", "--no-execute"]) == 0
    return folder


@pytest.fixture(scope="module")
def in_jupyterlab(folder, lab, program):
    with jupyterlab.chromium(program("chromium")) as browser:
        jupyterlab.trust(folder / "ran.ipynb")
        page = browser.new_page(viewport={"width": 1300, "height": 3000})
        jupyterlab.Notebook(page, lab[1], "ran.ipynb")
        return facts_once(page, is_whole)


def is_whole(facts):
    is_loaded = [loaded for loaded, _ in facts["pictures"]] == [1] * 4
    is_drawn = facts["diagrams"] and "3 of 3" in facts["widgets"] and not facts["undrawn"]
    return is_loaded and is_drawn and len(facts["formulas"]) == 14


def facts_once(page, are_ready):
    deadline = time.monotonic() + jupyterlab.PATIENCE_SECONDS
    while not are_ready(facts := page.evaluate(FACTS)):
        assert time.monotonic() < deadline and not facts["faults"], facts
        time.sleep(0.3)
    return page.evaluate(FACTS)  # the last formula's font has come by now


@contextmanager
def chromium(path):
    with jupyterlab.chromium(path) as browser:
        page = browser.new_page(offline=True)
        page.requests = []
        page.on("request", lambda request: page.requests.append(request.url))
        yield page


@pytest.mark.parametrize(("launch", "name"), [(chromium, "chromium"), (firefox.firefox, "firefox-esr")])
def test_the_page_shows_what_jupyterlab_shows(launch, name, folder, in_jupyterlab, program):
    addresses = [(folder / "site" / each).as_uri() for each in ("ran.html", "index.html")]
    with launch(program(name)) as page:
        page.goto(addresses[0])
        facts = facts_once(page, is_whole)
        assert facts == in_jupyterlab | {"widths": pytest.approx(in_jupyterlab["widths"], rel=0.02)}
        assert (facts["diagrams"], facts["bars"], facts["faults"]) == ([["Record", "Fuse"]], ["100%"], [])
        assert {"bold words", "a label", "37", "Two", "first page", "nested"} <= set(facts["widgets"])
        assert '"answer": 42' in page.evaluate("() => document.querySelector('.jp-RenderedHTML code').innerText")

        page.evaluate(TYPE_A_NUMBER)
        assert "37" not in facts_once(page, lambda now: "12" in now["widgets"])["widgets"]

        page.goto(addresses[1])
        assert facts_once(page, lambda now: len(now["formulas"]) == 3)["formulas"] == facts["formulas"][:3]
        assert {url for url in page.requests if not url.startswith(("data:", "blob:"))} <= set(addresses)
