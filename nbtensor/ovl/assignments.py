"""Make `name = value` store to a variable, where Python would only bind the name anew.

In: an operator's function. Out: a twin, in which each assignment to a name that `variable()` made calls a hook.
"""

from __future__ import annotations

import ast
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from nbtensor.ovl.functions import variable
from nbtensor.ovl.scalars import Scalar, Variable
from nbtensor.ovl.statements import current

_HOOK, _PENDING = "_nbtensor_assignment", "_nbtensor_pending"


class _Assignment:
    """One statement, made just before it runs. Each reader gives what its name is bound to at that moment."""

    def __init__(self, /, **readers: Callable[[], object]) -> None:
        self.start = next(current().serials)
        self.before = {name: _bound(read) for name, read in readers.items()}

    @staticmethod
    def now(value: Any) -> Any:
        """What a variable holds, which a later store does not change."""
        return Scalar(value._read(), value.dtype) if isinstance(value, Variable) else value

    def finish(self, *values: Any) -> list[object]:
        """What the names are to be bound to. All is read before anything is stored, so `a, b = b, a` swaps."""
        bindings, stores = [], []
        for (name, old), value in zip(self.before.items(), values, strict=True):
            if isinstance(value, Variable) and value._memory.number > self.start:
                current().names[value._memory] = name
            elif isinstance(old, Variable) and old._block and old._block.is_open:
                stores.append((old, self.now(value)))
                value = old
            bindings.append(value)
        for target, value in stores:
            target <<= value
        return bindings


def _bound(read: Callable[[], object]) -> object:
    try:
        return read()
    except NameError:
        return None


def with_stores(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function itself, if it has no source or makes no variable."""
    if not isinstance(function, FunctionType) or (definition := _definition_of(code := function.__code__)) is None:
        return function
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True)) | {_HOOK: CellType(_Assignment)}
    rewriter = _Rewriter(function.__globals__)
    definition = rewriter.visit(definition)
    if not rewriter.has_changed:
        return function
    module: Any = ast.parse(f"def enclosing({', '.join(cells)}): pass")
    definition.decorator_list, definition.name = [], f"{code.co_name}_"
    module.body[0].body = [definition]
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        enclosing = next(_code_in(compile(ast.fix_missing_locations(module), code.co_filename, "exec")))
    new = next(inner for inner in _code_in(enclosing) if inner.co_name == definition.name)
    closure = tuple(cells[name] for name in new.co_freevars)
    twin = FunctionType(new.replace(co_name=code.co_name), function.__globals__, None, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


@lru_cache(256)
def lines_of_blocks_left(code: CodeType) -> frozenset[int]:
    """Where a `with` ends in a jump. Python would take it while tracing, and so for every worker."""
    definition = _definition_of(code)
    blocks = (node for node in ast.walk(definition) if isinstance(node, ast.With)) if definition else ()
    left = (block for block in blocks if isinstance(block.body[-1], ast.Return | ast.Break | ast.Continue))
    return frozenset(line for block in left for line in range(block.lineno, block.items[-1].context_expr.lineno + 1))


def _code_in(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def _definition_of(code: CodeType) -> ast.FunctionDef | None:
    """An indented function is parsed inside an `if`, which keeps its lines and columns for tracebacks."""
    try:
        lines, first = inspect.getsourcelines(code)
        is_indented = lines[0][0].isspace()
        with warnings.catch_warnings(action="ignore"):
            module: Any = ast.parse("if True:\n" * is_indented + "".join(lines))
    except (OSError, SyntaxError):
        return None
    definition = module.body[0].body[0] if is_indented else module.body[0]
    if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
        return None
    return ast.increment_lineno(definition, first - 1 - is_indented)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, namespace: Mapping[str, object]) -> None:
        self.namespace, self.has_changed = namespace, False
        self.names: set[str] = set()
        self.copied: set[str] = set()  # those that `=` or `+=` stores to, as no program of opveclib's does

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, inside = self.names, list(ast.walk(node))
        self.names = {name for each in inside if isinstance(each, ast.Nonlocal) for name in each.names} & outer
        assigned, outer_copied = set[str](), self.copied
        for each in inside:
            if isinstance(each, ast.Assign | ast.AnnAssign):
                (self.names if self._makes_a_variable(each.value) else assigned).update(_targets(each))
            elif isinstance(each, ast.AugAssign) and not isinstance(each.op, ast.LShift):
                assigned.update(_targets(each))
        self.copied = self.names & assigned
        self.generic_visit(node)
        self.names, self.copied = outer, outer_copied
        return node

    def _makes_a_variable(self, value: ast.expr | None) -> bool:
        match value:
            case ast.Tuple(items) | ast.List(items):
                return any(map(self._makes_a_variable, items))
            case ast.ListComp(item) | ast.GeneratorExp(item):
                return self._makes_a_variable(item)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
                return name == "variable" or self.namespace.get(name) is variable
        return False

    def _copying(self, value: ast.expr) -> ast.expr:
        """After `old = total`, `total = ...` leaves `old` as it was, as it would a Python number."""
        if isinstance(value, ast.Tuple | ast.List):
            value.elts = list(map(self._copying, value.elts))
        if not (isinstance(value, ast.Name) and value.id in self.copied):
            return value
        return ast.copy_location(
            ast.Call(ast.Attribute(ast.Name(_HOOK, ast.Load()), "now", ast.Load()), [value], []), value
        )

    def visit_Assign(self, node: ast.Assign | ast.AnnAssign) -> list[ast.stmt]:
        if node.value is None:
            return [node]
        node.value = self._copying(node.value)
        if not (names := [name for name in _targets(node) if name in self.names]):
            return [node]
        self.has_changed = True
        listed, readers = ", ".join(names), ", ".join(f"{name}=lambda: {name}" for name in names)
        hooks = ast.parse(f"{_PENDING} = {_HOOK}({readers})\n{listed}, = {_PENDING}.finish({listed})")
        for part in ast.walk(hooks):
            ast.copy_location(part, node)
        return [hooks.body[0], node, hooks.body[1]]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> list[ast.stmt]:
        return self.visit_Assign(node)


def _targets(statement: ast.Assign | ast.AnnAssign | ast.AugAssign) -> list[str]:
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    nodes = (node for target in targets for node in ast.walk(target))
    return list(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)))
