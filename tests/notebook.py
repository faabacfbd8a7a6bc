"""An IPython shell for tests, and a way to hold a cell under `%%uop` to what the plain cell does."""

import contextlib
import ctypes
import io
import itertools
import sys
import types
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

PRELUDE = "import numpy as np\nrng = np.random.default_rng(0)\n"
ROUNDING = {np.float16: 2e-3, np.float32: 1e-5}
OPAQUE = (type, types.ModuleType, types.FunctionType, types.MethodType)


@cache
def shell():
    made = InteractiveShell.instance(config=Config(HistoryManager=Config(enabled=False)))
    made.showtraceback = made.showsyntaxerror = made.show_usage_error = lambda *_, **__: None
    made.displayhook.write_output_prompt = made.displayhook.write_format_data = lambda *_, **__: None
    made.run_line_magic("load_ext", "nbtensor")
    return made


class Outcome(NamedTuple):
    names: dict
    value: object
    printed: str
    error: BaseException | None


def run(cell, setup=""):
    """Runs a cell in a namespace that holds only `np`, a seeded `rng` and what the set-up makes."""
    ipython = shell()
    for name in set(ipython.user_ns) - {*ipython.user_ns_hidden, "__spec__"}:  # multiprocessing reads that
        del ipython.user_ns[name]
    ipython.run_cell(PRELUDE + setup, silent=True).raise_error()
    return run_next(cell)


def run_next(cell):
    ipython = shell()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = ipython.run_cell(cell)
    names = {name: value for name, value in ipython.user_ns.items() if name not in ipython.user_ns_hidden}
    names = {name: value for name, value in names.items() if not name.startswith("_")}
    return Outcome(names, result.result, printed.getvalue(), result.error_before_exec or result.error_in_exec)


@contextlib.contextmanager
def scrambled_memory():
    """A fresh array often gets the memory that held the right answer a moment ago. This has glibc overwrite it."""
    perturb = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if perturb:
        perturb(-6, 0x5A)
    try:
        yield
    finally:
        if perturb:
            perturb(-6, 0)


def assert_same_as_plain(cell, setup="", flags="", rounds=(), action="always"):
    """All must agree to the bit, but for the variables named in `rounds`. The last expression is called `result`.

    Name only those that rest on a maths function, a long sum or a matrix product.
    """
    plain, want = observed(cell, setup, action)
    captured, got = observed(f"%%uop --quiet {flags}\n{cell}", setup, action)
    if captured.error is not None and type(captured.error) is not type(plain.error):
        raise captured.error
    assert got.keys() == want.keys()
    for path, fact in want.items():
        if not isinstance(fact, np.ndarray):
            assert got[path] == fact, f"{path}: {got[path]!r} is not {fact!r}"
        elif path[1 : path.index(">")] in rounds:
            assert_close(got[path], fact, path)
        else:
            assert_same_bits(got[path], fact, path)
    return captured


def observed(cell, setup, action):
    with warnings.catch_warnings(action="ignore"), scrambled_memory():
        run("", setup)
        with warnings.catch_warnings(record=True, action=action) as heard:
            outcome = run_next(cell)
        # The collector raises the others, for objects that earlier tests have left.
        texts = {f"{each.category.__name__}: {each.message}" for each in heard if each.category is not ResourceWarning}
        return outcome, {**dict(facts(outcome)), "warnings": sorted(texts)}


def assert_same_bits(got, want, path=""):
    """The sign and the payload of a NaN are free."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype), path
    if got.tobytes() == want.tobytes():
        return
    np.testing.assert_array_equal(got, want, err_msg=path)
    if want.dtype.kind in "fc":
        for ours, theirs in ((got.real, want.real), (got.imag, want.imag)):
            np.testing.assert_array_equal(ours, theirs, err_msg=path)
            assert (np.isnan(theirs) | (np.signbit(ours) == np.signbit(theirs))).all(), f"{path}: the sign of a zero"


def assert_close(got, want, path=""):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), path
    if want.dtype.kind in "fc":
        share = ROUNDING.get(want.real.dtype.type, 1e-11)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=share, atol=share * largest, err_msg=path)
    else:
        assert_same_bits(got, want, path)


def facts(outcome):
    """All that a user could find out after a cell, as pairs of a path and something to compare."""
    yield from {"printed": outcome.printed, "error": f"{type(outcome.error).__name__}: {outcome.error}"}.items()
    arrays = {}
    for name, value in [*sorted(outcome.names.items()), ("result", outcome.value)]:
        yield from _facts_about(value, f"<{name}>", arrays)
    pairs = itertools.combinations(list(arrays)[:200], 2)
    yield "aliases", [(a, b) for a, b in pairs if np.shares_memory(arrays[a], arrays[b])]


def _facts_about(value, path, arrays):
    yield f"type of {path}", type(value).__name__
    parts = {}
    if isinstance(value, OPAQUE) or path.count("[") > 6:
        return
    if isinstance(value, np.ma.MaskedArray):
        parts = {"data": value.filled(0).copy(), "mask": np.ma.getmaskarray(value).copy()}
    elif isinstance(value, np.ndarray):
        arrays[path] = value
        yield f"flags of {path}", [value.flags[flag] for flag in "CFW"]
        yield path, np.array(value)
    elif isinstance(value, np.generic | float | complex):
        yield path, np.array(value)
    elif isinstance(value, int | str | bytes | bytearray | set | range):
        yield path, repr(value)
    elif isinstance(value, list | tuple | dict):
        parts = value if isinstance(value, dict) else dict(enumerate(value))
        yield f"keys of {path}", list(map(str, parts))
    elif isinstance(value, np.random.Generator):
        yield path, str(value.bit_generator.state)
    elif type(value).__module__.startswith("pandas") and hasattr(value, "index"):
        parts = {"values": value.to_numpy(copy=True), "index": np.array(value.index)}
    elif type(value).__module__.startswith("xarray") and hasattr(value, "coords"):
        variables = getattr(value, "variables", None) or {"": value.variable, **value.coords.variables}
        labels = {name: (each.dims, each.attrs, each.encoding) for name, each in variables.items()}
        yield f"labels of {path}", repr((getattr(value, "name", None), value.attrs, [*value.xindexes], labels))
        parts = {name: each.data for name, each in variables.items()}
    elif type(value).__module__ in ("__main__", "types", "functools") or type(value) is types.SimpleNamespace:
        parts = getattr(value, "__dict__", {})
    for key, part in parts.items():
        yield from _facts_about(part, f"{path}[{key}]", arrays)
