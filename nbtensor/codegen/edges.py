"""Spare a target that has no masked loads the gates that only keep a vector inside its buffer.

In: a vectorised kernel. Out: the same kernel, in which a LOOSE load of neighbours has no gate. The renderer loads
such a vector whole wherever it lies inside its buffer, which is everywhere but at the two ends.
"""

from __future__ import annotations

from nbtensor.ir import Ops, UOp
from nbtensor.ir.args import LOOSE
from nbtensor.ir.rewrite import rewrite, rule


def ungate_edges(body: UOp) -> UOp:
    """Drops the gates that only keep a vector of neighbours inside its buffer."""
    return rewrite(body, [drop_edge_gate])


@rule(Ops.INDEX)
def drop_edge_gate(address: UOp) -> UOp | None:
    """What is read beyond a buffer's ends goes unused, so one test for the whole vector will do."""
    is_loose = address.tag == LOOSE and address.arg is not None and address.arg.stride == 1
    return address.with_src(address.src[:2]) if is_loose else None
