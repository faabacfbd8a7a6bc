"""Time cells that compiling cannot help, with and without `%%uop`. The limit is 1.3 times as long plus 10 ms."""

import argparse
import os
import random
import signal
import sys
import threading
import time
from textwrap import dedent

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

FACTOR, ALLOWANCE = 1.3, 0.010

PRELUDE = """
import math
from collections import Counter
from dataclasses import dataclass
import numpy as np
rng = np.random.default_rng(0)
x, y = rng.random(1_000_000), rng.random(1_000_000)
short, grid = rng.random(20_000), rng.random((150, 150))
matrix = rng.random((400, 400)) + 400 * np.eye(400)
words = [f"w{number}" for number in rng.integers(0, 5000, 200_000)]

def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

def merge_sort(items):
    if len(items) < 2:
        return items
    left, right = merge_sort(items[: len(items) // 2]), merge_sort(items[len(items) // 2 :])
    return sorted(left + right)

def fft(v):
    if len(v) == 1:
        return v
    even, odd = fft(v[::2]), fft(v[1::2])
    odd = odd * np.exp(-2j * np.pi * np.arange(len(odd)) / len(v))
    return np.concatenate([even + odd, even - odd])

def lorenz(s):
    return np.array([10 * (s[1] - s[0]), s[0] * (28 - s[2]) - s[1], s[0] * s[1] - 8 / 3 * s[2]])

@dataclass
class Ball:
    height: float
    speed: float = 0.0
    def fall(self, dt):
        self.speed -= 9.8 * dt
        self.height += self.speed * dt
"""

CELLS = {
    "python loop": """
        total = 0
        for i in range(500_000):
            total += i * i % 7
    """,
    "nested loops": """
        count = 0
        for a in range(12):
            for b in range(12):
                for c in range(12):
                    for d in range(12):
                        for e in range(12):
                            count += a + b == c + d + e
    """,
    "while loop": """
        n, steps = 0, 0.0
        while n < 300_000:
            n += 1
            steps += math.sqrt(n)
    """,
    "comprehensions": "table = {i: [j * j for j in range(i % 50) if j % 2] for i in range(20_000)}",
    "objects": """
        balls = [Ball(float(i)) for i in range(200)]
        for step in range(500):
            for ball in balls:
                ball.fall(0.01)
    """,
    "element by element": """
        out = np.zeros(len(short))
        for repeat in range(4):
            for i in range(1, len(short)):
                out[i] = 0.9 * out[i - 1] + short[i]
    """,
    "element by element, 2-d": """
        smooth = grid.copy()
        for i in range(1, 149):
            for j in range(1, 149):
                smooth[i, j] = (smooth[i - 1, j] + smooth[i + 1, j] + smooth[i, j - 1] + smooth[i, j + 1]) / 4
    """,
    "small arrays, long loop": """
        v = np.ones(8)
        for step in range(20_000):
            v = np.tanh(0.9 * v + 0.1)
    """,
    "middling arrays, long loop": """
        v = short
        for step in range(2000):
            v = 0.5 * v + 0.25
    """,
    "small helper, long loop": """
        state = np.array([1.0, 1.0, 1.0])
        for step in range(5000):
            state = state + 0.001 * lorenz(state + 0.0005 * lorenz(state))
    """,
    "row by row": "norms = [np.sqrt((row * row).sum()) for row in x.reshape(-1, 100)]",
    "growing slices": "means = [x[: 2000 * (i + 1)].mean() for i in range(300)]",
    "shrinking blocks": """
        lu = matrix.copy()
        for k in range(len(lu) - 1):
            lu[k + 1 :, k] /= lu[k, k]
            lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    """,
    "growing array": """
        path = np.zeros(1)
        for step in range(3000):
            path = np.concatenate([path, path[-1:] + 1])
    """,
    "recursion": "answer = fibonacci(26)",
    "recursion on lists": "ordered = merge_sort(short.tolist())",
    "recursion on arrays": "spectrum = fft(short[:4096])",
    "strings": """
        counts = Counter(word.upper() for word in words)
        text = ""
        for word, count in counts.most_common():
            text += f"{word:>8} {count}\\n"
        pieces = sorted(text.split(), key=lambda piece: piece[::-1])
    """,
    "sorting": """
        order = np.argsort(x)
        middle = np.sort(y)[len(y) // 2], np.median(x), np.unique(order % 1000).size
    """,
    "solvers": """
        for shift in range(5):
            solution = np.linalg.solve(matrix + shift, matrix[0])
            residual = np.abs(matrix @ solution - matrix[0]).max()
    """,
    "conjugate gradients": """
        normal, guess = matrix + matrix.T, np.zeros(400)
        for restart in range(40):
            direction = residual = matrix[0] - normal @ guess
            for step in range(10):
                image, before = normal @ direction, residual @ residual + 1e-300
                length = before / (direction @ image + 1e-300)
                guess, residual = guess + length * direction, residual - length * image
                direction = residual + residual @ residual / before * direction
    """,
    "power iteration": """
        v, big = np.ones(1000), x.reshape(1000, 1000)
        for step in range(200):
            v = big @ v
            v /= np.linalg.norm(v)
    """,
    "random draws": """
        hits = 0
        for batch in range(50):
            hits += np.count_nonzero(rng.random(200_000) < 0.5)
    """,
    "masks": """
        for level in np.linspace(0.1, 0.9, 9):
            kept = x[x > level]
            average = kept.mean()
    """,
    "one addition": "z = x + y",
    "one small addition": "z = short + 1",
    "one addition, repeated": """
        z = x.copy()
        for step in range(100):
            z += y
    """,
    "convergence test": """
        for start in range(5):
            root = np.ones(len(x))
            while np.abs(root * root - x).max() > 1e-9:
                root = 0.5 * (root + x / root)
    """,
    "small convergence test": """
        u, change = grid[:30, :30].copy(), 1.0
        while change > 1e-7:
            new = u.copy()
            new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
            change, u = np.abs(new - u).max(), new
    """,
}

ENDLESS = {
    "one long kernel": "z = np.sin(x[:, None] * y).sum(axis=1)",
    "one long sum": "z = np.sin(x[:, None] * y).sum()",
    "a compiled loop": "z = x\nwhile True:\n    z = 3.2 * z * (1 - z)",
}


def quiet_shell():
    shell = InteractiveShell.instance(config=Config(HistoryManager=Config(enabled=False)))
    shell.run_line_magic("load_ext", "nbtensor")
    return shell


def best_times(shell, cell, repeats, clock=time.perf_counter):
    """The best time of the plain cell and of the same under `%%uop`, run by turns after one run of each."""
    times = {cell: [], f"%%uop --quiet\n{cell}": []}
    for _ in range(repeats + 1):
        for text, seconds in times.items():
            start = clock()
            shell.run_cell(text).raise_error()
            seconds.append(clock() - start)
    return [min(seconds[1:]) for seconds in times.values()]


def seconds_to_interrupt(shell, cell):
    """From the signal, which comes once the kernel is under way, until the cell returns."""
    timer = threading.Timer(2.0, os.kill, (os.getpid(), signal.SIGINT))
    start = time.perf_counter()
    timer.start()
    assert isinstance(shell.run_cell(f"%%uop --quiet\n{cell}").error_in_exec, KeyboardInterrupt)
    return time.perf_counter() - start - timer.interval


def first_run_of_a_long_cell(shell, statements):
    """The statements come in random order, so that hardly a kernel repeats."""
    choices = ["a = a * 0.9 + b", "a = np.sqrt(abs(a))", "b = b - a * 0.001", "a = np.maximum(a, b)"]
    cell = "\n".join(["%%uop --quiet", "a = b = short", *random.Random().choices(choices, k=statements)])
    start = time.perf_counter()
    shell.run_cell(cell).raise_error()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.no_harm", description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cells whose names hold one of these")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--cpu-time", action="store_true", help="count this thread's CPU time, for a busy machine")
    options = parser.parse_args()
    shell, harmed = quiet_shell(), False
    shell.run_cell(PRELUDE).raise_error()
    print("| Cell | Plain, ms | `%%uop`, ms | Ratio | Within the limit |\n|---|--:|--:|--:|---|")
    for name, cell in CELLS.items():
        if not options.words or any(word in name for word in options.words):
            clock = time.thread_time if options.cpu_time else time.perf_counter
            plain, ours = best_times(shell, dedent(cell).strip(), options.repeats, clock)
            verdict = "yes" if ours <= FACTOR * plain + ALLOWANCE else "NO"
            harmed |= verdict == "NO"
            print(f"| {name} | {plain * 1e3:.1f} | {ours * 1e3:.1f} | {ours / plain:.2f} | {verdict} |")
    if not options.words:
        shell.showtraceback = lambda *_, **__: None
        print()
        for name, cell in ENDLESS.items():
            print(f"An interrupt in {name} returns after {seconds_to_interrupt(shell, cell):.2f} s.")
        for statements in (1250, 2500, 5000):
            print(f"A new cell of {statements:,} statements takes {first_run_of_a_long_cell(shell, statements):.1f} s.")
    sys.exit(harmed)


if __name__ == "__main__":
    main()
