"""The programs to time, in groups. Each is some set-up code and a cell."""

import ast
import inspect
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import filters, models, more_workloads, workloads


class Program(NamedTuple):
    setup: str  # it may use `np` and a seeded `rng`
    cell: str
    function: object = None  # of a workload, which takes `args` and can be called on them again and again


def _programs_in(path):
    """Each is a line `# %% name`, the set-up, a line `# --` and the cell."""
    parts = re.findall(r"^# %% (\S+)\n(.*?)^# --\n(.*?)(?=^# %% |\Z)", path.read_text(), re.MULTILINE | re.DOTALL)
    return {name: Program(setup, cell) for name, setup, cell in parts}


def product(a, b):
    return a @ b


def _operands(left, right, dtype):
    return lambda generator: [generator.standard_normal(shape, dtype) for shape in (left, right)]


_PRODUCT_SHAPES = {
    **{str(n): ((n, n), (n, n)) for n in (256, 512, 1024, 2048)},
    "tall": ((65536, 64), (64, 64)),
    "deep": ((64, 65536), (65536, 64)),
    "vector": ((4096, 4096), (4096,)),
    "batched": ((256, 64, 64), (256, 64, 64)),
}
_PRODUCTS = {
    f"product_{name}_{dtype.__name__}": (product, _operands(*shapes, dtype))
    for dtype in (np.float32, np.float64)
    for name, shapes in _PRODUCT_SHAPES.items()
}


def _tenfold(name):
    """The workload with ten times the rows in each array that has as many as the first."""
    function, draw = workloads.WORKLOADS[name]

    def draw_tenfold(generator):
        arrays = draw(generator)
        return [np.concatenate([each] * 10) if each.shape[0] == arrays[0].shape[0] else each for each in arrays]

    return function, draw_tenfold


_LINEAR = ("arithmetic", "rmse", "gelu", "softmax", "standardise", "nearest_centre", "heat", "logistic_map")
_TENFOLD = {f"{name}_x10": _tenfold(name) for name in _LINEAR}
WORKLOADS = workloads.WORKLOADS | more_workloads.WORKLOADS | models.WORKLOADS | filters.WORKLOADS | _PRODUCTS | _TENFOLD


def _called(name):
    setup = f"from benchmarks.suites import WORKLOADS\nfunction, draw = WORKLOADS[{name!r}]\nargs = draw(rng)\n"
    return Program(setup, "result = function(*args)", WORKLOADS[name][0])


def _bare(name):
    """The function's body as the cell. There every intermediate has a name that outlives it, so each must be stored."""
    setup, _, function = _called(name)
    *statements, last = ast.parse(inspect.getsource(function)).body[0].body
    inputs = f"[{', '.join(inspect.signature(function).parameters)}] = args"
    cell = "\n".join([inputs, *map(ast.unparse, statements), f"result = {ast.unparse(last.value)}"])
    return Program(f"{setup}from {function.__module__} import *\n", cell, function)


GROUPS = {
    "workloads": {name: _called(name) for name in workloads.WORKLOADS},
    **{path.stem: _programs_in(path) for path in sorted(Path(__file__).with_name("programs").glob("*.cells"))},
    "bare": {f"bare_{name}": _bare(name) for name in workloads.WORKLOADS},
    "more": {name: _called(name) for name in more_workloads.WORKLOADS},
    "models": {name: _called(name) for name in models.WORKLOADS},
    "filters": {name: _called(name) for name in filters.WORKLOADS},
    "growth": {name: _called(name) for name in (*_LINEAR, *_TENFOLD)},
    "products": {name: _called(name) for name in _PRODUCTS},
}
PROGRAMS = {name: program for group in GROUPS.values() for name, program in group.items()}
