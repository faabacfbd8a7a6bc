"""The largest error of each maths function that rounds, against mpmath, in ULP: `python -m benchmarks.accuracy`."""

import mpmath
import numpy as np

import nbtensor.math
from benchmarks.report import table

SAMPLES = 20_000
mpmath.mp.prec = 200

TRUTHS = {
    **{name: getattr(mpmath, name) for name in ("exp", "expm1", "log", "log10", "log1p", "erf", "erfc")},
    **{name: getattr(mpmath, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2")},
    **{name: getattr(mpmath, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "powf": mpmath.power,
    "fpowi": mpmath.power,
}


def arguments(dtype, rng):
    """Equal shares of every magnitude, of the neighbours of one, and of ranges up to where exp overflows."""
    count, info = SAMPLES // 6, np.finfo(dtype)
    sizes = [
        2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count),
        1 + rng.uniform(-1, 1, count) * 2 ** rng.uniform(-info.nmant, 0, count),
        *(rng.uniform(0, end, count) for end in (1, 4, 30, info.maxexp)),
    ]
    return rng.permutation(np.concatenate(sizes) * rng.choice([-1, 1], 6 * count)).astype(dtype)


def largest_error(name, dtype):
    """Over the results that are finite and not zero. The tests hold the others to C's special values."""
    rng = np.random.default_rng(0)
    operands = [arguments(dtype, rng) for _ in range(2 if name in ("atan2", "powf") else 1)]
    operands += [rng.integers(-40, 40, len(operands[0]))] * (name == "fpowi")
    with np.errstate(all="ignore"):
        results = getattr(nbtensor.math, name)(*operands)
    errors = []
    for at in np.flatnonzero(np.isfinite(results) & (results != 0)):
        truth = TRUTHS[name](*(mpmath.mpf(operand[at].item()) for operand in operands))
        errors.append(abs(results[at].item() - truth) / ulp(truth, np.finfo(dtype)))
    return float(max(errors))


def ulp(value, info):
    return mpmath.ldexp(1, max(mpmath.frexp(value)[1] - 1, int(info.minexp)) - int(info.nmant))


if __name__ == "__main__":
    dtypes = np.float32, np.float64
    rows = [[f"`{name}`", *(f"{largest_error(name, dtype):.2f}" for dtype in dtypes)] for name in sorted(TRUTHS)]
    print(table([["Function", *(dtype.__name__ for dtype in dtypes)], *rows]))
