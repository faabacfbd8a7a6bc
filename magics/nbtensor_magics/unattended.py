"""Captures code that nobody has put `%%uop` on: it shows nothing, and compiles only what should repay that at once."""

from __future__ import annotations

from functools import partial
from typing import Any

from nbtensor.capture.cell import Cell
from nbtensor.runs.measuring import INPUTS, Inputs, Watch
from nbtensor.runs.session import Session
from nbtensor.runs.settings import Settings
from nbtensor_magics.foresight import Foresight


def session_for(cell: Cell, foresight: Foresight, names: dict[str, Any]) -> Session:
    variables = partial(cell.variables, names)
    session = Session(Settings(least_size=foresight.least_size), cell.source, variables, names)
    INPUTS[session.run] = Inputs(session, variables, names, Watch.REPORTED)
    return session
