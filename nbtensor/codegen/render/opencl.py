"""A program as OpenCL C.

Phase N is the kernel `phaseN`, which takes its `parameters`, with an offset after each buffer that is `only_read`.
A task is a work-group. A running kernel cannot be stopped, so it accepts a global offset, to run some tasks at a time.
"""

from __future__ import annotations

from collections.abc import Mapping

from nbtensor.codegen.nest import memory_of, size_of
from nbtensor.codegen.program import Phase, Program, Source
from nbtensor.codegen.render import opencl_memory
from nbtensor.codegen.render.inlining import Inlining
from nbtensor.codegen.render.llvm_values import in_memory
from nbtensor.codegen.render.opencl_memory import Address
from nbtensor.codegen.render.opencl_names import Names
from nbtensor.codegen.render.opencl_values import Binding, Code, Spelling
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir.args import LENGTH
from nbtensor.ir.ops import POINTWISE
from nbtensor.ir.rewrite import substitute

LONGEST_EXPRESSION = 64  # characters, beyond which a value gets a name of its own
_REGISTER_MASK_BYTES = 4


def render(program: Program, names: Mapping[int, str] | None = None, values: Mapping[UOp, str] | None = None) -> Source:
    """The user's names for some buffers, by their numbers, and for some instructions. They may be any text."""
    own = 1 + max((node.arg for node in program.body.toposort() if node.op is Ops.DEFINE_GLOBAL), default=0)
    names = {**dict.fromkeys(range(own, own + len(program.partials)), "partials"), **(names or {})}
    kernels = [_Kernel(n, program, names, values or {}) for n in range(len(program.phases))]
    head = ["#pragma OPENCL FP_CONTRACT OFF  /* round each step, as NumPy does */"]
    if any(node.dtype.name == "float64" for phase in program.phases for node in phase.instructions.src):
        head.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
    helpers = dict.fromkeys(text for kernel in kernels for text in kernel.spell.helpers)
    head += (line for text in helpers for line in text.splitlines())
    lines = [*((line, None) for line in head), *(line for kernel in kernels for line in kernel.lines)]
    return Source("".join(f"{line}\n" for line, _ in lines), tuple(origin for _, origin in lines))


def parameters(phase: Phase) -> list[UOp]:
    """Its buffers, and then its variables."""
    buffers = {node.arg: node for node in phase.instructions.src if node.op is Ops.DEFINE_GLOBAL}
    variables = {node.slot: node for node in phase.instructions.src if node.op is Ops.DEFINE_VAR}
    return [group[number] for group in (buffers, variables) for number in sorted(group)]


def only_read(program: Program) -> set[int]:
    """The buffers that may be windows on one that several share, and so start at an offset."""
    nodes = [node for phase in program.phases for node in phase.instructions.src]
    stored = {memory_of(node) for node in nodes if node.op is Ops.STORE}
    buffers = [node for node in nodes if node.op is Ops.DEFINE_GLOBAL]
    return {node.arg for node in buffers} - {node.arg for node in buffers if node in stored}


def argument_count(program: Program, phase: Phase) -> int:
    windows = only_read(program)
    return sum(1 + (node.op is Ops.DEFINE_GLOBAL and node.arg in windows) for node in parameters(phase))


def _index_type(instructions: tuple[UOp, ...], lengths: Mapping[int, int]) -> str:
    """GPUs take several instructions over arithmetic in 64 bits, so indices have 32 at all lengths that allow it."""
    sizes = [size_of(node) for node in instructions if node.op is Ops.DEFINE_GLOBAL]
    given = {node: UOp.const(lengths[node.slot]) for node in instructions if node.tag == LENGTH}
    indices = substitute(UOp.sink(*sizes, *(node for node in instructions if node.dtype.name == "index")), given)
    is_wide = any(node.op is Ops.DEFINE_VAR or max(-node.lowest, node.highest) >= 2**31 for node in indices.src)
    return "long" if is_wide else "int"


class _Kernel:
    def __init__(self, number: int, program: Program, wishes: Mapping[int, str], called: Mapping[UOp, str]) -> None:
        phase = program.phases[number]
        instructions = phase.instructions.src
        self.phase, self.names, self.spell = (
            phase,
            Names(),
            Spelling(_index_type(instructions, program.lengths), self._named),
        )
        self.lines: list[tuple[str, UOp | None]] = [("", None)]
        self.values: dict[UOp, Code] = {}
        self.declared: set[UOp] = set()
        self.depth, self.origin = 0, None
        self.only_read, self.moves = only_read(program), list[str]()
        loaded, self.stored = ({memory_of(n) for n in instructions if n.op is op} for op in (Ops.LOAD, Ops.STORE))
        self.in_place = any(memory.op is Ops.DEFINE_GLOBAL for memory in loaded & self.stored)

        self._open(f"phase{number}", wishes)
        counters = dict.fromkeys(node.arg.name for node in instructions if node.op is Ops.RANGE)
        self.counters = {counter: self.names.like(counter) for counter in counters}
        inlining, arrays = Inlining(instructions), set(wishes.values())
        for position, node in enumerate(instructions):
            self.origin = program.origins.get(node)
            is_guarded = position in inlining.guarded
            if (value := self._instruction(node, is_guarded=is_guarded)) is not None:
                is_long = len(value.text) > LONGEST_EXPRESSION and not is_guarded
                is_named = position in inlining.named or is_long
                is_called = node in called and node.op in POINTWISE and not is_guarded
                if is_called and program.origins[node].op in POINTWISE and (is_named or called[node] not in arrays):
                    value = self._variable(value, node.dtype, self.names.like(called[node]))
                elif is_named:
                    value = self._kept(node, value)
                self.values[node] = value
        self.lines.append(("}", None))

    def _open(self, name: str, wishes: Mapping[int, str]) -> None:
        declarations = [self._parameter(node, wishes) for node in parameters(self.phase)]
        self._write(f"__kernel __attribute__((reqd_work_group_size({self.phase.group_size}, 1, 1)))")
        self._write(f"void {name}(")
        self.depth = 1
        self._write(*(f"{each}," for each in declarations[:-1]), f"{declarations[-1]})")
        self.lines.append(("{", None))
        self._write(*self.moves)
        for node in dict.fromkeys(self.phase.instructions.src):
            if node.op is Ops.DEFINE_LOCAL:
                self.values[node] = scratch = Code(self.names.numbered("scratch"))
                element = self.spell.type_name(in_memory(node.pointer.element))
                for_vectors = " __attribute__((aligned(64)))" * (self.phase.group_size == 1)
                self._write(f"__local {element} {scratch.text}[{node.pointer.size}]{for_vectors};")
            elif node.op is Ops.SPECIAL:
                self.values[node] = Code(node.arg)
                self._write(f"const {self.spell.index_type} {node.arg} = {self._position(node)};")

    def _parameter(self, node: UOp, wishes: Mapping[int, str]) -> str:
        if node.tag == LENGTH:
            name = self.names.like("length")
            self.values[node] = Code(name) if self.spell.index_type == "int" else Code(f"(long){name}", Binding.UNARY)
            return f"const int {name}"
        if node.op is Ops.DEFINE_VAR:
            self.values[node] = Code(name := self.names.like(f"scalar{node.slot}"))
            return f"const {self.spell.type_name(in_memory(node.dtype))} {name}"
        self.values[node] = Code(name := self.names.like(wishes.get(node.arg, f"buffer{node.arg}")))
        element = self.spell.type_name(in_memory(node.pointer.element))
        declaration = f"__global {'const ' * (node not in self.stored)}{element} *restrict {name}"
        if node.arg not in self.only_read:
            return declaration
        self.moves.append(f"{name} += {(offset := self.names.like(f'{name}_start'))};")
        return f"{declaration}, const long {offset}"

    def _position(self, special: UOp) -> str:
        if special.arg == "item":
            return "get_local_id(0)"
        return f"get_global_offset(0) / {self.phase.group_size} + get_group_id(0)"

    def _write(self, *lines: str) -> None:
        self.lines += (("    " * self.depth + line, self.origin) for line in lines)

    def _kept(self, node: UOp, value: Code) -> Code:
        if node.op is not Ops.LOAD:
            return value if node.op in (Ops.CONST, Ops.VECTORIZE) else self._named(value, node.dtype)
        return self._variable(value, node.dtype, self.names.numbered(self.values[memory_of(node)].text))

    def _named(self, value: Code, dtype: DType) -> Code:
        is_register = any(value.text == self.values[register].text for register in self.declared)
        if value.text.isidentifier() and not is_register:
            return value
        stem = "at" if dtype.scalar is dtypes.index else "test" if dtype.is_bool else "t"
        return self._variable(value, dtype, self.names.numbered(stem))

    def _variable(self, value: Code, dtype: DType, name: str) -> Code:
        self._write(f"const {self.spell.type_name(dtype, value.mask_bytes)} {name} = {value.text};")
        return Code(name, mask_bytes=value.mask_bytes)

    def _instruction(self, node: UOp, *, is_guarded: bool) -> Code | None:
        spell = self.spell
        match node.op:
            case Ops.CONST:
                return spell.literal(node.arg, node.dtype)
            case Ops.VCONST:
                return spell.vector((spell.literal(value, node.dtype.scalar) for value in node.arg), node.dtype)
            case Ops.NOOP:
                return self.values[node.src[0]]
            case Ops.DEFINE_REG if isinstance(node.arg, str):  # a variable or a tensor of a hand-written kernel
                self.values[node] = own = Code(self.names.like(node.arg.partition("#")[0]))
                self.declared.add(node)
                length = "" if node.pointer.is_one_register else f"[{node.pointer.size}]"
                self._write(f"{spell.type_name(node.pointer.element)} {own.text}{length};")
            case Ops.BREAK:
                self._write(f"if ({self.values[node.src[0]].text}) break;")
            case Ops.CUSTOM | Ops.CUSTOMI:
                text = node.arg.format(*(self.values[source].within(Binding.ATOM) for source in node.src))
                if node.op is Ops.CUSTOMI:
                    return Code(f"({spell.type_name(node.dtype)})({text})", Binding.UNARY)
                if node.dtype is not dtypes.void:
                    return self._variable(Code(text), node.dtype, self.names.numbered("t"))
                self._write(f"{text};")
            case Ops.DEFINE_REG:
                mask_bytes = _REGISTER_MASK_BYTES * (node.pointer.element.is_bool and node.pointer.element.lanes > 1)
                self.values[node] = Code(self.names.numbered("total"), mask_bytes=mask_bytes)
            case Ops.RANGE:
                name, extent = self.counters[node.arg.name], self.values[node.src[0]].text
                self.values[node] = Code(name)
                self._write(f"for ({spell.index_type} {name} = 0; {name} < {extent}; {name}++) {{")
                self.depth += 1
            case Ops.IF:
                self._write(f"if ({self.values[node.src[0]].text}) {{")
                self.depth += 1
            case Ops.END | Ops.ENDIF:
                self.depth -= 1
                self._write("}")
            case Ops.BARRIER:
                self._write(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * self.in_place});")
            case Ops.LOAD if node.src[0].pointer.is_one_register:
                return self.values[memory_of(node)]
            case Ops.LOAD:
                address = self._address(node.src[0])
                return opencl_memory.load(spell, address._replace(gate=None) if is_guarded else address, node.dtype)
            case Ops.STORE:
                self._store(node, self.values[node.src[1]], node.src[1].dtype)
            case _ if node.dtype.kind not in "Vp" and node.op not in (Ops.DEFINE_VAR, Ops.SPECIAL):
                return spell.arithmetic(node, [self.values[source] for source in node.src])
        return None

    def _address(self, index: UOp) -> Address:
        memory = memory_of(index)
        size = self.values.get(size_of(memory)) or Code(str(memory.pointer.size))
        return Address(index, self.values[memory].text, size, *(self.values[source] for source in index.src[1:]))

    def _store(self, node: UOp, value: Code, dtype: DType) -> None:
        memory = memory_of(node)
        if not memory.pointer.is_one_register:
            self._write(*opencl_memory.store(self.spell, self._address(node.src[0]), value, dtype))
            return
        register = self.values[memory]
        value = self.spell.mask(value, dtype, register.mask_bytes) if dtype.is_bool else value
        declaration = "" if memory in self.declared else f"{self.spell.type_name(dtype, register.mask_bytes)} "
        self.declared.add(memory)
        self._write(f"{declaration}{register.text} = {value.text};")
