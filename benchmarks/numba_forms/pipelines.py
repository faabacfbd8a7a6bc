"""The programs of `programs/pipelines.cells`. Sorting, FFTs, LAPACK, SciPy and pandas stay as they are."""

import numpy as np
from numba import prange

from benchmarks.numba_forms.compiling import serial, threaded


@threaded
def _masses(pt1, pt2, eta1, eta2, phi1, phi2, charge):
    """NaN for a pair that fails the cuts."""
    mass = np.empty(len(pt1))
    for i in prange(len(pt1)):
        mass[i] = np.nan
        if pt1[i] > 25 and pt2[i] > 20 and abs(eta1[i]) < 2.4 and abs(eta2[i]) < 2.4 and charge[0, i] != charge[1, i]:
            mass[i] = np.sqrt(2 * pt1[i] * pt2[i] * (np.cosh(eta1[i] - eta2[i]) - np.cos(phi1[i] - phi2[i])))
    return mass


@serial
def _fill_histograms(mass, weight, eta, pt):
    counts, squares, acceptance = np.zeros(120), np.zeros(120), np.zeros((24, 30))
    for i in range(len(mass)):
        if 20 <= mass[i] < 200:
            k = int((mass[i] - 20) / 1.5)
            counts[k] += weight[i]
            squares[k] += weight[i] ** 2
        if not np.isnan(mass[i]) and pt[i] < 100:
            acceptance[int((eta[i] + 2.4) / 0.2), int((pt[i] - 25) / 2.5)] += 1
    return counts, np.sqrt(squares), acceptance


def dimuon_mass_histogram(pt1, pt2, eta1, eta2, phi1, phi2, charge, weight):
    filled = _fill_histograms(_masses(pt1, pt2, eta1, eta2, phi1, phi2, charge), weight, eta1, pt1)
    return dict(zip(("counts", "errors", "acceptance"), filled, strict=True))


@serial
def _deposit(pos, mass, box, n):
    rho, i0 = np.zeros((n, n, n)), np.empty(pos.shape, np.int64)
    for p in range(len(pos)):
        x, y, z = pos[p, 0] / box * n, pos[p, 1] / box * n, pos[p, 2] / box * n
        i, j, k = int(x), int(y), int(z)
        i0[p] = i, j, k
        for dx in range(2):
            for dy in range(2):
                for dz in range(2):
                    share = abs(1 - dx - (x - i)) * abs(1 - dy - (y - j)) * abs(1 - dz - (z - k))
                    rho[(i + dx) % n, (j + dy) % n, (k + dz) % n] += mass[p] * share
    return rho, i0


def cloud_in_cell_gravity(pos, mass, box, n_grid):
    rho, i0 = _deposit(pos, mass, box, n_grid)
    k = 2 * np.pi * np.fft.fftfreq(n_grid, box / n_grid)
    k2 = k[:, None, None] ** 2 + k[None, :, None] ** 2 + k[None, None, :] ** 2
    k2[0, 0, 0] = 1
    phi = np.fft.ifftn(-np.fft.fftn(rho / rho.mean() - 1) / k2).real
    return {"rho": rho, "gx": -np.gradient(phi, box / n_grid, axis=0)[i0[:, 0], i0[:, 1], i0[:, 2]]}


@serial
def _sessions(order, user, stamp, spend):
    duration, spent, seen = np.empty(len(order)), np.zeros(user.max() + 1), np.zeros(user.max() + 1, np.bool_)
    count, last_user, last_time, began = 0, -1, 0.0, 0.0
    for i in order:
        if user[i] != last_user or stamp[i] - last_time > 1800:
            count, began = count + 1, stamp[i]
        last_user, last_time = user[i], stamp[i]
        duration[count - 1] = last_time - began
        spent[last_user] += spend[i]
        seen[last_user] = True
    return duration[:count], spent[seen]


def click_sessions(user, stamp, spend):
    duration, per_user = _sessions(np.lexsort((stamp, user)), user, stamp, spend)
    share = per_user[per_user > np.quantile(per_user, 0.99)].sum() / per_user.sum()
    return {"duration": duration, "per_user": per_user, "whale_share": share}


@serial
def _middle(values):
    """The median of an odd and small number of values, which it sorts."""
    for i in range(1, len(values)):
        value, j = values[i], i
        while j > 0 and values[j - 1] > value:
            values[j] = values[j - 1]
            j -= 1
        values[j] = value
    return values[len(values) // 2]


@threaded
def _clipped_mean(frames, dark, gain):
    stack = np.empty_like(dark)
    for i in prange(len(dark)):
        values, gaps = np.empty(len(frames), np.float32), np.empty(len(frames), np.float32)
        for j in range(dark.shape[1]):
            for k in range(len(frames)):
                values[k] = (frames[k, i, j] - dark[i, j]) / gain[i, j]
            centre = _middle(values)
            for k in range(len(frames)):
                gaps[k] = abs(values[k] - centre)
            limit, total, count = np.float32(4) * (np.float32(1.4826) * _middle(gaps)), 0.0, 0
            for value in values:
                if abs(value - centre) <= limit:
                    total, count = total + value, count + 1
            stack[i, j] = total / count
    return stack


def sigma_clipped_stack(frames, dark, flat):
    stack = _clipped_mean(frames, dark, flat / np.median(flat))
    lo, hi = np.percentile(stack, [1, 99.5])
    np.arcsinh(10 * np.clip((stack - lo) / (hi - lo), 0, 1)) / np.arcsinh(10)
    return {"stack": stack}


@threaded
def _matern32(a, b):
    out = np.empty((len(a), len(b)))
    for i in prange(len(a)):
        for j in range(len(b)):
            r = np.sqrt(3 * ((a[i, 0] - b[j, 0]) ** 2 + (a[i, 1] - b[j, 1]) ** 2)) / 1.2
            out[i, j] = (1 + r) * np.exp(-r)
    return out


def gaussian_process_map(stations, reading):
    gx, gy = np.meshgrid(np.linspace(0, 10, 50), np.linspace(0, 10, 50))
    K = _matern32(stations, stations) + 0.09 * np.eye(len(stations))
    Ks = _matern32(np.c_[gx.ravel(), gy.ravel()], stations)
    alpha = np.linalg.solve(K, reading)
    return {
        "mean": (Ks @ alpha).reshape(gx.shape),
        "variance": 1 - np.einsum("ij,ji->i", Ks, np.linalg.solve(K, Ks.T)),
        "evidence": -0.5 * reading @ alpha - 0.5 * np.linalg.slogdet(K)[1],
    }


@threaded
def _smoothed(x, taps):
    """`np.convolve(x, taps, "same")`, for symmetric taps."""
    padded, out = np.zeros(len(x) + len(taps) - 1), np.zeros(len(x))
    padded[len(taps) // 2 :][: len(x)] = x
    for block in prange(-(-len(x) // 1024)):
        part = out[block * 1024 : (block + 1) * 1024]
        for k in range(len(taps)):
            shifted, tap = padded[block * 1024 + k :], taps[k]
            for i in range(len(part)):
                part[i] += tap * shifted[i]
    return out


def ecg_filter_and_peaks(ecg, t, fs, signal):
    sos = signal.butter(3, [5, 30], btype="band", fs=fs, output="sos")
    band = signal.sosfiltfilt(sos, ecg - _smoothed(ecg, np.ones(301) / 301))
    energy = _smoothed(np.gradient(band) ** 2, np.hanning(61))
    beats, _ = signal.find_peaks((energy - energy.mean()) / energy.std(), height=1.5, distance=fs // 3)
    return {"rr": np.diff(t[beats]), "template": band[beats[1:-1, None] + np.arange(-100, 150)].mean(axis=0)}


@threaded
def _follow_paths(z, start, drift, shock):
    means, drawdown, ends = np.empty(len(z)), np.empty(len(z)), np.empty(len(z))
    for i in prange(len(z)):
        level = total = top = worst = price = 0.0
        for draw in z[i]:
            level += drift + shock * draw
            price = start * np.exp(level)
            total, top = total + price, max(top, price)
            worst = max(worst, 1 - price / top)
        means[i], drawdown[i], ends[i] = total / z.shape[1], worst, price
    return means, drawdown, ends


def monte_carlo_asian_option(S0, strike, rate, vol, maturity, n_paths, n_steps, rng):
    dt, z = maturity / n_steps, rng.standard_normal((n_paths, n_steps))
    means, drawdown, ends = _follow_paths(z, S0, (rate - 0.5 * vol**2) * dt, vol * np.sqrt(dt))
    payoff = np.exp(-rate * maturity) * np.maximum(means - strike, 0)
    shortfall = np.sort(S0 - ends)[int(0.975 * n_paths) :].mean()
    return {"price": payoff.mean(), "drawdown": drawdown, "shortfall": shortfall}


@threaded
def _kilometres(lat1, lon1, lat2, lon2):
    km = np.empty(len(lat1))
    for i in prange(len(km)):
        a, b, apart = np.radians(lat1[i]), np.radians(lat2[i]), np.radians(lon2[i]) - np.radians(lon1[i])
        km[i] = 2 * 6371 * np.arcsin(np.sqrt(np.sin((b - a) / 2) ** 2 + np.cos(a) * np.cos(b) * np.sin(apart / 2) ** 2))
    return km


def taxi_trips_dataframe(trips):
    trips["km"] = _kilometres(*(trips[name].to_numpy() for name in ("lat1", "lon1", "lat2", "lon2")))
    trips["kmh"] = trips["km"] / (trips["minutes"] / 60)
    clean = trips[(trips.km > 0.2) & trips.kmh.between(2, 90)].copy()
    clean["log_rate"] = np.log(clean.fare / clean.km)
    clean["z"] = (clean.log_rate - clean.groupby("hour").log_rate.transform("mean")) / clean.log_rate.std()
    by_hour = clean.groupby("hour").agg(speed=("kmh", "median"), fare=("fare", "mean"))
    return {"by_hour": by_hour, "outliers": int((np.abs(clean.z) > 3).sum())}
