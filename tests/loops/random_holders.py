"""Writes random loops that pass arrays of several kinds, numbers and None from one holder to the next.

An array that is dropped too soon is taken for the next new one, and so shows in the results.
`python -m tests.loops.random_holders FIRST COUNT` tries many of them.
"""

import random
import sys

import pytest

from tests.loops.exact import assert_exact
from tests.loops.random_programs import skip_optimising

SETUP = """
x, A = rng.normal(size={length}), rng.normal(size=({length}, 3))
class Box:
    def __init__(self, item): self.item = item
    def exchange(self, item):
        old, self.item = self.item, item
        return old
Pair = namedtuple("Pair", "first second")
def weight(v):
    if v is None: return -1.0
    return float(v.sum()) if isinstance(v, np.ndarray) else float(v)
def scaled(v, by=0.5):
    if v is None: return v
    half = v * by
    return half
def either(u, v, n):
    if n % 3 == 0: u = v
    return u
def both(u, v): return v, scaled(u)
def nested(v, n):
    if n == 0: return v
    own = scaled(v)
    inner = nested(own, n - 1)
    return own if n == 2 else inner
def stream(u, v):
    yield u
    u = scaled(v)
    yield scaled(u)
    yield u
def remember(v):
    global last
    old, last = last, v
    return old
def closed(u, v):
    def swap():
        nonlocal u, v
        u, v = scaled(v), u
    swap()
    return (lambda: u)()
def bump(v):
    if isinstance(v, np.ndarray): v += 1
    return v
def first_of(items, n):
    for item in items:
        if n == 0: return item
        n -= 1
i, log, last = 1, [], None
a, b, c = {fresh}, {fresh}, {fresh}
row, table = [{fresh}, {fresh}, {fresh}], dict(p={fresh}, q={fresh})
box, queue = Box({fresh}), deque([{fresh}], maxlen=3)
"""
FRESH = (
    *("(x * i)", "(x + i)[1:]", "(A * i)", "(A.T + i)", "(A - i)[:, 0]", "(x * i).astype(np.float32)", "x", "A[::2]"),
    *(
        "np.arange(i % 5 + 9)",
        "x[x > i / 20 - 1]",
        "np.full((2, 2), i / 2)",
        "np.convolve(x, x + i)",
        "(A + i).ravel()",
    ),
    *("None", "None", "(i / 4)", "i", "x[i % 3]"),
)
ALIKE = "(x * i)", "(x + i)[::-1]", "(x - i)"  # which fields and shared variables then count
RULES = {
    "name": ("a", "b", "c"),
    "place": (
        "{name}",
        "{name}",
        "row[i % 3]",
        "row[0]",
        "table['p']",
        "table['pq'[i % 2]]",
        "box.item",
        "box.item",
        "queue[0]",
    ),
    "test": ("i % 2", "i % 3 == 0", "i > 9", "{place} is None", "weight({place}) > 0"),
    "value": (
        *("{fresh}", "{fresh}", "{fresh}", "{place}", "{place}", "({value} if {test} else {value})", "last"),
        *("scaled({value})", "either({value}, {value}, i)", "both({value}, {value})[i % 2]", "nested({value}, i % 4)"),
        *("remember({value})", "box.exchange({value})", "closed({value}, {value})", "bump({value})"),
        *("Pair({value}, {value}).second", "[{value}, {value}][i % 2]", "table.get('pqr'[i % 3], {value})"),
        *("first_of(row, i % 4)", "first_of(({value}, {value}), i % 2)"),
        *("Box({value}).item", "({value}, {value})[i % 2]"),
    ),
    "statement": (
        *("{place} = {value}", "{name} = {value}", "{place}, {place} = {value}, {value}", "a, b, c = b, c, a"),
        *("{name}, {place} = both({value}, {value})", "{name} = {place} = {value}", "bump({place})"),
        *("log.append(weight({value}))", "log.append(({value}, i))", "queue.append({value})", "row.reverse()"),
        *("if {test}:\n    {name} = {value}", "if {test}:\n    continue", "del c\nc = {value}"),
        "for {name} in stream({value}, {value}):\n    log.append(weight({value}))\n    if {test}: break",
        "for {name} in ({value}, {value}):\n    {place} = {value}",
        "for key, c in table.items():\n    table[key] = either(c, {value}, i)",
        "for _ in range(i % 3):\n    {name}, {name} = {value}, {value}",
        "try:\n    {place} = either({value}, {value}, 6 // (i % 4))\nexcept ZeroDivisionError:\n    pass",
        *("row = [scaled(each) for each in row]", "row.append({value})\n{name} = row.pop(0)"),
        *("pair = {value}, {value}\n{place} = {value}\na, b = pair", "log.append(sum(map(weight, row)))"),
    ),
}


class _Parts(dict):
    def __init__(self, chance, rules, depth=0):
        self.chance, self.rules, self.depth = chance, rules, depth

    def __missing__(self, name):
        options = ("{fresh}", "{place}") if name == "value" and self.depth > 1 else self.rules[name]
        return self.chance.choice(options).format_map(_Parts(self.chance, self.rules, self.depth + 1))


def program_for(seed):
    chance = random.Random(seed)
    fresh = ALIKE if seed % 4 > 1 else chance.sample(FRESH, 3)
    parts = _Parts(chance, RULES | {"fresh": fresh, "length": (("4", "12", "40")[seed % 3],)})
    body = "\n".join([*(parts["statement"] for _ in range(4)), "log.append((weight(a), weight(b), weight(c)))"])
    return "for i in range(24):\n    " + body.replace("\n", "\n    "), SETUP.format_map(parts)


def try_program(seed):
    program, setup = program_for(seed)
    try:
        return assert_exact(program, [setup] * 2, forces_exits=seed % 2 == 1)
    except AssertionError as error:
        error.add_note(program)
        raise


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    skip_optimising(pytest.MonkeyPatch())
    for seed in range(first, first + count):
        try:
            print(
                seed, "agrees, with", sum(loop.passes for loop in try_program(seed).loops), "native passes", flush=True
            )
        except AssertionError as error:
            print(seed, "DIFFERS", error, *error.__notes__, sep="\n", flush=True)
