"""One typed value of a worker, and a variable that holds one."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn

from nbtensor.ir import Ops, UOp
from nbtensor.ir.statements import Declare, Load, Storage, Store
from nbtensor.ovl.statements import Block, current, current_block
from nbtensor.ovl.types import DType

Binary = Callable[[UOp, UOp], UOp]


class Expression:
    """It has a value only when a worker runs, and only inside the block in which it was made."""

    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic to us
    _block: Block | None = None

    def __bool__(self) -> NoReturn:
        raise SyntaxError(
            "an expression has no truth value while it is traced; in place of Python's if, and, or, min and max, "
            "use if_, logical_and, logical_or, minimum and maximum"
        )

    __nonzero__ = __bool__

    def _require_open(self) -> None:
        if self._block is not None and not self._block.is_open:
            raise SyntaxError("a value is used outside the block that made it; carry it out in a variable()")


def _operator(build: Binary, *, reflected: bool = False) -> Callable[[Scalar, Any], Scalar]:
    return lambda self, other: combined(build, other, self) if reflected else combined(build, self, other)


def _divide(a: UOp, b: UOp) -> UOp:
    return a / b if a.dtype.is_float else a.alu(Ops.IDIV, b)


def _remainder(a: UOp, b: UOp) -> UOp:
    return a.math("fmod", b) if a.dtype.is_float else a.alu(Ops.MOD, b)


class Scalar(Expression):
    """Its operators are C's, on two values of one dtype. Comparisons give 0 or 1 in that dtype."""

    def __init__(self, expr_code: UOp, dtype: DType) -> None:
        self._expression, self.dtype, self._block = expr_code.cast(dtype._element), dtype, current_block()

    def _read(self) -> UOp:
        self._require_open()
        return self._expression

    __add__, __radd__ = _operator(UOp.__add__), _operator(UOp.__add__, reflected=True)
    __sub__, __rsub__ = _operator(UOp.__sub__), _operator(UOp.__sub__, reflected=True)
    __mul__, __rmul__ = _operator(UOp.__mul__), _operator(UOp.__mul__, reflected=True)
    __truediv__, __rtruediv__ = _operator(_divide), _operator(_divide, reflected=True)
    __mod__, __rmod__ = _operator(_remainder), _operator(_remainder, reflected=True)
    __lt__, __gt__ = _operator(UOp.__lt__), _operator(UOp.__gt__)
    __le__, __ge__ = _operator(UOp.__le__), _operator(UOp.__ge__)
    __eq__, __ne__ = _operator(UOp.eq), _operator(UOp.ne)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Scalar:
        return Scalar(-signed(self, "negation"), self.dtype)

    def __abs__(self) -> Scalar:
        return Scalar(abs(signed(self, "absolute")), self.dtype)

    def __ilshift__(self, value: Any) -> Scalar:
        raise SyntaxError("only a variable can be assigned with <<=; make one with variable(initial_value, dtype)")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}>"


def _in_place(operate: Callable[[Scalar, Any], Scalar]) -> Callable[[Variable, Any], Variable]:
    return lambda self, other: self.__ilshift__(operate(self, other))


class Variable(Scalar):
    """A worker's own value, which `<<=`, `=` and `+=` change."""

    def __init__(self, initial_value: Any, dtype: DType) -> None:
        trace, self.dtype = current(), DType(dtype)
        self._memory, self._block = Storage("variable", next(trace.serials), (), self.dtype._element), trace.blocks[-1]
        trace.add(Declare(self._memory, converted(initial_value, self.dtype)))

    def _read(self) -> UOp:
        self._require_open()
        trace = current()
        trace.add(Load(result := trace.name(self.dtype._element), self._memory))
        return result

    def __ilshift__(self, value: Any) -> Variable:
        self._require_open()
        current().add(Store(converted(value, self.dtype), self._memory))
        return self

    __iadd__, __isub__, __imul__ = _in_place(Scalar.__add__), _in_place(Scalar.__sub__), _in_place(Scalar.__mul__)
    __itruediv__, __imod__ = _in_place(Scalar.__truediv__), _in_place(Scalar.__mod__)


def converted(value: Any, dtype: DType) -> UOp:
    """A Python number takes the dtype. A Scalar must have it already."""
    if isinstance(value, Real):
        number: Any = value
        return UOp.const(number, dtype._element)
    if scalar(value).dtype != dtype:
        raise TypeError(f"{value.dtype} cannot stand where {dtype} is needed; convert it with cast")
    return scalar(value)._read()


def scalar(value: Any) -> Scalar:
    if not isinstance(value, Scalar):
        raise TypeError(f"a Scalar is needed here, such as an element of a tensor, not {type(value).__name__}")
    return value


def signed(value: Scalar, use: str) -> UOp:
    if value.dtype._element.kind == "u":
        raise ValueError(f"{use} is not defined for {value.dtype}; cast it to a signed type")
    return value._read()


def combined(build: Binary, left: Any, right: Any) -> Scalar:
    dtype = scalar(right if isinstance(left, Real) else left).dtype
    return Scalar(build(converted(left, dtype), converted(right, dtype)), dtype)


def is_true(node: UOp) -> UOp:
    """A comparison's 0 or 1 is taken back to the bool that it came from."""
    return node.src[0] if node.op is Ops.CAST and node.src[0].dtype.is_bool else node.ne(0)
