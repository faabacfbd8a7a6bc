"""The node: immutable, and interned so that equal expressions are one object."""

from __future__ import annotations

import math
import struct
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NoReturn
from weakref import ref

from numpy.typing import DTypeLike

from nbtensor.ir import dtypes
from nbtensor.ir.args import Axis, AxisKind, Shape, Variable, Window
from nbtensor.ir.derived import bounds_of, ranges_of, shape_of
from nbtensor.ir.dtypes import DType, Number, Pointer
from nbtensor.ir.ops import COMPARISONS, FUNCTIONS, Ops
from nbtensor.ir.printing import describe, listing

_interned: dict[Hashable, _Entry] = {}
_interning = threading.RLock()
_OPS_BY_FUNCTION = {name: op for op, name in FUNCTIONS.items()}


class _Entry(ref["UOp"]):
    """As in a WeakValueDictionary, which would make a new node take half as long again."""

    __slots__ = ("key",)
    key: Hashable


def _forget(entry: _Entry, interned: dict[Hashable, _Entry] = _interned, lock: Any = _interning) -> None:
    """The defaults outlive the module."""
    with lock:
        if interned.get(entry.key) is entry:
            del interned[entry.key]


def _binary(op: Ops, *, reflected: bool = False) -> Callable[[UOp, UOp | Number], UOp]:
    def method(self: UOp, other: UOp | Number) -> UOp:
        return self.like(other).alu(op, self) if reflected else self.alu(op, other)

    return method


class _Draft:
    """A node whose fields can still be set, which is several times as quick as going round `UOp.__setattr__`."""

    __slots__ = ("__weakref__", "arg", "dtype", "highest", "lowest", "op", "ranges", "shape", "src", "tag")

    op: Ops
    dtype: DType
    src: tuple[UOp, ...]
    arg: Any
    tag: Hashable
    shape: Shape
    ranges: frozenset[UOp]
    lowest: float
    highest: float


class UOp(_Draft):
    """One operation on its sources. The same type holds whole arrays, loop nests and single instructions.

    Arithmetic sources agree in dtype, and in shape unless they are scalars. `==` is identity: use `eq` and `ne`.
    """

    __slots__ = ()

    def __new__(
        cls, op: Ops, dtype: DType = dtypes.void, src: Iterable[UOp] = (), arg: Hashable = None, tag: Hashable = None
    ) -> UOp:
        src = tuple(src)
        # As keys, 0.0 equals -0.0 and NaN differs from itself. Their bits do neither.
        key = op, dtype, src, struct.pack("d", arg) if isinstance(arg, float) else arg, tag
        if (known := _interned.get(key)) is not None and (found := known()) is not None:
            return found
        draft: Any = _Draft()
        draft.op, draft.dtype, draft.src, draft.arg, draft.tag = op, dtype, src, arg, tag
        draft.shape, draft.ranges = shape_of(draft), ranges_of(draft)
        draft.lowest, draft.highest = bounds_of(draft)
        draft.__class__ = cls
        node: UOp = draft
        entry = _Entry(node, _forget)
        entry.key = key
        with _interning:
            if (known := _interned.setdefault(key, entry)) is not entry and (other := known()) is not None:
                return other  # another thread was quicker
            if known is not entry:
                _interned[key] = entry
        return node

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a UOp never changes; `replace` makes an altered copy")

    def __bool__(self) -> NoReturn:
        raise TypeError("a UOp has no truth value; use `condition.where(a, b)`, or compare nodes with `is`")

    def __repr__(self) -> str:
        return f"<UOp {describe(self)}>"

    def __str__(self) -> str:
        return listing(self)

    # Leaves

    @staticmethod
    def const(value: Number, dtype: DType | DTypeLike = dtypes.index) -> UOp:
        return (_whole_constant if type(value) is int else _constant)(value, dtypes.of(dtype))

    @staticmethod
    def variable(slot: int, dtype: DType | DTypeLike, bounds: tuple[int, int] | None = None) -> UOp:
        return UOp(Ops.DEFINE_VAR, dtypes.of(dtype), arg=Variable(slot, bounds))

    @staticmethod
    def buffer(slot: int, size: int, dtype: DType | DTypeLike) -> UOp:
        return UOp(Ops.BUFFER, dtypes.of(dtype), (UOp(Ops.LUNIQUE, arg=slot), UOp(Ops.DEVICE, arg="cpu")), size)

    @staticmethod
    def iota(length: int) -> UOp:
        return UOp(Ops.IOTA, dtypes.int64, arg=length)

    @staticmethod
    def range(name: str, extent: UOp | int, kind: AxisKind = AxisKind.LOOP) -> UOp:
        extent = extent if isinstance(extent, UOp) else UOp.const(extent)
        return UOp(Ops.RANGE, dtypes.index, (extent,), Axis(name, kind))

    # The graph

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def slot(self) -> int:
        """The number of a buffer or of a variable."""
        return int(self.src[0].arg if self.op is Ops.BUFFER else self.arg.slot)

    @property
    def extent(self) -> int:
        """The most passes that a loop makes."""
        return int(self.src[0].highest)

    def replace(self, **changes: Any) -> UOp:
        fields = {"op": self.op, "dtype": self.dtype, "src": self.src, "arg": self.arg, "tag": self.tag}
        return UOp(*(fields | changes).values())

    def with_src(self, src: Iterable[UOp]) -> UOp:
        src = tuple(src)
        return self if src == self.src else UOp(self.op, self.dtype, src, self.arg, self.tag)

    def toposort(self, enter: Callable[[UOp], bool] | None = None) -> list[UOp]:
        """Every node that this one reaches, sources first. Nodes that `enter` rejects are left out."""
        return list(_remembered_order(self)) if enter is None else _sources_first(self, enter)

    # Arithmetic

    def like(self, value: UOp | Number) -> UOp:
        """A number as a constant of this node's type."""
        return value if isinstance(value, UOp) else UOp.const(value, self.dtype)

    def alu(self, op: Ops, *others: UOp | Number) -> UOp:
        dtype = dtypes.bool_.vector(self.dtype.lanes) if op in COMPARISONS else self.dtype
        return UOp(op, dtype, (self, *map(self.like, others)))

    def math(self, name: str, *others: UOp | Number) -> UOp:
        """The NumPy function of that name, as its own op if it has one. Its result has this node's type."""
        if name in _OPS_BY_FUNCTION and self.dtype.is_float:
            return self.alu(_OPS_BY_FUNCTION[name], *others)
        return UOp(Ops.MATH, self.dtype, (self, *map(self.like, others)), name)

    __add__, __radd__ = _binary(Ops.ADD), _binary(Ops.ADD, reflected=True)
    __sub__, __rsub__ = _binary(Ops.SUB), _binary(Ops.SUB, reflected=True)
    __mul__, __rmul__ = _binary(Ops.MUL), _binary(Ops.MUL, reflected=True)
    __truediv__, __rtruediv__ = _binary(Ops.FDIV), _binary(Ops.FDIV, reflected=True)
    __pow__, __rpow__ = _binary(Ops.POW), _binary(Ops.POW, reflected=True)
    __and__, __rand__ = _binary(Ops.AND), _binary(Ops.AND, reflected=True)
    __or__, __ror__ = _binary(Ops.OR), _binary(Ops.OR, reflected=True)
    __xor__, __rxor__ = _binary(Ops.XOR), _binary(Ops.XOR, reflected=True)
    __lshift__, __rlshift__ = _binary(Ops.SHL), _binary(Ops.SHL, reflected=True)
    __rshift__, __rrshift__ = _binary(Ops.SHR), _binary(Ops.SHR, reflected=True)
    __lt__, __gt__ = _binary(Ops.CMPLT), _binary(Ops.CMPLT, reflected=True)
    __le__, __ge__ = _binary(Ops.CMPLE), _binary(Ops.CMPLE, reflected=True)
    eq, ne, maximum = _binary(Ops.CMPEQ), _binary(Ops.CMPNE), _binary(Ops.MAX)

    def __floordiv__(self, other: UOp | Number) -> UOp:
        return self._rounded_down(Ops.IDIV, "floor_divide", self.like(other))

    def __mod__(self, other: UOp | Number) -> UOp:
        return self._rounded_down(Ops.MOD, "remainder", self.like(other))

    def _rounded_down(self, truncating: Ops, name: str, other: UOp) -> UOp:
        return self.alu(truncating, other) if self.lowest >= 0 and other.lowest >= 0 else self.math(name, other)

    def __neg__(self) -> UOp:
        return self.alu(Ops.NEG)

    def __invert__(self) -> UOp:
        return self ^ -1

    def __abs__(self) -> UOp:
        return self.math("absolute")

    def minimum(self, other: UOp | Number) -> UOp:
        return self.math("minimum", other)

    def sqrt(self) -> UOp:
        return self.alu(Ops.SQRT)

    def mulacc(self, factor: UOp | Number, addend: UOp | Number) -> UOp:
        return self.alu(Ops.MULACC, factor, addend)

    def where(self, chosen: UOp | Number, otherwise: UOp | Number) -> UOp:
        typed = chosen if isinstance(chosen, UOp) else otherwise
        if not isinstance(typed, UOp):
            raise TypeError("`where` needs a UOp on one side to know the type; make one with `UOp.const`")
        return UOp(Ops.WHERE, typed.dtype, (self, typed.like(chosen), typed.like(otherwise)))

    def cast(self, dtype: DType | DTypeLike) -> UOp:
        return self._converted(Ops.CAST, dtype)

    def bitcast(self, dtype: DType | DTypeLike) -> UOp:
        return self._converted(Ops.BITCAST, dtype)

    def _converted(self, op: Ops, dtype: DType | DTypeLike) -> UOp:
        dtype = dtypes.of(dtype).vector(self.dtype.lanes)
        return self if dtype is self.dtype else UOp(op, dtype, (self,))

    # Whole arrays

    def reshape(self, shape: Iterable[int]) -> UOp:
        shape, base = tuple(shape), self.src[0] if self.op is Ops.RESHAPE else self
        return base if shape == base.shape else UOp(Ops.RESHAPE, self.dtype, (base,), shape)

    def permute(self, order: Iterable[int]) -> UOp:
        order = tuple(order)
        if self.op is Ops.PERMUTE:
            return self.src[0].permute(self.arg[axis] for axis in order)
        return self if list(order) == sorted(order) else UOp(Ops.PERMUTE, self.dtype, (self,), order)

    def expand(self, shape: Iterable[int]) -> UOp:
        """Broadcasts to the shape, adding leading axes as NumPy does."""
        shape = tuple(shape)
        ranked = self.reshape((1,) * (len(shape) - len(self.shape)) + self.shape)
        return ranked if shape == ranked.shape else UOp(Ops.EXPAND, self.dtype, (ranked,), shape)

    def shrink(self, spans: Iterable[tuple[int, int]]) -> UOp:
        spans = tuple(spans)
        whole = spans == tuple((0, length) for length in self.shape)
        return self if whole else UOp(Ops.SHRINK, self.dtype, (self,), spans)

    def pad(self, widths: Iterable[tuple[int, int]]) -> UOp:
        widths = tuple(widths)
        return UOp(Ops.PAD, self.dtype, (self,), widths) if any(map(any, widths)) else self

    def flip(self, flipped: Iterable[bool]) -> UOp:
        flipped = tuple(flipped)
        return UOp(Ops.FLIP, self.dtype, (self,), flipped) if any(flipped) else self

    def strided(self, window: Window) -> UOp:
        return UOp(Ops.STRIDED, self.dtype, (self,), window)

    def gather(self, *indices: UOp) -> UOp:
        return UOp(Ops.GATHER, self.dtype, (self, *indices))

    def assign(self, window: Window, value: UOp) -> UOp:
        return UOp(Ops.ASSIGN, self.dtype, (self, value), window)

    def reduce_axis(self, op: Ops, axes: Iterable[int]) -> UOp:
        return UOp(Ops.REDUCE_AXIS, self.dtype, (self,), (op, tuple(sorted(axes))))

    def scan_axis(self, op: Ops, axis: int) -> UOp:
        return UOp(Ops.SCAN_AXIS, self.dtype, (self,), (op, axis))

    def contiguous(self) -> UOp:
        return UOp(Ops.CONTIGUOUS, self.dtype, (self,))

    # Loops and memory

    @property
    def pointer(self) -> Pointer:
        if not isinstance(self.dtype, Pointer):
            raise TypeError(f"{self!r} is not an address")
        return self.dtype

    def index(self, offset: UOp | int, gate: UOp | None = None) -> UOp:
        offset = offset if isinstance(offset, UOp) else UOp.const(offset)
        return UOp(Ops.INDEX, self.dtype, (self, offset) if gate is None else (self, offset, gate))

    def load(self) -> UOp:
        return UOp(Ops.LOAD, self.pointer.element, (self,))

    def store(self, value: UOp) -> UOp:
        return UOp(Ops.STORE, src=(self, value))

    def after(self, *effects: UOp) -> UOp:
        return UOp(Ops.AFTER, self.dtype, (self, *effects))

    def reduce(self, op: Ops, *ranges: UOp) -> UOp:
        """One REDUCE for each loop, outermost first."""
        for counter in reversed(ranges):
            self = UOp(Ops.REDUCE, self.dtype, (self, counter), op)
        return self

    def end(self, *ranges: UOp) -> UOp:
        """One END for each loop, outermost first."""
        for counter in reversed(ranges):
            self = UOp(Ops.END, src=(self, counter))
        return self

    @staticmethod
    def group(effects: Sequence[UOp]) -> UOp:
        return effects[0] if len(effects) == 1 else UOp(Ops.GROUP, src=effects)

    @staticmethod
    def sink(*effects: UOp) -> UOp:
        return UOp(Ops.SINK, src=effects)


def _constant(value: Number, dtype: DType) -> UOp:
    return UOp(Ops.CONST, dtype, arg=dtype.convert(value))


_whole_constant = lru_cache(maxsize=4096)(_constant)  # not floats, since 0.0 equals -0.0


def _sources_first(root: UOp, enter: Callable[[UOp], bool] | None = None) -> list[UOp]:
    order, seen, stack = [], {root}, [(root, iter(root.src))]
    while stack:
        for source in stack[-1][1]:
            if source not in seen:
                seen.add(source)
                if enter is None or enter(source):
                    stack.append((source, iter(source.src)))
                    break
        else:
            order.append(stack.pop()[0])
    return order


_remembered_order = lru_cache(8)(_sources_first)  # most passes over a kernel leave it as it is


def identity(op: Ops, dtype: DType) -> UOp:
    """Where a fold with ADD, MUL, MAX or OR starts."""
    return UOp.const(dtype.limits[0] if op is Ops.MAX else int(op is Ops.MUL), dtype)
