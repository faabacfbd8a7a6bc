"""How fast this machine moves memory, with NumPy's simplest loops on every core."""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

ELEMENTS = 16_000_000  # in each array, which no cache holds


def bandwidths(threads):
    """Bytes a second. A new array is the slowest to fill, because the system must first clear its pages."""
    a, b, c = (np.array_split(np.ones(ELEMENTS), threads) for _ in range(3))
    with ThreadPoolExecutor(threads) as pool:
        jobs = {
            "reading": lambda: list(pool.map(lambda *parts: [part.max() for part in parts], a, b, c)),
            "adding into an old array": lambda: list(pool.map(np.add, a, b, c)),
            "adding into a new array": lambda: list(pool.map(np.add, a, b)),
        }
        return {name: 3 * 8 * ELEMENTS / min(timeit.repeat(job, number=1, repeat=9)) for name, job in jobs.items()}
