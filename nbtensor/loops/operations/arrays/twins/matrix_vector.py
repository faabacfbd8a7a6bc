"""The product of a matrix and a vector of float64, which the pool shares where OpenBLAS would use one thread.

OpenBLAS works on a few neighbouring results at a time, so a part that begins at a multiple of that has the same bits.
"""

from __future__ import annotations

import platform
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import UOp
from nbtensor.loops import code, threads
from nbtensor.loops.code import NULL, WORD
from nbtensor.loops.operations.maths import inner_loop
from nbtensor.loops.routines import routine
from nbtensor.loops.scope import here
from nbtensor.loops.values.arrays import Array

_SIZES = range(40_000, 460_800)  # of the matrix; OpenBLAS shares a larger one itself
_NEIGHBOURS = 16
_SHORTEST = 64  # OpenBLAS has other code for narrow matrices
_OLDEST = [0, 3, 28]  # of its versions that are known to begin sharing there


def is_worth_sharing(matrix: Array) -> UOp:
    is_known = matrix.dtype == np.float64 and matrix.order and matrix.gapless and _has_the_same_bits()
    if not is_known or min(each.highest for each in matrix.shape) < _SHORTEST:
        return code.FALSE
    is_plain = code.all_of(*(each >= _SHORTEST for each in matrix.shape), *(each > 0 for each in matrix.strides))
    is_idle = threads.BY_BLAS.get().eq(0)  # or the parts would go to its threads
    return is_plain & is_idle & (matrix.size >= _SIZES.start) & (matrix.size < _SIZES.stop)


def multiply(target: Array, matrix: Array, vector: Array) -> None:
    """Each row of the matrix gives one result."""
    steps = target.strides[0], *matrix.strides, vector.strides[0]
    block = code.stacked(target.data, matrix.data, vector.data, *matrix.shape, *steps)
    threads.run(_part.address(NULL, NULL, NULL), block, matrix.size * 3 >> 1)
    here().spend(matrix.size >> 5)


@routine("glue")
def _part(block: UOp, part: UOp, parts: UOp) -> None:
    """The last has a few results more, as NumPy would take a single one for a product of two vectors."""
    target, matrix, vector, rows, columns, step, down, across, along = (
        code.load(WORD, block, 8 * number, "stack") for number in range(9)
    )
    first, count = threads.share(rows - _NEIGHBOURS, part, parts, _NEIGHBOURS)
    count += code.choose(part.eq(parts - 1), _NEIGHBOURS, 0)
    with code.when(count > 0):
        inner_loop(np.matmul, (np.dtype(np.float64),) * 3).run(
            [matrix + first * down, vector, target + first * step],
            [1, count, columns, 1],
            [0, 0, 0, down, across, along, 0, step, 0],
        )


@cache
def _has_the_same_bits() -> bool:
    def agrees(matrix: Any, vector: Any) -> bool:
        parts = np.split(matrix, [_NEIGHBOURS, 4 * _NEIGHBOURS])
        found = np.concatenate([each @ vector for each in parts])
        return np.array_equal(found, matrix @ vector) and np.array_equal(found, vector @ matrix.T)

    blas = np.show_config("dicts").get("Build Dependencies", {}).get("blas", {})
    version = [int(each) for each in str(blas.get("version")).split(".")[:3] if each.isdigit()]
    if blas.get("name") != "scipy-openblas" or version < _OLDEST or platform.machine() not in ("x86_64", "AMD64"):
        return False
    samples = (np.random.default_rng(0).normal(size=shape) for shape in ((83, 67), (201, 302), (86, 2101)))
    return all(agrees(matrix, matrix[0].copy()) for each in samples for matrix in (each, np.asfortranarray(each)))
