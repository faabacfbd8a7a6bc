"""What each stage may hold, as checks that run on it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import Enum

from nbtensor.ir import dtypes
from nbtensor.ir.dtypes import Pointer
from nbtensor.ir.ops import COMPARISONS, POINTWISE, VIEWS, Group, Ops
from nbtensor.ir.uop import UOp

enabled = False  # the tests switch this on; kernels written by hand are verified regardless


class VerificationError(ValueError):
    """A graph breaks the rules of its stage."""


_EVERYWHERE = POINTWISE | {Ops.CONST, Ops.DEFINE_VAR, Ops.NOOP}
_WHOLE_ARRAYS = VIEWS | {Ops.IOTA, Ops.GATHER, Ops.ASSIGN, Ops.REDUCE_AXIS, Ops.SCAN_AXIS, Ops.CUSTOM_KERNEL}
_STORAGE = {Ops.BUFFER, Ops.LUNIQUE, Ops.DEVICE}
_CALLS = {Ops.KERNEL, Ops.AFTER, Ops.UNIQUE, Ops.BUFFER_VIEW, Ops.DEFINE_VAR, Ops.BIND, Ops.CONST}
_MARKERS = {Ops.CONTIGUOUS, Ops.CONTIGUOUS_BACKWARD, Ops.DETACH}
_MEMORY = {Ops.DEFINE_GLOBAL, Ops.DEFINE_LOCAL, Ops.DEFINE_REG, Ops.INDEX, Ops.LOAD, Ops.STORE, Ops.AFTER}
_LOOPS = {Ops.RANGE, Ops.END, Ops.SPECIAL, Ops.BARRIER, Ops.GROUP, Ops.BREAK}
_VECTORS = {Ops.VECTORIZE, Ops.VCONST, Ops.GEP, Ops.CAT, Ops.WMMA}
_INSTRUCTIONS = _MEMORY | _LOOPS | _VECTORS | {Ops.CUSTOM, Ops.CUSTOMI}
_EXPANDED = {Ops.EXP2, Ops.LOG2, Ops.SIN, Ops.POW, Ops.RECIPROCAL, Ops.THREEFRY}
_FLOATS_ONLY = {Ops.EXP2, Ops.LOG2, Ops.SIN, Ops.SQRT, Ops.RECIPROCAL, Ops.TRUNC, Ops.FDIV, Ops.MULACC}
_NO_FLOATS = {Ops.SHL, Ops.SHR, Ops.IDIV, Ops.MOD, Ops.XOR, Ops.OR, Ops.AND, Ops.THREEFRY}
_ARITY = {
    **dict.fromkeys((*Group.unary, *VIEWS, *_MARKERS, Ops.CAST, Ops.BITCAST, Ops.LOAD, Ops.RANGE), 1),
    **dict.fromkeys((*Group.binary, Ops.CMPLE, Ops.STORE, Ops.ASSIGN, Ops.END, Ops.REDUCE, Ops.SCAN), 2),
    **dict.fromkeys(Group.ternary, 3),
}


class Stage(Enum):
    """The stages, each with the ops that it may hold."""

    TENSOR = frozenset(_EVERYWHERE | _WHOLE_ARRAYS | _STORAGE | _MARKERS | {Ops.SINK, Ops.STORE})
    PLAN = frozenset(_STORAGE | _CALLS | {Ops.SINK})
    KERNEL = frozenset(_EVERYWHERE | _INSTRUCTIONS | {Ops.SINK, Ops.IF, Ops.REDUCE, Ops.SCAN, Ops.CONTRACT, Ops.UNROLL})
    PROGRAM = frozenset((_EVERYWHERE | _INSTRUCTIONS | {Ops.LINEAR, Ops.IF, Ops.ENDIF}) - _EXPANDED)


# The ops that no stage may hold, and where they belong.
ELSEWHERE = {
    **dict.fromkeys((Ops.MULTI, Ops.MSELECT, Ops.MSTACK, Ops.COPY, Ops.ALLREDUCE), "in a graph for several devices"),
    **dict.fromkeys((Ops.BUFFERIZE, Ops.PTRCAT), "inside one rewrite of a kernel"),
    **dict.fromkeys((Ops.PROGRAM, Ops.SOURCE, Ops.BINARY, Ops.REWRITE_ERROR), "in the view of a compilation"),
    Ops.ENCDEC: "on a hardware video decoder, which no device of nbtensor's has",
}


def misplacement(node: UOp, complaint: str) -> str:
    return f"{complaint}; it belongs {ELSEWHERE[node.op]}" if node.op in ELSEWHERE else complaint


def checked(graph: UOp, stage: Stage) -> UOp:
    """The graph, verified if verifying is on."""
    if enabled:
        verify(graph, stage)
    return graph


def verify(graph: UOp, stage: Stage) -> None:
    """Raises VerificationError, naming the first node that is wrong and why."""
    for node in graph.toposort():
        for complaint in complaints_about(node, stage):
            raise VerificationError(f"{node!r} {complaint} (in the {stage.name.lower()} stage)")


def complaints_about(node: UOp, stage: Stage) -> Iterator[str]:
    if node.op not in stage.value:
        yield misplacement(node, "is not allowed here")
    if len(node.src) != _ARITY.get(node.op, len(node.src)):
        yield f"needs {_ARITY[node.op]} sources, not {len(node.src)}"
    if node.op in POINTWISE:
        yield from _arithmetic_complaints(node)
    elif stage is Stage.TENSOR:
        yield from _tensor_complaints(node)
    elif stage is Stage.PLAN:
        yield from _call_complaints(node)
    else:
        yield from _kernel_complaints(node)


def _arithmetic_complaints(node: UOp) -> Iterator[str]:
    op, operands = node.op, node.src
    if any(source.shape not in ((), node.shape) for source in operands):
        yield "has sources of different shapes"
    if any(source.dtype.lanes != node.dtype.lanes for source in operands):
        yield "has sources of different widths"
    if any(source.dtype.kind in "Vp" for source in operands):
        yield "needs values as its sources, not addresses or effects"
    if op in (Ops.WHERE, Ops.PATCH):
        if not operands[0].dtype.is_bool:
            yield "needs a bool as its condition"
        operands = operands[1:]
    if op is Ops.BITCAST and operands[0].dtype.itemsize != node.dtype.itemsize:
        yield "changes the width"
    if op in COMPARISONS and not node.dtype.is_bool:
        yield "must give a bool"
    wanted = operands[0].dtype if op in COMPARISONS or op in (Ops.CAST, Ops.BITCAST) else node.dtype
    if any(source.dtype is not wanted for source in operands):
        yield f"mixes {' and '.join(str(source.dtype) for source in operands)}; cast them to one type"
    if op in (_NO_FLOATS if wanted.is_float else _FLOATS_ONLY):
        yield f"is not defined for {wanted}"


def _tensor_complaints(node: UOp) -> Iterator[str]:
    source = node.src[0] if node.src else node
    if node.tag is not None and node.op is not Ops.REDUCE_AXIS:
        yield "still has a tag"
    match node.op:
        case Ops.SINK if any(store.op is not Ops.STORE for store in node.src):
            yield "may hold only stores"
        case Ops.SINK if len({store.src[0] for store in node.src}) != len(node.src):
            yield "stores to one buffer twice"
        case Ops.STORE if source.op is not Ops.BUFFER:
            yield "needs a buffer as its target"
        case Ops.STORE if (source.size, source.dtype) != (node.src[1].size, node.src[1].dtype):
            yield "has a value that does not fit its buffer"
        case Ops.RESHAPE if math.prod(node.arg) != source.size:
            yield "changes the number of elements"
        case Ops.PERMUTE if sorted(node.arg) != list(range(len(source.shape))):
            yield "needs each axis once"
        case Ops.EXPAND | Ops.SHRINK | Ops.FLIP if len(node.arg) != len(source.shape):
            yield "needs one entry for each axis"
        case Ops.EXPAND if any(old not in (1, new) for old, new in zip(source.shape, node.arg, strict=True)):
            yield "may repeat only axes of length one"
        case Ops.SHRINK if any(not 0 <= a <= b <= n for (a, b), n in zip(node.arg, source.shape, strict=True)):
            yield "reaches outside its source"
        case Ops.PAD if any(min(widths) < 0 for widths in node.arg):
            yield "has a negative width"
        case Ops.STRIDED | Ops.ASSIGN if node.arg.span[0] < 0 or node.arg.span[1] >= source.size:
            yield "reaches outside its source"
        case Ops.ASSIGN if node.src[1].dtype is not node.dtype or node.src[1].shape not in ((), node.arg.shape):
            yield "has a value that does not fit its window"
        case Ops.GATHER if any(not at.dtype.is_int or at.shape != node.src[1].shape for at in node.src[1:]):
            yield "needs integer indices of one shape"
        case Ops.REDUCE_AXIS | Ops.SCAN_AXIS if not _can_fold(node.arg[0], node):
            yield "folds only with ADD, MUL or MAX, or integers with OR"


def _call_complaints(node: UOp) -> Iterator[str]:
    if (
        node.op is Ops.BUFFER_VIEW
        and sum(node.arg) * node.dtype.itemsize > node.src[0].size * node.src[0].dtype.itemsize
    ):
        yield "reaches outside its buffer"
    if node.op is Ops.KERNEL:
        body = node.arg.toposort()
        stored = {each.src[0].src[0] for each in body if each.op is Ops.STORE}
        for memory in (each for each in body if each.op is Ops.DEFINE_GLOBAL):
            given = node.src[memory.arg]
            if given.dtype is not memory.pointer.element or given.size < memory.pointer.size:
                yield f"is given {given!r} for {memory!r}"
            is_blank = given.op is Ops.BUFFER_VIEW and given.src[0].op is Ops.BUFFER
            if is_blank and not any(memory in address.toposort() for address in stored):
                yield "reads a temporary that no kernel has written"


def _kernel_complaints(node: UOp) -> Iterator[str]:
    src = node.src
    match node.op:
        case Ops.SINK if node.ranges:
            yield f"leaves loops open: {', '.join(sorted(counter.arg.name for counter in node.ranges))}"
        case Ops.INDEX if len(src) not in (2, 3) or not isinstance(src[0].dtype, Pointer):
            yield "needs a pointer, an offset and perhaps a gate"
        case Ops.INDEX if src[1].dtype.scalar is not dtypes.index:
            yield "needs an offset of type index"
        case Ops.INDEX if len(src) == 3 and not src[2].dtype.is_bool:
            yield "needs a bool as its gate"
        case Ops.LOAD | Ops.STORE if src[0].op is not Ops.INDEX:
            yield "needs an INDEX as its address"
        case Ops.LOAD | Ops.STORE if (src[1:] or [node])[0].dtype.scalar is not src[0].pointer.element.scalar:
            yield f"has a value that does not fit memory of {src[0].pointer.element}"
        case Ops.RANGE if src[0].dtype is not dtypes.index:
            yield "needs an extent of type index"
        case Ops.END | Ops.REDUCE | Ops.SCAN if src[1].op is not Ops.RANGE:
            yield "needs a RANGE as its second source"
        case Ops.REDUCE | Ops.SCAN if not _can_fold(node.arg, node):
            yield "folds only with ADD, MUL or MAX, or integers with OR"
        case Ops.LINEAR:
            yield from _order_complaints(src)


def _order_complaints(instructions: tuple[UOp, ...]) -> Iterator[str]:
    scopes: list[set[UOp]] = [set()]
    for node in instructions:
        if node.op in (Ops.END, Ops.ENDIF):
            if len(scopes) == 1 or node.src[-1] not in scopes.pop():
                yield f"closes {node.src[-1]!r}, which is not the innermost open block"
        elif missing := [source for source in node.src if not any(source in scope for scope in scopes)]:
            yield f"uses {missing[0]!r} where it has no value"
        if node.op in (Ops.RANGE, Ops.IF):
            scopes.append(set())
        scopes[-1].add(node)
    if len(scopes) != 1:
        yield "leaves a block open"


def _can_fold(op: Ops, node: UOp) -> bool:
    return Group.is_reduce(op) or (op is Ops.OR and not node.dtype.is_float)
