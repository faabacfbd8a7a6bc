"""How types, constants and arithmetic are spelt in LLVM IR."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import cache

from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.dtypes import Number

_FLOATS = {dtypes.float32: "float", dtypes.float64: "double"}  # float16 is 16 opaque bits

# For floats, signed integers, and unsigned ones or bools
INSTRUCTIONS = {
    Ops.ADD: ("fadd", "add", "add"),
    Ops.SUB: ("fsub", "sub", "sub"),
    Ops.MUL: ("fmul", "mul", "mul"),
    Ops.FDIV: ("fdiv", "", ""),
    Ops.IDIV: ("", "sdiv", "udiv"),
    Ops.MOD: ("", "srem", "urem"),
    Ops.SHL: ("", "shl", "shl"),
    Ops.SHR: ("", "ashr", "lshr"),
    Ops.AND: ("", "and", "and"),
    Ops.OR: ("", "or", "or"),
    Ops.XOR: ("", "xor", "xor"),
    Ops.CMPLT: ("fcmp olt", "icmp slt", "icmp ult"),
    Ops.CMPLE: ("fcmp ole", "icmp sle", "icmp ule"),
    Ops.CMPEQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    Ops.CMPNE: ("fcmp une", "icmp ne", "icmp ne"),
}
INTRINSICS: dict[object, tuple[str, str, str]] = {
    Ops.SQRT: ("sqrt", "", ""),
    Ops.TRUNC: ("trunc", "", ""),
    Ops.MULACC: ("fma", "", ""),
    Ops.MAX: ("", "smax", "umax"),
    "minimum": ("", "smin", "umin"),
    "absolute": ("fabs", "", ""),
    **{name: (name, "", "") for name in ("floor", "ceil", "rint", "copysign")},
    **{name: ("", name, name) for name in ("ctpop", "ctlz", "cttz")},
}


def column(dtype: DType) -> int:
    """Which spelling in the tables above a type takes."""
    return {"f": 0, "i": 1}.get(dtype.kind, 2)


@cache
def type_name(dtype: DType) -> str:
    if dtype.kind == "p":
        return "ptr"
    scalar = "i1" if dtype.is_bool else _FLOATS.get(dtype.scalar, f"i{dtype.bits}")
    return scalar if dtype.lanes == 1 else f"<{dtype.lanes} x {scalar}>"


def suffix(dtype: DType) -> str:
    """What an intrinsic's name says about its type, such as `v8f64`."""
    scalar = f"f{dtype.bits}" if dtype.scalar in _FLOATS else type_name(dtype.scalar)
    return scalar if dtype.lanes == 1 else f"v{dtype.lanes}{scalar}"


def in_memory(dtype: DType) -> DType:
    """A bool takes a byte."""
    return dtypes.uint8.vector(dtype.lanes) if dtype.is_bool else dtype


def literal(value: Number, dtype: DType) -> str:
    if dtype.lanes > 1:
        return f"splat ({type_name(dtype.scalar)} {literal(value, dtype.scalar)})"
    if dtype is dtypes.float16:
        return str(struct.unpack("h", struct.pack("e", value))[0])
    if dtype.is_float:
        return "0x" + struct.pack(">d", value).hex().upper()
    return str(bool(value)).lower() if dtype.is_bool else str(value)


def vector_literal(values: Iterable[Number], scalar: DType = dtypes.int32) -> str:
    return "<" + ", ".join(f"{type_name(scalar)} {literal(value, scalar)}" for value in values) + ">"


def conversion(cast: UOp) -> str:
    """The instruction for a CAST to anything but a bool."""
    source, target = cast.src[0].dtype, cast.dtype
    if source.is_float and target.is_float:
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.is_float:
        return "fptosi" if target.kind == "i" else "fptoui"
    if target.is_float:
        return "sitofp" if source.kind == "i" else "uitofp"
    if target.bits > source.bits or source.is_bool:
        return "sext" if source.kind == "i" else "zext"
    return "trunc" if target.bits < source.bits else "bitcast"
