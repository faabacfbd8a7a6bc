"""The rewrite engine: named rules, applied from the leaves up until none fires."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from nbtensor.ir.ops import Ops
from nbtensor.ir.trace import Firing, active_origins, active_trace, inherit
from nbtensor.ir.uop import UOp

Replacer = Callable[[UOp], UOp | None]

MOST_FIRINGS_IN_A_ROW = 5000  # more than a graph has operations, each of which may only pass a value on


class RewriteError(RuntimeError):
    """Rules that never come to rest."""


@dataclass(frozen=True)
class Rule:
    """Gives a node's replacement, or None to leave it alone."""

    name: str
    explanation: str
    ops: tuple[Ops, ...]
    replace: Replacer


def rule(*ops: Ops) -> Callable[[Replacer], Rule]:
    """Makes a function a rule for nodes with those ops. Its docstring is shown when it fires."""
    return lambda function: Rule(function.__name__, inspect.getdoc(function) or "", ops, function)


def rewrite(root: UOp, rules: Iterable[Rule]) -> UOp:
    """The graph once no rule fires on any node. A rule sees sources that are already rewritten."""
    by_op: dict[Ops, list[Rule]] = {}
    for each in rules:
        for op in each.ops:
            by_op.setdefault(op, []).append(each)

    order = root.toposort()
    if by_op.keys().isdisjoint([node.op for node in order]):
        return root
    done: dict[UOp, UOp] = {}
    for node in order:
        if node in done:
            continue
        if (src := tuple(map(done.__getitem__, node.src))) != node.src:
            rebuilt = inherit(UOp(node.op, node.dtype, src, node.arg, node.tag), node)
        else:
            rebuilt = node
        if rebuilt not in done:
            replacement = _fire(rebuilt, by_op[node.op]) if node.op in by_op else None
            done[rebuilt] = rebuilt if replacement is None else _at_rest(replacement, by_op, done)
        done[node] = done[rebuilt]
    return done[root]


def _at_rest(replacement: UOp, by_op: Mapping[Ops, list[Rule]], done: dict[UOp, UOp]) -> UOp:
    """Rewrites what a rule gave, and in turn what the rules give for that."""
    replaced_by: dict[UOp, UOp] = {}
    stack = [(replacement, 1)]
    while stack:
        node, firings = stack[-1]
        if node in done:
            stack.pop()
        elif node in replaced_by and replaced_by[node] in done:
            done[node] = done[replaced_by[node]]
        elif not all(map(done.__contains__, node.src)):
            stack += [(source, firings) for source in reversed(node.src) if source not in done]
        else:
            rebuilt = inherit(node.with_src(map(done.__getitem__, node.src)), node)
            if rebuilt in done:
                done[node] = done[rebuilt]
            elif node.op not in by_op or (further := _fire(rebuilt, by_op[node.op])) is None:
                done[node] = done[rebuilt] = rebuilt
            elif firings == MOST_FIRINGS_IN_A_ROW:
                raise RewriteError(f"the rules keep firing on {rebuilt!r}; one must be undoing or repeating its work")
            else:
                replaced_by[node] = further
                stack.append((further, firings + 1))
    return done[replacement]


def _fire(node: UOp, rules: Iterable[Rule]) -> UOp | None:
    for each in rules:
        try:
            replacement = each.replace(node)
        except Exception as error:
            _record(each, node, UOp(Ops.REWRITE_ERROR, src=node.src, arg=f"{type(error).__name__}: {error}"))
            raise
        if replacement is not None and replacement is not node:
            _record(each, node, replacement)
            return inherit(replacement, node)
    return None


def _record(fired: Rule, before: UOp, after: UOp) -> None:
    if (trace := active_trace.get()) is not None:
        trace.firings.append(Firing(fired.name, fired.explanation, before, after))


def rebuild(root: UOp, build: Callable[[UOp, list[UOp]], UOp], enter: Callable[[UOp], bool] | None = None) -> UOp:
    """Visits each node once, sources first. `build` gets the old node and its new sources."""
    new: dict[UOp, UOp] = {}
    origins = active_origins.get() or {}
    for node in root.toposort(enter):
        built = new[node] = build(node, [*map(new.get, node.src, node.src)])
        if built is not node and node in origins:
            origins.setdefault(built, origins[node])
    return new[root]


def substitute(root: UOp, replacements: Mapping[UOp, UOp]) -> UOp:
    """The graph with some nodes swapped for others, all at once. The replacements are not searched."""
    return rebuild(root, lambda node, src: replacements[node] if node in replacements else node.with_src(src))


def traced(graph: UOp, transform: Callable[[UOp], UOp], name: str = "", explanation: str = "") -> UOp:
    """Runs one rewrite, and records it if a trace is being kept. By default the function names and explains itself."""
    result = graph
    try:
        result = transform(graph)
    finally:
        if (trace := active_trace.get()) is not None:
            explanation = explanation or inspect.getdoc(transform) or ""
            trace.close_rewrite(name or transform.__name__, explanation, graph, result)
    return result
