"""The functions of `benchmarks/workloads.py`, as loops. NumPy allocates large results, since it asks for huge pages."""

import numpy as np
from numba import prange

from benchmarks.numba_forms.compiling import serial, threaded
from benchmarks.numba_forms.slices import _nearest

f32 = np.float32
nearest_centre = _nearest


def _filling(loop):
    """The loop fills a new array like its first argument."""
    compiled = threaded(loop)

    def call(*args):
        compiled(*args, out := np.empty_like(args[0]))
        return out

    return call


@_filling
def arithmetic(a, b, c, out):
    for i in prange(len(a)):
        out[i] = 2.0 * a[i] + 3.0 * b[i] * c[i] - a[i] * a[i] + 0.5


@threaded
def rmse(a, b):
    total = 0.0
    for i in prange(len(a)):
        total += (a[i] - b[i]) ** 2
    return np.sqrt(total / len(a))


@serial
def _normal_cdf(d):
    k = 1.0 / (1.0 + 0.2316419 * abs(d))
    series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
    tail = 0.3989422804014327 * np.exp(-0.5 * d * d) * series
    return 1.0 - tail if d > 0 else tail


@_filling
def black_scholes(spot, strike, years, out):
    rate, vol = 0.02, 0.3
    for i in prange(len(spot)):
        spread = vol * np.sqrt(years[i])
        d1 = (np.log(spot[i] / strike[i]) + (rate + 0.5 * vol * vol) * years[i]) / spread
        out[i] = spot[i] * _normal_cdf(d1) - strike[i] * np.exp(-rate * years[i]) * _normal_cdf(d1 - spread)


@_filling
def haversine(lat1, lon1, lat2, lon2, out):
    for i in prange(len(out)):
        across = np.cos(lat1[i]) * np.cos(lat2[i]) * np.sin((lon2[i] - lon1[i]) / 2) ** 2
        out[i] = 2 * 6371.0 * np.arcsin(np.sqrt(np.sin((lat2[i] - lat1[i]) / 2) ** 2 + across))


@_filling
def gelu(x, out):
    for i in prange(len(x)):
        v = x[i]
        out[i] = f32(0.5) * v * (f32(1) + np.tanh(f32(0.7978845608) * (v + f32(0.044715) * v * v * v)))


@_filling
def softmax(x, out):
    for i in prange(len(x)):
        top, total = x[i, 0], f32(0)
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total


@_filling
def layer_norm(x, gain, bias, out):
    width = x.shape[1]
    for i in prange(len(x)):
        total = squares = f32(0)
        for j in range(width):
            total += x[i, j]
        mean = total / f32(width)
        for j in range(width):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        spread = np.sqrt(squares / f32(width) + f32(1e-5))
        for j in range(width):
            out[i, j] = (x[i, j] - mean) / spread * gain[j] + bias[j]


@_filling
def standardise(x, out):
    rows, width = x.shape
    mean, squares = np.zeros(width), np.zeros(width)
    for i in range(rows):
        for j in range(width):
            mean[j] += x[i, j]
    mean /= rows
    for i in range(rows):
        for j in range(width):
            squares[j] += (x[i, j] - mean[j]) ** 2
    spread = np.sqrt(squares / rows)
    for i in prange(rows):
        for j in range(width):
            out[i, j] = (x[i, j] - mean[j]) / spread[j]


@_filling
def n_body(position, mass, out):
    for i in prange(len(mass)):
        ax = ay = az = 0.0
        for j in range(len(mass)):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            squared = dx * dx + dy * dy + dz * dz + 0.01
            pull = mass[j] / (squared * np.sqrt(squared))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@threaded
def _diffuse(u, new):
    for i in prange(1, len(u) - 1):
        for j in range(u.shape[1] - 2):
            new[i, j + 1] = 0.25 * (u[i - 1, j + 1] + u[i + 1, j + 1] + u[i, j] + u[i, j + 2])


def heat(start):
    u, new = start.copy(), start.copy()
    for _ in range(50):
        _diffuse(u, new)
        u, new = new, u
    return u


@_filling
def logistic_map(rate, x, out):
    for block in prange(-(-len(x) // 512)):  # a block at a time, so that the loop over its elements is vectorised
        part, rates = out[block * 512 : (block + 1) * 512], rate[block * 512 :]
        for i in range(len(part)):
            part[i] = x[block * 512 + i]
        for _ in range(100):
            for i in range(len(part)):
                part[i] = rates[i] * part[i] * (1 - part[i])


@_filling
def _rectified(x, bias, out):
    for i in prange(len(x)):
        for j in range(len(bias)):
            out[i, j] = max(x[i, j] + bias[j], f32(0))


def dense_layer(x, weights, bias):
    return _rectified(x @ weights, bias)


def attention(q, k, v):
    return np.stack([softmax((q[head] * f32(0.125)) @ k[head].T) @ v[head] for head in range(len(q))])
