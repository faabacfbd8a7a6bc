"""Arrays that are huge, mapped from files, read-only, unaligned or byte-swapped give NumPy's answers."""

import numpy as np
import pytest

import nbtensor
from tests.notebook import assert_same_as_plain

HUGE = 2**31 + 1000
WORK = "y = np.sqrt(x * x + 1)[::-1]\ntotals = x.sum(axis=0)\nproduct = x.T @ x\npicked = x[[3, 1]]"
UPDATE = "x[1:] += x[:-1]\nx[x > 1] = 0\nnp.negative(x, out=x)"
ODD = {
    "unaligned": "x = np.frombuffer(bytearray(b' ' + x.tobytes()), offset=1).reshape(x.shape)",
    "packed field": "records = np.zeros(x.shape, 'i1, f8'); records['f1'] = x; x = records['f1']; del records",
    "byte-swapped": "x = x.astype('>f8')",
    "mapped": "np.save(path, x); x = np.load(path, mmap_mode='r+')",
    "mapped, as a plain array": "np.save(path, x); x = np.asarray(np.load(path, mmap_mode='r+'))",
    "mapped read-only": "np.save(path, x); x = np.asarray(np.load(path, mmap_mode='r'))",
    "read-only": "x.flags.writeable = False",
}


@pytest.mark.parametrize("cell", [WORK, UPDATE], ids=["reading", "writing"])
@pytest.mark.parametrize("kind", ODD)
def test_odd_array(kind, cell, device, tmp_path):
    setup = f"path = {str(tmp_path / 'x.npy')!r}\nx = rng.normal(size=(37, 19))\n{ODD[kind]}"
    outcome = assert_same_as_plain(cell, setup, f"--device {device}", rounds=["totals", "product"])
    assert (outcome.error is not None) == (cell is UPDATE and "read-only" in kind)


def test_positions_beyond_32_bits():
    """Untouched pages of zeros take no memory."""
    x = np.zeros(HUGE, np.int8)
    x[[5, 2**31 - 1, 2**31 + 7, -1]] = 1, 2, 9, 3

    def look(x):
        return (x * 2).sum(), x.argmax(), x[::-1].argmax(), x.reshape(-1, 8).max(axis=0), x[np.array([2**31 + 7, -1])]

    total, position, from_end, columns, picked = nbtensor.jit(look, strict=True)(x)
    assert (total, position, from_end) == (30, 2**31 + 7, 992)
    assert (columns.tolist(), picked.tolist()) == ([0, 0, 0, 0, 0, 1, 0, 9], [9, 3])


def test_a_range_beyond_32_bits_is_never_stored():
    assert nbtensor.jit(lambda: (np.arange(HUGE) >> 30).sum(), strict=True)() == 2**30 + 2 * 1000
