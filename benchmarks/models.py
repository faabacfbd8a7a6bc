"""Long routines of the kind that ocean, atmosphere and flow models are made of.

They work on slices of arrays with halos, masks, time levels and short inner axes, and write parts of their arguments
in place. None reads what an earlier call wrote, so each call does the same work. The coefficients are made up.
"""

import numpy as np

WORKLOADS = {}
GRAVITY = 9.81
NOW, NEXT = 0, 1


def workload(make_args):
    def register(kernel):
        WORKLOADS[kernel.__name__] = (kernel, make_args)
        return kernel

    return register


def _wet(r, shape):
    """A bottom of random depth, with some land."""
    return np.arange(shape[2]) >= r.integers(-shape[2], shape[2] + 4, (*shape[:2], 1))


@workload(lambda r: [r.uniform(30, 38, (128, 128, 64)), r.uniform(-2, 30, (128, 128, 64)), r.uniform(0, 5e3, 64)])
def seawater(salt, temp, pressure):
    """An equation of state of some 300 operations: the change of enthalpy with temperature."""
    s, t, p = np.sqrt((salt + 24.0) * 0.0249), temp * 0.025, pressure * 1e-4
    a0 = 999.8 + t * (2.84 + t * (-3.15 + t * (1.18 + t * (-0.42 + t * 0.061)))) + s * (6.7 + t * (-2.9 + t * 0.71))
    a0 = a0 + s * s * (-1.3 + t * (0.83 + t * (-0.37 + t * 0.094)) + s * (0.52 + t * (-0.21 + t * 0.033) + s * 0.017))
    a1 = 44.1 + t * (-7.2 + t * (3.9 + t * (-1.1 + t * 0.16))) + s * (-3.4 + t * (1.6 + t * -0.29) + s * 0.47)
    a2 = -2.6 + t * (0.91 + t * (-0.44 + t * 0.08)) + s * (0.35 + t * -0.12 + s * -0.05)
    a3 = 0.21 + t * (-0.07 + t * 0.02) + s * -0.03
    b0 = 1.0 + t * (0.011 + t * (-0.004 + t * (0.002 + t * -3e-4))) + s * (0.019 + t * (-0.006 + t * 0.001) + s * 4e-4)
    b1 = 0.043 + t * (-0.009 + t * (0.003 + t * -5e-4)) + s * (-0.002 + t * 7e-4)
    b2 = 0.0021 + t * (-4e-4 + t * 1e-4) + s * 2e-4
    da0 = 2.84 + t * (-6.3 + t * (3.54 + t * (-1.68 + t * 0.305))) + s * (-2.9 + t * 1.42)
    da0 = da0 + s * s * (0.83 + t * (-0.74 + t * 0.282) + s * (-0.21 + t * 0.066))
    da1 = -7.2 + t * (7.8 + t * (-3.3 + t * 0.64)) + s * (1.6 + t * -0.58)
    da2 = 0.91 + t * (-0.88 + t * 0.24) + s * -0.12
    da3 = -0.07 + t * 0.04
    db0 = 0.011 + t * (-0.008 + t * (0.006 + t * -1.2e-3)) + s * (-0.006 + t * 0.002)
    db1 = -0.009 + t * (0.006 + t * -1.5e-3) + s * 7e-4
    db2 = -4e-4 + t * 2e-4
    above, below = a0 + p * (a1 + p * (a2 + p * a3)), b0 + p * (b1 + p * b2)
    d_above, d_below = da0 + p * (da1 + p * (da2 + p * da3)), db0 + p * (db1 + p * db2)
    volume = below / above
    d_volume = (d_below - volume * d_above) / above
    root = np.sqrt(a1 * a1 - 4.0 * a0 * a2)
    d_root = (a1 * da1 - 2.0 * (da0 * a2 + a0 * da2)) / root
    near, far = a1 + root, a1 - root
    share = (b1 * a2 - b2 * a1) / (2.0 * a2 * a2)
    d_share = (db1 * a2 + b1 * da2 - db2 * a1 - b2 * da1) / (2.0 * a2 * a2) - 2.0 * share * da2 / a2
    ratio = 1.0 + 4.0 * a2 * p * root / (far * (near + 2.0 * a2 * p))
    compression = np.log(1.0 + p * (a1 + p * a2) / a0)
    layer = (b0 - b2 * a0 / a2 - share * a1) / root
    d_layer = (db0 - (db2 * a0 + b2 * da0) / a2 - d_share * a1 - share * da1 - layer * d_root) / root
    return 250.0 * (d_share * compression + d_layer * np.log(ratio) + p * (d_volume + db2 / a2) + volume * share)


def _ocean(r, shape=(100, 100, 50)):
    tracers = [mean + r.standard_normal((*shape, 3)) + slope * np.arange(shape[2])[:, None] for mean, slope in _MEANS]
    widths = [r.uniform(0.8, 1.2, length) * size for length, size in zip(shape, (1e3, 1e3, 20), strict=True)]
    tensors = [np.zeros((*shape, 2, 2)) for _ in range(4)] + [np.zeros(shape) for _ in range(3)]
    return [*tracers, _wet(r, shape), r.uniform(500, 1500, shape), *widths, *tensors]


_MEANS = (5, 0.4), (35, -0.02)


def _taper(slope):
    return 0.5 * (1.0 + np.tanh((0.05 - np.abs(slope)) * 50.0))


@workload(_ocean)
def eddy_mixing(temp, salt, wet, kappa, dx, dy, dz, east, north, top_x, top_y, k11, k22, k33):
    """Slopes of density surfaces on four triads at each face of a cell, and the diffusivities along them."""
    depth = np.cumsum(dz[::-1])[::-1]
    by_temp = wet * (-0.17 - 0.01 * (temp[..., NOW] - 9.85) - 1.9e-5 * depth)
    by_salt = wet * (0.78 + 1e-3 * (salt[..., NOW] - 35.0))
    tx, sx, ty, sy = np.zeros_like(kappa), np.zeros_like(kappa), np.zeros_like(kappa), np.zeros_like(kappa)
    tz, sz = np.zeros_like(kappa), np.zeros_like(kappa)
    wet_x, wet_y, wet_z = wet[1:] & wet[:-1], wet[:, 1:] & wet[:, :-1], wet[:, :, 1:] & wet[:, :, :-1]
    tx[:-1] = wet_x * (temp[1:, :, :, NOW] - temp[:-1, :, :, NOW]) / dx[:-1, None, None]
    sx[:-1] = wet_x * (salt[1:, :, :, NOW] - salt[:-1, :, :, NOW]) / dx[:-1, None, None]
    ty[:, :-1] = wet_y * (temp[:, 1:, :, NOW] - temp[:, :-1, :, NOW]) / dy[None, :-1, None]
    sy[:, :-1] = wet_y * (salt[:, 1:, :, NOW] - salt[:, :-1, :, NOW]) / dy[None, :-1, None]
    tz[:, :, :-1] = wet_z * (temp[:, :, 1:, NOW] - temp[:, :, :-1, NOW]) / dz[:-1]
    sz[:, :, :-1] = wet_z * (salt[:, :, 1:, NOW] - salt[:, :, :-1, NOW]) / dz[:-1]

    mean, total = np.zeros_like(kappa), np.zeros_like(kappa)
    mean[1:-2, 2:-2, 1:] = 0.25 * (
        kappa[1:-2, 2:-2, 1:] + kappa[1:-2, 2:-2, :-1] + kappa[2:-1, 2:-2, 1:] + kappa[2:-1, 2:-2, :-1]
    )
    mean[1:-2, 2:-2, 0] = 0.5 * (kappa[1:-2, 2:-2, 0] + kappa[2:-1, 2:-2, 0])
    for up in range(2):
        first, levels = 1 - up, slice(None) if up else slice(None, -1)
        for side in range(2):
            rows = slice(1 + side, -2 + side)
            heat, brine = by_temp[rows, 2:-2, first:], by_salt[rows, 2:-2, first:]
            across = heat * tx[1:-2, 2:-2, first:] + brine * sx[1:-2, 2:-2, first:]
            upward = heat * tz[rows, 2:-2, levels] + brine * sz[rows, 2:-2, levels]
            slope = -across / (np.minimum(0.0, upward) - 1e-20)
            taper, is_open = _taper(slope), wet_x[1:-1, 2:-2, first:]
            total[1:-2, 2:-2, first:] += dz[levels] * is_open * np.maximum(50.0, mean[1:-2, 2:-2, first:] * taper)
            east[1:-2, 2:-2, first:, side, up] = taper * slope * is_open
    k11[1:-2, 2:-2] = total[1:-2, 2:-2] / (4.0 * dz)

    mean[...] = 0.0
    total[...] = 0.0
    mean[2:-2, 1:-2, 1:] = 0.25 * (
        kappa[2:-2, 1:-2, 1:] + kappa[2:-2, 1:-2, :-1] + kappa[2:-2, 2:-1, 1:] + kappa[2:-2, 2:-1, :-1]
    )
    mean[2:-2, 1:-2, 0] = 0.5 * (kappa[2:-2, 1:-2, 0] + kappa[2:-2, 2:-1, 0])
    for up in range(2):
        first, levels = 1 - up, slice(None) if up else slice(None, -1)
        for side in range(2):
            columns = slice(1 + side, -2 + side)
            heat, brine = by_temp[2:-2, columns, first:], by_salt[2:-2, columns, first:]
            across = heat * ty[2:-2, 1:-2, first:] + brine * sy[2:-2, 1:-2, first:]
            upward = heat * tz[2:-2, columns, levels] + brine * sz[2:-2, columns, levels]
            slope = -across / (np.minimum(0.0, upward) - 1e-20)
            taper, is_open = _taper(slope), wet_y[2:-2, 1:-1, first:]
            total[2:-2, 1:-2, first:] += dz[levels] * is_open * np.maximum(50.0, mean[2:-2, 1:-2, first:] * taper)
            north[2:-2, 1:-2, first:, side, up] = taper * slope * is_open
    k22[2:-2, 1:-2] = total[2:-2, 1:-2] / (4.0 * dz)

    along_x, along_y, is_open = np.zeros_like(kappa), np.zeros_like(kappa), wet_z[2:-2, 2:-2]
    for up in range(2):
        levels = slice(1, None) if up else slice(None, -1)
        heat, brine = by_temp[2:-2, 2:-2, levels], by_salt[2:-2, 2:-2, levels]
        upward = np.minimum(0.0, heat * tz[2:-2, 2:-2, :-1] + brine * sz[2:-2, 2:-2, :-1]) - 1e-20
        for side in range(2):
            near = slice(1 + side, -3 + side)
            slope = -(heat * tx[near, 2:-2, levels] + brine * sx[near, 2:-2, levels]) / upward
            taper = _taper(slope)
            along_x[2:-2, 2:-2, :-1] += dx[near, None, None] * kappa[2:-2, 2:-2, :-1] * taper * slope**2 * is_open
            top_x[2:-2, 2:-2, :-1, side, up] = taper * slope * is_open
            slope = -(heat * ty[2:-2, near, levels] + brine * sy[2:-2, near, levels]) / upward
            taper = _taper(slope)
            along_y[2:-2, 2:-2, :-1] += dy[None, near, None] * kappa[2:-2, 2:-2, :-1] * taper * slope**2 * is_open
            top_y[2:-2, 2:-2, :-1, side, up] = taper * slope * is_open
    k33[2:-2, 2:-2, :-1] = along_x[2:-2, 2:-2, :-1] / (4.0 * dx[2:-2, None, None])
    k33[2:-2, 2:-2, :-1] += along_y[2:-2, 2:-2, :-1] / (4.0 * dy[None, 2:-2, None])
    k33[2:-2, 2:-2, -1] = 0.0
    return east, north, top_x, top_y, k11, k22, k33


def _air(r, shape=(128, 128, 32)):
    winds = [5 * r.standard_normal((*shape, 3)) for _ in range(2)]
    theta = 290 + 0.3 * np.arange(shape[2])[:, None] + r.standard_normal((*shape, 3))
    return [*winds, theta, r.uniform(0.1, 2, (*shape, 3)), _wet(r, shape), r.uniform(40, 60, shape[2])]


def _limited_flux(speed, is_open, before, left, right, after, courant):
    jump = (right - left) * is_open
    upwind = np.where(speed > 0, left - before, after - right) * is_open
    ratio = upwind / np.where(np.abs(jump) < 1e-20, 1e-20, jump)
    limiter = np.maximum(0.0, np.maximum(np.minimum(1.0, 2.0 * ratio), np.minimum(2.0, ratio)))
    return 0.5 * (speed * (right + left) - np.abs(speed) * (1.0 - limiter + np.abs(speed) * courant * limiter) * jump)


@workload(_air)
def turbulence(u, v, theta, energy, air, dz):
    """A step of turbulent energy: shear and buoyancy, an implicit solve in each column, diffusion and advection."""
    dt, dx, levels = 10.0, 500.0, len(dz)
    e = energy[..., NOW]
    shear, stability = np.zeros_like(e), np.zeros_like(e)
    shear[..., :-1] = ((u[:, :, 1:, NOW] - u[:, :, :-1, NOW]) / dz[:-1]) ** 2
    shear[..., :-1] += ((v[:, :, 1:, NOW] - v[:, :, :-1, NOW]) / dz[:-1]) ** 2
    stability[..., :-1] = GRAVITY * (theta[:, :, 1:, NOW] - theta[:, :, :-1, NOW]) / (theta[:, :, :-1, NOW] * dz[:-1])
    speed = np.sqrt(np.maximum(e, 0.0))
    length = np.minimum(np.maximum(1.4 * speed / np.sqrt(np.maximum(stability, 1e-12)), 1.0), 0.4 * np.cumsum(dz))
    prandtl = np.maximum(1.0, np.minimum(10.0, 6.6 * stability / np.maximum(shear, 1e-12)))
    viscosity = np.minimum(0.1 * length * speed, 100.0) * air
    source = viscosity * (shear - stability / prandtl)

    exchange = np.zeros_like(e[2:-2, 2:-2])
    exchange[..., :-1] = 0.5 * dt * (viscosity[2:-2, 2:-2, :-1] + viscosity[2:-2, 2:-2, 1:]) / dz[1:]
    lower, upper = np.zeros_like(exchange), -exchange / dz
    lower[..., 1:] = -exchange[..., :-1] / dz[1:]
    middle = 1.0 - lower - upper + 0.7 * dt * speed[2:-2, 2:-2] / length[2:-2, 2:-2]
    right = e[2:-2, 2:-2] + dt * source[2:-2, 2:-2]
    right[..., 0] += dt * 1e-3 * (u[2:-2, 2:-2, 0, NOW] ** 2 + v[2:-2, 2:-2, 0, NOW] ** 2) ** 1.5 / dz[0]
    for k in range(1, levels):
        weight = lower[..., k] / middle[..., k - 1]
        middle[..., k] -= weight * upper[..., k - 1]
        right[..., k] -= weight * right[..., k - 1]
    right[..., -1] /= middle[..., -1]
    for k in range(levels - 2, -1, -1):
        right[..., k] = (right[..., k] - upper[..., k] * right[..., k + 1]) / middle[..., k]
    energy[2:-2, 2:-2, :, NEXT] = np.where(air[2:-2, 2:-2], right, e[2:-2, 2:-2])
    deficit = np.where(energy[2:-2, 2:-2, 0, NEXT] < 0.0, -energy[2:-2, 2:-2, 0, NEXT] * dz[0] / dt, 0.0)
    energy[2:-2, 2:-2, 0, NEXT] = np.maximum(energy[2:-2, 2:-2, 0, NEXT], 0.0)

    open_x, open_y = air[1:] & air[:-1], air[:, 1:] & air[:, :-1]
    east, north = np.zeros_like(e), np.zeros_like(e)
    east[:-1] = 200.0 * (e[1:] - e[:-1]) / dx * open_x
    north[:, :-1] = 200.0 * (e[:, 1:] - e[:, :-1]) / dx * open_y
    spread = east[2:-2, 2:-2] - east[1:-3, 2:-2] + north[2:-2, 2:-2] - north[2:-2, 1:-3]
    energy[2:-2, 2:-2, :, NEXT] += dt * air[2:-2, 2:-2] * spread / dx
    east[1:-2] = _limited_flux(u[1:-2, :, :, NOW], open_x[1:-1], e[:-3], e[1:-2], e[2:-1], e[3:], dt / dx)
    north[:, 1:-2] = _limited_flux(
        v[:, 1:-2, :, NOW], open_y[:, 1:-1], e[:, :-3], e[:, 1:-2], e[:, 2:-1], e[:, 3:], dt / dx
    )
    carried = east[2:-2, 2:-2] - east[1:-3, 2:-2] + north[2:-2, 2:-2] - north[2:-2, 1:-3]
    energy[2:-2, 2:-2, :, NEXT] -= dt * air[2:-2, 2:-2] * carried / dx
    return energy, deficit


def _gas(r, shape=(64, 64, 64)):
    state = np.array([1, 0, 0, 0, 2.5]) + 0.1 * r.uniform(-1, 1, (*shape, 5))
    return [state, r.random(shape) < 0.05, np.zeros_like(state)]


def _along(axis, start, stop):
    """The cells from `start` to `stop` along one axis, and those inside the halo along the others."""
    return tuple(slice(start, stop) if each == axis else slice(2, -2) for each in range(3))


def _minmod(a, b):
    return np.where(a * b > 0.0, np.where(np.abs(a) < np.abs(b), a, b), 0.0)


def _state_and_flux(w, axis):
    density, speed, pressure = w[..., 0], w[..., 1 + axis], w[..., 4]
    state = np.empty_like(w)
    state[..., 0] = density
    state[..., 1:4] = density[..., None] * w[..., 1:4]
    state[..., 4] = pressure / 0.4 + 0.5 * density * (w[..., 1] ** 2 + w[..., 2] ** 2 + w[..., 3] ** 2)
    flux = state * speed[..., None]
    flux[..., 1 + axis] += pressure
    flux[..., 4] += pressure * speed
    return state, flux, np.abs(speed) + np.sqrt(1.4 * pressure / density)


@workload(_gas)
def gas_flow(state, solid, new):
    """A step of the Euler equations in three dimensions, with limited slopes and Rusanov's flux."""
    w = np.empty_like(state)
    w[..., 0] = state[..., 0]
    w[..., 1:4] = state[..., 1:4] / state[..., :1]
    w[..., 4] = 0.4 * (state[..., 4] - 0.5 * np.sum(state[..., 1:4] * w[..., 1:4], axis=-1))
    new[2:-2, 2:-2, 2:-2] = state[2:-2, 2:-2, 2:-2]
    for axis in range(3):
        far_left, left = w[_along(axis, 0, -3)], w[_along(axis, 1, -2)]
        right, far_right = w[_along(axis, 2, -1)], w[_along(axis, 3, None)]
        from_left = left + 0.5 * _minmod(left - far_left, right - left)
        from_right = right - 0.5 * _minmod(right - left, far_right - right)
        state_left, flux_left, speed_left = _state_and_flux(from_left, axis)
        state_right, flux_right, speed_right = _state_and_flux(from_right, axis)
        fastest = np.maximum(speed_left, speed_right)[..., None]
        flux = 0.5 * (flux_left + flux_right - fastest * (state_right - state_left))
        flux *= ~(solid[_along(axis, 1, -2)] | solid[_along(axis, 2, -1)])[..., None]
        new[2:-2, 2:-2, 2:-2] -= 0.1 * np.diff(flux, axis=axis)
    new[:2] = new[-4:-2]
    new[-2:] = new[2:4]
    new[:, :2] = new[:, -4:-2]
    new[:, -2:] = new[:, 2:4]
    new[:, :, :2] = new[:, :, -4:-2]
    new[:, :, -2:] = new[:, :, 2:4]
    return new
