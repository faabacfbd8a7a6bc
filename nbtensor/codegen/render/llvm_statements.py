"""Functions made of statements, as LLVM IR.

Addresses are 64-bit integers. A DEFINE_GLOBAL is the address of the symbol that it names, and a DEFINE_REG that of
some bytes on the stack. An expression is written where it is first needed, so one that only an exit uses costs nothing.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence

from nbtensor.codegen.render.llvm_arithmetic import arithmetic
from nbtensor.codegen.render.llvm_text import RARELY, RARELY_METADATA, Text, Value, constant
from nbtensor.codegen.render.llvm_values import in_memory, type_name
from nbtensor.ir import DType, Ops, UOp, dtypes
from nbtensor.ir import statements as tree

PLAIN_LOOPS = "; plain loops, for LLVM to vectorise"
GLUE = "; mostly calls, which LLVM need only tidy"
COLD = "; seldom run, and not worth optimising"

_HEADINGS = {"glue": GLUE, "cold": COLD, "entry": COLD}  # by use
_COPIED = {PLAIN_LOOPS: ("inline", "hot", "near"), GLUE: ("inline",), COLD: ("inline",)}
_ENOUGH_LINES = {PLAIN_LOOPS: 400, GLUE: 800, COLD: 3000}  # for a module, which then takes some 40 ms
_USES = {"inline": "alwaysinline", "near": "noinline", "apart": "noinline"}
_ATTRIBUTES = 'nounwind "no-builtins"'
_UNROLL_SPARINGLY = '!2 = !{!"llvm.loop.unroll.runtime.disable"}'
_ONE_VECTOR = '!{!"llvm.loop.interleave.count", i32 1}'  # at a time, which compiles sooner and suits short rows


Lines = list[tuple[str, int | None]]  # each with the line of the user's code whose work it does


def render(functions: Sequence[tree.Function]) -> Lines:
    """One module, of which only the entries can be called."""
    module = _Module(PLAIN_LOOPS)
    for function in functions:
        module.add(function, is_exported=function.use == "entry")
    return module.finished()


def render_apart(functions: Sequence[tree.Function]) -> Iterator[Lines]:
    """Modules that can be compiled side by side. Each has its own copy of the functions that it may inline."""
    by_name, exported = {each.name: each for each in functions}, set[str]()
    wanted = [each.name for each in functions if each.use not in _COPIED[PLAIN_LOOPS]]
    while waiting := [by_name[name] for name in wanted if name not in exported]:
        module = _Module(heading := _heading_of(waiting[0]))
        copied = {each.name for each in functions if each.use in _COPIED[heading]}
        own = (each.name for each in waiting if _heading_of(each) == heading and each.name not in module.defined)
        while name := module.lacking(copied) or (len(module.lines) < _ENOUGH_LINES[heading] and next(own, "")):
            module.add(by_name[name], is_exported=name in wanted and name not in exported)
        exported |= module.defined.intersection(wanted)
        wanted += [name for name in module.mentioned if name in by_name and name not in module.defined]
        yield module.finished()


def _heading_of(function: tree.Function) -> str:
    return _HEADINGS.get(function.use, PLAIN_LOOPS)


class _Module:
    def __init__(self, heading: str) -> None:
        self.text = Text()
        self.lines: Lines = [(heading, None)]
        self.defined: set[str] = set()
        self.mentioned: dict[str, str] = {}  # the symbols, with their declarations
        self.regions: dict[int, int] = {}  # the number of each one's metadata
        self.loops: list[str] = []
        self.metadata = 3

    def add(self, function: tree.Function, *, is_exported: bool) -> None:
        self.defined.add(function.name)
        _Function(self, function).write("" if is_exported else "internal ")

    def lacking(self, names: Container[str]) -> str:
        """One of those, which it mentions and does not define."""
        return next((name for name in self.mentioned if name in names and name not in self.defined), "")

    def finished(self) -> Lines:
        others = (declaration for name, declaration in self.mentioned.items() if name not in self.defined)
        regions = (f'!{n} = !{{!{n + 1}, !{n + 1}, i64 0}}\n!{n + 1} = !{{!"{n}", !1}}' for n in self.regions.values())
        ending = [*self.text.declarations, *others, RARELY_METADATA, '!1 = !{!"memory"}', _UNROLL_SPARINGLY]
        return [*self.lines, *((line, None) for line in "\n".join([*ending, *regions, *self.loops]).split("\n"))]

    def region(self, number: int) -> int:
        if number not in self.regions:
            self.regions[number], self.metadata = self.metadata, self.metadata + 2
        return self.regions[number]

    def loop(self, *hints: str) -> int:
        self.loops.append(f"!{self.metadata} = distinct !{{{', '.join([f'!{self.metadata}', '!2', *hints])}}}")
        self.metadata += 1
        return self.metadata - 1


class _Function:
    def __init__(self, module: _Module, function: tree.Function) -> None:
        self.module, self.text, self.function = module, module.text, function
        self.names: dict[UOp, Value] = {}
        self.expressions: dict[UOp, Value] = {}  # those written in the blocks that lead here, oldest first
        self.pointers: dict[UOp, str] = {}  # for the addresses among them
        self.variables: dict[int, str] = {}
        self.ends: dict[tree.Block, str] = {}
        self.exits: dict[int, str] = {}
        self.ways_out: list[tuple[str, tree.Body]] = []
        self.lines: list[tuple[str, int | None]] = []
        self.line: int | None = None
        self.has_ended = False  # so that nothing is written until the next label

    def write(self, linkage: str) -> None:
        text, function = self.text, self.function
        self.names = {name: Value(name.dtype, f"%given{n}") for n, name in enumerate(function.parameters)}
        text.allocations.clear()
        self.body(function.body)
        for label, body in self.ways_out:  # which may lead to more
            self.end("unreachable", label)
            self.body(body)
        self.end("unreachable")
        self.collect()
        parameters = ", ".join(str(self.names[name]) for name in function.parameters)
        signature = f'{linkage}{_result_type(function.results)} @"{function.name}"({parameters})'
        opening = [f"define {signature} {_USES.get(function.use, '')} {_ATTRIBUTES} {{", *text.allocations]
        self.module.lines += [*((line, None) for line in opening), *self.lines, ("}", None), ("", None)]

    def collect(self) -> None:
        """Gives what was written since the last call to the current line."""
        self.lines += [(line, self.line) for line, _ in self.text.lines]
        self.text.lines.clear()

    def label(self, stem: str) -> str:
        return f"{stem}{next(self.text.numbers)}"

    def end(self, instruction: str, next_label: str = "") -> None:
        if not self.has_ended:
            self.text.write(instruction)
        self.has_ended = not next_label
        if next_label:
            self.text.label(next_label)

    def body(self, body: tree.Body) -> None:
        expressions, pointers = len(self.expressions), len(self.pointers)
        for statement in body:
            self.statement(statement)
        while len(self.expressions) > expressions:
            self.expressions.popitem()
        while len(self.pointers) > pointers:
            self.pointers.popitem()

    def statement(self, statement: tree.Statement) -> None:
        text = self.text
        if self.has_ended:
            self.text.label(self.label("dead"))  # it may name values that other dead code uses
            self.has_ended = False
        match statement:
            case tree.Load():
                self.names[statement.result] = self.load(statement.storage, statement.index)
            case tree.Store():
                if statement.index or statement.storage.number not in self.function.unread:
                    self.store(self.value(statement.value), statement.storage, statement.index)
            case tree.Inserted(body, line):
                self.collect()
                outer, self.line = self.line, line or self.line
                for inner in body:
                    self.statement(inner)
                self.collect()
                self.line = outer
            case tree.Exit(condition, body):
                if id(body) not in self.exits:
                    self.ways_out.append((self.exits.setdefault(id(body), self.label("exit")), body))
                self.jump(self.exits[id(body)], condition, is_rare=True)
            case tree.Branch(arms):
                self.branch(arms)
            case tree.Block():
                self.block(statement)
            case tree.Jump(block, condition, is_rare):
                self.jump(self.ends[block], condition, is_rare)
            case tree.Loop():
                self.loop(statement)
            case tree.Call():
                self.call(statement)
            case tree.Return(values):
                results, packed = [*map(self.value, values)], "poison"
                result_type = _result_type(self.function.results)
                for number, each in enumerate(results if len(results) > 1 else ()):
                    packed = text.assign(dtypes.void, f"insertvalue {result_type} {packed}, {each}, {number}").name
                self.end(f"ret {result_type} {packed}" if len(results) > 1 else f"ret {(*results, 'void')[0]}")

    def jump(self, target: str, condition: UOp | None, is_rare: bool) -> None:
        if condition is None or condition.lowest:
            self.end(f"br label %{target}")
        else:
            stay = self.label("stay")
            self.end(f"br {self.value(condition)}, label %{target}, label %{stay}{RARELY * is_rare}", stay)

    def branch(self, arms: Sequence[tree.Arm]) -> None:
        after = self.label("after")
        for arm in arms:
            otherwise = after if arm is arms[-1] else self.label("else")
            if arm.condition is not None:
                then, odds = self.label("then"), RARELY if arm.is_rare else ""
                self.end(f"br {self.value(arm.condition)}, label %{then}, label %{otherwise}{odds}", then)
            self.body(arm.body)
            self.end(f"br label %{after}", otherwise)

    def block(self, block: tree.Block) -> None:
        start, end = self.label("repeat" if block.repeats else "block"), self.label("end")
        self.ends[block] = end
        if block.repeats:
            self.end(f"br label %{start}", start)
        self.body(block.body)
        self.end(f"br label %{start}, !llvm.loop !{self.module.loop()}" if block.repeats else f"br label %{end}", end)

    def loop(self, loop: tree.Loop) -> None:
        text, (start, stop, step) = self.text, map(self.value, (loop.start, loop.stop, loop.step))
        name = self.label("loop")
        self.end(f"br label %{name}.start", f"{name}.start")
        self.end(f"br label %{name}", name)
        counter = text.assign(start.dtype, f"phi i64 [{start.name}, %{name}.start], [%{name}.next, %{name}.end]")
        self.names[loop.counter] = counter
        more = text.assign(dtypes.bool_, f"icmp slt {counter}, {stop.name}")
        self.end(f"br {more}, label %{name}.body, label %{name}.done", f"{name}.body")
        self.body(loop.body)
        self.end(f"br label %{name}.end", f"{name}.end")
        text.write(f"%{name}.next = add nsw {counter}, {step.name}")
        hints = [_ONE_VECTOR, *[f'!{{!"llvm.loop.vectorize.width", i32 {loop.lanes}}}'] * bool(loop.lanes)]
        self.end(f"br label %{name}, !llvm.loop !{self.module.loop(*hints)}", f"{name}.done")

    def call(self, call: tree.Call) -> None:
        text, arguments = self.text, [*map(self.value, call.arguments)]
        result_type = _result_type([result.dtype for result in call.results])
        if isinstance(call.function, UOp):
            function = text.assign(dtypes.void, f"inttoptr {self.value(call.function)} to ptr").name
        else:
            function = f'@"{call.function}"'
            types = ", ".join(type_name(argument.dtype) for argument in arguments)
            purity = " willreturn memory(none)" * call.is_pure
            self.module.mentioned[call.function] = f"declare {result_type} {function}({types}) nounwind{purity}"
        instruction = f"call {result_type} {function}({', '.join(map(str, arguments))})"
        if not call.results:
            text.write(instruction)
            return
        packed = text.assign(call.results[0].dtype, instruction)
        for number, result in enumerate(call.results):
            part = f"extractvalue {result_type} {packed.name}, {number}"
            self.names[result] = packed if len(call.results) == 1 else text.assign(result.dtype, part)

    # Memory

    def load(self, storage: tree.Storage, index: Sequence[UOp]) -> Value:
        dtype = in_memory(storage.dtype) if index else storage.dtype
        value = self.text.assign(dtype, f"load {type_name(dtype)}, {self.address(storage, index)}")
        return value if dtype is storage.dtype else self.text.assign(storage.dtype, f"icmp ne {value}, 0")

    def store(self, value: Value, storage: tree.Storage, index: Sequence[UOp]) -> None:
        if index and value.dtype.is_bool:
            value = self.text.assign(dtypes.uint8, f"zext {value} to i8")
        self.text.write(f"store {value}, {self.address(storage, index)}")

    def address(self, storage: tree.Storage, index: Sequence[UOp]) -> str:
        if not index:
            if storage.number not in self.variables:
                self.variables[storage.number] = name = f"%{self.label('variable')}"
                self.text.allocations.append(f"  {name} = alloca {type_name(storage.dtype)}")
            return f"ptr {self.variables[storage.number]}"
        base, offset = index
        while base.op is Ops.ADD and Ops.CONST is base.src[1].op is offset.op:
            base, offset = base.src[0], offset.like(offset.arg + base.src[1].arg)
        if base.op is Ops.DEFINE_REG:  # which LLVM can then keep in registers
            address = self.stack_memory(base)
        elif not (address := self.pointers.get(base, "")):
            address = self.pointers[base] = self.text.assign(dtypes.void, f"inttoptr {self.value(base)} to ptr").name
        if offset.op is not Ops.CONST or offset.arg:
            # Only if addresses cannot wrap does LLVM read every second element by whole vectors.
            further = f"getelementptr inbounds i8, ptr {address}, {self.value(offset)}"
            address = self.text.assign(dtypes.void, further).name
        return f"ptr {address}, align {min(storage.dtype.itemsize, 8)}, !tbaa !{self.module.region(storage.number)}"

    def stack_memory(self, node: UOp) -> str:
        if node not in self.names:
            self.names[node] = Value(node.dtype, name := f"%{self.label('local')}")
            self.text.allocations.append(f"  {name} = alloca [{int(node.arg[1])} x i8], align 16")
        return self.names[node].name

    # Expressions

    def value(self, expression: UOp) -> Value:
        known = self.expressions
        if not expression.src:
            return self.instruction(expression)
        if expression not in known:
            for node in expression.toposort(lambda node: bool(node.src) and node not in known):
                known[node] = self.instruction(node)
        return known[expression]

    def instruction(self, node: UOp) -> Value:
        match node.op:
            case Ops.DEFINE_VAR:
                return self.names[node]
            case Ops.CONST:
                return constant(node.arg, node.dtype)
            case Ops.DEFINE_GLOBAL:
                self.module.mentioned.setdefault(node.arg, f'@"{node.arg}" = external global i8')
                return Value(node.dtype, f'ptrtoint (ptr @"{node.arg}" to i64)')
            case Ops.DEFINE_REG:
                return self.text.assign(node.dtype, f"ptrtoint ptr {self.stack_memory(node)} to i64")
        return arithmetic(self.text, node, [*map(self.value, node.src)])


def _result_type(results: Sequence[DType]) -> str:
    names = [*map(type_name, results)] or ["void"]
    return names[0] if len(names) == 1 else f"{{{', '.join(names)}}}"
