"""A real cluster of worker processes on this machine."""

import os
import time
from unittest import mock

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import nbtensor
from nbtensor.backends.cpu.limits import thread_limit
from tests.notebook import assert_close, run

DATA = np.random.default_rng(0).random((80, 50))


def blockwise_then_reduced(x):
    return (np.exp(-x) * x + 1).std(axis=0)


def test_workers_agree_with_numpy_even_if_one_is_stopped():
    """One test, because starting the processes is most of its cost."""
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        mock.patch.dict(os.environ),  # where it leaves a limit of one thread
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet) as cluster,
        Client(cluster) as client,
    ):
        blocks = da.from_array(DATA, chunks=(5, 50))
        fused = nbtensor.jit(blockwise_then_reduced, strict=True)
        assert_close(fused(blocks).compute(), blockwise_then_reduced(DATA))
        assert set(client.run(thread_limit).values()) == {1}

        # The workers have never seen the text of these cells, and `strict` fails if they cannot find it.
        setup = "def helper(v):\n    return v * v + 1"
        function = run("import nbtensor\n@nbtensor.jit(strict=True)\ndef f(v):\n    return helper(v) / 2", setup).names[
            "f"
        ]
        compiles = [client.submit(lambda v: [function(v), nbtensor.last_run().compiles], DATA + n) for n in range(6)]
        results, counts = zip(*client.gather(compiles), strict=True)
        assert_close(results[5], ((DATA + 5) ** 2 + 1) / 2)
        assert 1 <= sum(counts) <= 2

        slow = blocks.map_blocks(lambda block: time.sleep(0.1) or block, meta=DATA[:0])
        started = slow.persist()
        result = client.compute(fused(started))
        wait(client.futures_of(started), return_when="FIRST_COMPLETED")
        cluster.sync(next(iter(cluster.workers.values())).close)
        assert_close(result.result(timeout=120), blockwise_then_reduced(DATA))
        assert len(client.nthreads()) == 1
