"""Workers that give one element different values are refused, or else found by `--check`."""

from contextlib import nullcontext

import numpy as np
import pytest

import nbtensor
from nbtensor import ovl
from tests import notebook

X, LABELS = np.arange(1.0, 13).reshape(3, 4), np.array([2, 0, 2])


def written_by(write):
    @ovl.operator()
    def op(x, labels):
        out = ovl.output(8, x.dtype)
        write(out, x, labels, *ovl.position_in(x.shape))
        return out

    return op(X, LABELS)


def store(out, at, value, condition=None):
    with nullcontext() if condition is None else ovl.if_(condition):
        out[at] = value


def total_up_to(stop, x):
    total = ovl.variable(0, x.dtype)
    for k in ovl.arange(stop):
        total += x[0, k]
    return total


def in_a_loop(out, x, labels, i, j):
    for k in ovl.arange(4):
        out[k] = x[i, k]


@pytest.mark.parametrize(
    "write",
    [
        lambda out, x, labels, i, j: store(out, 0, x[i, j]),
        lambda out, x, labels, i, j: store(out, j, x[i, j]),
        lambda out, x, labels, i, j: store(out, i + j, x[i, j]),
        lambda out, x, labels, i, j: store(out, j / 2, x[0, j], i < 1),
        lambda out, x, labels, i, j: store(out, labels[i], x[i, j]),
        lambda out, x, labels, i, j: store(out, 0, x[i, 0], x[0, 0] > 0),
        lambda out, x, labels, i, j: store(out, 0, total_up_to(j, x)),
        in_a_loop,
    ],
)
def test_it_is_refused_where_the_indices_show_it(write):
    with pytest.raises(ValueError, match=r"op, in writing output 0 at line \d+: the workers at .* both write one"):
        written_by(write)


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize(
    ("write", "wanted"),
    [
        (lambda out, x, labels, i, j: store(out, j, x[0, j]), [1, 2, 3, 4]),
        (lambda out, x, labels, i, j: store(out, j / 2, x[0, j / 2]), [1, 2, 0, 0]),
        (lambda out, x, labels, i, j: store(out, 1, total_up_to(4, x)), [0, 10, 0, 0]),
        (lambda out, x, labels, i, j: store(out, j, x[i, j], i == 2), [9, 10, 11, 12]),
        (
            lambda out, x, labels, i, j: store(out, j, x[i, j], ovl.logical_and(i == 1, ovl.cast(labels[0], i.dtype))),
            [5, 6, 7, 8],
        ),
        (lambda out, x, labels, i, j: store(out, 0, x[i, j], x[i, j] == 7), [7, 0, 0, 0]),
        (lambda out, x, labels, i, j: store(out, labels[i], 1), [1, 0, 1, 0]),
        (lambda out, x, labels, i, j: (store(out, labels[i], 1), store(out, labels[i], 5)), [5, 0, 5, 0]),
    ],
)
def test_workers_that_agree_or_take_no_part_do_not_race(write, wanted):
    assert ovl.evaluate(written_by(write))[0][:4].tolist() == wanted


def test_check_finds_one_that_depends_on_data():
    setup = "from nbtensor import ovl\nfrom tests.ovl.test_races import store, written_by"
    cell = "%%uop --quiet --check\n(y,) = ovl.evaluate(written_by(lambda y, x, at, i, j: store(y, at[i], x[i, 0])))"
    with pytest.warns(RuntimeWarning, match=r"op: workers 0 and 8 write different values to element \[2\] of output 0"):
        assert notebook.run(cell, setup).error is None
    assert [difference.agrees for difference in nbtensor.last_run().differences] == [False]
