"""The only imports that point from the compiler back at its notebook front end. Each waits until it is needed."""

from __future__ import annotations

from typing import Any


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext nbtensor` calls."""
    from nbtensor_magics.magics import UopMagics

    shell.register_magics(UopMagics)
