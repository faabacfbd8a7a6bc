"""A loop's machine code for one set of kinds, with all that entering it takes. It holds none of the user's data."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from types import FunctionType
from typing import Any

from nbtensor.backends.cpu.library import Library
from nbtensor.backends.cpu.machine import Machine
from nbtensor.codegen.render.llvm_statements import COLD, Lines, render_apart
from nbtensor.loops import caches, code, cpython, independence
from nbtensor.loops.definitions import Definition, Point
from nbtensor.loops.pacing import Pacing, Spreading
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.translation import functions
from nbtensor.loops.translation.invariants import Permits
from nbtensor.loops.translation.unit import Lessons, Unit
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.known import Known, is_users
from nbtensor.loops.values.records import UsedAsTableError, has_plain_equality
from nbtensor.loops.values.scanning import is_named_tuple, is_plain_class

_MOST_ROUNDS = 40
_BLAS = ("numpy.matmul", "numpy.vecdot", "numpy.linalg", "scipy.linalg")


class Translation:
    """The statements of a loop, before they are compiled."""

    def __init__(
        self, definition: Definition, owner: FunctionType, items: Iterator[Any], lessons: Lessons, is_probe: bool
    ) -> None:
        """A probe is never compiled, so it ends with the first round in which a pass can finish."""
        iterator, unit = [items], Unit(owner, lessons)
        for _ in range(_MOST_ROUNDS):
            self.module = module = code.Module()
            try:
                with module.open():
                    self.shared = functions.write_module(unit, definition, iterator)
            except UsedAsTableError as error:
                lessons.tables.add(error.keys)
                unit = Unit(owner, lessons)
                continue
            if is_probe and unit.completes_passes:
                self.unit = unit
                return
            if module.is_stale and module.is_unsettled:
                break
            if module.is_stale:
                continue
            with module.open():
                self.unit, self.changes = unit, independence.changes_of(unit, definition, functions.LOOP)
                if self.changes and self.changes.last_draw is not unit.last_draw:
                    unit.last_draw = self.changes.last_draw
                    continue
                self.permits = Permits(unit, functions.LOOP) if unit.invariants or module.read_late else None
                if self.permits and self.permits.is_any_refused:
                    continue
                if self.changes:
                    functions.write_tasks(unit.root)
            return
        raise UnsupportedError("variables whose types keep changing")

    @property
    def needs_no_numpy(self) -> bool:
        return not (self.unit.has_array_work or self.obstacles)

    @property
    def calls_blas(self) -> bool:
        return any(name.startswith(_BLAS) for name in self.module.symbols)

    @property
    def obstacles(self) -> list[tuple[int, str]]:
        """The statements that Python must do, by line."""
        return [(point.place[1], point.reason) for point in self.unit.points if point.reason]


class Version:
    garbage, array_room = 1 << 24, 1 << 21  # bytes that may gather before an exit frees them, and of arrays

    def __init__(self, translation: Translation, aside: bool) -> None:
        module, unit = translation.module, translation.unit
        self.listings: list[Lines] = []  # of the modules that are not cold
        self.pacing, self.fused_faults = Pacing(), unit.fused_faults
        self.spreading = Spreading(unit.has_array_work or bool(unit.last_draw))
        self.permits = translation.permits
        self.changes, self.shadow_size = translation.changes, unit.root.variables.shadow.size
        entries = [functions.ENTRY, *((functions.RUN_TASKS, functions.TELL) if self.changes else ())]
        self.library = Library(self.texts_of(module), Machine.host(), entries, module.symbols, aside=aside)
        self.context = ctypes.c_int64 * (module.size // 8)
        self.words = {key: offset // 8 for key, offset in module.offsets.items() if isinstance(key, code.Word)}
        self.likenesses = {
            index: likeness(thing) for index, thing in enumerate(module.held) if index and is_users(thing)
        }
        self.held = [
            None if index < 2 or index in self.likenesses else thing for index, thing in enumerate(module.held)
        ]
        self.inputs = [(given, _index_if_known(fact, module)) for given, fact in unit.inputs.values()]
        self.first_context = self.context()
        for index, thing in enumerate(self.held):
            if (at := self.words.get(cpython.place_of(index))) is not None:
                self.first_context[at] = id(thing)
        self.left_at: set[Point] = set()
        self.guesses = {number: node for node, number in unit.guesses.items()}
        self.points, self.step_lines = unit.points, list(unit.step_lines)
        self.routes, outers = list(unit.routes), list(unit.routes.values())
        self.sharing = [outers.index(outer) for outer in outers]
        self.shared = [outers.index(outer) for outer in translation.shared]
        self.deletable = {name for (owner, name), outer in unit.routes.items() if not owner and outer.is_input}
        self.has_containers = unit.scanner.has_seen_containers
        self.kinds = {line: dict(kinds) for line, kinds in unit.kinds.items()}
        self.sources, self.checks = list(unit.sources), unit.checks

    def texts_of(self, module: code.Module) -> Iterator[str]:
        """The loop itself comes first, as it takes longest."""
        for lines in render_apart(sorted(module.functions, key=lambda each: each.name != functions.LOOP)):
            self.listings += [lines] * (lines[0][0] != COLD)
            yield "\n".join(line for line, _ in lines)

    @property
    def lines(self) -> Lines:
        return [line for listing in self.listings for line in listing]

    def is_ready(self) -> bool:
        """It is linked here, so that the wait is not held against its first entry."""
        return self.library.is_compiled and bool(self.library.addresses)

    @cached_property
    def enter(self) -> Callable[[Any], None]:
        return ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(self.library.addresses[0])

    @cached_property
    def run_tasks(self) -> Callable[[Any, int, int], None]:
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(self.library.addresses[1])

    @cached_property
    def tell(self) -> Callable[[Any, Any], None]:
        return ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self.library.addresses[2])


def _index_if_known(fact: Fact, module: code.Module) -> int | None:
    with module.open():
        return cpython.index_of(fact.kind.thing) if isinstance(fact.kind, Known) else None


def likeness(thing: Any) -> Hashable:
    """Functions or classes that are alike can share machine code. All else that it relies on is checked on entry."""
    if type(thing) is FunctionType:
        return thing.__code__
    if function := caches.function_in(thing):
        return "cached", function.__code__
    if not isinstance(thing, type):
        return None
    sort = thing._fields if is_named_tuple(thing) else is_plain_class(thing)  # type: ignore[attr-defined]
    return sort, has_plain_equality(thing), bool(thing.__dictoffset__), *(base.__qualname__ for base in thing.__mro__)
