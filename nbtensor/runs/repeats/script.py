"""One pass of a loop as straight lists of calls on registers. A pass changes nothing until all of its checks hold."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Register = int


class UntraceableError(Exception):
    """The pass does something that no script can."""


class MismatchError(Exception):
    """Something is not as it was when the pass was traced. The argument, if any, says which variable or branch."""


# What a call in a script may raise where the user's code would. Python then does the pass, and raises it in its place.
FAILURES = (MismatchError, ArithmeticError, LookupError, TypeError, ValueError, MemoryError)


class Call(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Register, ...]
    result: Register


@dataclass(eq=False)
class Late:
    """A number, or an array in the user's memory, that may differ from pass to pass."""

    example: Any
    register: Register | None
    segment: int = 0  # the first in which it is known
    element: Any = None  # a traced array with no axes that holds it, if kernels compute it
    is_cheap: bool = False  # no reduction leads to it, so kernels do its arithmetic sooner than wait for Python
    source: Any = None  # the user's traced array that it was read from


@dataclass
class Lessons:
    """What earlier scripts of the same loop have shown."""

    varying: set[Hashable] = field(default_factory=set)  # the paths to what is no constant, and like findings
    turns: dict[Hashable, bool] = field(default_factory=dict)  # the usual way of a branch


class Script:
    def __init__(self) -> None:
        self.registers: list[Any] = []  # as they are before any call: constants, and None
        self.unused, self.nothing, self.scope, self.item, self.vectors = (self.new() for _ in range(5))
        self.residence, self.launching = self.new(), self.new()
        self.allocating: list[Call] = []  # once in a run
        self.entry: list[Call] = []  # they read the user's variables, and check them
        self.admitting: list[Call] = []  # they follow those, and bring arrays to the device
        self.segments: list[list[Call]] = [[], []]  # of the pass. A launch ends each, and the last two are still open.
        self.effects: list[Call] = []  # they follow the pass, and cannot fail
        self.moves: dict[Register, Register] = {}  # for the next pass, where each register gets its content
        self.retiring: list[Call] = []  # on the registers of a pass, once there is no more need of them
        self.leaving: list[Call] = []  # on those of the last pass

    @property
    def segment(self) -> int:
        """The one that comes before the launch of what is being traced."""
        return len(self.segments) - 2

    def given(self, registers: list[Any], scope: object, vectors: object) -> list[Any]:
        """A copy of the registers, for an entry."""
        registers = registers.copy()
        registers[self.scope], registers[self.vectors] = scope, vectors
        return registers

    def new(self, content: object = None) -> Register:
        self.registers.append(content)
        return len(self.registers) - 1

    def add(self, calls: list[Call], function: Callable[..., Any], *arguments: Register) -> Register:
        calls.append(Call(function, arguments, self.new()))
        return calls[-1].result


def read_by(calls: Iterable[Call]) -> set[Register]:
    return {register for call in calls for register in call.arguments}


def runner_of(calls: Sequence[Call]) -> Callable[[list[Any]], None]:
    """The calls as one function of the registers. Its text holds only numbers."""
    lines = [
        f"r[{call.result}] = f{number}({', '.join(f'r[{each}]' for each in call.arguments)})"
        for number, call in enumerate(calls)
    ]
    names: dict[str, Any] = {f"f{number}": call.function for number, call in enumerate(calls)}
    exec("\n ".join(["def run(r):", *lines, "pass"]), names)
    run: Callable[[list[Any]], None] = names.pop("run")
    return run


def require(holds: object, *culprit: Hashable) -> None:
    if not holds:
        raise MismatchError(*culprit)


def packed(*items: Any) -> tuple[Any, ...]:
    return items


def listed(*items: Any) -> list[Any]:
    return [*items]
