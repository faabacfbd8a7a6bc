"""How much a view holds. The limits keep the default one quick and small, whatever the cell."""

from __future__ import annotations

from typing import NamedTuple


class Detail(NamedTuple):
    is_full: bool  # whether it has every form of code, and the rewrites
    source_lines: int
    source_characters: int
    graphs: int
    nodes: int  # of all the graphs together; more are folded
    kernels: int
    events: int
    code_bytes: int  # of all the listings together


BRIEF = Detail(
    is_full=False, source_lines=60, source_characters=4000, graphs=3, nodes=60, kernels=8, events=120, code_bytes=80_000
)
FULL = Detail(
    is_full=True,
    source_lines=1000,
    source_characters=100_000,
    graphs=8,
    nodes=300,
    kernels=32,
    events=1000,
    code_bytes=3_000_000,
)
