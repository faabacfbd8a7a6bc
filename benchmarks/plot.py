"""The figures as one picture: how many times faster than NumPy each contender ran each workload."""

from matplotlib.figure import Figure

from benchmarks.report import speedup

STYLES = {
    "cpu": ("nbtensor, cpu", "o", "#d1491b"),
    "opencl": ("nbtensor, OpenCL", "D", "#e8a27c"),
    "jax": ("JAX", "s", "#2a6fb0"),
    "numba": ("numba", "^", "#3c9a5f"),
    "numba-parallel": ("numba, parallel", "<", "#1f6b3c"),
    "torch": ("torch.compile", "v", "#7a5aa6"),
}


def plot(figures, path):
    figure = Figure(figsize=(8, 1.2 + 0.3 * len(figures)), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, (label, marker, colour) in STYLES.items():
        ratios = {line: speedup(row, name, ["numpy"]) for line, row in enumerate(figures.values())}
        if known := {line: ratio for line, ratio in ratios.items() if ratio}:
            size = 60 if name == "cpu" else 26
            axes.scatter([*known.values()], [*known], size, colour, marker=marker, label=label, zorder=3)
    axes.axvline(1, color="#444", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(figures)), figures)
    axes.invert_yaxis()
    axes.set_xlabel("times faster than NumPy")
    axes.grid(color="#e4e4e4")
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path)
