"""Each case in the `.cells` files does the same with and without `%%uop`.

A case is a line `# %% name`, set-up code, a line `# --` and the cell. Marks may follow the name. With `compiled`, it
must also run under `--strict` and launch a kernel. With `rounds=a,b`, those variables may differ in their last bits.
Only a case whose name ends in `raises` may end in an exception.

An OpenCL kernel takes most of a second to build, so only some cases run there unless `NBTENSOR_ALL_CELLS` is set.
"""

import os
import zlib
from pathlib import Path

import pytest

import nbtensor
from tests.notebook import assert_same_as_plain

OPENCL_SHARE = 23


def cases():
    for path in sorted(Path(__file__).parent.glob("*.cells")):
        for text in f"\n{path.read_text()}".split("\n# %% ")[1:]:
            title, _, body = text.partition("\n")
            setup, _, cell = f"\n{body}".partition("\n# --\n")
            name, *marks = title.split()
            is_drawn = "NBTENSOR_ALL_CELLS" in os.environ or zlib.crc32(name.encode()) % OPENCL_SHARE == 0
            for on in ("cpu", "opencl")[: 1 + is_drawn]:
                yield pytest.param(on, name, setup, cell, marks, id=f"{on}-{path.stem}/{name}")


@pytest.mark.parametrize(("on", "name", "setup", "cell", "marks"), list(cases()))
def test_cell_does_what_it_does_without_the_magic(on, name, setup, cell, marks):
    rounds = [each for mark in marks if mark.startswith("rounds=") for each in mark.removeprefix("rounds=").split(",")]
    outcome = assert_same_as_plain(cell, setup, f"--device {on}", rounds)
    assert (outcome.error is not None) == name.endswith("raises")
    assert not [fallback for fallback in nbtensor.last_run().fallbacks if "failed to compile" in fallback.reason]
    if "compiled" in marks:
        assert_same_as_plain(cell, setup, f"--device {on} --strict", rounds)
        assert nbtensor.last_run().kernels
