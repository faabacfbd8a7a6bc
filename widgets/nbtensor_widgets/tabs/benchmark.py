"""The plots, as SVG that takes its colours and its font from the notebook's theme."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from nbtensor.runs.figures import Benchmark, Point, Roofline
from nbtensor.runs.run import Run
from nbtensor.runs.verdict import duration, ratio

HUES = 6

# Each colour is a stand-in, to be replaced by the CSS variable of that name.
_VARIABLES = ("text", "soft", "rule", "accent", *(f"k{number}" for number in range(HUES)))
_COLOURS = {name: f"#0102{number:02x}" for number, name in enumerate(_VARIABLES)}
_TEXT, _SOFT, _RULE, _ACCENT = list(_COLOURS.values())[:4]
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "legend.frameon": False,
    "text.color": _TEXT,
    "grid.color": _RULE,
    "axes.grid": True,
    "axes.axisbelow": True,
    **{f"{part}.labelcolor": _SOFT for part in ("axes", "xtick", "ytick")},
    **{f"{axis}tick.major.size": 0 for axis in "xy"},
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}
_IN_PARTS = "The compiled work was timed on both sides. Python and libraries ran once, and count for both."
_ESTIMATED = "This is an estimate: some of the work was timed only once, or only on one side."
_DURATIONS = FuncFormatter(lambda seconds, _: duration(seconds) if seconds else "0")


class Plot(NamedTuple):
    title: str
    caption: str
    svg: Markup
    is_wide: bool = False


def plots(run: Run) -> list[Plot]:
    found = []
    if benchmark := run.benchmark:
        method = _ESTIMATED if benchmark.doubt else _IN_PARTS
        caption = f"{method} Compiling, {duration(benchmark.compile_seconds)}, counts for neither side."
        found.append(Plot("The whole cell", caption, _drawn(_cells, benchmark, (4.5, 1.4)), is_wide=True))
        caption = (
            f"Bars end at the median, whiskers span the quartiles, and each dot is one run. {benchmark.caveat or ''}"
        )
        found.append(Plot("The compiled work", caption, _drawn(_times, benchmark, (4.5, 1.15)), is_wide=True))
    if run.sweep:
        caption = "The same graph on other sizes. Bands span the quartiles."
        found.append(Plot("Sweep over sizes", caption, _drawn(_sweep, run.sweep, (4.5, 2.7))))
    if run.roofline:
        caption = "Measured on this device. Under the slope, memory is the limit; under the flat, arithmetic."
        found.append(Plot("Roofline", caption, _drawn(_roofline, (run, run.roofline), (4.5, 2.7))))
    return found


def _drawn(draw: Callable[[Axes, Any], None], data: object, inches: tuple[float, float]) -> Markup:
    with matplotlib.style.context(["default", _STYLE]), io.StringIO() as file:
        figure = Figure(inches, layout="constrained")
        draw(figure.add_subplot(), data)
        figure.savefig(file, format="svg", transparent=True)
        svg = file.getvalue()
    svg = re.sub(r"<(metadata|style).*?</\1>| xmlns(:\w+)?=\"[^\"]*\"", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    for name, colour in _COLOURS.items():
        svg = svg.replace(f": {colour}", f": var(--{name})")
    return Markup(re.sub(r"font-family: [^;\"]*;?", "", svg))


def _cells(axes: Axes, benchmark: Benchmark) -> None:
    parts = [
        ("compiled", _ACCENT, [benchmark.numpy.median, benchmark.ours.median]),
        ("not compiled", _SOFT, [benchmark.uncompiled_seconds] * 2),
        ("recording and view", _COLOURS["k5"], [0, benchmark.overhead_seconds]),
    ]
    ends = np.zeros(2)
    for label, colour, seconds in parts:
        axes.barh([0, 1], seconds, left=ends, height=0.62, color=colour, alpha=0.6, linewidth=0, label=label)
        ends = ends + seconds
    for y, remark in enumerate(("", f" ({ratio(benchmark.cell_speedup)})")):
        axes.annotate(duration(ends[y]) + remark, (ends[y], y), (8, 0), textcoords="offset points", va="center")
    _as_bars(axes, ["plain", benchmark.device], ends.max() * (1.3 if benchmark.cell_speedup > 1.6 else 1.6))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderpad=0, handlelength=1, columnspacing=1)


def _times(axes: Axes, benchmark: Benchmark) -> None:
    rows = [(benchmark.numpy, _SOFT, ""), (benchmark.ours, _ACCENT, f" ({ratio(benchmark.speedup)})")]
    reach = max(timing.high for timing, _, _ in rows) * 1.12
    for y, (timing, colour, remark) in enumerate(rows):
        samples = np.array([seconds for seconds in timing.samples[:60] if seconds <= timing.high + reach / 10])
        axes.barh(y, timing.median, height=0.62, color=colour, alpha=0.35, linewidth=0)
        axes.plot([timing.low, timing.high], [y, y], "|-", color=colour, markersize=9)
        axes.plot(samples, y + np.linspace(-0.24, 0.24, len(samples)), ".", color=colour, markersize=3, alpha=0.7)
        end = samples.max(initial=timing.high)
        axes.annotate(duration(timing.median) + remark, (end, y), (8, 0), textcoords="offset points", va="center")
    _as_bars(axes, ["NumPy", benchmark.device], reach * (1.2 if benchmark.speedup > 1.6 else 1.5))


def _as_bars(axes: Axes, names: list[str], reach: float) -> None:
    axes.set(xlim=(0, reach), ylim=(1.5, -0.5))
    axes.set_yticks([0, 1], names, color=_TEXT)
    axes.xaxis.set(major_formatter=_DURATIONS, major_locator=MaxNLocator(4))
    axes.grid(visible=False, axis="y")


def _sweep(axes: Axes, points: Sequence[Point]) -> None:
    sizes = [point.elements for point in points]
    ours, numpy = [point.ours for point in points], [point.numpy for point in points]
    for label, timings, colour in (("NumPy", numpy, _SOFT), ("nbtensor", ours, _ACCENT)):
        axes.plot(sizes, [timing.median for timing in timings], "o-", color=colour, label=label, markersize=3.5)
        lows, highs = [timing.low for timing in timings], [timing.high for timing in timings]
        axes.fill_between(sizes, lows, highs, color=colour, alpha=0.2, linewidth=0)
    _logarithmic(axes, "elements", EngFormatter(sep=""), _DURATIONS)
    axes.legend(loc="lower right")


def _roofline(axes: Axes, data: tuple[Run, Roofline]) -> None:
    run, roof = data
    loads = [load for load in roof.kernels if load.flops and load.bytes and load.seconds][:12]
    kinds = {str(load.dtype) for load in loads} & roof.flops_per_second.keys() or roof.flops_per_second.keys()
    peaks = {kind: roof.flops_per_second[kind] for kind in sorted(kinds)}
    marks = [*(load.intensity for load in loads), *(peak / roof.bytes_per_second for peak in peaks.values())]
    left, right = min(marks) / 6, max(marks) * 10
    for kind, peak in peaks.items():
        roof_line = [left, peak / roof.bytes_per_second, right], [left * roof.bytes_per_second, peak, peak]
        axes.plot(*roof_line, color=_SOFT)
        text = f"{kind}, {peak / 1e9:,.0f} GFLOP/s"
        axes.annotate(text, (right, peak), (0, 3), textcoords="offset points", ha="right", color=_SOFT)
    bandwidth, foot = f"{roof.bytes_per_second / 1e9:.3g} GB/s", (left, left * roof.bytes_per_second)
    axes.annotate(bandwidth, foot, (12, -3), textcoords="offset points", color=_SOFT)
    numbers = {kernel.name: number for number, kernel in enumerate(run.kernels)}
    for load in loads:
        colour = _COLOURS[f"k{numbers.get(load.name, 0) % HUES}"]
        axes.plot(load.intensity, load.flops_per_second, "o", color=colour, label=load.name, markersize=7)
    _logarithmic(axes, "operations per byte", FuncFormatter(lambda x, _: f"{x:g}"), EngFormatter("FLOP/s"))
    axes.margins(y=0.14)
    if loads:
        axes.legend(loc="lower right", handletextpad=0, ncols=1 + len(loads) // 7)


def _logarithmic(axes: Axes, label: str, across: Any, up: Any) -> None:
    axes.set(xscale="log", yscale="log", xlabel=label)
    for axis, formatter in ((axes.xaxis, across), (axes.yaxis, up)):
        low, high = axis.get_view_interval()
        locator = LogLocator(subs=(1,) if high > 60 * low else (1, 2, 5))
        axis.set(major_locator=locator, major_formatter=formatter, minor_locator=NullLocator())
