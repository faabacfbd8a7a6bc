"""Each tutorial runs, what it says of its output is so, and its exported page works in a browser that is offline."""

import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from tests.claims import CLAIMS, NEXT, PRELUDE
from tests.widgets.viewing import open_tab, panel

TUTORIALS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
EVERY_TAB = {"Source", "Graph", "Schedule", "Kernels", "Rewrites", "Compare", "Benchmark", "Check"}
# How many of a graph's edges lead from one kernel's box to another's
CROSSING = """(svg) => {
  const boxes = [...svg.querySelectorAll(".nbt-group rect")];
  const boxAt = (x, y) => boxes.findIndex((box) => box.isPointInFill(Object.assign(svg.createSVGPoint(), { x, y })));
  const edges = svg.querySelector(".nbt-edges").getAttribute("d").split("M").slice(1);
  const points = edges.map((edge) => edge.match(/-?[0-9.]+/g).map(Number));
  const ends = points.map((at) => [boxAt(...at), boxAt(...at.slice(-2))]);
  return [boxes.length, ends.filter(([from, to]) => from >= 0 && to >= 0 && from != to).length];
}"""


def last_graph(page):
    open_tab(explorer := page.locator(".nbt:has(.nbt-main)").last, "Graph")
    return panel(explorer).locator("svg")


def no_edge_joins_the_shards(page):
    assert last_graph(page).evaluate(CROSSING) == [2, 0]


def one_graph_has_the_operators(page):
    expect(last_graph(page)).to_have_count(1)
    expect(last_graph(page)).to_contain_text("CUSTOM_KERNEL")


def the_listing_has_both_fused_operations(page):
    assert page.locator(".jp-RenderedText", has_text="func.func").last.inner_text().count("math.fma") == 2


ON_THE_PAGE = {
    "5-devices": no_edge_joins_the_shards,
    "7-operators": one_graph_has_the_operators,
    "8-floating-point": the_listing_has_both_fused_operations,
}


def test_there_are_nine_with_no_outputs_and_each_ends_with_something_to_try():
    assert len(TUTORIALS) == 9
    for path in TUTORIALS:
        cells = nbformat.read(path, 4).cells
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells), path
        assert cells[-1].source.startswith("## Try it"), path


def with_checks(path, folder):
    """A copy of the tutorial, with a cell for each claim."""
    notebook, claims, due, cells = nbformat.read(path, 4), dict(CLAIMS[path.stem]), [PRELUDE], []
    for cell in notebook.cells:
        cells.append(cell)
        if cell.cell_type == "code":
            cells, due = [*cells, *map(nbformat.v4.new_code_cell, due)], []
        for words in [words for words in claims if words.removeprefix(NEXT) in cell.source]:
            check = f"assert {claims.pop(words)}, {words!r}"
            due.append(check) if words.startswith(NEXT) else cells.append(nbformat.v4.new_code_cell(check))
    assert not (claims or due), "these are no longer in the text"
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=notebook.metadata), folder / path.name)
    return folder / path.name


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_its_claims_hold_and_the_exported_page_has_its_pictures_and_working_tabs(path, browser, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("NBTENSOR_CACHE_DIR", str(tmp_path / "cache"))  # one of them tunes
    out = tmp_path / "page.html"
    subprocess.run(
        [Path(sys.executable).with_name("nbtensor"), "export", with_checks(path, tmp_path), "-o", out], check=True
    )
    with browser.new_page(offline=True) as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(out.as_uri())
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts() == []
        assert page.locator(".nbt-notice.nbt-bad, button").all_inner_texts() == []

        plots = sum("plt." in cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
        widths = page.locator(".jp-RenderedImage img").evaluate_all("all => all.map(each => each.naturalWidth)")
        assert (len(widths), all(widths)) == (plots, True)

        explorers = page.locator(".nbt:has(.nbt-main)")
        assert set(explorers.first.locator(".nbt-tab").all_inner_texts()) == EVERY_TAB
        for title in EVERY_TAB:
            open_tab(explorers.first, title)
            expect(shown := panel(explorers.first)).to_have_count(1)
            if title in ("Graph", "Benchmark"):
                expect(shown.locator("svg, img, .nbt-types").first).to_be_visible()
            if title == "Rewrites":
                header = shown.locator("header:visible")
                before = header.inner_text()
                header.get_by_text("Next").click()
                expect(header).not_to_have_text(before, use_inner_text=True)
        if path.stem in ON_THE_PAGE:
            ON_THE_PAGE[path.stem](page)
        assert [url for url in requests if not url.startswith("data:")] == [out.as_uri()]
