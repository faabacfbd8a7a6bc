"""Which variables some syntax reads and assigns."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp

PRIVATE = "#"  # starts the name of a variable that lives only within one statement or loop
_SEE_THE_FRAME = frozenset(("locals", "vars", "dir", "eval", "exec", "super", "__class__", "breakpoint"))
_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes and all below them, but not the insides of definitions."""
    return chain.from_iterable(map(_with_all_below, nodes))


@lru_cache(maxsize=4096)
def _with_all_below(node: ast.AST) -> list[ast.AST]:
    found, waiting = [], [node]
    while waiting:
        found.append(node := waiting.pop())
        if not isinstance(node, _SCOPES):
            waiting += reversed([*ast.iter_child_nodes(node)])
    return found


def assigned(nodes: Iterable[ast.AST]) -> dict[str, None]:
    """In the order of the source."""
    found: dict[str, None] = {}
    for node in nodes:
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.ClassDef(name):
                found[name] = None
            case ast.alias(name, alias):
                found[alias or name.partition(".")[0]] = None
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
                found[name] = None
            case ast.MatchMapping(rest=str(name)) | ast.AsyncFunctionDef(name):
                found[name] = None
        if isinstance(node, ast.comprehension):
            found |= assigned([node.iter, *node.ifs])
        elif not isinstance(node, _SCOPES):
            found |= assigned(ast.iter_child_nodes(node))
    return found


def mentioned(nodes: Iterable[ast.AST]) -> dict[str, None]:
    """Those that are looked up in the scope around the nodes."""
    found: dict[str, None] = {}
    for node in nodes:
        if isinstance(node, ast.Name):
            found[node.id] = None
        elif isinstance(node, Comprehension):
            own = assigned(loop.target for loop in node.generators)
            found |= _without(mentioned(ast.iter_child_nodes(node)), own) | mentioned([node.generators[0].iter])
        elif isinstance(node, ast.Lambda | ast.FunctionDef):
            body = [node.body] if isinstance(node, ast.Lambda) else node.body
            outer = declared(body)
            own = _without(dict.fromkeys(parameters(node.args)) | assigned(body), outer)
            found |= _without(mentioned(body), own | {n: None for n in outer if outer[n] is ast.Global})
            found |= mentioned([node.args, *getattr(node, "decorator_list", ())])
        else:
            found |= mentioned(ast.iter_child_nodes(node))
    return found


def read_first(body: Iterable[ast.stmt]) -> set[str]:
    """Those that an assignment or a test reads, when no text before it has assigned them."""
    found, earlier = set[str](), set[str]()
    for node in in_scope(body):
        match node:
            case ast.AugAssign(target, value):
                found |= mentioned([target, value]).keys() - earlier - assigned([value]).keys()
            case ast.Assign(_, value) | ast.If(value) | ast.While(value) | ast.Expr(value):
                found |= mentioned([value]).keys() - earlier - assigned([value]).keys()
            case ast.Name() | ast.FunctionDef() | ast.alias() | ast.ExceptHandler():
                earlier.update(assigned([node]))
    return found


@lru_cache(maxsize=4096)
def overwritten(loop: ast.stmt) -> frozenset[str]:
    """Those that it assigns before it reads them. What an earlier run has left in them must not decide its route."""
    return frozenset(assigned([loop]).keys() - read_first([loop]))


def declared(nodes: Iterable[ast.AST]) -> dict[str, type]:
    """With the class of the `global` or `nonlocal` statement."""
    return {
        n: type(node) for node in in_scope(nodes) if isinstance(node, ast.Global | ast.Nonlocal) for n in node.names
    }


def needs_frame(nodes: Iterable[ast.AST]) -> str | None:
    """What keeps the code from running in any function but its own, if anything does."""
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        if isinstance(node, ast.Yield | ast.YieldFrom | ast.Await | ast.AsyncFor | ast.AsyncWith) or getattr(
            node, "is_async", False
        ):
            return "`yield` or `await`"
        if (isinstance(node, ast.Name) and name in _SEE_THE_FRAME) or (
            isinstance(node, ast.alias) and node.name == "*"
        ):
            return f"`{name or 'import *'}`"
        if name.startswith("__") and not name.endswith("__"):
            return f"the private name `{name}`"
    return None


def parameters(args: ast.arguments) -> list[str]:
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [each.arg for each in every if each]


def _without(names: dict[str, None], unwanted: Iterable[str]) -> dict[str, None]:
    dropped = set(unwanted)
    return {name: None for name in names if name not in dropped}
