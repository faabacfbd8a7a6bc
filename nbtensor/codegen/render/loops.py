"""A program as Python-like loops, as its schedule left it: before maths is expanded and lanes become vectors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping
from typing import NamedTuple

from nbtensor.codegen.nest import CLOSERS, FLATTENED, chain, kind_of, memory_of, with_chains_ordered
from nbtensor.codegen.ordering import linearise
from nbtensor.codegen.program import Program, Source
from nbtensor.ir import AxisKind, Ops, UOp, dtypes
from nbtensor.ir.trace import tracking

LONGEST_EXPRESSION = 60  # characters, beyond which a value gets a name of its own

_LOOPS = {
    AxisKind.LOOP: "range",
    AxisKind.THREAD: "tasks",
    AxisKind.LOCAL: "work_items",
    AxisKind.UPCAST: "lanes",
    AxisKind.UNROLL: "unrolled",
}
_OPERATORS = {  # each with how tightly it binds
    **{op: (sign, 1) for op, sign in {Ops.CMPLT: "<", Ops.CMPLE: "<=", Ops.CMPEQ: "==", Ops.CMPNE: "!="}.items()},
    Ops.OR: ("|", 2),
    Ops.XOR: ("^", 3),
    Ops.AND: ("&", 4),
    Ops.SHL: ("<<", 5),
    Ops.SHR: (">>", 5),
    Ops.ADD: ("+", 6),
    Ops.SUB: ("-", 6),
    Ops.POW: ("**", 9),
    **{op: (sign, 7) for op, sign in {Ops.MUL: "*", Ops.FDIV: "/", Ops.IDIV: "//", Ops.MOD: "%"}.items()},
}
_ORDERING = (Ops.AFTER, Ops.GROUP, Ops.END, Ops.DEFINE_REG)
_UNARY, _ATOM = 8, 10
_STORAGE = {Ops.DEFINE_GLOBAL: "buffer", Ops.DEFINE_LOCAL: "scratch", Ops.DEFINE_REG: "total"}


class _Expression(NamedTuple):
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def render(program: Program, names: Mapping[int, tuple[str, int]] | None = None, apart: Container[UOp] = ()) -> Source:
    """`names` gives some buffers an array to lie in, and a start there. Values in `apart` get lines of their own."""
    lengths = {slot: f"length{number or ''}" for number, slot in enumerate(program.lengths)}
    lines: list[tuple[str, UOp | None]] = [
        (f"{name} = {program.lengths[slot]}  # given at launch", None) for slot, name in lengths.items()
    ]
    origins = dict(program.origins)
    for number, phase in enumerate(program.phases, 1):
        if len(program.phases) > 1:
            lines.append((f"# phase {number}", None))
        with tracking(origins):
            instructions = linearise(with_chains_ordered(phase.loops, _as_they_run), fused=False, for_reading=True).src
        lines += ((text, origins.get(node)) for text, node in _Listing(instructions, names or {}, lengths, apart).lines)
    return Source("".join(f"{text}\n" for text, _ in lines), tuple(origin for _, origin in lines))


def _as_they_run(closer: UOp, counters: list[UOp]) -> list[UOp]:
    """Lanes and copies are no real loops. Written as loops, they must stand around any work that is done once each."""
    own = UOp.sink(chain(closer)[1]).toposort(lambda node: node.op not in CLOSERS)
    needs = [source.ranges.intersection(counters) for node in own for source in node.src if source.op in CLOSERS]
    is_misplaced = any(kind_of(counter) in FLATTENED for need in needs for counter in need)
    return sorted(counters, key=lambda counter: -sum(counter in need for need in needs)) if is_misplaced else counters


class _Listing:
    def __init__(
        self,
        instructions: tuple[UOp, ...],
        names: Mapping[int, tuple[str, int]],
        lengths: Mapping[int, str],
        apart: Container[UOp],
    ) -> None:
        self.names, self.lengths = names, lengths
        self.lines: list[tuple[str, UOp]] = []
        self.values: dict[UOp, _Expression] = {}
        self.depths: dict[UOp, int] = {}
        self.depth = self.temporaries = 0
        uses = Counter(source for node in set(instructions) for source in node.src)
        used_deeper: set[UOp] = set()
        for node in instructions:
            self.depths[node] = self.depth
            used_deeper.update(source for source in node.src if self.depths.get(source, self.depth) < self.depth)
            self.depth += (node.op is Ops.RANGE) - (node.op is Ops.END)
        self.reads: dict[UOp, set[UOp]] = {}  # the memory that each expression would read where it is written out
        users = ((position, node) for position, node in enumerate(instructions) if node.op not in _ORDERING)
        last_use = {source: position for position, node in users for source in node.src}
        for position, node in enumerate(instructions):
            if node.op is Ops.STORE and isinstance(memory_of(node).arg, str):
                for value, memories in list(self.reads.items()):
                    if memory_of(node) in memories and last_use.get(value, 0) > position:
                        self._name(value)
            self._write(node, named=uses[node] > 1 or node in used_deeper or node in apart)

    def _name(self, node: UOp) -> None:
        self._line(f"t{self.temporaries} = {self.values[node].text}", node)
        self.values[node], self.temporaries = _Expression(f"t{self.temporaries}"), self.temporaries + 1
        del self.reads[node]

    def _line(self, text: str, node: UOp) -> None:
        self.lines.append(("    " * self.depth + text, node))

    def _write(self, node: UOp, *, named: bool) -> None:
        src = [self.values.get(source, _Expression("")) for source in node.src]
        if node.op is Ops.RANGE:
            self.values[node] = _Expression(node.arg.name)
            self._line(f"for {node.arg.name} in {_LOOPS[kind_of(node)]}({src[0].text}):", node)
            self.depth += 1
        elif node.op is Ops.END:
            self.depth -= 1
            self.reads = {value: read for value, read in self.reads.items() if node.src[1] not in value.ranges}
        elif node.op is Ops.STORE:
            self._line(f"{src[0].text} = {src[1].text}{self._gate(node, ' if {}')}", node)
        elif node.op is Ops.BREAK:
            self._line(f"if {src[0].text}: break", node)
        elif node.op is Ops.CUSTOM and node.dtype is dtypes.void:
            self._line(self._expression(node, src).text, node)
        elif node.op is Ops.BARRIER:
            self._line("barrier()", node)
        elif node.op is not Ops.GROUP:
            value = self._expression(node, src)
            is_simple = (
                node.dtype.kind == "p" or node.dtype is dtypes.index or value.text.isidentifier() or not node.src
            )
            self.values[node] = value
            if node.dtype.kind != "p":
                own = {memory_of(node)} if node.op is Ops.LOAD else set()
                self.reads[node] = own.union(*(self.reads.get(source, ()) for source in node.src))
            if not is_simple and (named or len(value.text) > LONGEST_EXPRESSION):
                self._name(node)

    def _home(self, memory: UOp) -> tuple[str, int]:
        while memory.op not in _STORAGE:
            memory = memory.src[0]
        given = self.names.get(memory.arg) if memory.op is Ops.DEFINE_GLOBAL else None
        return given or (f"{_STORAGE[memory.op]}{memory.arg}", 0)

    def _gate(self, access: UOp, form: str) -> str:
        return "".join(form.format(self.values[gate].text) for gate in access.src[0].src[2:])

    def _negated(self, term: UOp) -> str:
        """`j * 4` for the term `j * -4`, and nothing for one that is no negative multiple."""
        if term.op is not Ops.MUL or term.src[1].op is not Ops.CONST or term.src[1].arg >= 0:
            return ""
        return f"{self.values[term.src[0]].within(_OPERATORS[Ops.MUL][1])} * {-term.src[1].arg}".removesuffix(" * 1")

    def _expression(self, node: UOp, src: list[_Expression]) -> _Expression:
        if node.op is Ops.XOR and node.dtype.is_bool and src[1].text == "True":
            return _Expression(f"not {src[0].within(1)}", 0)
        if node.op in _OPERATORS:
            sign, binding = _OPERATORS[node.op]
            if node.op is Ops.ADD and node.src[1].op is Ops.CONST and node.src[1].arg < 0:
                return _Expression(f"{src[0].within(binding)} - {-node.src[1].arg}", binding)
            if node.op is Ops.ADD and node.dtype is dtypes.index and (negated := self._negated(node.src[1])):
                return _Expression(f"{src[0].within(binding)} - {negated}", binding)
            return _Expression(
                f"{src[0].within(binding + (node.op is Ops.POW))} {sign} {src[1].within(binding + 1)}", binding
            )
        if node.op is Ops.DEFINE_REG and isinstance(node.arg, str):
            return _Expression(node.arg.replace("#", "_"))
        if node.op in _STORAGE:
            return _Expression(self._home(node)[0])
        match node.op:
            case Ops.CONST:
                return _Expression(str(node.dtype.numpy.type(node.arg)), _UNARY if node.arg < 0 else _ATOM)
            case Ops.DEFINE_VAR:
                return _Expression(self.lengths.get(node.slot, f"scalar{node.slot}"))
            case Ops.NEG:
                return _Expression(f"-{src[0].within(_UNARY)}", _UNARY)
            case Ops.INDEX:
                offset = f"{src[1].text} + {start}" if (start := self._home(node.src[0])[1]) else src[1].text
                return src[0] if node.pointer.is_one_register else _Expression(f"{src[0].text}[{offset}]")
            case Ops.CUSTOM | Ops.CUSTOMI:
                return _Expression(f"target_text({', '.join((repr(node.arg), *(each.text for each in src)))})")
            case Ops.LOAD if len(node.src[0].src) == 3:
                return _Expression(src[0].text + self._gate(node, " if {} else 0"), 0)
            case Ops.LOAD | Ops.AFTER | Ops.NOOP:
                return src[0]
        functions = {Ops.MATH: node.arg, Ops.CAST: node.dtype.name, Ops.BITCAST: f"as_{node.dtype.name}"}
        return _Expression(f"{functions.get(node.op, node.op.name.lower())}({', '.join(each.text for each in src)})")
