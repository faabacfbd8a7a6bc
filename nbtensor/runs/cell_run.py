"""Repeats a cell that runs again, as a function of the variables that it reads whose result is those that it assigns.

A cell ends in a flush anyway, so its launches, and their bits, are the same as if it were recorded.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np

from nbtensor.capture import finalisers
from nbtensor.capture.arrays.error_state import filter_action
from nbtensor.capture.cell import Cell
from nbtensor.capture.harmless import ABSENT
from nbtensor.capture.hooks import Hooks
from nbtensor.capture.loops import names
from nbtensor.capture.places import Place
from nbtensor.ir import UOp
from nbtensor.runs.launcher import Launcher
from nbtensor.runs.naming import Within
from nbtensor.runs.session import Session
from nbtensor.runs.settings import Settings, State
from nbtensor.runs.shortcuts import Shortcuts, taken
from nbtensor.runs.shortcuts.checks import UnrepeatableError
from nbtensor.runs.shortcuts.shortcut import Shortcut
from nbtensor.runs.shortcuts.witness import MOST_BYTES_HELD, Witness

__tracebackhide__ = True

MOST_BYTES_MADE = 1 << 28  # a shortcut fills all its results before it lets go of those that they replace
LONGEST_SECONDS = 0.3  # of a run; an interrupt waits for a shortcut's end, and a long run has nothing to gain

_SIMPLE = ast.Assign | ast.AugAssign | ast.Expr | ast.Delete | ast.Assert | ast.Pass | ast.Break | ast.Continue
_STATEMENTS = _SIMPLE | ast.If | ast.For | ast.While


class Signature(NamedTuple):
    reads: tuple[str, ...]  # its result may rest on what these held before it
    assigns: tuple[str, ...]


class CellRun:
    """One run of a cell, which is recorded, watched as well, or repeated. Its session is to have `hooks`."""

    def __init__(self, cell: Cell, settings: Settings, global_names: dict[str, Any], names: dict[str, Any]) -> None:
        self.cell, self.global_names, self.namespace = cell, global_names, names
        self.past = past = _past_of(cell.work, settings, State.default_device, State.rules)
        is_ordinary = names is global_names and not (settings.check or settings.is_timed)
        self.signature = _signature_of(cell.work) if is_ordinary and past.only_launched else None
        self.hooks = Witness if self.signature and past.shortcuts.is_worth_watching else Hooks

    def run(self, session: Session) -> Any:
        """The value of its last expression."""
        launcher, run, shortcuts = session.launcher, session.run, self.past.shortcuts
        self.cell.run_preamble(self.global_names, self.namespace)
        signature = self.signature if self.signature and self.is_free(self.signature) else None
        if signature and (fitting := shortcuts.find(self.roots(signature))):
            with suppress(UnrepeatableError):
                return launcher.pending.with_recorder(Place(self.cell.source, 1), self.repeated, launcher, *fitting)
            del fitting
        shortcuts.misses += signature is not None
        value = self.watched(session, signature) if signature and self.hooks is Witness else self.recorded(session)
        is_short = perf_counter() - launcher.start - run._compile_seconds < LONGEST_SECONDS
        self.past.only_launched = is_short and bool(run._parts) and not (run._fallbacks or run._loops)
        return value

    def recorded(self, session: Session) -> Any:
        value = self.cell.run_work(self.global_names, self.namespace)
        session.launcher.pending.flush()
        return value

    def is_free(self, signature: Signature) -> bool:
        """Whether it matters to nobody just when the values that it replaces are dropped."""
        replaced = {name: self.namespace.get(name) for name in signature.assigns}
        held = sum(old.nbytes for name in signature.reads if type(old := replaced.get(name)) is np.ndarray)
        is_quiet = not any(map(finalisers.may_run, replaced.values())) and filter_action() != "always"
        return is_quiet and held <= MOST_BYTES_HELD

    def roots(self, signature: Signature) -> tuple[Any, ...]:
        own = {name: self.namespace.get(name, ABSENT) for name in signature.reads}
        return own, {name: getattr(builtins, name, ABSENT) for name, value in own.items() if value is ABSENT}

    def watched(self, session: Session, signature: Signature) -> Any:
        witness = cast(Witness, session.hooks)
        witness.watch(self.roots(signature), self.cell.codes)
        try:
            value = self.recorded(session)
            if not session.run._fallbacks and witness.bytes_held <= MOST_BYTES_MADE:
                with suppress(UnrepeatableError):
                    assigned = {name: self.namespace.get(name, ABSENT) for name in signature.assigns}
                    self.past.shortcuts.keep(witness.shortcut((assigned, value)))
                    self.past.variables |= {graph: part.variables for graph, part in session.run._parts.items()}
            return value
        finally:
            witness.end()

    def repeated(self, launcher: Launcher, shortcut: Shortcut, objects: list[Any]) -> Any:
        launcher.known_variables = self.past.variables  # the results have no names yet
        try:
            assigned, value = taken(shortcut, objects, launcher)
        finally:
            launcher.known_variables = {}
        _assign(self.namespace, assigned)
        self.past.shortcuts.misses = 0
        return value


class _Past:
    """What the earlier runs of one cell have left."""

    only_launched = False  # the last one did, as far as a glance shows, so the next is worth watching

    def __init__(self) -> None:
        self.shortcuts = Shortcuts()
        self.variables: dict[UOp, Mapping[int, Within]] = {}


@lru_cache(128)
def _past_of(tree: ast.Module, *surroundings: object) -> _Past:
    return _Past()


@lru_cache(128)
def _signature_of(tree: ast.Module) -> Signature | None:
    """None if it has a statement with an effect that no hook would see."""
    if not all(isinstance(node, _STATEMENTS) for node in ast.walk(tree) if isinstance(node, ast.stmt)):
        return None
    reads: dict[str, None] = {}
    own: set[str] = set()
    for statement in tree.body:
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        sure = {node for target in targets for node in ast.walk(target) if _is_stored_name(node)}
        others = (node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and node not in sure)
        reads |= dict.fromkeys(name for name in others if name not in own)
        own |= names.assigned(targets).keys()
    return Signature(tuple(reads), tuple(names.assigned(tree.body)))


def _is_stored_name(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _assign(namespace: dict[str, Any], assigned: Mapping[str, Any]) -> None:
    for name, value in assigned.items():
        if value is ABSENT:
            namespace.pop(name, None)
        else:
            namespace[name] = value
