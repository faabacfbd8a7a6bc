"""Holds a loop to what CPython does with it: every variable, type, warning, printed line and exception."""

import ast
import collections
import contextlib
import io
import itertools
import linecache
import os
import random
import traceback
import types
import warnings

import numpy as np
import pytest

from nbtensor.capture.arrays import sizes
from nbtensor.capture.cell import Cell, compile_cell
from nbtensor.capture.loops import recorded
from nbtensor.loops import auditing, code, entries, histories, native, takeover
from nbtensor.loops.translation import frame
from nbtensor.runs import repeats
from nbtensor.runs.session import Session
from nbtensor.runs.settings import Settings

PRELUDE = """
import bisect, cmath, functools, heapq, itertools, math, random
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
import numpy as np
rng = np.random.default_rng(0); np.random.seed(0); random.seed(0)
"""
COUNTDOWN = code.Word("countdown")
_serials = itertools.count()


@contextlib.contextmanager
def compiled_at_once(distances=None):
    """With distances, each entry leaves after that many of the points where Python can take over."""
    mark, run, compile_now = frame.Frame.mark, entries.Entry.run, native.Native.compile

    def mark_and_count(self):
        mark(self)
        COUNTDOWN.set(left := COUNTDOWN.get() - 1)
        self.leave_if(left.eq(0))

    def run_a_little(self, *args):
        self[COUNTDOWN] = next(distances)
        run(self, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(histories.History, "is_worth_compiling", lambda history, *_: history.attempts < 3)
        patch.setattr(takeover, "_WORTH_COMPILING_TWICE", 0)
        patch.setattr(takeover, "perf_counter", itertools.count(0, 0.0004).__next__)  # however busy the machine is
        patch.setattr(histories.History, "note_entry", lambda *_: None)  # so that no exits send a loop back to Python
        patch.setattr(auditing.Books, "lacks_sample", lambda _: False)
        patch.setattr(native.Native, "compile", lambda self, aside: compile_now(self, aside=False))
        patch.setattr(recorded, "MANY_PASSES", 1 << 62)
        patch.setattr(recorded, "FEW_CASES", range(0))
        patch.setattr(sizes, "SMALL", 1 << 20)
        patch.setattr(repeats, "SMALL", 1 << 20)
        if distances:
            patch.setattr(frame.Frame, "mark", mark_and_count)
            patch.setattr(entries.Entry, "run", run_a_little)
        yield


def assert_exact(cell, setups=("",), *, forces_exits=False, action="always"):
    """Runs the cell after each set-up, and gives the last run. From the second on, loops may be entered at once."""
    distances = (n * 37 % 97 + 1 for n in itertools.count(len(cell))) if forces_exits else None
    cell += f"\n# {next(_serials)}\n"  # so that it has no history
    with warnings.catch_warnings(action="ignore"):
        plain = compile(cell, filename := _filed(cell), "exec")
        rewritten = compile_cell(ast.parse(cell), cell, filename)
    for setup in setups:
        prepare = compile(PRELUDE + setup, _filed(PRELUDE + setup), "exec")
        want = observed(plain, prepare, action)[0]
        with compiled_at_once(distances):
            got, run = observed(rewritten, prepare, action)
        assert not [each for each in run.fallbacks if "nbtensor" in each.reason], run.fallbacks
        different = {key: (got.get(key), want.get(key)) for key in got | want if got.get(key) != want.get(key)}
        assert not different, "\n".join(f"{key}: {_contrast(*pair)}" for key, pair in different.items())
    return run


def _contrast(got, want):
    start = max(len(os.path.commonprefix([repr(got), repr(want)])) - 80, 0)  # noqa: RUF071 (they are no paths)
    return f"{repr(got)[start:]:.240} IS NOT {repr(want)[start:]:.240}"


def observed(cell, prepare, action):
    names, error, run = {"__name__": "__main__"}, None, None
    exec(prepare, names)
    with warnings.catch_warnings(record=True, action=action) as heard, contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            if isinstance(cell, Cell):
                with Session(Settings("cpu"), cell.source, tuple, names) as session:
                    run = session.run
                    cell.run(names, names)
            else:
                exec(cell, names)
        except Exception as raised:
            frames = (each for each in traceback.extract_tb(raised.__traceback__) if each.filename.startswith("<loop"))
            error = repr(raised), [(each.name, each.lineno) for each in frames if each.name not in _UNNAMED]
    seen = {}
    found = {name: described(names[name], seen) for name in sorted(names) if not name.startswith("__")}
    found["<warnings>"] = [(str(each.message), each.lineno) for each in heard if each.category is not ResourceWarning]
    found["<generators>"] = hash(random.getstate()), np.random.get_state()[1].tobytes(), np.random.get_state()[2:]
    return found | {"<error>": error, "<printed>": out.getvalue()}, run


_UNNAMED = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")  # which have frames only in some versions of Python


def _filed(source):
    filename = f"<loop {next(_serials)}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    return filename


def described(value, seen):
    """Text that differs for any two values that a program could tell apart, but for the bits of a NaN."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray):
        whole = value.base if isinstance(value.base, np.ndarray) else value
        shared = [n for n, other in seen.values() if isinstance(other, np.ndarray) and np.shares_memory(value, other)]
        key = id(value) if whole is value else (value.ctypes.data, value.shape, value.strides)  # views are made anew
        seen.setdefault(key, (len(seen), value))
        layout = value.flags.c_contiguous, value.flags.f_contiguous, value.flags.writeable, whole.size > value.size
        return f"{value.dtype.char} {value.shape} {layout} {shared[:1]} {value.tolist()}"
    if hasattr(value, "cache_info"):
        return str(value.cache_info())
    if isinstance(value, np.random.Generator):
        return str(value.bit_generator.state)
    if isinstance(value, tuple):
        return f"{kind}({', '.join(described(item, seen) for item in value)})"
    if isinstance(value, type | types.FunctionType | types.ModuleType | types.MethodType | types.BuiltinFunctionType):
        return kind
    is_own = type(value).__module__ in ("__main__", "types")
    if not (is_own or isinstance(value, list | dict | set | collections.deque)):
        return f"{kind} {'' if ' at 0x' in repr(value) else repr(value)}"
    if id(value) in seen:
        return f"the same as {seen[id(value)][0]}"
    seen[id(value)] = len(seen), value
    if is_own:
        value = {name: getattr(value, name) for name in getattr(value, "__slots__", None) or vars(value)}
    items = value.items() if isinstance(value, dict) else value
    return f"{kind}[{', '.join(described(item, seen) for item in items)}]"
