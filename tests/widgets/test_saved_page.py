"""A saved explorer in a browser that runs no script."""

import pytest
from playwright.sync_api import expect

import nbtensor
from tests import notebook
from tests.widgets.viewing import ROWS, SOFTMAX, parsed, shown


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    notebook.run(f"%%uop --quiet --check --compare 'cpu none'\n{SOFTMAX}", ROWS)
    nbtensor.last_run().save(path := tmp_path_factory.mktemp("saved") / "run.html")
    return path.as_uri()


@pytest.fixture
def page(browser, address):
    with browser.new_page(java_script_enabled=False, viewport={"width": 700, "height": 900}) as opened:
        requests = []
        opened.on("request", lambda request: requests.append(request.url))
        opened.goto(address)
        yield opened
        assert requests == [address]


OUTSIDE_THE_CARD = """(card) => [...card.querySelectorAll("th, td, label, p")]
  .filter((each) => each.getBoundingClientRect().right > card.getBoundingClientRect().right)
  .map((each) => each.textContent)"""


@pytest.mark.parametrize("width", [700, 390, 340])
def test_the_keyboard_reaches_every_tab_and_each_fits(page, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.keyboard.press("Tab")
    for title in ["Source", "Graph", "Schedule", "Kernels", "Rewrites", "Compare", "Check"]:
        expect(page.get_by_role("radio", name=title, exact=True)).to_be_focused()
        expect(page.locator(".nbt-main > section:visible")).to_have_count(1)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator(".nbt").evaluate(OUTSIDE_THE_CARD) == []
        page.keyboard.press("ArrowRight")
    expect(page.locator(".nbt-main > section:visible")).to_have_count(0)


def test_focusing_a_line_lights_its_nodes(page):
    page.get_by_role("radio", name="Graph", exact=True).check()
    page.keyboard.press("Tab")
    expect(page.locator(".nbt-node", has_text="MATH exp")).to_have_css("--lit", "1")
    expect(page.locator(".nbt-node", has_text="FDIV")).to_have_css("--lit", "0")


def test_the_stepper_steps(page):
    page.get_by_role("radio", name="Rewrites").check()
    page.get_by_role("radio", name="normalise").check()
    header = page.locator("header:visible")
    header.get_by_text("Next").click()
    expect(header).to_contain_text("step 2 of")
    header.get_by_text("Back").click()
    expect(header).to_contain_text("step 1 of")


def test_with_its_styles_dropped_as_on_github_a_view_is_its_one_line(browser):
    view = parsed(shown(f"%%uop --check\n{SOFTMAX}")["text/html"])
    for sheet in view.select("style"):
        sheet.decompose()
    for element in view.find_all():
        element.attrs = {}
    with browser.new_page() as stripped:
        stripped.set_content(str(view))
        assert stripped.inner_text("body").strip() == str(nbtensor.last_run())


@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(17, 17, 17)")])
def test_it_follows_the_readers_theme(page, scheme, paper):
    page.emulate_media(color_scheme=scheme)
    expect(page.locator(".nbt")).to_have_css("background-color", paper)
