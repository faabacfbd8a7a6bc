"""The programs of `programs/classics.cells`, as loops over elements."""

import numpy as np
from numba import prange

from benchmarks.numba_forms.compiling import serial, threaded


@serial
def _lu_solve(A, b):
    n = len(b)
    LU = A.copy()
    perm = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(LU[k:, k]))
        if p != k:
            for j in range(n):
                LU[k, j], LU[p, j] = LU[p, j], LU[k, j]
            perm[k], perm[p] = perm[p], perm[k]
        pivot_row = LU[k, k + 1 :]
        for i in range(k + 1, n):
            LU[i, k] /= LU[k, k]
            m = LU[i, k]
            row = LU[i, k + 1 :]
            for j in range(len(row)):
                row[j] -= m * pivot_row[j]
    x = b[perm]
    for i in range(1, n):
        s = 0.0
        for j in range(i):
            s += LU[i, j] * x[j]
        x[i] -= s
    for j in range(n - 1, -1, -1):
        x[j] /= LU[j, j]
        for i in range(j):
            x[i] -= x[j] * LU[i, j]
    return LU, perm, x


def lu_partial_pivot(A, b):
    LU, perm, x = _lu_solve(A, b)
    return {"LU": LU, "perm": perm, "x": x}


@serial
def _cholesky(K):
    L = np.zeros_like(K)
    for i in range(len(K)):
        for j in range(i + 1):
            s = 0.0
            for k in range(j):
                s += L[i, k] * L[j, k]
            L[i, j] = np.sqrt(K[i, i] - s) if i == j else (K[i, j] - s) / L[j, j]
    return L


@serial
def _evidence(t, y, ell, noise):
    n = len(t)
    K = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            K[i, j] = np.exp(-0.5 * ((t[i] - t[j]) / ell) ** 2)
        K[i, i] += noise**2
    L = _cholesky(K)
    z = np.zeros(n)
    total = -0.5 * n * np.log(2 * np.pi)
    for i in range(n):
        s = 0.0
        for j in range(i):
            s += L[i, j] * z[j]
        z[i] = (y[i] - s) / L[i, i]
        total -= 0.5 * z[i] ** 2 + np.log(L[i, i])
    return total


def cholesky_gp_evidence(t, y, scales, noise):
    evidence = [_evidence(t, y, ell, noise) for ell in scales]
    return {"evidence": evidence, "best_scale": scales[np.argmax(evidence)]}


@serial
def _mgs(X, Y):
    m, n = X.shape
    Qt = X.T.copy()  # columns contiguous
    R = np.zeros((n, n))
    for i in range(n):
        R[i, i] = np.linalg.norm(Qt[i])
        Qt[i] /= R[i, i]
        for j in range(i + 1, n):
            r = np.dot(Qt[i], Qt[j])
            R[i, j] = r
            for k in range(m):
                Qt[j, k] -= r * Qt[i, k]
    coef = Qt @ Y
    for i in range(n - 1, -1, -1):
        for c in range(Y.shape[1]):
            s = 0.0
            for j in range(i + 1, n):
                s += R[i, j] * coef[j, c]
            coef[i, c] = (coef[i, c] - s) / R[i, i]
    return Qt.T, R, coef


def gram_schmidt_lstsq(X, Y):
    Q, R, coef = _mgs(X, Y)
    return {"Q": Q, "R": R, "coef": coef}


@serial
def _viterbi(logA, current, levels, sigma):
    T, S = len(current), len(levels)
    back = np.zeros((T, S), np.int64)
    delta = -np.log(S) - 0.5 * ((current[0] - levels) / sigma) ** 2
    new = np.empty(S)
    for t in range(1, T):
        for j in range(S):
            best, arg = -np.inf, 0
            for i in range(S):
                c = delta[i] + logA[i, j]
                if c > best:
                    best, arg = c, i
            back[t, j] = arg
            new[j] = best - 0.5 * ((current[t] - levels[j]) / sigma) ** 2
        delta, new = new, delta
    path = np.empty(T, np.int64)
    path[-1] = delta.argmax()
    for t in range(T - 2, -1, -1):
        path[t] = back[t + 1, path[t + 1]]
    return path, delta.max()


def viterbi_channel_states(trans, current, levels, sigma):
    path, score = _viterbi(np.log(trans), current, levels, sigma)
    return {"path": path, "score": score}


@serial
def _knapsack(mass, value, capacity):
    n = len(mass)
    best = np.zeros(capacity + 1, np.int64)
    take = np.zeros((n, capacity + 1), np.bool_)
    for i in range(n):
        w, v = mass[i], value[i]
        with_item = best[:-w] + v
        tail, row = best[w:], take[i, w:]
        for c in range(len(tail)):
            row[c] = with_item[c] > tail[c]
            tail[c] = max(tail[c], with_item[c])
    chosen = []
    room = capacity
    for i in range(n - 1, -1, -1):
        if take[i, room]:
            chosen.append(i)
            room -= mass[i]
    return best, chosen


def payload_knapsack(mass, value, capacity):
    best, chosen = _knapsack(mass, value, capacity)
    return {"best": best, "chosen": chosen}


@serial
def _fold(seq, bond, min_loop):
    n = len(seq)
    S = np.zeros((n, n), np.int64)
    for span in range(min_loop + 1, n):
        for i in range(n - span):
            j = i + span
            best = S[i + 1, j - 1] + bond[seq[i], seq[j]]
            for k in range(i, j):
                best = max(best, S[i, k] + S[k + 1, j])
            S[i, j] = best
    return S


def rna_base_pairing(seq, bond, min_loop):
    S = _fold(seq, bond, min_loop)
    return {"S": S, "total": S[0, -1]}


@serial
def _red_black(V0, fixed, omega, tol):
    V = V0.copy()
    n = len(V)
    for sweep in range(5000):  # noqa: B007
        change = 0.0
        for c in range(2):
            for i in range(1, n - 1):
                for j in range(1 + (i + 1 + c) % 2, n - 1, 2):
                    if not fixed[i, j]:
                        avg = 0.25 * (V[i - 1, j] + V[i + 1, j] + V[i, j - 1] + V[i, j + 1])
                        d = omega * (avg - V[i, j])
                        V[i, j] += d
                        change = max(change, abs(d))
        if change < tol:
            break
    return V, sweep


def red_black_plates(V0, fixed, omega, tol):
    V, sweep = _red_black(V0, fixed, omega, tol)
    return {"V": V, "sweep": sweep}


@serial
def _thomas(lower, diag, upper, x):
    m, k = x.shape
    c = np.empty(m)
    c[0] = upper / diag
    for j in range(k):
        x[0, j] /= diag
    for i in range(1, m):
        denom = diag - lower * c[i - 1]
        c[i] = upper / denom
        for j in range(k):
            x[i, j] = (x[i, j] - lower * x[i - 1, j]) / denom
    for i in range(m - 2, -1, -1):
        for j in range(k):
            x[i, j] -= c[i] * x[i + 1, j]


@serial
def _adi(heating, r, nsteps):
    ny, nx = heating.shape
    T = np.zeros((ny, nx))
    a, b = np.empty((ny - 2, nx - 2)), np.empty((nx - 2, ny - 2))
    peak = np.zeros(nsteps)
    for step in range(nsteps):
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                a[i - 1, j - 1] = (1 - 2 * r) * T[i, j] + r * (T[i, j + 1] + T[i, j - 1]) + heating[i, j]
        _thomas(-r, 1 + 2 * r, -r, a)
        for i in range(ny - 2):
            for j in range(nx - 2):
                T[i + 1, j + 1] = a[i, j]
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                b[j - 1, i - 1] = (1 - 2 * r) * T[i, j] + r * (T[i + 1, j] + T[i - 1, j]) + heating[i, j]
        _thomas(-r, 1 + 2 * r, -r, b)
        for i in range(ny - 2):
            for j in range(nx - 2):
                T[i + 1, j + 1] = b[j, i]
        peak[step] = T.max()
    return T, peak


def adi_heated_plate(heating, r, nsteps):
    T, peak = _adi(heating, r, nsteps)
    return {"T": T, "peak": peak}


@serial
def _gauss_seidel(M, rhs):
    n = len(rhs)
    B = np.zeros(n)
    residuals = []
    for _it in range(1000):
        for i in range(n):
            s = np.dot(M[i, :i], B[:i]) + np.dot(M[i, i + 1 :], B[i + 1 :])
            B[i] = (rhs[i] - s) / M[i, i]
        residuals.append(np.linalg.norm(M @ B - rhs))
        if residuals[-1] < 1e-9:
            break
    return B, residuals


def gauss_seidel_radiosity(n, view, albedo, emission):
    B, residuals = _gauss_seidel(np.eye(n) - albedo[:, None] * view, emission)
    return {"B": B, "residuals": residuals}


@serial
def _lbm_step(f, g, rho, ux, uy, cx, cy, wt, opposite, solid, tau):
    _, ny, nx = f.shape
    for y in range(ny):
        cell = np.empty(9)
        for x in range(nx):
            r = mx = my = 0.0
            for q in range(9):
                ys, xs = y - cy[q], x - cx[q]  # -1 wraps by itself
                v = f[q, 0 if ys == ny else ys, 0 if xs == nx else xs]
                cell[q] = v
                r += v
                mx += v * cx[q]
                my += v * cy[q]
            u, w = mx / r, my / r
            rho[y, x], ux[y, x], uy[y, x] = r, u, w
            if solid[y, x]:
                for q in range(9):
                    g[q, y, x] = cell[opposite[q]]
            else:
                usq = u * u + w * w
                for q in range(9):
                    cu = cx[q] * u + cy[q] * w
                    feq = wt[q] * r * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * usq)
                    g[q, y, x] = cell[q] + (feq - cell[q]) / tau


def lattice_boltzmann_cylinder(f0, cx, cy, wt, opposite, solid, tau, nsteps):
    f, g = f0.copy(), np.empty_like(f0)
    rho, ux, uy = (np.empty(solid.shape) for _ in range(3))
    for _step in range(nsteps):
        _lbm_step(f, g, rho, ux, uy, cx, cy, wt, opposite, solid, tau)
        f, g = g, f
    return {"f": f, "rho": rho, "ux": ux, "uy": uy}


@serial
def _hll(U0, gamma, cfl, t_end):
    U = U0.copy()
    n = U.shape[1]
    u, c = np.empty(n), np.empty(n)
    F, flux = np.empty((3, n)), np.empty((3, n - 1))
    dx, t = 1 / n, 0.0
    while t < t_end:
        smax = 0.0
        for i in range(n):
            rho = U[0, i]
            v = U[1, i] / rho
            p = (gamma - 1) * (U[2, i] - 0.5 * rho * v**2)
            u[i], c[i] = v, np.sqrt(gamma * p / rho)
            smax = max(smax, abs(v) + c[i])
            F[0, i], F[1, i], F[2, i] = rho * v, rho * v**2 + p, v * (U[2, i] + p)
        dt = min(cfl * dx / smax, t_end - t)
        for i in range(n - 1):
            sl = min(u[i] - c[i], u[i + 1] - c[i + 1])
            sr = max(u[i] + c[i], u[i + 1] + c[i + 1])
            for k in range(3):
                if sl >= 0:
                    flux[k, i] = F[k, i]
                elif sr <= 0:
                    flux[k, i] = F[k, i + 1]
                else:
                    flux[k, i] = (sr * F[k, i] - sl * F[k, i + 1] + sl * sr * (U[k, i + 1] - U[k, i])) / (sr - sl)
        for k in range(3):
            for i in range(1, n - 1):
                U[k, i] -= dt / dx * (flux[k, i] - flux[k, i - 1])
            U[k, 0], U[k, -1] = U[k, 1], U[k, -2]
        t += dt
    return U


def shock_tube_fluxes(U0, gamma, cfl, t_end):
    return {"U": _hll(U0, gamma, cfl, t_end)}


@serial
def _jacobi(psi, out, w, h):
    n = len(psi)
    for i in range(1, n - 1):
        for j in range(1, n - 1):
            out[i, j] = 0.25 * (psi[i + 1, j] + psi[i - 1, j] + psi[i, j + 1] + psi[i, j - 1] + h**2 * w[i, j])


@serial
def _cavity(n, Re, dt, nsteps, h):
    psi, tmp, w = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))
    for _step in range(nsteps):
        for _ in range(20):
            _jacobi(psi, tmp, w, h)
            psi, tmp = tmp, psi
        for j in range(n):
            w[0, j] = -2 * psi[1, j] / h**2
            w[-1, j] = -2 * psi[-2, j] / h**2 - 2 / h
        for i in range(n):
            w[i, 0] = -2 * psi[i, 1] / h**2
            w[i, -1] = -2 * psi[i, -2] / h**2
        o = w.copy()
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                u = (psi[i + 1, j] - psi[i - 1, j]) / (2 * h)
                v = -(psi[i, j + 1] - psi[i, j - 1]) / (2 * h)
                wx = (o[i, j + 1] - o[i, j - 1]) / (2 * h)
                wy = (o[i + 1, j] - o[i - 1, j]) / (2 * h)
                lap = (o[i + 1, j] + o[i - 1, j] + o[i, j + 1] + o[i, j - 1] - 4 * o[i, j]) / h**2
                w[i, j] += dt * (lap / Re - u * wx - v * wy)
    return psi, w


def vorticity_in_a_box(n, Re, dt, nsteps, h):
    psi, w = _cavity(n, Re, dt, nsteps, h)
    return {"psi": psi, "w": w}


@serial
def _csr_matvec(indptr, indices, data, x):
    y = np.empty(len(indptr) - 1)
    for i in range(len(y)):
        s = 0.0
        for k in range(indptr[i], indptr[i + 1]):
            s += data[k] * x[indices[k]]
        y[i] = s
    return y


def csr_power_iteration(n, n_iter, indptr, indices, data):
    mode = np.ones(n) / np.sqrt(n)
    for _it in range(n_iter):
        y = _csr_matvec(indptr, indices, data, mode)
        growth = mode @ y
        mode = y / np.linalg.norm(y)
    return {"mode": mode, "growth": growth}


@serial
def _coo_matvec(rows, cols, vals, x, n):
    y = np.zeros(n)
    for k in range(len(vals)):
        y[rows[k]] += vals[k] * x[cols[k]]
    return y


def coo_emission_tomography(rows, cols, vals, counts, n_rays, n_pix, n_iter):
    sensitivity = np.bincount(cols, weights=vals, minlength=n_pix)
    image = np.ones(n_pix)
    loglik = np.zeros(n_iter)
    for it in range(n_iter):
        expected = _coo_matvec(rows, cols, vals, image, n_rays)
        ratio = counts / np.maximum(expected, 1e-12)
        image *= _coo_matvec(cols, rows, vals, ratio, n_pix) / sensitivity
        loglik[it] = np.sum(counts * np.log(expected) - expected)
    return {"image": image, "loglik": loglik}


@serial
def _fem(n, elements, Ke, conductivity, hot, nsteps, dt):
    lumped = np.zeros(n)
    for e in range(len(elements)):
        for a in range(4):
            lumped[elements[e, a]] += 0.25
    temp = np.zeros(n)
    temp[hot] = 100.0
    for _step in range(nsteps):
        flow = np.zeros(n)
        for e in range(len(elements)):
            for a in range(4):
                s = 0.0
                for b in range(4):
                    s += Ke[a, b] * temp[elements[e, b]]
                flow[elements[e, a]] += conductivity[e] * s
        temp -= dt * flow / lumped
        temp[hot] = 100.0
    return temp


def fem_element_matvec(node, elements, Ke, conductivity, hot, nsteps, dt):
    return {"temp": _fem(node.size, elements, Ke, conductivity, hot, nsteps, dt)}


@threaded
def _conv_relu(x, W, bias):
    N, H, Wd, C = x.shape
    k, F = W.shape[0], W.shape[3]
    out = np.zeros((N, H - k + 1, Wd - k + 1, F), np.float32)
    for s in prange(N):
        for i in range(H - k + 1):
            for j in range(Wd - k + 1):
                for a in range(k):
                    for b in range(k):
                        for c in range(C):
                            v = x[s, i + a, j + b, c]
                            for f in range(F):
                                out[s, i, j, f] += v * W[a, b, c, f]
                for f in range(F):
                    out[s, i, j, f] = max(out[s, i, j, f] + bias[f], np.float32(0))
    return out


@serial
def _maxpool(x):
    N, H, W, F = x.shape
    out = np.empty((N, H // 2, W // 2, F), x.dtype)
    for s in range(N):
        for i in range(H // 2):
            for j in range(W // 2):
                for f in range(F):
                    out[s, i, j, f] = max(
                        x[s, 2 * i, 2 * j, f],
                        x[s, 2 * i, 2 * j + 1, f],
                        x[s, 2 * i + 1, 2 * j, f],
                        x[s, 2 * i + 1, 2 * j + 1, f],
                    )
    return out


def conv_by_windows(images, W, bias):
    return {"features": _maxpool(_conv_relu(images, W, bias))}


@serial
def _conv_backward(xp, w, dout, stride):
    N, F, Ho, Wo = dout.shape
    _, C, kh, kw = w.shape
    dxp, dw = np.zeros_like(xp), np.zeros_like(w)
    for s in range(N):
        for f in range(F):
            for i in range(Ho):
                for j in range(Wo):
                    top, left = i * stride, j * stride
                    g = dout[s, f, i, j]
                    for c in range(C):
                        for a in range(kh):
                            for b in range(kw):
                                dw[f, c, a, b] += g * xp[s, c, top + a, left + b]
                                dxp[s, c, top + a, left + b] += g * w[f, c, a, b]
    return dxp, dw


def conv_backward_strided(x, w, dout, stride, pad):
    xp = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
    dxp, dw = _conv_backward(xp, w, dout, stride)
    return {"dx": dxp[:, :, pad:-pad, pad:-pad], "dw": dw, "db": dout.sum(axis=(0, 2, 3))}


@serial
def _dilated(padded, K, d, T):
    F, C, taps = K.shape
    out = np.zeros((F, T))
    for o in range(F):
        for c in range(C):
            for k in range(taps):
                w = K[o, c, k]
                src = padded[c, k * d :]
                for t in range(T):
                    out[o, t] += w * src[t]
    return out


def dilated_conv_seismogram(trace, dilations, kernels, channels, T):
    h = trace
    for layer, d in enumerate(dilations):
        padded = np.concatenate([np.zeros((channels, 2 * d)), h], axis=1)
        h = h + np.tanh(_dilated(padded, kernels[layer], d, T))
    return {"h": h}


@serial
def _fft(x):
    n = len(x)
    bits = int(np.log2(n))
    a = np.empty(n, np.complex128)
    for i in range(n):
        rev = 0
        for b in range(bits):
            rev |= ((i >> b) & 1) << (bits - 1 - b)
        a[i] = x[rev]
    size = 2
    while size <= n:
        half = size // 2
        tw = np.exp(-2j * np.pi * np.arange(half) / size)
        for s in range(0, n, size):
            for k in range(half):
                odd = tw[k] * a[s + half + k]
                a[s + half + k] = a[s + k] - odd
                a[s + k] += odd
        size *= 2
    return a


@serial
def _welch(signal, window):
    nfft = len(window)
    psd = np.zeros(nfft // 2 + 1)
    count = 0
    for start in range(0, len(signal) - nfft + 1, nfft // 2):
        a = _fft(window * signal[start : start + nfft])
        for k in range(len(psd)):
            psd[k] += a[k].real ** 2 + a[k].imag ** 2
        count += 1
    return psd / (count * np.sum(window**2))


def radix2_welch_spectrum(signal, nfft):
    return {"psd": _welch(signal, np.hanning(nfft))}


@serial
def _lift(a, out):
    m, k = a.shape
    h = m // 2
    for i in range(h):
        nxt = (2 * i + 2) % m
        for j in range(k):
            out[h + i, j] = a[2 * i + 1, j] - 0.5 * (a[2 * i, j] + a[nxt, j])
    for i in range(h):
        prev = h + (i - 1) % h
        for j in range(k):
            out[i, j] = a[2 * i, j] + 0.25 * (out[h + i, j] + out[prev, j])


@serial
def _unlift(a, out):
    m, k = a.shape
    h = m // 2
    for i in range(h):
        prev = h + (i - 1) % h
        for j in range(k):
            out[2 * i, j] = a[i, j] - 0.25 * (a[h + i, j] + a[prev, j])
    for i in range(h):
        nxt = (2 * i + 2) % m
        for j in range(k):
            out[2 * i + 1, j] = a[h + i, j] + 0.5 * (out[2 * i, j] + out[nxt, j])


@serial
def _lift_rows(a, out):
    k, m = a.shape
    h = m // 2
    for j in range(k):
        for i in range(h):
            out[j, h + i] = a[j, 2 * i + 1] - 0.5 * (a[j, 2 * i] + a[j, 2 * i + 2 if i < h - 1 else 0])
        for i in range(h):
            out[j, i] = a[j, 2 * i] + 0.25 * (out[j, h + i] + out[j, h + i - 1 if i else m - 1])


@serial
def _unlift_rows(a, out):
    k, m = a.shape
    h = m // 2
    for j in range(k):
        for i in range(h):
            out[j, 2 * i] = a[j, i] - 0.25 * (a[j, h + i] + a[j, h + i - 1 if i else m - 1])
        for i in range(h):
            out[j, 2 * i + 1] = a[j, h + i] + 0.5 * (out[j, 2 * i] + out[j, 2 * i + 2 if i < h - 1 else 0])


@serial
def _denoise_frame(c, levels, thresh):
    n = len(c)
    tmp = np.empty_like(c)
    for lev in range(levels):
        m = n >> lev
        _lift(c[:m, :m], tmp[:m, :m])
        _lift_rows(tmp[:m, :m], c[:m, :m])
    m = n >> levels
    for i in range(n):
        for j in range(n):
            if i >= m or j >= m:
                c[i, j] = np.copysign(max(abs(c[i, j]) - thresh, 0.0), c[i, j])
    for lev in range(levels - 1, -1, -1):
        m = n >> lev
        _unlift_rows(c[:m, :m], tmp[:m, :m])
        _unlift(tmp[:m, :m], c[:m, :m])


@threaded
def _denoise(frames, levels, thresh):
    clean = frames.copy()
    for k in prange(len(frames)):
        _denoise_frame(clean[k], levels, thresh)
    return clean


def lifting_wavelet_denoise(frames, levels, thresh):
    return {"clean": _denoise(frames, levels, thresh)}


@threaded
def _walsh(fitness, order, loci):
    reps, n = fitness.shape
    spectrum = np.zeros((reps, loci + 1))
    for rep in prange(reps):
        a = fitness[rep].copy()
        for bit in range(loci):
            h = 1 << bit
            for s in range(0, n, 2 * h):
                for j in range(s, s + h):
                    x, y = a[j], a[j + h]
                    a[j], a[j + h] = x + y, x - y
        for j in range(n):
            spectrum[rep, order[j]] += (a[j] / n) ** 2
    return spectrum


def walsh_hadamard_epistasis(fitness, order, loci):
    return {"spectrum": _walsh(fitness, order, loci)}


@threaded
def _bragg(index, thickness, wavelengths, angles, n_sub):
    R = np.zeros((len(angles), len(wavelengths)))
    for a in prange(len(angles)):
        s2, ct = np.sin(angles[a]) ** 2, np.cos(angles[a])
        for k in range(len(wavelengths)):
            m00, m01, m10, m11 = 1 + 0j, 0j, 0j, 1 + 0j
            for layer in range(len(index)):
                eta = np.sqrt(index[layer] * index[layer] - s2)
                phi = 2 * np.pi * eta * thickness[layer] / wavelengths[k]
                c, s = np.cos(phi), np.sin(phi)
                up, lo = -1j * s / eta, -1j * eta * s
                m00, m01 = m00 * c + m01 * lo, m00 * up + m01 * c
                m10, m11 = m10 * c + m11 * lo, m10 * up + m11 * c
            es = np.sqrt(n_sub**2 - s2)
            B, C = m00 + m01 * es, m10 + m11 * es
            R[a, k] = abs((ct * B - C) / (ct * B + C)) ** 2
    return R


def bragg_mirror_transfer(index, thickness, wavelengths, angles, n_sub):
    return {"reflectance": _bragg(index, thickness, wavelengths, angles, n_sub)}


@serial
def _mul3(A, B, out):
    for i in range(3):
        for j in range(3):
            s = 0j
            for k in range(3):
                s += A[i, k] * B[k, j]
            out[i, j] = s


@serial
def _mul3_dagger(A, B, out):
    for i in range(3):
        for j in range(3):
            s = 0j
            for k in range(3):
                s += A[i, k] * np.conj(B[j, k])
            out[i, j] = s


@serial
def _plaquette(U, L):
    P, Q = np.empty((3, 3), np.complex128), np.empty((3, 3), np.complex128)
    a, b = np.empty(4, np.int64), np.empty(4, np.int64)
    total = 0.0
    for t in range(L):
        for x in range(L):
            for y in range(L):
                for z in range(L):
                    for mu in range(4):
                        for nu in range(mu):
                            a[0], a[1], a[2], a[3] = t, x, y, z
                            b[0], b[1], b[2], b[3] = t, x, y, z
                            a[mu] = (a[mu] + 1) % L
                            b[nu] = (b[nu] + 1) % L
                            _mul3(U[t, x, y, z, mu], U[a[0], a[1], a[2], a[3], nu], P)
                            _mul3_dagger(P, U[b[0], b[1], b[2], b[3], mu], Q)
                            _mul3_dagger(Q, U[t, x, y, z, nu], P)
                            total += (P[0, 0] + P[1, 1] + P[2, 2]).real / 3
    return total / (6 * L**4)


def su3_gauge_plaquette(links, L):
    return {"plaquette": np.array([_plaquette(U, L) for U in links])}


@serial
def _mm(A, B):
    out = np.empty((3, 3), np.complex128)
    _mul3(A, B, out)
    return out


@serial
def _drho(rho, H, jumps):
    out = -1j * (_mm(H, rho) - _mm(rho, H))
    for c in range(len(jumps)):
        C = jumps[c]
        Cd = C.conj().T
        CdC = _mm(Cd, C)
        out += _mm(_mm(C, rho), Cd) - 0.5 * (_mm(CdC, rho) + _mm(rho, CdC))
    return out


@serial
def _evolve(det, pump, probe, jumps, dt, nsteps):
    H = np.zeros((3, 3), np.complex128)
    H[0, 0] = det
    H[0, 2] = H[2, 0] = probe / 2
    H[1, 2] = H[2, 1] = pump / 2
    rho = np.zeros((3, 3), np.complex128)
    rho[0, 0] = 1
    for _step in range(nsteps):
        mid = rho + 0.5 * dt * _drho(rho, H, jumps)
        rho = rho + dt * _drho(mid, H, jumps)
    return rho[0, 2]


@threaded
def _scan(detunings, couplings, probe, jumps, dt, nsteps):
    out = np.zeros((len(couplings), len(detunings)), np.complex128)
    for i in prange(len(couplings)):
        for j in range(len(detunings)):
            out[i, j] = _evolve(detunings[j], couplings[i], probe, jumps, dt, nsteps)
    return out


def lindblad_three_level(detunings, couplings, probe, jumps, dt, nsteps):
    return {"coherence": _scan(detunings, couplings, probe, jumps, dt, nsteps)}


@threaded
def _mandelbrot(re, im, max_iter):
    smooth = np.zeros((len(im), len(re)))
    alive = np.ones((len(im), len(re)), np.bool_)
    for i in prange(len(im)):
        for j in range(len(re)):
            c, z = complex(re[j], im[i]), 0j
            for it in range(max_iter):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 64:
                    smooth[i, j] = it + 1 - np.log2(np.log(abs(z)))
                    alive[i, j] = False
                    break
    return smooth, alive


def mandelbrot_smooth(re, im, max_iter):
    smooth, alive = _mandelbrot(re, im, max_iter)
    return {"np.float32(smooth)": np.float32(smooth), "alive": alive}  # its products are not fused, as NumPy's are


@threaded
def _newton(axis, roots, max_iter):
    n = len(axis)
    basin, steps = np.full((n, n), -1), np.full((n, n), max_iter)
    for i in prange(n):
        for j in range(n):
            z = complex(axis[j], axis[i])
            for it in range(max_iter):
                z2 = z * z
                z = z - (z2 * z - 1) / (3 * z2)
                for k in range(len(roots)):
                    d = z - roots[k]
                    if d.real * d.real + d.imag * d.imag < 1e-12:
                        basin[i, j] = k
                if basin[i, j] >= 0:
                    steps[i, j] = it
                    break
    return basin, steps


def newton_basins(axis, roots, max_iter):
    basin, steps = _newton(axis, roots, max_iter)
    return {"basin": basin, "steps": steps}


@threaded
def _track(grid, cs, sn, turns):
    n = len(grid)
    out = np.zeros((n, n), np.int64)
    for i in prange(n):
        for j in range(n):
            x, p = grid[j], grid[i]
            count = 0
            for _turn in range(turns):
                kick = p + x * x
                x, p = cs * x + sn * kick, cs * kick - sn * x
                if x * x + p * p >= 9.0:
                    break
                count += 1
            out[i, j] = count
    return out


def henon_dynamic_aperture(grid, tunes, turns):
    survival = np.array([_track(grid, np.cos(2 * np.pi * q), np.sin(2 * np.pi * q), turns) for q in tunes])
    return {"survival": survival, "area": (survival == turns).mean(axis=(1, 2)) * 4}


@serial
def _lj_forces(pos, box, rc):
    F = np.zeros_like(pos)
    pot = 0.0
    for i in range(len(pos) - 1):
        for j in range(i + 1, len(pos)):
            dx, dy, dz = pos[i, 0] - pos[j, 0], pos[i, 1] - pos[j, 1], pos[i, 2] - pos[j, 2]
            dx -= box * np.rint(dx / box)
            dy -= box * np.rint(dy / box)
            dz -= box * np.rint(dz / box)
            r2 = dx * dx + dy * dy + dz * dz
            if r2 < rc * rc:
                inv6 = 1 / r2**3
                f = 24 * inv6 * (2 * inv6 - 1) / r2
                F[i, 0] += f * dx
                F[i, 1] += f * dy
                F[i, 2] += f * dz
                F[j, 0] -= f * dx
                F[j, 1] -= f * dy
                F[j, 2] -= f * dz
                pot += 4 * inv6 * (inv6 - 1)
    return F, pot


@serial
def _verlet(pos, vel, box, dt, nsteps, rc):
    F, pot = _lj_forces(pos, box, rc)
    energy = np.empty(nsteps)
    for step in range(nsteps):
        vel += 0.5 * dt * F
        pos = (pos + dt * vel) % box
        F, pot = _lj_forces(pos, box, rc)
        vel += 0.5 * dt * F
        energy[step] = pot + 0.5 * np.sum(vel**2)
    return pos, vel, energy


def lennard_jones_argon(pos0, vel0, box, dt, nsteps, rc):
    pos, vel, energy = _verlet(pos0.copy(), vel0.copy(), box, dt, nsteps, rc)
    return {"pos": pos, "vel": vel, "energy": energy}


@serial
def _nlms(far, mic, taps, mu):
    w, err = np.zeros(taps), np.zeros(len(far))
    for t in range(taps, len(far)):
        y = power = 0.0
        for k in range(taps):
            y += w[k] * far[t - k]
            power += far[t - k] ** 2
        err[t] = mic[t] - y
        g = mu * err[t] / (1e-6 + power)
        for k in range(taps):
            w[k] += g * far[t - k]
    return w, err


def nlms_echo_canceller(far, mic, taps, mu):
    w, err = _nlms(far, mic, taps, mu)
    return {"w": w, "err": err}


@serial
def _lasso(Xt, y, scale, alphas):
    p, n = Xt.shape
    beta, resid = np.zeros(p), y.copy()
    path = np.zeros((len(alphas), p))
    for k in range(len(alphas)):
        for _sweep in range(200):
            biggest = 0.0
            for j in range(p):
                old = beta[j]
                z = np.dot(Xt[j], resid) / n + scale[j] * old
                beta[j] = np.sign(z) * max(abs(z) - alphas[k], 0.0) / scale[j]
                if beta[j] != old:
                    d = beta[j] - old
                    for i in range(n):
                        resid[i] -= d * Xt[j, i]
                    biggest = max(biggest, abs(d))
            if biggest < 1e-6:
                break
        path[k] = beta
    return path, resid


def lasso_coordinate_path(X, y, alphas):
    path, resid = _lasso(np.ascontiguousarray(X.T), y, (X**2).mean(axis=0), alphas)
    return {"path": path, "resid": resid}
