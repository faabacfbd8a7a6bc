"""What the front end can show, and the two outputs that a live view is made of.

A reopened notebook has lost its widgets. So the view is plain HTML in an output of its own, which the controls update.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any

import IPython
import ipywidgets
from tqdm import tqdm

from nbtensor.runs.measuring import Progress
from nbtensor_widgets.view import fill

EXPORT_SWITCH = "NBTENSOR_EXPORT"
WIDGET = "application/vnd.jupyter.widget-view+json"
MOST_BARS = 200  # some front ends never say which cell is running, so that their old bars are never closed
SECONDS_BETWEEN_UPDATES = 0.2

_ipython: Any = IPython
_bars: deque[tuple[str | None, ipywidgets.Widget, Callable[[], None]]] = deque()


def is_exporting() -> bool:
    """Whether the outputs are for a page that will have no kernel behind it."""
    return bool(os.environ.get(EXPORT_SWITCH))


def shows_html() -> bool:
    shell = _ipython.get_ipython()
    return shell is not None and "text/html" in shell.display_formatter.active_types


def shows_controls() -> bool:
    return hasattr(_ipython.get_ipython(), "kernel") and not is_exporting()


class Output:
    """One output of a cell. It appears when it is first given something to show."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, text: str, html: str | None = None) -> None:
        bundle = {"text/plain": text} | ({} if html is None else {"text/html": html})
        if _ipython.get_ipython() is None:
            print(text)
        elif self._handle is None:
            self._handle = _ipython.display.display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)

    @contextmanager
    def progress(self) -> Iterator[Progress]:
        if not hasattr(_ipython.get_ipython(), "kernel"):
            with tqdm(total=1.0, leave=False, disable=None, bar_format="{percentage:3.0f}% |{bar:20}| {desc}") as bar:

                def advance(share: float, what: str) -> None:
                    bar.n = share
                    bar.set_description_str(what)

                yield throttled(advance)
        else:
            yield throttled(lambda share, what: self.show(what, fill("progress.html", share=share, what=what)))


def throttled(listener: Progress) -> Progress:
    """Telling the front end takes time from what is being measured."""
    due = 0.0

    def listen(share: float, what: str) -> None:
        nonlocal due
        if monotonic() >= due:
            listener(share, what)
            due = monotonic() + SECONDS_BETWEEN_UPDATES

    return listen


def show_controls(bar: ipywidgets.Widget, on_close: Callable[[], None] = lambda: None) -> None:
    """Shows the bar until its cell runs again."""
    shell = _ipython.get_ipython()
    shell.events.register("pre_run_cell", _close_old_bars)
    _bars.append((shell.kernel.get_parent().get("metadata", {}).get("cellId"), bar, on_close))
    if len(_bars) > MOST_BARS:
        _close(*_bars.popleft()[1:])
    bar.add_class("nbt-controls")
    _ipython.display.display(bar._repr_mimebundle_() | {"text/plain": ""}, raw=True)


def is_control_bar(data: Mapping[str, Any]) -> bool:
    """Whether an output is what `show_controls` showed: the only widget that has no text."""
    return WIDGET in data and data.get("text/plain") == ""


def _close_old_bars(info: Any) -> None:
    for entry in [entry for entry in _bars if info.cell_id and entry[0] == info.cell_id]:
        _bars.remove(entry)
        _close(*entry[1:])


def _close(bar: ipywidgets.Widget, on_close: Callable[[], None]) -> None:
    """Closing a widget does not close its parts."""
    on_close()
    widgets = [bar]
    for widget in widgets:
        widgets += getattr(widget, "children", ())
        widgets += (getattr(widget, part) for part in ("layout", "style") if widget.has_trait(part))
    for widget in widgets:
        widget.close()
