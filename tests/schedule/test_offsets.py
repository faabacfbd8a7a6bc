import numpy as np

from nbtensor.ir import Ops
from tests.graphs import Graph, total, window


def shortest_paths(steps):
    graph = Graph()
    d = graph.input(150, 150, dtype=np.int64)
    for k in range(1, steps + 1):
        through = d.shrink([(0, 150), (k, k + 1)]).expand(d.shape) + d.shrink([(k, k + 1), (0, 150)]).expand(d.shape)
        d = d.maximum(through).contiguous()
    return graph.store(d)


def test_passes_that_differ_only_in_offsets_share_a_kernel(device):
    assert len({binary.source.text for binary in shortest_paths(12).check(device).binaries}) == 1


def test_the_shared_kernel_serves_later_passes_too():
    assert shortest_paths(3).plan.launches[0].body is shortest_paths(40).plan.launches[-1].body


def test_windows_that_move_are_written_where_they_belong():
    graph = Graph()
    x = graph.input(9, 300)
    for row in range(1, 7):
        part = window(x.shape, (slice(row, row + 3), slice(row, 200 + row)))
        x = x.assign(part, total(x.strided(part), 0, op=Ops.MAX).expand(part.shape) + 1).contiguous()
    executable = graph.store(x).check()
    assert len({launch.body for launch in executable.plan.launches}) < 6
