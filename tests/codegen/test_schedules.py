import math

import numpy as np
import pytest

from nbtensor import backends
from nbtensor.codegen.lower import lower
from nbtensor.codegen.program import Options, ScheduleError
from nbtensor.codegen.render import loops
from nbtensor.ir import Ops
from tests.graphs import Graph, matmul, total


def product():
    graph = Graph()
    return graph.store(matmul(graph.input(37, 53), graph.input(53, 41)))


def product_added_in_place():
    graph = Graph()
    old = graph.input(37, 41)
    return graph.store(old + matmul(graph.input(37, 53), graph.input(53, 41)), into=old)


def two_sums_in_turn():
    graph = Graph()
    return graph.store(total(total(graph.input(5, 6, 7), 2, op=Ops.MAX), 1))


def centred_in_place():
    graph = Graph()
    x = graph.input(23, 77)
    return graph.store(x - total(x, 1).expand(x.shape), into=x)


def running_total():
    graph = Graph()
    return graph.store(graph.input(19, 21).scan_axis(Ops.ADD, 0))


def shared_exponential():
    graph = Graph()
    e = graph.input(23, 77).math("exp")
    return graph.store(e / total(e, 1).expand(e.shape))


@pytest.mark.parametrize(
    ("make", "schedule"),
    [
        (product, "none"),
        (product, "reorder j i; split k 8; split i 5"),
        (product, "lanes j 16; unroll i 6; reorder j i; thread j 1; pack 1 k"),
        (product, "lanes k 8; unroll k 2; unroll j 3; thread i 10"),
        (product, "lanes i 7; thread k 16; thread j 9"),
        (product, "reorder i k j"),
        (product, "reorder k i j; lanes j 8; unroll k 4"),
        (product, "lanes j 8; reorder k j; thread i 5"),
        (product, "split i 8; split j 16; split k 8; reorder i j k i1 k1 j1; pack 2 k1 j1"),
        (product, "reorder k j; split j 8; reorder j k; split k 7"),
        (product_added_in_place, "reorder k i j"),
        (centred_in_place, "lanes j 16; unroll i 4; thread i 2"),
        (centred_in_place, "lanes i 8; unroll j 5; split j 3"),
        (running_total, "lanes j 8; thread j 1"),
        (shared_exponential, "lanes j 16; keep j; split j 2"),
    ],
)
def test_every_legal_schedule_gives_the_same_values(make, schedule):
    (binary,) = make().check(schedule=schedule, rtol=1e-14).binaries
    assert binary.program.schedule == schedule


@pytest.mark.parametrize(
    ("make", "schedule", "reason"),
    [
        (product, "lane j 8", "did you mean 'lanes'"),
        (product, "lanes q 8", "the loops are i, j, k"),
        (product, "lanes j", "write it like this"),
        (product, "split j 0", "at least 1"),
        (product, "lanes j 8; lanes i 8", "already have lanes"),
        (product, "split j 8; lanes j1 4", "varies"),
        (product, "split j 8; reorder j1 j", "must stay inside"),
        (product, "split k 8; reorder k1 j k", "must stay inside"),
        (product, "reorder k j; thread k 8", "must stay innermost"),
        (two_sums_in_turn, "reorder k i", "cannot leave|must stay"),
        (product, "unroll i 30; unroll j 30", "at most 64 copies"),
        (product, "pack 0 j", "not read"),
        (centred_in_place, "thread j 8", "one thread must see all of it"),
        (running_total, "lanes i 4", "needs the one before it"),
    ],
)
def test_an_illegal_schedule_is_refused_with_the_reason(make, schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        make().check(schedule=schedule)


@pytest.mark.parametrize("make", [product, centred_in_place, running_total, shared_exponential])
def test_the_chosen_schedule_can_be_given_back_as_text(make):
    body, target = make().plan.launches[0].body, backends.find("cpu").target
    chosen = lower(body, target, Options())
    again = lower(body, target, Options(chosen.schedule))
    assert [phase.instructions for phase in again.phases] == [phase.instructions for phase in chosen.phases]


def test_a_costly_value_is_computed_once_for_all_passes_over_its_row():
    (binary,) = shared_exponential().check(rtol=1e-14).binaries
    assert loops.render(binary.program).text.count("exp(") == 1


def test_the_loops_are_printed_as_scheduled():
    (binary,) = product().check(schedule="reorder j i").binaries
    assert loops.render(binary.program, {0: ("c", 0), 1: ("a", 0), 2: ("b", 0)}).text == (
        "for j in range(41):\n"
        "    for i in range(37):\n"
        "        total0 = 0.0\n"
        "        for k in range(53):\n"
        "            total0 = total0 + a[i * 53 + k] * b[k * 41 + j]\n"
        "        c[i * 41 + j] = total0\n"
    )


@pytest.mark.parametrize("order", ["ijk", "ikj", "jik", "jki", "kij", "kji"])
def test_the_loops_of_a_product_run_in_any_order(order, device):
    (binary,) = product().check(device, f"reorder {' '.join(order)}").binaries
    lines = loops.render(binary.program).text.partition(" * buffer")[0].splitlines()
    around = {line.index("for"): line.split()[1] for line in lines if "for" in line}
    assert "".join(around.values()) == order


@pytest.mark.parametrize("length", [1000, 100_003, 5_000_011])
def test_a_long_float32_sum_is_about_as_accurate_as_a_pairwise_one(length, device):
    graph = Graph()
    graph.store(total(graph.input(length, dtype=np.float32), 0))
    graph.arrays[0][:] = 0.1
    executable, _ = backends.find(device).prepare(graph.sink, Options())
    executable.run(graph.arrays, [])
    assert math.isclose(graph.arrays[1][0], length * float(np.float32(0.1)), rel_tol=1e-6)
