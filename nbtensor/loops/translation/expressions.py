"""Expressions, in Python's order of evaluation. What each operation means is in `operations`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from nbtensor.capture.expressions import OPERATORS, are_plain
from nbtensor.capture.loops import comprehensions, names
from nbtensor.capture.loops.names import Comprehension
from nbtensor.ir import UOp
from nbtensor.loops import code, definitions, operations
from nbtensor.loops.code import FALSE, TRUE
from nbtensor.loops.operations import attributes, building, do, iteration, logic, sets
from nbtensor.loops.operations.arrays import composing
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.scope import UnsupportedError
from nbtensor.loops.translation import callees, invariants
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.variables import nameable
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Value
from nbtensor.loops.values.formulas import Formula, Method
from nbtensor.loops.values.known import NONE, Known, known
from nbtensor.loops.values.lists import List
from nbtensor.loops.values.numbers import KINDS, literal, number
from nbtensor.loops.values.options import Merge
from nbtensor.loops.values.tuples import LONGEST, Lambda, Made, OpenTuple, Tuple, Unstarted, new_tuple

_CONVERSIONS = {-1: "", ord("s"): "!s", ord("r"): "!r", ord("a"): "!a"}


def evaluate(frame: Frame, node: ast.expr) -> Value:
    return lazily(frame, node).computed()


def lazily(frame: Frame, node: ast.expr) -> Value:
    """It may give a formula."""
    parent = frame.node
    with frame.at(node):
        value = invariants.value_of(frame, node, parent, lambda: _value_of(frame, node))
    return frame.finished(node, value)


def _value_of(frame: Frame, node: ast.expr) -> Value:
    match node:
        case ast.Constant(thing) if type(thing) in KINDS:
            return literal(thing)
        case ast.Constant(thing):
            return frame.unit.constant(thing) if isinstance(thing, str | bytes) else known(thing)
        case ast.Name(name):
            return frame.read(name)
        case ast.BinOp(left, op, right):
            first = lazily(frame, left)
            is_rows = isinstance(first, Array | Formula) and isinstance(right, ast.List)
            return do(OPERATORS[type(op)], first, _argument(frame, right, is_rows) if is_rows else lazily(frame, right))
        case ast.UnaryOp(ast.Not()):
            return number(_condition(frame, node))
        case ast.UnaryOp(op, operand):
            return do(OPERATORS[type(op)], lazily(frame, operand))
        case ast.Compare(left, [relation], [right]) if type(relation) in OPERATORS:
            return do(OPERATORS[type(relation)], lazily(frame, left), lazily(frame, right))
        case ast.Compare(left, ops, others):
            return _chain(frame, evaluate(frame, left), ops, others)
        case ast.Subscript(holder, key):
            return do(operator.getitem, *subscripted(frame, holder, key))
        case ast.Slice(lower, upper, step):
            return Made(tuple(evaluate(frame, each) if each else NONE for each in (lower, upper, step)), slice)
        case ast.Attribute(holder, name):
            return attributes.get(evaluate(frame, holder), name, frame.variables.read)
        case ast.Call():
            return _call_of(frame, node)
        case ast.BoolOp(op, values):
            return _first_decisive(frame, isinstance(op, ast.Or), values)
        case ast.IfExp(test, body, orelse):
            return _one_of(
                frame, condition_of(frame, test), lambda: evaluate(frame, body), lambda: evaluate(frame, orelse), test
            )
        case ast.Tuple(items):
            return _tuple_of(frame, items)
        case ast.List(items) if any(isinstance(item, ast.Starred) for item in items):
            return building.list_of(*(_part_of_list(frame, each) for each in items))
        case ast.List(items):
            return building.new_list(_spread(frame, items))
        case ast.Set(items) if not all(isinstance(item, ast.Constant) for item in items) or len(items) < 3:
            return sets.new_set(*_spread(frame, items))  # Python makes a longer constant one in another order
        case ast.Dict(keys, values) if None not in keys:
            return building.new_dict(
                [(evaluate(frame, key), evaluate(frame, value)) for key, value in zip(keys, values, strict=True) if key]
            )
        case ast.JoinedStr():
            pattern, shown = _pattern_of(frame, node)
            return do(str.format, frame.unit.constant(pattern), *shown)
        case ast.NamedExpr(target, inner):
            value = nameable(evaluate(frame, inner))
            frame.effect()
            frame.keep_waiting_arrays()
            frame.variables.assign([(target.id, value)])
            return value
        case ast.Lambda():
            return closure(frame, node, is_brief=False)
        case ast.ListComp() | ast.SetComp() | ast.DictComp():
            return _comprehension(frame, node, "", lambda: NONE)
    raise UnsupportedError(_CONSTRUCTS.get(type(node), "this expression"))


def only_read(frame: Frame, node: ast.expr) -> Value:
    """For a value that nothing can keep or change, so that a list that is written out can be a tuple."""
    if (
        not isinstance(node, ast.List)
        or len(node.elts) > LONGEST
        or any(isinstance(each, ast.Starred) for each in node.elts)
    ):
        return evaluate(frame, node)
    with frame.at(node):
        items = new_tuple(*_spread(frame, node.elts))
    return frame.finished(node, items)


def subscripted(frame: Frame, holder: ast.expr, key: ast.expr) -> tuple[Value, Value]:
    """A list among an array's indices is only read. So in `a[:, [k]]` it gives an axis that is known to broadcast."""
    found = evaluate(frame, holder)
    parts = key.elts if isinstance(key, ast.Tuple) and isinstance(found, Array) else []
    if not any(isinstance(each, ast.List) for each in parts) or any(isinstance(each, ast.Starred) for each in parts):
        return found, lazily(frame, key)
    with frame.at(key):
        indices = new_tuple(*(only_read(frame, each) for each in parts))
    return found, frame.finished(key, indices)


def read_whole(frame: Frame, node: ast.expr) -> Value:
    """For an iterable that is used up at once. It becomes a tuple if its length is fixed."""
    if not isinstance(node, ast.ListComp | ast.GeneratorExp):
        value = only_read(frame, node)
        if not isinstance(value, Unstarted):
            return value
        frame.operands.pop()
        with frame.at(node):
            frame.operands.append((node, value))
            items = caller().consume("list", value, NONE)
        return frame.finished(node, items)
    with frame.at(node):
        items = _comprehension(frame, node, "list", lambda: NONE)
        first, *others = node.generators
        iterable = (
            next(value for part, value in frame.operands if part is first.iter)
            if not isinstance(first.iter, ast.Constant)
            else NONE
        )
    frame.finished(node, items)
    count = None if others or first.ifs else iteration.fixed_count(iterable)
    return items if count is None or count > LONGEST else new_tuple(*iteration.every_item(items, count))


def _tuple_of(frame: Frame, nodes: Sequence[ast.expr]) -> Value:
    """A list that is unpacked into it leaves its length open."""
    if len(nodes) > 1 and all(isinstance(each, ast.BinOp) for each in nodes):
        composing.compute_together(values := [lazily(frame, each) for each in nodes])
        return new_tuple(*(each.computed() for each in values))
    parts: list[Any] = []
    for node in nodes:
        items = read_whole(frame, node.value) if isinstance(node, ast.Starred) else new_tuple(evaluate(frame, node))
        if isinstance(items, List):  # it is read at once, since the items after it may change it
            items = frame.within(len(parts), partial(building.open_tuple, items))
            frame.operands[-1] = frame.operands[-1][0], items
        parts.append(items if isinstance(items, OpenTuple) else Tuple(tuple(iteration.every_item(items))))
    is_open = any(isinstance(each, OpenTuple) for each in parts)
    return building.open_tuple(*parts) if is_open else new_tuple(*(item for each in parts for item in each.items))


def _part_of_list(frame: Frame, node: ast.expr) -> Value:
    """What is unpacked is read at once, since the items after it may change it."""
    if not isinstance(node, ast.Starred):
        return new_tuple(evaluate(frame, node))
    items = building.list_of(read_whole(frame, node.value))
    frame.operands = [*(pair for pair in frame.operands if pair[0] is not node.value), (node.value, items)]
    return items


def _spread(frame: Frame, nodes: Sequence[ast.expr]) -> list[Value]:
    values: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(evaluate(frame, node))
        else:
            values += iteration.every_item(read_whole(frame, node.value))
    return values


def _pattern_of(frame: Frame, node: ast.JoinedStr) -> tuple[str, list[Value]]:
    pattern, values = "", []
    for part in node.values:
        if isinstance(part, ast.FormattedValue):
            values.append(evaluate(frame, part.value))
            spec, inner = (
                _pattern_of(frame, part.format_spec) if isinstance(part.format_spec, ast.JoinedStr) else ("", [])
            )
            pattern, values = f"{pattern}{{{_CONVERSIONS[part.conversion]}:{spec}}}", values + inner
        elif isinstance(part, ast.Constant):
            pattern += str(part.value).replace("{", "{{").replace("}", "}}")
    return pattern, values


# Conditions


def condition_of(frame: Frame, node: ast.expr) -> UOp:
    with frame.at(node):
        answer = _condition(frame, node)
    frame.finished(node, number(answer))
    return answer


def decided(frame: Frame, test: ast.expr) -> UOp:
    condition = condition_of(frame, test)
    frame.checks.settle()
    frame.temporaries.release()
    return condition


def _condition(frame: Frame, node: ast.expr) -> UOp:
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return code.not_(condition_of(frame, operand))
        case ast.BoolOp(op, values):
            return _in_turn(frame, isinstance(op, ast.Or), values)
    value = _value_of(frame, node).computed()
    del frame.operands[frame.operands_before :]
    return logic.truth(frame.finished(node, value))


def _in_turn(frame: Frame, is_or: bool, nodes: Sequence[ast.expr]) -> UOp:
    answer = condition_of(frame, nodes[0])
    if len(nodes) == 1:
        return answer
    decided, rest = lambda: number(TRUE if is_or else FALSE), lambda: number(_in_turn(frame, is_or, nodes[1:]))
    return logic.truth(_one_of(frame, answer, *((decided, rest) if is_or else (rest, decided))))


def _one_of(
    frame: Frame,
    condition: UOp,
    chosen: Callable[[], Value],
    otherwise: Callable[[], Value],
    tested: ast.AST | None = None,
) -> Value:
    """The tested node is not asked again after an exit, when an effect may have changed its truth."""
    result = Merge()

    def arm(truth: UOp, write: Callable[[], Value]) -> Callable[[], None]:
        def write_arm() -> None:
            frame.operands = [(node, number(truth) if node is tested else value) for node, value in frame.operands]
            value = write()
            frame.checks.settle()
            result.put(value)

        return write_arm

    frame.branch(condition, arm(TRUE, chosen), arm(FALSE, otherwise))
    return result.get()


def _first_decisive(frame: Frame, is_or: bool, nodes: Sequence[ast.expr]) -> Value:
    value = evaluate(frame, nodes[0])
    if len(nodes) == 1:
        return value
    decided, rest = lambda: value, lambda: _first_decisive(frame, is_or, nodes[1:])
    return _one_of(frame, logic.truth(value), *((decided, rest) if is_or else (rest, decided)), nodes[0])


def _chain(frame: Frame, left: Value, ops: Sequence[ast.cmpop], others: Sequence[ast.expr]) -> Value:
    is_searched = isinstance(ops[0], ast.In | ast.NotIn) and len(ops) == 1
    right = _searched(frame, others[0]) if is_searched else evaluate(frame, others[0])
    answer = logic.compared(ops[0], left, right, is_last=len(ops) == 1)
    if len(ops) == 1:
        return answer
    return _one_of(frame, logic.truth(answer), lambda: _chain(frame, right, ops[1:], others[1:]), lambda: answer)


def _searched(frame: Frame, node: ast.expr) -> Value:
    if isinstance(node, ast.Set) and all(isinstance(each, ast.Constant) for each in node.elts):
        return frame.unit.fetched(_as_set, None, tuple(ast.literal_eval(each) for each in node.elts))
    return only_read(frame, node)


def _as_set(_: None, *keys: Any) -> frozenset[Any]:
    return frozenset(keys)


# Calls


def _call_of(frame: Frame, node: ast.Call) -> Value:
    function = _callee(frame, node.func)
    if isinstance(function, Known) and (consumed := _consumed(frame, function.thing, node)) is not None:
        return consumed
    if isinstance(function, Made) and attributes.is_method(function, "extend") and isinstance(function.items[0], List):
        match node.args, node.keywords:
            case [ast.GeneratorExp() as terms], []:
                return _comprehension(frame, terms, "extend", lambda: function.items[0])
    args: list[Value] = []
    for arg in node.args:
        if isinstance(arg, ast.Starred):
            items = read_whole(frame, arg.value)
            args += iteration.every_item(items, callees.places_for(items, function, node))
        elif not args and callees.reads_all(function, node):
            args.append(read_whole(frame, arg))
        else:
            args.append(_argument(frame, arg, callees.takes_rows(function, len(args))))
    kwargs: dict[str, Value] = {}
    for keyword in node.keywords:
        is_rows = callees.takes_rows(function, keyword.arg)
        value = (
            _argument(frame, keyword.value, is_rows).computed() if is_rows else _function_or_value(frame, keyword.value)
        )
        if kwargs.keys() & (more := {keyword.arg: value} if keyword.arg else attributes.keywords_in(value)):
            raise UnsupportedError("an argument that is given twice")
        kwargs |= more
    if callees.tells_rows_apart(function, node, args[1] if len(args) > 1 else kwargs.get("dtype")):
        raise UnsupportedError("an array of objects or records")
    frame.checks.settle()
    return operations.apply(function, args, kwargs)


def _callee(frame: Frame, node: ast.expr) -> Value:
    if not isinstance(node, ast.Attribute):
        return evaluate(frame, node)
    with frame.at(node):
        holder = lazily(frame, node.value)
        if isinstance(holder, Formula) and callable(getattr(np.ndarray, node.attr, None)):
            function: Value = Method(holder, node.attr)
        else:
            function = attributes.get(holder.computed(), node.attr, frame.variables.read).computed()
    return frame.finished(node, function)


def _argument(frame: Frame, node: ast.expr, is_rows: bool) -> Value:
    if (
        is_rows
        and isinstance(node, ast.List | ast.Tuple)
        and len(node.elts) <= LONGEST
        and not any(isinstance(each, ast.Starred) for each in node.elts)
    ):
        with frame.at(node):  # no list need be made
            rows = new_tuple(*[_argument(frame, each, is_rows).computed() for each in node.elts])
        return frame.finished(node, rows)
    return _function_or_value(frame, node) if isinstance(node, ast.Lambda) else lazily(frame, node)


def _function_or_value(frame: Frame, node: ast.expr) -> Value:
    """A lambda that is passed to a call is taken to be over with it, until it is seen to escape."""
    if isinstance(node, ast.Lambda):
        return closure(frame, node, is_brief=node not in frame.unit.escaping)
    return evaluate(frame, node)


def closure(frame: Frame, node: ast.Lambda | ast.FunctionDef, *, is_brief: bool) -> Value:
    """It copies those of our variables that are not cells, so they must not change while it lives."""
    variables, itself = frame.variables, getattr(node, "name", "")
    declared = (name for each in ast.walk(node) if isinstance(each, ast.Nonlocal) for name in each.names)
    mentioned = names.mentioned([definitions.without_defaults(node)]) | dict.fromkeys(declared)
    seen = [name for name in mentioned if name in variables.registers and name != itself]
    captured = tuple(name for name in seen if is_brief or name in frame.definition.own)
    if not are_plain(node.args.defaults) or any(node.args.kw_defaults):
        raise UnsupportedError("an inner function with such defaults")
    may_change = not all(name in variables.cells or frame.definition.is_assigned_once(name) for name in captured)
    if may_change and not is_brief:
        raise UnsupportedError("an inner function whose variables change")
    items = (*map(variables.captured, captured), *(evaluate(frame, each) for each in node.args.defaults))
    return Lambda(items, node, frame.definition.source, captured, known(frame.owner), is_brief)


def _consumed(frame: Frame, function: Any, node: ast.Call) -> Value | None:
    """For `sum` and its kin over a generator expression, or over any items with a key."""
    name = getattr(function, "__name__", "")
    match node.args:
        case [ast.GeneratorExp() as terms, default] if function is next and not node.keywords and are_plain([default]):
            return _comprehension(frame, terms, name, lambda: evaluate(frame, default))
        case [step, ast.GeneratorExp() as terms, *first] if function is reduce and len(first) < 2 and not node.keywords:
            parts = [_function_or_value(frame, step)]
            return _comprehension(frame, terms, name, lambda: new_tuple(*parts, *(evaluate(frame, n) for n in first)))
    if comprehensions.CONSUMERS.get(name) is not function or function is tuple:  # whose length may be fixed
        return None
    match node.args, node.keywords:
        case [ast.GeneratorExp() as terms], []:
            return _comprehension(frame, terms, name, lambda: number(0))
        case [ast.GeneratorExp() as terms, start], [] if function is sum:
            return _comprehension(frame, terms, name, lambda: evaluate(frame, start))
        case [items], [ast.keyword("default", default)] if (
            function in (min, max) and are_plain([default]) and not isinstance(items, ast.Starred)
        ):
            terms = items if isinstance(items, ast.GeneratorExp) else definitions.each_of(items)
            return _comprehension(frame, terms, f"{name} or default", lambda: evaluate(frame, default))
        case [items], [ast.keyword("key", key)] if function in (min, max) and not isinstance(items, ast.Starred):
            terms = items if isinstance(items, ast.GeneratorExp) else definitions.each_of(items)
            return _comprehension(frame, terms, f"{name} by key", lambda: _function_or_value(frame, key))
    return None


def _comprehension(frame: Frame, node: Comprehension, consumer: str, extra: Callable[[], Value]) -> Value:
    if not comprehensions.can_spell_out(node) or node in frame.unit.disturbed:
        raise UnsupportedError("this comprehension")
    items, way = only_read(frame, node.generators[0].iter), frame.way
    arguments = {comprehensions.ITEMS: items, comprehensions.EXTRA: extra()}
    # Python has its iterator by then, which may notice a change.
    if frame.way is not way and items.cls not in (range, list, tuple, str, np.ndarray):
        frame.unit.disturbed.add(node)
        code.module().is_stale = True
    body = comprehensions.spelt_out(node, consumer)
    captured = tuple(
        n
        for n in names.mentioned(body)
        if n in frame.variables.registers and n not in names.assigned(body) and n not in arguments
    )
    definition = definitions.of_comprehension(node, consumer, frame.definition.source, captured)
    return caller().enter(
        definition, frame.owner, arguments | {name: frame.variables.captured(name) for name in captured}
    )


_CONSTRUCTS: dict[type, str] = {
    ast.GeneratorExp: "a generator that is not used up on the spot",
    ast.Dict: "`**` in a dict",
    ast.Set: "a set of constants",
}
