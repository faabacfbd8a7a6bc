"""A cell under the magics may await, as a plain one may."""

import pytest

import nbtensor
from tests.notebook import assert_same_as_plain, run

SETUP = """
import asyncio, contextlib, nbtensor
x, seen = np.arange(10.0), []

async def doubled(v):
    await asyncio.sleep(0)
    return v * 2

async def terms(n):
    for k in range(n):
        yield await doubled(k)

async def fails():
    await asyncio.sleep(0)
    raise KeyError(1)

@contextlib.asynccontextmanager
async def noting(v):
    yield
    await asyncio.sleep(0)
    seen.append(v.sum())
"""


@pytest.mark.parametrize(
    "cell",
    [
        "y = x + 1\nz = await doubled(y)\nw = z * y",
        "y = x + 1\nawait doubled(y)",
        "y = x + 1\nasync for k in terms(3):\n    y += k",
        "y = x + 1\nasync with noting(y):\n    y *= 3",
        "y = x + 1\nrows = [await doubled(y * k) for k in range(5)]",
        "y = x + 1\ntry:\n    await fails()\nexcept KeyError:\n    y *= 2",
        "y = x + 1\nawait fails()\nz = 0",
        "y = x + 1\nfor k in range(9):\n    y = y * 2\n    await asyncio.sleep(0)",
        "y = x + 1\nasync def later():\n    await fails()",
        "y = x + 1  # await\nnext(iter([]))",
    ],
)
def test_a_cell_that_awaits_does_what_the_plain_one_does(cell):
    assert_same_as_plain(cell, SETUP)
    assert nbtensor.last_run().kernels


def test_a_line_may_await():
    assert run("%uop --quiet await doubled(x) + 1", SETUP).value.tolist() == list(range(1, 21, 2))


def test_other_tasks_see_filled_arrays_and_are_not_captured():
    cell = """%%uop --quiet
async def other():
    seen.append(nbtensor.jit(np.sum)(y))
    seen.append(nbtensor.last_run())
task = asyncio.ensure_future(other())
y = x * 2
await task
z = y + 1"""
    total, others = run(cell, SETUP).names["seen"]
    assert total == 90
    assert others is not nbtensor.last_run()
    assert [kernel.lines for kernel in nbtensor.last_run().kernels] == [(6,), (8,)]
