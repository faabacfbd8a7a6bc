"""Random arrays from a `Generator`, with NumPy's own stream. On the default PCG64, threads jump ahead and share it.

The parameters must be numbers, except for `normal`, `uniform` and `exponential`. Any other draw is NumPy's to make, and
is no fallback.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.arguments import INTEGERS, NUMBERS, SEQUENCES, is_dtype
from nbtensor.capture.calls.entry import Entry
from nbtensor.capture.calls.routines.entry import NumpysTurnError, Routine, filled, largest, quietly
from nbtensor.capture.recorder import Recorder
from nbtensor.routines.picking import taken
from nbtensor.routines.samplers import integer_sampler, sampler
from nbtensor.routines.searching import guide_to, ranks
from nbtensor.routines.streams import FEWEST_FOR_A_THREAD, Generator, Sampler, draw, in_state
from nbtensor.routines.threads import SHARE
from nbtensor.table.unsupported import UnsupportedError, attempt

# By the number of parameters that come before `size`. Each makes its values one by one, from nothing but the stream.
_METHODS = (
    "random standard_normal standard_exponential standard_cauchy",
    "exponential standard_gamma poisson chisquare rayleigh weibull pareto power standard_t geometric zipf",
    "uniform normal lognormal gamma beta binomial negative_binomial integers laplace logistic gumbel vonmises wald f",
    "triangular",
)
_NATIVE: dict[str, Any] = {
    "random": lambda: sampler("random"),
    "standard_normal": lambda: sampler("standard_normal"),
    "standard_exponential": lambda: sampler("standard_exponential"),
    "uniform": lambda low=0.0, high=1.0: sampler("random", low, high - low),
    "normal": lambda loc=0.0, scale=1.0: sampler("standard_normal", loc, scale),
    "exponential": lambda scale=1.0: sampler("standard_exponential", None, scale),
    "lognormal": lambda mean=0.0, sigma=1.0: sampler("standard_normal", mean, sigma, is_exponent=True),
}
# For parameters that are arrays: the plain method, and the offset and scale of its values.
_SCALED: dict[str, Any] = {
    "uniform": lambda low=0.0, high=1.0: ("random", low, np.subtract(high, low, dtype=float)),
    "normal": lambda loc=0.0, scale=1.0: ("standard_normal", loc, scale),
    "exponential": lambda scale=1.0: ("standard_exponential", 0.0, scale),
}


def _elements(size: Any) -> int:
    lengths = size if type(size) in SEQUENCES else [size]
    return math.prod(map(int, lengths)) if all(type(each) in INTEGERS and each > 0 for each in lengths) else 0


class Draw(Routine):
    def __init__(self, name: str, parameters: int, handle: Any = None) -> None:
        is_quick_alone = "normal" in name or name == "choice"  # the others gain only by threads
        fewest = SHARE // 2 if is_quick_alone else 2 * FEWEST_FOR_A_THREAD
        super().__init__(getattr(Generator, name), handle or self.drawn, size=self.elements, fewest=fewest)
        self.parameters = parameters

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Any) -> Any:
        if recorder.defers_scalars or recorder.sizes.is_small(size := self.elements(*args, **kwargs)) or not size:
            raise UnsupportedError("NumPy draws it", False)
        recorder.detours += size * (size < 2 * FEWEST_FOR_A_THREAD)
        try:
            return super().run(recorder, args, kwargs)
        except UnsupportedError as error:
            raise UnsupportedError(error.args[0], False) from None

    def elements(self, generator: Any = None, /, *args: Any, size: Any = None, **options: Any) -> int:
        size = args[self.parameters] if len(args) > self.parameters else size
        count = largest(*args, *options.values()) if size is None and self.name in _SCALED else _elements(size)
        return count if type(generator) is Generator and type(generator.bit_generator) is np.random.PCG64 else 0

    def drawn(self, recorder: Recorder, generator: Generator, /, *args: Any, **options: Any) -> Array:
        if len(args) > self.parameters + ("size" not in options):
            raise NumpysTurnError
        shape = args[self.parameters] if len(args) > self.parameters else options.pop("size", None)
        args = args[: self.parameters]
        if self.name in _SCALED and largest(*args, *options.values()):
            named = {name: filled(recorder, each) for name, each in options.items()}
            return _scaled(
                generator, shape, *quietly(_SCALED[self.name], *(filled(recorder, a) for a in args), **named)
            )
        if not all(type(each) in (*NUMBERS, str) or is_dtype(each) for each in (*args, *options.values())):
            raise NumpysTurnError
        dtype = attempt(self.function, in_state(generator.bit_generator.state), *args, size=1, **options).dtype
        if dtype.itemsize < 4:  # these share a word, but only within one call
            raise NumpysTurnError

        def numpys(generator: Generator, out: Array) -> None:
            for start in range(0, out.size, SHARE):
                out[start : start + SHARE] = self.function(
                    generator, *args, size=min(SHARE, out.size - start), **options
                )

        ours = None
        if self.name in _NATIVE and dtype == np.float64 and "dtype" not in options:
            ours = _NATIVE[self.name](*map(float, args), **{name: float(each) for name, each in options.items()})
        elif self.name == "integers" and options.keys() <= {"dtype"} and INTEGERS.issuperset(map(type, args)):
            ours = integer_sampler(*map(int, (0, *args)[-2:]))
        return _drawn(generator, ours or numpys, shape, dtype)


class OldDraw(Entry):
    """NumPy makes it. But its size is counted, since native code would be quicker."""

    def run(self, recorder: Recorder, args: tuple[Any, ...], kwargs: Any) -> Any:
        lengths = (
            args[1:] if self.function is np.random.RandomState.randn else kwargs.get("size", args[-1:] and args[-1])
        )
        recorder.detours += _elements(lengths)
        raise UnsupportedError("NumPy draws it", False)


def _drawn(generator: Generator, sample: Sampler, shape: Any, dtype: Any) -> Array:
    out: Array = attempt(np.empty, shape, dtype)
    draw(generator, sample, out.reshape(-1))
    return out


def _scaled(generator: Generator, shape: Any, name: str, offset: Any, scale: Any) -> Array:
    spanned = attempt(np.broadcast_shapes, np.shape(offset), np.shape(scale), () if shape is None else shape)
    is_usual = (shape is None or spanned == np.broadcast_shapes(shape)) and np.isfinite(scale).all()
    if not is_usual or not spanned or np.signbit(scale).any() or (sample := sampler(name)) is None:
        raise NumpysTurnError
    out = _drawn(generator, sample, spanned, float)
    with np.errstate(all="ignore"):
        out *= scale
        out += offset
    return out


def choice(recorder: Recorder, generator: Generator, a: Any, size: Any, replace: Any = True, p: Any = None) -> Array:
    items = None if type(a) in INTEGERS else filled(recorder, a)
    if replace is not True or (items is not None and items.ndim != 1):
        raise NumpysTurnError
    p = None if p is None else filled(recorder, p, "f")
    if p is not None and not 1 < p.size <= _elements(size):
        raise NumpysTurnError
    attempt(in_state(generator.bit_generator.state).choice, a, 1, p=p)
    if p is None:
        places = _INTEGERS.drawn(recorder, generator, 0, a if items is None else items.size, size)
    else:
        steps = p.cumsum(dtype=float)
        if (uniform := sampler("random")) is None or (guide := guide_to(steps / steps[-1], _elements(size))) is None:
            raise NumpysTurnError
        places = ranks(guide, _drawn(generator, uniform, size, float), "right")
    return places if items is None else taken(items, places)


for _parameters, _names in enumerate(_METHODS):
    for _name in _names.split():
        Draw(_name, _parameters).register()
Draw("choice", 1, choice).register()
for _name in ("randn", "normal", "standard_normal"):
    OldDraw(getattr(np.random.RandomState, _name), "").register()
_INTEGERS = Draw("integers", 2)
