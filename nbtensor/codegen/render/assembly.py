"""Assembly whose lines know where they came from.

Each line of the LLVM text is given its own number as a debug location. Those survive optimisation as `.loc`
directives, and change no instruction.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from nbtensor.codegen.program import Source
from nbtensor.ir import UOp

_FIRST_NODE = 1_000_000  # clear of the metadata that the text has already
_LOCATION = re.compile(r"\s*\.loc\s+\d+\s+(\d+)")
_SECTION = re.compile(r"\s*\.(section\s.*|text$)")
_FOR_THE_TOOLS = re.compile(r"\s*\.(cfi_|file|type|size|globl|p2align)|\.L(tmp|func_)\w+:|\s*$")


def render(llvm: Source, assemble: Callable[[str], str]) -> Source:
    """`assemble` turns LLVM text into an assembly listing. Constants go last, and the assembler's directives go."""
    code: list[tuple[str, UOp | None]] = []
    constants: list[tuple[str, UOp | None]] = []
    lines, origin = code, None
    for line in assemble(_with_locations(llvm.text)).splitlines():
        if line.lstrip().startswith(".section") and ("debug" in line or "note" in line):
            break
        if section := _SECTION.match(line):
            lines = code if "text" in section[0] else constants
        elif location := _LOCATION.match(line):
            origin = llvm.origins[int(location[1]) - 1] if int(location[1]) else None
        elif not _FOR_THE_TOOLS.match(line):
            is_instruction = re.match(r"\t[a-z]", line)
            lines.append((line.expandtabs(8), origin if is_instruction else None))
    lines = code + constants
    return Source("".join(f"{line}\n" for line, _ in lines), tuple(origin for _, origin in lines))


def _with_locations(text: str) -> str:
    nodes: list[str] = []

    def node(description: str) -> str:
        nodes.append(description)
        return f"!{_FIRST_NODE + len(nodes) - 1}"

    version = node('!{i32 2, !"Debug Info Version", i32 3}')
    file = node('!DIFile(filename: "kernel", directory: "")')
    unit = node(f"distinct !DICompileUnit(language: DW_LANG_C, file: {file}, emissionKind: LineTablesOnly)")
    lines, function = [], ""
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("define "):
            fields = f"file: {file}, unit: {unit}, type: !DISubroutineType(types: !{{}}), spFlags: DISPFlagDefinition"
            function = node(f'distinct !DISubprogram(name: "f", {fields})')
            line = f"{line.removesuffix('{')}!dbg {function} {{"
        elif line.startswith("  ") and ";" not in line:
            line += f", !dbg !DILocation(line: {number}, scope: {function})"
        lines.append(line)
    lines += f"!llvm.module.flags = !{{{version}}}", f"!llvm.dbg.cu = !{{{unit}}}"
    return "\n".join([*lines, *(f"!{number} = {each}" for number, each in enumerate(nodes, _FIRST_NODE))])
