"""Writes docs/ops.md from the ops, the groups and the verifier: `python tools/list_ops.py`."""

from pathlib import Path

from nbtensor import Group, Ops
from nbtensor.ir.verify import ELSEWHERE, Stage

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
GROUPS = {name: group for name, group in vars(Group).items() if isinstance(group, tuple) and group != Group.all}
HEAD = """\
# Ops

A `UOp` has an `op`, a `dtype`, its sources `src` and an argument `arg`. `nbtensor.Ops` holds the ops. The first 88 have
the names and order of tinygrad's, and those after them are what NumPy adds. The verifier holds each stage to its own:

| Stage | Is |
|---|---|
| tensor | A graph of whole arrays, as captured |
| plan | A view of the launches, and of the buffers between them |
| kernel | One nest of loops, while it is transformed |
| program | A kernel's instructions, in order |

Some ops are only a view, built for the Rewrites tab and the verifier from what really runs. `KERNEL`, `BIND`, `UNIQUE`
and `BUFFER_VIEW` show a plan, which runs as a plain list of launches. `PROGRAM`, `SOURCE` and `BINARY` show a compiled
kernel. No rule can change a run through them.

`nbtensor.Group` holds the groups as ordered tuples, such as `Group.alu`, with predicates such as `Group.is_alu(op)`,
and `Group.all`. `Group.mem(op, group)`, `Group.union(a, b)` and `Group.without(group, excluded)` work on any of them.

`python tools/list_ops.py` writes this page from `nbtensor/ir/`.

| # | Op | Meaning | Stages | Groups |
|--:|---|---|---|---|
"""


def row(op):
    stages = ", ".join(stage.name.lower() for stage in Stage if op in stage.value) or ELSEWHERE[op]
    groups = ", ".join(name for name, group in GROUPS.items() if op in group)
    return f"| {op.value} | `{op.name}` | {op.meaning} | {stages} | {groups} |\n"


def page():
    return HEAD + "".join(map(row, Ops))


if __name__ == "__main__":
    PAGE.write_text(page())
