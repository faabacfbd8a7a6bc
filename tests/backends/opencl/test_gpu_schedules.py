"""A GPU's schedules, forced on PoCL and on Oclgrind's simulator."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import nbtensor
from nbtensor.codegen.lower import lower
from nbtensor.codegen.nest import Nest, memory_of
from nbtensor.codegen.program import Options, ScheduleError
from nbtensor.ir import Ops, UOp
from nbtensor.ir.dtypes import Space
from nbtensor.ir.rewrite import substitute
from nbtensor.ir.symbolic import simplify
from nbtensor.runs.listings import TYPICAL_GPU
from tests.backends.opencl import shapes
from tests.graphs import Graph, RandomGraph, matmul, total

GPU = "opencl:as-gpu"
COMPLAINT = re.compile("data race|Invalid|divergence")


def lowered(graph, target=TYPICAL_GPU, schedule=None):
    (launch,) = graph.plan.launches
    return lower(launch.body, target, Options(schedule))


def unfilled(*shape):
    """A large input that takes no memory, for kernels that are only looked at."""
    return UOp.buffer(1, int(np.prod(shape)), np.float32).reshape(shape)


def storing(value):
    graph = Graph()
    return graph.store(value, into=UOp.buffer(0, value.size, value.dtype))


@pytest.mark.parametrize("case", shapes.AWKWARD, ids=lambda case: f"{case[0].__name__}{case[1:]}")
def test_awkward_sizes_give_numpys_answers(case):
    case[0](*case[1:]).check(GPU)


def test_empty_arrays_give_numpys_answers():
    def work(x, w):
        return x * 2, x.sum(axis=0), x.T @ x, x @ w

    arguments = np.ones((0, 3)), np.ones((3, 2))
    for got, wanted in zip(nbtensor.jit(work, device=GPU)(*arguments), work(*arguments), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("graph", "schedule"),
    [
        (shapes.centred_rows(17, 50), "local j 12; local i 3"),
        (shapes.column_sums(700, 9), "lanes i 4; local j 5; thread j 7"),
        (shapes.product(19, 23, 21), "local i 3; local j 5; unroll j 2; split k 10; share k1; thread k 2"),
    ],
)
def test_groups_set_by_hand_give_the_same_values(graph, schedule):
    graph.check(GPU, schedule)


def test_padding_changes_no_value_on_the_cpu():
    shapes.centred_rows(17, 50).check("cpu", "pad j 16; pad i 4; lanes j 16")


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        ("local i 32; local j 32", "groups of 1,024 work-items, and this device has 256"),
        ("local i 0", "between 1 and"),
        ("share k", "use `local` first"),
        ("local i 16; local j 16; share j", "loop of a reduction"),
        ("local i 16; local j 16; share k", "bytes of scratch memory"),
        ("local i 8; local j 8; split k 8; share k1; local k 2", "must come before share"),
        ("local i 8; pack 1 k", "with `share`"),
        ("split i 7; local i 4; local k 8", "cannot wait for one another"),
    ],
)
def test_groups_that_cannot_work_are_refused_with_the_reason(schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        lowered(shapes.product(40, 1000, 40), schedule=schedule)


@pytest.mark.parametrize(
    "value",
    [
        unfilled(4096, 1024) * 2,
        total(unfilled(1 << 24), 0),
        total(unfilled(4096, 1024), 1),
        total(unfilled(4096, 1024), 0),
        total(unfilled(1024, 4096).permute((1, 0)), 1),
        matmul(unfilled(512, 512), unfilled(512, 512)),
    ],
    ids=["elementwise", "sum", "row sums", "column sums", "transposed sums", "product"],
)
def test_very_many_items_run_and_neighbours_touch_neighbouring_memory(value):
    first = lowered(storing(value)).phases[0]
    assert first.group_size == 256
    assert first.tasks >= 64
    nest = Nest(first.instructions)
    (item,) = (special for special in nest.having(Ops.SPECIAL) if special.arg == "item")
    counters = dict.fromkeys(nest.having(Ops.RANGE, Ops.SPECIAL), UOp.const(0))
    assert nest.loads
    for load in nest.loads:
        offsets = [simplify(substitute(load.src[0].src[1], counters | {item: UOp.const(n)})).arg for n in range(16)]
        assert np.all(np.diff(offsets) == 1)


def test_a_long_sum_is_two_stages_of_trees():
    phases = lowered(storing(total(unfilled(1 << 24), 0))).phases
    assert [(phase.tasks > 1, bool(Nest(phase.instructions).having(Ops.BARRIER))) for phase in phases] == [
        (True, True),
        (False, True),
    ]


def test_a_product_multiplies_only_what_is_in_local_memory():
    (phase,) = lowered(storing(matmul(unfilled(1024, 1024), unfilled(1024, 1024)))).phases
    factors = [factor for node in Nest(phase.instructions).having(Ops.MULACC) for factor in node.src[:2]]
    assert len(factors) == 2 * 16
    assert {memory_of(factor).pointer.space for factor in factors} == {Space.LOCAL}


@pytest.mark.parametrize(("group_size", "local_bytes"), [(1, 0), (24, 100), (64, 1024), (1024, 64 * 1024)])
def test_schedules_keep_within_a_devices_limits(group_size, local_bytes):
    target = replace(TYPICAL_GPU, group_size=group_size, local_bytes=local_bytes)
    graphs = [*(make(*sizes) for make, *sizes in shapes.AWKWARD), *map(RandomGraph, range(15))]
    for launch in (launch for graph in graphs for launch in graph.plan.launches):
        for phase in lower(launch.body, target, Options()).phases:
            assert phase.group_size <= group_size
            assert phase.scratch_bytes <= local_bytes


def test_oclgrind_complains_exactly_when_a_barrier_is_removed(program, pytestconfig):
    script = [sys.executable, "-m", "tests.backends.opencl.under_oclgrind"]
    command = [program("oclgrind"), "--data-races", "--uniform-writes", "--max-errors", "1000000", *script]
    finished = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr[-3000:]
    (simulator, _), *runs = (section.partition("\n")[::2] for section in finished.stderr.split("\n## ")[1:])
    assert "Oclgrind" in simulator
    broken = [title for title, _ in runs if title.startswith("broken")]
    assert len(broken) == 4
    assert [title for title, log in runs if COMPLAINT.search(log)] == broken
