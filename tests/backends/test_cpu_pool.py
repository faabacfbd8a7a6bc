"""The thread pool, driven by kernels that are written out as LLVM text so that each does one known thing."""

import gc
import multiprocessing
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nbtensor.backends import arena, find
from nbtensor.backends.cpu.limits import thread_limit
from nbtensor.backends.device import FAULT
from nbtensor.codegen.program import Phase, Program, Source
from nbtensor.ir import UOp
from nbtensor.schedule.plan import Launch, Plan

FRAME = """
declare i32 @usleep(i32)
declare i64 @pthread_self()
define void @phase0(ptr %buffers, ptr %scalars, i64 %task, ptr %scratch) {{
  %base = load ptr, ptr %buffers
  %mine = getelementptr i64, ptr %base, i64 %task
  {}
  ret void
}}
"""
ADD_SCALAR = """
  %step = load i64, ptr %scalars
  store volatile i64 %step, ptr %scratch
  %kept = load volatile i64, ptr %scratch
  atomicrmw add ptr %mine, i64 %kept monotonic
"""
SLEEP_THEN_SIGN = """
  %microseconds = load i32, ptr %scalars
  call i32 @usleep(i32 %microseconds)
  %thread = call i64 @pthread_self()
  store i64 %thread, ptr %mine
"""
INVERT = """
  %value = load double, ptr %mine
  %inverse = fdiv double 1.0, %value
  store double %inverse, ptr %mine
"""


def executable(code, tasks, task_cost=1e5, launches=1, constants=(), temporaries=()):
    cpu, nothing = find("cpu"), UOp.sink()
    program = Program(nothing, "", (Phase(nothing, nothing, tasks, 1, 64, task_cost),), (), {})
    binary, _ = cpu.load(program, Source(FRAME.format(code), ()))
    launch = Launch(
        body=nothing,
        buffers=(0,),
        scalars=() if constants else (0,),
        constants=constants,
        reads=frozenset(),
        writes=frozenset(),
        nodes=(),
        stored=(),
        origins={},
        reason="",
    )
    plan = Plan(UOp.sink(UOp.variable(0, np.int64)), (launch,) * launches, 1, temporaries)
    return cpu.link(plan, [binary] * launches)


def counts_after_adding(tasks=64, launches=200):
    counts = np.zeros(tasks + 1, np.int64)
    executable(ADD_SCALAR, tasks, 1e4, launches).run([counts], [3])
    return counts.tolist()


def threads_used(task_cost=1e5):
    signatures = np.zeros(40, np.int64)
    executable(SLEEP_THEN_SIGN, 40, task_cost).run([signatures], [2000])
    return len(set(signatures))


def threads_used_out_of(allowed):
    with threadpool_limits(allowed, "nbtensor"):
        return threads_used()


@pytest.fixture
def interrupt_soon():
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    yield timer.start
    timer.cancel()


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(("tasks", "task_cost"), [(1, 1e5), (2, 1e5), (97, 1e4), (10_007, 30), (5, 1)])
def test_each_task_of_each_launch_runs_once(threads, tasks, task_cost):
    counts = np.zeros(tasks + 1, np.int64)
    with threadpool_limits(threads, "nbtensor"):
        events = executable(ADD_SCALAR, tasks, task_cost, launches=100).run([counts], [3])
    assert counts.tolist() == [300] * tasks + [0]
    assert [(event.kind, event.number) for event in events] == [("kernel", number) for number in range(100)]
    assert [event.start for event in events] == sorted(event.start for event in events)


def test_a_launch_is_given_its_constants():
    counts = np.zeros(1, np.int64)
    executable(ADD_SCALAR, 1, constants=(-7,)).run([counts], [3])
    assert counts[0] == -7


def test_sleeping_workers_wake_for_wide_work_and_not_for_small_work():
    with threadpool_limits(3, "nbtensor"):
        assert threads_used() == 3
        time.sleep(0.02)
        assert threads_used() == 3
        assert threads_used(task_cost=10) == 1


def test_threadpoolctl_limits_the_pool_and_restores_it():
    before = thread_limit()
    with threadpool_limits(1):
        assert threads_used() == 1
    assert [each["num_threads"] for each in threadpool_info() if each["user_api"] == "nbtensor"] == [before]


def test_the_pool_keeps_to_its_affinity_and_to_omp_num_threads(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2, 3})
    for setting, expected in [("1", 1), ("2,1", 2), ("64", 4), ("0", 4), ("many", 4)]:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert thread_limit() == expected


def test_many_threads_can_call_at_once():
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda _: counts_after_adding(), range(16)))
    assert results == [[600] * 64 + [0]] * 16


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_works_alone_until_it_is_allowed_workers_of_its_own(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert threads_used_out_of(2) == 2
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert children.apply_async(threads_used).get(timeout=30) == 1
        assert children.apply_async(threads_used_out_of, [2]).get(timeout=30) == 2


def test_an_interrupt_cancels_the_remaining_tasks(interrupt_soon):
    signatures = np.zeros(100_000, np.int64)
    long_job = executable(SLEEP_THEN_SIGN, signatures.size)
    interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        long_job.run([signatures], [5000])
    done = np.count_nonzero(signatures)
    assert counts_after_adding() == [600] * 64 + [0]
    assert 0 < done == np.count_nonzero(signatures) < signatures.size


def test_a_task_that_cannot_stop_keeps_its_memory_and_blocks_nobody(interrupt_soon):
    arrays = [np.zeros(2, np.int64)]
    alive = weakref.ref(arrays[0])
    long_job = executable(SLEEP_THEN_SIGN, 2, task_cost=1e10)
    interrupt_soon()
    with pytest.raises(KeyboardInterrupt):
        long_job.run(arrays, [2_000_000])
    arrays.clear()
    assert not alive().any()
    assert counts_after_adding() == [600] * 64 + [0]
    for thread in threading.enumerate():
        if thread.name == "nbtensor":
            thread.join()
    gc.collect()
    assert alive() is None


def test_a_fault_on_any_thread_is_reported_for_that_run_alone():
    invert = executable(INVERT, 1000)
    for position in (0, 500, 999):
        values = np.ones(1000)
        values[position] = 0
        assert FAULT._replace(number=2) in invert.run([values], [0])
        assert np.isnan(float("inf") - values[position].item())  # leaves a flag raised on this thread
        assert [event.kind for event in invert.run([np.full(1000, np.nan)], [0])] == ["kernel"]


def test_large_temporaries_are_reused_and_then_let_go(monkeypatch):
    monkeypatch.setattr(arena, "SECONDS_KEPT", 0.2)
    own = arena.Arena()
    memory = own.borrow(2 * arena.KEPT_FOR_GOOD)
    assert memory.ctypes.data % arena.ALIGNMENT == 0
    own.give_back(memory)
    assert own.borrow(100) is memory
    own.give_back(memory)
    own._timer.join()
    assert own.borrow(100) is not memory
