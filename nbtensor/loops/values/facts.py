"""What has been learnt of the kinds that a place holds, which lasts from one round of translation to the next."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import TypeVar

from nbtensor.loops import code
from nbtensor.loops.values.base import NEVER, Value, join

Answer = TypeVar("Answer")

_MOST_RANKS = 6  # in one place; an array that gains an axis in each pass would need code for every number of them
_serials = count()


class Fact:
    """The kind of all that one place ever holds. If it widens after code relied on it, the code is written again."""

    _is_asked = False
    usual_count: int | None = None  # of the items of a list or a tuple, if it is made with so many; only a guess

    def __init__(self, kind: Value = NEVER) -> None:
        self._kind, self._same, self._serial = kind, self, next(_serials)
        self._reader: code.Module | None = None

    @property
    def root(self) -> Fact:
        """The one that stands for all that were unified with this."""
        while self._same._same is not self._same:
            self._same = self._same._same
        return self._same

    @property
    def kind(self) -> Value:
        self.root._reader = code.module()
        return self.root._kind

    def asked(self, question: Callable[[Value], Answer], otherwise: Answer) -> Answer:
        """The other answer is for when its kind holds containers of itself, and so leads back here."""
        if (root := self.root)._is_asked:
            return otherwise
        root._is_asked = True
        try:
            return question(self.kind)
        finally:
            root._is_asked = False

    def widen(self, kind: Value) -> None:
        before = self.root._kind
        wider = join(before, kind)
        if wider != before:
            root = self.root  # joining may have unified this very fact
            root._kind = wider if root._kind is before else join(root._kind, wider)
            code.module().is_stale |= root._reader is code.module()
            code.module().is_unsettled |= len({getattr(each, "ndim", 0) for each in wider.options}) > _MOST_RANKS

    def unify(self, other: Fact) -> None:
        """The elder stays the root, or whatever was remembered by it would be made anew for ever."""
        mine, theirs = sorted((self.root, other.root), key=lambda fact: fact._serial)
        if mine is not theirs:
            theirs._same, mine.usual_count = mine, mine.usual_count or theirs.usual_count
            code.module().is_stale = True
            mine.widen(theirs._kind)
