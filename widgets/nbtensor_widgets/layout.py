"""Has Graphviz place boxes and route arrows. It is given only sizes, so no text of the user's ever reaches it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

POINTS_PER_INCH = 72
GROUP_MARGIN = 22


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Layout(NamedTuple):
    width: float
    height: float
    boxes: dict[int, Box]
    groups: dict[int, Box]
    curves: str  # the edges, as an SVG path
    heads: str  # and their arrowheads


def arrange(
    sizes: Sequence[tuple[float, float]], edges: Iterable[tuple[int, int]], groups: Mapping[int, Sequence[int]]
) -> Layout:
    """Nodes go by their position in `sizes`. Lengths are in pixels, from the top left."""
    import pygraphviz  # late, as on Linux it needs system libraries that a server may lack

    statements = ['ranksep=0.2 nodesep=0.2 node[label="" shape=box fixedsize=true] edge[arrowsize=0.5]']
    for number, (width, height) in enumerate(sizes):
        statements.append(f"{number}[width={width / POINTS_PER_INCH:.3f} height={height / POINTS_PER_INCH:.3f}]")
    for number, members in groups.items():
        statements.append(f"subgraph cluster{number} {{margin={GROUP_MARGIN} {' '.join(map(str, members))}}}")
    statements += (f"{tail}->{head}" for tail, head in edges)
    graph = pygraphviz.AGraph(string=f"digraph {{{' '.join(statements)}}}")
    placed = json.loads(graph.draw(format="json0", prog="dot"))
    graph.close()
    _, _, full_width, full_height = _numbers(placed["bb"])

    def point(text: str) -> complex:
        x, y = _numbers(text)
        return complex(x, full_height - y)

    boxes, frames, curves, heads = {}, {}, [], []
    for each in placed.get("objects", ()):
        if "pos" in each:
            centre, (width, height) = point(each["pos"]), sizes[int(each["name"])]
            boxes[int(each["name"])] = _box(centre.real - width / 2, centre.imag - height / 2, width, height)
        elif "bb" in each:
            left, bottom, right, top = _numbers(each["bb"])
            frames[int(each["name"].removeprefix("cluster"))] = _box(
                left, full_height - top, right - left, top - bottom
            )
    for edge in placed.get("edges", ()):
        if edge.get("pos", "").startswith("e,"):
            tip, start, *curve = map(point, edge["pos"].removeprefix("e,").split())
            across = (tip - curve[-1]) * 0.5j
            curves.append(f"M{_path([start])}C{_path(curve)}")
            heads.append(f"M{_path([tip, curve[-1] + across, curve[-1] - across])}z")
    return Layout(full_width, full_height, boxes, frames, "".join(curves), "".join(heads))


def _numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def _box(*lengths: float) -> Box:
    return Box(*map(round, lengths))


def _path(points: Iterable[complex]) -> str:
    return " ".join(f"{point.real:.1f},{point.imag:.1f}" for point in points)
