"""Let launches that differ only in where they read and write share one kernel, as the passes of a loop over `x[k]` do.

In: launches. Out: the same launches, in which offsets that vary among those of one form are given at launch.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.rewrite import rebuild
from nbtensor.ir.trace import tracking
from nbtensor.schedule.plan import Launch

FEWEST_FORMS_ALIKE = 2
_TAKE_OFFSETS = (Ops.ADD, Ops.INDEX, Ops.CMPLT)


def share_kernels(launches: Sequence[Launch]) -> tuple[Launch, ...]:
    bodies = dict.fromkeys(launch.body for launch in launches)
    if len(bodies) < FEWEST_FORMS_ALIKE:
        return tuple(launches)
    alike: defaultdict[UOp, list[UOp]] = defaultdict(list)
    sizes = Counter(map(_outline, bodies))
    for body in bodies:
        if sizes[_outline(body)] >= FEWEST_FORMS_ALIKE:
            alike[_form_of(body)].append(body)
    varying: dict[UOp, tuple[int, ...]] = {}
    for group in alike.values():
        if len(group) >= FEWEST_FORMS_ALIKE:
            columns = zip(*([node.src[side].arg for node, side in _offsets(body)] for body in group), strict=True)
            varying |= dict.fromkeys(group, tuple(at for at, values in enumerate(columns) if len(set(values)) > 1))
    return tuple(_given(launch, varying[launch.body]) if launch.body in varying else launch for launch in launches)


@lru_cache(256)
def _offsets(body: UOp) -> list[tuple[UOp, int]]:
    """Each constant that is added to an index, compared with one, or is one: its user, and its place among sources."""
    return [
        (node, side)
        for node in body.toposort(lambda node: node.op is not Ops.RANGE)
        for side, source in enumerate(node.src if node.op in _TAKE_OFFSETS else ())
        if source.op is Ops.CONST and source.dtype is dtypes.index
    ]


@lru_cache(256)
def _outline(body: UOp) -> tuple[UOp, ...]:
    """Its loops and buffers, which bodies of one form have in common."""
    return tuple(node for node in body.toposort() if node.op in (Ops.RANGE, Ops.DEFINE_GLOBAL))


def _form_of(body: UOp) -> UOp:
    return _with_variables(body, range(len(_offsets(body))), -len(_offsets(body)), 0)


def _given(launch: Launch, numbers: Sequence[int]) -> Launch:
    origins, offsets = dict(launch.origins), _offsets(launch.body)
    values = [node.src[side].arg for node, side in map(offsets.__getitem__, numbers)]
    sizes = [node.pointer.size for node in launch.body.toposort() if node.op is Ops.DEFINE_GLOBAL]
    reach = 1 << max(map(abs, (*values, *sizes))).bit_length()
    with tracking(origins):
        body = _with_variables(launch.body, numbers, len(launch.scalars) + len(launch.constants), reach)
    return replace(launch, body=body, constants=(*launch.constants, *values), origins=origins)


def _with_variables(body: UOp, numbers: Sequence[int], first_slot: int, reach: int) -> UOp:
    slots = {_offsets(body)[number]: slot for slot, number in enumerate(numbers, first_slot)}

    def build(node: UOp, src: list[UOp]) -> UOp:
        return node.with_src(
            UOp.variable(slots[node, side], dtypes.index, (-reach, reach)) if (node, side) in slots else source
            for side, source in enumerate(src)
        )

    return rebuild(body, build, lambda node: node.op is not Ops.RANGE)
