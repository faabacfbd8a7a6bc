"""One loop and all that it calls. It is translated in rounds, until nothing that the code relied on has widened."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

from nbtensor.ir import UOp
from nbtensor.loops import code, cpython, homes
from nbtensor.loops.definitions import Definition, Point
from nbtensor.loops.restated.marks import changes_only_its_own
from nbtensor.loops.values.base import Layout, Value
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.scanning import Scanner
from nbtensor.loops.values.text import Text

Made = TypeVar("Made")

LINES_OF_A_SOURCE = 1_000_000


@dataclass
class Lessons:
    """What running a loop has shown, for the next time that it is compiled."""

    wide: set[ast.stmt] = field(default_factory=set)  # statements whose integers passed 64 bits
    results: dict[ast.AST, list[Any]] = field(default_factory=dict)  # miniatures of what library calls gave
    first_kinds: dict[str, Value] = field(default_factory=dict)  # of the plain variables, before the first pass
    lost_bets: set[ast.AST] = field(default_factory=set)  # loops that are to check each pass on its own
    tables: set[tuple[str, ...]] = field(default_factory=set)  # the keys of dicts that only look like records
    unassuming: set[ast.stmt] = field(default_factory=set)  # statements whose models kept giving up
    wrong_guesses: set[ast.AST] = field(default_factory=set)  # operations whose first way kept exiting
    unfused: set[ast.stmt] = field(default_factory=set)  # statements whose fused arithmetic has had a fault
    stretches: bool = False  # an axis whose length is not fixed has turned out to be broadcast
    fixes_lengths: bool = True  # tiny arrays have had the same shapes on every entry


@dataclass(eq=False)
class Outer:
    """A variable that lives in Python. If only the loop's own statements use it, it is copied to registers."""

    fact: Fact = field(default_factory=Fact)
    is_assigned: bool = False
    is_seen_by_calls: bool = False
    is_input: bool = False

    @property
    def is_shared(self) -> bool:
        return self.is_assigned and self.is_seen_by_calls

    def learn(self, name: str) -> None:
        before = self.is_assigned, self.is_shared, self.is_assigned and self.is_input
        setattr(self, name, True)
        code.module().is_stale |= before != (self.is_assigned, self.is_shared, self.is_assigned and self.is_input)


class Input(NamedTuple):
    """On entry, `fetch(holder, *keys)` is unboxed into the context."""

    fetch: Callable[..., Any]
    holder: int
    keys: tuple[Hashable, ...]


class Invariant(NamedTuple):
    """A result that may be kept from pass to pass."""

    definition: Definition
    arrays: list[tuple[str, UOp]]  # that it rests on: their variables and their owners
    calls_python: bool


class Unit:
    root: Any  # the frame of the loop itself
    last_draw: ast.stmt | None = None  # of independent passes

    def __init__(self, owner: Any, lessons: Lessons) -> None:
        """The owner is a function that can see the loop's variables."""
        self.owner, self.lessons = owner, lessons
        self.scanner = Scanner(lessons.fixes_lengths, lessons.tables)
        self.memory: dict[Hashable, Any] = {}
        self.model: tuple[Any, ...] | None = None  # the one that is being compiled, with the kinds of its arguments
        self.unrepeatable: set[ast.AST] = set()  # loops whose strips have turned out to have effects
        self.disturbed: set[ast.AST] = set()  # generator expressions that are made before an argument with effects
        self.ungrouped: set[ast.stmt] = set()  # statements with an effect on a condition
        self.changing: dict[Definition, set[str]] = {}  # the variables whose elements may be stored to
        self.escaping: set[object] = set()  # the lambdas that Python may come to keep
        self.unfit_models: set[Hashable] = set()
        self.guesses: dict[ast.AST, int] = {}  # the operations whose guesses may exit, numbered from one
        self.sources: dict[str, int] = {}
        self.outers: dict[Hashable, Outer] = {}

    def begin_round(self) -> None:
        self.points: list[Point] = []
        self.inputs: dict[Hashable, tuple[Input, Fact]] = {}
        self.routes: dict[tuple[int, str], Outer] = {}
        self.functions: dict[Any, tuple[str, bool]] = {}
        self.step_lines: dict[tuple[int, str, int], int] = {}  # by owner, function name and line
        self.kinds: dict[int, dict[str, str]] = {}  # of the variables that each line assigns
        self.checks: dict[int, dict[ast.AST | None, None]] = {}  # what each line may exit for; None is arithmetic
        self.fused_faults: dict[int, ast.stmt] = {}  # by the offset of the bytes that would mute several operations
        self.invariants: dict[code.Word, Invariant] = {}  # by their permits
        self.has_array_work = self.completes_passes = False
        cpython.index_of(self.owner)

    def note_unfit(self) -> None:
        """Comes before anything that a model must not do, such as need Python."""
        if self.model:
            self.unfit_models.add(self.model)
            code.module().is_stale = True

    def note_effect(self) -> None:
        """For one through other code, which only a model that Python can finish may have."""
        if self.model and changes_only_its_own(self.model[0]):
            self.note_unfit()

    def line_of(self, definition: Definition, node: ast.stmt) -> int:
        """A number for a line of any of the cells and files that the loop reaches. The loop's own comes first."""
        if self.model:  # which is no code of the user's
            return 0
        return self.sources.setdefault(definition.source, len(self.sources)) * LINES_OF_A_SOURCE + node.lineno

    @contextmanager
    def within_model(self, model: tuple[Any, ...] | None) -> Iterator[None]:
        outer, self.model = self.model, model
        try:
            yield
        finally:
            self.model = outer

    def remembered(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self.memory:
            self.memory[key] = make()
        return cast(Made, self.memory[key])

    def outer(self, owner: Any, name: str) -> Outer:
        key = homes.home_of(owner, name).key
        found = self.outers.get(key) or self.outers.setdefault(key, Outer())
        self.routes[cpython.index_of(owner), name] = found
        return found

    def need(self, outer: Outer, owner: Any, name: str) -> None:
        """Makes the variable an input."""
        fetch = homes.own_value if outer.is_assigned else homes.value_or_builtin
        if not outer.is_input:
            outer.learn("is_input")
            outer.fact.widen(self.scanner.kind_of([fetch(owner, name)]))
            if owner is self.owner and outer.is_assigned and name in self.lessons.first_kinds:
                outer.fact.widen(self.lessons.first_kinds[name])
        self.inputs.setdefault(outer, (Input(fetch, cpython.index_of(owner), (name,)), outer.fact))

    def fetched(self, fetch: Callable[..., Any], holder: object, keys: tuple[Hashable, ...], scan: Any = None) -> Value:
        key = fetch, id(holder), keys
        kind_of = scan or (lambda thing: self.scanner.kind_of([thing]))
        _, fact = self.remembered(key, lambda: (holder, Fact(kind_of(fetch(holder, *keys)))))
        self.inputs.setdefault(key, (Input(fetch, cpython.index_of(holder), keys), fact))
        return code.once(key, lambda: read_input(key, fact))

    def constant(self, text: str | bytes) -> Value:
        return self.fetched(_second, None, (text,), lambda _: Text(type(text), len(text) == 1, text))


def _second(holder: object, key: object) -> object:
    return key


def read_input(key: Hashable, fact: Fact) -> Value:
    layout = Layout(fact.kind)
    return layout.load(code.in_context((key, layout.size), layout.size), 0, key)


def write_input(key: Hashable, fact: Fact, value: Value) -> None:
    layout = Layout(fact.kind)
    layout.store(value, code.in_context((key, layout.size), layout.size), 0, key)
