"""What tracing an operator notes down: the statements of one worker."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count

from nbtensor.ir import DType, Ops, UOp
from nbtensor.ir.args import Shape
from nbtensor.ir.statements import Body, Statement, Storage

NO_JUMPS = (
    "Python's break, continue and return cannot leave an arange loop or an if_ block, and loops cannot be zipped; "
    "put what is to be skipped under if_ or else_"
)


@dataclass(frozen=True)
class Traced:
    """A whole operator."""

    name: str
    grid: Shape
    position: tuple[UOp, ...]
    outputs: tuple[Storage, ...]  # in the order in which they were returned
    body: Body
    names: tuple[tuple[Storage, str], ...]  # what the user calls them, as far as that is known


@dataclass(eq=False)
class Block:
    statements: list[Statement] = field(default_factory=list)
    is_open: bool = True


class Trace:
    """An operator that is being traced."""

    def __init__(self) -> None:
        self.blocks = [Block()]
        self.serials = count()
        self.grid: Shape | None = None
        self.position: tuple[UOp, ...] = ()
        self.outputs: list[Storage] = []
        self.names: dict[Storage, str] = {}
        self.unentered: set[object] = set()  # what if_, elif_ and else_ gave, until a `with` takes it

    def add(self, statement: Statement) -> None:
        self.blocks[-1].statements.append(statement)

    def name(self, dtype: DType) -> UOp:
        return UOp(Ops.NOOP, dtype, arg=next(self.serials))

    def open(self) -> Block:
        self.blocks.append(Block())
        return self.blocks[-1]

    def close(self, block: Block) -> Body:
        if self.blocks.pop() is not block:
            raise SyntaxError(NO_JUMPS)
        if self.unentered and not self.blocks:
            raise SyntaxError("if_, elif_ and else_ act only in a `with` statement, as in `with if_(condition):`")
        block.is_open = False
        return tuple(block.statements)


_tracing: ContextVar[Trace | None] = ContextVar("tracing", default=None)


def current() -> Trace:
    if (trace := _tracing.get()) is None:
        raise RuntimeError("this describes what a worker does, so it belongs inside a function under @operator()")
    return trace


def current_block() -> Block | None:
    return None if (trace := _tracing.get()) is None else trace.blocks[-1]


@contextmanager
def tracing() -> Iterator[Trace]:
    token = _tracing.set(trace := Trace())
    try:
        yield trace
    finally:
        _tracing.reset(token)
        for block in trace.blocks:
            block.is_open = False
