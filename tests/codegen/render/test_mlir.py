"""MLIR's own tools accept what `render("mlir")` gives, and running it gives what our kernels gave."""

import re
import subprocess

import numpy as np
import pytest

import nbtensor
from nbtensor import Ops, ovl, random
from nbtensor import math as m
from nbtensor.runs.launcher import Launcher
from tests import notebook
from tests.codegen.maths.running import pairs
from tests.ovl.examples import EXAMPLES
from tests.test_uops import scans_and_triangles, shifted, with_text

DIALECTS = {"func", "math", "arith", "scf", "memref"}
LOWERING = (
    "--generate-runtime-verification",  # so that an access out of bounds stops the program
    "--math-expand-ops=ops=roundeven",
    "--convert-math-to-llvm=approximate-log1p=false",
    "--convert-math-to-libm",
    "--convert-scf-to-cf",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
)
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, 9, 14))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def output_of(command, given):
    done = subprocess.run(command, input=given, capture_output=True, check=False, timeout=60)
    assert done.returncode == 0, (done.stderr + done.stdout)[:2000]
    return done.stdout


def module_around(kernel, buffers, scalars):
    """A program that calls the kernel on those values, and then writes every buffer to its standard output."""
    types = re.findall(r"%\w+: ([\w<>]+)", kernel.partition("\n")[0])
    heads, before, after = ["llvm.func @write(i32, i64, i64) -> i64"], ["%out = arith.constant 1 : i32"], []
    for n, (kind, array) in enumerate(zip(types, buffers, strict=False)):
        heads.append(f'memref.global @data{n} : {kind} = dense<"0x{array.tobytes().hex()}">')
        before.append(f"%{n} = memref.get_global @data{n} : {kind}")
        after += [
            f"%start{n} = memref.extract_aligned_pointer_as_index %{n} : {kind} -> index",
            f"%address{n} = arith.index_cast %start{n} : index to i64",
            f"%bytes{n} = arith.constant {array.nbytes} : i64",
            f"llvm.call @write(%out, %address{n}, %bytes{n}) : (i32, i64, i64) -> i64",
        ]
    for n, (kind, number) in enumerate(zip(types[len(buffers) :], scalars, strict=True), len(buffers)):
        literal = f"0x{np.array(number, f'f{int(kind[1:]) // 8}').byteswap().tobytes().hex()}" if "f" in kind else None
        before.append(f"%{n} = arith.constant {literal or int(number)} : {kind}")
    call = f"func.call @kernel({', '.join(f'%{n}' for n in range(len(types)))}) : ({', '.join(types)}) -> ()"
    return "\n".join([*heads, kernel, "func.func @main() {", *before, call, *after, "return }"])


@pytest.fixture
def check(program, monkeypatch):
    """Runs a function as usual, and then each of its launches again through MLIR, from the same memory."""
    execute, runs = Launcher.execute, []

    def watched(session, part, batch):
        before = [array.copy() for array in batch.arrays]
        execute(session, part, batch)
        runs.append((part.executable.plan, before, [array.copy() for array in batch.arrays], batch.scalars))

    def run_in_mlir(kernel, buffers, scalars):
        lowered = output_of([program("mlir-opt-22"), *LOWERING], module_around(kernel, buffers, scalars).encode())
        written = output_of([program("mlir-runner-22"), "--entry-point-result=void"], lowered)
        pieces = np.split(np.frombuffer(written, np.uint8), np.cumsum([array.nbytes for array in buffers])[:-1])
        for array, piece in zip(buffers, pieces, strict=True):
            array[...] = piece.view(array.dtype)

    def compare(function, *arguments, device="cpu", tolerance=0.0):
        nbtensor.jit(function, device=device, strict=True)(*arguments)
        texts = {kernel._uses[0][1].body: kernel.render("mlir") for kernel in nbtensor.last_run().kernels}
        assert set(re.findall(r"\b([a-z]+)\.[a-z]", "".join(texts.values()))) <= DIALECTS
        assert runs
        for plan, arrays, wanted, scalars in runs:
            memory = [*arrays[: plan.slots], *(np.zeros(size, np.uint8) for size in plan.temporaries)]
            for launch in plan.launches:
                used = {node.arg: node.dtype for node in launch.body.toposort() if node.op is Ops.DEFINE_GLOBAL}
                buffers = [
                    memory[launch.buffers[n]].reshape(-1).view(np.uint8)[: kind.size * kind.element.itemsize]
                    for n, kind in sorted(used.items())
                ]
                run_in_mlir(texts[launch.body], buffers, [*(scalars[n] for n in launch.scalars), *launch.constants])
            for got, want in zip(arrays, wanted, strict=True):
                if tolerance and want.dtype.kind == "f":
                    np.testing.assert_allclose(got, want, rtol=tolerance, atol=np.finfo(want.dtype).tiny)
                else:
                    np.testing.assert_array_equal(got, want)
        return "".join(texts.values())

    monkeypatch.setattr(Launcher, "execute", watched)
    return compare


def test_a_softmax(check, device):
    def softmax(x, heat):
        e = np.exp((x - x.max(axis=1, keepdims=True)) / heat)
        return e / e.sum(axis=1, keepdims=True)

    assert "math.exp " in check(softmax, X, 0.7, device=device, tolerance=1e-14)


def moved(x, y):
    x = x.copy()
    x[1:-1, ::2] += y[2:, ::-2]
    return np.pad(x, 2).T, np.roll(y, 3, 1), np.concatenate([x, y])[[3, 17, 0]], x.cumsum(1), y.argmax(0)


WORK = {
    "movement": moved,
    "products": lambda x, y: m.matmul_axpby(np.floor(x @ y.T), np.floor(y), np.ceil(x), 2.0, 3.0),
    "bools": lambda x, y: ((x > 0) ^ (y < x), (x > 1).any(0), np.where(x > y, x, 1e-7), (x > 0).sum(), ~(x > 0).all(1)),
    "casts": lambda x, y: [(abs(x) * 40).astype(a).astype(b) for a in "?bBiLefd" for b in "?hIlefd"],
    "draws": lambda x, y: (random.uniform(3, 50), random.uniform(2**64 - 1, 50, "f4")),
    "raw UOps": lambda x, y: (shifted(x[0], by=3), scans_and_triangles((x * 9).astype(int))),
}


@pytest.mark.parametrize("name", WORK)
def test_exact_work_gives_the_same_bits(check, name):
    check(WORK[name], X, Y)


@pytest.mark.parametrize("name", EXAMPLES)
def test_operators(check, name):
    operator, arguments, _ = EXAMPLES[name]
    check(lambda *given: ovl.evaluate(operator(*given)), *arguments)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_integers_keep_numpys_meaning(check, dtype):
    def work(x, y):
        counts = m.ctpop(x), m.ctlz(x), m.cttz(x), m.absi(x), m.ipowi(x, y)
        return x // y, x % y, np.fmod(x, y), x << y, x >> y, -x, abs(x), np.minimum(x, y), x <= y, x / y, *counts

    check(work, *(each[:400] for each in pairs(dtype)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 2e-15)])
def test_the_maths_functions(check, dtype, tolerance):
    special = {"absi", "ctlz", "cttz", "ctpop", "ipowi", "fpowi", "expm1", "matmul_axpby"}
    counts = {"atan2": 2, "copysign": 2, "powf": 2, "fma": 3, "clampf": 3}
    names = [name for name in m.__all__ if name not in special]

    def work(*operands):
        x, y, _ = operands
        others = x // y, x % y, np.hypot(x, y), np.sign(x), m.fpowi(x, np.arange(600) % 9 - 4)
        away_from_zero = m.expm1(abs(x) + 1)  # MLIR lowers it as exp(x) - 1
        return others, away_from_zero, [getattr(m, name)(*operands[: counts.get(name, 1)]) for name in names]

    x, y = (each[:600] for each in pairs(dtype))
    text = check(work, x, y, x[::-1], tolerance=tolerance)
    composed = {"round", "rsqrt", "sincos", "clampf", "isfinite", "isinf", "isnan", "isnormal"}
    assert set(re.findall(r"math\.(\w+)", text)) >= set(names) - composed


@pytest.mark.parametrize(
    ("flags", "wanted"), [("", "math.exp %\\d+ fastmath<nnan,afn>"), ("--fastmath", "arith.addf .* fastmath<fast>")]
)
def test_fast_math_flags_are_written_on_their_operations(program, flags, wanted):
    cell = f"%%uop --quiet {flags}\ny = (nbtensor.math.exp(x, fastmath='afn nnan') + x > 2) * x"
    assert notebook.run(cell, "import nbtensor\nx = rng.random(9)").error is None
    (kernel,) = nbtensor.last_run().kernels
    assert re.search(wanted, output_of([program("mlir-opt-22")], kernel.render("mlir").encode()).decode())


def test_target_text_has_no_mlir():
    with_text(np.ones(3))
    assert "MLIR cannot express" in nbtensor.last_run().kernels[0].render("mlir")
