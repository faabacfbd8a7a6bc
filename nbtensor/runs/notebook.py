"""The only imports that point from the compiler back at its notebook front end. Each waits until it is needed."""

from __future__ import annotations

import os
from typing import Any


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext nbtensor` calls."""
    from nbtensor_magics.magics import UopMagics

    shell.register_magics(UopMagics)


def show(run: Any) -> None:
    from nbtensor_widgets import showing

    showing.show(run)


def save(run: Any, path: str | os.PathLike[str]) -> None:
    from nbtensor_widgets import showing

    showing.save(run, path)
