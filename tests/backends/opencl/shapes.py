"""Graphs that need every part of a GPU's schedules, in sizes that fit no group and no tile."""

import numpy as np

from nbtensor.ir import Ops
from tests.graphs import Graph, matmul, total, window


def elementwise(length):
    graph = Graph()
    x = graph.input(length)
    return graph.store(x * 3 + graph.input(length), into=x)


def whole_sum(length):
    graph = Graph()
    return graph.store(total(graph.input(length), 0))


def two_sums(first, second):
    graph = Graph()
    return graph.store(total(graph.input(first), 0) - total(graph.input(second), 0, op=Ops.MAX))


def column_sums(rows, columns):
    graph = Graph()
    return graph.store(total(graph.input(rows, columns, dtype=np.int32), 0))


def centred_rows(rows, columns):
    graph = Graph()
    x = graph.input(rows, columns, dtype=np.float32)
    lowered = x - total(x, 1, op=Ops.MAX).expand(x.shape)
    return graph.store(lowered * total(lowered, 1).expand(x.shape), into=x)


def product(rows, depth, columns):
    graph = Graph()
    left, right = graph.input(rows, depth, dtype=np.float32), graph.input(columns, depth, dtype=np.float32)
    return graph.store(matmul(left, right.permute((1, 0))).maximum(0))


def transposed(length):
    graph = Graph()
    x = graph.input(length, length)
    return graph.store(x + x.permute((1, 0)))


def stencil(rows, columns):
    graph = Graph()
    u = graph.input(rows, columns)
    above, below = (u.shrink([(start, start + rows - 2), (start, start + columns - 2)]) for start in (0, 2))
    return graph.store(u.assign(window(u.shape, np.s_[1:-1, 1:-1]), above + below))


def running_totals(rows, columns):
    graph = Graph()
    return graph.store(graph.input(rows, columns).scan_axis(Ops.ADD, 0))


AWKWARD = [
    (elementwise, 1),
    (elementwise, 257),
    (elementwise, 1025),
    (whole_sum, 17),
    (whole_sum, 257),
    (whole_sum, 8209),
    (two_sums, 12289, 9001),
    (column_sums, 2053, 33),
    (centred_rows, 17, 257),
    (centred_rows, 67, 31),
    (product, 1, 33, 17),
    (product, 33, 17, 65),
    (product, 11, 521, 9),
    (product, 131, 17, 9),
    (transposed, 33),
    (stencil, 13, 37),
    (stencil, 131, 19),
    (running_totals, 7, 33),
]
