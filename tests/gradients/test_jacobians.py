"""`jacobian`, `hessian`, `has_aux` and `custom_gradient`."""

import numpy as np
import pytest
from scipy import optimize, special

import nbtensor
from nbtensor import FallbackError, custom_gradient, grad, hessian, jacobian, value_and_grad
from tests.gradients.differences import assert_holds_to_second_order

X, TIMES = np.array([0.3, 1.2, 0.7]), np.linspace(0, 1, 5000)


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_the_rows_of_a_hessian_share_their_kernels():
    x = np.linspace(-1, 1, 35)
    np.testing.assert_allclose(hessian(rosenbrock)(x), optimize.rosen_hess(x), atol=1e-12)
    assert len(nbtensor.last_run().kernels) < 10


def test_a_tall_jacobian_takes_a_pass_for_each_column():
    found = jacobian(lambda p: p[0] * np.exp(-p[1] * TIMES))(X[:2])
    np.testing.assert_allclose(found.T, [np.exp(-X[1] * TIMES), -X[0] * TIMES * np.exp(-X[1] * TIMES)])
    assert sum(part.runs for part in nbtensor.last_run()._parts.values()) < 5


def test_a_jacobian_has_the_form_of_the_result_and_then_of_the_argument():
    found, aux = jacobian(lambda p, s: ({"y": np.outer(p["a"], X[:2]) * s}, "aux"), (0, 1), True)({"a": X}, 2.0)
    assert np.array_equal(found["y"][0]["a"], 2 * np.eye(3)[:, None] * X[:2, None])
    assert np.array_equal(found["y"][1], np.outer(X, X[:2]))
    assert aux == "aux"
    assert hessian(lambda a, b: a * a * b, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))


def test_an_infinite_slope_stays_in_its_own_place():
    assert jacobian(np.sqrt)(np.array([0.0, 4])).tolist() == [[np.inf, 0], [0, 0.25]]


def test_jacobians_nest():
    np.testing.assert_allclose(grad(lambda x: np.trace(hessian(lambda x: (x**4).sum())(x)))(X), 24 * X)


def test_other_results_come_back_as_plain_arrays():
    (value, aux), slope = value_and_grad(lambda x: (x @ x, {"twice": 2 * x, "top": x.max()}), has_aux=True)(X)
    assert (value, type(aux["twice"]), type(aux["top"])) == (pytest.approx(X @ X), np.ndarray, np.float64)
    assert np.array_equal(aux["twice"], slope)
    with pytest.raises(TypeError, match="gives a pair"):
        grad(np.sum, has_aux=True)(X)


bessel = custom_gradient(special.iv, lambda incoming, _, order, x: (None, incoming * slope_of_bessel(order, x)))


def slope_of_bessel(order, x):
    return (bessel(order - 1, x) + bessel(order + 1, x)) / 2


def test_any_function_can_be_given_a_rule_and_rules_nest():
    assert bessel(0, 1.0) == special.iv(0, 1.0)
    assert_holds_to_second_order(lambda x: np.log(bessel(0, x * x)).sum() + bessel(np.arange(2), x[0]).sum(), X)


def test_a_rule_may_use_the_result_and_what_the_function_closes_over_keeps_its_gradient():
    root = custom_gradient(
        lambda a: optimize.brentq(lambda r: r**3 + r - a, -9, 9), lambda g, r, a: g / (3 * r * r + 1)
    )
    assert (grad(root)(2.0), grad(grad(root))(2.0)) == pytest.approx((1 / 4, -6 / 64))
    assert grad(lambda x: custom_gradient(lambda y: y * x, lambda g, *_: 10 * g)(x))(3.0) == 13


def test_a_rule_that_does_not_compile_serves_to_first_order():
    i0 = custom_gradient(special.i0, lambda incoming, _, x: incoming * special.i1(x))
    np.testing.assert_allclose(jacobian(i0)(X), np.diag(special.i1(X)))
    with pytest.raises(FallbackError, match="`i1` would run in NumPy"):
        grad(grad(i0))(1.0)


@pytest.mark.parametrize(
    ("rule", "error"),
    [(lambda g, *_: g, "for each positional"), (lambda g, *_: (g[:2], g), "gave the shape"), (lambda *_: "ab", "each")],
)
def test_a_rule_that_does_not_fit_is_explained(rule, error):
    with pytest.raises((TypeError, ValueError), match=error):
        grad(lambda x: custom_gradient(np.add, rule)(x, x).sum())(X)


def test_the_function_warns_from_its_own_line_and_its_slopes_do_not_warn(recwarn):
    def roots(x):
        return np.sqrt(x)

    jacobian(roots)(np.array([0.0, -1]))
    assert [(str(each.message), each.lineno) for each in recwarn] == [
        ("invalid value encountered in sqrt", roots.__code__.co_firstlineno + 1)
    ]
