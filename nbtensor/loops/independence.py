"""Finds out whether the passes of a loop may run side by side, with the same result.

They may if no variable goes from one to the next, each writes only its own rows of some arrays, and none needs Python.
"""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator

from nbtensor.capture.loops import names
from nbtensor.ir import statements as tree
from nbtensor.loops import code
from nbtensor.loops.definitions import Definition
from nbtensor.loops.translation.shadow import Shadow
from nbtensor.loops.translation.unit import Unit
from nbtensor.loops.values.arrays import ELEMENTS, Array

# These do nothing in a task.
_EXITING = ("leave.", "note_waiting.", "must_exit.")


def written_by_rows(unit: Unit, definition: Definition, root: str) -> list[str] | None:
    """The variables whose arrays it writes, or None if its passes may depend on one another."""
    loop, body = definition.loop, definition.body
    if not isinstance(loop, ast.For) or unit.has_other_effects or any(point.reason for point in unit.points):
        return None
    if any(outer.is_assigned and (outer.is_input or outer.is_shared) for outer in unit.outers.values()):
        return None
    counter = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) and loop.target.elts else loop.target
    if not isinstance(counter, ast.Name) or counter.id in names.assigned(
        [*body, *getattr(loop.target, "elts", ())[1:]]
    ):
        return None
    written = _stored_to(body)
    if not written or _ends_early(body) or not all(_is_reached_by_row(name, counter.id, body) for name in written):
        return None
    outers = [unit.routes.get((0, name)) for name in written]
    if not all(
        each and not (each.is_assigned or each.is_seen_by_calls) and type(each.fact.kind) is Array for each in outers
    ):
        return None
    return written if _touches_only_elements(root) else None


def _stored_to(body: list[ast.stmt]) -> list[str]:
    """The variables at the bottom of its subscripted targets. Anything else there counts as one without a name."""
    found: dict[str, None] = {}
    for node in names.in_scope(body):
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            holder = node.value
            while isinstance(holder, ast.Subscript):
                holder = holder.value
            found[getattr(holder, "id", "")] = None
    return list(found)


def _ends_early(body: list[ast.stmt]) -> bool:
    inner = (node for node in names.in_scope(body) if isinstance(node, ast.For | ast.While))
    of_inner_loops = {each for node in inner for each in names.in_scope(node.body)}
    return any(
        isinstance(node, ast.Return) or (isinstance(node, ast.Break) and node not in of_inner_loops)
        for node in names.in_scope(body)
    )


def _is_reached_by_row(name: str, counter: str, body: list[ast.stmt]) -> bool:
    nodes = [node for statement in body for node in ast.walk(statement)]
    unexplained = {node for node in nodes if isinstance(node, ast.Name) and node.id == name}
    for node in names.in_scope(body):
        match node:
            case ast.Subscript(holder, ast.Name(index) | ast.Tuple([ast.Name(index), *_])) if index == counter:
                unexplained.discard(holder)
            case ast.Attribute(holder, "shape"):
                unexplained.discard(holder)
    return not unexplained


def _touches_only_elements(root: str) -> bool:
    """Whether its code writes nothing else that tasks share, and writes elements only by a subscript of its own."""
    module = code.module()
    functions, regions = {each.name: each for each in module.functions}, list(module.numbers)
    waiting, seen = [root], {root}
    while waiting:
        if (function := functions[name := waiting.pop()]).use == "cold":
            return False
        for statement in _flat(function.body, set()):
            match statement:
                case tree.Store(_, tree.Storage("region", number)) if not _is_private(regions[number]):
                    if regions[number] != ELEMENTS or name != root:
                        return False
                case tree.Call(_, str(callee)) if callee in functions:
                    if callee not in seen and not callee.startswith(_EXITING):
                        seen.add(callee)
                        waiting.append(callee)
                case tree.Call(_, callee, _, is_pure):
                    if not (is_pure or callee in ("fetestexcept", "feclearexcept") or _is_ufunc(callee, name)):
                        return False
    return True


def _is_private(region: Hashable) -> bool:
    return isinstance(region, Shadow | code.Word) or region == "stack"


def _is_ufunc(callee: object, caller: str) -> bool:
    return caller.startswith("through_loop.") and str(callee).startswith("numpy.")


def _flat(body: tree.Body, exits: set[int]) -> Iterator[tree.Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, tree.Branch):
            for arm in statement.arms:
                yield from _flat(arm.body, exits)
        elif (inner := getattr(statement, "body", None)) and id(inner) not in exits:
            exits.add(id(inner))
            yield from _flat(inner, exits)
