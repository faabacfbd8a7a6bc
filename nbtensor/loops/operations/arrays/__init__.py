"""Operations on whole arrays. They give NumPy's bits, by exact arithmetic or by NumPy's own inner loops."""

from nbtensor.loops.operations.arrays import (  # noqa: F401
    algebra,
    casts,
    choices,
    creation,
    elementwise,
    exponentials,
    indexing,
    joining,
    operators,
    order,
    products,
    reductions,
    scans,
    selections,
    sparse,
    spectra,
    statistics,
    stores,
    views,
)
