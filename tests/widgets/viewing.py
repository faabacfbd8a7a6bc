"""What a cell displays, and the text of its tabs."""

from bs4 import BeautifulSoup
from IPython.utils.capture import capture_output

from tests import notebook

SOFTMAX = "e = np.exp(x - x.max(axis=1, keepdims=True))\np = e / e.sum(axis=1, keepdims=True)"
ROWS = "x = rng.random((40, 30))"


def shown(cell, setup=ROWS):
    """The last thing that the cell displayed, by its media type."""
    notebook.shell()
    with capture_output() as captured:
        if (error := notebook.run(cell, setup).error) is not None:
            raise error
    return captured.outputs[-1].data


def parsed(html):
    return BeautifulSoup(html, "html.parser")


def tabs(html):
    """Each tab's panel, by its title."""
    return {panel["aria-label"]: panel for panel in parsed(html).select(".nbt-main > section")}


def saved(run, folder):
    run.save(folder / "run.html")
    return (folder / "run.html").read_text("utf-8")


# In a browser


def panel(cell):
    return cell.locator(".nbt-main > section:visible")


def open_tab(cell, name):
    cell.get_by_role("radio", name=name, exact=True).check()


def press(cell, title):
    cell.locator(".nbt-controls").get_by_role("button", name=title).click()
