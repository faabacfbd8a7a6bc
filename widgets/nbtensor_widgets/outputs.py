"""What the front end can show, and a plain output that can be updated."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import IPython
from tqdm import tqdm

from nbtensor.runs.measuring import Progress
from nbtensor_widgets.templating import fill

EXPORT_SWITCH = "NBTENSOR_EXPORT"
SECONDS_BETWEEN_UPDATES = 0.2

_ipython: Any = IPython


def shell() -> Any:
    return _ipython.get_ipython()


def is_exporting() -> bool:
    """Whether the outputs are for a page that will have no kernel behind it."""
    return bool(os.environ.get(EXPORT_SWITCH))


def shows_html() -> bool:
    return shell() is not None and "text/html" in shell().display_formatter.active_types


def shows_controls() -> bool:
    return hasattr(shell(), "kernel") and not is_exporting()


def hears_between_requests() -> bool:
    """Whether the front end shows what the kernel sends while it handles no cell and no click. Colab does not."""
    return not is_colab()


def is_colab() -> bool:
    return "google.colab" in sys.modules


def publish(bundle: dict[str, Any], **transient: str) -> None:
    """A kernel's publisher would flush both streams even if they hold nothing, which takes a millisecond."""
    publisher, kernel = shell().display_pub, getattr(shell(), "kernel", None)
    holds_text = any(getattr(stream, "_flush_pending", True) for stream in (sys.stdout, sys.stderr))
    if kernel is None or holds_text or not isinstance(publisher, shell().display_pub_class):  # as under `%%capture`
        publisher.publish(bundle, transient=transient)
    else:
        content = {"data": bundle, "metadata": {}, "transient": transient}
        kernel.send_response(kernel.iopub_socket, "display_data", content)


class Output:
    """One output of a cell. It appears when it is first given something to show."""

    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, text: str, html: str | None = None) -> None:
        bundle = {"text/plain": text} | ({} if html is None else {"text/html": html})
        if shell() is None:
            print(text)
        elif self._handle is None:
            self._handle = _ipython.display.DisplayHandle()
            publish(bundle, display_id=self._handle.display_id)
        else:
            self._handle.update(bundle, raw=True)

    @contextmanager
    def progress(self) -> Iterator[Progress]:
        if not hasattr(shell(), "kernel"):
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
