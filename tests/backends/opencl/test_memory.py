import itertools
import mmap

import numpy as np
import pyopencl as cl
import pytest

from nbtensor.backends.opencl import transfers
from nbtensor.backends.opencl.stretches import stretches
from nbtensor.codegen.program import Options
from tests.backends.opencl import shapes
from tests.backends.opencl.devices import GPU, limited, run_on
from tests.graphs import total


def centred():
    graph = shapes.Graph()
    x = graph.input(4200, 9)
    return graph.store(x - total(x, 0).expand(x.shape))


def test_each_input_goes_up_once_and_only_results_come_down():
    graph = centred()
    executable = graph.check(GPU)
    events = executable.run(graph.arrays, [])
    assert executable.plan.temporaries
    assert [(event.kind, event.number, event.size) for event in events] == [
        ("upload", 0, 4200 * 9 * 8),
        ("kernel", 0, 0),
        ("kernel", 1, 0),
        ("download", 1, 4200 * 9 * 8),
    ]
    assert all(event.seconds > 0 for event in events)


def moved(events):
    return [(event.kind, event.size) for event in events if event.size]


def differences(x):
    return x[2:] - x[:-2] + x[1:-1]


@pytest.fixture
def shared(monkeypatch):
    """The start and the size of each stretch of the host's memory that a buffer is laid over."""
    make, seen = cl.Buffer, []

    def spy(context, flags, size=0, hostbuf=None):
        seen.extend([] if hostbuf is None else [(hostbuf.ctypes.data, hostbuf.nbytes)])
        return make(context, flags, size, hostbuf)

    monkeypatch.setattr(cl, "Buffer", spy)
    return seen


def test_a_cpu_driver_copies_only_what_is_unaligned():
    graph = shapes.elementwise(3)
    executable, _ = limited(shares_memory=True, is_cpu=True).prepare(graph.sink, Options())
    x, y = graph.arrays
    assert moved(executable.run([x.copy(), y], [])) == []
    result, unaligned = x.copy(), np.frombuffer(b"\0" + y.tobytes(), offset=1)
    assert moved(executable.run([result, unaligned], [])) == [("upload", 24)]
    np.testing.assert_array_equal(result, 3 * x + y)


def test_overlapping_views_go_up_once():
    x = np.random.default_rng(0).random(1000)
    result, run = run_on(limited(), differences, x)
    np.testing.assert_array_equal(result, differences(x))
    assert [moved(part.events) for part in run._parts.values()] == [[("upload", 8000), ("download", 7984)]]


def test_overlapping_views_share_one_buffer_over_the_hosts_memory(shared):
    x = np.random.default_rng(0).random(1000)
    result, _ = run_on(limited(shares_memory=True, is_cpu=True), differences, x)
    np.testing.assert_array_equal(result, differences(x))
    assert sorted(shared) == sorted([(x.ctypes.data, x.nbytes), (result.ctypes.data, result.nbytes)])


def test_a_gpu_in_the_hosts_memory_shares_whole_pages_and_says_what_it_copies(shared):
    x = np.random.default_rng(0).random(1000)
    result, run = run_on(limited(shares_memory=True), differences, x)
    np.testing.assert_array_equal(result, differences(x))
    ((start, size),) = shared
    assert start % mmap.PAGESIZE == size % mmap.PAGESIZE == 0
    assert [moved(part.events) for part in run._parts.values()] == [[("download", 7984)]]


@pytest.mark.parametrize("unit", [None, 1, 64])
def test_any_views_are_found_in_their_stretches_and_shared_ones_never_overlap(unit):
    rng = np.random.default_rng(0)
    memory = rng.integers(0, 256, 1024, np.uint8)
    for _ in range(200):
        arrays = {0: memory[rng.integers(64, 72) :][:64].view(np.int32)}
        for slot in range(1, 6):
            size = rng.choice([1, 2, 8])
            arrays[slot] = memory[rng.integers(136, 500) :][: size * rng.integers(1, 30)].view(f"u{size}")
        found = stretches(arrays, {0}, unit)
        assert sorted(slot for stretch in found for slot in stretch.offsets) == list(arrays)
        for stretch in found:
            for slot, offset in stretch.offsets.items():
                array = arrays[slot]
                assert stretch.memory[offset * array.itemsize :][: array.nbytes].tobytes() == array.tobytes()
                assert array.flags.aligned or not stretch.is_shared
        pairs = itertools.combinations([stretch.memory for stretch in found if stretch.is_shared], 2)
        assert not any(np.shares_memory(*pair) for pair in pairs)


def test_a_large_array_goes_up_and_comes_down_in_pieces(monkeypatch):
    monkeypatch.setattr(transfers, "thread_limit", lambda: 3)
    connection = limited()._connection
    sent = np.random.default_rng(0).integers(0, 256, transfers.FEWEST_PIECES * transfers.PIECE_BYTES + 77, np.uint8)
    buffer, direct, received = connection.allocate(sent.size), np.zeros_like(sent), np.zeros_like(sent)
    connection.transfers.upload(sent, buffer)
    cl.enqueue_copy(connection.queue, direct, buffer)
    connection.transfers.download(buffer, received)
    assert np.array_equal(direct, sent)
    assert np.array_equal(received, sent)
