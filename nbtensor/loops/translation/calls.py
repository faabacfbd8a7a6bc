"""Calls: of the user's functions, which are compiled for the kinds of their arguments, and of libraries, by Python."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from nbtensor.capture.loops import comprehensions, names
from nbtensor.capture.loops.names import in_scope
from nbtensor.ir import UOp
from nbtensor.loops import code, cpython, definitions, scope
from nbtensor.loops.code import BOOL, INT, TRUE, Word, when
from nbtensor.loops.definitions import Definition
from nbtensor.loops.hushing import hushed_by
from nbtensor.loops.operations import caller
from nbtensor.loops.operations.caller import Caller
from nbtensor.loops.restated.marks import changes_only_its_own, is_model, takes
from nbtensor.loops.routines import a_word, routine
from nbtensor.loops.scope import UnreachedError, UnsupportedError
from nbtensor.loops.translation import settings
from nbtensor.loops.translation.exits import Way
from nbtensor.loops.translation.frame import Frame
from nbtensor.loops.translation.unit import Unit
from nbtensor.loops.translation.variables import nameable
from nbtensor.loops.values import heap, holders
from nbtensor.loops.values.arrays import of_any_order
from nbtensor.loops.values.base import NEVER, Layout, Register, Value, box, build, erased, references, unbox
from nbtensor.loops.values.facts import Fact
from nbtensor.loops.values.keywords import Keywords
from nbtensor.loops.values.known import known
from nbtensor.loops.values.tuples import Lambda, Unstarted, new_tuple

CALLERS = Word("callers")  # a list of Python functions, each of which makes its call as if from one of the user's lines
IS_IN_STEP = Word("is in step")
_STEP_WORK = 500
_MOST_VERSIONS = 12  # of one function


@dataclass
class Traits:
    """Of one function, for some kinds of arguments. A recursive call relies on them before they are certain."""

    result: Fact = field(default_factory=Fact)
    has_effects: bool = False
    is_recursive: bool = False
    is_glue: bool = False


Compile = Callable[[Frame, Definition, Any, Mapping[str, Value], str, Traits], None]


class Calls:
    """Those that one frame makes."""

    def __init__(self, frame: Frame, compile_function: Compile) -> None:
        self.frame, self.unit, self.compile_function = frame, frame.unit, compile_function

    @contextmanager
    def writing(self, frame: Frame) -> Iterator[None]:
        """Surrounds the whole code of a frame."""
        model = (self.unit.model or (frame.owner,)) if frame.called_from else None
        with writing_in(frame, Calls(frame, self.compile_function), model):
            with code.block() as frame.leaving, suppress(UnreachedError):
                yield
            frame.spill()

    def variable(self, cls: type, name: str) -> Value:
        return self.frame.variables.read(name, cls)

    def set_variable(self, cls: type, name: str, value: Value) -> None:
        self.frame.checks.settle()
        self.frame.own(self.frame.variables.assign_outer(name, value, cls))
        self.frame.effect()

    def fetched(self, fetch: Callable[..., Any], holder: object, *keys: Hashable) -> Value:
        return self.unit.fetched(fetch, holder, keys)

    def constant(self, text: str) -> Value:
        return self.unit.constant(text)

    def kind_of(self, things: Sequence[Any]) -> Value:
        return self.unit.scanner.kind_of(things)

    def consume(self, consumer: str, items: Value, extra: Value) -> Value:
        frame = self.frame
        assert isinstance(frame.node, ast.expr)
        definition = definitions.of_comprehension(
            definitions.each_of(frame.node), consumer, frame.definition.source, ()
        )
        return self.enter(definition, frame.owner, {comprehensions.ITEMS: items, comprehensions.EXTRA: extra})

    def call(self, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value], instead: Any = None) -> Value:
        if isinstance(function, Lambda):
            captured = dict(zip(function.captured, function.items, strict=False))
            captured |= {function.maker.name: function} if isinstance(function.maker, ast.FunctionDef) else {}
            definition = definitions.of_closure(function.maker, function.source, tuple(captured))
            if definition.is_generator:
                raise UnsupportedError("an inner function with `yield`")
            defaults = dict(
                zip(_positional(definition)[::-1], function.items[len(function.captured) :][::-1], strict=False)
            )
            bound = _bound(definition, args, kwargs, defaults.get)
            return self.enter(definition, function.owner.thing, bound | captured)
        definition, bound = arguments_of(self.unit, function, args, kwargs)
        if definition.is_generator:
            return Unstarted((*args, *kwargs.values()), function, known(function), tuple(kwargs), self.unit.model)
        return self.enter(definition, function, bound, instead)

    def call_model(self, model: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value | None:
        frame, unit, key = self.frame, self.unit, (model, *map(str, (*args, *kwargs, *kwargs.values())))
        if key in unit.unfit_models or not takes(
            model, [arg.cls for arg in args], {n: v.cls for n, v in kwargs.items()}
        ):
            return None
        outer = unit.model
        with unit.within_model(key), suppress(UnsupportedError):
            definition, bound = arguments_of(unit, model, args, kwargs)
            opening = None if changes_only_its_own(model) else definitions.opening_of(definition)
            asserts = any(isinstance(each, ast.Assert) for each in in_scope(definition.body))
            if asserts and all(each.is_inert for each in (*args, *kwargs.values())) and not frame.may_assume():
                return None
            if opening:
                self.enter(opening, model, bound)
            result = self.call(model, args, kwargs)
            if frame.way is None:
                with unit.within_model(outer):
                    unit.note_effect()
            return result
        return None

    def enter(self, definition: Definition, owner: Any, arguments: Mapping[str, Value], instead: Any = None) -> Value:
        frame = self.frame
        named = settings.names_in(definition)
        arguments = {name: settings.fixed(value) if name in named else value for name, value in arguments.items()}
        frame.compute_waiting()
        frame.checks.settle()
        code.module().array_reads += 1
        for (other, _, earlier), (_, is_finished) in self.unit.functions.items():
            if other is definition and not is_finished:  # or each level of a recursion might make lists of a new kind
                _share_kinds(dict(earlier), arguments)
        unit, kinds = (
            self.unit,
            tuple((name, value.mapped(lambda each: each.canonical())) for name, value in arguments.items()),
        )
        key: Hashable = definition, (id(owner), hushed_by.get()), kinds
        traits = unit.remembered(key, Traits)
        if key not in unit.functions:
            if sum(other[0] is definition for other in unit.functions) >= _MOST_VERSIONS * (1 + 3 * is_model(owner)):
                raise UnsupportedError(f"{definition.name}(), which is called with too many different types")
            symbol = f"{definition.name.encode('ascii', 'replace').decode()}.f{len(unit.functions)}"
            unit.functions[key] = symbol, False
            self.compile_function(frame, definition, owner, dict(kinds), symbol, traits)
            unit.functions[key] = symbol, True
        symbol, is_finished = unit.functions[key]
        if not (is_finished or traits.is_recursive):
            traits.is_recursive = code.module().is_stale = True
        layout, has_effects = Layout(traits.result.kind), traits.has_effects
        if has_effects:
            unit.note_effect()
            if holders.are_used() or self.is_within_recursion():
                frame.keep_waiting_arrays()
        if traits.is_glue:
            frame.note_heavy_call()
        packed = (part for value in arguments.values() for part in value.packed())
        has_returned, *parts = code.call_own([BOOL, *layout.dtypes], symbol, *packed)
        frame.leave_if(TRUE if layout.kind == NEVER else ~has_returned, self.awaiting(instead) if has_effects else None)
        if has_effects:
            frame.effect()
        if layout.kind == NEVER:
            raise UnreachedError
        result = layout.unpacked(iter(parts))
        for reference in references(result):
            frame.own(reference)
        return result

    def is_within_recursion(self) -> bool:
        """A call may then reach code that is yet to be written."""
        unfinished = (key for key, (_, is_finished) in self.unit.functions.items() if not is_finished)
        return any(self.unit.remembered(key, Traits).is_recursive for key in unfinished)

    def awaiting(self, instead: Value | None = None) -> Way:
        """Leaves with the call under way, for Python to finish."""
        frame = self.frame
        if frame.is_ending:
            return frame.way_with([], awaited=frame.node, is_result_unused=True)
        waiting = frame.operands if frame.node is frame.statement else frame.operands[: frame.operands_before]
        if instead is None:
            return frame.way_with(waiting, awaited=frame.node)
        return frame.way_with([*waiting, (frame.node, instead)], awaited=frame.node, is_result_unused=True)

    def step(
        self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value], kind: Value, is_final: bool = True
    ) -> Value:
        """One that is not final must have no effect."""
        frame = self.frame
        code.module().array_reads += 1
        if is_final:
            frame.compute_waiting()
        frame.checks.settle()
        self.unit.note_unfit()
        samples = self.unit.lessons.results.get(frame.node, []) if is_final else []
        key = "step", is_final, str(function), *map(str, args)
        fact = frame.remembered(key, lambda: Fact(of_any_order(self.kind_of(samples))))
        fact.widen(kind)
        kind = fact.kind.mapped(lambda each: each.counted_by_holder())
        place = cpython.index_of(frame.owner), frame.definition.name, getattr(frame.node, "lineno", 1)
        line = self.unit.step_lines.setdefault(place, len(self.unit.step_lines))
        keywords = cpython.held(tuple(kwargs)) if kwargs else code.NULL
        result = _call_from(code.word(line), keywords, len(kwargs), *map(erased, (function, *args, *kwargs.values())))
        frame.own(result)
        frame.spend(_STEP_WORK)
        frame.note_heavy_call()
        values = kind, function, *args
        self.unit.has_array_work |= any(leaf.cls is np.ndarray for each in values for leaf in each.leaves())
        fits, value = _take_result(_Expected(kind, is_final), result)
        frame.leave_if(TRUE if kind == NEVER else ~fits, self.awaiting() if is_final else None)
        if is_final:
            frame.effect()
        if kind == NEVER:
            raise UnreachedError
        return value


def _share_kinds(first: Mapping[str, Value], second: Mapping[str, Value]) -> None:
    for name, value in first.items():
        if isinstance(value, heap.Container) and value.family == second[name].family:
            value.joined(second[name])


@contextmanager
def writing_in(frame: Frame, calls: Caller, model: tuple[Any, ...] | None) -> Iterator[None]:
    with scope.set_to(scope.current, frame), scope.set_to(caller.current, calls), frame.unit.within_model(model):
        yield


def arguments_of(
    unit: Unit, function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> tuple[Definition, dict[str, Value]]:
    definition = definitions.of_function(function.__code__)

    def default(name: str) -> Value:
        is_setting = name in settings.names_in(definition) and settings.is_small(_default_of(function, name))
        return unit.fetched(_default_of, function, (name,), settings.kind_of if is_setting else None)

    return definition, _bound(definition, args, kwargs, default, is_model(function))


def _positional(definition: Definition) -> list[str]:
    return [each.arg for each in (*definition.args.posonlyargs, *definition.args.args)] if definition.args else []


def _bound(
    definition: Definition,
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
    default: Callable[[str], Value | None],
    takes_iterators: bool = False,
) -> dict[str, Value]:
    spec = definition.args
    assert spec is not None
    positional = _positional(definition)
    by_name = {each.arg for each in (*spec.args, *spec.kwonlyargs)}
    given = dict(zip(positional, args, strict=False))
    if spec.vararg:
        given[spec.vararg.arg] = new_tuple(*args[len(positional) :])
    others = {name: value for name, value in kwargs.items() if name not in by_name}
    has_extra = (len(args) > len(positional) and not spec.vararg) or (others and not spec.kwarg)
    if has_extra or given.keys() & kwargs or (spec.kwarg and not _is_only_read(definition, spec.kwarg.arg)):
        raise UnsupportedError(f"these arguments of {definition.name}()")
    given |= {name: value for name, value in kwargs.items() if name in by_name}
    if spec.kwarg:
        given[spec.kwarg.arg] = Keywords(tuple(others.values()), tuple(others))
    for name in names.parameters(spec):
        if (value := given.get(name) or default(name)) is None:
            raise UnsupportedError(f"a call of {definition.name}() without `{name}`")
        given[name] = value if takes_iterators else nameable(value)
    return {name: given[name] for name in names.parameters(spec)}


@lru_cache(maxsize=1024)
def _is_only_read(definition: Definition, name: str) -> bool:
    """Whether nothing can keep that dict, change it or ask for its identity."""
    nodes, harmless = [node for statement in definition.body for node in ast.walk(statement)], set[ast.AST]()
    for node in nodes:
        match node:
            case ast.keyword(None, used) | ast.Subscript(used, _, ast.Load()) | ast.Call(ast.Attribute(used, "get")):
                harmless.add(used)
            case ast.Compare(_, [ast.In() | ast.NotIn()], [used]):
                harmless.add(used)
    return all(node in harmless for node in nodes if isinstance(node, ast.Name) and node.id == name)


def _default_of(function: Any, name: str) -> Any:
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    if name not in defaults:
        raise UnsupportedError(f"a call of {function.__name__}() without `{name}`")
    return defaults[name]


@routine("cold", a_word)
def _call_from(line: UOp, keywords: UOp, keyword_count: int, *values: Value) -> UOp:
    objects = [box(value) for value in values]
    if any(map(heap.holds_containers, values)):
        heap.work_off_queue()
    caller = code.load(code.WORD, cpython.LIST_ITEMS[CALLERS.get()], line * 8, cpython.OBJECTS)
    IS_IN_STEP.set(1)
    result = cpython.api("PyObject_Vectorcall", caller, code.stacked(*objects), len(objects) - keyword_count, keywords)
    IS_IN_STEP.set(0)
    with when(result.eq(0)):
        cpython.save_error()
    cpython.decref(*objects)
    return result


@dataclass(frozen=True)
class _Expected:
    kind: Value
    is_final: bool


@routine("cold", lambda expected, _: (TRUE, build(expected.kind, lambda _, dtype: code.constant(0, dtype))))
def _take_result(expected: _Expected, result: UOp) -> tuple[UOp, Value]:
    succeeded, taken = code.Slot(code.FALSE), Register()
    with when(result.ne(0)):
        fits, value = unbox(expected.kind, result)
        taken.set(value)
        succeeded.set(fits & (heap.work_off_queue() if heap.holds_containers(expected.kind) else TRUE))
        with when(~succeeded.get() & UOp.const(expected.is_final, BOOL)):
            wrapped = cpython.new_tuple(cpython.increfed(result))
            cpython.api("PyList_Append", cpython.RESULT.get(), wrapped, result=INT)
            cpython.decref(wrapped)
    return succeeded.get(), taken.get(expected.kind)
