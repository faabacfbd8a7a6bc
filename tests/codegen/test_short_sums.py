"""Sums of up to 128 terms have NumPy's bits, however the kernel's loops are laid out."""

import numpy as np
import pytest

import nbtensor


def softmax_like(x):
    e = np.sqrt(abs(x)) / 3 / (x * x + 1)
    return e / e.sum(axis=1, keepdims=True)


CASES = {
    "few": (lambda x: x.sum(), (7,), "f8"),
    "most": (lambda x: x.mean(), (128,), "f4"),
    "products": (lambda x: (x * x).sum(axis=1), (300, 13), "f4"),
    "rows": (lambda x: x.var(axis=1), (40, 101), "f8"),
    "columns": (lambda x: x.sum(axis=0), (100, 300), "f8"),
    "fortran": (lambda x: x.T.std(axis=0), (33, 20), "f8"),
    "blocks": (lambda x: x.sum(axis=(1, 3)), (9, 3, 20, 10), "f4"),
    "window": (lambda x: x[:, 1:, :-2].sum(axis=(1, 2)), (9, 6, 7), "f8"),
    "complex": (lambda x: (x + 1j * x[::-1]).sum(axis=1), (5, 75), "f8"),
    "kept": (softmax_like, (70, 43), "f8"),
    "tiled": (lambda x: ((x[:, None] - x) ** 2).sum(axis=2), (50, 27), "f8"),
}


@pytest.mark.parametrize(("name", "device"), [*((name, "cpu") for name in CASES), ("rows", "opencl")])
def test_a_short_sum_has_numpys_bits(name, device):
    function, shape, dtype = CASES[name]
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    np.testing.assert_array_equal(nbtensor.jit(function, device=device, strict=True)(x), function(x), strict=True)
