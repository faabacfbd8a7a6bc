"""The programs of `programs/scalar.cells`."""

import math

import numpy as np
from numba import prange

from benchmarks.numba_forms.compiling import serial, threaded


@serial
def _metropolis(spins, temperature, sweeps):
    size, mag = len(spins), np.empty(sweeps)
    np.random.seed(11)  # numba has a stream of its own. This brings it to where the set-up left NumPy's.
    for _ in range(size * size):
        np.random.randint(2)
    for sweep in range(sweeps):
        for _ in range(size * size):
            i = np.random.randint(size)
            j = np.random.randint(size)
            around = spins[(i + 1) % size, j] + spins[i - 1, j] + spins[i, (j + 1) % size] + spins[i, j - 1]
            change = 2 * spins[i, j] * around
            if change <= 0 or np.random.rand() < np.exp(-change / temperature):
                spins[i, j] *= -1
        mag[sweep] = spins.mean()
    return mag


def ising_metropolis(spins, T):
    return {"mag": _metropolis(spins, T, 30), "spins": spins}


@serial
def _levenshtein(s, t):
    d = np.zeros((len(s) + 1, len(t) + 1), np.int64)
    d[:, 0] = np.arange(len(s) + 1)
    d[0, :] = np.arange(len(t) + 1)
    for i in range(1, len(s) + 1):
        for j in range(1, len(t) + 1):
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + (s[i - 1] != t[j - 1]))
    return d[-1, -1]


def edit_distance_reads(reads, reference):
    letters, *each = (np.frombuffer(text.encode(), np.uint8) for text in (reference, *reads))  # its strings are slow
    return {"distances": np.array([_levenshtein(read, letters) for read in each])}


@serial
def _find(parent, x):
    while parent[x] != x:
        parent[x] = parent[parent[x]]
        x = parent[x]
    return x


@serial
def _union(parent, size, a, b):
    ra, rb = _find(parent, a), _find(parent, b)
    if ra == rb:
        return
    if size[ra] < size[rb]:
        ra, rb = rb, ra
    parent[rb] = ra
    size[ra] += size[rb]


@serial
def _percolate(occupied):
    n = len(occupied)
    parent, size = np.arange(n * n), np.ones(n * n, np.int64)
    for i in range(n):
        for j in range(n):
            if not occupied[i, j]:
                continue
            if i > 0 and occupied[i - 1, j]:
                _union(parent, size, i * n + j, (i - 1) * n + j)
            if j > 0 and occupied[i, j - 1]:
                _union(parent, size, i * n + j, i * n + j - 1)
    top = set([_find(parent, j) for j in range(n) if occupied[0, j]])  # noqa: C403
    for j in range(n):
        if occupied[-1, j] and _find(parent, (n - 1) * n + j) in top:
            return size, True
    return size, False


def percolation_union_find(occupied):
    size, spans = _percolate(occupied)
    return {"size.max()": size.max(), "spans": spans}


@serial
def _viterbi(log_a, log_b, obs):
    steps, kinds = len(obs), len(log_a)
    score, back = np.zeros((steps, kinds)), np.zeros((steps, kinds), np.int64)
    score[0] = -np.log(kinds) + log_b[:, obs[0]]
    for t in range(1, steps):
        for s in range(kinds):
            best, arg = -np.inf, 0
            for r in range(kinds):
                v = score[t - 1, r] + log_a[r, s]
                if v > best:
                    best, arg = v, r
            score[t, s] = best + log_b[s, obs[t]]
            back[t, s] = arg
    states = np.empty(steps, np.int64)
    states[-1] = score[-1].argmax()
    for t in range(steps - 2, -1, -1):
        states[t] = back[t + 1, states[t + 1]]
    return states


def viterbi_decode(logA, logB, obs):
    return {"states": _viterbi(logA, logB, obs)}


@serial
def _thomas(a, b, c, d):
    n = len(d)
    cp, dp = np.zeros(n), np.zeros(n)
    cp[0], dp[0] = c[0] / b[0], d[0] / b[0]
    for i in range(1, n):
        den = b[i] - a[i] * cp[i - 1]
        cp[i] = c[i] / den
        dp[i] = (d[i] - a[i] * dp[i - 1]) / den
    x = np.zeros(n)
    x[-1] = dp[-1]
    for i in range(n - 2, -1, -1):
        x[i] = dp[i] - cp[i] * x[i + 1]
    return x


@serial
def _crank_nicolson(temp, r):
    lower, diag, upper = np.full(len(temp), -r), np.full(len(temp), 1 + 2 * r), np.full(len(temp), -r)
    diag[0], upper[0] = 1, 0
    diag[-1], lower[-1] = 1, -1
    profiles = []
    for hour in range(360):
        rhs = temp.copy()
        rhs[1:-1] += r * (temp[2:] - 2 * temp[1:-1] + temp[:-2])
        rhs[0] = 10 + 8 * np.sin(2 * np.pi * hour / 24)
        rhs[-1] = 0
        temp = _thomas(lower, diag, upper, rhs)
        if hour % 24 == 0:
            profiles.append(temp)
    return profiles


def crank_nicolson_thomas(temp, kappa, dt, dz):
    return {"profiles": _crank_nicolson(temp, kappa * dt / (2 * dz**2))}


@threaded
def _escape(xs, ys, max_iter):
    counts = np.zeros((len(ys), len(xs)), np.int32)
    for row in prange(len(ys)):
        for col in range(len(xs)):
            c = complex(xs[col], ys[row])
            z, n = 0j, 0
            while n < max_iter:
                z = z * z + c
                if abs(z) > 2:
                    break
                n += 1
            counts[row, col] = n
    return counts


def mandelbrot_escape(xs, ys, max_iter):
    return {"counts": _escape(xs, ys, max_iter)}


@serial
def _hodgkin_huxley(time, dt, g_na, g_k, g_l, e_na, e_k, e_l):
    volts = np.empty_like(time)
    v, m, h, n = -65.0, 0.05, 0.6, 0.32
    for k in range(len(time)):
        current = 15.0 if time[k] % 100 < 2 else 0.0
        am = 0.1 * (v + 40) / (1 - math.exp(-(v + 40) / 10))
        bm = 4 * math.exp(-(v + 65) / 18)
        ah = 0.07 * math.exp(-(v + 65) / 20)
        bh = 1 / (1 + math.exp(-(v + 35) / 10))
        an = 0.01 * (v + 55) / (1 - math.exp(-(v + 55) / 10))
        bn = 0.125 * math.exp(-(v + 65) / 80)
        dv = current - g_na * m**3 * h * (v - e_na) - g_k * n**4 * (v - e_k) - g_l * (v - e_l)
        dm, dh, dn = am * (1 - m) - bm * m, ah * (1 - h) - bh * h, an * (1 - n) - bn * n
        v, m, h, n = v + dt * dv, m + dt * dm, h + dt * dh, n + dt * dn
        volts[k] = v
    return volts


def hodgkin_huxley_euler(params):
    volts = _hodgkin_huxley(np.arange(0, 800, 0.01), 0.01, *params.values())
    return {"volts": volts, "n_spikes": np.sum((volts[1:] > 0) & (volts[:-1] <= 0))}


@serial
def _simplify(y, lo, hi, tol, keep, kept):
    worst, where = 0.0, -1
    slope = (y[hi] - y[lo]) / (hi - lo)
    for i in range(lo + 1, hi):
        gap = abs(y[i] - y[lo] - slope * (i - lo))
        if gap > worst:
            worst, where = gap, i
    if worst <= tol:
        return kept
    kept = _simplify(y, lo, where, tol, keep, kept)
    keep[kept] = where
    return _simplify(y, where, hi, tol, keep, kept + 1)


@serial
def _entropy(symbols):
    counts = {}
    for i in range(len(symbols) - 2):
        word = symbols[i], symbols[i + 1], symbols[i + 2]
        if word in counts:
            counts[word] += 1
        else:
            counts[word] = 1
    total = len(symbols) - 2
    return -sum([c / total * math.log2(c / total) for c in counts.values()])


def recursive_simplify_and_word_counts(series, symbols):
    knots = np.zeros(40_000, np.int64)
    return {"knots": knots[: _simplify(series, 0, 40_000, 4.0, knots, 1)], "entropy": _entropy(symbols)}
