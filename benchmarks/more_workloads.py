"""Workloads of other shapes than the main ones. They were first timed after the heuristics had been tuned on those."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

WORKLOADS = {}
f32 = np.float32


def workload(make_args):
    def register(kernel):
        WORKLOADS[kernel.__name__] = (kernel, make_args)
        return kernel

    return register


@workload(lambda r: [r.random((2000, 2000), f32), r.random((5, 5), f32)])
def image_filter(image, weights):
    return np.sum(sliding_window_view(image, (5, 5)) * weights, axis=(2, 3))


@workload(lambda r: [r.random(4_000_000), r.random(31)])
def moving_filter(signal, taps):
    return sliding_window_view(signal, 31) @ taps


@workload(lambda r: [r.standard_normal(1_000_000), np.linspace(-4, 4, 33)])
def counts_between(values, edges):
    return np.sum((values[:, None] >= edges[:-1]) & (values[:, None] < edges[1:]), axis=0)


@workload(lambda r: [r.standard_normal((4000, 1000))])
def random_walks(shocks):
    prices = 100 * np.exp(np.cumsum(0.0002 + 0.01 * shocks, axis=1))
    return np.max(1 - prices / np.maximum.accumulate(prices, axis=1), axis=1)


@workload(lambda r: [r.random((2000, 2000))])
def summed_area(image):
    return np.cumsum(np.cumsum(image, axis=0), axis=1)


@workload(lambda r: [r.integers(0, 2**32, 8_000_000, np.uint32)])
def hashing(keys):
    h = (keys ^ (keys >> 16)) * np.uint32(0x85EBCA6B)
    h = (h ^ (h >> 13)) * np.uint32(0xC2B2AE35)
    return (h ^ (h >> 16)) % np.uint32(1009)


@workload(lambda r: [r.integers(0, 2, (1024, 1024), np.uint8)])
def life(board):
    for _ in range(10):
        rows = board + np.roll(board, 1, axis=0) + np.roll(board, -1, axis=0)
        neighbours = rows + np.roll(rows, 1, axis=1) + np.roll(rows, -1, axis=1) - board
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
    return board


@workload(lambda r: [r.integers(0, 256, (2000, 3000, 3), np.uint8)])
def greyscale(photo):
    return (0.299 * photo[..., 0] + 0.587 * photo[..., 1] + 0.114 * photo[..., 2]).astype(np.uint8)


@workload(lambda r: [r.standard_normal((3_000_000, 3))])
def unit_vectors(v):
    return v / np.sqrt(np.sum(v * v, axis=1, keepdims=True))


@workload(lambda r: [r.standard_normal((300_001, 13), f32)])
def odd_rows(logits):
    top = np.max(logits, axis=1, keepdims=True)
    return logits - top - np.log(np.sum(np.exp(logits - top), axis=1, keepdims=True))


@workload(lambda r: [r.random((3000, 3000))])
def symmetrise(a):
    return 0.5 * (a + a.T)


@workload(lambda r: [r.standard_normal((200_000, 48))])
def covariance(x):
    centred = x - np.mean(x, axis=0)
    return centred.T @ centred / (len(x) - 1)


@workload(lambda r: [r.random(4096), r.uniform(0, 4095, 5_000_000)])
def table_lookup(table, position):
    below = position.astype(np.int64)
    share = position - below
    return (1 - share) * table[below] + share * table[below + 1]


@workload(lambda r: [r.random((160, 160, 160))])
def laplacian(u):
    inner = u[1:-1, 1:-1, 1:-1]
    along = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return along + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * inner
