"""The routines of `benchmarks/models.py`, as loops over cells and columns."""

import numpy as np
from numba import prange

from benchmarks import models
from benchmarks.models import GRAVITY, NEXT, NOW
from benchmarks.numba_forms.compiling import serial, threaded

__all__ = ["eddy_mixing", "gas_flow", "seawater", "turbulence"]

_at_a_point, _taper = serial(models.seawater), serial(models._taper)


@threaded
def _each_point(salt, temp, pressure, out):
    for i in prange(salt.shape[0]):
        for j in range(salt.shape[1]):
            for k in range(salt.shape[2]):
                out[i, j, k] = _at_a_point(salt[i, j, k], temp[i, j, k], pressure[k])


def seawater(salt, temp, pressure):
    _each_point(salt, temp, pressure, out := np.empty_like(salt))
    return out


@threaded
def _gradients(temp, salt, wet, dx, dy, dz, fields):
    (nx, ny, nz), depth = wet.shape, np.cumsum(dz[::-1])[::-1]
    for i in prange(nx):
        for j in range(ny):
            east, north = min(i + 1, nx - 1), min(j + 1, ny - 1)
            for k in range(nz):
                t, s, is_wet, top = temp[i, j, k, NOW], salt[i, j, k, NOW], wet[i, j, k], min(k + 1, nz - 1)
                fields[0, i, j, k] = is_wet * (-0.17 - 0.01 * (t - 9.85) - 1.9e-5 * depth[k])
                fields[1, i, j, k] = is_wet * (0.78 + 1e-3 * (s - 35.0))
                fields[2, i, j, k] = (is_wet & wet[east, j, k]) * (temp[east, j, k, NOW] - t) / dx[i]
                fields[3, i, j, k] = (is_wet & wet[east, j, k]) * (salt[east, j, k, NOW] - s) / dx[i]
                fields[4, i, j, k] = (is_wet & wet[i, north, k]) * (temp[i, north, k, NOW] - t) / dy[j]
                fields[5, i, j, k] = (is_wet & wet[i, north, k]) * (salt[i, north, k, NOW] - s) / dy[j]
                fields[6, i, j, k] = (is_wet & wet[i, j, top]) * (temp[i, j, top, NOW] - t) / dz[k]
                fields[7, i, j, k] = (is_wet & wet[i, j, top]) * (salt[i, j, top, NOW] - s) / dz[k]


@threaded
def _side_faces(di, dj, heat, brine, t_across, s_across, tz, sz, wet, kappa, dz, triads, along):
    nx, ny, nz = wet.shape
    for i in prange(2 - di, nx - 2):
        for j in range(2 - dj, ny - 2):
            for k in range(nz):
                below, is_open, total = max(k - 1, 0), wet[i, j, k] & wet[i + di, j + dj, k], 0.0
                mean = 0.25 * (
                    kappa[i, j, k] + kappa[i, j, below] + kappa[i + di, j + dj, k] + kappa[i + di, j + dj, below]
                )
                for up in range(0 if k else 1, 2):
                    for side in range(2):
                        a, b, level = i + side * di, j + side * dj, k - 1 + up
                        across = heat[a, b, k] * t_across[i, j, k] + brine[a, b, k] * s_across[i, j, k]
                        upward = heat[a, b, k] * tz[a, b, level] + brine[a, b, k] * sz[a, b, level]
                        slope = -across / (min(0.0, upward) - 1e-20)
                        taper = _taper(slope)
                        total += dz[level] * is_open * max(50.0, mean * taper)
                        triads[i, j, k, side, up] = taper * slope * is_open
                along[i, j, k] = total / (4.0 * dz[k])


@threaded
def _top_faces(heat, brine, tx, sx, ty, sy, tz, sz, wet, kappa, dx, dy, top_x, top_y, k33):
    nx, ny, nz = wet.shape
    for i in prange(2, nx - 2):
        for j in range(2, ny - 2):
            for k in range(nz - 1):
                is_open, along_x, along_y = wet[i, j, k] & wet[i, j, k + 1], 0.0, 0.0
                for up in range(2):
                    h, b = heat[i, j, k + up], brine[i, j, k + up]
                    upward = min(0.0, h * tz[i, j, k] + b * sz[i, j, k]) - 1e-20
                    for side in range(2):
                        slope = -(h * tx[i - 1 + side, j, k + up] + b * sx[i - 1 + side, j, k + up]) / upward
                        taper = _taper(slope)
                        along_x += dx[i - 1 + side] * kappa[i, j, k] * taper * slope**2 * is_open
                        top_x[i, j, k, side, up] = taper * slope * is_open
                        slope = -(h * ty[i, j - 1 + side, k + up] + b * sy[i, j - 1 + side, k + up]) / upward
                        taper = _taper(slope)
                        along_y += dy[j - 1 + side] * kappa[i, j, k] * taper * slope**2 * is_open
                        top_y[i, j, k, side, up] = taper * slope * is_open
                k33[i, j, k] = along_x / (4.0 * dx[i]) + along_y / (4.0 * dy[j])
            k33[i, j, nz - 1] = 0.0


def eddy_mixing(temp, salt, wet, kappa, dx, dy, dz, east, north, top_x, top_y, k11, k22, k33):
    _gradients(temp, salt, wet, dx, dy, dz, fields := np.empty((8, *wet.shape)))
    heat, brine, tx, sx, ty, sy, tz, sz = fields
    _side_faces(1, 0, heat, brine, tx, sx, tz, sz, wet, kappa, dz, east, k11)
    _side_faces(0, 1, heat, brine, ty, sy, tz, sz, wet, kappa, dz, north, k22)
    _top_faces(*fields, wet, kappa, dx, dy, top_x, top_y, k33)
    return east, north, top_x, top_y, k11, k22, k33


@serial
def _face_flux(speed, is_open, before, left, right, after, dt, dx):
    """What diffuses through a face, less what is carried."""
    jump = (right - left) * is_open
    ratio = (left - before if speed > 0 else after - right) * is_open / (1e-20 if abs(jump) < 1e-20 else jump)
    limiter = max(0.0, min(1.0, 2.0 * ratio), min(2.0, ratio))
    carried = 0.5 * (speed * (right + left) - abs(speed) * (1.0 - limiter + abs(speed) * dt / dx * limiter) * jump)
    return 200.0 * jump / dx - carried


@threaded
def turbulence(u, v, theta, energy, air, dz):
    (nx, ny, nz), dt, dx, e = air.shape, 10.0, 500.0, energy[..., NOW]
    heights, deficit = 0.4 * np.cumsum(dz), np.empty((nx - 4, ny - 4))
    east, north = np.empty(air.shape), np.empty(air.shape)
    for i in prange(1, nx - 2):
        for j in range(1, ny - 2):
            for k in range(nz):
                here, is_air = e[i, j, k], air[i, j, k]
                is_open = is_air & air[i + 1, j, k]
                east[i, j, k] = _face_flux(
                    u[i, j, k, NOW], is_open, e[i - 1, j, k], here, e[i + 1, j, k], e[i + 2, j, k], dt, dx
                )
                is_open = is_air & air[i, j + 1, k]
                north[i, j, k] = _face_flux(
                    v[i, j, k, NOW], is_open, e[i, j - 1, k], here, e[i, j + 1, k], e[i, j + 2, k], dt, dx
                )
    for i in prange(2, nx - 2):
        viscosity, middle, upper, right = np.empty(nz), np.empty(nz), np.empty(nz), np.empty(nz)
        for j in range(2, ny - 2):
            for k in range(nz):
                top = min(k + 1, nz - 1)
                shear = ((u[i, j, top, NOW] - u[i, j, k, NOW]) / dz[k]) ** 2
                shear += ((v[i, j, top, NOW] - v[i, j, k, NOW]) / dz[k]) ** 2
                stability = GRAVITY * (theta[i, j, top, NOW] - theta[i, j, k, NOW]) / (theta[i, j, k, NOW] * dz[k])
                speed = np.sqrt(max(e[i, j, k], 0.0))
                length = min(max(1.4 * speed / np.sqrt(max(stability, 1e-12)), 1.0), heights[k])
                prandtl = max(1.0, min(10.0, 6.6 * stability / max(shear, 1e-12)))
                viscosity[k] = min(0.1 * length * speed, 100.0) * air[i, j, k]
                middle[k] = 1.0 + 0.7 * dt * speed / length
                right[k] = e[i, j, k] + dt * viscosity[k] * (shear - stability / prandtl)
            right[0] += dt * 1e-3 * (u[i, j, 0, NOW] ** 2 + v[i, j, 0, NOW] ** 2) ** 1.5 / dz[0]
            for k in range(1, nz):
                exchange = 0.5 * dt * (viscosity[k - 1] + viscosity[k]) / dz[k]
                upper[k - 1], lower = -exchange / dz[k - 1], -exchange / dz[k]
                middle[k - 1] -= upper[k - 1]
                weight = lower / middle[k - 1]
                middle[k] -= lower + weight * upper[k - 1]
                right[k] -= weight * right[k - 1]
            right[-1] /= middle[-1]
            for k in range(nz - 2, -1, -1):
                right[k] = (right[k] - upper[k] * right[k + 1]) / middle[k]
            for k in range(nz):
                solved = right[k] if air[i, j, k] else e[i, j, k]
                if k == 0:
                    deficit[i - 2, j - 2], solved = max(-solved, 0.0) * dz[0] / dt, max(solved, 0.0)
                net = east[i, j, k] - east[i - 1, j, k] + north[i, j, k] - north[i, j - 1, k]
                energy[i, j, k, NEXT] = solved + dt * air[i, j, k] * net / dx
    return energy, deficit


@serial
def _edge(behind, here, ahead):
    a, b = here - behind, ahead - here
    return here + 0.5 * ((a if abs(a) < abs(b) else b) if a * b > 0.0 else 0.0)


@serial
def _state_and_flux(w, behind, here, ahead, axis):
    density, pressure = _edge(w[behind, 0], w[here, 0], w[ahead, 0]), _edge(w[behind, 4], w[here, 4], w[ahead, 4])
    x, y = _edge(w[behind, 1], w[here, 1], w[ahead, 1]), _edge(w[behind, 2], w[here, 2], w[ahead, 2])
    z = _edge(w[behind, 3], w[here, 3], w[ahead, 3])
    speed, energy = x if axis == 0 else y if axis == 1 else z, pressure / 0.4 + 0.5 * density * (x * x + y * y + z * z)
    mass = density * speed
    push = mass * x + pressure * (axis == 0), mass * y + pressure * (axis == 1), mass * z + pressure * (axis == 2)
    state = density, density * x, density * y, density * z, energy
    return state, (mass, *push, (energy + pressure) * speed), abs(speed) + np.sqrt(1.4 * pressure / density)


@threaded
def _euler_step(shape, state, solid, new, w, fluxes):
    nx, ny, nz = shape
    for cell in prange(len(state)):
        density, kinetic = state[cell, 0], 0.0
        for n in range(1, 4):
            w[cell, n] = state[cell, n] / density
            kinetic += state[cell, n] * w[cell, n]
        w[cell, 0], w[cell, 4] = density, 0.4 * (state[cell, 4] - 0.5 * kinetic)
    steps = ny * nz, nz, 1
    for i in prange(1, nx - 2):
        for j in range(1, ny - 2):
            for axis in range(3):
                step = steps[axis]
                for cell in range((i * ny + j) * nz + 1, (i * ny + j + 1) * nz - 2):
                    left, from_left, left_speed = _state_and_flux(w, cell - step, cell, cell + step, axis)
                    right, from_right, right_speed = _state_and_flux(w, cell + 2 * step, cell + step, cell, axis)
                    fastest, half = max(left_speed, right_speed), 0.0 if solid[cell] or solid[cell + step] else 0.5
                    for n in range(5):
                        fluxes[axis, cell, n] = half * (from_left[n] + from_right[n] - fastest * (right[n] - left[n]))
    for i in prange(2, nx - 2):
        for j in range(2, ny - 2):
            for cell in range((i * ny + j) * nz + 2, (i * ny + j + 1) * nz - 2):
                for n in range(5):
                    value = state[cell, n]
                    for axis in range(3):
                        value -= 0.1 * (fluxes[axis, cell, n] - fluxes[axis, cell - steps[axis], n])
                    new[cell, n] = value


def gas_flow(state, solid, new):
    cells = state.reshape(-1, 5)
    _euler_step(
        solid.shape, cells, solid.ravel(), new.reshape(-1, 5), np.empty_like(cells), np.empty((3, *cells.shape))
    )
    new[:2], new[-2:] = new[-4:-2], new[2:4]
    new[:, :2], new[:, -2:] = new[:, -4:-2], new[:, 2:4]
    new[:, :, :2], new[:, :, -2:] = new[:, :, -4:-2], new[:, :, 2:4]
    return new
