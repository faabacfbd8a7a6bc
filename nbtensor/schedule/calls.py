"""A view of a plan as a graph, for the explorer and the verifier. It is the plan itself that runs.

Each KERNEL's sources are the versions of the buffers that it is given.
"""

from __future__ import annotations

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.schedule.plan import Launch, Plan


def calls_of(plan: Plan) -> UOp:
    """Orders the kernels by what they read and write, and gives their temporaries memory."""
    nodes = plan.graph.toposort()
    buffers = {node.slot: node for node in nodes if node.op is Ops.BUFFER}
    variables = {node.slot: node for node in nodes if node.op is Ops.DEFINE_VAR}
    for number, size in enumerate(plan.temporaries):
        identity = UOp(Ops.UNIQUE, arg=number), UOp(Ops.DEVICE, arg="arena")
        buffers[plan.slots + number] = UOp(Ops.BUFFER, dtypes.uint8, identity, size)
    latest = dict(buffers)
    for launch in plan.launches:
        bound = (UOp(Ops.BIND, dtypes.index, pair) for pair in _constants(launch))
        scalars = [*(variables[slot] for slot in launch.scalars), *bound]
        call = UOp(Ops.KERNEL, src=(*_arguments(launch, latest, plan.slots), *scalars), arg=launch.body)
        latest |= {slot: buffers[slot].after(call) for slot in launch.writes}
    return UOp.sink(*(latest[store.src[0].slot] for store in plan.graph.src))


def _arguments(launch: Launch, latest: dict[int, UOp], first_temporary: int) -> list[UOp]:
    """A temporary is bytes, of which each kernel sees the start in a type of its own."""
    pointers = {node.arg: node.pointer for node in launch.body.toposort() if node.op is Ops.DEFINE_GLOBAL}
    return [
        UOp(Ops.BUFFER_VIEW, pointers[position].element, (latest[slot],), (pointers[position].size, 0))
        if slot >= first_temporary and position in pointers
        else latest[slot]
        for position, slot in enumerate(launch.buffers)
    ]


def _constants(launch: Launch) -> list[tuple[UOp, UOp]]:
    numbered = enumerate(launch.constants, len(launch.scalars))
    return [(UOp.variable(slot, dtypes.index), UOp.const(value)) for slot, value in numbered]
