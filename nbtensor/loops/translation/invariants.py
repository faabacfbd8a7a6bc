"""Array work whose operands a loop never changes is done once, and its result kept for the passes to come.

The syntax says that its variables keep their values. Whether their elements do is known only when all the code has
been written, and on entry, when it shows which inputs share memory. Without that permit the work is done every time,
and cannot fuse. So if no entry could have it, the loop is translated again.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from nbtensor.capture.arrays import error_state
from nbtensor.ir import UOp
from nbtensor.ir import statements as tree
from nbtensor.loops import code, cpython
from nbtensor.loops.code import Word, when
from nbtensor.loops.operations.arrays import filling
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.origins import UNKNOWN, Origin, Origins
from nbtensor.loops.translation.unit import Invariant, Unit
from nbtensor.loops.values import allocation
from nbtensor.loops.values.arrays import Array, c_order
from nbtensor.loops.values.base import Layout, Value
from nbtensor.loops.values.exposed import UNCHANGED
from nbtensor.loops.values.formulas import Formula
from nbtensor.loops.values.known import Known
from nbtensor.loops.values.numbers import Scalar
from nbtensor.loops.values.text import Text

_OPERATIONS = ast.BinOp | ast.UnaryOp | ast.Compare
_PLAIN = _OPERATIONS | ast.Call | ast.Name | ast.Constant | ast.Attribute | ast.Subscript | ast.Slice | ast.Tuple
_PARTS = ast.operator | ast.unaryop | ast.cmpop | ast.keyword | ast.Load | ast.List
_MODULES = ("numpy", "numpy.linalg", "numpy.fft", "math")
_BUILTINS = (abs, len, float, int, complex, bool)
_AS_QUICK_AS_A_COPY = ("zeros", "ones", "empty", "full", "copy", "array", "arange", "astype", "flatten", "_like")
_LONGEST_REPEATED = 4  # operations and operands of a formula that is cheaper to fuse than to keep


def value_of(frame: Frame, node: ast.expr, parent: ast.AST, work_out: Callable[[], Value]) -> Value:
    is_read = isinstance(parent, _OPERATIONS | ast.AugAssign)
    names = None if frame.is_keeping or frame.unit.model else _variables_of(node, is_read)
    opening = _opening_of_loop_without(frame, names) if names and _changing(frame).isdisjoint(names) else None
    if not names or opening is None:
        return work_out()
    leaves = [(name, leaf) for name in names for leaf in frame.variables.read(name).leaves()]
    arrays = [(name, each.owner) for name, each in leaves if isinstance(each, Array)]
    if not all(_is_steady(each) for _, each in leaves) or not (
        arrays or any(each.cls is ModuleType for _, each in leaves)
    ):
        return work_out()
    is_local = any(name in frame.variables.registers for name in names)
    return _Site(frame, node, parent, arrays, is_local).value(opening, work_out)


def _changing(frame: Frame) -> set[str]:
    """The variables whose elements are known to change, which the syntax shows for most."""
    if frame.definition not in frame.unit.changing:
        nodes = (node for statement in frame.definition.body for node in ast.walk(statement))
        stores = (each for each in nodes if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store))
        frame.unit.changing[frame.definition] = {getattr(each.value, "id", "") for each in stores}
    return frame.unit.changing[frame.definition]


@lru_cache(maxsize=4096)
def _variables_of(node: ast.expr, is_read: bool) -> tuple[str, ...] | None:
    """If it could be worth keeping."""
    name = getattr(node.func, "attr", "") if isinstance(node, ast.Call) else ""
    if not isinstance(node, _OPERATIONS | ast.Call) or (name.endswith(_AS_QUICK_AS_A_COPY) and not is_read):
        return None
    nodes = list(ast.walk(node))
    is_plain = all(isinstance(each, _PLAIN | _PARTS) and getattr(each, "attr", "") != "random" for each in nodes)
    has_short_cut = any(isinstance(each, ast.Compare) and len(each.ops) > 1 for each in nodes)
    names = dict.fromkeys(each.id for each in nodes if isinstance(each, ast.Name))
    return tuple(names) if is_plain and not has_short_cut else None


def _opening_of_loop_without(frame: Frame, names: Sequence[str]) -> code.Statements | None:
    """What comes just before the outermost loop that assigns none of them. If nothing does, it is never run."""
    own, opening = {name for name in names if name in frame.variables.registers}, None
    if own & frame.variables.cells or any(frame.variables.outer(name).is_assigned for name in names if name not in own):
        return None
    for loop in reversed(frame.loops):
        if loop.assigned is None or own & loop.assigned:
            break
        opening = loop.opening
    return opening if own else []


def _is_steady(value: Value) -> bool:
    """Whether it gives the same each time, unless it is an array that is stored to."""
    if not isinstance(value, Known):
        return isinstance(value, Scalar | Array | Text)
    if isinstance(value.thing, ModuleType):
        return value.thing.__name__ in _MODULES
    is_numpys = isinstance(value.thing, np.ufunc | type(np.sum) | np.dtype)
    return is_numpys or value.thing is None or any(value.thing is each for each in _BUILTINS)


@dataclass
class _Site:
    frame: Frame
    node: ast.expr
    parent: ast.AST
    arrays: list[tuple[str, UOp]]
    is_local: bool  # it rests on variables of this call

    def value(self, opening: code.Statements, work_out: Callable[[], Value]) -> Value:
        """Only its value shows whether it is worth keeping, so the code is written before it is put on a condition."""
        frame, module = self.frame, code.module()
        # A call has the formulas that wait computed, which must not rest on the condition.
        if has_calls := frame.remembered("has calls", list[bool]):
            frame.compute_waiting()
        frame.checks.settle()
        way, waiting, effort = frame.way, frame.waiting_formulas(), (frame.spendings, len(frame.temporaries.current))
        place, frame.is_keeping = code.room(tree.Inserted(body := code.Statements())), True
        try:
            with code.nested(body):
                value = work_out()
        finally:
            frame.is_keeping = False
        if not self.is_worth(value, effort != (frame.spendings, len(frame.temporaries.current))):
            return value
        if frame.waiting_formulas() < waiting:
            has_calls.append(True)
            module.is_stale = True
        kept, permit = (Word((name, next(module.serials))) for name in ("kept by", "may keep"))
        frame.unit.invariants[permit] = Invariant(frame.definition, self.arrays, frame.way is not way)
        frame.way, frame.had_effect_in_arm = way, False  # Python may make its calls again
        keeper = code.on_stack(8) if self.is_local else code.word(1)  # which tells the calls of a recursion apart
        with code.into(body):
            read_back = self.saved(value, kept)
            kept.set(keeper * permit.get())
        with code.into(opening):
            kept.set(0)
        place.clear()
        with code.into(place), when(kept.get().ne(keeper), is_rare=True):
            code.emit(tree.Inserted(body))
        return read_back()

    def is_worth(self, value: Value, has_worked: bool) -> bool:
        if isinstance(value, filling.Elementwise):
            is_slow = filling.length_of(value) > _LONGEST_REPEATED or isinstance(
                getattr(self.node, "op", None), ast.Div
            )
            return has_worked or is_slow or isinstance(getattr(self.parent, "op", None), ast.MatMult)
        if isinstance(value, Array):  # which may be a view, and then can only stand in for itself where it is read
            is_copied_alike = value.is_gapless and value.order == c_order(value.ndim) and value.is_writable
            is_read = isinstance(self.parent, _OPERATIONS | ast.AugAssign)
            return has_worked and is_copied_alike and value.dtype.kind != "c" and (is_read or not self.arrays)
        return isinstance(value, Formula) or (has_worked and isinstance(value, Scalar))

    def saved(self, value: Value, key: Word) -> Callable[[], Value]:
        if isinstance(value, Array | Formula):
            array = allocation.scratch(value.element, value.shape, value.order or (), place=key)
            value.fill(array) if isinstance(value, Formula) else filling.fill(array, value)
            value = replace(array, is_counted=False)
        self.frame.checks.settle()
        layout = Layout(value)
        layout.store(value, address := code.in_context((key, "value"), layout.size), 0, key)
        return lambda: filling.kept(found) if isinstance(found := layout.load(address, 0, key), Array) else found


class Permits:
    """What may be kept or read late, if some inputs do not overlap. Those go by their words in the context."""

    def __init__(self, unit: Unit, root: str) -> None:
        origins = Origins(root, unit)
        written = origins.of_stores()
        self.written = [each for each in written if isinstance(each, int)]
        self.needs: dict[Word, list[int]] = {}
        self.may_warn = {permit for permit, each in unit.invariants.items() if each.calls_python}

        def may_change(read: set[Origin]) -> bool:
            return bool(read and written and (read & written or UNKNOWN in read | written))

        owners = {permit: [owner for _, owner in each.arrays] for permit, each in unit.invariants.items()}
        for permit, found in (owners | {UNCHANGED: code.module().read_late}).items():
            if not may_change(read := origins.of(*found)):
                self.needs[permit] = [each for each in read if isinstance(each, int)]
        refused = [each for permit, each in unit.invariants.items() if permit not in self.needs]
        for definition, arrays, _ in refused:
            unit.changing[definition].update(name for name, owner in arrays if may_change(origins.of(owner)))
        self.is_any_refused = bool(refused)

    def granted(self, context: Any) -> list[Word]:
        def overlap(first: int, second: int) -> bool:
            return bool(np.may_share_memory(cpython.object_at(context[first]), cpython.object_at(context[second])))

        hears_repeats = self.may_warn and (error_state.filter_action() == "always" or not error_state.is_deferrable())
        needs = ((each, read) for each, read in self.needs.items() if not (hears_repeats and each in self.may_warn))
        return [each for each, read in needs if not any(overlap(a, b) for a in read for b in self.written)]
