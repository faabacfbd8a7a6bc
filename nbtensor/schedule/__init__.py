"""From a tensor graph to kernels: fusion, then memory, then loops."""

from collections.abc import Sequence

from nbtensor.ir import Ops, UOp, verify
from nbtensor.ir.rewrite import Rule
from nbtensor.ir.trace import tracking
from nbtensor.ir.verify import Stage, checked
from nbtensor.schedule.body import launch_of
from nbtensor.schedule.calls import calls_of
from nbtensor.schedule.fusion import fuse
from nbtensor.schedule.memory import Allocation
from nbtensor.schedule.offsets import share_kernels
from nbtensor.schedule.own_rules import credited, with_own_rules
from nbtensor.schedule.plan import Plan
from nbtensor.schedule.sweeps import with_levels_outermost


def plan_of(graph: UOp, rules: Sequence[Rule] = ()) -> Plan:
    """`rules` are the user's own."""
    origins = {node: node for node in graph.toposort()}
    slots = 1 + max((node.slot for node in origins if node.op is Ops.BUFFER), default=-1)
    with tracking(origins):
        rewritten = with_levels_outermost(with_own_rules(graph, rules))
    allocation = Allocation(fuse(checked(rewritten, Stage.TENSOR)), slots)
    launches = [launch_of(placed) for placed in allocation.placed]
    if rewritten is not graph:
        launches = [credited(launch, origins) for launch in launches]
    plan = Plan(graph, share_kernels(launches), slots, tuple(allocation.temporaries))
    if verify.enabled:
        checked(calls_of(plan), Stage.PLAN)
    return plan
