"""The verdict of `--bench` against a stopwatch, on whole programs: `python -m benchmarks.verdicts [PART_OF_NAME ...]`.

The stopwatch takes the best of two plain runs and of four under the magic. The flag is given to the run after those.
"""

from __future__ import annotations

import contextlib
import io
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

import nbtensor
from nbtensor.runs.measuring import studies


def seconds(shell: Any, setup: str, cell: str) -> float:
    shell.run_cell(f"import numpy as np\nrng = np.random.default_rng(0)\n{setup}", silent=True).raise_error()
    with contextlib.redirect_stdout(io.StringIO()):
        began = perf_counter()
        shell.run_cell(cell).raise_error()
        return perf_counter() - began


def main(wanted: list[str]) -> None:
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "nbtensor")
    studies._sweep = studies._roofline = lambda *_: None  # the verdict rests on neither
    for path in sorted(Path(__file__).with_name("programs").glob("*.cells")):
        for text in f"\n{path.read_text()}".split("\n# %% ")[1:]:
            title, _, body = text.partition("\n")
            setup, _, cell = f"\n{body}".partition("\n# --\n")
            if any(part in f"{path.stem}/{title}" for part in wanted or [""]):
                plain = min(seconds(shell, setup, cell) for _ in range(2))
                warm = min(seconds(shell, setup, f"%%uop --quiet\n{cell}") for _ in range(4))
                seconds(shell, setup, f"%%uop --quiet --bench\n{cell}")
                found = (run := nbtensor.last_run()) and run.benchmark
                verdict = (
                    f"{found.cell_speedup:8.2f} {found.cell_speedup * warm / plain - 1:+5.0%}" if found else "none"
                )
                print(f"{title.split()[0]:36}{plain / warm:8.2f} {verdict}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
