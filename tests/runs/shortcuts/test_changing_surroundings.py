"""Between warm calls, something that a `jit` function reads is changed at random. The plain function is the truth."""

import collections
import dataclasses
import random
import sys
import types
import typing

import numpy as np
import pytest

import nbtensor
from tests.notebook import assert_same_bits

X = np.arange(1.0, 9.0)
VALUES = [1.0, 2.0, 0.0, -0.0, 2, 3, True, np.float32(2), np.int8(3), X * 2, X.astype("f4"), X[::-1]]
GLOBAL, BAD = 1.0, 0
MODULE = types.ModuleType("settings")


class Named(typing.NamedTuple):
    k: object


@dataclasses.dataclass(slots=True)
class Slotted:
    k: object = 1.0


class Config(dict):
    def __init__(self):
        self.__dict__ = self


class Row(list):
    def __getitem__(self, index):
        return self.hidden


class Model:
    shared = 1.0

    @property
    def doubled(self):
        return self.k * 2

    def __getattr__(self, name):
        return self.__dict__["k"]


def with_default(x, k=1.0, *, more=1.0):
    return x * k + more


def readers():
    """Each is a function of an array, with the way to give it another value to read."""
    enclosed, model, slotted, config, row, cell = 1.0, Model(), Slotted(), Config(), Row([0]), [Named(1.0)]
    items, nested, ordered, array = [1.0], {"a": {"b": [1.0]}}, collections.OrderedDict(), np.ones(8)
    missing, helpers = collections.defaultdict(float), types.SimpleNamespace()

    def enclose(value):
        nonlocal enclosed
        enclosed = value

    def attribute(holder, name):
        return lambda value: setattr(holder, name, value)

    def item(holder, key):
        return lambda value: holder.__setitem__(key, value)

    return {
        "global": (lambda x: x * GLOBAL, attribute(sys.modules[__name__], "GLOBAL")),
        "closure": (lambda x: x * enclosed, enclose),
        "default": (with_default, lambda value: setattr(with_default, "__defaults__", (value,))),
        "keyword default": (lambda x: with_default(x), item(with_default.__kwdefaults__, "more")),
        "attribute": (lambda x: x * model.k, attribute(model, "k")),
        "class attribute": (lambda x: x * model.shared, attribute(Model, "shared")),
        "slot": (lambda x: x * slotted.k, attribute(slotted, "k")),
        "property": (lambda x: x * model.doubled, attribute(model, "k")),
        "computed attribute": (lambda x: x * model.other, attribute(model, "k")),
        "item": (lambda x: x * items[0], item(items, 0)),
        "nested item": (lambda x: x * nested["a"].get("b")[-1], item(nested["a"]["b"], 0)),
        "element": (lambda x: x * array[3], lambda value: array.__setitem__(..., value)),
        "named tuple": (lambda x: x * cell[0].k, lambda value: cell.__setitem__(0, Named(value))),
        "dict subclass": (lambda x: x * config.k, item(config, "k")),
        "list subclass": (lambda x: x * row[0], attribute(row, "hidden")),
        "ordered dict": (lambda x: x * ordered["k"], item(ordered, "k")),
        "default dict": (lambda x: x * missing["k"], item(missing, "k")),
        "module": (lambda x: x * MODULE.k, attribute(MODULE, "k")),
        "function": (lambda x: helpers.f(x), lambda value: setattr(helpers, "f", lambda x: x * value)),
    }


@pytest.mark.parametrize("kind", readers())
def test_a_warm_call_reads_what_the_plain_function_does(kind):
    (function, change), draw = readers()[kind], random.Random(kind)
    fast = nbtensor.jit(function)
    for value in draw.choices(VALUES, k=12):
        change(value)
        for _ in range(draw.randint(1, 4)):
            assert_same_bits(fast(X), function(X), f"{value!r}")


def test_a_store_happens_though_earlier_ones_changed_nothing(monkeypatch):
    total = 0.0

    @nbtensor.jit
    def count(a):
        global BAD
        BAD += np.isnan(a).sum()

    @nbtensor.jit
    def excess(a):
        nonlocal total
        total = total + np.nansum(np.maximum(a - 10, 0))

    monkeypatch.setitem(globals(), "BAD", 0)
    for a in (X, X, X, *[np.where(X < 8, np.nan, 11)] * 2):
        count(a), excess(a)
    assert (BAD, total) == (14, 2)
