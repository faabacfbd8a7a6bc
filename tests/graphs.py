"""Tensor graphs built by hand or at random, and a way to hold a device's answers against NumPy's."""

import math

import numpy as np

from nbtensor import backends
from nbtensor.codegen.program import Options
from nbtensor.ir import Ops, UOp, Window
from nbtensor.ir.args import row_major_strides
from nbtensor.ir.evaluate import evaluate
from nbtensor.schedule import plan_of


class Graph:
    """Inputs hold small whole numbers, so that sums are exact in any order."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.arrays, self.stores = [], []

    def input(self, *shape, dtype=np.float64):
        self.arrays.append(self.rng.integers(-4, 5, math.prod(shape)).astype(dtype))
        return UOp.buffer(len(self.arrays) - 1, math.prod(shape), dtype).reshape(shape)

    def store(self, value, into=None):
        target = into if into is not None else self.input(value.size, dtype=value.dtype.numpy)
        self.stores.append((target.src[0] if target.op is Ops.RESHAPE else target).store(value))
        return self

    @property
    def sink(self):
        return UOp.sink(*self.stores)

    @property
    def plan(self):
        return plan_of(self.sink)

    def check(self, device="cpu", schedule=None, rtol=0.0):
        wanted, got = ([array.copy() for array in self.arrays] for _ in range(2))
        with np.errstate(all="ignore"):
            evaluate(self.sink, wanted)
        executable, _ = backends.find(device).prepare(self.sink, Options(schedule))
        executable.run(got, [])
        for expected, actual in zip(wanted, got, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=rtol)
        return executable


def total(value, *axes, op=Ops.ADD):
    return value.reduce_axis(op, axes)


def matmul(left, right):
    shape = (*left.shape, right.shape[-1])
    products = left.reshape((*left.shape, 1)).expand(shape) * right.expand(shape)
    return total(products, len(shape) - 2).reshape((*left.shape[:-1], right.shape[-1]))


def window(shape, slices):
    view = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, row_major_strides(shape))
    part = view[slices]
    return Window(part.shape, part.strides, part.ctypes.data - view.ctypes.data)


class RandomGraph(Graph):
    """Integers, whose wrapping arithmetic gives the same bits however it is grouped."""

    LENGTHS = (1, 2, 3, 4, 5, 7, 8, 12, 17, 33, 64, 70, 257, 1200)
    LARGEST = 150_000

    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick([np.int64, np.int64, np.int32, np.uint8])
        self.lengths = [self.pick(self.LENGTHS) for _ in range(3)]
        self.inputs = []
        self.pool = [self.fresh(self.shape())]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        for _ in range(self.rng.integers(2, 14)):
            value = self.pick([*steps, self.step_combine, self.step_reduce])(self.pick(self.pool[-3:]))
            if value.size <= self.LARGEST:
                self.pool.append(value)
        for value in [self.pool[-1], *(self.pick(self.pool) for _ in range(self.rng.integers(0, 4)))]:
            fitting = [old for old in self.inputs if old.size == value.size and self.rng.random() < 0.6]
            self.inputs = [old for old in self.inputs if old not in fitting[:1]]
            self.store(self.step_permute(value) if self.rng.random() < 0.2 else value, *fitting[:1])

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def shape(self):
        shape = tuple(self.pick(self.lengths) for _ in range(self.rng.integers(1, 4)))
        return shape if math.prod(shape) <= self.LARGEST else shape[:1]

    def fresh(self, shape):
        self.inputs.append(self.input(*shape, dtype=self.dtype))
        return self.inputs[-1]

    def shaped(self, shape):
        """An earlier value that broadcasts to the shape, or else a new input."""
        fitting = [old.expand(shape) for old in self.pool if _broadcasts(old.shape, shape)]
        return self.pick(fitting) if fitting and self.rng.random() < 0.8 else self.fresh(shape)

    def span(self, length):
        return tuple(sorted(map(int, self.rng.choice(length + 1, 2, replace=False))))

    def step_combine(self, value):
        other = self.pick(self.pool)
        value = value.expand(other.shape) if _broadcasts(value.shape, other.shape) else value
        other = self.shaped(value.shape)
        return self.pick([value + other, value * other + 1, value.maximum(other), (value < other).where(value, 3)])

    def step_divide(self, value):
        return value // (self.shaped(value.shape) | 1)

    def step_reduce(self, value):
        axes = [axis for axis in range(len(value.shape)) if self.rng.random() < 0.4] or [len(value.shape) - 1]
        return total(value, *axes, op=self.pick([Ops.ADD, Ops.ADD, Ops.MAX, Ops.MUL]))

    def step_centre(self, value):
        return value - self.step_reduce(value).expand(value.shape)

    def step_scan(self, value):
        return value.scan_axis(self.pick([Ops.ADD, Ops.MAX]), int(self.rng.integers(len(value.shape))))

    def step_matmul(self, value):
        columns = self.pick(self.lengths)
        return matmul(value, self.shaped((value.shape[-1], columns))) if value.size * columns < 3e6 else value

    def step_permute(self, value):
        return value.permute(map(int, self.rng.permutation(len(value.shape))))

    def step_reshape(self, value):
        return value.reshape(
            self.pick([(value.size,), value.shape[::-1], (value.shape[0], 1, value.size // value.shape[0])])
        )

    def step_slice(self, value):
        return value.shrink(map(self.span, value.shape)).flip(bool(self.rng.random() < 0.3) for _ in value.shape)

    def step_stride(self, value):
        return value.strided(
            window(value.shape, tuple(slice(None, None, self.pick([1, 2, -3, 9])) for _ in value.shape))
        )

    def step_pad(self, value):
        return value.pad((self.pick([0, 1, 2]), self.pick([0, 1, 40])) for _ in value.shape)

    def step_assign(self, value):
        part = window(value.shape, tuple(slice(*self.span(n), self.pick([1, 1, 1, 2])) for n in value.shape))
        corner = value.shrink((0, length) for length in part.shape)
        return value.assign(
            part, self.pick([corner + 1, value.strided(part) * 3, self.shaped(part.shape), value.like(7)])
        )

    def step_gather(self, value):
        return value.gather(self.pick([self.fresh(self.shape()[:1]), UOp.iota(self.pick(self.lengths)) * 2]))


def _broadcasts(shape, to):
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))
