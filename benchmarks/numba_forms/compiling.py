"""Each form is timed twice. `threaded` functions spread their `prange` loops over the cores only the second time."""

import os

import numba

serial = numba.njit(error_model="numpy")
threaded = numba.njit(error_model="numpy", parallel=bool(os.environ.get("BENCHMARK_NUMBA_PARALLEL")))
