"""Apply a user's own rewrite rules.

In: a graph. Out: the graph once none of the rules fires. If one raises, or gives a node that cannot take the old one's
place, the graph stays as it was, a warning says why, and the trace holds a REWRITE_ERROR.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.own_graphs import value_complaints
from nbtensor.ir.rewrite import Rule, rewrite, traced
from nbtensor.ir.verify import Stage, VerificationError, complaints_about, misplacement
from nbtensor.schedule.plan import Launch

_MAY_BE_NEW = Stage.TENSOR.value - {Ops.BUFFER, Ops.DEFINE_VAR, Ops.CUSTOM_KERNEL, Ops.PATCH, Ops.NOOP}


def with_own_rules(graph: UOp, rules: Sequence[Rule]) -> UOp:
    def your_rules(graph: UOp) -> UOp:
        """Applies the rules that you wrote."""
        return rewrite(graph, map(_verified, rules))

    try:
        return traced(graph, your_rules) if rules else graph
    except Exception as error:
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", ()))
        message = f"your rules were left out, after {type(error).__name__}: {error}{notes}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return graph


def _verified(rule: Rule) -> Rule:
    def checked(node: UOp) -> UOp | None:
        try:
            if (new := rule.replace(node)) is None:
                return None
            if not isinstance(new, UOp):
                raise TypeError(f"a rule gives a UOp or None, not {type(new).__name__}")
            new = new if new.shape else new.expand(node.shape)
            for complaint in _complaints(new, node):
                raise VerificationError(complaint)
            return new
        except Exception as error:
            error.add_note(f"(in {rule.name}, on {node!r})")
            raise

    return replace(rule, replace=checked)


def _complaints(new: UOp, old: UOp) -> Iterator[str]:
    if (new.dtype, new.shape) != (old.dtype, old.shape):
        yield f"{new!r} has another type or shape than the node that it replaces"
    known = set(old.toposort())
    is_in_a_kernel = any(node.op in (Ops.DEFINE_GLOBAL, Ops.RANGE) for node in known)
    for node in () if new in known or is_in_a_kernel else new.toposort(lambda node: node not in known):
        if node.op not in _MAY_BE_NEW or node.dtype not in dtypes.NUMERIC:
            yield misplacement(node, f"{node!r} is not something that a rule can add to a tensor graph")
        yield from (
            f"{node!r} {complaint}"
            for complaints in (value_complaints(node), complaints_about(node, Stage.TENSOR))
            for complaint in complaints
        )


def credited(launch: Launch, origins: dict[UOp, UOp]) -> Launch:
    """The launch in terms of the nodes that were recorded, which are the ones that know their lines."""
    return replace(
        launch,
        nodes=tuple(dict.fromkeys(origins.get(node, node) for node in launch.nodes)),
        stored=tuple(origins.get(node, node) for node in launch.stored),
        origins={step: origins.get(node, node) for step, node in launch.origins.items()},
    )
