"""The programs of `programs/routines.cells`, each as one loop that stores no temporary."""

import numpy as np
from numba import prange

from benchmarks.numba_forms.compiling import serial, threaded

PARTS = 16


@threaded
def _histogram(x, y):
    counts = np.zeros((PARTS, 128), np.int64)
    for part in prange(PARTS):
        for i in range(len(x) * part // PARTS, len(x) * (part + 1) // PARTS):
            value = x[i] * y[i] + 1
            if 1 <= value <= 2:
                counts[part, min(int((value - 1) * 100), 99)] += 1
    return counts.sum(0)[:100]


@threaded
def _sums(x, y, squares):
    sums = np.zeros((PARTS, 1000))
    for part in prange(PARTS):
        for i in range(len(x) * part // PARTS, len(x) * (part + 1) // PARTS):
            sums[part, int(x[i] * 1000)] += y[i] * y[i] if squares else y[i]
    return sums.sum(0)


@threaded
def _ranks(grid, x, y):
    ranks = np.empty(len(x), np.int64)
    for i in prange(len(x)):
        ranks[i] = np.searchsorted(grid, x[i] * y[i])
    return ranks


@threaded
def _interpolated(grid, heights, x, y):
    values = np.empty(len(x))
    for i in prange(len(x)):
        at = min(max(x[i] * y[i], grid[0]), grid[-1])
        j = min(np.searchsorted(grid, at, "right"), len(grid) - 1) - 1
        values[i] = (heights[j + 1] - heights[j]) / (grid[j + 1] - grid[j]) * (at - grid[j]) + heights[j]
    return values


@serial
def _kept(x, y):
    kept, count = np.empty(len(x) + 1), 0
    for i in range(len(x)):
        kept[count] = x[i] * 2 + 1
        count += x[i] * y[i] > 0.2
    return kept[:count]


def fed_histogram(x, y):
    return {"counts": _histogram(x, y)}


def fed_bincount(x, y):
    return {"sums": _sums(x, y, False)}


def fed_add_at(x, y):
    return {"sums": _sums(x, y, True)}


def fed_searchsorted(grid, x, y):
    return {"ranks": _ranks(grid, x, y)}


def fed_interp(grid, heights, x, y):
    return {"values": _interpolated(grid, heights, x, y)}


def fed_mask(x, y):
    return {"kept": _kept(x, y)}
