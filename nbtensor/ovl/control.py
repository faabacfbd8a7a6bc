"""Loops and branches that run in the worker, where Python's own act only while the operator is traced."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from types import FrameType
from typing import Any

from nbtensor.ir import UOp, dtypes
from nbtensor.ir.statements import Arm, Body, Branch, Load, Loop
from nbtensor.ovl.assignments import lines_of_blocks_left
from nbtensor.ovl.scalars import Scalar, Variable, converted, is_true, scalar
from nbtensor.ovl.statements import NO_JUMPS, current
from nbtensor.ovl.types import DType, float64, int64


class _Scope:
    """A block of statements. It refuses a variable's name being bound anew inside, which would lose the store."""

    def __init__(self, frame: FrameType) -> None:
        self.frame, self.trace = frame, current()
        self.variables = {name: value for name, value in frame.f_locals.items() if isinstance(value, Variable)}
        self.block = self.trace.open()

    def close(self) -> Body:
        now = self.frame.f_locals
        for name, variable in self.variables.items():
            if variable._block and variable._block.is_open:
                self.trace.names.setdefault(variable._memory, name)
                if not isinstance(now.get(name, variable), Variable):
                    raise SyntaxError(
                        f"`{name} = ...` stores to a variable only in an operator's own source, and only under the "
                        f"name that variable() was given; write `{name} <<= ...`"
                    )
        return self.trace.close(self.block)


@dataclass(frozen=True)
class _Range:
    dtype: DType
    bounds: tuple[UOp, UOp, UOp]

    def __iter__(self) -> Iterator[Scalar]:
        scope = _Scope(sys._getframe(1))
        counter = scope.trace.name(self.dtype._element)
        yield Scalar(counter, self.dtype)
        scope.trace.add(Loop(counter, *self.bounds, scope.close()))


def arange(start: Any, stop: Any = None, step: Any = None) -> Iterable[Scalar]:
    """`for i in arange(...)` is a loop in the worker, whose body is traced once. Its arguments are those of `range`."""
    given = [each for each in (start, stop, step) if each is not None]
    typed = next((each for each in given if isinstance(each, Scalar)), None)
    dtype = typed.dtype if typed is not None else int64 if isinstance(start, Integral) else float64
    start, stop = (0, start) if stop is None else (start, stop)
    step = 1 if step is None else step
    is_plain_step = isinstance(step, Real) and dtype._element.is_int
    stride = UOp.const(step, dtypes.int64) if is_plain_step else converted(step, dtype)
    return _Range(dtype, (converted(start, dtype), converted(stop, dtype), stride))


class _Arm:
    def __init__(self, condition: UOp | None, *, follows: bool) -> None:
        self.condition, self.follows = condition, follows
        current().unentered.add(self)

    def __enter__(self) -> None:
        frame = sys._getframe(1)
        if frame.f_lineno in lines_of_blocks_left(frame.f_code):
            raise SyntaxError(NO_JUMPS)
        current().unentered.discard(self)
        statements = current().blocks[-1].statements
        self.earlier: tuple[Arm, ...] = ()
        self.loads: Body = ()
        if self.follows:
            while statements and isinstance(statements[-1], Load):
                self.loads = (statements.pop(), *self.loads)
            branch = statements.pop() if statements else None
            if not isinstance(branch, Branch) or branch.arms[-1].condition is None:
                raise SyntaxError("elif_ and else_ must directly follow an if_ or an elif_ block")
            self.earlier = branch.arms
        self.scope = _Scope(frame)

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.scope.trace.add(Branch((*self.earlier, Arm(self.loads, self.condition, self.scope.close()))))


def if_(condition: Scalar) -> _Arm:
    """`with if_(condition):` runs its block in the workers for which the condition is not zero."""
    return _Arm(is_true(scalar(condition)._read()), follows=False)


def elif_(condition: Scalar) -> _Arm:
    """`with elif_(condition):` follows an `if_` or another `elif_`."""
    return _Arm(is_true(scalar(condition)._read()), follows=True)


def else_() -> _Arm:
    """`with else_():` runs its block in the workers that took none of the blocks before it."""
    return _Arm(None, follows=True)
