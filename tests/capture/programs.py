"""Draws random NumPy programs, running each line in NumPy as it goes so that the next one fits.

A line is exact if NumPy's answer is the only right one. Only exact results feed later lines, so that every array
can be held either to the very same values or to the rounding of one operation.
"""

import math
import re
import warnings
from typing import NamedTuple

import numpy as np

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f4 f4 f8 f8 f8 f8 i4 i8 c8 c16"
LENGTHS = (1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 67, 130)
LAYOUTS = ("plain", "plain", "plain", "columns", "reversed", "gaps", "unaligned", "read-only")
NUMBERS = ("0", "1", "2", "-1", "3", "7", "-5", "100", "300", "0.5", "-2.25", "0.1", "-0.0", "1e30", "True", "np.nan")
TYPED = ("np.float32(1.5)", "np.int8(-3)", "np.uint64(5)", "np.float64(0.3)", "np.inf", "2**40")
LARGEST = 40_000

# In a template, A, B and C are arrays, X is an array or a number, N a number, K a count, T a dtype, I an axis of A,
# R the options of a reduction of A, S a subscript of A, and M the name of a mask of A's shape.
EXACT = """
    A + X; A - X; X - A; A * X; A / X; X / A; A // X; A % X; X % A; A + B * C; -A; abs(A); A ** 2; np.sqrt(A)
    A & X; A | X; A ^ X; ~A; A << X; A >> X; A < X; A <= X; A == X; A != X; X > A; np.fmod(A, X); divmod(A, X)[K % 2]
    np.maximum(A, X) + False; np.minimum(A, X) + False; np.fmax(A, X) + False; np.clip(A, N, N) + False
    np.where(A > X, B, X); np.where(M, A, X); np.floor(A); np.ceil(A); np.rint(A); np.trunc(A); np.sign(A)
    np.isnan(A); np.isfinite(A); np.isinf(A); np.logical_and(A, X); np.logical_xor(A, X); np.logical_not(A)
    np.gcd(A, X); np.modf(A)[K % 2]; np.frexp(A)[K % 2]; np.ldexp(A, K); np.heaviside(A, X); np.nan_to_num(A)
    A.astype(T); A.astype(T); A.copy(); A.copy(order="F"); np.add(A, X, dtype=T); np.round(A, K); np.conj(A)
    A.max(R) + False; A.min(R) + False; A.any(R); A.all(R); A.argmax(I); A.argmin(I); A.argmax(); np.ptp(A, I) + False
    np.count_nonzero(A, I); np.maximum.accumulate(A, I) + False; np.diff(A, 1, I); np.subtract.outer(A[S], B)
    A[S]; A[S]; A[S]; A.T; A.ravel(); A.reshape(-1, A.shape[0]); A.swapaxes(0, I); np.flip(A, I); A.real; A.imag
    np.broadcast_to(A, (2, *A.shape)); np.lib.stride_tricks.sliding_window_view(A, 2, I); A.diagonal()
    np.concatenate([A, B], I); np.concatenate([A, A[S]], I); np.stack([A, B], I); np.roll(A, K - 2, I); np.roll(A, K)
    np.pad(A, K); np.pad(A, (1, K), "edge"); np.pad(A, 1, "reflect"); np.pad(A, 1, "wrap"); np.tile(A, 2)
    np.repeat(A, 2, I); np.tril(A, K - 1); np.triu(A); np.zeros_like(A); np.full_like(A, N); np.ones(A.shape, T)
    A + np.arange(A.shape[-1]); A * np.linspace(N, 4, A.shape[-1]); np.eye(A.shape[0], dtype=T)
    A[B.astype(bool) * -1]; np.take(A, [0, -1, 0], I); np.take(A, np.arange(9) * 5, I, mode="wrap")
    A[..., np.arange(A.shape[-1])[::-1]]; np.take_along_axis(A, A.argmax(I, keepdims=True), I)
    A[M]; A[M] * X; A[M] - B[M]; A[M].max() + False; np.select([M, B > 1], [A, B], N); np.gradient(A, axis=I)
    np.bitwise_xor.reduce(A, I); np.bitwise_or.accumulate(A, I); np.gcd.reduce(A, I); np.diff(A, 1, I, N)
    np.kron(A[S], B)
"""
SUMS = """
    A.sum(R); A.sum(R); A.sum(R); A - A.sum(I, keepdims=True); np.cumsum(A, I); np.nansum(A, R); A.sum(I, where=M)
    A @ B; A @ A.T; A.T @ A; np.dot(A, B); np.einsum("...i,...i->...", A, B); (A * B).sum(-1); np.trace(A)
    A[M].sum(); np.subtract.accumulate(A, I); np.convolve(A.ravel(), B.ravel()[:3], "same"); np.vecdot(A, B, axis=I)
"""
ROUNDED = """
    np.exp(A); np.log(A); np.sin(A); np.cos(A); np.tanh(A); np.arctan2(A, X); np.hypot(A, X); np.log1p(A); A ** X
    np.expm1(A); np.cbrt(A); np.arcsinh(A); np.logaddexp(A, X)
"""
AVERAGES = "A.mean(R); A.var(R); A.std(R); np.linalg.norm(A, axis=I); np.nanmean(A, R); np.average(A, I)"
WRITES = """
    A += X; A -= X; A *= X; A /= X; A ^= X; A[S] = N; A[S] += X; A[S] = B; A[S] = A[S]; A[S] = B[S]; A[M] = N
    A[1:] = A[:-1]; A[:-1] += A[1:]; A[...] = A[::-1]; A[...] = A.T; A[1:-1] = A[2:] - A[:-2]; A[S] *= N; A[M] += N
    np.add(B, X, out=A); np.multiply(A, X, out=A, where=M); np.copyto(A, B, where=M); A.fill(N); A[0] = A[-1] + 1
    A[M] = B[M]; A[M] = A[M] * N + B[M]; A[M] -= B[M]
"""
KINDS = {"exact": EXACT, "sum": SUMS, "rounded": ROUNDED, "average": AVERAGES, "write": WRITES}
TEMPLATES = {kind: re.split(r"; |\n\s*", text.strip()) for kind, text in KINDS.items()}
WEIGHTS = {"exact": 10, "sum": 3, "rounded": 1, "average": 1, "write": 5}
UNEVEN_ON_COMPLEX = re.compile(
    r"[*/@]|abs|sqrt|sign|round|dot|einsum|multiply|kron|gradient"
)  # NumPy's own loops differ, by using FMA


def sample(seed, shape, dtype, layout, is_special):
    """Multiples of a quarter, whose sums are exact, perhaps strewn with the extremes of the type."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    values = (rng.integers(-20, 21, shape) / (4 if dtype.kind in "fc" else 1)).astype("f8")
    values = values > 0 if dtype.kind == "b" else values.astype("i8") if dtype.kind in "iu" else values
    values = (values + 1j * rng.integers(-3, 4, shape) if dtype.kind == "c" else values).astype(dtype)
    if is_special and dtype.kind in "iuf":
        info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        odd = [np.nan, np.inf, -np.inf, -0.0, info.smallest_subnormal, 0.1] if dtype.kind == "f" else [info.max // 2]
        extremes = np.array([info.min, info.max, 0, *odd], dtype)
        values = np.where(rng.random(shape) < 0.2, rng.choice(extremes, shape), values)
    if layout == "gaps":
        return np.repeat(values, 2, -1)[..., ::2]
    if layout == "unaligned":
        return np.frombuffer(bytearray(b" " + values.tobytes()), dtype, offset=1).reshape(shape)
    values.flags.writeable = layout != "read-only"
    return values.copy("F") if layout == "columns" else values[::-1] if layout == "reversed" else values


class Program(NamedTuple):
    setup: str
    cell: str
    slack: dict  # for each result that is not exact, the size against which its rounding is measured

    def __repr__(self):
        return f"\n{self.setup}\n# --\n{self.cell}\n"


class Writer:
    def __init__(self, random):
        self.random, self.names, self.usable, self.slack = random, {"np": np, "sample": sample}, [], {}
        self.setup, self.lines = ["from tests.capture.programs import sample"], []
        shape = [random.choice(LENGTHS) for _ in range(random.choice((1, 2, 2, 2, 3)))]
        while math.prod(shape) > LARGEST // 4:
            shape[shape.index(max(shape))] //= 3
        common = random.choice(DTYPES.split())
        for number in range(random.randint(1, 3)):
            own = [length if random.random() < 0.85 else 1 for length in shape][random.choice((0, 0, 0, -1)) :]
            dtype = common if random.random() < 0.6 else random.choice(DTYPES.split())
            form = random.randrange(100), tuple(own), dtype, random.choice(LAYOUTS), random.random() < 0.4
            self.setup.append(f"in{number} = sample{form}")
            self.usable.append(f"in{number}")
        if random.random() < 0.3:
            self.setup.append(f"alias = in0[{self.subscript(shape[-1:], '...')}]")
            self.usable.append("alias")
        exec("\n".join(self.setup), self.names)

    def subscript(self, shape, *first):
        def item(length):
            start, stop = sorted(self.random.randint(0, length) for _ in range(2))
            slices = [":", ":", "::-1", "::2", "1:", ":-1", f"{start}:{stop + 1}", f"{stop}::-2"]
            return self.random.choice(slices if first else [*slices, str(start - 1), "None, :"])

        return ", ".join([*first, *map(item, shape[: self.random.randint(1, len(shape))])])

    def filled(self, template):
        """The template's text, and the arrays that it reads."""
        random, recent = self.random, self.usable + self.usable[-2:] * 2
        first = random.choice([name for name in recent if self.names[name].ndim] or ["in0"])
        shape, used = self.names[first].shape, [first]
        axis = random.randrange(-len(shape), len(shape))

        def array():
            used.append(random.choice(recent))
            return used[-1]

        def number():
            return f"({random.choice(NUMBERS if random.random() < 0.8 else TYPED)})"

        parts = {
            "A": lambda: first,
            "B": array,
            "C": array,
            "X": lambda: array() if random.random() < 0.6 else number(),
            "N": number,
            "K": lambda: str(random.randrange(4)),
            "T": lambda: repr(random.choice(DTYPES.split())),
            "I": lambda: str(axis),
            "R": lambda: f"axis={random.choice((axis, axis, None, (0, -1)))}, keepdims={random.random() < 0.5}",
            "S": lambda: self.subscript(shape),
            "M": lambda: f"({first}.real > {random.randrange(3)})",
        }
        text = re.sub(r'(?<![.\w"])[A-Z]\b', lambda letter: parts[letter[0]](), template)
        return text, [self.names[name] for name in used]

    def try_line(self):
        kind = self.random.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]
        text, operands = self.filled(self.random.choice(TEMPLATES[kind]))
        if not _has_one_answer(kind, text, operands):
            return
        name = f"v{len(self.lines)}"
        line = text if kind == "write" else f"{name} = {text}"
        if kind == "write" and self.random.random() < 0.15:
            line = f"for _ in range(3): {line}"
        try:
            with np.errstate(invalid="call", call=_refuse if "astype" in text or kind == "write" else _allow):
                exec(line, self.names)
        except (ArithmeticError, IndexError, TypeError, ValueError, np.exceptions.ComplexWarning):
            self.replay()
            return
        result = self.names.get(name)
        if kind != "write" and (not 0 < result.size <= LARGEST or (result.dtype.kind == "c" and kind == "rounded")):
            self.replay()
            return
        self.lines.append(line)
        if kind in ("rounded", "average"):
            self.slack[name] = (
                float("logaddexp" in text) if kind == "rounded" else _largest(operands[0]) ** (1 + ("var" in text))
            )
        elif kind != "write":
            self.usable.append(name)

    def replay(self):
        """Undoes a line that failed halfway."""
        self.names.pop(f"v{len(self.lines)}", None)
        with np.errstate(all="ignore"):
            exec("\n".join(self.setup + self.lines), self.names)


def _refuse(*_):
    raise ArithmeticError("a float out of range has no one value as an integer")


def _allow(*_):
    pass


def _largest(array):
    return float(np.abs(array[np.isfinite(array)].astype(complex)).max(initial=1))


def _has_one_answer(kind, text, operands):
    operands = [np.asarray(operand) for operand in operands]
    kinds = {operand.dtype.kind for operand in operands}
    if ("outer" in text or "kron" in text) and operands[0].size * operands[-1].size > LARGEST:
        return False
    is_complex = "c" in kinds or "'c" in text
    if is_complex and (UNEVEN_ON_COMPLEX.search(text) or not all(np.isfinite(x).all() for x in operands)):
        return False
    if kind == "write" or "astype" in text or "full_like" in text:
        is_cast_down = operands[0].dtype.kind in "iu" if "astype" not in text else re.search("'[iu]", text)
        has_floats = "f" in kinds or re.search(r"\d\.\d|1e30|nan|inf", text)
        is_wild = "nan" in text or "inf" in text or any(_largest(x) > 100 or (x < 0).any() for x in operands)
        return not (is_cast_down and has_floats and is_wild)
    if kind == "average" or (kind == "sum" and np.result_type(*operands).kind in "fc"):
        parts = [part.astype("f8") for x in operands for part in (x.real, x.imag)]
        are_short = all(_largest(part) <= 6 and not np.nan_to_num(part * 4 % 1).any() for part in parts)
        return are_short and not any(x.dtype == "f2" and x.size > 9 for x in operands)
    return True


def drawn(random):
    """A program of a few lines. Some of its results are deleted, so that they fuse away."""
    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        writer, length = Writer(random), random.randint(2, 9)
        for _ in range(4 * length):
            if len(writer.lines) < length:
                writer.try_line()
    dead = [name for name in writer.usable[:-1] if name.startswith("v") and random.random() < 0.5]
    return Program(
        "\n".join(writer.setup), "\n".join([*writer.lines, *(f"del {n}" for n in dead), "pass"]), writer.slack
    )
