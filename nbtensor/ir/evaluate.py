"""What a tensor graph means: the same work, done by NumPy one node at a time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from nbtensor.ir.args import Window
from nbtensor.ir.ops import Ops
from nbtensor.ir.simulation import simulate
from nbtensor.ir.uop import UOp

Array = NDArray[Any]

# The maths functions that the C library has too: C's name for each, by NumPy's.
C_NAMES = {
    name: name.replace("arc", "a").replace("power", "pow")
    for name in (
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power", "cbrt", "hypot", "fmod", "erf", "erfc"),
        *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
        *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
    )
}
_NUMPY_NAMES = {c_name: name for name, c_name in C_NAMES.items()}
THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
THREEFRY_PARITY = 0x1BD11BDA


@cache
def numpy_fuses() -> bool:
    """Whether the first term of each part of its complex product is rounded only with the sum."""
    near_one = np.full(16, 1 + 2.0**-30 + 1j)
    return bool((near_one * near_one).real[0] == 2.0**-29 + 2.0**-60)


def _fused(a: Array, b: Array, c: Array) -> Any:
    """`a * b + c`, as the real part of a complex product if that will do."""
    if not numpy_fuses():
        return _nearly_fused(a, b, c)
    left, right = np.empty((2, *(shape := np.broadcast_shapes(a.shape, b.shape, c.shape)), 1), np.result_type(a, 1j))
    left.real[..., 0], left.imag[..., 0], right.real[..., 0], right.imag = a, c, b, -1
    with np.errstate(all="ignore"):
        return (left.ravel() * right.ravel()).real.reshape(shape)


def _nearly_fused(a: Array, b: Array, c: Array) -> Any:
    """The product's rounding error is found exactly, from the halves of its factors."""

    def halves(x: Any) -> tuple[Any, Any]:
        spread = x * (2**32 + 1)
        high = spread - (spread - x)
        return high, x - high

    a, b = a.astype(np.longdouble), b.astype(np.longdouble)
    with np.errstate(invalid="ignore"):
        (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
        lost = a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low
    return np.where(abs(lost) > 0, a * b + c + lost, a * b + c)


def threefry(counter: Any, key: Any, cast: Callable[..., Any] = np.ndarray.astype) -> Any:
    """Threefry-2x32-20 on 64-bit words. It uses only operators and `cast`, so it serves arrays and UOps alike."""
    (a, b), (first, second) = ((cast(word, "u4"), cast(word >> 32, "u4")) for word in (counter, key))
    keys = first, second, first ^ second ^ THREEFRY_PARITY
    a, b = a + first, b + second
    for group in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return cast(a, "u8") | (cast(b, "u8") << 32)


def _count_ones(x: Array) -> Any:
    return np.bitwise_count(np.asarray(x).view(f"u{x.itemsize}"))


def _count_leading_zeros(x: Array) -> Any:
    for doubling in range(6):
        x = x | (x >> (1 << doubling))
    return _count_ones(~x)


# The MATH nodes that are not just NumPy's function of that name.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "erf": np.vectorize(math.erf, otypes="d"),
    "erfc": np.vectorize(math.erfc, otypes="d"),
    "gammaln": lambda x: import_module("scipy.special").gammaln(x),  # only SciPy's own functions lead to these
    "digamma": lambda x: import_module("scipy.special").digamma(x),
    "polygamma": lambda x, order: import_module("scipy.special").polygamma(int(order), x),
    "fastmath": lambda x: x,  # as in "fastmath<nnan,afn>", which gives its source those flags
    "ctpop": _count_ones,
    "ctlz": _count_leading_zeros,
    "cttz": lambda x: _count_ones(~x & np.subtract(x, 1)),
}


def _function(name: str) -> Any:
    return FUNCTIONS.get(name.partition("<")[0]) or getattr(np, name)


UFUNCS: dict[Ops, Callable[..., Any]] = {
    Ops.EXP2: np.exp2,
    Ops.LOG2: np.log2,
    Ops.SIN: np.sin,
    Ops.SQRT: np.sqrt,
    Ops.RECIPROCAL: np.reciprocal,
    Ops.NEG: np.negative,
    Ops.TRUNC: np.trunc,
    Ops.ADD: np.add,
    Ops.MUL: np.multiply,
    Ops.SHL: np.left_shift,
    Ops.SHR: np.right_shift,
    Ops.IDIV: lambda a, b: (a - np.fmod(a, b)) // b,
    Ops.MAX: np.maximum,
    Ops.MOD: np.fmod,
    Ops.CMPLT: np.less,
    Ops.CMPLE: np.less_equal,
    Ops.CMPNE: np.not_equal,
    Ops.CMPEQ: np.equal,
    Ops.XOR: np.bitwise_xor,
    Ops.OR: np.bitwise_or,
    Ops.AND: np.bitwise_and,
    Ops.SUB: np.subtract,
    Ops.FDIV: np.divide,
    Ops.POW: np.power,
    Ops.WHERE: np.where,
    Ops.MULACC: _fused,
    Ops.THREEFRY: lambda counter, key: threefry(np.ravel(counter), np.ravel(key)).reshape(counter.shape or key.shape),
}
FOLDS: dict[Ops, np.ufunc] = {Ops.ADD: np.add, Ops.MUL: np.multiply, Ops.MAX: np.maximum, Ops.OR: np.bitwise_or}


def evaluate(graph: UOp, arrays: Sequence[Array], scalars: Sequence[Any] = ()) -> None:
    """Runs a SINK of STOREs, just as a device would: every buffer is read before any is written."""
    values = values_of([store.src[1] for store in graph.src], arrays, scalars)
    results = [np.array(value, order="C") for value in values]
    for store, result in zip(graph.src, results, strict=True):
        arrays[store.src[0].slot].reshape(-1)[:] = result.reshape(-1)


def values_of(roots: Sequence[UOp], arrays: Sequence[Array] = (), scalars: Sequence[Any] = ()) -> list[Array]:
    """The values of some nodes. Each intermediate is dropped after its last use."""
    leaves: Mapping[Ops, Sequence[Any]] = {Ops.BUFFER: arrays, Ops.DEFINE_VAR: scalars}
    *order, sink = UOp.sink(*roots).toposort(lambda node: node.dtype.kind != "V")
    users = Counter(source for node in (*order, sink) for source in node.src)
    values: dict[UOp, Array] = {}
    for node in order:
        if node.op in leaves:
            values[node] = np.asarray(leaves[node.op][node.slot], node.dtype.numpy).reshape(node.shape)
            continue
        values[node] = np.asarray(compute(node, *(values[source] for source in node.src)), node.dtype.numpy)
        for source in node.src:
            users[source] -= 1
            if not users[source]:
                del values[source]
    return [values[root] for root in roots]


def compute(node: UOp, *src: Array) -> Any:
    """One node's value, from those of its sources."""
    if node.op in UFUNCS:
        return UFUNCS[node.op](*src)
    arg = node.arg
    match node.op:
        case Ops.CONST:
            return arg
        case Ops.IOTA:
            return np.arange(arg)
        case Ops.MATH:
            return _function(arg)(*src)
        case Ops.PATCH:
            return np.where(src[0], _function(_NUMPY_NAMES.get(arg, arg))(*src[2:]), src[1])
        case Ops.CAST:
            return src[0].astype(node.dtype.numpy)
        case Ops.BITCAST:
            return src[0].view(node.dtype.numpy)
        case Ops.CONTIGUOUS | Ops.CONTIGUOUS_BACKWARD | Ops.DETACH | Ops.NOOP | Ops.COPY:
            return src[0]
        case Ops.RESHAPE:
            return src[0].reshape(arg)
        case Ops.PERMUTE:
            return src[0].transpose(arg)
        case Ops.EXPAND:
            return np.broadcast_to(src[0], arg)
        case Ops.PAD:
            return np.pad(src[0], arg)
        case Ops.SHRINK:
            return src[0][tuple(slice(*span) for span in arg)]
        case Ops.FLIP:
            return src[0][tuple(slice(None, None, -1 if flipped else 1) for flipped in arg)]
        case Ops.STRIDED:
            return _through(np.ravel(src[0]), arg)
        case Ops.GATHER:
            return src[0][tuple(np.clip(at, 0, length - 1) for at, length in zip(src[1:], src[0].shape, strict=False))]
        case Ops.ASSIGN:
            version = np.array(src[0], order="C")
            _through(version.reshape(-1), arg)[...] = src[1]
            return version
        case Ops.REDUCE_AXIS:
            return FOLDS[arg[0]].reduce(src[0], axis=arg[1], dtype=node.dtype.numpy, keepdims=True)
        case Ops.SCAN_AXIS:
            return FOLDS[arg[0]].accumulate(src[0], axis=arg[1], dtype=node.dtype.numpy)
        case Ops.CUSTOM_KERNEL:
            return simulate(arg.kernel, src, compute)[arg.output]
    raise NotImplementedError(f"NumPy cannot evaluate {node!r}")


def _through(flat: Array, window: Window) -> Array:
    return as_strided(flat[window.offset :], window.shape, [stride * flat.itemsize for stride in window.strides])
