"""From a tensor graph to kernels: fusion, then memory, then loops."""

from nbtensor.ir import Ops, UOp, verify
from nbtensor.ir.verify import Stage, checked
from nbtensor.schedule.body import launch_of
from nbtensor.schedule.calls import calls_of
from nbtensor.schedule.fusion import fuse
from nbtensor.schedule.memory import Memory
from nbtensor.schedule.plan import Plan


def schedule(graph: UOp) -> Plan:
    slots = 1 + max((node.slot for node in graph.toposort() if node.op is Ops.BUFFER), default=-1)
    memory = Memory(fuse(checked(graph, Stage.TENSOR)), slots)
    plan = Plan(graph, tuple(map(launch_of, memory.placed)), slots, tuple(memory.temporaries))
    if verify.enabled:
        checked(calls_of(plan), Stage.SCHEDULE)
    return plan
