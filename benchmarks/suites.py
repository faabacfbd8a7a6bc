"""The sets of workloads. Each maps a name to a function and to what draws its arguments."""

import numpy as np

from benchmarks import more_workloads, workloads


def product(a, b):
    return a @ b


def _operands(left, right, dtype):
    return lambda generator: [generator.standard_normal(shape, dtype) for shape in (left, right)]


_PRODUCT_SHAPES = {
    **{str(n): ((n, n), (n, n)) for n in (256, 512, 1024, 2048)},
    "tall": ((65536, 64), (64, 64)),
    "deep": ((64, 65536), (65536, 64)),
    "vector": ((4096, 4096), (4096,)),
    "batched": ((256, 64, 64), (256, 64, 64)),
}


def _tenfold(name):
    """The workload with ten times the rows in each array that has as many as the first."""
    function, draw = workloads.WORKLOADS[name]

    def draw_tenfold(generator):
        arrays = draw(generator)
        return [np.concatenate([each] * 10) if each.shape[0] == arrays[0].shape[0] else each for each in arrays]

    return function, draw_tenfold


_LINEAR = ("arithmetic", "rmse", "gelu", "softmax", "standardise", "nearest_centre", "heat", "logistic_map")

SUITES = {
    "main": workloads.WORKLOADS,
    "more": more_workloads.WORKLOADS,
    "growth": {
        **{name: workloads.WORKLOADS[name] for name in _LINEAR},
        **{f"{name}_x10": _tenfold(name) for name in _LINEAR},
    },
    "products": {
        f"product_{name}_{dtype.__name__}": (product, _operands(*shapes, dtype))
        for dtype in (np.float32, np.float64)
        for name, shapes in _PRODUCT_SHAPES.items()
    },
}
EVERY_WORKLOAD = {name: workload for suite in SUITES.values() for name, workload in suite.items()}
