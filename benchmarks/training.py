"""Time one training step of a small network: by `nbtensor.grad`, by `jax.grad`, and by backpropagation written out.

    python -m benchmarks.training [CONTENDER ...]

Each contender runs in a process of its own, and its new weights are checked against NumPy's.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise

import numpy as np

NETWORKS = {  # the size of a batch, and the widths of the layers
    "tiny": (64, (16, 32, 32, 4)),
    "small": (256, (784, 128, 10)),
    "wide": (1024, (784, 512, 512, 10)),
}
CONTENDERS = ("numpy", "cpu", "opencl", "jax")
RATE, SECONDS = 0.1, 1.0


def step_with(xp, grad):
    """The same source serves nbtensor and JAX."""

    def loss(layers, x, targets):
        for weights, bias in layers[:-1]:
            x = xp.tanh(x @ weights + bias)
        logits = x @ layers[-1][0] + layers[-1][1]
        logits = logits - logits.max(axis=1, keepdims=True)
        return (xp.log(xp.exp(logits).sum(axis=1)) - (logits * targets).sum(axis=1)).mean()

    def step(layers, x, targets):
        slopes = grad(loss)(layers, x, targets)
        return [(w - RATE * dw, b - RATE * db) for (w, b), (dw, db) in zip(layers, slopes, strict=True)]

    return step


def step_by_hand(layers, x, targets):
    inputs = [x]
    for weights, bias in layers[:-1]:
        inputs.append(np.tanh(inputs[-1] @ weights + bias))
    logits = inputs[-1] @ layers[-1][0] + layers[-1][1]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    error, updated = (odds / odds.sum(axis=1, keepdims=True) - targets) / len(x), []
    for (weights, bias), given in zip(reversed(layers), reversed(inputs), strict=True):
        updated.insert(0, (weights - RATE * (given.T @ error), bias - RATE * error.sum(axis=0)))
        if given is not x:
            error = error @ weights.T * (1 - given * given)
    return updated


def arguments_for(network):
    (batch, widths), rng = NETWORKS[network], np.random.default_rng(0)
    layers = [(rng.standard_normal((n, m), "f4") / n**0.5, np.zeros(m, "f4")) for n, m in pairwise(widths)]
    targets = np.eye(widths[-1], dtype="f4")[rng.integers(widths[-1], size=batch)]
    return layers, rng.standard_normal((batch, widths[0]), "f4"), targets


def call_for(contender, arguments):
    if contender == "numpy":
        return lambda: step_by_hand(*arguments)
    if contender == "jax":
        import jax

        compiled, placed = jax.jit(step_with(jax.numpy, jax.grad)), jax.device_put(arguments)
        return lambda: jax.block_until_ready(compiled(*placed))
    import nbtensor

    step = nbtensor.jit(step_with(np, nbtensor.grad), device=contender, strict=True)
    return lambda: step(*arguments)


def measure(contender, network):
    """Milliseconds for the first call, and the median of the later ones."""
    call, times = call_for(contender, arguments_for(network)), []
    while len(times) < 6 or sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        layers = call()
        times.append(time.perf_counter() - start)
    for got, expected in zip(layers, step_by_hand(*arguments_for(network)), strict=True):
        for pair in zip(got, expected, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-6)
    return 1000 * times[0], 1000 * statistics.median(times[1:])


def main(contenders):
    from benchmarks.__main__ import CACHES, HANDICAPS, ROOT

    print(f"| Step, ms (first call) | {' | '.join(contenders)} |\n|{'---|' * (len(contenders) + 1)}")
    for network in NETWORKS:
        cells = []
        for contender in contenders:
            code = f"from benchmarks.training import measure; print(list(measure({contender!r}, {network!r})))"
            with tempfile.TemporaryDirectory() as cache:
                environment = {name: value for name, value in os.environ.items() if name not in HANDICAPS}
                environment |= dict.fromkeys(CACHES, cache)
                output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment)
            first, warm = json.loads(output)
            cells.append(f"{warm:.3g} ({first:.0f})")
        print(f"| {network} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or CONTENDERS)
