"""What the default schedules make of each kind of kernel, on processors of every vector width."""

import numpy as np
import pytest

from nbtensor import backends
from nbtensor.backends.cpu.compiler import foreign_assembly
from nbtensor.backends.cpu.machine import AARCH64, Machine
from nbtensor.codegen.lower import lower
from nbtensor.codegen.program import Options
from nbtensor.codegen.render import llvm
from nbtensor.ir import Lanes, Ops, UOp
from tests.graphs import Graph, matmul, total

AVX512 = Machine("x86_64-unknown-linux-gnu", "x86-64-v4", ("+avx512bw", "+avx512dq", "+fma"))


def transposed_sum(graph):
    a = graph.input(131, 131)
    return a + a.permute((1, 0))


def short_rows(graph):
    x = graph.input(1003, 13, dtype=np.float32)
    return (x - total(x, 1, op=Ops.MAX).expand(x.shape)).math("exp")


def product(graph):
    return matmul(graph.input(67, 90), graph.input(90, 70))


def product_along_rows(graph):
    return matmul(graph.input(9, 700), graph.input(50, 700).permute((1, 0)))


def deep_product(graph):
    return matmul(graph.input(9000, 20).permute((1, 0)), graph.input(9000, 40))


def running_totals(graph):
    return graph.input(23, 300).scan_axis(Ops.ADD, 1)


def quotients(graph):
    return graph.input(1001, dtype=np.int64) * (1 << 60) // graph.input(1001, dtype=np.int64)


def functions(graph):
    x = graph.input(1001)
    return x.math("tanh") + abs(x).math("log1p") * x.math("cos") + UOp.iota(1001).cast(x.dtype)


KINDS = [transposed_sum, short_rows, product, product_along_rows, deep_product, running_totals, quotients, functions]


def graph_of(kind):
    graph = Graph()
    return graph.store(kind(graph))


def instructions(kind, machine=AVX512):
    (launch,) = graph_of(kind).plan.launches
    return [node for phase in lower(launch.body, machine.target, Options()).phases for node in phase.instructions.src]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("missing", [(), ("avx512", "evex"), ("avx", "evex", "fma", "f16c")], ids=["all", "256", "128"])
def test_the_values_are_the_same_with_narrower_vectors(kind, missing, monkeypatch):
    device = type(backends.find("cpu"))("cpu", Machine.host().without(*missing))
    monkeypatch.setattr(backends, "find", lambda name: device)
    graph_of(kind).check(rtol=1e-6)


def test_kernels_compile_to_vector_code_for_aarch64():
    bodies = [launch.body for kind in KINDS for launch in graph_of(kind).plan.launches]
    texts = [llvm.render(lower(body, AARCH64.target, Options())).text for body in bodies]
    listings = dict(zip(KINDS, (foreign_assembly(text, AARCH64) for text in texts), strict=True))
    assert "fmla\tv" in listings[product]
    assert all(".2d" in listings[kind] or ".4s" in listings[kind] for kind in KINDS if kind is not running_totals)


@pytest.mark.parametrize("kind", [transposed_sum, short_rows])
def test_lanes_that_cut_across_rows_are_transposed_in_registers(kind):
    accesses = [node.arg for node in instructions(kind) if isinstance(node.arg, Lanes)]
    assert {lanes.stride for lanes in accesses} == {1}


@pytest.mark.parametrize("kind", [product, deep_product])
def test_a_matrix_tile_is_a_wmma(kind):
    assert Ops.WMMA in {node.op for node in instructions(kind)}


def test_no_lane_is_left_to_the_scalar_divider():
    assert not any(node.op in (Ops.IDIV, Ops.MOD) and node.dtype.lanes > 1 for node in instructions(quotients))


def test_only_rows_that_come_from_far_away_are_prefetched():
    def text(rows):
        (launch,) = graph_of(lambda graph: total(UOp.buffer(9, rows * 50, "f8").reshape((rows, 50)), 1)).plan.launches
        return llvm.render(lower(launch.body, AVX512.target, Options())).text

    assert "llvm.prefetch" in text(100_000)
    assert "llvm.prefetch" not in text(100)
