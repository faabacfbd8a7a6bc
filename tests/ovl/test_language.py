"""OVL's types, expressions and control flow mean what opveclib says, and mistakes raise the errors that it names."""

import logging
import pathlib

import cloudpickle
import numpy as np
import pytest

import nbtensor
from nbtensor import ovl
from nbtensor.ovl import stdops


def mapped(device, build, *arrays):
    """What some expressions give for each element of the arrays."""

    @ovl.operator()
    def apply(*tensors):
        here = ovl.position_in(tensors[0].shape)
        values = build(*(tensor[here] for tensor in tensors))
        outputs = [ovl.output(tensors[0].shape, value.dtype) for value in values]
        for out, value in zip(outputs, values, strict=True):
            out[here] = value
        return outputs

    return ovl.evaluate(apply(*arrays), device)


def assert_all_equal(got, wanted, dtype):
    for each, want in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(each, np.array(want).astype(dtype), strict=True)


def test_types():
    assert ovl.DType(np.dtype("u2")) == ovl.DType(ovl.uint16) == ovl.uint16 != ovl.int16
    assert ovl.float32.as_numpy() is np.float32
    kind = ovl.TensorType((2, 3), ovl.int8)
    assert (kind.shape, kind.dtype, kind.size, kind.rank) == ([2, 3], ovl.int8, 6, 2)
    assert kind == ovl.TensorType.like(np.zeros((2, 3), "i1")) != ovl.TensorType(6, ovl.int8)


def test_functions_of_floats(device):
    x, y = np.array([0.3, -0.7, 2.5, np.inf, np.nan, 0]), np.array([2, 3, -1.5, 1, 1, np.nan])
    names = (
        "arccos arcsin arctan cos cosh sin sinh tan tanh exp log log10 sqrt ceil floor absolute isinf isfinite isnan"
    )

    def build(a, b):
        pairs = [ovl.power(a, b), ovl.arctan2(a, b), a % b, ovl.minimum(a, b), ovl.maximum(a, b), 1 / a, -a]
        limits = [limit(a.dtype) for limit in (ovl.min_value, ovl.max_value, ovl.epsilon)]
        return [*(getattr(ovl, name)(a) for name in names.split()), *pairs, *limits]

    with np.errstate(all="ignore"):
        pairs = [x**y, np.arctan2(x, y), np.fmod(x, y), np.where(x < y, x, y), np.where(x > y, x, y), 1 / x, -x]
        limits = [np.full(6, getattr(np.finfo(float), name)) for name in ("tiny", "max", "eps")]
        wanted = [*(getattr(np, name)(x) for name in names.split()), *pairs, *limits]
    np.testing.assert_allclose(mapped(device, build, x, y), wanted, rtol=1e-15)


def test_integers_are_those_of_c_and_tests_keep_their_dtype(device):
    def build(a, b):
        logic = [ovl.logical_and(a, b), ovl.logical_or(a, b), ovl.logical_not(b)]
        return [a / b, a % b, a * 0.5, a * 100, np.int64(3) - a, a < b, a >= 7, a == b, a != b, *logic]

    got = mapped(device, build, np.int8([-7, 7, -128, 0]), np.int8([2, 0, -1, 0]))
    arithmetic = [[-3, 0, -128, 0], [-1, 0, 0, 0], [0] * 4, [68, -68, 0, 0], [10, -4, -125, 3]]
    tests = [[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1], [1, 1, 1, 0], [1, 0, 1, 0], [1, 1, 1, 0], [0, 1, 0, 1]]
    assert_all_equal(got, arithmetic + tests, np.int8)


def test_cast_truncates_and_wraps():
    got = mapped("cpu", lambda a: [ovl.cast(ovl.cast(a, ovl.int32), ovl.uint8)], np.array([-1.9, 300.7]))
    assert_all_equal(got, [[255, 44]], np.uint8)


def counted(*bounds):
    count, last = ovl.variable(0, ovl.float64), ovl.variable(-99, ovl.float64)
    for each in ovl.arange(*bounds):
        count += 1
        last <<= ovl.cast(each, ovl.float64)
    return [count, last]


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
def test_arange_with_bounds_from_data(device, dtype):
    bounds = np.array(
        [[0, 5, 1], [5, 0, -2], [3, 3, 1], [0, 5, 0], [0, 5, -1], [-120, 120, 7], [127, -128, -100]], dtype
    )
    ranges = [range(*map(int, each)) if each[2] else [] for each in bounds]
    wanted = [[len(each) for each in ranges], [each[-1] if each else -99 for each in ranges]]
    assert_all_equal(mapped(device, counted, *bounds.T), wanted, float)


@pytest.mark.parametrize(
    ("bounds", "count", "last"),
    [((4,), 4, 3), ((9, 2, -3), 3, 3), ((1, 2, 0), 0, -99), ((5, 5), 0, -99), ((0.5, 2, 0.25), 6, 1.75), ((1,), 1, 0)],
)
def test_arange_with_constant_bounds(bounds, count, last):
    assert_all_equal(mapped("cpu", lambda _: counted(*bounds), np.zeros(1)), [[count], [last]], float)


def test_a_counter_has_the_dtype_of_the_first_scalar():
    def build(a):
        seen = [each.dtype for bounds in ((3,), (3.0,), (1, a)) for each in ovl.arange(*bounds)]
        assert seen == [ovl.int64, ovl.float64, ovl.uint8]
        return counted(a, 0, -1)

    assert_all_equal(mapped("cpu", build, np.uint8([3])), [[3], [1]], float)


def test_assignment_stores_to_a_name_that_variable_made():
    @ovl.operator(name="fibonacci")
    def anonymous(steps, start=1):
        out, here = ovl.output([steps.size, 2], steps.dtype), ovl.position_in(steps.shape)
        a, b = ovl.variable(0, steps.dtype), ovl.variable(start, steps.dtype)
        parity = ovl.variable(0, steps.dtype)
        for _ in ovl.arange(steps[here]):
            a, b = b, a + b
            with ovl.if_(parity):
                parity = 0
            with ovl.else_():
                parity = 1
        for column, value in enumerate((a, parity)):
            own = ovl.variable(value, steps.dtype)
            own *= 10
            out[here[0], column] = own
        return out

    assert ovl.evaluate(anonymous(np.array([0, 7, 10])))[0].tolist() == [[0, 0], [130, 10], [550, 0]]
    assert anonymous.__name__ == "fibonacci"


def test_a_copy_of_an_assigned_name_keeps_its_value_and_an_arange_can_be_used_twice():
    @ovl.operator()
    def fibonacci(steps):
        out, here = ovl.output([2], steps.dtype), ovl.position_in(1)
        a, b, count = (ovl.variable(start, steps.dtype) for start in (0, 1, 0))
        passes, same = ovl.arange(steps[here]), count
        for _ in passes:
            before = a
            a = b
            b += before
        for _ in passes:
            same <<= same + 1
        out[0], out[1] = a, count
        return out

    assert ovl.evaluate(fibonacci(np.array([10])))[0].tolist() == [55, 10]
    assert ovl.evaluate(cloudpickle.loads(cloudpickle.dumps(fibonacci))(np.array([7])))[0].tolist() == [13, 7]


def test_a_tensor_can_be_an_index_and_unwritten_elements_are_zero():
    @ovl.operator()
    def picked(x, where):
        out, here = ovl.output([2, 3], x.dtype), ovl.position_in([1, 1])
        own = ovl.ones(2, ovl.uint8)
        out[here] = x[where]
        out[own] = x[[where[1], here[where[1]]]]
        return out

    got = ovl.evaluate(picked(np.arange(1, 10).reshape(3, 3), np.array([2, 1])))
    assert [each.tolist() for each in got] == [[[8, 0, 0], [0, 4, 0]]]


def test_outputs_have_the_arithmetic_of_stdops():
    x, y, two = np.arange(1.0, 7).reshape(2, 3), np.ones((2, 3)), np.array([2.0])
    lazy = stdops.neg(x)
    left, right = stdops.split(stdops.concat(x, y, concat_dim=1), split_dim=0, num_split=2)
    got = ovl.evaluate(
        [lazy + y, y - lazy, lazy * two, two / lazy[0], -lazy % two, lazy < -y, lazy == -x, left * right]
    )
    assert_all_equal(got, [y - x, y + x, -x * 2, 2 / -x, x % 2, x > 1, y, [[4, 10, 18, 1, 1, 1]]], float)


def _rebinds_in_a_helper(x):
    total = ovl.variable(0, x.dtype)
    for each in ovl.arange(3):
        total = total + x[each]


def _leaks(x):
    with ovl.if_(x[0] > 0):
        inside = x[1]
    return inside + 1


def _leaves_a_loop(x):
    for _ in ovl.arange(3):
        break


def _continues(x):
    for each in ovl.arange(3):
        with ovl.if_(x[each] > 0):
            continue


def _returns_early(x):
    with ovl.if_(x[0] > 0):
        return 1
    return 2


def _else_alone(x):
    with ovl.else_():
        pass


def _assigns(target, value):
    target <<= value


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda x: bool(x[0]), SyntaxError),
        (lambda x: max(x[0], x[1]), SyntaxError),
        (lambda x: bool(x), SyntaxError),
        (lambda x: _assigns(x[0], 1), SyntaxError),
        *((mistake, SyntaxError) for mistake in (_rebinds_in_a_helper, _leaks, _leaves_a_loop, _else_alone)),
        *((mistake, SyntaxError) for mistake in (_continues, _returns_early, lambda x: ovl.if_(x[0]))),
        (lambda x: x[0, 0], IndexError),
        (lambda x: x[-1], IndexError),
        (lambda x: x[3], IndexError),
        (lambda x: x[1:], TypeError),
        (lambda x: x[0] ** 2, TypeError),
        (lambda x: x[0] + ovl.cast(x[0], ovl.float32), TypeError),
        (lambda x: ovl.minimum(1, 2), TypeError),
        (lambda x: ovl.variable(x[0], ovl.int8), TypeError),
        (lambda x: ovl.variable("1", ovl.int8), TypeError),
        (lambda x: _assigns(ovl.variable(0, ovl.int8), x[0]), TypeError),
        (lambda x: ovl.output(3, ovl.int8).__setitem__(0, x[0]), TypeError),
        (lambda x: ovl.output_like(x)[0], TypeError),
        (lambda x: ovl.output(3), TypeError),
        (lambda x: ovl.cast(x, ovl.int8), TypeError),
        (lambda x: ovl.cast(1, ovl.int8), TypeError),
        (lambda x: ovl.cast(x[0], np.int8), TypeError),
        (lambda x: ovl.if_(True), TypeError),
        (lambda x: ovl.arange(x[0], ovl.cast(x[1], ovl.int8)), TypeError),
        (lambda x: ovl.position_in(1.5), TypeError),
        (lambda x: ovl.TensorType([None], ovl.int8), TypeError),
        (lambda x: ovl.DType(np.bool_), TypeError),
        (lambda x: ovl.DType("float32"), TypeError),
        (lambda x: ovl.TensorType([0], ovl.int8), ValueError),
        (lambda x: ovl.position_in(3), ValueError),
        (lambda x: ovl.zeros(10**6, x.dtype), ValueError),
        (lambda x: ovl.epsilon(ovl.int8), ValueError),
        (lambda x: ovl.exp(ovl.cast(x[0], ovl.int8)), ValueError),
        (lambda x: ovl.isnan(ovl.cast(x[0], ovl.int8)), ValueError),
        (lambda x: ovl.power(ovl.cast(x[0], ovl.int8), 2), ValueError),
        (lambda x: -ovl.cast(x[0], ovl.uint8), ValueError),
        (lambda x: ovl.absolute(ovl.cast(x[0], ovl.uint8)), ValueError),
        (lambda x: ovl.output_like(x), ValueError),
    ],
)
def test_a_mistake_in_the_body_raises(mistake, error):
    @ovl.operator()
    def copy(x, action=None):
        out = ovl.output_like(x)
        action(x)
        here = ovl.position_in(x.shape)
        out[here] = x[here]
        return out

    copy(np.ones(3), action=lambda x: None)
    with pytest.raises(error):
        copy(np.ones(3), action=mistake)


X = np.ones(4)


def halves():
    return stdops.split(X, split_dim=0, num_split=2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ovl.operator(print), TypeError, "parentheses"),
        (lambda: stdops.split(X, 0, 2), TypeError, "takes 1 inputs, not 3"),
        (lambda: stdops.neg([1.0]), TypeError, "an input is an array"),
        (lambda: stdops.neg(X > 0), TypeError, "cannot hold bool"),
        (lambda: stdops.add(X, np.ones(3)), TypeError, "equal shapes"),
        (lambda: stdops.split(X, split_dim=0), ValueError, "constant 'num_split'"),
        (lambda: ovl.operator()(lambda x: x)(X), TypeError, "returns what `output` gave it"),
        (lambda: ovl.operator()(lambda x: None)(X), ValueError, "returned 0"),
        (lambda: ovl.operator()(lambda x: [ovl.output_like(x)] * 2)(X), ValueError, "declared 1 and returned 2"),
        (lambda: ovl.operator(False)(lambda x, unset=None: ovl.output_like(x))(X), ValueError, "position_in"),
        (lambda: stdops.neg(halves()), ValueError, "2 outputs"),
        (lambda: halves() + X, SyntaxError, "2 outputs"),
        (lambda: bool(stdops.neg(X) > X), SyntaxError, "no truth value"),
        (lambda: halves()[2], IndexError, "split has no output 2"),
        (lambda: ovl.operator("name"), TypeError, "name="),
        (lambda: np.asarray(stdops.neg(X)), TypeError, "evaluate"),
        (lambda: ovl.evaluate([X]), TypeError, "only operators"),
        (lambda: ovl.evaluate(halves(), "fortran"), ValueError, "no device 'fortran'"),
        (lambda: ovl.profile(halves(), "cpp", 0, 3), ValueError, "positive int"),
        (lambda: ovl.variable(0, ovl.int8), RuntimeError, "under @operator"),
    ],
)
def test_a_mistake_in_the_call_raises(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_cuda_means_an_opencl_gpu():
    gpus = [device.name for device in nbtensor.devices() if device.properties.kind == "GPU"]
    assert ovl.cuda_enabled == bool(gpus)
    if gpus:
        ovl.evaluate(halves(), "cuda")
        assert nbtensor.last_run().device == gpus[0]
    else:
        with pytest.raises(ValueError, match="GPU"):
            ovl.evaluate(halves(), "cuda")


def test_the_cache_can_be_found_and_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("NBTENSOR_CACHE_DIR", str(tmp_path))
    ovl.evaluate(stdops.neg(np.ones(977)))
    assert any(pathlib.Path(ovl.cache_directory).iterdir())
    ovl.clear_op_cache()
    assert not any(tmp_path.iterdir())
    assert ovl.version[0].isdigit()
    assert isinstance(ovl.logger, logging.Logger)
