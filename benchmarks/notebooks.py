"""What a real kernel's user waits for: `python -m benchmarks.notebooks`.

It times 200 small cells with and without `%uop_auto on`, and one small cell with and without its closed view.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median
from time import perf_counter, sleep
from typing import Any

from jupyter_client.manager import run_kernel

ROUNDS = 5
PRELUDE = """%load_ext nbtensor
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
a, m, x, rows = rng.random(100), rng.random((8, 8)), rng.random((2000, 1000)), {}
df = pd.DataFrame({"k": a > 0.5, "v": a})"""
SMALL = [
    "n = {n}",
    "b = a * {n} + 1",
    "b.mean()",
    "print(f'{{b.max():.3f}}', {n})",
    "c = np.exp(-a / {n})\nc /= c.sum()\nc[:3]",
    "def f(v):\n    return v * {n}",
    "for k in range(10):\n    rows[k] = f(k) + {n}",
    "w = np.linalg.solve(m + {n} * np.eye(8), a[:8])\nw @ w",
    "df['w'] = df.v * {n}\ndf.groupby('k').w.mean()",
    "names = [f'run {{k}}' for k in range({n} % 7)]",
]
VIEWED = "y = np.exp(-x[:200] ** 2) * 2 + 1"


def seconds(client: Any, cells: Sequence[str]) -> float:
    began = perf_counter()
    for cell in cells:
        reply = client.execute_interactive(cell, allow_stdin=True, output_hook=lambda _: None)
        assert reply["content"]["status"] == "ok", reply["content"]
    return perf_counter() - began


def small_cells(client: Any) -> Iterator[float]:
    """No cell's text comes twice, so that no cache helps."""
    for turn in range(ROUNDS):
        times = []
        for offset, word in enumerate(("off", "on")):
            seconds(client, [f"%uop_auto {word}"])
            first = 1 + 200 * (2 * turn + offset)
            times.append(seconds(client, [SMALL[n % len(SMALL)].format(n=first + n) for n in range(200)]))
        yield times[1] / times[0]
    seconds(client, ["%uop_auto off"])


def closed_view(client: Any) -> float:
    """It is timed in the kernel, as `%%time` would. The tabs of each view are drawn in the pause that follows it."""
    seconds(client, ["from time import perf_counter\ntimes = {'': [], '--quiet': []}"])
    for flags in ("", "--quiet") * 6 * ROUNDS:
        magic = f"get_ipython().run_cell_magic('uop', {flags!r}, {VIEWED!r})"
        seconds(client, [f"began = perf_counter()\n{magic}\ntimes[{flags!r}].append(perf_counter() - began)"])
        sleep(0.2)
    wanted = {"cost": "float(np.median(times['']) - np.median(times['--quiet']))"}
    reply = client.execute_interactive("", user_expressions=wanted)
    return float(reply["content"]["user_expressions"]["cost"]["data"]["text/plain"])


if __name__ == "__main__":
    with run_kernel() as kernel:
        seconds(kernel, [PRELUDE, f"%%uop\n{VIEWED}"])
        print(f"200 small cells under %uop_auto: {median(small_cells(kernel)):.2f} times as long")
        print(f"a closed view: {1e3 * closed_view(kernel):.1f} ms")
