"""Copies between the host's memory and a device's own.

A GPU can fetch only from memory that is pinned, and NumPy's is not. Left to itself, a driver passes an array through
pinned memory on one thread, at a fraction of the link's speed. Here several threads do, a piece at a time.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from nbtensor.backends.cpu.limits import thread_limit

PIECE_BYTES = 2 * 1024 * 1024
FEWEST_PIECES = 4
MOST_THREADS = 8

Bytes = NDArray[np.uint8]


class Transfers:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue, self._lock = queue, threading.Lock()
        self._helpers = ThreadPoolExecutor(MOST_THREADS - 1, "nbtensor")

    def upload(self, memory: Bytes, buffer: cl.Buffer) -> None:
        def move(piece: Bytes, pinned: Bytes, offset: int) -> None:
            pinned[:] = piece
            cl.enqueue_copy(self._queue, buffer, pinned, dst_offset=offset, is_blocking=False).wait()

        if not self._in_pieces(memory, move):
            cl.enqueue_copy(self._queue, buffer, memory)

    def download(self, buffer: cl.Buffer, memory: Bytes) -> None:
        def move(piece: Bytes, pinned: Bytes, offset: int) -> None:
            cl.enqueue_copy(self._queue, pinned, buffer, src_offset=offset, is_blocking=False).wait()
            piece[:] = pinned

        if not self._in_pieces(memory, move):
            cl.enqueue_copy(self._queue, memory, buffer)

    def _in_pieces(self, memory: Bytes, move: Callable[[Bytes, Bytes, int], None]) -> bool:
        """Does nothing, and says so, where one copy is quicker."""
        pieces = memory.size // PIECE_BYTES
        if pieces < FEWEST_PIECES or (threads := min(pieces, thread_limit(), MOST_THREADS)) < 2:
            return False
        offsets = iter(range(0, memory.size, PIECE_BYTES))

        def work(pinned: Bytes) -> None:
            for offset in offsets:
                piece = memory[offset : offset + PIECE_BYTES]
                move(piece, pinned[: piece.size], offset)

        with self._lock:
            own, *others = self._pinned[:threads]
            helping = []
            try:
                for pinned in others:
                    helping.append(self._helpers.submit(work, pinned))
                work(own)
            finally:
                wait(helping)
        for each in helping:
            each.result()
        return True

    @cached_property
    def _pinned(self) -> Bytes:
        """A row for each thread."""
        flags, shape = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, (MOST_THREADS, PIECE_BYTES)
        buffer = cl.Buffer(self._queue.context, flags, MOST_THREADS * PIECE_BYTES)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        mapping: Any = cl.enqueue_map_buffer(self._queue, buffer, access, 0, shape, np.uint8)
        return np.asarray(mapping[0])
