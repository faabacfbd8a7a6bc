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


def down_columns():
    a, b = factors(1, 2048, 1024)
    return [a[0], b]


def transposed():
    a, b = factors(512, 1024, 512)
    return [np.asfortranarray(a), b]


def tall():
    return [each.astype(float) for each in factors(9000, 128, 128)]


def complex_numbers():
    return [each * 1j for each in factors(64, 1024, 64)]


@pytest.mark.parametrize(
    "operands",
    [
        lambda: own_transpose(128, 4096),
        lambda: factors(256, 8200, 256),
        down_columns,
        transposed,
        tall,
        complex_numbers,
    ],
)
def test_a_product_that_blas_does_faster_is_a_routine_unless_strict(operands):
    a, b = operands()
    np.testing.assert_allclose(nbtensor.jit(product)(a, b), product(a, b), atol=1e-6)
    assert ([routine.by for routine in nbtensor.last_run().routines], nbtensor.last_run().fallbacks) == (["BLAS"], [])
    np.testing.assert_allclose(nbtensor.jit(product, strict=True)(a, b), product(a, b), atol=1e-6)
    assert not nbtensor.last_run().routines


@pytest.mark.parametrize("operands", [lambda: own_transpose(48, 4000), lambda: factors(512, 1024, 512)])
def test_other_products_are_fused_with_what_follows(operands):
    a, b = operands()
    np.testing.assert_allclose(nbtensor.jit(product)(a, b), product(a, b), atol=1e-6)
    assert (len(nbtensor.last_run().kernels), list(nbtensor.last_run().fallbacks)) == (1, [])
