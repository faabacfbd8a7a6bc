"""The programs of `programs/slices.cells` as JAX's users would write them, with `lax` loops and `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

jax.config.update("jax_enable_x64", True)


@jax.jit
def _kalman(F, H, Q, R, zs):
    def step(state, z):
        x, P = F @ state[0], F @ state[1] @ F.T + Q
        K = P @ H.T @ jnp.linalg.inv(H @ P @ H.T + R)
        x = x + K @ (z - H @ x)
        return (x, (jnp.eye(4) - K @ H) @ P), x

    return lax.scan(step, (jnp.zeros(4), 10 * jnp.eye(4)), zs)[1]


def kalman_tracker(F, H, Q, R, zs):
    return {"track": np.asarray(_kalman(F, H, Q, R, zs))}


def _conjugate_gradient(b):
    def step(state):
        it, x, r, p, rs = state
        padded = jnp.pad(p, 1)
        applied = 4.1 * p - padded[:-2, 1:-1] - padded[2:, 1:-1] - padded[1:-1, :-2] - padded[1:-1, 2:]
        alpha = rs / jnp.vdot(p, applied)
        r = r - alpha * applied
        rs_new = jnp.vdot(r, r)
        return it + 1, x + alpha * p, r, r + (rs_new / rs) * p, rs_new

    limit, start = 1e-13 * jnp.linalg.norm(b), (0, jnp.zeros_like(b), b, b, jnp.vdot(b, b))
    return lax.while_loop(lambda state: (state[0] < 1000) & (jnp.sqrt(state[-1]) >= limit), step, start)[1]


@jax.jit
def _solve_each(sources):
    return lax.map(_conjugate_gradient, sources)


def conjugate_gradient_helmholtz(sources):
    return {"fields": np.asarray(_solve_each(sources))}


@jax.jit
def _householder(A):
    def step(k, factors):
        Q, R = factors
        v = jnp.where(jnp.arange(len(A)) >= k, R[:, k], 0)  # shapes are fixed, so a mask stands for the slice
        v = v.at[k].add(jnp.copysign(jnp.linalg.norm(v), v[k]))
        v = v / jnp.linalg.norm(v)
        return Q - 2 * jnp.outer(Q @ v, v), R - 2 * jnp.outer(v, v @ R)

    Q, R = lax.fori_loop(0, A.shape[1], step, (jnp.eye(len(A)), A))
    return Q, jnp.triu(R), jnp.allclose(Q @ jnp.triu(R), A)


def householder_qr(A):
    Q, R, is_close = _householder(A)
    print(is_close)
    return {"Q": np.asarray(Q), "R": np.asarray(R)}


@jax.jit
def _train(X, y, weights, orders):
    def step(weights, idx):
        W1, b1, W2, b2 = weights
        xb = X[idx]
        h = jnp.tanh(xb @ W1 + b1)
        dz = (jax.nn.sigmoid(h @ W2 + b2) - y[idx]) / len(idx)
        dh = (dz @ W2.T) * (1 - h**2)
        slopes = xb.T @ dh, dh.sum(axis=0), h.T @ dz, dz.sum(axis=0)
        return tuple(each - 0.05 * slope for each, slope in zip(weights, slopes, strict=True)), None

    def epoch(weights, order):
        whole = len(X) // 64 * 64
        W1, b1, W2, b2 = weights = step(lax.scan(step, weights, order[:whole].reshape(-1, 64))[0], order[whole:])[0]
        p = jax.nn.sigmoid(jnp.tanh(X @ W1 + b1) @ W2 + b2)
        return weights, -jnp.mean(y * jnp.log(p) + (1 - y) * jnp.log(1 - p))

    return lax.scan(epoch, weights, orders)


def minibatch_sgd_mlp(X, y, W1, b1, W2, b2, rng):
    weights, losses = _train(X, y, (W1, b1, W2, b2), np.array([rng.permutation(len(X)) for _ in range(30)]))
    return {"losses": np.asarray(losses), "W1": np.asarray(weights[0])}


@jax.jit
def _kmeans(points, centres):
    def step(state):
        it, centres, *_ = state
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        members = jax.nn.one_hot(labels, len(centres), dtype=float)
        moved = members.T @ points / members.sum(axis=0)[:, None]
        is_done = jnp.allclose(moved, centres)
        return it + 1, jnp.where(is_done, centres, moved), labels, is_done

    start = 0, centres, jnp.zeros(len(points), int), False
    _, centres, labels, _ = lax.while_loop(lambda state: (state[0] < 200) & ~state[-1], step, start)
    return labels, ((points - centres[labels]) ** 2).sum()


def kmeans_to_convergence(points, centres):
    return dict(zip(("labels", "inertia"), map(np.asarray, _kmeans(points, centres)), strict=True))


@jax.jit
def _propagate(c2, sponge, wavelet):
    def step(fields, pulse):
        u_old, u = fields
        lap = jnp.pad(u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1], 1)
        u_new = (2 * u - u_old + c2 * lap).at[25, u.shape[1] // 2].add(pulse) * sponge
        return (u * sponge, u_new), u_new[22, ::4]

    def hundred_steps(fields, pulses):
        fields, first = step(fields, pulses[0])
        later, rest = lax.scan(step, fields, pulses[1:])
        return later, (jnp.vstack([first, rest]), fields[1])

    gather, frames = lax.scan(hundred_steps, (jnp.zeros_like(c2),) * 2, wavelet.reshape(-1, 100))[1]
    return gather.reshape(len(wavelet), -1), frames


def acoustic_wave_receivers(vel, dt, dx, nt, sponge, ricker):
    gather, frames = _propagate((vel * dt / dx) ** 2, sponge, ricker(np.arange(nt) * dt))
    return {"gather": np.asarray(gather), "frames": np.asarray(frames)}


@jax.jit
def _resample(dose, response, picks):
    def statistics(pick):
        x, y = dose[pick], response[pick]
        slope = jnp.sum((x - x.mean()) * (y - y.mean())) / jnp.sum((x - x.mean()) ** 2)
        return jnp.stack([slope, jnp.corrcoef(x, y)[0, 1], jnp.median(y)])

    return jax.vmap(statistics)(picks)


def bootstrap_correlation(dose, response, n, rng):
    stats = np.asarray(_resample(dose, response, rng.integers(0, n, (3000, n))))
    return {"stats": stats, "ci": np.percentile(stats, [2.5, 97.5], axis=0)}


@jax.jit
def _sample(t, data, sigma, moves, chances):
    def log_posterior(theta):
        amp, tau, floor = theta
        fit = -0.5 * jnp.sum(((data - (amp * jnp.exp(-t / tau) + floor)) / sigma) ** 2) - jnp.log(tau)
        return jnp.where((amp <= 0) | (tau <= 0), -jnp.inf, fit)

    def step(state, draws):
        (theta, logp), (move, chance) = state, draws
        logp_new = log_posterior(theta + move)
        accepts = jnp.log(chance) < logp_new - logp
        theta = jnp.where(accepts, theta + move, theta)
        return (theta, jnp.where(accepts, logp_new, logp)), theta

    start = jnp.array([2.0, 2.0, 0.5])
    return lax.scan(step, (start, log_posterior(start)), (moves, chances))[1]


def mcmc_decay_fit(t, data, sigma, rng):
    moves = np.array([0.02, 0.06, 0.015]) * rng.standard_normal((16000, 3))
    chain = np.asarray(_sample(t, data, sigma, moves, rng.random(16000)))
    return {"~chain[2000:].mean(axis=0)": chain[2000:].mean(axis=0)}
