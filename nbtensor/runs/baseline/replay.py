"""Runs a graph with the calls, temporaries and in-place writes that its NumPy code would use.

`ir/evaluate.py` says what a graph means. This is the same meaning, at NumPy's own speed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from time import perf_counter
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nbtensor.capture.arrays.temporaries import REUSED_FROM
from nbtensor.ir import Group, Ops, UOp
from nbtensor.ir.evaluate import UFUNCS, Array, compute
from nbtensor.ir.ops import POINTWISE, VIEWS
from nbtensor.runs.baseline.idioms import IDIOMS, Call, Context, unstretched

_OPERATORS = frozenset((Ops.ADD, Ops.SUB, Ops.MUL, Ops.FDIV, Ops.NEG, Ops.AND, Ops.OR, Ops.XOR, Ops.SHL, Ops.SHR))
_MARKERS = frozenset((Ops.CONTIGUOUS, Ops.CONTIGUOUS_BACKWARD, Ops.DETACH, Ops.NOOP, Ops.COPY))
_SHARING = (VIEWS | _MARKERS | {Ops.BITCAST}) - {Ops.PAD}  # their values may lie in their source's memory
_FREE = _SHARING | {Ops.CONST}  # most are capture's own, and the user made no such call
_NOT_IN_NUMPY = frozenset(("erf", "erfc", "ctlz", "cttz"))


class Baseline:
    """A graph, prepared so that running it spends its time in NumPy."""

    def __init__(self, graph: UOp, places: Mapping[UOp, Hashable] | None = None, *, exact_sums: bool = False) -> None:
        """`places` tells which nodes came from one call. `exact_sums` adds up in a wider type than NumPy does."""
        self._stores = {store.src[0]: store.src[1] for store in graph.src}
        self._calls = _calls_of(list(self._stores.values()), places or {}, exact_sums)
        self._memory: dict[UOp, UOp] = {}  # the node that allocated what each value lies in
        for node, call in self._calls.items():
            self._memory[node] = self._memory[call.operands[0]] if node.op in _SHARING and call.operands else node
        last_use = {operand: node for node, call in self._calls.items() for operand in call.operands}
        self._dying: dict[UOp, list[UOp]] = {node: [] for node in self._calls}
        for operand in last_use.keys() - self._stores.values():
            self._dying[last_use[operand]].append(operand)
        self._reused = self._reuses()
        self.seconds: dict[UOp, float] = {}  # what the latest run spent in NumPy on each node, without our own calls

    @property
    def is_faithful(self) -> bool:
        """False if NumPy has to imitate some of the work, which makes it slower than a user's code would be."""
        return not any(_is_imitated(node, call) for node, call in self._calls.items())

    def _reuses(self) -> dict[UOp, UOp]:
        """For each call that can, the operand whose memory it writes over."""
        last_touch = {self._memory[each]: node for node, call in self._calls.items() for each in call.operands}
        kept = {self._memory[value] for value in self._stores.values()}

        def is_spent(operand: UOp, node: UOp) -> bool:
            memory, under = self._memory[operand], operand
            while under.op in (Ops.RESHAPE, Ops.PERMUTE):
                under = under.src[0]
            is_ours = memory.op is not Ops.BUFFER or memory in self._stores
            return under is memory and is_ours and last_touch[memory] is node and memory not in kept

        reused = {}
        for node, call in self._calls.items():
            is_operator = node.op in _OPERATORS and call.function is UFUNCS[node.op]
            if node.op is Ops.ASSIGN or (is_operator and node.size * node.dtype.itemsize >= REUSED_FROM):
                for operand in call.operands[: 1 + Group.is_commutative(node.op)]:
                    if operand.shape == node.shape and is_spent(operand, node):
                        reused[node] = operand
                        break
        return reused

    def run(self, arrays: Sequence[Array | None], scalars: Sequence[Any]) -> dict[int, Array]:
        """The value of each slot that is stored to. Those that have an array are written; the others are made."""
        values: dict[UOp, Array] = {}
        self.seconds = {}
        with np.errstate(all="ignore"):
            for node, (function, operands, _) in self._calls.items():
                if node.op is Ops.BUFFER:
                    values[node] = np.reshape(arrays[node.slot], -1)  # type: ignore[arg-type]
                elif node.op is Ops.DEFINE_VAR:
                    values[node] = np.asarray(scalars[node.slot], node.dtype.numpy)
                else:
                    values[node] = self._value(node, function, [values[operand] for operand in operands], values)
                for operand in self._dying[node]:
                    if self._memory[operand] in self.seconds:  # NumPy's code pays for freeing its temporaries too
                        self._timed(self._memory[operand], values.__delitem__, operand)
                    else:
                        del values[operand]
        return self._stored(values, arrays)

    def _timed(self, node: UOp, function: Callable[..., Any], *operands: Any) -> Any:
        began = perf_counter()
        result = function(*operands)
        self.seconds[node] = perf_counter() - began + self.seconds.get(node, 0.0)
        return result

    def _value(self, node: UOp, function: Any, operands: list[Array], values: Mapping[UOp, Array]) -> Array:
        spent = values[self._reused[node]] if node in self._reused else None
        can_write = spent is not None and spent.flags.writeable
        if node.op is Ops.ASSIGN:
            return self._assigned(node, *operands, in_place=can_write)
        if self._calls[node].is_pointwise:  # NumPy broadcasts as it goes
            operands = list(map(unstretched, operands))
        if node.op not in _FREE:
            function = partial(self._timed, node, partial(function, out=spent) if can_write else function)
        result = np.asarray(function(*operands), node.dtype.numpy)
        return result if result.shape == node.shape else np.broadcast_to(result, node.shape)

    def _assigned(self, node: UOp, old: Array, value: Array, *, in_place: bool) -> Array:
        if not any(old.strides) and not any(unstretched(old).tobytes()):
            version = np.zeros(old.shape, old.dtype)  # not timed, as `np.concatenate` and its kin clear nothing
        else:
            version = old if in_place and old.flags.c_contiguous else self._timed(node, old.copy)
        shape, strides, offset = node.arg
        window = as_strided(version.reshape(-1)[offset:], shape, [stride * version.itemsize for stride in strides])
        self._timed(node, window.__setitem__, ..., value.copy() if np.may_share_memory(value, version) else value)
        return cast(Array, version)

    def _stored(self, values: Mapping[UOp, Array], arrays: Sequence[Array | None]) -> dict[int, Array]:
        targets = {buffer.slot: array for buffer in self._stores if (array := arrays[buffer.slot]) is not None}
        results: dict[int, Array] = {}
        for buffer, node in self._stores.items():
            value, target = values[node], targets.get(buffer.slot)
            if target is not None and _is_all_of(value, target):
                results[buffer.slot] = target
                continue
            is_endangered = any(np.may_share_memory(value, other) for other in targets.values())
            is_view = self._memory[node].op is Ops.BUFFER or not value.flags.writeable
            if is_view and target is None:
                results[buffer.slot] = self._timed(node, value.copy)
            else:
                results[buffer.slot] = value.copy() if is_endangered else value
        for buffer, node in self._stores.items():
            if (target := targets.get(buffer.slot)) is not None and (result := results[buffer.slot]) is not target:
                write = target.reshape(result.shape).__setitem__
                # `+=` and `out=` write where the result belongs, and cannot be told from an assignment.
                (write if self._calls[node].is_pointwise else partial(self._timed, node, write))(..., result)
        return results | targets


def _calls_of(roots: list[UOp], places: Mapping[UOp, Hashable], exact_sums: bool) -> dict[UOp, Call]:
    """The calls that the roots need, operands first."""
    *order, sink = UOp.sink(*roots).toposort(lambda node: node.op not in (Ops.LUNIQUE, Ops.DEVICE))
    context = Context(Counter(source for node in (*order, sink) for source in node.src), places)
    calls, needed = {}, set(roots)
    for node in reversed(order):
        if node in needed:
            call = next(filter(None, (idiom(node, context) for idiom in IDIOMS)), None) or _plain_call(node)
            is_sum = node.op in (Ops.REDUCE_AXIS, Ops.SCAN_AXIS) and node.arg[0] is Ops.ADD and node.dtype.is_float
            calls[node] = _widened(node, call) if exact_sums and is_sum else call
            needed.update(call.operands)
    return dict(reversed(calls.items()))


def _plain_call(node: UOp) -> Call:
    if node.op is Ops.BUFFER:
        return Call(np.asarray, ())
    if node.op in _OPERATORS:
        return Call(UFUNCS[node.op], node.src, is_pointwise=True)
    return Call(partial(compute, node), node.src, is_pointwise=node.op in POINTWISE - {Ops.THREEFRY})


def _widened(node: UOp, call: Call) -> Call:
    if len(call.operands) == 2:  # a product, which is quick only in the types of BLAS
        return call._replace(function=lambda *factors: call.function(*map(_as_float64, factors)))
    wide = np.float64 if node.dtype.itemsize < 8 else np.longdouble
    fold = partial(np.add.reduce, keepdims=True) if node.op is Ops.REDUCE_AXIS else np.add.accumulate
    return call._replace(function=partial(fold, axis=node.arg[1], dtype=wide))


def _as_float64(factor: Array) -> Array:
    return np.broadcast_to(unstretched(factor).astype(np.float64, copy=False), factor.shape)


def _is_all_of(value: Array, target: Array) -> bool:
    return value.flags.c_contiguous and value.ctypes.data == target.ctypes.data


def _is_imitated(node: UOp, call: Call) -> bool:
    if node.op is Ops.MATH:
        return node.arg in _NOT_IN_NUMPY and not isinstance(call.function, np.ufunc)
    if node.op is Ops.WHERE and node.shape[-1:] == (2,):  # the halves of complex numbers, put side by side
        return node.src[0] is UOp.iota(2).eq(0).expand(node.shape)
    if node.op is Ops.STRIDED and node.src[0].op is Ops.BUFFER and node.arg.offset % 2:  # and taken apart
        return all(stride % 2 == 0 for stride in node.arg.strides)
    return node.op in (Ops.THREEFRY, Ops.MULACC, Ops.CUSTOM_KERNEL)
