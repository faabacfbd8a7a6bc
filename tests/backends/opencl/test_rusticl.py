"""A second real driver: Mesa's, on its `llvmpipe` device, which has no float64 and flushes subnormals."""

import os
import sys
from ctypes.util import find_library

import pytest


@pytest.fixture
def on_rusticl(python, tmp_path, pytestconfig):
    library = find_library("RusticlOpenCL") or pytest.skip("Rusticl is not installed; .ci/run names its package")
    (tmp_path / "rusticl.icd").write_text(library)
    folder, root = str(tmp_path), os.pathsep.join([str(pytestconfig.rootpath), *sys.path])
    return lambda code: python(code, OCL_ICD_VENDORS=folder, RUSTICL_ENABLE="llvmpipe", PYTHONPATH=root)


def test_it_runs_what_it_can_do_exactly_and_hands_the_rest_to_the_cpu(on_rusticl):
    code = """
        from dataclasses import replace
        import nbtensor
        from nbtensor import backends
        from nbtensor.backends.opencl.device import OpenclDevice
        from nbtensor.capture.arrays import sizes
        from tests.backends.opencl import shapes
        from tests.graphs import RandomGraph
        from tests.notebook import assert_same_as_plain

        sizes.SMALL = 0
        (device,) = (each for each in nbtensor.devices() if "llvmpipe" in each.properties.model)
        for seed in (4, 5):
            RandomGraph(seed).check(device.name)

        for dtype, flag in [("f4", "--fastmath"), ("f4", ""), ("f8", "--fastmath")]:
            setup, flags = f"x = rng.random(1000, {dtype!r})", f"{flag} --strict --device {device.name}"
            assert_same_as_plain("y = np.exp(x[1:] - x[:-1]) / 3", setup, flags, rounds=["y"])
            print("ran on cpu" in str(nbtensor.last_run()))

        # Mesa 22 lets a kernel have 32 items in a group, whatever it says of the device.
        limits = replace(device.limits, is_cpu=False, shares_memory=False, group_size=32, keeps_subnormals=True)
        as_gpu = OpenclDevice("gpu", device._device, limits)
        backends.find = lambda name: as_gpu
        for graph in (shapes.column_sums(2053, 33), shapes.centred_rows(17, 257), shapes.product(33, 17, 65)):
            graph.check("gpu")
    """
    assert on_rusticl(code).split() == ["False", "True", "True"]
