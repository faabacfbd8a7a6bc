"""Times each function of the table alone, under `jit` and by turns with NumPy: `python -m benchmarks.table [words]`.

A function is called in the first of the `CALLS` that NumPy accepts, so a new entry is covered without being named here.
"""

import argparse
import linecache
import operator
import time
import warnings
from functools import cache

import numpy as np
import scipy

import nbtensor
from tools.list_coverage import entries

SIZES = 1000, 100_000, 10_000_000
RATIO, SLACK = 1.1, 50e-6  # the target is so many times NumPy's time, plus seconds
CALLS = "F(x); F(x, y); F(m); F(k); F(k, k); F(m, v); F(v, m); F(x, 0.3); F(x, 2); F(m, m); "
CALLS += "F(m, 0, 1); F(x, y, y); F(cube, 2)"
OWN_CALLS = {  # where the first would be no fair use
    "F(n)": "arange empty zeros ones",
    "F(side)": "eye identity tri",
    "F(n, 0.5)": "full",
    "F(0, 1, n)": "linspace logspace",
    "F((side, side))": "indices",
    "F(v, v)": "meshgrid np.outer kron",
    "F([x, y])": "concatenate stack hstack vstack dstack column_stack",
    "F(mask, x, y)": "where",
    "F([mask], [x])": "select",
    "F(mask, x)": "compress extract",
    "F(mask)": "nonzero flatnonzero argwhere any all",
    "F(x, 0.4, 0.6)": "clip",
    "F(x, np.float32)": "astype",
    "F(x, k)": "getitem take",
    "F(x, k, y)": "setitem put",
    "F(x, k, 0)": "take_along_axis",
    "F(x, k, y, 0)": "put_along_axis",
    "F(x, 0.5)": "fill full_like",
    "F(m, 0.5)": "fill_diagonal",
    "F(np.add, x)": "reduce accumulate",
    "F(np.add, v, v)": "ufunc.outer",
    "F(np.add, x, k, y)": "at",
    "F(np.add, x, starts)": "reduceat",
    "F(x, edges[:31])": "np.convolve np.correlate",
    "F(edges[:5], x)": "np.polyval",
    "F(edges, x)": "searchsorted",
    "F(x, edges)": "digitize",
    "F(x, edges, edges)": "interp",
    "F(k, k[:100])": "isin",
    "F((x, k))": "lexsort",
    "F(x, y)": "cov corrcoef",
    "F(m, v)": "matmul dot",
    "F(points, square)": "imatmul",
    "F(points)": "histogramdd",
    "F(points, points)": "cross",
    "F('ij,j', m, v)": "einsum",
    "F(x, 'real')": "getattr",
    "F(x, (2, -1))": "reshape",
    "F(x, (2, n))": "broadcast_to",
    "F(x, 1)": "expand_dims roll",
    "F(cube, 2)": "split array_split hsplit vsplit dsplit",
    "F(x, 0.3)": "percentile quantile nanpercentile nanquantile",
    "F(m)": "sobel prewitt ndimage.laplace diag tril triu fft2 ifft2 rfft2 irfft2",
    "F(stack)": "cholesky det eig eigh eigvals eigvalsh inv pinv qr slogdet svd svdvals cond matrix_rank",
    "F(stack, stack)": "solve",
    "F(stack, 3)": "matrix_power",
    "F(points, x[: len(points)])": "lstsq",
    "F([m, v])": "multi_dot",
    "F(square, 1)": "tensorinv",
    "F(square, square[0])": "tensorsolve",
    "F(scipy.stats.norm, x)": "pdf logpdf cdf logcdf sf logsf ppf isf",
    "F(m, 2)": "gaussian_filter gaussian_laplace gaussian_gradient_magnitude median_filter",
    "F(m, square)": "ndimage.convolve ndimage.correlate",
    "F(points, points[:4])": "cdist",
    "F(x, edges[:4])": "polynomial.polyval",
    "F(x, k & 3)": "repeat",
    "F(x, y, 2)": "polyfit",
    "F(k & 1, [x, y])": "choose",
    "F((k, k), (1000, 1000))": "ravel_multi_index",
    "F(3, x)": "eval_legendre eval_hermite",
    "F(x.copy())": "ndarray.sort",
}
DRAWS = "F(rng, size=n); F(rng, 3, size=n); F(rng, 0.3, size=n); F(rng, 2, 3, size=n); F(rng, 9, 0.3, size=n); "
DRAWS += "F(rng, 0, 1, 2, size=n)"


@cache
def operands(n):
    rng, side = np.random.default_rng(0), int(n**0.5)
    x, y = rng.uniform(0.1, 0.9, (2, n))
    named = {"x": x, "y": y, "k": rng.integers(1, min(n, 1000), n), "mask": x > y, "edges": np.sort(x[:100])}
    named |= {"m": x[: side * side].reshape(side, side), "v": y[:side], "cube": x.reshape(10, 10, -1)}
    named |= {"points": y[: n // 3 * 3].reshape(-1, 3), "square": np.eye(3), "starts": np.arange(0, n, 10)}
    return named | {"stack": x[: n // 16 * 16].reshape(-1, 4, 4) + 9 * np.eye(4), "rng": rng, "n": n, "side": side}


def call_of(name, function):
    def is_among(names):
        return any(f".{name}".endswith(f".{each}") for each in names.split())

    own = [call for call, names in OWN_CALLS.items() if is_among(names)]
    for call in own or (DRAWS if ".random." in name else CALLS).split("; "):
        if isinstance(function, np.ufunc) and not function.signature and call.count(",") != function.nin - 1:
            continue
        try:
            eval(
                call,
                {"np": np, "scipy": scipy, "F": function, **{key: _copy(each) for key, each in operands(1000).items()}},
            )
        except Exception:
            continue
        return call
    return None


def _copy(item):
    return item.copy() if isinstance(item, np.ndarray) else item


def timed(name, call, size):
    """The best times of NumPy and of `jit`."""
    given = {key: each for key, each in operands(size).items() if key in compile(call, "", "eval").co_names}
    text = f"def alone({', '.join(given)}):\n    return {call.replace('F(', f'{name}(', 1)}\n"
    file = f"<{name} {size}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    exec(compile(text, file, "exec"), names := {"np": np, "operator": operator, "scipy": scipy})
    contenders = [(each, [*map(_copy, given.values())], []) for each in (names["alone"], nbtensor.jit(names["alone"]))]
    for _ in range(3 if size >= SIZES[-1] // 10 else 12):
        for function, args, seconds in contenders:
            start = time.perf_counter()
            _held = function(*args)
            seconds.append(time.perf_counter() - start)
            del _held
    return [min(seconds) for *_, seconds in contenders]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.table", description=__doc__)
    parser.add_argument("words", nargs="*", help="parts of the functions' names")
    parser.add_argument("--sizes", type=lambda text: [*map(int, text.split(","))], default=SIZES)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = {name: entry for name, entry in entries().items() if any(word in name for word in options.words or [""])}
    calls = {name: call_of(name, entry.function) for name, entry in sorted(chosen.items())}
    if unfit := [name for name, call in calls.items() if call is None]:
        raise SystemExit(f"No call fits {', '.join(unfit)}. Add one to OWN_CALLS.")
    for size in options.sizes:
        ratios, misses = [], 0
        for name, call in calls.items():
            numpys, ours = timed(name, call, size)
            ratios.append(numpys / ours)
            if ours > RATIO * numpys + SLACK:
                misses += 1
                print(
                    f"  {call.replace('F(', f'{name}(', 1)}: {ours * 1e6:,.0f} us, NumPy {numpys * 1e6:,.0f}",
                    flush=True,
                )
        print(f"{size:,} elements: {len(calls) - misses} of {len(calls)} on target, median {np.median(ratios):.2f}x")


if __name__ == "__main__":
    main()
