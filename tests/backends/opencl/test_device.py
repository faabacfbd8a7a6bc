from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

import nbtensor
from nbtensor import backends
from nbtensor.backends.opencl import device as opencl
from nbtensor.backends.opencl import executable
from nbtensor.codegen.program import Options
from nbtensor.codegen.render.opencl import render
from tests.backends.opencl import shapes
from tests.backends.opencl.devices import GPU, limited, run_on
from tests.graphs import RandomGraph


def divided(x, y):
    x /= y
    return x.sum()


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_give_numpys_answers(seed):
    RandomGraph(seed).check("opencl")


def test_a_cpu_driver_gets_vectors_and_groups_of_one():
    (binary,) = shapes.stencil(301, 1003).check("opencl").binaries
    assert "vload" in binary.source.text
    assert [(phase.tasks > 1, phase.group_size) for phase in binary.program.phases] == [(True, 1)]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8", "c16"])
def test_a_number_of_each_type_reaches_the_kernel_bit_for_bit(dtype):
    def chosen(mask, x, number):
        return np.where(mask, x, number)

    mask, x = np.arange(40) % 3 == 0, np.zeros(40, dtype)
    for number in np.array([1, 0]).astype(dtype), np.frombuffer(b"\1\xc2" * 16, dtype)[:1]:
        got = nbtensor.jit(chosen, device="opencl", strict=True)(mask, x, number[0])
        assert got.tobytes() == chosen(mask, x, number[0]).tobytes()


@pytest.mark.parametrize("graph", [shapes.elementwise(70_001), shapes.centred_rows(300, 257)], ids=["map", "trees"])
def test_a_long_launch_goes_in_slices_with_the_same_values(graph, monkeypatch):
    device, enqueue, offsets = limited(cores=1), cl.enqueue_nd_range_kernel, []
    monkeypatch.setattr(executable, "MOST_CYCLES_IN_ONE_GO", 1)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", lambda *given: offsets.append(given[-1]) or enqueue(*given))
    monkeypatch.setattr(backends, "find", lambda _: device)
    graph.check(GPU)
    assert any(offsets)


# Choosing


def test_names_work_in_any_letter_case_and_every_listed_device_runs():
    first, *others = nbtensor.devices()
    assert first.name == "cpu"
    assert backends.find("OpenCL") in others
    for device in others:
        assert backends.find(f" {device.name.upper()}") is device
        shapes.elementwise(3).check(device.name)


@pytest.mark.parametrize(
    ("name", "message"),
    [("opencl:99", "The devices are: cpu, opencl:"), ("opnecl", "Did you mean 'opencl'"), ("cpu,", "no device ''")],
)
def test_an_unknown_device_is_refused_with_advice(name, message):
    with pytest.raises(backends.DeviceError, match=message):
        backends.find(name)


def test_gpu_is_a_gpu_or_says_how_to_get_one():
    if any(device.properties.kind == "GPU" for device in nbtensor.devices()):
        assert backends.find("GPU") is backends.find("opencl")
    else:
        with pytest.raises(backends.DeviceError, match=r"no OpenCL driver offers a GPU.*driver"):
            backends.find("GPU")


def test_a_device_whose_driver_builds_nothing_is_not_usable(monkeypatch):
    device = limited()
    monkeypatch.setattr(opencl, "_SMALLEST_KERNEL", "#error this processor is unknown")
    assert "this processor is unknown" in device.defect


@pytest.mark.parametrize("devices", [[], ["llvmpipe"]])
def test_the_advice_names_rusticls_switch_if_it_lists_no_device(devices, monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", lambda: [SimpleNamespace(name="rusticl", get_devices=lambda: devices)])
    assert ("RUSTICL_ENABLE" in backends.choosing.driver_advice()) == (not devices)


def test_the_cpu_starts_no_driver_and_a_missing_one_is_explained(python, tmp_path):
    code = """
        import os, sys, numpy as np, nbtensor
        def work(x):
            return x * 2 + 1
        nbtensor.jit(work, strict=True)(np.ones(4))
        assert "__kernel" in nbtensor.last_run().kernels[0].render("opencl")
        assert "pyopencl" not in sys.modules
        import pyopencl
        os.environ["PYOPENCL_HOME"] = os.environ["OCL_ICD_VENDORS"]  # or it finds the driver that pip installed
        print([device.name for device in nbtensor.devices()])
        try:
            nbtensor.jit(work, device="opencl", strict=True)(np.ones(4))
        except ValueError as error:
            print(error)
    """
    listed, message = python(code, OCL_ICD_VENDORS=str(tmp_path)).splitlines()
    assert listed == "['cpu']"
    assert message.startswith("no OpenCL driver offers a device")
    assert "pocl" in message


# What a device cannot do


@pytest.mark.parametrize(
    ("limits", "dtype", "reason"),
    [
        ({"has_float64": False}, np.float64, "has no float64"),
        ({"rounds_division": False}, np.float32, "does not round float32 division"),
        ({"keeps_subnormals": False}, np.float32, "rounds tiny float32 values to zero"),
        ({"buffer_bytes": 100}, np.float64, "holds at most 100 Bytes in one array (160 Bytes are needed)"),
        ({"memory_bytes": 200}, np.float64, "has only 200 Bytes of memory"),
    ],
)
def test_work_that_a_device_cannot_do_runs_on_the_cpu_and_the_run_says_so(limits, dtype, reason):
    x, y = np.arange(20, dtype=dtype), np.full(20, 4, dtype)
    result, run = run_on(limited(**limits), divided, x, y)
    np.testing.assert_array_equal(x, np.arange(20) / 4)
    assert result == 47.5
    assert f"opencl:0 {reason}" in str(run)
    assert "so this work ran on cpu" in str(run)
    assert not run.fallbacks


def test_a_device_without_float64_does_float32_and_integer_work_itself():
    def work(x, n):
        return np.sin(x) ** x + np.log(x) * np.tanh(x), n // (n - 3)

    x, n = np.linspace(0.1, 3, 30, dtype=np.float32), np.arange(4, 34, dtype=np.int32)
    results, run = run_on(limited(has_float64=False), work, x, n)
    for got, wanted in zip(results, work(x, n), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)
    assert all("__kernel" in kernel.source and "double" not in kernel.source for kernel in run.kernels)


def test_running_out_of_memory_part_way_loses_nothing(monkeypatch):
    connection, sizes = limited()._connection, iter([160])
    allocate = connection.allocate
    monkeypatch.setattr(connection, "allocate", lambda _: allocate(next(sizes, 1 << 60)))
    x = np.arange(20.0)
    result, run = run_on(limited(), divided, x, np.full(20, 4.0))
    np.testing.assert_array_equal(x, np.arange(20) / 4)
    assert result == 47.5
    assert "ran out of memory" in str(run)


def test_a_kernel_that_fails_only_when_it_is_asked_for_runs_on_the_cpu(monkeypatch):
    make = cl.Kernel
    monkeypatch.setattr(cl, "Kernel", lambda program, name: make(program, "absent"))
    result, run = run_on(limited(), divided, np.arange(20.0), np.full(20, 4.0))
    assert result == 47.5
    assert "opencl:0 cannot build a kernel (clCreateKernel failed" in str(run)
    assert not run.fallbacks


# Times


@pytest.mark.parametrize("rate", [1, 1 / 41.7, 0])
def test_a_drivers_times_are_shown_only_if_its_clock_keeps_up_with_the_hosts(rate, monkeypatch):
    device, profile = limited(), cl.Event.profile.fget

    def scaled(event):
        return SimpleNamespace(start=int(profile(event).start * rate), end=int(profile(event).end * rate))

    graph = shapes.whole_sum(8209)
    prepared, _ = device.prepare(graph.sink, Options())
    monkeypatch.setattr(cl.Event, "profile", property(scaled))
    monkeypatch.setitem(vars(device._connection), "keeps_time", None)
    del device._connection.keeps_time
    up, kernel, down = prepared.run(graph.arrays, [])
    assert device._connection.keeps_time == (rate == 1)
    assert up.start < kernel.start < kernel.start + kernel.seconds <= down.start


# Other processes


def test_built_programs_are_found_again_by_another_process_and_a_fork_uses_the_cpu(python):
    code = """
        import os, numpy as np, nbtensor
        @nbtensor.jit(device="opencl", strict=True)
        def work(x):
            return x * x - 7
        assert work(np.arange(3.0)).tolist() == [-7, -6, -3]
        print(nbtensor.last_run().compiles, flush=True)
        if (child := os.fork()) == 0:
            os._exit(work(np.arange(3.0)).tolist() != [-7, -6, -3] or "forked" not in str(nbtensor.last_run()))
        assert os.waitpid(child, 0)[1] == 0
    """
    assert [python(code), python(code)] == ["1\n", "0\n"]


def test_a_binary_is_kept_for_a_driver_with_no_cache_and_rebuilt_if_the_driver_rejects_it(monkeypatch):
    monkeypatch.setattr(opencl, "has_src_build_cache", lambda _: False)
    graph = shapes.elementwise(11)

    def compiles():
        prepared, count = limited().prepare(graph.sink, Options())
        prepared.run([x := graph.arrays[0].copy(), graph.arrays[1]], [])
        np.testing.assert_array_equal(x, 3 * graph.arrays[0] + graph.arrays[1])
        return count

    assert [compiles(), compiles()] == [1, 0]
    monkeypatch.setattr(opencl.disk, "load", lambda key: b"from an older driver")
    monkeypatch.setattr("nbtensor.backends.tuned.recall", lambda *_: None)
    assert compiles() == 1


# The source


def test_the_source_has_the_users_names_and_a_renamed_cell_is_not_built_again():
    def first(prices, θ):
        spread = prices - θ
        return spread * spread

    def second(a, b):
        c = a - b
        return c * c

    nbtensor.jit(first, device=GPU)(np.ones(300), np.ones(300))
    source = nbtensor.last_run().kernels[0].source
    assert "    if (at0 < 300) {\n        const double spread = prices[at0] - theta[at0];\n" in source
    nbtensor.jit(second, device=GPU)(np.ones(300), np.ones(300))
    assert nbtensor.last_run().compiles == 0


def test_any_names_make_source_that_builds():
    (binary,) = shapes.whole_sum(8209).check(GPU).binaries
    wishes = ["kernel", "float4", "item", "M_PI", "x */ y", "数据", "1st", "barrier", "scratch0", "min", "step", ""]
    texts = [
        render(binary.program, {0: wish, 1: wish}).text.replace("phase", f"p{n}_") for n, wish in enumerate(wishes)
    ]
    built = cl.Program(backends.find(GPU)._connection.context, "".join(texts)).build()
    assert built.num_kernels == 2 * len(wishes)
