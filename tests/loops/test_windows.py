"""Overlapping windows stay native, with NumPy's order of adding and the memory order of its results."""

import numpy as np
import pytest

from nbtensor.loops.operations.arrays import order
from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

SETUP = """
from numpy.lib.stride_tricks import sliding_window_view as windows
image, batch, taps = rng.normal(size=(14, 20)), rng.normal(size=(2, 10, 12, 3)), rng.normal(size=(3, 3))
cells, made_before = rng.integers(0, 2, (14, 20)), windows(image, (3, 3))
"""


@pytest.mark.parametrize(
    "expression",
    [
        "windows(image, (3, 3)).max(axis=(2, 3)), windows(cells, (3, 3)).sum((-1, -2))",
        "windows(image, (5, 2))[::2, ::3].mean((2, 3), keepdims=True), windows(image.T, (2, 2)).sum((2, 3))",
        "(made_before * taps).sum((2, 3)), made_before * 2, made_before.prod((2, 3))",
        "windows(image, (2, 11)).sum((2, 3)), windows(image, (i + 2, 3)).std((2, 3))",
        "windows(batch, (2, 3), axis=(1, 2)).sum((4, 5)), windows(batch, (2, 3), axis=(2, 1)).min((4, 5))",
        "np.median(made_before, axis=(2, 3)), np.median(windows(cells, (2, 3)), (2, 3)), np.median(batch, -1)",
        "np.einsum('ijkl,kl->ij', made_before, taps), np.einsum('ijkl,ij->kl', made_before, image[2:, 2:])",
        "np.einsum('nhwcij,ijc->nhw', windows(batch, (2, 3), axis=(1, 2)), batch[0, :2, :3])",
        "image.reshape(7, 2, 5, 4).sum((1, 3)), (image * 1j + 2).reshape(7, 2, 10, 2).mean((1, 3))",
    ],
)
def test_work_on_windows_needs_no_exit(expression, monkeypatch):
    skip_optimising(monkeypatch)
    cell = f"found = []\nfor i in range(9):\n    image[i, i] += 1\n    found.append(({expression}))"
    (loop,) = assert_exact(cell, [SETUP]).loops
    assert not loop.exits


@pytest.mark.parametrize(
    "view", ["(12, 18, 3, 3), (down, across) * 2", "(6, 9, 3, 3), (2 * down, 2 * across, down, across)"]
)
def test_windows_made_by_hand_are_native_once_one_has_been_seen(view):
    cell = f"""
found = []
for i in range(40):
    image[i % 9, 3] += 1
    down, across = image.strides
    found.append((np.lib.stride_tricks.as_strided(image, {view}) * taps).sum((2, 3)))
"""
    (loop,) = assert_exact(cell, [SETUP] * 2).loops
    assert (loop.passes, loop.exits) == (40, {})


def test_windows_whose_strides_come_in_another_order_are_left_to_numpy():
    cell = "found = []\nfor i in range(30):\n    found.append(windows(image, (5, 5))[:, :, :: i % 2 + 1].sum((2, 3)))"
    assert assert_exact(cell, [SETUP]).loops


def test_the_network_for_medians_sorts_any_number_of_values():
    for count in range(1, order._MOST_IN_A_NETWORK + 1):
        values = np.random.default_rng(count).random((count, 3000))
        rising = values.copy()
        for low, high in order._exchanges(count):
            rising[[low, high]] = np.sort(rising[[low, high]], axis=0)
        assert (rising == np.sort(values, axis=0)).all()


def test_einsum_walks_windows_that_it_casts_by_their_own_strides(monkeypatch):
    skip_optimising(monkeypatch)
    cell = """
for i in range(6):
    totals = np.einsum("ijkl,i,j->kl", windows(single, (3, 3)), image[2:, i], image[i, 2:])
    rolling = np.einsum("jl,j->l", windows(single[i], 5), image[0, 4:])
    turned = np.einsum("jl,l->lj", windows(single[i], 5), image[0, :5])
    repeated = np.einsum("jl,l->lj", np.broadcast_to(single[i, :5], (40, 5)), image[0, :5])
"""
    assert assert_exact(cell, [SETUP + "single = image.astype('f4')"]).loops
