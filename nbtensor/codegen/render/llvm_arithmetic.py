"""One arithmetic node as LLVM instructions, on scalars or on vectors."""

from __future__ import annotations

from collections.abc import Sequence

from nbtensor.codegen.render.llvm_text import Text, Value, constant
from nbtensor.codegen.render.llvm_values import INSTRUCTIONS, INTRINSICS, column, conversion, suffix, type_name
from nbtensor.ir import DType, Ops, UOp, dtypes


def arithmetic(text: Text, node: UOp, src: Sequence[Value]) -> Value:
    dtype, first = node.dtype, src[0]
    function = node.arg if node.op is Ops.MATH else node.op
    if node.op in INSTRUCTIONS:
        exact = " nsw" if dtype.scalar is dtypes.index and node.op in (Ops.ADD, Ops.SUB, Ops.MUL) else ""
        return text.assign(dtype, f"{INSTRUCTIONS[node.op][column(first.dtype)]}{exact} {first}, {src[1].name}")
    if function in (Ops.MAX, "minimum") and dtype.is_float:
        truth = dtypes.bool_.vector(dtype.lanes)
        wins = text.assign(truth, f"fcmp {'ogt' if function is Ops.MAX else 'olt'} {first}, {src[1].name}")
        # Asked the other way round, LLVM merges the two choices, and on scalars branches where it could use `maxsd`.
        is_number = text.assign(truth, f"fcmp ord {first}, {first.name}")
        return text.select(is_number, text.select(wins, first, src[1]), first)
    if function in INTRINSICS:
        flags = ["i1 false"] if function in ("ctlz", "cttz") else []
        return text.call(dtype, f"llvm.{INTRINSICS[function][column(dtype)]}.{suffix(dtype)}", (*src, *flags))
    match node.op:
        case Ops.MATH if node.arg.endswith("_overflows"):
            return _overflows(text, node.arg.removesuffix("_overflows"), *src)
        case Ops.NEG:
            return text.assign(dtype, f"fneg {first}" if dtype.is_float else f"sub {constant(0, dtype)}, {first.name}")
        case Ops.WHERE:
            return text.select(*src)
        case Ops.CAST if dtype.is_bool:
            return arithmetic(text, node.src[0].ne(0), [first, constant(0, first.dtype)])
        case Ops.CAST:
            converted = text.assign(dtype, f"{conversion(node)} {first} to {type_name(dtype)}")
            return text.assign(dtype, f"freeze {converted}") if first.dtype.is_float and dtype.is_int else converted
        case Ops.VECTORIZE:
            return text.spread(first, dtype.lanes) if len(src) == 1 else text.vector_of(src)
        case Ops.GEP:
            return text.shuffle(first, node.arg)
        case Ops.BITCAST:
            return text.assign(dtype, f"bitcast {first} to {type_name(dtype)}")
    raise NotImplementedError(f"LLVM has no instruction for {node!r}")


def in_32_bits_if_possible(text: Text, node: UOp, src: Sequence[Value]) -> Value:
    """For a conversion or a division on vectors of int64."""
    lanes = node.dtype.lanes
    truth, narrow, real = (each.vector(lanes) for each in (dtypes.bool_, dtypes.int32, dtypes.float64))

    def converted(how: str, value: Value, dtype: DType) -> Value:
        return text.assign(dtype, f"{how} {value} to {type_name(dtype)}")

    def quickly() -> Value:
        if src[0].dtype.is_float:
            return converted("sext", converted("fptosi", src[0], narrow), node.dtype)
        first, *others = (converted("trunc", each, narrow) for each in src)
        if not others:
            return converted("sitofp", first, node.dtype)
        ratio = f"fdiv {converted('sitofp', first, real)}, {converted('sitofp', others[0], real).name}"
        whole = converted("fptosi", text.assign(real, ratio), narrow)  # no rounding reaches the next integer
        if node.op is Ops.MOD:
            whole = text.assign(narrow, f"sub {first}, {text.assign(narrow, f'mul {whole}, {others[0].name}').name}")
        return converted("sext", whole, node.dtype)

    if (dtype := src[0].dtype).is_float:
        size = text.call(dtype, f"llvm.fabs.{suffix(dtype)}", src)
        is_large = text.assign(truth, f"fcmp uge {size}, {constant(2.0**31, dtype).name}")
    else:
        shifted = [text.assign(dtype, f"add {each}, {constant(1 << 30, dtype).name}") for each in src]
        both = text.assign(dtype, f"or {shifted[0]}, {shifted[-1].name}")
        is_large = text.assign(truth, f"icmp uge {both}, {constant(1 << 31, dtype).name}")
    has_large = text.call(dtypes.bool_, f"llvm.vector.reduce.or.{suffix(truth)}", [is_large])
    return text.either(has_large, lambda: arithmetic(text, node, src), quickly)


def _overflows(text: Text, operation: str, first: Value, second: Value) -> Value:
    integer = type_name(first.dtype)
    function = f"@llvm.{'s' if first.dtype.kind == 'i' else 'u'}{operation}.with.overflow.{integer}"
    text.declarations[f"declare {{{integer}, i1}} {function}({integer}, {integer})"] = None
    both = text.assign(dtypes.void, f"call {{{integer}, i1}} {function}({first}, {second})")
    return text.assign(dtypes.bool_, f"extractvalue {{{integer}, i1}} {both.name}, 1")
