"""The commonest arrays of draws, with the state of NumPy's two usual bit generators at hand, and with few branches.

Each routine fills what it can from the start, and says how many that was. NumPy's own functions do the rest.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

import numpy as np

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.loops import code
from nbtensor.loops.code import DOUBLE, INT, NULL, WORD, Slot, unsigned, when, word
from nbtensor.loops.cpython import word_at
from nbtensor.loops.operations import twister
from nbtensor.loops.operations.arrays.twins import functions
from nbtensor.loops.operations.maths import inner_loop
from nbtensor.loops.routines import a_word, routine
from nbtensor.loops.values.arrays import ELEMENTS
from nbtensor.loops.values.generators import HAS_SPARE_NORMAL, SPARE_NORMAL, STATE, Generator
from nbtensor.routines import pcg64

_POINTER = STATE, "data"  # the region of those that lead further into a generator
_NEXT_WORD, _HAS_HALF = 8, 8  # within NumPy's `bitgen_t`, and within the state of a PCG64
_HALF = (1 << 32) - 1
_TRIAL = 40  # values
_LOT, _FEWEST = 256, 8  # points


def floats(source: Generator, name: str, count: UOp, data: UOp, offset: UOp, scale: UOp) -> UOp:
    """For `offset + scale * value`, where the value is that of the method of that name."""
    if not _are_as_expected():
        return NULL
    if source.of is np.random.Generator:
        return _floats_by_pcg(source, name, count, data, offset, scale)
    if name == "standard_normal" and (log := _logarithm()):
        return _normals_by_twister(source, log, count, data, offset, scale)
    return _fractions_by_twister(source, count, data, offset, scale) if name == "random" else NULL


def integers(source: Generator, count: UOp, data: UOp, low: UOp, high: UOp) -> UOp:
    if not _are_as_expected():
        return NULL
    return (_integers_by_pcg if source.of is np.random.Generator else _integers_by_twister)(
        source, count, data, low, high
    )


def _is_a(source: Generator, cls: type) -> UOp:
    return code.load(WORD, source.bits, _NEXT_WORD, STATE).eq(code.symbol(f"next.{cls.__name__}", _stepper_of(cls)))


@cache
def _stepper_of(cls: type) -> int:
    return ctypes.cast(cls(0).ctypes.next_uint64, ctypes.c_void_p).value or 0


class _Pcg:
    def __init__(self, source: Generator) -> None:
        self.holder = code.load(WORD, source.bits, 0, _POINTER)
        self.address = code.load(WORD, self.holder, 0, _POINTER)
        self.state, self.increment = Slot(self.read(0)), self.read(16)

    def read(self, offset: int) -> UOp:
        return code.load(dtypes.int128, self.address, offset, STATE)

    def write(self, state: UOp) -> None:
        code.store(state, self.address, 0, STATE)

    def next_word(self) -> UOp:
        state, found = pcg64.stepped(self.state.get(), self.increment)
        self.state.set(state)
        return found


@routine("apart", a_word)
def _floats_by_pcg(source: Generator, name: str, count: UOp, data: UOp, offset: UOp, scale: UOp) -> UOp:
    with when(is_pcg := _is_a(source, np.random.PCG64)):
        bits = _Pcg(source)
        with code.counting(count) as index:
            value = pcg64.fraction(bits.next_word()) if name == "random" else _by_ziggurat(source, name, bits)
            code.store(offset + scale * value, data, index * 8, ELEMENTS)
        bits.write(bits.state.get())
    return code.choose(is_pcg, count, 0)


def _by_ziggurat(source: Generator, name: str, bits: _Pcg) -> UOp:
    before, shape = bits.state.get(), pcg64.ZIGGURATS[name]
    layer, position = shape.place_of(found := bits.next_word())
    width, limit = (
        code.load(dtypes.of(table.dtype), code.symbol(f"{name}.{table.dtype}", table.ctypes.data), layer * 8, "tables")
        for table in pcg64.tables(name)
    )
    value = Slot(shape.signed(position.cast(DOUBLE) * width, found))
    with when(position >= limit, is_rare=True):
        bits.write(before)
        code.symbol(function := f"random_{name}", pcg64.function_for(name))
        value.set(code.call(DOUBLE, function, source.bits))
        bits.state.set(bits.read(0))
    return value.get()


def _is_short(low: UOp, high: UOp) -> UOp:
    return unsigned(high - low - 2) < _HALF - 2


@routine("apart", a_word)
def _integers_by_pcg(source: Generator, count: UOp, data: UOp, low: UOp, high: UOp) -> UOp:
    """Lemire's method, on half a word each. NumPy is left a whole word, and so minds any half that is left over."""
    done, span = Slot(0), unsigned(high - low)
    with when(_is_a(source, np.random.PCG64) & _is_short(low, high) & (count > 8)):
        bits, least = _Pcg(source), span.like(1 << 32).alu(Ops.MOD, span)

        def use(half: UOp) -> None:
            code.store(low + word(half * span >> 32), data, done.get() * 8, ELEMENTS)
            done.set(done.get() + word((half * span & _HALF) >= least))

        with when(code.load(INT, bits.holder, _HAS_HALF, STATE).ne(0)):
            use(unsigned(code.load(dtypes.uint32, bits.holder, _HAS_HALF + 4, STATE)))
            code.store(UOp.const(0, INT), bits.holder, _HAS_HALF, STATE)
        with code.block(repeats=True) as drawing:
            code.jump(drawing, done.get() + 4 > count)
            use((found := bits.next_word()) & _HALF)
            use(found >> 32)
        bits.write(bits.state.get())
    return done.get()


def _twister_of(source: Generator) -> twister.Twister:
    return twister.Twister(words := code.load(WORD, source.bits, 0, _POINTER), words + 4 * twister.WORDS)


@routine("apart", a_word)
def _fractions_by_twister(source: Generator, count: UOp, data: UOp, offset: UOp, scale: UOp) -> UOp:
    done = Slot(0)
    with when(_is_a(source, np.random.MT19937)), code.block(repeats=True) as drawing:
        code.jump(drawing, (first := done.get()) >= count)
        code.store(offset + scale * (bits := _twister_of(source)).next_fraction(), data, first * 8, ELEMENTS)
        words = bits.take((more := (bits.left() >> 1).minimum(count - first - 1)) * 2)
        with code.counting(more) as index:
            value = twister.fraction(*(twister.tempered(words, index * 2 + each) for each in (0, 1)))
            code.store(offset + scale * value, data + first * 8, index * 8 + 8, ELEMENTS)
        done.set(first + more + 1)
    return done.get()


@routine("apart", a_word)
def _normals_by_twister(source: Generator, log: functions.Twin, count: UOp, data: UOp, offset: UOp, scale: UOp) -> UOp:
    """The polar method, on a lot of points at once. No more are drawn than would fill the array if all were kept."""
    done, kept, squares, logarithms = Slot(0), Slot(0), code.on_stack(8 * _LOT), code.on_stack(8 * _LOT)
    with when(_is_a(source, np.random.MT19937) & (count > 2 * _FEWEST)):
        with when(HAS_SPARE_NORMAL[source.bits].ne(0)):
            code.store(offset + scale * SPARE_NORMAL[source.bits], data, 0, ELEMENTS)
            HAS_SPARE_NORMAL[source.bits], SPARE_NORMAL[source.bits] = 0, 0
            done.set(1)
        with code.block(repeats=True) as drawing:
            code.jump(drawing, (points := (count - done.get() >> 1).minimum(_LOT)) < _FEWEST)
            _fractions_by_twister(source, points * 2, rest := data + done.get() * 8, scale.like(-1), scale.like(2))
            kept.set(0)
            with code.counting(points) as index:
                x, y = (code.load(DOUBLE, rest, index * 16 + each, ELEMENTS) for each in (0, 8))
                code.store(y, rest, kept.get() * 16, ELEMENTS)
                code.store(x, rest, kept.get() * 16 + 8, ELEMENTS)
                code.store(square := x * x + y * y, squares, kept.get() * 8, ELEMENTS)
                kept.set(kept.get() + word((square < 1) & square.ne(0)))
            log.run([squares, logarithms], [kept.get()], [8, 8])
            with code.counting(kept.get()) as index:
                square, logarithm = (code.load(DOUBLE, each, index * 8, ELEMENTS) for each in (squares, logarithms))
                for at in (index * 16, index * 16 + 8):
                    value = (logarithm * -2 / square).sqrt() * code.load(DOUBLE, rest, at, ELEMENTS)
                    code.store(offset + scale * value, rest, at, ELEMENTS)
            done.set(done.get() + kept.get() * 2)
    return done.get()


def _logarithm() -> functions.Twin | None:
    """It has the C library's bits, which are those that `RandomState` uses."""
    return functions.twin_of(np.log, inner_loop(np.log, (np.dtype(float),) * 2))


@routine("apart", a_word)
def _integers_by_twister(source: Generator, count: UOp, data: UOp, low: UOp, high: UOp) -> UOp:
    """As many bits as the range needs, until they fall within it."""
    done, most = Slot(0), high - low - 1
    with when(_is_a(source, np.random.MT19937) & _is_short(low, high)), code.block(repeats=True) as drawing:
        code.jump(drawing, done.get() >= count)
        found = _twister_of(source).next_word() & (1 << 64 - (most | 1).math("ctlz")) - 1
        code.store(low + found, data, done.get() * 8, ELEMENTS)
        done.set(done.get() + word(found <= most))
    return done.get()


@cache
def _are_as_expected() -> bool:
    """Whether NumPy keeps its states and makes its values in these ways, with no fused product."""
    return pcg64.is_readable() and _has_usual_states() and _has_usual_methods()


def _has_usual_states() -> bool:
    new, old = np.random.PCG64(0), np.random.MT19937(0)
    np.random.Generator(new).integers(9)
    is_new_usual = word_at(new.ctypes.state_address + _HAS_HALF) % (1 << 64) == new.state["uinteger"] << 32 | 1
    *key, position = (ctypes.c_uint32 * (twister.WORDS + 1)).from_address(old.ctypes.state_address)
    return is_new_usual and (key, position) == (old.state["state"]["key"].tolist(), old.state["state"]["pos"])


def _has_usual_methods() -> bool:
    def new() -> Any:
        return np.random.default_rng(0)

    words, span = new().bit_generator.random_raw(_TRIAL), 3 << 30
    products = words.view(np.uint32) * np.uint64(span)
    expected = [
        (new().integers(0, span, _TRIAL), (products >> 32)[products & _HALF >= (1 << 32) % span][:_TRIAL]),
        (new().uniform(0.25, 3.25, _TRIAL), 0.25 + 3 * ((words >> 11) * 2.0**-53)),
        (new().normal(0.25, 3, _TRIAL), 0.25 + 3 * new().standard_normal(_TRIAL)),
        (np.random.RandomState(0).uniform(0.25, 3.25, _TRIAL), 0.25 + 3 * np.random.RandomState(0).rand(_TRIAL)),
    ]
    return all(np.array_equal(*pair) for pair in expected)
