"""Decides which file each exported notebook becomes, and replaces that file only when the new one is whole."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import nbformat

from nbtensor_magics.command import pages, reading, running
from nbtensor_magics.command.failure import CommandError, report

INDEX = "index.html"


def export(given: Sequence[Path], output: str, form: str, *, execute: bool) -> bool:
    """Whether every notebook was written. One whose cell fails does not stop the others."""
    notebooks = {path: reading.read(path) for path in _listed(given)}
    out, are_several = Path(output).expanduser(), len(given) > 1 or given[0].is_dir()
    is_folder = are_several or out.is_dir() or output.endswith(("/", os.sep))
    targets = _targets_in(out, notebooks, form) if is_folder else dict.fromkeys(notebooks, out)
    for target in targets.values():
        _refuse_unfit(target, notebooks, form)
    links, written = {path.resolve(): target.name for path, target in targets.items()}, 0
    for path, notebook in notebooks.items():
        try:
            if execute:
                print(f"Running {path}", flush=True)
                running.run(notebook, path)
        except CommandError as error:
            report(error)
        else:
            text = pages.page(notebook, path, links) if form == "html" else f"{nbformat.v4.writes(notebook)}\n"
            _replace(targets[path], text)
            written += 1
    if written and are_several and form == "html":
        entries = {page.name: pages.summary(notebooks[path], path) for path, page in targets.items() if page.exists()}
        _replace(out / INDEX, pages.index(entries))
    return written == len(notebooks)


def _listed(given: Iterable[Path]) -> Iterable[Path]:
    for path in given:
        if not (found := sorted(path.glob("[!.]*.ipynb")) if path.is_dir() else [path]):
            raise CommandError(f"{path} is a folder with no notebook in it")
        yield from found


def _targets_in(folder: Path, paths: Iterable[Path], form: str) -> dict[Path, Path]:
    """Names are told apart by a number, and in a way that holds where letter case does not count."""
    targets, taken = {}, {INDEX}
    for path in paths:
        names = (f"{path.stem}{f'-{number}' * (number > 1)}.{form}" for number in count(1))
        targets[path] = folder / next(name for name in names if name.casefold() not in taken)
        taken.add(targets[path].name.casefold())
    return targets


def _refuse_unfit(target: Path, inputs: Iterable[Path], form: str) -> None:
    """Before any notebook runs, as that may take long."""
    if target.exists() and any(map(target.samefile, inputs)):
        raise CommandError(f"{target} is being exported, and would be overwritten. Give -o another name.")
    if form == "html" and target.suffix.lower() == ".ipynb":
        raise CommandError(f"{target} is a notebook's name. Add --to ipynb, or give -o a name that ends in .html.")
    if target.exists() and not target.is_file():
        raise CommandError(f"{target} is not a plain file. Give -o another name.")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise CommandError(f"cannot write {target}, as {folder} is not a folder that you can write to")


def _replace(target: Path, text: str) -> None:
    real = target.resolve()
    real.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=real.parent, prefix=".nbtensor-") as folder:
        draft = Path(folder, real.name)
        draft.write_bytes(text.encode(errors="backslashreplace"))
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)
    print(f"Wrote {target}", flush=True)
