"""Decides which file each exported notebook becomes, and replaces that file only when the new one is whole."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import count
from pathlib import Path

import nbformat

from nbtensor_magics.command import reading, running
from nbtensor_magics.command.failure import CommandError, report
from nbtensor_magics.command.page import index
from nbtensor_magics.command.page.notebook import page


def export(given: Sequence[Path], output: str, form: str, *, execute: bool) -> bool:
    """Whether every notebook was written. One whose cell fails does not stop the others."""
    notebooks = {path: reading.read(path) for path in _listed(given)}
    out, are_several = Path(output).expanduser(), len(given) > 1 or given[0].is_dir()
    is_folder = are_several or out.is_dir() or output.endswith(("/", os.sep))
    targets = _targets_in(out, notebooks, form) if is_folder else dict.fromkeys(notebooks, out)
    for target in targets.values():
        _refuse_unfit(target, notebooks, form)
    written = 0
    for path, notebook in notebooks.items():
        try:
            if execute:
                print(f"Running {path}", flush=True)
                running.run(notebook, path)
        except CommandError as error:
            report(error)
            continue
        if form == "html":
            text, losses = page(notebook, path, partial(_page_of, targets, path))
        else:
            text, losses = f"{nbformat.v4.writes(notebook)}\n", ()
        _replace(targets[path], text)
        written += 1
        for loss in losses:
            report(f"{path}: not in the page: {loss}")
    folder = next(iter(targets.values())).parent
    if written and form == "html" and (are_several or (out.name != index.NAME and index.exists(folder))):
        _replace(folder / index.NAME, index.index(folder, [target.name for target in targets.values()]))
    return written == len(notebooks)


def _listed(given: Iterable[Path]) -> Iterable[Path]:
    for path in given:
        if not (found := sorted(path.glob("[!.]*.ipynb")) if path.is_dir() else [path]):
            raise CommandError(f"{path} is a folder with no notebook in it")
        yield from found


def _targets_in(folder: Path, paths: Iterable[Path], form: str) -> dict[Path, Path]:
    """Names are told apart by a number, and in a way that holds where letter case does not count."""
    targets, taken = {}, {index.NAME}
    for path in paths:
        names = (f"{path.stem}{f'-{number}' * (number > 1)}.{form}" for number in count(1))
        targets[path] = folder / next(name for name in names if name.casefold() not in taken)
        taken.add(targets[path].name.casefold())
    return targets


def _page_of(targets: Mapping[Path, Path], source: Path, link: str) -> str | None:
    """Where a link to another notebook now leads: to its page of this export, or of an earlier one."""
    linked = (source.parent / link).resolve()
    if named := [target.name for path, target in targets.items() if path.resolve() == linked]:
        return named[0]
    earlier = targets[source].with_name(f"{linked.stem}.html")
    return earlier.name if earlier.is_file() and earlier not in targets.values() else None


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
