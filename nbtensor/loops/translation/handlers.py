"""`try`. A missing key, a bad index or a division by zero in its own body goes straight to the handler."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from nbtensor.capture.loops import names
from nbtensor.loops import code
from nbtensor.loops.hushing import Hushed, hushed_by
from nbtensor.loops.scope import UnsupportedError, set_to
from nbtensor.loops.translation.exits import Handler
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.loops import Block
from nbtensor.loops.translation.variables import State, merged
from nbtensor.loops.values.known import Known, is_users


def try_block(frame: Frame, node: ast.Try, block: Block) -> None:
    if any(isinstance(each, ast.Yield) for each in names.in_scope(node.body)):
        raise UnsupportedError("`yield` within `try`")
    handlers, after = [_handler(frame, each) for each in node.handlers], list[State]()

    def path(body: Sequence[ast.stmt]) -> None:
        block(frame, body)
        after.append(frame.variables.state)
        code.jump(done)

    def write_with(count: int) -> None:
        """The body, and after it that many handlers."""
        if not count:
            with frame.arm():
                with frame.trying(handlers):
                    block(frame, node.body)
                path(node.orelse)
            return
        with code.block() as handlers[count - 1].start:
            write_with(count - 1)
        with frame.arm():
            frame.variables.state = merged(handlers[count - 1].states)
            path(node.handlers[count - 1].body)

    with code.block() as done:
        write_with(len(handlers))
    frame.variables.state = merged(after)


def with_finally(frame: Frame, node: ast.Try, block: Block) -> None:
    """An error is left to Python, whatever handlers lie beyond."""
    if _may_jump_out([*node.body, *node.handlers, *node.orelse]):
        raise UnsupportedError("a jump out of `with`" if type(node) is Hushed else "a jump through `finally`")
    barrier = Handler((BaseException,), False, len(frame.loops))
    with frame.trying([barrier]), set_to(hushed_by, node if type(node) is Hushed else hushed_by.get()):
        try_block(frame, node, block)
    block(frame, node.finalbody)


def _may_jump_out(nodes: Sequence[ast.AST]) -> bool:
    loops = (each for each in names.in_scope(nodes) if isinstance(each, ast.For | ast.While))
    looped = {inner for each in loops for inner in names.in_scope(each.body)}
    return any(
        isinstance(each, ast.Return | ast.Yield) or (isinstance(each, ast.Break | ast.Continue) and each not in looped)
        for each in names.in_scope(nodes)
    )


def _handler(frame: Frame, node: ast.ExceptHandler) -> Handler:
    """One that needs the exception itself is left to Python, and so are all that come after it."""
    given = node.type.elts if isinstance(node.type, ast.Tuple) else [node.type] if node.type else []
    classes = [_class_of(frame, each) for each in given] if node.type else [BaseException]
    is_native = None not in classes and not node.name and not any(isinstance(n, ast.Raise) for n in ast.walk(node))
    return Handler(tuple(each or BaseException for each in classes), is_native, len(frame.loops))


def _class_of(frame: Frame, node: ast.expr) -> Any:
    if not isinstance(node, ast.Name) or node.id in frame.variables.registers:
        return None
    found = frame.variables.as_it_is(node.id)
    thing = found.thing if isinstance(found, Known) else None
    return thing if isinstance(thing, type) and issubclass(thing, BaseException) and not is_users(thing) else None
