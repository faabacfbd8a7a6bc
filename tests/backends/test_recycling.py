"""The memory of a dead result serves the next one, and nothing else about the arrays changes."""

import os

import numpy as np
import pytest

import nbtensor
from nbtensor.backends.cpu import recycling
from tests import notebook

LENGTH = recycling.SIZES.start // 8 + 1


def reopened():
    """Gives the recycler a whole term ahead of it."""
    recycler = recycling._recycler()
    recycler._timer.cancel()
    if recycler._timer.is_alive():
        recycler._timer.join()
    recycler._close()
    return recycler


def test_a_block_is_handed_on_to_an_array_of_its_size_until_the_term_ends():
    recycler = reopened()
    first = recycling.recycled(np.empty, LENGTH)
    first[:], address = 7, first.ctypes.data
    del first
    other, second = recycling.recycled(np.empty, LENGTH + 1), recycling.recycled(np.empty, LENGTH)
    assert second.ctypes.data == address != other.ctypes.data
    assert (second[1:] == 7).all()
    del second
    recycler._close()
    with notebook.scrambled_memory():
        assert not (recycling.recycled(np.empty, LENGTH)[1:] == 7).all()


def test_the_results_of_repeated_work_are_ordinary_arrays():
    reopened()
    x, doubled = np.arange(float(LENGTH)), nbtensor.jit(lambda x: 2 * x + 1)
    notebook.run("", f"x = np.arange({LENGTH}.0)")
    by_cell = [notebook.run_next("%%uop --quiet\ny = 2 * x + 1").names["y"] for _ in range(3)]
    by_call = [doubled(x) for _ in range(5)]
    for results in (by_cell, by_call):
        np.testing.assert_array_equal(results, [2 * x + 1] * len(results))
        last = results.pop()
        assert np._core.multiarray.get_handler_name(last) == "nbtensor"
        last.resize(2 * LENGTH, refcheck=False)
        np.testing.assert_array_equal(last, np.r_[2 * x + 1, np.zeros(LENGTH)])
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_keeps_no_block_as_it_has_no_timer():
    recycler = reopened()
    recycling.recycled(np.empty, LENGTH)
    if (child := os.fork()) == 0:
        os._exit(recycler._is_open.value)
    assert (os.waitpid(child, 0)[1], recycler._is_open.value) == (0, 1)
