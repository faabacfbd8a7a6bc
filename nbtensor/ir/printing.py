"""Graphs as text: one line for each node, sources first."""

from __future__ import annotations

from nbtensor.ir.args import Axis, AxisKind, Variable
from nbtensor.ir.fields import Fields
from nbtensor.ir.ops import Ops

_INLINE = frozenset((Ops.CONST, Ops.LUNIQUE, Ops.UNIQUE, Ops.DEVICE))


def type_text(node: Fields) -> str:
    """Such as `float32[4, 8]`, and nothing for an effect."""
    return "" if node.dtype.kind == "V" else f"{node.dtype}{list(node.shape) or ''}"


def argument_text(node: Fields) -> str:
    match node.arg:
        case None:
            return ""
        case bytes() | str() if node.op in (Ops.SOURCE, Ops.BINARY):
            return f"{len(node.arg):,} {'characters' if node.op is Ops.SOURCE else 'bytes'}"
        case _ if node.op is Ops.KERNEL:
            return f"{len(node.arg.toposort())} nodes"
        case Axis(name, kind):
            return name if kind is AxisKind.LOOP else f"{name} {kind.value}"
        case Variable(slot, _):
            return f"#{slot}"
        case (Ops() as op, axes):
            return f"{op.name} {axes}"
        case Ops() as op:
            return op.name
        case _:
            return repr(node.arg) if node.op in (Ops.CUSTOM, Ops.CUSTOMI) else str(node.arg)


def describe(node: Fields) -> str:
    """The node alone, without its sources."""
    return " ".join(filter(None, (node.op.name, argument_text(node), type_text(node))))


def listing(root: Fields) -> str:
    """The whole graph. Constants and other small leaves are written where they are used."""
    names: dict[Fields, str] = {}
    lines: list[str] = []
    for node in root.toposort():
        if node.op in _INLINE and not node.src and node is not root:
            names[node] = argument_text(node)
            continue
        names[node] = f"%{len(lines)}"
        argument = f" {{{argument_text(node)}}}" if node.arg is not None else ""
        sources = f" {', '.join(names[source] for source in node.src)}" if node.src else ""
        kind = f" : {type_text(node)}" if type_text(node) else ""
        lines.append(f"{names[node]} = {node.op.name}{argument}{sources}{kind}")
    return "\n".join(lines)
