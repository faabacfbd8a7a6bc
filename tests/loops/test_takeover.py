"""When a loop is compiled, what the user is told of it, and how it gets on with interrupts and threads."""

import _thread
import signal
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import nbtensor
from nbtensor.backends.cpu import recycling
from nbtensor.backends.cpu.library import Library
from nbtensor.capture.loops import callbacks, recorded
from nbtensor.loops import histories, takeover, versions
from nbtensor.loops.translation import functions
from nbtensor.runs import repeats
from tests.loops.exact import assert_exact, compiled_at_once
from tests.notebook import run, run_next

pytestmark = pytest.mark.usefixtures("small_work_left_to_numpy")


def test_a_short_loop_is_not_compiled():
    assert run("%%uop --quiet\ns = 0\nfor i in range(50):\n    s += i * i").names["s"] == 40425
    assert (nbtensor.last_run().loops, nbtensor.last_run().fallbacks) == ([], [])


@pytest.mark.parametrize(("magic", "runs_natively"), [("%%uop --quiet", True), ("", False)])
def test_a_small_loop_is_compiled_when_its_cell_runs_again_but_not_unasked(magic, runs_natively, monkeypatch):
    monkeypatch.setattr(takeover, "_WORTH_COMPILING_UNASKED", 60)  # however busy the machine is
    monkeypatch.setattr(histories, "WORTH_COMPILING", 60)
    monkeypatch.setattr(histories.History, "note_entry", lambda *_: None)
    monkeypatch.setattr(histories, "WORTH_COMPILING_FOR_LATER", 0.001)
    monkeypatch.setattr(versions, "Library", lambda *args, aside: asides.append(aside) or Library(*args))
    cell, asides = f"{magic}\nfor step in range(2500):\n    u[1:] = 0.5 * (u[1:] + u[:-1]) + w @ w", []
    run("%uop_auto on")
    try:
        for number in range(3):
            assert run(cell, "u, w = np.ones(50), np.zeros(4)").error is None
            assert asides == [True] * (runs_natively and number > 0)
        assert [loop.passes for loop in nbtensor.last_run().loops] == [2500] * runs_natively
    finally:
        run("%uop_auto off")


def test_a_nest_of_loops_is_translated_in_two_rounds(monkeypatch):
    rounds, write = [], functions.write_module
    monkeypatch.setattr(functions, "write_module", lambda unit, *args: rounds.append(unit) or write(unit, *args))
    nest = "".join(f"{'    ' * depth}for i{depth} in range(9):\n" for depth in range(4))
    assert_exact(f"u = np.ones(3)\n{nest}{'    ' * 4}v = u * 0.5; u = u + v * 1e-3", [""])
    assert rounds and max(map(rounds.count, rounds)) == 2


def test_a_long_loop_is_compiled_once_and_then_entered_at_its_first_pass():
    cell = "%%uop --quiet\ns = 0\nfor i in range(n):\n    s += i % 7"
    assert run(cell, "n = 70_000_000").names["s"] == 210_000_000
    assert run(cell, "n = 7_000").names["s"] == 21_000
    (loop,) = nbtensor.last_run().loops
    assert (loop.line, loop.passes, nbtensor.last_run()._compile_seconds) == (3, 7_000, 0)
    assert "srem" in loop.render("llvm")


def test_a_scalar_loop_runs_on_the_host_whatever_the_device_and_says_so():
    shown = run("%%uop --compile --device opencl\ns = 0\nfor i in range(50):\n    s += i * i").printed
    assert shown.startswith("opencl") and "1 native loop on cpu" in shown


def test_a_jit_function_compiles_its_loops_also_under_strict():
    @nbtensor.jit(strict=True)
    def digits(n):
        total = 0
        for k in range(n):
            total += k % 10
        return total

    assert digits(1000) == 4500
    assert nbtensor.last_run().loops[0].passes > 990


def test_recursion_is_compiled_with_no_loop_around_it():
    assert assert_exact("def fib(n):\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\nx = fib(20)").loops


def test_an_error_in_native_recursion_has_the_plain_traceback():
    assert assert_exact("def f(n):\n    return 1 // (n - 60) + f(n + 1)\nf(0)", ["", ""]).loops


def test_a_jit_function_is_compiled_into_the_loop_that_calls_it():
    setup = "import nbtensor\ndef half(x): return x / 2\nfast = [nbtensor.jit(half)]"
    (loop,) = assert_exact("s = 0\nfor i in range(99):\n    s += fast[0](i)\ndel fast", [setup]).loops
    assert (loop.passes > 90, loop.exits) == (True, {})


def test_endless_recursion_raises():
    with compiled_at_once():
        cell = "def f(log):\n    log.append(1)\n    f(log)\nlog = []\nfor i in range(9):\n    if i == 8: f(log)"
        outcome = run(f"%%uop --quiet\n{cell}")
    assert isinstance(outcome.error, RecursionError)
    assert len(outcome.names["log"]) < 3000


def test_a_loop_that_stays_in_python_is_listed_with_its_construct():
    with compiled_at_once():
        run(
            "%%uop --quiet\nfor i in range(50_000):\n    x = i\n    with lock: pass",
            "import threading; lock = threading.Lock()",
        )
    assert list(map(str, nbtensor.last_run().fallbacks)) == [
        "line 2: the loop ran in Python, because of `with` in line 4"
    ]


def test_inner_loops_are_compiled_where_the_outer_one_cannot_be():
    cell = "for i in range(9):\n    with memoryview(b''):\n        for j in range(3000):\n            s = i * j"
    assert [(loop.line, loop.passes > 20_000) for loop in assert_exact(cell).loops] == [(3, True)]


def test_a_progress_bar_counts_every_native_pass():
    cell = "bar = tqdm(range(5000), file=io.StringIO())\nfor i in bar:\n    if i == 4000: break\nn = bar.n\ndel bar"
    assert assert_exact(cell, ["import io; from tqdm import tqdm"]).loops[0].passes > 3900


def test_garbage_is_freed_by_exits_that_nobody_sees():
    (loop,) = assert_exact("for i in range(600_000):\n    pair = [i, i + 1]").loops
    assert (loop.passes > 599_000, loop.exits) == (True, {})


def test_a_changed_function_or_class_is_not_mistaken_for_the_old_one():
    definitions = "class A:\n    k = {}\n    def f(self, i): return i {} self.k\ndef g(i, d={}): return i + d\na = A()"
    setups = [definitions.format(*each) for each in ((2, "*", 1), (3, "*", 2), (3, "-", 0.5))]
    assert assert_exact("out = []\nfor i in range(99):\n    out.append(g(a.f(i)))", setups).loops


@pytest.mark.parametrize("aside", [False, True])
def test_python_goes_on_if_llvm_refuses_the_code(aside, monkeypatch):
    monkeypatch.setattr(histories, "WORTH_COMPILING", 0)
    monkeypatch.setattr(versions, "Library", lambda _, *args, **__: Library(["no LLVM"], *args, aside=aside))
    cell = f"%%uop --quiet\nt = 0\nfor i in range(99):\n    t += i  # {aside}"
    with pytest.warns(RuntimeWarning, match="a bug in nbtensor"):
        assert [run(cell).names["t"] for _ in range(2)] == [4851] * 2


def test_an_interrupt_leaves_every_variable_whole(monkeypatch):
    monkeypatch.setattr(histories, "WORTH_COMPILING", 0.01)
    setup = "n = 0; log = []; x = np.zeros(1)"
    cell = "%%uop --quiet\nwhile n < 1e10:\n    n += 1\n    x[0] += 1\n    if n % 100_000 == 0: log.append(n)"

    def interrupt_when_native(x):
        while x[0] < 5e7:
            threading.Event().wait(0.01)
        _thread.interrupt_main()

    threading.Thread(target=interrupt_when_native, args=[run("", setup).names["x"]]).start()
    outcome = run_next(cell)
    n, log, x = (outcome.names[name] for name in ("n", "log", "x"))
    assert isinstance(outcome.error, KeyboardInterrupt)
    assert nbtensor.last_run().loops
    assert n - x[0] in (0, 1)
    np.testing.assert_array_equal(log[: n // 100_000 - 1], np.arange(100_000, n - 99_999, 100_000))


def test_an_interrupt_that_lands_in_a_finaliser_still_stops_the_cell():
    setup = "import signal, time, weakref\nbox = [set()]\nwatch = weakref.finalize(box[0], signal.raise_signal, 2)"
    hook = sys.unraisablehook
    outcome = run("%%uop --quiet\nbox.clear()\nfor i in range(999):\n    time.sleep(0.01)", setup)
    assert isinstance(outcome.error, KeyboardInterrupt)
    assert sys.unraisablehook is hook


def test_an_interrupt_that_lands_while_a_finalisers_error_is_told_still_stops_the_cell(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", lambda _: signal.raise_signal(signal.SIGINT))
    setup = "import signal, time, weakref\nbox = [set()]\nwatch = weakref.finalize(box[0], divmod, 1, 0)"
    survived = "try:\n    signal.raise_signal(2)\nexcept KeyboardInterrupt:\n    box.clear()"
    outcome = run(f"%%uop --quiet\n{survived}\nfor i in range(999):\n    time.sleep(0.01)", setup)
    assert (type(outcome.error), outcome.names["box"]) == (KeyboardInterrupt, [])


def test_an_error_from_a_handler_of_signals_is_not_lost_while_an_array_is_made(monkeypatch):
    def expire(*_):
        raise TimeoutError

    monkeypatch.setattr(recycling, "recycled_if_large", expire)
    monkeypatch.setattr(recycling, "SIZES", range(1000, 2000))
    with compiled_at_once():
        outcome = run(
            "%%uop --quiet\nfor i in range(9):\n    u = u + 1\n    made.append(u)", "u, made = np.zeros(9000), []"
        )
    assert isinstance(outcome.error, TimeoutError)
    assert len(outcome.names["made"]) == outcome.names["i"] == outcome.names["u"][0]


def test_another_thread_can_stop_a_loop_through_a_variable():
    setup = "import threading, time\nstop, n = False, 0\n"
    setup += "def watch():\n    global stop\n    while n < 30_000_000: time.sleep(0.01)\n    stop = True"
    with compiled_at_once():
        outcome = run("%%uop --quiet\nthreading.Thread(target=watch).start()\nwhile not stop:\n    n += 1", setup)
    assert outcome.names["n"] >= 30_000_000
    assert nbtensor.last_run().loops[0].passes > 1_000_000


@pytest.mark.parametrize(
    "cell",
    [
        "for i in range(20):\n    register(lambda: i)\nlate = [f() for f in kept]",
        "for i in range(20):\n    register_all(i)\nlate = [f() for f in kept]",
        "for i in range(20):\n    d = defaultdict(int)\n    n = d[frozenset((i, 1))] + len(d)",
        "it = itertools.product(range(6), range(5))\nfor a, b in iter(it):\n    if a == 4: break\nrest = list(it)",
        "for i in np.arange(20, dtype=np.uint64):\n    a = np.arange(i)",
    ],
)
def test_what_is_left_to_python_has_its_whole_effect(cell):
    setup = "kept, calls = [], [0]\ndef register(f):\n    calls[0] += 1\n    if calls[0] == 15: kept.append(f)\n"
    setup += "def register_all(n):\n    for k in (n, n + 1):\n        register(lambda: k)"
    assert_exact(cell, [setup] * 2)


def test_an_instance_whose_dict_is_held_elsewhere_is_not_copied():
    setup = "class A: pass\no = A(); o.x = 0; alias = vars(o)"
    assert_exact("seen = []\nfor i in range(20):\n    o.x += 1\n    seen.append(alias['x'])", [setup])


@pytest.mark.parametrize(
    "change",
    [
        "for v in queue:\n        if i == 17: queue.append(queue.popleft())",
        "for v in table:\n        if i == 17: renew(v)\n        log.append(v)",
        "for v in keys:\n        if i == 17 and v < 99: keys.remove(v); keys.add(v + 3)\n        log.append(v)",
        "for v in table:\n        if v == i % 5:\n            del table[v]\n            break\n    table[i] = 0",
    ],
)
def test_a_container_that_changes_under_its_own_loop_upsets_it_as_in_python(change):
    setup = "queue, table, keys, log = deque(range(5)), dict.fromkeys(range(5)), set(range(5)), []\n"
    setup += "def renew(key): table[key] = table.pop(key)"
    assert any(loop.passes >= 15 for loop in assert_exact(f"for i in range(20):\n    {change}", [setup] * 2).loops)


@pytest.mark.parametrize("change", ["queue[0] = v", "queue.append(queue.pop()) if v == 40 else 0"])
def test_the_outermost_loop_notices_just_the_changes_to_its_deque_that_python_does(change):
    assert_exact(f"for v in queue:\n    {change}", ["queue = deque(range(99))"] * 2)


def test_a_cached_recursion_is_compiled_with_no_loop_around_it():
    assert assert_exact("@functools.cache\ndef f(n):\n    return n if n < 2 else f(n - 1) + f(n - 2)\nx = f(60)").loops


def test_a_search_by_a_key_that_loops_is_compiled():
    cell = (
        "def steps(n):\n    return n > 1 and 1 + steps(3 * n + 1 if n % 2 else n // 2)\nx = max(range(99), key=steps)"
    )
    assert assert_exact(cell).loops


def test_loops_compile_in_a_function_that_a_solver_calls(monkeypatch):
    monkeypatch.setattr(callbacks, "_HEAVY", 0)
    cell = "def cost(x):\n    s = 0\n    for k in range(40):\n        s += (x - k) ** 2\n    return s\n"
    assert assert_exact(f"{cell}best = minimize_scalar(cost).x", ["from scipy.optimize import minimize_scalar"]).loops


def test_the_normal_distribution_has_scipys_bits():
    cell = "for v in rng.normal(size=99):\n    out += [norm.cdf(v), norm.pdf(v, 1, 0.3), norm.cdf(2, v, 3)]"
    (loop,) = assert_exact(cell, ["from scipy.stats import norm; out = []"]).loops
    assert (loop.passes > 90, loop.exits) == (True, {})


@pytest.mark.parametrize("forces_exits", [False, True])
def test_the_outermost_loop_may_be_over_a_generator(forces_exits):
    setup = "log = []\ndef squares(n):\n    for k in range(n):\n        log.append(k)\n        yield k * k\n"
    cell = "def f(n, top):\n    for i, v in enumerate(squares(n + 1)):\n        if v > top: break\n"
    cell += "        if v == top: return i\n    else:\n        i = None\n    return i, v\n"
    cell += "out = f(20, 50), f(20, 49), f(20, 999)"
    assert assert_exact(cell, [setup] * 2, forces_exits=forces_exits).loops


def test_a_generator_that_python_goes_on_with_is_not_begun_again():
    setup = "log = []\ndef steps(n):\n    for k in range(n):\n        log.append(k)\n        yield k"
    cell = "for i in range(9):\n    for j in range(2):\n        for k in steps(3):\n"
    cell += "            try: 1 // k\n            except ZeroDivisionError as error: pass"
    assert assert_exact(cell, [setup] * 2).loops


@pytest.mark.parametrize(
    ("noise", "is_native"),
    [("0.1", False), ("rng.standard_normal(n)", True), ("np.random.randn(n)", True), ("x[x < 9].std()", True)],
)
@pytest.mark.parametrize("n", [20_000, 100_000])
def test_kernels_do_a_loop_of_maths_functions_unless_it_draws_or_picks_as_much(noise, is_native, n):
    run(f"import numpy as np\nn, rng = {n}, np.random.default_rng(0)\nx = np.zeros(n)")
    run_next(f"%%uop --quiet\nfor i in range(60):\n    x = np.exp(-x * x) * {noise}")
    assert bool(nbtensor.last_run().kernels) != is_native


def test_an_inner_loop_stays_native_while_the_code_of_the_outer_one_is_coming(monkeypatch):
    coming, library = [], versions.Library

    def new_library(*args, aside):
        made = library(*args)
        coming.extend([made] * aside)
        return made

    monkeypatch.setattr(versions, "Library", new_library)
    monkeypatch.setattr(versions.Version, "is_ready", lambda version: version.library not in coming)
    monkeypatch.setattr(histories.History, "is_worth_compiling", lambda history, _: history.loop.node.lineno > 3)
    monkeypatch.setattr(histories.History, "is_worth_compiling_for_later", lambda history, _: not history.attempts)
    monkeypatch.setattr(histories.History, "note_entry", lambda *_: None)
    monkeypatch.setattr(takeover, "_WORTH_COMPILING_TWICE", 0)
    for _ in range(2):
        cell = "%%uop --quiet\nt = 0\nfor i in range(3):\n    t += i\n    for j in range(5000):\n        t += j % 7"
        assert run(cell).error is None
    assert coming
    assert [loop.passes for loop in nbtensor.last_run().loops] == [15000]


@pytest.mark.parametrize(
    ("size", "calls"),
    [
        (150_000, "x = walk(x, 6); y = walk(x, 40)"),
        (150_000, "y = walk(x, 40); x = walk(x, 6)"),
        (70_000, "for _ in range(5):\n    x = walk(x, 9)"),  # only a later call repays a script
        (150_000, "for k in range(8):\n    x += y; f'{k}'\n    y = walk(y, 6)"),  # a script, and then native code
    ],
)
def test_a_loop_gives_the_same_bits_each_time_though_its_route_depends_on_its_passes(size, calls, monkeypatch):
    setup = f"np.random.seed(0); x, y = rng.normal(size=(2, {size}))"
    cell = "%%uop --quiet\ndef walk(x, passes):\n    for _ in range(passes):\n"
    cell += f"        x = np.sin(x) + np.random.randn(len(x))\n    return x\n{calls}"
    assert_same_bits_once_there_is_code(cell, setup, monkeypatch)


def test_a_loop_gives_the_same_bits_each_time_though_its_route_depends_on_the_loop_inside_it(monkeypatch):
    setup = "x, y = rng.normal(size=70_000), rng.normal(size=70_000); k = rng.integers(0, 70_000, 70_000); sums = []"
    cell = "%%uop --quiet\nfor _ in range(4):\n    x = 0.5 * x + 0.1 * y; sums.append(x.sum())\n"
    cell += "    for _ in range(20):\n        np.add.at(x, k, 0.01 * np.sin(y))\nx = sums"
    assert_same_bits_once_there_is_code(cell, setup, monkeypatch)


@pytest.mark.parametrize(
    "cell",
    [
        "for step in steps:\n    x = step(x); x[3] += 1; x[4] += 1; x = x - x.mean()",
        "for y in (np.linspace(0, 1, 300_000), x[:9000]):\n    for _ in range(12):\n"
        "        half = y * 0.5; y = half + y.std()\n    ends.append(y[:9000])\nx = ends",
        "x = x[:300]\nfor _ in range(12):\n    gaps = x[:, None] - x; x = x + np.sin(gaps).sum(1)",
    ],
    ids=["a function with a loop", "an array of another case's size", "an array larger than its inputs"],
)
def test_a_loop_gives_the_same_bits_whatever_its_last_run_has_left_in_its_variables(cell, monkeypatch):
    setup = "def relax(x):\n    for _ in range(3):\n        x = np.sin(x) + np.sin(x * 0.1)\n    return x\n"
    setup += "steps = [relax] * 3\n" + (anew := "x, ends = np.linspace(0, 1, 20_000), []")
    assert_same_bits_once_there_is_code(f"%%uop --quiet\n{cell}", setup, monkeypatch, between=anew)


def test_a_loop_of_two_passes_counts_the_first_pass_of_the_loop_inside_it_each_time(monkeypatch):
    cell = "%%uop --quiet\nfor x in cases:\n    for _ in range(40):\n"
    cell += "        y = x * 0.5 + 0.1; x = y - y.mean() + x * 0.1"
    assert_same_bits_once_there_is_code(cell, "cases = [rng.random(300_000), rng.random(600_000)]", monkeypatch)


def assert_same_bits_once_there_is_code(cell, setup, monkeypatch, between=None):
    """Python stands in for that code, as it has the same bits."""
    monkeypatch.setattr(histories.History, "is_worth_compiling", lambda *_: False)
    monkeypatch.setattr(takeover.Takeover, "new_loops_around", lambda _: [SimpleNamespace(is_awaited=False)])
    for module in (recorded, repeats):  # so that arrays of a modest size get kernels
        monkeypatch.setattr(module, "LIGHT_PASS_WITH_WAITS", recorded.LIGHT_PASS)
    first = run(cell, setup).names["x"]
    assert nbtensor.last_run().kernels
    monkeypatch.setattr(histories.History, "has_code", True)
    if between:
        run_next(between)
    np.testing.assert_array_equal((run_next(cell) if between else run(cell, setup)).names["x"], first)


@pytest.mark.parametrize("last", ["pass", "return 1"])
def test_the_loops_that_a_constructor_reaches_are_compiled(last):
    cell = f"""
class Squares:
    def __init__(self, n, *, first=0):
        self.total = first
        self.add(n)
        self(n)
        {last}
    def add(self, n):
        for i in range(n): self.total += i
    def __call__(self, n):
        for i in range(n): self.total += i * i
total = Squares(50, first=2).total
"""
    assert len(assert_exact(cell).loops) == 2


def test_a_constructor_with_a_loop_warns_at_the_line_that_calls_it():
    cell = "class Old:\n    def __init__(self):\n        warnings.warn('old', stacklevel=2)\n"
    assert_exact(cell + "        for i in range(9): self.i = i\nlast = Old().i", ["import warnings"])


def test_a_call_through_python_whose_lengths_are_numbers_needs_no_second_compiling():
    cell = "for n in range(2, 30):\n    y, x = np.ogrid[0:1:n * 1j, 0:1:5j]\n    total = (np.tri(n) @ (x + y)).sum()"
    (loop,) = assert_exact(cell).loops
    assert (loop.passes > 20, loop.exits) == (True, {})


def test_dicts_with_different_keys_may_share_a_list():
    setup = "cases = [dict(a=1.5), dict(a=2, b=0.5), dict(c=1, a=0.5), {}, {1: 2.0}] * 4"
    cell = "for case in cases:\n    if 'a' in case:\n        case['total'] = case['a'] * 2 + len(case)"
    assert assert_exact(cell, [setup] * 2).loops[0].passes > 15
    cell = "total = 0\nfor case in cases[:3] * 5:\n    total += case['a']"
    assert assert_exact(cell, [setup] * 2).loops[0].passes > 10


def test_an_array_that_keeps_gaining_axes_is_given_up_soon(monkeypatch):
    rounds, write = [], functions.write_module
    monkeypatch.setattr(functions, "write_module", lambda *args: rounds.append(args[1]) or write(*args))
    assert not assert_exact("for i in range(12):\n    a = a + a[None]", ["a = np.ones(2)"]).loops
    assert 0 < len(rounds) < 30
