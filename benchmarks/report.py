"""The figures as Markdown tables. `figures[program][contender]` is what measure.py printed."""

from statistics import geometric_mean, median, quantiles

from benchmarks.contenders import PEERS


def report(figures, bandwidths):
    contenders = list(dict.fromkeys(name for row in figures.values() for name in row))
    ours = [name for name in contenders if name not in ("numpy", *PEERS)]
    measured = ", ".join(f"{rate / 1e9:.0f} {name}" for name, rate in bandwidths.items())
    sections = {
        "Warm milliseconds: the median ± half the interquartile range": _of_each(figures, contenders, warm_text),
        "Times faster": _speedups(figures, ours),
        "Seconds that a first run adds, with an empty cache": _of_each(figures, contenders, _first_text),
    }
    if all("bytes" in figure for row in figures.values() for figure in row.values() if "warm" in figure):
        sections |= {
            "Peak memory over inputs plus results": _of_each(figures, contenders, _peak_text),
            "Ten times the size, as a multiple of the time and of the memory": _growth(figures, contenders),
            f"GB/s of inputs plus results. This machine's bandwidth: {measured}": _of_each(figures, ours, _rate_text),
        }
    return "\n".join(f"{title}\n\n{table(rows)}\n" for title, rows in sections.items() if len(rows[0]) > 1 < len(rows))


def warm_text(figure):
    if "failure" in figure:
        return figure["failure"]
    low, middle, high = quantiles(figure["warm"], n=4, method="inclusive")
    return f"{middle * 1e3:.{2 if middle < 0.01 else 1}f} ±{(high - low) / 2 / middle:.0%}"


def _first_text(figure):
    return f"{max(figure['first'] - median(figure['warm']), 0):.2f}"


def _peak_text(figure):
    return f"{figure['peak_bytes'] / figure['bytes']:.2f}"


def _rate_text(figure):
    return f"{figure['bytes'] / median(figure['warm']) / 1e9:.1f}"


def _of_each(figures, contenders, text):
    def cell(figure):
        return "" if figure is None else figure.get("failure") or text(figure)

    rows = ([workload, *(cell(row.get(name)) for name in contenders)] for workload, row in figures.items())
    return [["", *contenders], *rows]


def _growth(figures, contenders):
    def text(small, large):
        if "warm" not in small or "warm" not in large:
            return ""
        memory = f", {large['peak_bytes'] / small['peak_bytes']:.1f}" if "peak_bytes" in small else ""
        return f"{median(large['warm']) / median(small['warm']):.1f}{memory}"

    pairs = {name: (row, figures[f"{name}_x10"]) for name, row in figures.items() if f"{name}_x10" in figures}
    return [
        ["", *contenders],
        *([name, *(text(a.get(e, {}), b.get(e, {})) for e in contenders)] for name, (a, b) in pairs.items()),
    ]


def _speedups(figures, ours):
    ran = {name for row in figures.values() for name in row}
    pairs = {}
    for name in ours:
        if "numpy" in ran:
            pairs[f"{name} against numpy"] = name, ["numpy"]
        if name.startswith("cpu") and "numba" in ran:
            pairs[f"{name} against numba's best"] = name, ["numba", "numba-parallel"]
        if name.startswith("cpu") and not ran.isdisjoint(PEERS):
            pairs[f"{name} against the best other"] = name, ["numpy", *PEERS]
    columns = [[speedup(row, name, rivals) for row in figures.values()] for name, rivals in pairs.values()]
    texts = [[f"{ratio:.2f}" if ratio else "" for ratio in column] + [_mean_text(column)] for column in columns]
    return [["", *pairs], *map(list, zip([*figures, "geometric mean"], *texts, strict=True))]


def speedup(row, name, rivals):
    """Against the fastest rival that gave the right result."""
    times = {each: median(figure["warm"]) for each, figure in row.items() if "warm" in figure}
    best = min((times[rival] for rival in rivals if rival in times), default=None)
    return best / times[name] if best and name in times else None


def _mean_text(ratios):
    known = [ratio for ratio in ratios if ratio]
    caveat = "" if len(known) == len(ratios) else f" ({len(known)} of {len(ratios)})"
    return f"{geometric_mean(known):.2f}{caveat}" if known else ""


def table(rows):
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    padded = (
        [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in [rows[0], rule, *rows[1:]]
    )
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)
