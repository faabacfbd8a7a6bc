"""The programs of `programs/slices.cells`. Stencils and updates become loops, and small products stay with BLAS."""

import numpy as np
from numba import prange

from benchmarks.numba_forms.compiling import serial, threaded


@serial
def _kalman(F, H, Q, R, zs):
    x, P = np.zeros(4), 10 * np.eye(4)
    track = np.zeros((len(zs), 4))
    for k, z in enumerate(zs):
        x = F @ x
        P = F @ P @ F.T + Q
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        x = x + K @ (z - H @ x)
        P = (np.eye(4) - K @ H) @ P
        track[k] = x
    return track


def kalman_tracker(F, H, Q, R, zs):
    return {"track": _kalman(F, H, Q, R, zs)}


@serial
def _helmholtz(u, out):
    n = len(u)
    for i in range(n):
        for j in range(n):
            out[i, j] = 4.1 * u[i, j]
        if i > 0:
            for j in range(n):
                out[i, j] -= u[i - 1, j]
        if i < n - 1:
            for j in range(n):
                out[i, j] -= u[i + 1, j]
        for j in range(n - 1):
            out[i, j + 1] -= u[i, j]
        for j in range(n - 1):
            out[i, j] -= u[i, j + 1]


@serial
def _conjugate_gradient(b):
    x, r, p, applied = np.zeros(b.size), b.ravel().copy(), b.ravel().copy(), np.empty(b.size)
    rs, limit = np.dot(r, r), 1e-13 * np.linalg.norm(r)
    for _ in range(1000):
        _helmholtz(p.reshape(b.shape), applied.reshape(b.shape))
        alpha = rs / np.dot(p, applied)
        for i in range(b.size):
            x[i] += alpha * p[i]
            r[i] -= alpha * applied[i]
        rs_new = np.dot(r, r)
        if np.sqrt(rs_new) < limit:
            break
        for i in range(b.size):
            p[i] = r[i] + (rs_new / rs) * p[i]
        rs = rs_new
    return x.reshape(b.shape)


@threaded
def _solve_each(sources):
    fields = np.empty_like(sources)
    for k in prange(len(sources)):
        fields[k] = _conjugate_gradient(sources[k])
    return fields


def conjugate_gradient_helmholtz(sources):
    return {"fields": _solve_each(sources)}


@threaded
def _reflect_rows(matrix, first, k, v):
    for i in prange(first, len(matrix)):
        row = matrix[i, k:]
        twice = 2 * np.dot(row, v)
        for j in range(len(v)):
            row[j] -= twice * v[j]


@serial
def _householder(A):
    columns, Q = A.T.copy(), np.eye(len(A))
    for k in range(len(columns)):
        v = columns[k, k:].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        _reflect_rows(columns, k, k, v)
        _reflect_rows(Q, 0, k, v)
    return Q, np.triu(columns.T)


def householder_qr(A):
    Q, R = _householder(A)
    print(np.allclose(Q @ R, A))
    return {"Q": Q, "R": R}


@serial
def _train(X, y, W1, b1, W2, b2, orders):
    lr, batch, losses = 0.05, 64, []
    for order in orders:
        for start in range(0, len(X), batch):
            idx = order[start : start + batch]
            xb, yb = X[idx], y[idx]
            h = np.tanh(xb @ W1 + b1)
            p = 1 / (1 + np.exp(-(h @ W2 + b2)))
            dz = (p - yb) / len(idx)
            dh = (dz @ W2.T) * (1 - h**2)
            W2 -= lr * (h.T @ dz)
            b2 -= lr * dz.sum(axis=0)
            W1 -= lr * (xb.T @ dh)
            b1 -= lr * dh.sum(axis=0)
        p = 1 / (1 + np.exp(-(np.tanh(X @ W1 + b1) @ W2 + b2)))
        losses.append(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
    return losses


def minibatch_sgd_mlp(X, y, W1, b1, W2, b2, rng):
    return {"losses": _train(X, y, W1, b1, W2, b2, np.array([rng.permutation(len(X)) for _ in range(30)])), "W1": W1}


@threaded
def _nearest(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, label = np.inf, 0
        for j in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[j, d]) ** 2
            if distance < best:
                best, label = distance, j
        labels[i] = label
    return labels


@serial
def _kmeans(points, centres):
    for _ in range(200):
        labels = _nearest(points, centres)
        totals, counts = np.zeros_like(centres), np.zeros((len(centres), 1))
        for i, label in enumerate(labels):
            counts[label, 0] += 1
            for d in range(points.shape[1]):
                totals[label, d] += points[i, d]
        if np.allclose(totals / counts, centres):
            break
        centres = totals / counts
    return labels, ((points - centres[labels]) ** 2).sum()


def kmeans_to_convergence(points, centres):
    return dict(zip(("labels", "inertia"), _kmeans(points, centres), strict=True))


@threaded
def _wave_step(u_old, u, u_new, c2, sponge):
    nz, nx = u.shape
    for i in prange(nz):
        for j in range(nx):
            u_new[i, j] = 2 * u[i, j] - u_old[i, j]
        if 0 < i < nz - 1:
            for j in range(nx - 2):
                lap = u[i + 1, j + 1] + u[i - 1, j + 1] + u[i, j + 2] + u[i, j] - 4 * u[i, j + 1]
                u_new[i, j + 1] += c2[i, j + 1] * lap
        for j in range(nx):
            u_old[i, j] = u[i, j] * sponge[i, j]
            u_new[i, j] *= sponge[i, j]


@serial
def _propagate(c2, sponge, wavelet):
    u_old, u, u_new = np.zeros_like(c2), np.zeros_like(c2), np.zeros_like(c2)
    middle, gather, frames = c2.shape[1] // 2, np.zeros((len(wavelet), c2.shape[1] // 4)), []
    for it in range(len(wavelet)):
        _wave_step(u_old, u, u_new, c2, sponge)
        u_new[25, middle] += wavelet[it] * sponge[25, middle]
        u, u_new = u_new, u
        gather[it] = u[22, ::4]
        if it % 100 == 0:
            frames.append(u.copy())
    return gather, frames


def acoustic_wave_receivers(vel, dt, dx, nt, sponge, ricker):
    gather, frames = _propagate((vel * dt / dx) ** 2, sponge, ricker(np.arange(nt) * dt))
    return {"gather": gather, "frames": frames}


@serial
def _statistics(x, y):
    dx, dy = x - x.mean(), y - y.mean()
    both, spread = np.dot(dx, dy), np.dot(dx, dx)
    return both / spread, both / np.sqrt(spread * np.dot(dy, dy)), np.median(y)


@threaded
def _resample(dose, response, picks):
    stats = np.empty((len(picks), 3))
    for b in prange(len(picks)):
        stats[b, 0], stats[b, 1], stats[b, 2] = _statistics(dose[picks[b]], response[picks[b]])
    return stats


def bootstrap_correlation(dose, response, n, rng):
    stats = _resample(dose, response, rng.integers(0, n, (3000, n)))
    return {"stats": stats, "ci": np.percentile(stats, [2.5, 97.5], axis=0)}


@serial
def _log_posterior(theta, t, data, sigma):
    amp, tau, floor = theta
    if amp <= 0 or tau <= 0:
        return -np.inf
    total = 0.0
    for i in range(len(t)):
        total += ((data[i] - (amp * np.exp(-t[i] / tau) + floor)) / sigma) ** 2
    return -0.5 * total - np.log(tau)


@serial
def _sample(t, data, sigma, rng, steps):
    scale, chain, theta = np.array([0.02, 0.06, 0.015]), np.zeros((steps, 3)), np.array([2.0, 2.0, 0.5])
    logp, accepted = _log_posterior(theta, t, data, sigma), 0
    for i in range(steps):
        proposal = theta + scale * rng.standard_normal(3)
        logp_new = _log_posterior(proposal, t, data, sigma)
        if np.log(rng.random()) < logp_new - logp:
            theta, logp = proposal, logp_new
            accepted += 1
        chain[i] = theta
    return chain, accepted


def mcmc_decay_fit(t, data, sigma, rng):
    return dict(zip(("chain", "accepted"), _sample(t, data, sigma, rng, 16000), strict=True))
