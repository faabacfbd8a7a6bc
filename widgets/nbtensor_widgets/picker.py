"""The table of devices, and the buttons that choose the default."""

from __future__ import annotations

from functools import partial

from ipywidgets import Button, Checkbox, HBox, VBox

from nbtensor.backends import DeviceError, available, find
from nbtensor.backends.choosing import driver_advice
from nbtensor.runs.settings import State
from nbtensor_widgets import outputs, view


class Picker:
    def __init__(self) -> None:
        self.devices = {device.name: device.properties for device in available()}
        self.output, self.buttons = outputs.Output(), dict[str, Button]()
        self.has_controls = outputs.shows_controls()

    @property
    def chosen(self) -> list[str]:
        return State.default_device.split(",")

    def open(self) -> None:
        self._draw()
        if self.has_controls:
            self.buttons = {name: Button(description=name, layout={"width": "auto"}) for name in self.devices}
            for name, button in self.buttons.items():
                button.on_click(partial(self._choose, name))
            self.several = Checkbox(len(self.chosen) > 1, description="Split the work over several", indent=False)
            self._mark_buttons()
            outputs.show_controls(VBox([HBox([*self.buttons.values(), self.several])]))

    def _choose(self, name: str, _: Button) -> None:
        others = [each for each in self.chosen if each != name] if self.several.value else []
        try:
            State.default_device = find(",".join(others if others and name in self.chosen else [*others, name])).name
        except DeviceError as error:
            self._draw(str(error))
        else:
            self._draw()
        self._mark_buttons()

    def _mark_buttons(self) -> None:
        for name, button in self.buttons.items():
            button.button_style, button.icon = ("primary", "check") if name in self.chosen else ("", "")

    def _draw(self, problem: str = "") -> None:
        text = "\n".join(
            f"{'*' if name in self.chosen else ' '} {name} - {each.kind}, {each.model}, {each.cores} cores, "
            f"{each.memory_bytes / 1e9:.1f} GB, {'with' if each.has_float64 else 'no'} float64"
            for name, each in self.devices.items()
        )
        advice = driver_advice() if len(self.devices) == 1 else ""
        facts = {"devices": self.devices, "chosen": self.chosen, "has_controls": self.has_controls}
        html = view.fill("devices.html", plain=text, problem=problem, advice=advice, **facts)
        self.output.show(f"{text}\n{advice}".rstrip(), html if outputs.shows_html() else None)
