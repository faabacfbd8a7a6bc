"""Hands the user a copy of the tutorials, and JupyterLab to open them in."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from jupyterlab.labapp import LabApp

from nbtensor_magics.command.failure import CommandError

RECORD = ".nbtensor-copies"  # the checksum of every tutorial that was ever copied to the folder


def open_lab(folder: Path, jupyter_options: Sequence[str]) -> None:
    for name in copy_tutorials(folder):
        print(f"Kept your own {folder / name}. Delete it to get the original back.")
    os.chdir(folder)
    LabApp.launch_instance([f"--LabApp.default_url=/lab/tree/{tutorials()[0].name}", *jupyter_options])


def tutorials() -> list[Path]:
    """A wheel holds them in the package. An editable install leaves them at the top of the checkout."""
    package = Path(__file__).parents[1]
    return sorted((package / "notebooks").glob("*.ipynb")) or sorted((package.parents[1] / "notebooks").glob("*.ipynb"))


def copy_tutorials(folder: Path) -> list[str]:
    """An untouched copy from another release is replaced. Gives the names of the user's own files, which are not."""
    if folder.is_file():
        raise CommandError(f"{folder} is a file. Name a folder for the tutorials.")
    folder.mkdir(parents=True, exist_ok=True)
    record, kept = folder / RECORD, []
    copied = record.read_bytes() if record.exists() else b""
    for tutorial in tutorials():
        copy, original = folder / tutorial.name, tutorial.read_bytes()
        present = copy.read_bytes() if copy.exists() else None
        if present == original:
            continue
        if present is None or _checksum(present) in copied:
            copy.write_bytes(original)
            record.write_bytes(copied := copied + _checksum(original) + b"\n")
        else:
            kept.append(copy.name)
    return kept


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
