from dataclasses import replace

import pytest

from nbtensor.ir import Ops
from nbtensor.ir.verify import Stage, VerificationError, verify
from nbtensor.schedule.calls import calls_of
from tests.graphs import Graph


def plan_with_a_temporary():
    graph = Graph()
    return graph.store(graph.input(40).scan_axis(Ops.ADD, 0) * 2).plan


def test_a_kernel_is_given_the_version_of_a_buffer_that_the_one_before_wrote():
    first, second = (node for node in calls_of(plan_with_a_temporary()).toposort() if node.op is Ops.KERNEL)
    (temporary,) = (source for source in second.src if source.op is Ops.BUFFER_VIEW)
    assert temporary.src[0].src[1:] == (first,)


def test_kernels_out_of_order_are_refused():
    plan = plan_with_a_temporary()
    with pytest.raises(VerificationError, match="no kernel has written"):
        verify(calls_of(replace(plan, launches=plan.launches[::-1])), Stage.PLAN)


def test_a_temporary_that_is_too_small_is_refused():
    with pytest.raises(VerificationError, match="outside its buffer"):
        verify(calls_of(replace(plan_with_a_temporary(), temporaries=(319,))), Stage.PLAN)
