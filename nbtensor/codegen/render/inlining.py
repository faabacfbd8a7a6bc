"""Decide which instructions get a variable of their own in C, and which are written out where they are used."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from nbtensor.codegen.nest import memory_of
from nbtensor.ir import Ops, UOp

_NOT_VALUES = (Ops.INDEX, Ops.AFTER, Ops.GROUP, Ops.END, Ops.ENDIF, Ops.BARRIER, Ops.SPECIAL, Ops.DEFINE_REG)
_FOLD_STEPS = (Ops.ADD, Ops.MUL, Ops.MAX, Ops.AND, Ops.OR)


class Inlining:
    """Instructions are known by their positions, because one node may stand in several loops.

    `named` need a variable. `guarded` serve only a store that has the same gate, and must be written inside it.
    """

    def __init__(self, instructions: Sequence[UOp]) -> None:
        self.named: set[int] = set()
        self.guarded: set[int] = set()
        self._instructions = instructions
        self._users: defaultdict[int, list[int]] = defaultdict(list)
        self._loops: list[tuple[int, ...]] = []  # for each position, where the loops around it begin
        self._ends: dict[int, int] = {}
        self._trace_uses()
        read_until: dict[int, int] = {}
        for position, node in reversed(list(enumerate(instructions))):
            uses = [self._end_of_use(position, user) for user in self._users[position]]
            last = max((read_until.get(use, use) for use in uses), default=position)
            if uses and self._needs_a_name(position, last):
                self.named.add(position)
            elif node.op not in (Ops.STORE, Ops.RANGE, Ops.IF, Ops.BREAK, Ops.CUSTOM):
                read_until[position] = last
            if node.op is Ops.LOAD and position not in self.named:
                self._guard(position)

    def _trace_uses(self) -> None:
        latest: dict[UOp, int] = {}
        loops: tuple[int, ...] = ()
        for position, node in enumerate(self._instructions):
            if node.op is Ops.RANGE:
                loops = (*loops, position)
            elif node.op is Ops.END:
                self._ends[loops[-1]], loops = position, loops[:-1]
            self._loops.append(loops)
            is_access = node.op in (Ops.LOAD, Ops.STORE)
            for source in (*node.src[0].src[1:], *node.src[1:]) if is_access else node.src:
                if node.op not in _NOT_VALUES:
                    self._users[latest[source]].append(position)
            latest[node] = position

    def _end_of_use(self, position: int, user: int) -> int:
        """A use inside a deeper loop lasts as long as that loop."""
        deeper = self._loops[user][len(self._loops[position]) :]
        return self._ends[deeper[0]] if deeper else user

    def _needs_a_name(self, position: int, last: int) -> bool:
        node, users = self._instructions[position], self._users[position]
        if node.op is Ops.LOAD and self._is_overwritten(memory_of(node), position, last):
            return True
        if node.op is Ops.LOAD and node.src[0].pointer.is_one_register:
            return False
        return len(users) > 1 or self._loops[users[0]] != self._loops[position]

    def _is_overwritten(self, memory: UOp, start: int, stop: int) -> bool:
        return any(
            memory_of(node) is memory if node.op is Ops.STORE else memory.op is not Ops.DEFINE_REG
            for node in self._instructions[start:stop]
            if node.op in (Ops.STORE, Ops.BARRIER)
        )

    def _guard(self, position: int) -> None:
        gate, path = self._instructions[position].src[0].src[2:], [position]
        while gate and gate[0].dtype.lanes == 1 and len(users := self._users[path[-1]]) == 1:
            user = self._instructions[users[0]]
            if user.op is Ops.STORE and user.src[0].src[2:] == gate and user.src[1].dtype.lanes == 1:
                self.guarded.update(path)
            if user.op not in _FOLD_STEPS or users[0] in self.named:
                return
            path.append(users[0])
