"""Gradients by central differences, computed by plain NumPy."""

import numpy as np

import nbtensor


def differences(function, x, step=1e-6):
    x, slopes = np.array(x, float), np.zeros(np.shape(x))
    for at in np.ndindex(x.shape):
        above, below = x.copy(), x.copy()
        above[at] += step
        below[at] -= step
        slopes[at] = (function(above) - function(below)) / (2 * step)
    return slopes


def assert_gradient_holds(function, x, device="cpu", strict=True):
    value, gradient = nbtensor.jit(nbtensor.value_and_grad(function), device=device, strict=strict)(x)
    assert (type(gradient), gradient.shape, gradient.dtype) == (np.ndarray, x.shape, x.dtype)
    np.testing.assert_allclose(value, function(x.copy()), rtol=1e-11)
    np.testing.assert_allclose(gradient, differences(function, x), rtol=2e-6, atol=2e-7)


def assert_holds_to_second_order(function, x, tolerance=1e-5):
    """The value, the gradient, and the Hessian along one direction, all against the plain function."""
    direction, step = np.random.default_rng(1).uniform(0.5, 1, x.shape), 1e-4

    def slope(x):
        value, gradient = nbtensor.value_and_grad(function)(x)
        return (gradient * direction).sum(), (value, gradient)

    curvature, (value, gradient) = nbtensor.grad(slope, has_aux=True)(x)
    np.testing.assert_allclose(value, function(x.copy()), rtol=1e-11)
    np.testing.assert_allclose(gradient, differences(function, x), rtol=tolerance, atol=tolerance)
    along = differences(
        lambda x: (function(x + step * direction) - function(x - step * direction)) / (2 * step), x, step
    )
    np.testing.assert_allclose(curvature, along, rtol=10 * tolerance, atol=10 * tolerance)
