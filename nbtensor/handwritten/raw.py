"""From a body of raw UOps to a `Handwritten` kernel: verify it, find its workers, and check its accesses.

In a user's body an INDEX has one index for each axis of its tensor, and then perhaps a gate.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, reduce
from string import Formatter
from typing import NamedTuple

from nbtensor.codegen.nest import CLOSERS, ungrouped
from nbtensor.handwritten.assembling import NO_OVERRUN, TRUE, Checks, assemble, both, store, worse
from nbtensor.handwritten.bounds import LARGEST, Knowledge
from nbtensor.ir import Axis, AxisKind, Ops, UOp, dtypes
from nbtensor.ir.args import Shape
from nbtensor.ir.handwritten import Handwritten, Output
from nbtensor.ir.own_graphs import ARITHMETIC, value_complaints
from nbtensor.ir.verify import Stage, VerificationError, complaints_about, misplacement

_TEXT = (Ops.CUSTOM, Ops.CUSTOMI)
_EFFECTS = (Ops.STORE, Ops.END, Ops.GROUP, Ops.CUSTOM)
_ALLOWED = ARITHMETIC | {
    *_TEXT,
    *_EFFECTS,
    *CLOSERS,
    Ops.SCAN,
    Ops.RANGE,
    Ops.CONST,
    Ops.DEFINE_GLOBAL,
    Ops.INDEX,
    Ops.LOAD,
}


class Parameter(NamedTuple):
    """The argument of a DEFINE_GLOBAL in a user's body."""

    role: str  # "input" or "output"
    number: int
    shape: Shape

    def __str__(self) -> str:
        return f"{self.role} {self.number}"


@lru_cache(256)
def from_uops(name: str, body: UOp, tensors: tuple[UOp, ...]) -> Handwritten:
    effects = [effect for root in (body.src if body.op is Ops.SINK else [body]) for effect in ungrouped(root)]
    root = UOp(Ops.GROUP, src=effects)
    for node in root.toposort():
        for complaint in _complaints(node, tensors):
            raise VerificationError(f"{name}: {node!r} {complaint}")
    if root.ranges:
        left = ", ".join(sorted(counter.arg.name for counter in root.ranges))
        raise VerificationError(f"{name} leaves loops open: {left}; close each with `end` or `reduce`")
    workers, effects = _workers_of(root)
    translation = _Translation(workers)
    for node in root.toposort():
        translation.add(node)
    position = tuple(translation.counters[worker] for worker in workers)
    outputs = [Output(each.arg.shape, each.pointer.element) for each in tensors if each.arg.role == "output"]
    done = [translation.new[effect] for effect in effects]
    return assemble(name, position, outputs, done, translation.overrun, translation.checks.messages)


def _complaints(node: UOp, tensors: tuple[UOp, ...]) -> Iterator[str]:
    op, src = node.op, node.src
    if op not in _ALLOWED:
        yield misplacement(node, "is not something that a kernel of raw UOps can hold")
    yield from value_complaints(node)
    if op is Ops.INDEX:
        yield from _address_complaints(node)
        return
    if op is Ops.STORE and not all(map(_is_value, src[1:])):
        yield "needs a value to store; `load` gives the one at an address"
    yield from complaints_about(node, Stage.KERNEL)
    if op is Ops.DEFINE_GLOBAL and node not in tensors:
        yield "is not a tensor of this call"
    if op in (Ops.LOAD, Ops.STORE) and src[0].src[0].arg.role != ("input" if op is Ops.LOAD else "output"):
        yield "cannot do that: inputs are only read, and outputs are only written"
    if op is Ops.RANGE and not (isinstance(node.arg, Axis) and node.arg.kind is AxisKind.LOOP and node.extent > 0):
        yield "must be a plain loop of at least one pass; make one with UOp.range(name, extent)"
    if op in (Ops.GROUP, Ops.END) and not all(map(_is_effect, src[:1] if op is Ops.END else src)):
        yield "needs effects, such as stores, and not values"
    if (node.dtype is dtypes.void) != (op in _EFFECTS) and op is not Ops.CUSTOM:
        yield "has the wrong type; an effect is void, and a value is not"
    if op is Ops.END and src[1].src[0].op is not Ops.CONST and any(src[1] not in e.ranges for e in ungrouped(src[0])):
        yield f"holds an effect that does not depend on {src[1].arg.name}"
    if op in (Ops.REDUCE, Ops.SCAN) and (node.dtype is not src[0].dtype or node.dtype is dtypes.float16):
        yield "needs a value of its own type, which cannot be float16"
    if op in _TEXT:
        yield from _text_complaints(node)


def _is_effect(node: UOp) -> bool:
    return node.dtype is dtypes.void


def _is_value(node: UOp) -> bool:
    return node.dtype.kind in "biuf"


def _address_complaints(address: UOp) -> Iterator[str]:
    if not address.src or address.src[0].op is not Ops.DEFINE_GLOBAL or address.dtype != address.src[0].dtype:
        yield "needs one of the kernel's tensors as its first source; write x[i, j]"
    shape, (at, _) = address.src[0].arg.shape, _parts_of(address.src)
    if len(at) != len(shape) or not all(each.dtype.is_int for each in at):
        yield f"needs an integer for each axis of the shape {shape}, and then perhaps a bool as its gate"


def _text_complaints(node: UOp) -> Iterator[str]:
    if not all(map(_is_value, node.src)):
        yield "needs values as its sources"
    try:
        fields = [(field, spec, how) for _, field, spec, how in Formatter().parse(node.arg) if field is not None]
    except (TypeError, ValueError):
        fields = [("", "", None)]
    if not set(fields) <= {(str(number), "", None) for number in range(len(node.src))}:
        yield "needs text in which {0}, {1} and so on stand for its sources, and other braces are doubled"


def _parts_of(src: tuple[UOp, ...]) -> tuple[tuple[UOp, ...], UOp]:
    """The indices and the gate."""
    return (src[1:-1], src[-1]) if src[-1].dtype.is_bool else (src[1:], TRUE)


def _workers_of(root: UOp) -> tuple[list[UOp], list[UOp]]:
    """The outer loops that all the effects share, as far as their passes are independent, and what is inside them."""
    folded = {node.src[1] for node in root.toposort() if node.op in (Ops.REDUCE, Ops.SCAN)}
    workers, effects = list[UOp](), list(root.src)
    while effects and all(effect.op is Ops.END and effect.src[1] is effects[0].src[1] for effect in effects):
        counter, inside = effects[0].src[1], [inner for effect in effects for inner in ungrouped(effect.src[0])]
        is_closed_again = any(node.op is Ops.END and node.src[1] is counter for node in UOp.sink(*inside).toposort())
        if counter in folded or counter.src[0].op is not Ops.CONST or is_closed_again:
            break
        workers, effects = [*workers, counter], inside
    return workers, effects


class _Translation:
    """The user's indices become int64, which may wrap and may be divided by zero, as the compiler's own may not."""

    def __init__(self, workers: list[UOp]) -> None:
        self.workers = workers
        self.new: dict[UOp, UOp] = {}
        self.counters: dict[UOp, UOp] = {}  # outer before inner; a loop of one pass has zero
        self.accesses: dict[UOp, tuple[tuple[UOp, ...], UOp, UOp]] = {}  # the indices, the gate and the checks
        self.checks, self.overrun = Checks(), NO_OVERRUN

    def add(self, node: UOp) -> None:
        src = tuple(self.new[source] for source in node.src)
        dtype = dtypes.int64 if node.dtype is dtypes.index else node.dtype
        match node.op:
            case Ops.RANGE:
                self.counters[node] = self._counter(node, src[0])
                new = self.counters[node].cast(dtype)
            case Ops.INDEX:
                self._check(new := node, src)
            case Ops.LOAD:
                at, gate, _ = self.accesses[node.src[0]]
                new = UOp(Ops.LOAD, dtype, at, node.src[0].src[0].arg.number)
                new = new if gate is TRUE else gate.where(new, 0)
            case Ops.STORE:
                at, gate, is_valid = self.accesses[node.src[0]]
                new = store(node.src[0].src[0].arg.number, at, src[1], both(gate, is_valid), self._own_loops(node))
            case Ops.END | Ops.REDUCE | Ops.SCAN:
                counter = self.counters[node.src[1]]
                new = node.replace(dtype=dtype, src=(src[0], counter)) if counter.op is Ops.RANGE else src[0]
            case Ops.CAST | Ops.BITCAST if src[0].dtype is dtype:
                new = src[0]
            case _:
                new = node.replace(dtype=dtype, src=src)
        self.new[node] = new

    def _counter(self, loop: UOp, extent: UOp) -> UOp:
        if extent.lowest == extent.highest == 1:
            return UOp.const(0)
        length = Knowledge().exact(extent)
        assert length is not None
        index = length.node if length.highest <= LARGEST else length.node.minimum(LARGEST)
        return UOp.range(f"{loop.arg.name}#{len(self.counters)}", index if index.lowest >= 0 else index.maximum(0))

    def _own_loops(self, node: UOp) -> list[UOp]:
        loops = (new for old, new in self.counters.items() if old in node.ranges and old not in self.workers)
        return [counter for counter in loops if counter.op is Ops.RANGE]

    def _check(self, address: UOp, src: tuple[UOp, ...]) -> None:
        (index, gate), tensor = _parts_of(src), address.src[0].arg
        running = (self.new[loop] < self.new[loop.src[0]] for loop in self.counters if loop in address.ranges)
        known = Knowledge().assuming(reduce(both, running, gate))
        verb = "reading" if tensor.role == "input" else "writing"
        at, is_valid, overrun = self.checks.access(f"in {verb} {tensor}", index, tensor.shape, known)
        self.accesses[address] = at, gate, is_valid
        if overrun is not NO_OVERRUN:
            overrun = overrun if gate is TRUE else gate.where(overrun, 0)
            self.overrun = worse(self.overrun, overrun.reduce(Ops.MAX, *self._own_loops(address)))
