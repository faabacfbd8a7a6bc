"""Runs kernels on the simulator. Its complaints go to stderr, so a heading is printed there before each run."""

import re
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import count

from nbtensor import backends
from nbtensor.backends.opencl import device
from nbtensor.codegen.render.opencl import render
from tests.backends.opencl import shapes
from tests.graphs import RandomGraph

GPU = "opencl:as-gpu"
BARRIER = re.compile(r"barrier\(.*\);")


class SmallRandomGraph(RandomGraph):
    LENGTHS, LARGEST = (1, 2, 3, 5, 8, 17, 33, 70, 257), 3000


def heading(text):
    print(f"\n## {text}", file=sys.stderr, flush=True)


def without_barrier(program, number):
    source, numbers = render(program), count()
    return replace(source, text=BARRIER.sub(lambda found: "" if next(numbers) == number else found[0], source.text))


heading(backends.find(GPU).properties.model)
for make, *sizes in shapes.AWKWARD:
    heading(f"sound: {make.__name__}{sizes}")
    make(*sizes).check(GPU)
for seed in range(25):
    heading(f"sound: random graph {seed}")
    SmallRandomGraph(seed).check(GPU)
heading("sound: a tree in each pass of a loop")
shapes.centred_rows(18, 41).check(GPU, "local j 12; unroll i 2")
heading("sound: vectors at the edges of a buffer")
shapes.stencil(5, 19).check("opencl", "lanes j 8; thread i 2")
shapes.stencil(131, 19).check("opencl", "lanes j 8; thread i 50")

for make, *sizes in [(shapes.whole_sum, 300), (shapes.product, 17, 40, 18)]:
    (binary,) = make(*sizes).check(GPU).binaries
    for number in range(len(BARRIER.findall(binary.source.text))):
        heading(f"broken: {make.__name__} without barrier {number}")
        device.render = lambda program, number=number: without_barrier(program, number)
        backends.find(GPU).remember(binary.program.body, frozenset(), None)  # which empties the caches
        with suppress(AssertionError):
            make(*sizes).check(GPU)
    device.render = render
