"""What each tutorial says about its output, with a check for each claim.

A claim is some words of the text, and an expression. That is evaluated in the tutorial's kernel at the point where the
words stand, or after the next code cell if they are marked NEXT. Claims about speed are for `benchmarks/`.
"""

NEXT = "next: "

# Comes after a tutorial's first code cell. Its work is then compiled only where it would be for a reader.
PRELUDE = """
import functools as _functools, re as _re, bs4 as _bs4, nbtensor as _nbtensor
from nbtensor_magics import magics as _magics
from nbtensor_widgets import view as _view, detail as _detail
from nbtensor.runs.measuring import timing as _timing
_timing.TURNS = _timing.MOST_SAMPLES_IN_A_TURN = 1
del _magics.FOR_A_PAGE["is_inspected"]
_run = _nbtensor.last_run
_loops = lambda: _run().kernels[0].render("loops")
_ops = lambda: [node.op.name for node in _run().graph.toposort()]
@_functools.cache
def _panels(run, detail):
    return _bs4.BeautifulSoup(_view.whole(run, detail).pieces[-1], "html.parser")
def _panel(title):
    return _panels(_run(), _detail.FULL if title == "Rewrites" else _detail.BRIEF).select_one(f'section[aria-label="{title}"]')
def _shows(title, *words):
    text = " ".join(_panel(title).text.split())
    return all(each in text for each in words)
"""

CLAIMS = {
    "1-first-cell": {
        "All three lines share one": "[kernel.lines for kernel in _run().kernels] == [(2, 3, 4)]",
        "its part of the loop lights up": "all(_panel('Kernels').select(f'.nbt-code .L{n}') for n in (2, 3, 4))",
        "The results are ordinary arrays": "type(km) is np.ndarray and _shows('Source', 'del across', 'del h')",
        "The top line now gives the speed-up": "'than plain NumPy' in str(_run()) or 'as fast as' in str(_run())",
        "any differences are in the last digits": "_run().differences and all(d.agrees for d in _run().differences)",
        "marks the line that ran in NumPy": "[each.line for each in _run().fallbacks] == [3] and _run().kernels",
        "The sort is no fallback": "[each.line for each in _run().routines] == [2]",
    },
    "2-graphs": {
        "Follow the arrows": "_shows('Graph', 'BUFFER', 'RESHAPE', 'REDUCE_AXIS MAX', 'EXPAND', 'FDIV', 'STORE')",
        "the graph has one `RESHAPE` of it": "sum(n.op.name == 'RESHAPE' and n.src[0].op.name == 'BUFFER' for n in graph.toposort()) == 1",
        "has a `PERMUTE` for `.T` and a `FLIP`": "_shows('Graph', 'PERMUTE', 'FLIP')",
        "which lies at `j * 300 + 299 - i`": "_re.search(r'height\\[(?=.*j \\* 300)(?=.*- i|-i)(?=.*299)', _loops())",
        "called `scalar0` in the loops": "'scalar0' in _loops() and 'DEFINE_VAR' in _ops()",
        "each slice is a `STRIDED` window": "_ops().count('STRIDED') == 4 == len(set(_re.findall(r'height\\[.*?\\]', _loops())))",
    },
    "3-fusion": {
        "which are those of five arrays": "_shows('Schedule', 'moves 80.0 MB')",
        "has four plots": "len(_panel('Benchmark').select('figure')) == 4",
        "dot is far to the left": "_run().roofline.kernels[0].intensity < 0.5",
        "it moves seven arrays": "len(_run().kernels) == 1 and _shows('Schedule', 'moves 112.0 MB')",
        "says what `del` would save": "_shows('Source', 'del speed_squared', 'del half_mass')",
        "This takes several kernels": "len(_panel('Graph').select('.nbt-group')) == len(_run().kernels) > 1",
    },
    "4-schedules": {
        "These are the textbook's loops": "_re.findall(r'for (\\w+) in range', _loops()) == ['i', 'j', 'k']",
        "Under the table are the loops of each variant": "len(_panel('Compare').select('[aria-label=Loops]')) == 5",
        "Each variant was checked": "all(d.agrees for each in _run().comparison.outcomes for d in each.differences)",
        "lists every schedule that was tried": "_shows('Compare', _run().tunings[0].candidates[-1].schedule)",
    },
    "5-devices": {
        "gives both times, and checks both results": "[(bool(each.timing), each.differences[0].agrees) for each in _run().comparison.outcomes] == [(True, True)] * 2",
        "Choose *As compiled*": "_shows('Compare', 'As compiled', 'define ', 'kernel')",
        "now has a `local` step": "'local' in _panel('Schedule').select_one('.nbt-steps').text",
        "with `get_local_id`": "_shows('Kernels', 'get_local_id')",
        "a lane of *transfers*": "_shows('Schedule', 'transfers')",
        "has a lane for each device": "len(_panel('Schedule').select('.nbt-lane')) >= 2",
        "`MULTI` joins the two halves": "_shows('Graph', 'COPY', 'MULTI')",
    },
    "6-rewrites": {
        "look for these": "_shows('Rewrites', 'normalise', 'collect_terms', 'expand', 'vectorise')",
        "We want a `SQRT` of an `ADD`": "{'SQRT', 'ADD', 'MUL'} <= set(_ops())",
        "only shows what the rule would do": "'hypot' in str(rewritten.graph)",
        "The last star has a distance": "np.isfinite(distance).all()",
        "choose *planning* to see your rule fire": "_shows('Rewrites', 'planning', 'use_hypot', 'does not overflow')",
        "**Check** objects": "_shows('Check', 'DIFFERS')",
    },
    "7-operators": {
        "in the lanes of a vector": "'lanes(' in _loops() and np.array_equal(readings, lag_in_numpy(truth, true_rate))",
        NEXT
        + "the loss moves as the gradient says": "np.isclose(nbtensor.grad(loss)(rate)[0], (loss(rate + nudge) - loss(rate - nudge)) / 2e-6)",
        "your operators are the `CUSTOM_KERNEL` nodes": "len(_run()._parts) == 1 and _panel('Graph').text.count('CUSTOM_KERNEL') >= 2",
        NEXT + "Now take more steps": "np.abs(rate - true_rate).max() < 0.02",
    },
    "8-floating-point": {
        "`line` is equal to NumPy's": "[d.absolute for d in _run().differences if d.name == 'line'] == [0]",
        "both are close to the truth": "0 < ulps(curve, truth).max() < 4",
        "so the zeros are gone": "cross.any() and not missing.any()",
        "the rules at fault are": "_shows('Rewrites', 'fuse_multiply_subtract', 'nothing_is_nan')",
        "the last digit of each product did matter": "ulps(careful, truth).max() < 2 and ulps(plain, truth).max() > 100",
        NEXT
        + "Find the two `math.fma`": "mlir.count('math.fma') == 2 and 'arith.mulf' in mlir and 'arith.subf' in mlir",
    },
    "9-loops": {
        "one native loop, and no exit": "[loop.exits for loop in _run().loops] == [{}] and infected == as_python",
        "`step` is an `int`": "_shows('Graph', 'step: int', 'new: float')",
        "has no vectors, and says why": "_shows('Schedule', 'has no vectors: a pass needs')",
        "None remains here": "not _shows('Schedule', 'Line 7 checks')",
        "**Check** says that they are equal": "'equal to NumPy' in str(_run())",
        "counts three exits": "_run().loops[0].exits.total() == 3 and _shows('Source', 'Python took over 3 times')",
        NEXT + "Here are the first instructions": "_re.search('mul', assembly) and _re.search('sub', assembly)",
    },
}
