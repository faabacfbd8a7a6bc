"""Random operators do what the same statements do in plain Python, one worker after another, under any schedule."""

import random
import textwrap

import numpy as np
import pytest

import nbtensor
from nbtensor import ovl
from nbtensor.codegen.program import Options
from nbtensor.ir.evaluate import compute
from nbtensor.ir.simulation import simulate
from nbtensor.runs.session import Session, outside
from nbtensor.runs.settings import Settings

ROWS, COLUMNS = 21, 12
SCHEDULES = (None, "none", "lanes i 4", "unroll i 2; thread i 3", "lanes i 2; unroll i 2; thread i 1")


class Writer:
    """Writes each statement twice: for OVL, and for Python on NumPy's integers, which wrap as a worker's do."""

    def __init__(self, seed):
        self.random, self.serial = random.Random(seed), 0
        self.writes_in_loops = seed % 3 > 0
        self.width = 4 if self.writes_in_loops else 2
        self.risk = 0.15 * (seed % 4 == 0)

    def value(self, names, depth=2):
        kind = self.random.choice(["name", "name", "x", "own", "+", "-", "*", "max", "/"] if depth else ["name"])
        if kind == "name":
            return self.random.choice(names)
        if kind == "x":
            return f"x[row, {self.index(names, COLUMNS)}]"
        if kind == "own":
            return f"own[{self.index(names, 5)}]"
        left, right = self.value(names, depth - 1), self.value(names, depth - 1)
        if kind in ("max", "/"):
            return f"maximum({left}, {right})" if kind == "max" else f"quotient({left}, 3)"
        return f"({left} {kind} {self.random.choice([right, '1', '2'])})"

    def index(self, names, length):
        value = self.value(names, self.random.randrange(2))
        if self.random.random() < self.risk:
            return value
        return self.random.choice([f"wrapped({value}, {length})", str(self.random.randrange(length))])

    def condition(self, names):
        sides = self.value(names, 1), self.random.choice([self.value(names, 0), "0", "3", "7"])
        test = f"({sides[0]} {self.random.choice(['<', '<=', '>', '==', '!='])} {sides[1]})"
        joined = self.random.choice(["", "", "logical_and", "logical_or"])
        return f"{joined}({test}, {self.condition(names)})" if joined else test

    def block(self, names, depth, in_loop=False):
        lines, names = [], list(names)
        for _ in range(self.random.randint(1, 3) + 2 * (depth == 3)):
            lines += self.statement(names, depth, in_loop)
        return lines

    def statement(self, names, depth, in_loop):
        kind = self.random.choice(["new", "set", "set", "own", "out", *["if", "for", "guard", "while"] * bool(depth)])
        self.serial += 1

        def nested(head, python, *more, in_loop=in_loop):
            inner = self.block([*names, *more], depth - 1, in_loop)
            return [(head, python), *((f"    {a}", f"    {b}") for a, b in inner)]

        if kind == "new":
            value = self.value(names)
            names.append(name := f"v{self.serial}")
            return [(f"{name} = ovl.variable({value}, x.dtype)", f"{name} = {value}")]
        if kind == "set":
            name, value = self.random.choice([each for each in names if each[0] == "v"]), self.value(names)
            return [(f"{name} <<= {value}", f"{name} = {value}")]
        if kind == "if":
            lines = nested(f"with ovl.if_({(test := self.condition(names))}):", f"if {test}:")
            for _ in range(self.random.randrange(2)):
                lines += nested(f"with ovl.elif_({(test := self.condition(names))}):", f"elif {test}:")
            return lines + (nested("with ovl.else_():", "else:") if self.random.random() < 0.5 else [])
        if kind == "guard":
            at, top = self.value(names, 1), COLUMNS + (self.random.random() < self.risk)
            test, read = f"logical_and({at} > 0, {at} <= {top})", f"x[row, {at} - 1]"
            return [(f"with ovl.if_({test}):", f"if {test}:"), (f"    v0 <<= {read}", f"    v0 = {read}")]
        if kind == "while":
            test, step = f"v0 < {self.random.randrange(30)}", "    v0 {}= v0 + 3"
            body = [
                *nested(f"with ovl.if_({test}):", f"if {test}:", in_loop=True),
                (step.format("<<"), step.format("")),
            ]
            return [("for _ in ovl.arange(10):", "for _ in range(10):"), *((f"    {a}", f"    {b}") for a, b in body)]
        if kind == "for":
            bounds = [self.random.choice([f"wrapped({self.value(names, 1)}, 6)", f"number({n})"]) for n in (1, 5)]
            step, name = self.random.choice([1, 1, 2, -1]), f"k{self.serial}"
            call = f"({', '.join(bounds[:: 1 if step > 0 else -1])}, {step})"
            return nested(
                f"for {name} in ovl.arange{call}:", f"for {name} in map(number, range{call}):", name, in_loop=True
            )
        if kind == "out" and (self.writes_in_loops or not in_loop):
            line = f"out[row, {self.index(names, 4) if self.writes_in_loops else 0}] = {self.value(names)}"
        else:
            line = f"own[{self.index(names, 5)}] = {self.value(names)}"
        return [(line, line)]


class Strict:
    """An array that takes no negative index."""

    def __init__(self, array):
        self.array = array

    def checked(self, key):
        if np.min(np.array(key, object)) < 0:
            raise IndexError(key)
        return key

    def __getitem__(self, key):
        return self.array[self.checked(key)]

    def __setitem__(self, key, value):
        self.array[self.checked(key)] = value


def drawn(seed):
    """An operator, its input, and what Python gives: None for an IndexError."""
    dtype = (np.int32, np.uint32, np.int64, np.uint8, np.uint64)[seed % 5]
    traced, plain = zip(*(writer := Writer(seed)).block(["row", "v0", "v00"], 3), strict=True)
    x = np.random.default_rng(seed).integers(0, 14, (ROWS, COLUMNS)).astype(dtype)
    helpers = vars(ovl) | {
        "ovl": ovl,
        "number": lambda n: ovl.cast(ovl.variable(n, ovl.int8), ovl.DType(dtype)),
        "wrapped": lambda value, length: (value % length + length) % length,
        "quotient": lambda a, b: a / b,
    }
    head = f"""
        out, last = ovl.output([{ROWS}, {writer.width}], x.dtype), ovl.output({ROWS}, x.dtype)
        row = ovl.cast(ovl.position_in({ROWS})[0], x.dtype)
        own, v0, v00 = ovl.ones(5, x.dtype), ovl.variable(2, x.dtype), ovl.variable(x[row, 0], x.dtype)
    """
    lines = [*textwrap.dedent(head).splitlines(), *traced, "last[row] = v0 + v00 * own[1]", "return out, last"]
    exec("def drawn(x):" + "\n    ".join(lines), helpers)

    outputs = [np.zeros((ROWS, writer.width), dtype), np.zeros(ROWS, dtype)]
    code = compile("\n".join([*plain, "last[row] = v0 + v00 * own[1]"]), "plain", "exec")
    names = {name: getattr(np, name) for name in ("maximum", "logical_and", "logical_or")} | {
        "number": dtype,
        "wrapped": lambda value, length: value % length,
        "quotient": lambda a, b: (a - np.fmod(a, b)) // b,
        "x": Strict(x),
        "out": Strict(outputs[0]),
        "last": outputs[1],
    }
    try:
        with np.errstate(all="ignore"):
            for row in range(ROWS):
                exec(
                    code,
                    names | {"row": dtype(row), "own": Strict(np.ones(5, dtype)), "v0": dtype(2), "v00": x[row, 0]},
                )
    except (IndexError, OverflowError):
        outputs = None
    return ovl.operator()(helpers["drawn"]), x, outputs


def run(call, device, schedule):
    with Session(Settings(device, strict=True, options=Options(schedule)), "") as session:
        return ovl.evaluate.join(session.hooks, outside("evaluate"), (call,), {})()


def check(seed, device, schedule):
    operator, x, wanted = drawn(seed)
    call = operator(x)
    simulated = simulate(call.kernel, [x], compute)
    if wanted is None:
        assert simulated[-1].any()
        with pytest.raises(IndexError, match="out of range"):
            run(call, device, schedule)
        return
    for got in (simulated, run(call, device, schedule)):
        for output, want in zip(got, wanted, strict=False):
            np.testing.assert_array_equal(output, want, strict=True)
    assert not nbtensor.last_run().fallbacks


@pytest.mark.parametrize("seed", range(30))
def test_on_the_processor(seed):
    check(seed, "cpu", SCHEDULES[seed // 5 % 5])


@pytest.mark.parametrize("seed", range(100, 105))
def test_on_opencl(seed):
    check(seed, *(("opencl:0:as-gpu", None) if seed % 3 == 0 else ("opencl", SCHEDULES[seed % 5])))
