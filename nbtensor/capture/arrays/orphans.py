"""The inputs that the user's code has dropped, and that only pending work keeps in memory."""

from __future__ import annotations

import sys
from collections import Counter

from nbtensor.capture.arrays.memory import Array, Memory, owner_of

ALLOWANCE = 48 << 20  # bytes


def may_have_grown(memory: Memory) -> bool:
    """They pile up only as new inputs come."""
    return memory.input_bytes > max(ALLOWANCE, memory.searched_bytes)


def are_too_many(memory: Memory) -> bool:
    """Whether they take over half as much again as the arrays in use. NumPy, too, holds one beside its successor."""
    memory.searched_bytes = memory.input_bytes
    unused, used = _sizes(memory)
    used += sum(array.nbytes for block, array in memory.waiting() if block.slot is None)
    return sum(unused) - max(unused, default=0) > ALLOWANCE + used // 2


def _sizes(memory: Memory) -> tuple[list[int], int]:
    """The bytes of each orphan, and those of all the other inputs. A wrong count of references only moves a flush."""
    arrays, holders = _held(memory)
    for key in [key for key in arrays if arrays[key].base is not None]:
        owner = id(owner_of(arrays[key]))
        arrays[owner] = owner_of(arrays[key])
        holders[owner] += owner != key and not _other_references(arrays, holders, key)
    owners = [key for key in arrays if id(owner_of(arrays[key])) == key]
    unused = [arrays[key].nbytes for key in owners if not _other_references(arrays, holders, key)]
    return unused, sum(arrays[key].nbytes for key in owners) - sum(unused)


def _held(memory: Memory) -> tuple[dict[int, Array], Counter[int]]:
    """By id, each array of a span, and the number of spans that hold it."""
    spans = {id(span): span for span in (*memory.spans, *memory.overwritten)}.values()
    return {id(span.array): span.array for span in spans}, Counter(id(span.array) for span in spans)


def _other_references(arrays: dict[int, Array], holders: Counter[int], key: int) -> int:
    return sys.getrefcount(arrays[key]) - holders[key] - 2  # the dict's own, and the argument
