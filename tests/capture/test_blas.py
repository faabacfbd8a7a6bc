import numpy as np
import pytest

import nbtensor


def product(a, b):
    return np.tanh(a @ b)


def factors(rows, length, columns):
    generator = np.random.default_rng(0)
    return [generator.standard_normal(shape, np.float32) / 64 for shape in ((rows, length), (length, columns))]


def own_transpose(rows, length):
    a, _ = factors(rows, length, 1)
    return [a, a.T]


@pytest.mark.parametrize(
    ("operands", "reason"),
    [(lambda: own_transpose(512, 1024), "its own transpose"), (lambda: factors(256, 8200, 256), "this long")],
)
def test_a_product_that_blas_does_faster_is_a_listed_fallback_unless_strict(operands, reason):
    a, b = operands()
    np.testing.assert_allclose(nbtensor.jit(product)(a, b), product(a, b), atol=1e-6)
    (fallback,) = nbtensor.last_run().fallbacks
    assert reason in fallback.reason
    np.testing.assert_allclose(nbtensor.jit(product, strict=True)(a, b), product(a, b), atol=1e-6)
    assert not nbtensor.last_run().fallbacks


@pytest.mark.parametrize("operands", [lambda: own_transpose(48, 4000), lambda: factors(512, 1024, 512)])
def test_other_products_are_fused_with_what_follows(operands):
    a, b = operands()
    np.testing.assert_allclose(nbtensor.jit(product)(a, b), product(a, b), atol=1e-6)
    assert (len(nbtensor.last_run().kernels), list(nbtensor.last_run().fallbacks)) == (1, [])
