"""The compiler's work: each rewrite, and after it some of the firings of each of its rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from markupsafe import Markup

from nbtensor.ir import UOp
from nbtensor.ir.printing import describe
from nbtensor.ir.trace import Firing, Rewrite
from nbtensor.runs.listings import planning_rewrites
from nbtensor.runs.run import Run
from nbtensor_widgets.differences import condensed, marked
from nbtensor_widgets.highlighting import Line, block

MOST_KERNELS, MOST_GRAPHS = 6, 2
FIRINGS_OF_A_RULE, FIRINGS_OF_A_REWRITE = 3, 12
REWRITE_BYTES, FIRING_BYTES = 7_000, 4_000
TREE_DEPTH, TREE_LINES = 3, 60


class Entry(NamedTuple):
    is_rule: bool
    changes: bool
    name: str
    explanation: str
    summary: str
    before: Markup
    after: Markup


def steppers(run: Run) -> dict[str, list[Entry]]:
    """Planning comes last, because the kernels' rewrites are where most rules fire."""
    traces = {kernel.name: kernel._rewrites() for kernel in run.kernels[:MOST_KERNELS]}
    for number, graph in enumerate(list(run._parts)[:MOST_GRAPHS], 1):
        title = f"planning graph {number}" if len(run._parts) > 1 else "planning"
        traces[title] = planning_rewrites(graph, run._options)
    return {title: list(_entries(rewrites)) for title, rewrites in traces.items()}


def _entries(rewrites: Iterable[Rewrite]) -> Iterator[Entry]:
    for rewrite in rewrites:
        before, after = (str(graph).split("\n") for graph in (rewrite.before, rewrite.after))
        changes, summary = before != after, f"From {len(before):,} to {len(after):,} nodes."
        if not changes:
            summary = "No change." if rewrite.before is rewrite.after else "It only marks nodes, for a later rewrite."
        totals = Counter(firing.rule for firing in rewrite.firings)
        if totals:
            summary += f" Rules that fired: {', '.join(f'{name} ({times:,})' for name, times in totals.items())}."
        panes = (
            block(condensed(lines) if changes else lines, "uops", REWRITE_BYTES) for lines in marked([before, after])
        )
        yield Entry(False, changes, rewrite.name, rewrite.explanation, summary, *panes)
        seen = Counter[str]()
        for firing in rewrite.firings:
            if seen[firing.rule] < FIRINGS_OF_A_RULE and seen.total() < FIRINGS_OF_A_REWRITE:
                seen[firing.rule] += 1
                yield _firing(firing, f"Firing {seen[firing.rule]} of {totals[firing.rule]:,} in {rewrite.name}.")


def _firing(firing: Firing, summary: str) -> Entry:
    before, after = set(firing.before.toposort()), set(firing.after.toposort())
    panes = _tree(firing.before, after, "removed"), _tree(firing.after, before, "added")
    blocks = (block(pane, "uops", FIRING_BYTES) for pane in panes)
    return Entry(True, True, firing.rule, firing.explanation, summary, *blocks)


def _tree(root: UOp, shared: set[UOp], mark: str) -> list[Line]:
    """The node above its sources. What both sides share is shown only a little way down."""
    lines, stack, opened = list[Line](), [(root, "", "", 0)], set[UOp]()
    while stack and len(lines) < TREE_LINES:
        node, branch, stem, depth = stack.pop()
        is_open = node not in opened and (node not in shared or depth < TREE_DEPTH - 1)
        ending = " …" if node.src and not is_open else ""
        lines.append(Line(branch + describe(node) + ending, mark="" if node in shared else mark))
        if is_open:
            opened.add(node)
            for at, source in reversed(list(enumerate(node.src, 1))):
                fork, below = ("└ ", "  ") if at == len(node.src) else ("├ ", "│ ")
                stack.append((source, stem + fork, stem + below, depth + 1))
    return [*lines, Line("… and more", mark="skipped")] if stack else lines
