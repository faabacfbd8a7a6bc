import numpy as np
import pytest

from nbtensor.ir import Ops, UOp
from tests.graphs import Graph, RandomGraph, matmul, total, window


def softmax(x):
    e = (x - total(x, len(x.shape) - 1, op=Ops.MAX).expand(x.shape)).math("exp")
    return e, e / total(e, len(x.shape) - 1).expand(x.shape)


def smoothed(u):
    rows, columns = u.shape
    around = u.shrink([(0, rows - 2), (1, columns - 1)]) + u.shrink([(1, rows - 1), (2, columns)])
    return u.assign(window(u.shape, np.s_[1:-1, 1:-1]), around)


def test_a_rows_reductions_and_all_its_results_share_one_kernel():
    graph = Graph()
    for result in softmax(graph.input(100, 300)):
        graph.store(result)
    assert (len(graph.plan.launches), graph.plan.temporaries) == (1, ())
    graph.check(rtol=1e-13)


def test_results_that_only_share_an_intermediate_share_a_kernel():
    graph = Graph()
    shared = graph.input(1000) * graph.input(1000)
    assert len(graph.store(shared + 1).store(shared * 3).store(-shared).plan.launches) == 1


def test_a_row_too_long_for_the_cache_is_folded_by_kernels_of_its_own():
    graph = Graph()
    graph.store(softmax(graph.input(200_000))[1])
    assert len(graph.plan.launches) > 1
    assert all(launch.reason for launch in graph.plan.launches)
    graph.check(rtol=1e-12)


@pytest.mark.parametrize("costly", [False, True])
def test_a_huge_broadcast_is_never_stored(costly):
    graph, shape = Graph(), (70_000, 70_000)
    a = graph.input(70_000)
    gaps = a.reshape((70_000, 1)).expand(shape) - a.expand(shape)
    gaps = gaps.math("exp") if costly else gaps
    assert graph.store(total(gaps, 0)).store(total(gaps, 1)).plan.temporaries == ()


def test_a_costly_value_that_is_broadcast_is_computed_once():
    graph = Graph()
    graph.store(graph.input(500, 400) * graph.input(400).math("exp").expand((500, 400)))
    assert graph.plan.temporaries == (400 * 8,)


def test_a_matrix_product_takes_its_epilogue_along():
    graph = Graph()
    product = matmul(graph.input(40, 50), graph.input(50, 70))
    assert len(graph.store((product + graph.input(70).expand((40, 70))).maximum(0)).plan.launches) == 1
    graph.check()


def test_a_stencil_loop_swaps_two_buffers_and_reuses_its_kernel():
    graph = Graph()
    u = graph.input(150, 131)
    for _ in range(10):
        u = smoothed(u)
    plan = graph.store(u).plan
    assert len(plan.temporaries) <= 2
    assert len({launch.body for launch in plan.launches}) <= 3
    graph.check()


def test_an_update_at_the_same_index_needs_no_temporary():
    graph = Graph()
    x = graph.input(33, 1001)
    graph.store(x - total(x, 1).expand(x.shape), into=x)
    assert graph.plan.temporaries == ()
    graph.check()


def test_an_update_that_reads_its_neighbours_sees_the_old_values(device):
    graph = Graph()
    x, y, z = graph.input(61, 61), graph.input(61, 61), graph.input(61, 61)
    graph.store(smoothed(x), into=x).store(z.permute((1, 0)), into=y).store(y + x, into=z).check(device)


def test_many_small_writes_share_one_kernel():
    graph = Graph()
    joined = UOp.const(0, np.float64).expand((60, 50))
    for row in range(60):
        joined = joined.assign(window((60, 50), np.s_[row]), graph.input(50) + 1)
    assert len({launch.body for launch in graph.store(joined).plan.launches}) == 2
    graph.check()


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    graph = Graph()
    value = step = graph.input(100)
    for _ in range(5000):
        value = value + step
    assert max(len(launch.nodes) for launch in graph.store(value).plan.launches) < 1300
    graph.check()


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_agree_with_numpy(seed):
    RandomGraph(seed).check()
