"""Every function of the table gives NumPy's bits within a compiled loop, which stays native around the call."""

import re
import warnings
from functools import cache

import pytest

from benchmarks.table import call_of
from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising
from tools import list_coverage

entries = cache(list_coverage.entries)
SIZE, LOTS = 1000, 6
SETUP = f"""
import copy, operator, scipy.ndimage, scipy.spatial, scipy.special, scipy.stats
from benchmarks.table import operands
globals().update(copy.deepcopy(operands({SIZE}))); del operands
"""


CHANGING = re.compile(r"operator\.(i[^n]|set)|\.(put|fill|copyto|at$)")
OF_UNFORESEEN_KINDS = re.compile(r"split|\.(tri|indices|eig|eigvals|multi_dot)$|rv_continuous")  # until a call exits


def statement_for(name, result):
    """A method is called on its owner, and an operand that is to change is copied."""
    function = entries()[name].function
    arguments = call_of(name, function)[2:-1]
    owner, _, rest = arguments.partition(", ")
    is_method = re.search(r"\.(ndarray|ufunc|Generator|RandomState|rv_continuous)\.", name)
    call = f"{owner}.{function.__name__}({rest})" if is_method else f"{name}({arguments})"
    if CHANGING.search(name):
        return re.sub(r"(.*?)\b(x|m|k|points)\b(.*)", r"own = \2.copy(); \1own\3; " + f"{result} = own", call)
    return call if "empty" in name else f"{result} = {call}"


def loop_of(names, first=0):
    lines = (statement_for(name, f"r{number}") for number, name in enumerate(names, first))
    return "for i in range(8):\n" + "".join(f"    {line}\n" for line in lines)


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    skip_optimising(monkeypatch)
    with warnings.catch_warnings(action="ignore"):
        yield


@pytest.mark.parametrize("lot", range(LOTS))
def test_functions_of_the_table_work_in_a_loop(lot):
    names = sorted(name for name in entries() if not OF_UNFORESEEN_KINDS.search(name))[lot::LOTS]
    cell = loop_of(names)
    (loop,) = assert_exact(cell, [SETUP], action="ignore").loops
    assert loop.passes > 3
    assert not [cell.splitlines()[line - 1] for line, reason in loop.exits if reason != "a warning"]


def test_a_result_of_an_unforeseen_kind_is_learnt():
    names = [name for name in entries() if OF_UNFORESEEN_KINDS.search(name)]
    cell = "".join(loop_of([name], number) for number, name in enumerate(names))
    loops = assert_exact(cell, [SETUP] * 2, action="ignore").loops
    assert [loop.exits.total() for loop in loops] == [0] * len(names)
