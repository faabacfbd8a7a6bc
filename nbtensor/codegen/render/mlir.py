"""A kernel as one MLIR function, in the math, arith, scf and memref dialects.

It shows the loops before any schedule, and keeps each maths function that the math dialect has as one operation.
`@kernel` takes the buffers and then the scalars. MLIR's integers have no sign, and its bools take a byte in memory.
"""

from __future__ import annotations

import math
from itertools import count

from nbtensor.codegen import maths
from nbtensor.codegen.maths.fastmath import flags_of, spelt
from nbtensor.codegen.ordering import linearise
from nbtensor.codegen.program import Program, Source
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.evaluate import C_NAMES
from nbtensor.ir.ops import COMPARISONS
from nbtensor.ir.rewrite import rewrite, rule
from nbtensor.ir.trace import tracking

_ON_FLOATS: dict[object, str] = {
    **{name: f"math.{c_name}" for name, c_name in C_NAMES.items() if name != "hypot"},
    **{name: f"math.{name}" for name in ("floor", "ceil", "copysign")},
    **{op: f"math.{op.name.lower()}" for op in (Ops.EXP2, Ops.LOG2, Ops.SIN, Ops.SQRT, Ops.TRUNC)},
    **{op: f"arith.{op.name.lower()}f" for op in (Ops.ADD, Ops.SUB, Ops.MUL, Ops.NEG)},
    **dict.fromkeys((Ops.POW, "power"), "math.powf"),
    "absolute": "math.absf",
    "rint": "math.roundeven",
    Ops.MULACC: "math.fma",
    Ops.FDIV: "arith.divf",
    Ops.MAX: "arith.maximumf",
    "minimum": "arith.minimumf",
    "fmod": "arith.remf",
    Ops.CMPLT: "arith.cmpf olt,",
    Ops.CMPLE: "arith.cmpf ole,",
    Ops.CMPEQ: "arith.cmpf oeq,",
    Ops.CMPNE: "arith.cmpf une,",
}
_ON_INTEGERS: dict[object, str] = {  # {} is "s" or "u"
    **{op: f"arith.{op.name.lower()}i" for op in (Ops.ADD, Ops.SUB, Ops.MUL, Ops.AND, Ops.OR, Ops.XOR, Ops.SHL)},
    **{name: f"math.{name}" for name in ("ctpop", "ctlz", "cttz")},
    "absolute": "math.absi",
    Ops.SHR: "arith.shr{}i",
    Ops.IDIV: "arith.div{}i",
    Ops.MOD: "arith.rem{}i",
    Ops.MAX: "arith.max{}i",
    "minimum": "arith.min{}i",
    Ops.CMPLT: "arith.cmpi {}lt,",
    Ops.CMPLE: "arith.cmpi {}le,",
    Ops.CMPEQ: "arith.cmpi eq,",
    Ops.CMPNE: "arith.cmpi ne,",
}
_TARGET_TEXT = "// This kernel holds text in a device's own language, which MLIR cannot express.\n"


def render(program: Program, fastmath: frozenset[str] = frozenset()) -> Source:
    if any(node.op in (Ops.CUSTOM, Ops.CUSTOMI) for node in program.body.toposort()):
        return Source(_TARGET_TEXT, (None,))
    origins = {node: node for node in program.body.toposort() if node.op not in (Ops.CONST, Ops.RANGE)}
    with tracking(origins):
        graph = maths.expand_except(rewrite(program.body, [_attach_flags]), _is_one_operation)
        instructions = linearise(rewrite(graph, _SPELLINGS), fused=False).src
    texts, nodes = zip(*_Function(instructions, fastmath).lines, strict=True)
    return Source("".join(f"{text}\n" for text in texts), tuple(map(origins.get, nodes)))


def _function_of(node: UOp) -> object:
    return node.arg if node.op is Ops.MATH else node.op


def _is_one_operation(node: UOp) -> bool:
    kind = node.src[0].dtype.kind
    return _function_of(node) in (_ON_FLOATS if kind == "f" else ("absolute",) if kind == "i" else ())


@rule(Ops.MATH)
def _attach_flags(marker: UOp) -> UOp | None:
    """In MLIR an operation carries its own fast-math flags."""
    if (flags := flags_of(marker)) is None:
        return None
    node = marker.src[0]
    return node.replace(tag=flags) if node.src and _is_one_operation(node) else node


@rule(Ops.NEG)
def _subtract_from_zero(negation: UOp) -> UOp | None:
    """MLIR cannot negate an integer."""
    return None if negation.dtype.is_float else 0 - negation.src[0]


@rule(Ops.CAST, Ops.BITCAST)
def _convert_index_by_way_of_int64(cast: UOp) -> UOp | None:
    """MLIR converts an index to and from integers only."""
    ends = {cast.dtype, cast.src[0].dtype}
    return (
        cast.src[0].cast(dtypes.int64).cast(cast.dtype) if dtypes.index in ends and dtypes.int64 not in ends else None
    )


_SPELLINGS = (_subtract_from_zero, _convert_index_by_way_of_int64)


def _type(dtype: DType) -> str:
    if isinstance(dtype, dtypes.Pointer):
        return f"memref<{dtype.size}x{'i8' if dtype.element.is_bool else _type(dtype.element)}>"
    return "index" if dtype is dtypes.index else "i1" if dtype.is_bool else f"{'if'[dtype.is_float]}{dtype.bits}"


def _literal(constant: UOp) -> str:
    dtype, number = constant.dtype, constant.dtype.numpy.type(constant.arg)
    if not dtype.is_float:
        return str(int(number))
    if not math.isfinite(number):
        return f"0x{number.view(f'u{dtype.itemsize}'):X}"
    return str(number) if "." in str(number) else str(number).replace("e", ".0e")


def _conversion(cast: UOp) -> str | None:
    source, target = cast.src[0].dtype, cast.dtype
    if _type(source) == _type(target):
        return None
    if dtypes.index in (source, target):
        return "index_cast"
    if cast.op is Ops.BITCAST:
        return "bitcast"
    if source.is_float != target.is_float:
        return f"fpto{_sign(target)}i" if source.is_float else f"{_sign(source)}itofp"
    if target.bits < source.bits:
        return "truncf" if source.is_float else "trunci"
    return "extf" if source.is_float else f"ext{_sign(source)}i"


def _sign(dtype: DType) -> str:
    return "s" if dtype.kind == "i" else "u"


class _Function:
    def __init__(self, instructions: tuple[UOp, ...], fastmath: frozenset[str]) -> None:
        self.fastmath, self.numbers, self.depth = fastmath, count(), 0
        self.lines: list[tuple[str, UOp | None]] = []
        self.node: UOp | None = None
        self.exits = {node.src[1]: node.src[0] for node in instructions if node.op is Ops.BREAK}

        def having(op: Ops) -> list[UOp]:
            return sorted({node for node in instructions if node.op is op}, key=lambda node: f"{node.arg!s:>40}")

        self.names = {node: f"%buffer{node.arg}" for node in having(Ops.DEFINE_GLOBAL)}
        self.names |= {node: f"%scalar{node.slot}" for node in having(Ops.DEFINE_VAR)}
        self._open(f"func.func @kernel({', '.join(f'{name}: {_type(p.dtype)}' for p, name in self.names.items())})")
        self._line("%zero = arith.constant 0 : index")
        self._line("%one = arith.constant 1 : index")
        for storage in (*having(Ops.DEFINE_REG), *having(Ops.DEFINE_LOCAL)):
            self.names[storage] = self._assign(f"memref.alloca() : {_type(storage.dtype)}")
        for node in instructions:
            self.node = node
            self._write(node, [self.names.get(source, "") for source in node.src])
        self.node = None
        self._line("return")
        self._close()

    def _line(self, text: str) -> None:
        self.lines.append(("  " * self.depth + text, self.node))

    def _open(self, text: str) -> None:
        self._line(f"{text} {{")
        self.depth += 1

    def _close(self) -> None:
        self.depth -= 1
        self._line("}")

    def _assign(self, text: str) -> str:
        name = f"%{next(self.numbers)}"
        self._line(f"{name} = {text}")
        return name

    def _write(self, node: UOp, src: list[str]) -> None:
        match node.op:
            case Ops.RANGE:
                self._open_loop(node, src[0])
            case Ops.END:
                self._close_loop(node.src[1])
            case Ops.INDEX:
                self.names[node] = f"{src[0]}[{src[1]}] : {_type(node.dtype)}"
            case Ops.LOAD:
                self.names[node] = self._load(node, src[0])
            case Ops.STORE:
                self._store(node, *src)
            case Ops.AFTER | Ops.NOOP:
                self.names[node] = src[0]
            case Ops.BREAK | Ops.GROUP | Ops.DEFINE_GLOBAL | Ops.DEFINE_VAR | Ops.DEFINE_REG | Ops.DEFINE_LOCAL:
                pass
            case Ops.CAST | Ops.BITCAST:
                how, types = _conversion(node), f"{_type(node.src[0].dtype)} to {_type(node.dtype)}"
                self.names[node] = self._assign(f"arith.{how} {src[0]} : {types}") if how else src[0]
            case _:
                self.names[node] = self._assign(self._operation(node, ", ".join(src)))

    def _open_loop(self, loop: UOp, extent: str) -> None:
        """scf.for has no way out, so a loop that can end early is an scf.while whose counter jumps to the end."""
        counter = self.names[loop] = f"%loop{next(self.numbers)}"
        if loop not in self.exits:
            self._open(f"scf.for {counter} = %zero to {extent} step %one")
            return
        self._open(f"scf.while ({counter} = %zero) : (index) -> index")
        self._line(f"scf.condition({self._assign(f'arith.cmpi slt, {counter}, {extent} : index')}) {counter} : index")
        self.depth -= 1
        self._open("} do")
        self._line(f"^pass({counter}: index):")

    def _close_loop(self, loop: UOp) -> None:
        if loop in self.exits:
            following = self._assign(f"arith.addi {self.names[loop]}, %one : index")
            choice = f"arith.select {self.names[self.exits[loop]]}, {self.names[loop.src[0]]}, {following} : index"
            self._line(f"scf.yield {self._assign(choice)} : index")
        self._close()

    def _operation(self, node: UOp, operands: str) -> str:
        if node.op is Ops.CONST:
            return f"arith.constant {_literal(node)} : {_type(node.dtype)}"
        if node.op is Ops.WHERE:
            return f"arith.select {operands} : {_type(node.dtype)}"
        dtype = node.src[0].dtype if node.op in COMPARISONS else node.dtype
        if not dtype.is_float:
            return f"{_ON_INTEGERS[_function_of(node)].format(_sign(dtype))} {operands} : {_type(dtype)}"
        flags = self.fastmath | node.tag if isinstance(node.tag, frozenset) else self.fastmath
        return f"{_ON_FLOATS[_function_of(node)]} {operands}{f' {spelt(flags)}' if flags else ''} : {_type(dtype)}"

    def _load(self, load: UOp, address: str) -> str:
        gates, result = load.src[0].src[2:], _type(load.dtype)
        name = f"%{next(self.numbers)}" if gates else ""
        for gate in gates:
            self._open(f"{name} = scf.if {self.names[gate]} -> {result}")
        value = self._assign(f"memref.load {address}")
        if load.dtype.is_bool:
            value = self._assign(f"arith.cmpi ne, {value}, {self._assign('arith.constant 0 : i8')} : i8")
        if gates:
            self._line(f"scf.yield {value} : {result}")
            self.depth -= 1
            self._open("} else")
            self._line(f"scf.yield {self._assign(self._operation(load.like(0), ''))} : {result}")
            self._close()
        return name or value

    def _store(self, store: UOp, address: str, value: str) -> None:
        gates = store.src[0].src[2:]
        if store.src[1].dtype.is_bool:
            value = self._assign(f"arith.extui {value} : i1 to i8")
        for gate in gates:
            self._open(f"scf.if {self.names[gate]}")
        self._line(f"memref.store {value}, {address}")
        if gates:
            self._close()
