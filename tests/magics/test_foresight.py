import ast

import numpy as np
import pytest

from nbtensor_magics.foresight import Foresight

NAMES = {
    "np": np,
    "a": np.ones(3000),
    "big": np.ones(3_000_000),
    "n": 3000,
    "dt": 1e-7,
    "huge": 10**400,
    "thing": object(),
}
exec("def double(v): return v * 2\ndef grow(v): return big * v\ndef walk(v):\n    while v: v -= 1", NAMES)


@pytest.mark.parametrize(
    "cell",
    [
        "b = np.exp(-a * 1500) / a.sum()",
        "print(len(big), n * n, huge ** huge, 1 << huge, 1 / 0)",
        "for k in range(10):\n    b = double(a) + k",
        "def slow():\n    while True: pass",
        "get_ipython().run_line_magic('time', 'big * 2')",
        "y = big",
    ],
)
def test_a_small_cell_is_left_alone(cell):
    assert Foresight(ast.parse(cell).body, NAMES).is_small


@pytest.mark.parametrize(
    "cell",
    [
        "y = np.sin(big) * 2",
        "m = 10**7\ny = np.sin(np.ones(m))",
        "y = np.sin(np.ones((n, n)))",
        "y = np.sin(np.arange(0, 1, dt))",
        "y = np.sin(a[:, None] - a)",
        "y = np.sin(np.load('x.npy'))",
        "y = np.sin(thing.data)",
        "y = grow(2)",
        "y = walk(n)",
        "s = sum(i * j for i in range(100) for j in range(100))",
        "for k in range(int(1 / dt)):\n    s = k",
        "while n:\n    n -= 1",
        "def f(): ...\nf()",
    ],
)
def test_one_that_may_be_large_is_not(cell):
    assert not Foresight(ast.parse(cell).body, NAMES).is_small
