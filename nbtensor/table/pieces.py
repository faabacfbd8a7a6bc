"""One value made of several that lie side by side."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nbtensor.ir import Window
from nbtensor.ir.args import row_major_strides
from nbtensor.table.unsupported import UnsupportedError
from nbtensor.table.value import Scalar, Value, promoted

MOST_PIECES = 32  # each one is code to compile, and NumPy copies as fast as a kernel does


def joined(pieces: Sequence[Value], axis: int) -> Value:
    if len(pieces) > MOST_PIECES:
        raise UnsupportedError(f"more than {MOST_PIECES} arrays are joined")
    pieces = promoted(*pieces)
    if len({(piece.ndim, piece.shape[:axis], piece.shape[axis + 1 :]) for piece in pieces}) > 1:
        raise ValueError("the shapes do not agree")
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    whole, corner = Scalar(np.zeros((), pieces[0].dtype)[()]).expand(shape), [0] * len(shape)
    for piece in pieces:
        whole = pasted(whole, piece, corner)
        corner[axis] += piece.shape[axis]
    return whole


def pasted(whole: Value, piece: Value, corner: Sequence[int]) -> Value:
    """The whole, with the piece laid over it from that corner on."""
    if piece.shape == whole.shape:
        return piece
    strides = row_major_strides(whole.shape)
    window = Window(piece.shape, strides, sum(at * stride for at, stride in zip(corner, strides, strict=True)))
    return Value(*(old.assign(window, new) for old, new in zip(whole.parts, piece.parts, strict=True)))
