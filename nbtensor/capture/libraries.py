"""Tells a library's code from the user's own, wherever it lies. Entering a library would cost much and gain nothing."""

from __future__ import annotations

import csv
import sysconfig
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

OWN_FOLDER = str(Path(__file__).parents[1] / "_")[:-1]
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), "<frozen ", OWN_FOLDER)
LARGEST_OWN_PACKAGE = 1 << 20  # bytes of Python source


@lru_cache(4096)
def is_users_file(filename: str) -> bool:
    path = Path(filename)
    if filename.startswith(_LIBRARY_FOLDERS) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts):
        return False
    try:
        return not (path.is_absolute() and (_was_installed(path) or _is_in_large_package(path)))
    except (OSError, ValueError):  # a code object's file name may be any text
        return True


def _was_installed(path: Path) -> bool:
    return any(each.name in _installed_in(each.parent) for each in (path, *path.parents))


@lru_cache(256)
def _installed_in(folder: Path) -> frozenset[str]:
    """The packages and modules that an installer has put there, as `pip install --target` does."""
    records = (each.read_text(errors="replace").splitlines() for each in folder.glob("*.dist-info/RECORD"))
    return frozenset(row[0].partition("/")[0] for record in records for row in csv.reader(record) if row)


def _is_in_large_package(path: Path) -> bool:
    """A checkout or a copy of a library has no other sign."""
    packages = list(takewhile(_is_package, path.parents))
    return bool(packages) and _size_of(packages[-1]) > LARGEST_OWN_PACKAGE


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()


@lru_cache(1024)
def _size_of(package: Path) -> int:
    inner = (each for each in package.iterdir() if not each.is_symlink() and _is_package(each))
    return sum(each.stat().st_size for each in package.glob("*.py")) + sum(map(_size_of, inner))
