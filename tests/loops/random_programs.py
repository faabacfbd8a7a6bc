"""Writes random loop programs, rich in overflows, bad indices, changes of type, aliasing and early exits.

`python -m tests.loops.random_programs FIRST COUNT` tries many of them. Most are short, as they are quicker to compile.
"""

import ast
import gc
import random
import re
import sys
import textwrap

import pytest

from nbtensor.backends import disk
from nbtensor.backends.cpu import compiler
from nbtensor.capture.loops import names
from tests.loops.exact import assert_exact

SETUP = """
special = np.array([0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 1e308, 1e-320, np.inf, -np.inf, np.nan, 2.0**53, 1e19])
def floats(*shape):
    return np.where(rng.random(shape) < odds, special[rng.integers(13, size=shape)], rng.normal(size=shape) * 3)
def ints(n, low, high):
    return np.where(rng.random(n) < odds, rng.choice([low, high, 0], n), rng.integers(max(low, -5), 9, n))
f8 = floats(12)
f4 = np.errstate(all="ignore")(np.float32)(floats(12))
m = floats(4, 12)
q = floats(3, 3)
v3 = floats(3)
c16 = floats(12) + 1j * rng.normal(size=12)
i8 = ints(12, -2**63, 2**63 - 1)
i4 = ints(12, -2**31, 2**31 - 1).astype(np.int32)
u1 = ints(12, 0, 255).astype(np.uint8)
u8 = ints(12, 0, 2**62).astype(np.uint64) * 3
flags = rng.random(12) < 0.5
back = f8[::-1]
column = m[:, 3]
whole = ints(12, -2**62, 2**62).tolist()
real = floats(12).tolist()
alias = whole
nested = [[1, 2], [3], []]
queue = deque([1, 2], 5)
heap = []
table = {1: 0.5, 2: 1.5}
counts = defaultdict(int)
seen = {3}
log = []
text = "ACGTTGCAAGCT"
class Box:
    scale = 2
    def __init__(self, n): self.n, self.x = n, 0.5
    def bump(self, by):
        self.n += 1
        self.x = self.x * 0.5 + by
        return self.n
    @property
    def twice(self): return self.n * self.scale
def steps(n):
    for k in range(n % 4):
        if whole[k] % 3: yield k
        box.n += 1
    yield 6 // n
def tally():
    total = 0
    def add(k):
        nonlocal total
        total += 12 // k
    add(a); add(2)
    return total
cached = functools.cache(lambda k: k and cached(k - 1) + box.bump(0.5))
box = Box(3)
a, b, c, x, y, z, calls = 1, 2, -3, 0.5, -1.5, 2.0, 0
"""
PARTS = {ast.get_source_segment(SETUP, node): names.assigned([node]) for node in ast.parse(SETUP).body}
LOCALS, GLOBALS = "a, b, c, x, y", "    global calls, z, box, v3, q\n"
ERRORS = "(ArithmeticError, LookupError, TypeError, ValueError)"
BRIEF, SHORT, LONG = "brief", "short", "long"  # a brief program has nothing bulky
BULKY = re.compile(r"cached|tally|steps|randint|sort|seen [-^]?=|counts\[{small},|\S for k in|round.*2|real \* 2")


class Writer:
    def __init__(self, seed, size):
        self.random, self.size, self.is_long = random.Random(seed), size, size == LONG
        self.with_arrays = size != BRIEF and seed % 3 == 0
        self.counters, self.functions, self.loops, self.is_in_function = ["i"], [], 1, False

    def pick(self, *options):
        """One of the templates, with each {name} filled in by that method."""
        while BULKY.search(template := self.random.choice(options)) and self.size == BRIEF:
            pass
        return template.format_map(_Parts(self))

    depth, is_in_sweep = 0, False

    def nested(self, leaves, branches):
        self.depth += 1
        try:
            is_leaf = self.random.random() < (0.25 * self.depth if self.is_long else 0.4 * self.depth - 0.25)
            return self.pick(*(leaves if is_leaf else branches))
        finally:
            self.depth -= 1

    def counter(self):
        return self.random.choice(self.counters)

    def small(self):
        return self.pick("0", "1", "2", "3", "-1", "-2", "7", "{counter}", "{counter}")

    def index(self):
        if self.is_in_sweep:
            return self.pick("k", "k", "k", "k - 1", "k - 1", "k + 1", "11 - k", "3", "i % 12", "k + i // 21")
        return self.pick(
            "{counter} % 12", "{counter} % 12", "({counter} + 5) % 12", "{small}", "{counter} - 9", "{int} % 12"
        )

    def factor(self):
        return self.pick("{small}", "{small}", "2**31", "6364136223846793005", "i8[{index}]", "whole[{index}]", "255")

    def int(self):
        leaves = ("a", "b", "c", "a", "b", "{small}", "{factor}", "i4[{index}]", "u1[{index}]", "box.n", "len(whole)")
        return self.nested(
            leaves,
            (
                *("({int} + {int})", "({int} - {int})", "({int} * {factor})", "({int} // {int})", "({int} % {int})"),
                *("({int} & {int})", "({int} | {int})", "({int} ^ {int})", "({int} >> {small})", "({int} << {small})"),
                *("(-{int})", "(~{int})", "abs({int})", "min({int}, {int})", "max({int}, {int})", "int({float})"),
                *("({int} * {factor} % 1000003)", "(({int} * {factor} + 1) & 0xFFFFFFFFFFFFFFFF)", "({small}) ** 3"),
                *("({int} if {test} else {int})", "round({float})", "math.floor({float})", "counts[{small}]", "{call}"),
                *(
                    "box.twice",
                    "box.bump({float})",
                    "ord(text[{index}])",
                    "({test})",
                    "({int} or {int})",
                    "u8[{index}]",
                ),
                *("sum(k * {small} for k in range({small}))", "random.randint(0, {small})", "rng.integers({small})"),
                *(
                    "len([k for k in whole if k > {small}])",
                    "tally()",
                    "int({int})",
                    "divmod({int}, {int})[1]",
                    "(w := {int})",
                ),
            ),
        )

    def float(self):
        leaves = ("x", "y", "z", "x", "0.5", "2.0", "1e300", "f8[{index}]", "back[{index}]", "real[{index}]", "box.x")
        more = (
            "{vector}.sum()",
            "({vector} @ v3)",
            "{vector}[{small}]",
            "np.max({vector})",
            "np.mean({row})",
        ) * self.with_arrays
        return self.nested(
            (*leaves, "f4[{index}]", "m[{small}, {index}]", "m[{counter} % 4][{index}]"),
            (
                *("({float} + {float})", "({float} - {number})", "({number} * {float})", "({number} / {number})"),
                *("({float} + {float})", "({float} * {float})", "({float} // {number})", "({number} % {float})"),
                *("({float}) ** 2", "({float}) ** 3", "abs({float}) ** 0.5", "abs({float}) ** {float}", "(-{float})"),
                *("math.sqrt({number})", "math.exp({float})", "math.log({number})", "math.hypot({float}, {float})"),
                *("np.sqrt({float})", "np.exp({float})", "np.log({number})", "np.tanh({float})", "np.sign({float})"),
                *("np.maximum({float}, {float})", "max({number}, {number})", "min({float}, {float}, {float})"),
                *("float({number})", "({number} if {test} else {float})", "table.get({small}, 0)", "table[{small}]"),
                *(
                    "abs({complex})",
                    "({complex}).real",
                    "rng.normal()",
                    "np.random.randn()",
                    "random.random()",
                    "{call}",
                ),
                *("np.clip({float}, -1.0, 1.0)", "np.float32({number})", *more, *more),
            ),
        )

    def complex(self):
        branches = (
            "({complex} * {complex})",
            "({complex} + {float})",
            "({number} * {complex})",
            "({complex} / {complex})",
        )
        return self.nested(("c16[{index}]", "1j", "complex(x, 2)"), (*branches, "({complex}) ** 2"))

    def number(self):
        return self.pick("{int}", "{float}", "{float}")

    def test(self):
        return self.nested(
            ("flags[{index}]", "{counter} % 3 == 0", "x < y", "a > b", 'text[{index}] == "A"', "{small} in seen"),
            (
                *("{number} < {number}", "{number} == {number}", "{int} >= {int}", "0 <= {int} < {number}"),
                *(
                    "({test} and {test})",
                    "({test} or {test})",
                    "(not {test})",
                    "{small} in whole",
                    "{small} not in table",
                ),
                *("({int}, {small}) < ({int}, 2)", "math.isnan({float})", "isinstance({number}, float)"),
            ),
        )

    def vector(self):
        """An array of three elements."""
        leaves = (
            "v3",
            "f8[2:5]",
            "back[:3]",
            "q[{small}]",
            "q[:, 1]",
            "i8[3:6]",
            "f4[:3]",
            "m[0, {small}:{small} + 3]",
        )
        branches = ("({vector} + {vector})", "({vector} * {number})", "({number} - {vector})", "({vector} / {vector})")
        calls = ("np.sqrt({vector})", "np.exp({vector})", "(q @ {vector})", "np.array([{float}, {number}, 1.0])")
        others = ("np.where({vector} > 0, {vector}, {float})", "(({vector}) ** 2)", "{vector}.copy()", "np.zeros(3)")
        return self.nested(leaves, (*branches, *branches, *calls, *others, "np.abs({vector})", "q.sum(axis=0)"))

    def row(self):
        """An array of twelve."""
        branches = ("({row} + {row})", "({row} * {number})", "({row} - {row})", "np.minimum({row}, {row})", "(-{row})")
        return self.nested(("f8", "back", "m[{small}]", "i4", "u1", "flags", "f4"), (*branches, "{row}[i4 % 12]"))

    def call(self):
        return self.pick(f"{self.random.choice(self.functions)}({{int}}, {{float}})" if self.functions else "calls")

    def simple(self):
        on_arrays = (
            *("v3 = {vector}", "v3 += {vector}", "f8[1:4] = {vector}", "q[{small}] -= {vector}", "back[:] = {row}"),
            *("f8[1:] += f8[:-1] * {float}", "m[{small}, ::-1] = {row}", "log.append({vector})", "i4[:3] = {number}"),
            *("q = q @ q.T / 9 + np.outer({vector}, v3)", "f8[{row} > 1] = {float}", "m[:, :3] *= {vector}"),
        )
        return self.pick(
            *("a = {int}", "b = {int}", "c = {number}", "x = {float}", "y = {float}", "z = {number}", "x += {float}"),
            *("a += {int}", "b -= {int}", "a, b = b, {int}", "x, f8[{index}] = f8[{index}], x", "calls += 1"),
            *("f8[{index}] = {number}", "i8[{index}] += {int}", "u1[{index}] = {number}", "f4[{index}] *= {float}"),
            *(
                "i4[{index}] = {int}",
                "flags[{index}] = {number}",
                "c16[{index}] = {complex}",
                "column[{small}] = {float}",
            ),
            *(
                "alias[{index}] = {int}",
                "real[{index}] += {float}",
                "whole.append({int})",
                "log.append(({counter}, {number}))",
            ),
            *(
                "nested[{small}].append({int})",
                "nested.append(nested[0])",
                "a = nested[0].pop()",
                "queue.append({int})",
            ),
            *("b = queue.popleft()", "table[{small}] = {float}", "counts[{small}, {test}] += 1", "seen.add({int})"),
            *("seen.discard({small})", "table.pop({small}, None)", "heapq.heappush(heap, ({int}, {counter}))"),
            *(
                "c = heapq.heappop(heap)[0]",
                "box.x = {float}",
                "box.n += {call}",
                "print({counter}, {number})",
                "{call}",
            ),
            *(
                "log.append(f'{{ {float} :.3g}}')",
                "box = Box({int})",
                "assert {test}, 'no'",
                "z = None if {test} else 1.0",
            ),
            *(
                "log.append([*seen])",
                "seen ^= {{{small}}}",
                "seen -= {{{small}, 3}}",
                "c = seen.pop()",
                "a, *rest = whole[:{small}]",
            ),
            *(
                "seen = seen | set(whole[:3]) & {{{int}, 1}}",
                "table[tuple(whole[:{small}])] = {float}",
                "a = cached({int} % 9)",
            ),
            *("whole.sort(key=lambda k: k % {small})", "log.append(str({int}))", "b = max(steps({small}), default=0)"),
            *("log.append(round({float}, 2))", "Box.scale = {small}", "whole.extend(map(abs, steps({small})))"),
            *on_arrays * (3 * self.with_arrays),
        )

    def block(self, depth, length=None):
        lines = [self.statement(depth) for _ in range(length or self.random.randint(1, 3 if self.is_long else 1))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth):
        kind = self.random.random() if depth < 3 else 1
        kind *= 2 if self.size == BRIEF else 1
        if kind < 0.12:
            return f"if {self.test()}:\n{self.block(depth + 1)}" + self.otherwise(depth)
        if kind < 0.2:
            ways = [
                *["break", "continue"] * (self.loops > 1),
                *["continue"] * (self.loops == 1),
                *["return a"] * self.is_in_function,
            ]
            return f"if {self.test()}: {self.random.choice(ways)}"
        if kind < 0.28:
            return self.loop(depth)
        if kind < 0.38 and not self.is_in_function:
            return self.sweep()
        return self.guarded(self.simple()) if self.random.random() < (0.7 if self.is_long else 0.1) else self.simple()

    def guarded(self, text):
        if self.random.random() < 0.04:
            text = f"try:\n{textwrap.indent(text, '    ')}\nfinally:\n    {self.simple()}"
        elif self.random.random() < 0.04:
            text = f"with np.errstate(over='ignore', invalid='ignore'):\n{textwrap.indent(text, '    ')}"
        if self.random.random() < (0.1 if self.size == BRIEF else 0.3):
            caught = self.pick("IndexError", "LookupError", "(KeyError, ZeroDivisionError)")
            text = f"try:\n{textwrap.indent(text, '    ')}\nexcept {caught}:\n    {self.simple()}"
        return f"try:\n{textwrap.indent(text, '    ')}\nexcept {ERRORS} as error:\n    errors.append(repr(error))"

    def otherwise(self, depth):
        return f"\nelse:\n{self.block(depth + 1)}" * (self.random.random() < 0.4)

    def loop(self, depth):
        name = f"j{depth}"
        head = self.pick(
            *(f"for {name} in range({{small}} % 5):", f"for {name} in range(4, {{small}} % 3, -1):"),
            *(f"for {name}, y in enumerate(real[:3]):", f"for {name}, x in zip((2, 0, 5), back):"),
            *(f"{name} = 0\nwhile ({name} := {name} + 1) < 4 and {{test}}:", f"for {name} in reversed(range(3)):"),
            *(
                f"for {name} in steps({{small}}):",
                f"for {name}, c in zip(range(4), seen):",
                f"for {name}, c in enumerate(queue):",
            ),
            *(f"for {name} in list(table)[:3]:", f"for {name}, z in table.items():"),
        )
        self.counters, self.loops = [*self.counters, name], self.loops + 1
        body = self.block(depth + 1)
        self.counters, self.loops = self.counters[:-1], self.loops - 1
        return f"{head}\n{body}{self.otherwise(depth)}"

    def sweep(self):
        """A loop whose indices move steadily, so that it is checked in strips, and may have to be undone."""
        self.is_in_sweep = True
        head = self.pick("for k in range(1, 11):", "for k in range(10, 0, -1):", "for k in range(1, i // 2, 2):")
        lines = [self.update() for _ in range(self.random.randint(1, 3))]
        self.is_in_sweep = False
        return "\n    ".join([head, *lines])

    def update(self):
        arrays = self.random.choice((("f8", "back", "m[1]", "f4"), ("f8", "f8", "c16"), ("i8", "i8", "i4", "u1")))
        first, second, third = (f"{self.random.choice(arrays)}[{self.index()}]" for _ in range(3))
        return self.pick(*[""] * 5, "if flags[k]: ", "if k > 2: ", f"if {third} == 0: continue\n    ") + self.pick(
            f"{first} = {second} + {third}",
            f"{first} -= {second} * {{small}}",
            f"{first} = {second} / {third}",
            f"{first} += {{number}}",
            "f8[{index}], back[{index}] = back[{index}], f8[{index}]",
            f"x += {first} * {second}",
            f"m[{{small}}, k] = max({first}.real, m[0, k - 1] + 1)",
            f"q[k % 3, 0] += {first}.real",
        )

    def function(self, name):
        self.is_in_function, self.loops, self.counters = True, 0, ["calls"]
        text = f"def {name}(a, x, b=2):\n{GLOBALS}    c, y = a, x\n{self.block(2)}\n    return {self.number()}\n"
        self.is_in_function, self.loops, self.counters = False, 1, ["i"]
        self.functions.append(name)
        return text

    def program(self):
        count = self.random.choice((0, 0, 1, 2)) if self.is_long else self.size == SHORT and self.random.random() < 0.4
        functions = "".join(self.function(f"f{n}") for n in range(count))
        length = self.random.choice({BRIEF: (1, 1, 1, 1, 1, 2), SHORT: (1, 2, 3), LONG: (2, 3, 4, 5)}[self.size])
        body = textwrap.dedent(self.block(1, length))
        body = textwrap.indent(self.guarded(body) if self.random.random() < 0.85 else body, "    ")
        grown = sorted({"a", "b", "c"} & names.assigned(ast.parse(f"if 1:\n{body}").body).keys())
        tame = "".join(f"    if type({name}) is int and not -2**100 < {name} < 2**100: {name} = 5\n" for name in grown)
        tame *= self.size != BRIEF  # which is too short for its integers to grow much
        if self.is_long or self.random.random() < 0.12:
            body += f"\n    if i > 20 and {self.test()}: break\nelse:\n    finished = True"
        head = self.pick(
            "for i in range(24):",
            "for i in range(24):",
            "i = -1\nwhile (i := i + 1) < 24:",
            "for i, y in enumerate(real * 2):",
            "for i in range(23, -1, -1):",
        )
        loop = f"{head}\n{tame}{body}\n"
        if self.random.random() < 0.3:
            inner = textwrap.indent(loop, "    ")
            loop = f"def main({LOCALS}):\n{GLOBALS}{inner}    return {LOCALS}\nout = main({LOCALS})\n"
        return f"errors = []\n{functions}{loop}"


class _Parts:
    def __init__(self, writer):
        self.writer = writer

    def __getitem__(self, name):
        return getattr(self.writer, name)()


def setup_for(program):
    """The parts that it uses."""
    needed, used = [], set(re.findall(r"\w+", program))
    for text, defined in reversed(PARTS.items()):
        if not used.isdisjoint(defined):
            needed.insert(0, text)
            used.update(re.findall(r"\w+", text))
    return "\n".join(needed) + "\n"


def try_program(seed, size=LONG):
    """Each set of data runs through the same machine code, where its types allow."""
    program = Writer(seed, size).program()
    setup, rarities = setup_for(program), (0.1,) if size == BRIEF else (0.02, 0.2)
    setups = [f"rng, odds = np.random.default_rng({seed, n}), {odds}\n{setup}" for n, odds in enumerate(rarities)]
    try:
        return assert_exact(
            program, setups, forces_exits=seed % 4 == 1, action="default" if seed % 5 == 2 else "always"
        )
    except AssertionError as error:
        error.add_note(program)
        raise


def skip_optimising(patch):
    """LLVM's optimiser is most of the cost of a program, and the least likely to be at fault."""
    patch.setattr(compiler, "SPEED_LEVEL", 0)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    gc.freeze()
    for seed in range(first, first + count):
        size, is_optimised = LONG if seed % 97 == 0 else SHORT if seed % 17 == 0 else BRIEF, seed % 47 == 0
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(disk, "save", lambda *_: None)
            if not is_optimised:
                skip_optimising(patch)
            try:
                passes = sum(loop.passes for loop in try_program(seed, size).loops)
                print(seed, size, "and optimised " * is_optimised + "agrees, with", passes, "native passes", flush=True)
            except AssertionError as error:
                print(seed, "DIFFERS", error, *error.__notes__, sep="\n", flush=True)
