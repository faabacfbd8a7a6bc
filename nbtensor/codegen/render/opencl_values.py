"""How types, constants and arithmetic are spelt in OpenCL C."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.render import opencl_library
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.dtypes import Number

Binding = IntEnum("Binding", "CHOICE EITHER BOTH OR XOR AND EQUALITY ORDER SHIFT SUM PRODUCT UNARY ATOM")

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_SUFFIXES = {"int": "", "uint": "u", "long": "L", "ulong": "UL", "float": "f", "double": ""}
_OPERATORS = {
    Ops.OR: ("|", Binding.OR),
    Ops.XOR: ("^", Binding.XOR),
    Ops.AND: ("&", Binding.AND),
    Ops.CMPEQ: ("==", Binding.EQUALITY),
    Ops.CMPNE: ("!=", Binding.EQUALITY),
    Ops.CMPLT: ("<", Binding.ORDER),
    Ops.CMPLE: ("<=", Binding.ORDER),
    Ops.SHL: ("<<", Binding.SHIFT),
    Ops.SHR: (">>", Binding.SHIFT),
    Ops.ADD: ("+", Binding.SUM),
    Ops.SUB: ("-", Binding.SUM),
    **{op: (sign, Binding.PRODUCT) for op, sign in {Ops.MUL: "*", Ops.FDIV: "/", Ops.IDIV: "/", Ops.MOD: "%"}.items()},
}
_LOGIC = {Ops.OR: ("||", Binding.EITHER), Ops.AND: ("&&", Binding.BOTH), Ops.XOR: ("!=", Binding.EQUALITY)}
BUILT_IN: dict[object, str] = {
    Ops.SQRT: "sqrt",
    Ops.TRUNC: "trunc",
    Ops.MULACC: "fma",
    Ops.MAX: "max",
    "minimum": "min",
    "absolute": "fabs",
    "ctpop": "popcount",
    "ctlz": "clz",
    **{name: name for name in ("floor", "ceil", "rint", "copysign")},
}


class Code(NamedTuple):
    """An expression. A vector of bools is a mask: integers of `mask_bytes`, with every bit set where it is true."""

    text: str
    binding: int = Binding.ATOM
    mask_bytes: int = 0
    uniform: Code | None = None  # the scalar, if every lane holds the same one
    opposite: Code | None = None  # minus this, where that is the shorter to write

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def call(function: str, *arguments: Code | str) -> Code:
    return Code(f"{function}({', '.join(each if isinstance(each, str) else each.text for each in arguments)})")


def choice(condition: Code, chosen: Code, otherwise: Code) -> Code:
    parts = (each.within(Binding.EITHER) for each in (condition, chosen, otherwise))
    return Code("{} ? {} : {}".format(*parts), Binding.CHOICE, chosen.mask_bytes)


def operation(sign: str, binding: int, left: Code, right: Code) -> Code:
    """C widens a scalar beside a vector by itself. Mixed bitwise operators get brackets, which readers expect."""
    if left.uniform is None and right.uniform is not None:
        right = right.uniform
    elif left.uniform is not None and right.uniform is None and binding != Binding.SHIFT:
        left = left.uniform
    inner = Binding.PRODUCT if Binding.OR <= binding <= Binding.AND or binding == Binding.SHIFT else binding + 1
    chains = left.binding == binding and binding not in (Binding.EQUALITY, Binding.ORDER)
    return Code(f"{left.text if chains else left.within(inner)} {sign} {right.within(inner)}", binding)


class Spelling:
    """The expressions of one program. `name` puts an expression in a variable, for use more than once."""

    def __init__(self, index_type: str, name: Callable[[Code, DType], Code]) -> None:
        self.index_type, self.name = index_type, name
        self.helpers: list[str] = []  # the definitions that the expressions need, perhaps repeated

    @staticmethod
    def check_width(dtype: DType) -> None:
        if dtype.lanes not in (1, 2, 4, 8, 16):
            raise ScheduleError(f"OpenCL has vectors of 2, 4, 8 or 16 lanes, and this schedule makes {dtype.lanes}")

    def type_name(self, dtype: DType, mask_bytes: int = 0) -> str:
        self.check_width(dtype)
        if dtype.is_bool:
            scalar = "bool" if dtype.lanes == 1 else _INTEGERS[mask_bytes]
        elif dtype.is_float:
            scalar = {2: "ushort", 4: "float", 8: "double"}[dtype.itemsize]  # float16 is 16 opaque bits
        else:
            scalar = (
                self.index_type
                if dtype.scalar is dtypes.index
                else "u" * (dtype.kind == "u") + _INTEGERS[dtype.itemsize]
            )
        return scalar if dtype.lanes == 1 else f"{scalar}{dtype.lanes}"

    def width(self, dtype: DType) -> int:
        return 4 if dtype.scalar is dtypes.index and self.index_type == "int" else dtype.itemsize

    def literal(self, value: Number, dtype: DType) -> Code:
        name = self.type_name(dtype.scalar)
        if dtype.lanes > 1:
            return self.spread(self.literal(value, dtype.scalar), dtype)
        if dtype.is_bool:
            return Code(str(bool(value)).lower())
        if dtype is dtypes.float16 or (dtype.is_float and math.isnan(value)):
            bits = dtype.numpy.type(value).view(f"u{dtype.itemsize}")
            return call(f"as_{name}", self.literal(int(bits), dtypes.of(bits.dtype)))
        if dtype.is_float and math.isinf(value):
            return Code("-" * (value < 0) + ("INFINITY" if name == "float" else "HUGE_VAL"), Binding.UNARY)
        if name not in _SUFFIXES:
            return Code(f"({name}){value}", Binding.UNARY)
        if name in ("int", "long") and value == -(1 << 8 * self.width(dtype) - 1):
            return Code(f"{name.upper()}_MIN")
        text = f"{dtype.numpy.type(value)!s}{_SUFFIXES[name]}"
        return Code(text, Binding.UNARY, opposite=Code(text[1:])) if text.startswith("-") else Code(text)

    def spread(self, scalar: Code, dtype: DType, mask_bytes: int = 4) -> Code:
        if dtype.is_bool:
            text = f"({self.type_name(dtype, mask_bytes)})({scalar.within(Binding.EITHER)} ? -1 : 0)"
            return Code(text, Binding.UNARY, mask_bytes, scalar)
        return self.vector([scalar], dtype)._replace(uniform=scalar)

    def vector(self, lanes: Iterable[Code], dtype: DType) -> Code:
        return call(f"({self.type_name(dtype)})", *lanes)._replace(binding=Binding.UNARY)

    def lanes(self, vector: Code, dtype: DType) -> list[Code]:
        if vector.uniform is not None:
            return [vector.uniform] * dtype.lanes
        return [Code(f"{name}.s{lane:x}") for name in [self.name(vector, dtype).text] for lane in range(dtype.lanes)]

    def mask(self, truth: Code, dtype: DType, mask_bytes: int) -> Code:
        """A bool, or the mask for lanes of that width."""
        if dtype.lanes == 1 or truth.mask_bytes == mask_bytes:
            return truth
        if truth.uniform is not None:
            return self.spread(truth.uniform, dtype, mask_bytes)
        return call(f"convert_{self.type_name(dtype, mask_bytes)}", truth)._replace(mask_bytes=mask_bytes)

    def arithmetic(self, node: UOp, src: list[Code]) -> Code:
        dtype, function = node.dtype, node.arg if node.op is Ops.MATH else node.op
        if node.op in _OPERATORS and node.src[0].dtype.is_bool:
            return self._logic(node, *src)
        if node.op in _OPERATORS or node.op is Ops.NEG:
            return self._operator(node, src)
        if function in (Ops.MAX, "minimum") and dtype.is_float:
            stem, sign = ("maximum", ">") if function is Ops.MAX else ("minimum", "<")
            return self._helper(stem, dtype, f"return a {sign} b || a != a ? a : b;  /* NaN wins */", src)
        if function == "cttz":
            unsigned = self.type_name(_unsigned(dtype))
            body = f"const {unsigned} u = as_{unsigned}(a), below = ~u & ~(-u); return as_{{}}(popcount(below));"
            return self._helper("trailing_zeros", dtype, body.format(self.type_name(dtype)), src)
        if function in BUILT_IN:
            return call(BUILT_IN[function], *src)
        match node.op:
            case Ops.WHERE:
                return self.where(node.src[0].dtype, dtype, *src)
            case Ops.CAST:
                return self.cast(src[0], node.src[0].dtype, dtype)
            case Ops.BITCAST:
                return self._reinterpreted(src[0], node.src[0].dtype, dtype)
            case Ops.VECTORIZE:
                return self.spread(self.name(src[0], dtype.scalar), dtype)
            case Ops.GEP:
                picked = "".join(f"{lane:x}" for lane in node.arg)
                return Code(
                    f"{src[0].within(Binding.ATOM)}.s{picked}", mask_bytes=src[0].mask_bytes * (dtype.lanes > 1)
                )
            case Ops.PATCH:
                return self._patched(node, *src)
        raise NotImplementedError(f"OpenCL has no expression for {node!r}")

    def _operator(self, node: UOp, src: list[Code]) -> Code:
        dtype = node.src[0].dtype
        is_narrow = dtype.is_int and dtype.lanes == 1 and dtype.itemsize < 4  # C computes these as ints
        may_wrap = node.op in (Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG) and (node.lowest, node.highest) == dtype.limits
        # Signed overflow has no meaning in C, so what may wrap is computed without a sign.
        unsigned = may_wrap and dtype.kind == "i" and dtype.scalar is not dtypes.index and not is_narrow
        if unsigned:
            src = [self._as_unsigned(code, source) for code, source in zip(src, node.src, strict=True)]
        elif may_wrap and dtype is dtypes.uint16:
            src = [self.cast(src[0], dtype, dtypes.uint32), *src[1:]]
        if node.op is Ops.NEG:
            result = Code(f"-{src[0].within(Binding.ATOM)}", Binding.UNARY)
        elif node.op is Ops.ADD and src[1].opposite is not None:
            result = operation("-", Binding.SUM, src[0], src[1].opposite)
        elif node.op is Ops.ADD and src[0].opposite is not None and dtype.scalar is dtypes.index:
            result = operation("-", Binding.SUM, src[1], src[0].opposite)
        elif node.op is Ops.MUL and src[1].opposite is not None and dtype is dtypes.index:
            opposite = src[0] if node.src[1].arg == -1 else operation("*", Binding.PRODUCT, src[0], src[1].opposite)
            result = operation("*", Binding.PRODUCT, *src)._replace(opposite=opposite)
        else:
            result = operation(*_OPERATORS[node.op], *src)
        if node.dtype.is_bool:
            return result._replace(mask_bytes=self.width(dtype) * (dtype.lanes > 1))
        if unsigned:
            return self._reinterpreted(result, _unsigned(dtype), dtype)
        return self.cast(result, dtypes.int32, dtype) if is_narrow else result

    def _as_unsigned(self, code: Code, node: UOp) -> Code:
        dtype = _unsigned(node.dtype)
        if node.op is Ops.CONST:
            return self.literal(dtype.convert(node.arg), dtype)
        return self._reinterpreted(code, node.dtype, dtype)

    def _logic(self, node: UOp, left: Code, right: Code) -> Code:
        dtype, width = node.dtype, right.mask_bytes if left.uniform else left.mask_bytes
        if node.op in (Ops.XOR, Ops.CMPNE) and node.src[1].op is Ops.CONST and node.src[1].arg:
            return Code(("!" if dtype.lanes == 1 else "~") + left.within(Binding.ATOM), Binding.UNARY, left.mask_bytes)
        sign, binding = (_OPERATORS | _LOGIC if dtype.lanes == 1 else _OPERATORS)[node.op]
        masks = (self.mask(each, dtype, width)._replace(uniform=None) for each in (left, right))
        return operation(sign, binding, *masks)._replace(mask_bytes=width)

    def where(self, truth: DType, dtype: DType, condition: Code, chosen: Code, otherwise: Code) -> Code:
        width = chosen.mask_bytes or self.width(dtype)
        if dtype.is_bool:
            otherwise = self.mask(otherwise, dtype, width)
        result = choice(condition.uniform or self.mask(condition, truth, width), chosen, otherwise)
        return (
            self.cast(result, dtypes.int32, dtype) if dtype.lanes == 1 and width < 4 and not dtype.is_bool else result
        )

    def cast(self, value: Code, source: DType, target: DType) -> Code:
        if target.is_bool:
            result = operation("!=", Binding.EQUALITY, value, self.literal(0, source))
            return result._replace(mask_bytes=self.width(source) * (source.lanes > 1))
        if source.is_bool and source.lanes > 1:
            return self.where(source, target, value, self.literal(1, target), self.literal(0, target))
        if (name := self.type_name(target)) == self.type_name(source):
            return value
        if target.lanes > 1:
            return call(f"convert_{name}", value)
        return Code(f"({name}){value.within(Binding.UNARY)}", Binding.UNARY)

    def _reinterpreted(self, value: Code, source: DType, target: DType) -> Code:
        if source.is_bool or target.is_bool:
            return self.cast(value, source, target)
        name = self.type_name(target)
        return value if name == self.type_name(source) else call(f"as_{name}", value)

    def _patched(self, node: UOp, rare: Code, usual: Code, *operands: Code) -> Code:
        """The function is ours or else the driver's, and is called only if some lane needs it."""
        truth, dtype, function = node.src[0].dtype, node.dtype, node.arg
        if function in opencl_library.FUNCTIONS:
            self.helpers += opencl_library.definitions(function, dtype)
            function += f"_{self.type_name(dtype)}"
        if dtype.lanes == 1 or rare.uniform is not None:
            return choice(rare.uniform or rare, call(function, *operands), usual)
        rare, usual = self.name(rare, truth), self.name(usual, dtype)
        return choice(call("any", rare), self.where(truth, dtype, rare, call(function, *operands), usual), usual)

    def _helper(self, stem: str, dtype: DType, body: str, arguments: list[Code]) -> Code:
        kind = self.type_name(dtype)
        parameters = ", ".join(f"{kind} {letter}" for letter in "ab"[: len(arguments)])
        self.helpers.append(f"{kind} {stem}_{kind}({parameters}) {{ {body} }}")
        return call(f"{stem}_{kind}", *arguments)


def _unsigned(dtype: DType) -> DType:
    return dtypes.of(f"u{dtype.itemsize}").vector(dtype.lanes)
