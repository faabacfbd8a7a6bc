"""The table of devices, and the buttons that choose the default."""

from __future__ import annotations

from functools import partial

from ipywidgets import Button, Checkbox, HBox

from nbtensor.backends import DeviceError, available, find
from nbtensor.backends.choosing import driver_advice
from nbtensor.runs.settings import State
from nbtensor_widgets import live, outputs
from nbtensor_widgets.templating import Card, fill


def show() -> None:
    if outputs.shows_controls():
        Picker()
    else:
        card = _card()
        outputs.Output().show(card.text, card.html() if outputs.shows_html() else None)


def choose(name: str) -> None:
    """Makes it the default, in every picker too."""
    State.default_device = find(name).name
    for card in list(live.open_cards):
        if isinstance(card, Picker):
            card.follow()


class Picker(live.LiveCard):
    def __init__(self) -> None:
        super().__init__()
        self.appear(_card())
        self.buttons = {each.name: live.made(Button, description=each.name) for each in available()}
        for name, button in self.buttons.items():
            button.on_click(partial(self._pressed, name))
        self.several = live.made(Checkbox, description="Split the work over several", indent=False)
        self.several.observe(self._ticked, "value")
        self.fill_in(_card(), [live.made(HBox, children=[*self.buttons.values(), self.several])])
        self._mark_controls()

    def follow(self) -> None:
        self.update(_card())
        self._mark_controls()

    def _mark_controls(self) -> None:
        self.several.value = len(_chosen()) > 1
        for name, button in self.buttons.items():
            button.button_style, button.icon = ("primary", "check") if name in _chosen() else ("", "")

    def _pressed(self, name: str, _: Button) -> None:
        others = [each for each in _chosen() if each != name] if self.several.value else []
        try:
            choose(",".join(others if others and name in _chosen() else [*others, name]))
        except DeviceError as error:
            self.update(_card(str(error)))

    def _ticked(self, change: dict[str, bool]) -> None:
        if not change["new"] and len(_chosen()) > 1:
            choose(_chosen()[0])


def _chosen() -> list[str]:
    return State.default_device.split(",")


def _card(problem: str = "") -> Card:
    devices, chosen = {device.name: device.properties for device in available()}, _chosen()
    lines = [
        f"{'*' if name in chosen else ' '} {name} - {each.kind}, {each.model}, {each.cores} cores, "
        f"{each.memory_bytes / 1e9:.1f} GB, {'with' if each.has_float64 else 'no'} float64"
        for name, each in devices.items()
    ]
    advice = driver_advice() if len(devices) == 1 else ""
    table = fill("devices.html", devices=devices, chosen=chosen, problem=problem, advice=advice)
    return Card("\n".join([*lines, advice]).rstrip(), [table])
