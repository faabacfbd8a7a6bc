"""Reads a notebook, whatever saved it.

In: a file. Out: a valid notebook of the current format, with Unix line ends.
"""

from __future__ import annotations

import json
import re
import warnings
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode, validator

from nbtensor_magics.command.failure import CommandError

# Colab lets comments, such as its `#@title`, stand above a cell magic. IPython does not.
_COMMENTS_THEN_MAGIC = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)+)(%%\w.*\n)")
_NEVER_RUN: dict[str, Any] = {"execution_count": None, "outputs": []}  # some editors and scripts leave these out


def read(path: Path) -> NotebookNode:
    try:
        stored = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{path} is not a notebook, as it is not JSON: {error}") from None
    if not isinstance(stored, dict) or not stored.keys() & {"cells", "worksheets"}:
        raise CommandError(f"{path} is not a notebook, as it has no cells")
    try:
        with warnings.catch_warnings(action="ignore"):  # of each thing that nbformat mends
            return _current(stored)
    except (nbformat.ValidationError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise CommandError(f"{path} is a damaged notebook: {getattr(error, 'message', error)}") from None


def _current(stored: dict[str, Any]) -> NotebookNode:
    if "cells" in stored:
        cells = [
            {"metadata": {}} | (_NEVER_RUN if cell["cell_type"] == "code" else {}) | cell for cell in stored["cells"]
        ]
        stored = {"nbformat": 4, "metadata": {}} | stored | {"cells": cells}
    notebook = nbformat.convert(nbformat.reader.reads(json.dumps(stored)), nbformat.current_nbformat)
    notebook.nbformat_minor = nbformat.current_nbformat_minor
    for cell in notebook.cells:
        cell.source = cell.source.replace("\r\n", "\n")
        if cell.cell_type == "code":
            cell.source = _COMMENTS_THEN_MAGIC.sub(r"\2\1", cell.source)
    mended: NotebookNode = validator.normalize(notebook, relax_add_props=True, strip_invalid_metadata=True)[1]
    nbformat.validate(mended, relax_add_props=True)
    return mended
