"""A card with controls, as two outputs: plain HTML, and a widget that hides it and shows the same.

Neither would do alone. A notebook that is opened without its kernel has lost its widgets, and a page that is reloaded
beside its kernel has lost the means to update a plain output. In Colab the widget is only the controls, since the
styles of one output do not reach another there.
"""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from ipywidgets import HTML, Box, Widget

from nbtensor_widgets import outputs
from nbtensor_widgets.templating import Card, fill

WIDGET = "application/vnd.jupyter.widget-view+json"
HIDDEN = "nbt-hidden"
MOST_OPEN = 200  # some front ends never say which cell is running, so that their old cards are never closed

open_cards: deque[LiveCard] = deque()
_shared: dict[type[Widget], Widget] = {}


class LiveCard:
    """It stays open until its cell runs again."""

    def __init__(self) -> None:
        self.output, self.name = outputs.Output(), f"nbt{secrets.token_hex(4)}"
        self.pieces: list[HTML] = []

    def appear(self, card: Card) -> None:
        """The widget is empty as yet, since each of its parts takes a message."""
        shell = outputs.shell()
        self.output.show(card.text, card.html(self.name))
        self.cell = shell.kernel.get_parent().get("metadata", {}).get("cellId")
        self.box = made(Box, "nbt-live")
        view = {"version_major": 2, "version_minor": 0, "model_id": self.box.model_id}
        outputs.publish({WIDGET: view, "text/plain": ""})
        if _close_old_cards not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", _close_old_cards)
        open_cards.append(self)
        if len(open_cards) > MOST_OPEN:
            open_cards[0].close()

    def fill_in(self, card: Card, controls: Sequence[Widget]) -> None:
        """Comes when it is empty, and `update` from then on."""
        self.pieces = [] if outputs.is_colab() else [made(HTML) for _ in card.pieces]
        self.update(card)
        hiding = made(HTML, HIDDEN, value=fill("live.html", name=self.name if self.pieces else ""))
        copy = [made(Box, "nbt", children=self.pieces)] if self.pieces else []
        bar = [made(Box, "nbt-controls", children=controls)] if controls else []
        self.box.children = [hiding, *copy, *bar]

    def update(self, card: Card, kept: int | None = None) -> None:
        """The piece at `kept` is not sent, and so stays as the user has left it."""
        self.output.show(card.text, card.html(self.name))
        for position, (widget, piece) in enumerate(zip(self.pieces, card.second_copy(), strict=False)):
            if position != kept:
                widget.value = piece

    @property
    def is_open(self) -> bool:
        return self in open_cards

    def close(self) -> None:
        open_cards.remove(self)
        self.empty()
        self.box.close()

    def empty(self) -> None:
        """Closing a widget does not close its parts."""
        widgets = [*self.box.children]
        for widget in widgets:
            widgets += getattr(widget, "children", ())
            widget.close()


def is_live_copy(data: Mapping[str, Any]) -> bool:
    """Whether an output is a card's widget: the only one that has no text."""
    return WIDGET in data and data.get("text/plain") == ""


def made(kind: type[Widget], *classes: str, **traits: Any) -> Any:
    """A widget that shares its layout and style with all others. A page that reloads has to fetch each one."""
    for name in {"layout", "style"} & kind.class_traits().keys():
        part = getattr(kind, name).klass
        if part not in _shared or _shared[part].comm is None:  # as after `Widget.close_all`
            _shared[part] = part()
        traits[name] = _shared[part]
    return kind(_dom_classes=classes, **traits)


def _close_old_cards(info: Any) -> None:
    if cell := getattr(info, "cell_id", None):
        for card in [card for card in open_cards if card.cell == cell]:
            card.close()
