"""A number cannot be filled late. This decides which pending arrays are stored by the launch that computes it."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache

from nbtensor.capture.arrays.cost import has_float_sum, has_matrix_product, has_maximum, is_worth_storing
from nbtensor.capture.arrays.memory import Array, Block
from nbtensor.capture.places import Place, Site
from nbtensor.capture.recorder import Recorder
from nbtensor.table.value import Value


def computed_now(recorder: Recorder, values: Sequence[Value], operands: Sequence[Value]) -> list[Array]:
    """Filled arrays with those values. Work that is cheap to do again, or that will soon be dropped, stays pending."""
    if recorder.nodes and recorder.recomputes and not any(map(is_worth_storing, operands)):
        return [recorder.compute(value) for value in values]
    waiting = recorder.memory.waiting()
    doomed = {block for block, _ in waiting if not block.was_spared and _is_doomed(block, recorder.place, values)}
    lasting = [(block, array) for block, array in waiting if block not in doomed]
    if recorder.recomputes and not any(is_worth_storing(block.value) for block, _ in lasting):
        lasting = []
    may_flush = not doomed and not recorder.memory.selections  # a flush would have NumPy pick those out
    if may_flush or any(block.slot is not None or block.refusal for block, _ in lasting):
        arrays = [recorder.array_of(value) for value in values]
        recorder.flush()
        return arrays
    for block in doomed:
        block.was_spared = True
    return recorder.compute_with(values, lasting)


def _is_doomed(block: Block, now: Hashable, values: Sequence[Value]) -> bool:
    """Whether it is a temporary of this line, or a local of a function that is returning. A bad guess costs time."""
    if block.slot is not None or not (isinstance(block.place, Site) and isinstance(now, Site)):
        return False
    made, here = block.place.place, now.place
    if (made.function, made.source) != (here.function, here.source):
        return False
    if made.line == here.line and made.name is None:
        return True
    # A sum may be grouped differently next time, and an array must not disagree with its own maximum.
    may_disagree = has_float_sum(block.value) and any(map(has_maximum, values))
    return _returns(here) and not may_disagree and not has_matrix_product(block.value)


@lru_cache(1024)
def _returns(place: Place) -> bool:
    return bool(place.source and re.search(r"(^|[:;] *)return\b", place.text))
