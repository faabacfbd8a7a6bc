"""What each operation of a traced pass becomes: a constant, a call in the script, or part of a stage."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from nbtensor.capture import harmless
from nbtensor.capture.arrays.memory import Array
from nbtensor.capture.calls.defined import Defined
from nbtensor.capture.calls.ufuncs import InPlace
from nbtensor.capture.dispatch import Dispatcher
from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.capture.harmless import NUMBERS
from nbtensor.runs.repeats import late, masks, storage
from nbtensor.runs.repeats.arrays import ArrayTrace, Form, Owner, arrays_in
from nbtensor.runs.repeats.masks import Masked, Selected
from nbtensor.runs.repeats.outside import Outer, Outside, element
from nbtensor.runs.repeats.script import (
    Call,
    Late,
    Lessons,
    Register,
    Script,
    UntraceableError,
    listed,
    packed,
    require,
)
from nbtensor.runs.shortcuts import safe

MOST_UNROLLED = 1000  # items of an inner loop
LARGEST_TABLE = 256  # elements of an array of integers whose entries are taken as constants

PLAIN_FORM = {function: OPERATORS[kind] for kind, function in IN_PLACE.items()}
_ELEMENTWISE = {*OPERATORS.values(), *IN_PLACE.values(), abs} - {operator.matmul, operator.imatmul}
_BUILDERS: dict[type, Callable[..., Any]] = {slice: slice, tuple: packed, list: listed}
_EXACT = (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg)
_DRAWS = """
    random rand randn random_sample uniform normal standard_normal exponential standard_exponential integers randint
    poisson binomial lognormal gamma
"""


class Operations:
    """Its values are constants, `Late` and `Outer` ones, traced arrays, and tuples, lists and slices of any of them."""

    def __init__(self, lessons: Lessons, may_use_routines: bool) -> None:
        self.script, self.lessons = Script(), lessons
        self.arrays = ArrayTrace(self.script, may_use_routines)
        self.outside = Outside(self.arrays, lessons)
        self.place: Hashable = None
        self.branches = 0
        self.may_turn = False  # some passes may take another way, after which the loop goes on
        self.has_guessed = False  # the way of a branch, from values that no check on entry sees
        self.generators: dict[Register, None] = {}
        self.appended: list[tuple[Outer, Outer, Any]] = []  # the method, the list and the item
        self.searched: set[Register] = set()  # the lists that Python subscripts
        self.handled: set[Register] = set()  # the user's objects that the script itself passes on
        self.indexed: set[Owner] = set()  # the user's arrays that Python subscripts
        self.targets: set[Owner] = set()  # those of them that it stores to
        self.tables: dict[Owner, Hashable] = {}  # those whose elements are constants, with their paths
        self.borrowed: list[Register] = []  # arrays that come as the loop's items
        self.entered: dict[Late, Array] = {}

    # Calls

    def call(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if type(function) is Outer:
            return self.method(function, args, kwargs)
        kinds = {*map(type, args)}
        if function in _ELEMENTWISE and kinds - NUMBERS == {np.ndarray} and not (kwargs or self.targets):
            return _as_numpy_gives(self.arrays.traced(function, args, kwargs, self.place), self.arrays.scalars)
        if Selected in kinds and not kwargs:
            return masks.applied(self.on_arrays, function, args, function in _ELEMENTWISE)
        if function is len and len(args) == 1 and self.grows(args[0]):
            return self.in_python(lambda items, more: len(items) + more, args[0], len(self.appended_to(args[0])))
        if function is len and len(args) == 1 and type(args[0]) in (Outer, tuple, list):
            return self.outside.length(args[0]) if type(args[0]) is Outer else len(args[0])
        if function in (enumerate, zip, reversed, list, tuple):
            return function(*(each if type(each) is int else self.items(each) for each in args), **kwargs)
        if function is sum and not kwargs and has(arrays_in(terms := self.items(args[0]))):
            return reduce(self.add, terms, args[1] if args[1:] else 0)
        if args and type(args[0]) in (Outer, list) and function in PLAIN_FORM:
            raise UntraceableError
        args, kwargs = self.opened(args), {name: self.opened(item) for name, item in kwargs.items()}
        lates = [*lates_in((*args, *kwargs.values()))]
        has_arrays = has(arrays_in((*args, *kwargs.values(), getattr(function, "__self__", None))))
        if has_arrays or any(type(each.example) is np.ndarray for each in lates) or not safe.is_arithmetic(function):
            if type(args and args[0]) is Late and type(args[0].example) is not np.ndarray:
                function = PLAIN_FORM.get(function, function)
            return self.on_arrays(function, args, kwargs)
        if not lates:
            with np.errstate(all="raise", under="ignore"):
                return function(*args, **kwargs)
        function = PLAIN_FORM.get(function, function)
        if kwargs or function is isinstance:
            raise UntraceableError
        if function in _EXACT and any(each.is_cheap for each in lates) and all(map(_is_float64, args)):
            result = self.on_arrays(function, args, {})
            result.is_cheap = True
            return result
        return self.in_python(function, *args)

    def add(self, first: Any, second: Any) -> Any:
        return self.call(operator.add, (first, second), {})

    def opened(self, value: Any) -> Any:
        """With the items of the user's lists and tuples in their place."""
        if type(value) is Outer:
            value = self.outside.items(value)
        return type(value)(map(self.opened, value)) if type(value) in (tuple, list) else value

    def items(self, value: Any) -> list[Any]:
        if type(value) is Outer:
            return [*self.outside.items(value)]
        if type(array := value.example if type(value) is Late else value) is np.ndarray:
            if type(value) is Late:
                self.emit(lambda found, length: require(len(found) == length), value, len(array))
            return [self.subscript(value, index) for index in self.items(range(len(array)))]
        if type(value) not in (tuple, list, range, enumerate, zip, *harmless.STEADY_ITERATORS, reversed):
            raise UntraceableError
        if operator.length_hint(value) > MOST_UNROLLED:
            raise UntraceableError
        return [*value]

    def method(self, method: Outer, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if not late.is_compiled_method(method.thing):
            raise UntraceableError
        holder, name = (self.outside.read(method, getattr, field) for field in ("__self__", "__name__"))
        if name == "append" and len(args) == 1 and not kwargs:
            self.appended.append((method, holder, args[0]))
            self.lessons.varying.add(("grows", holder.path))
            return None
        if name not in _DRAWS.split() or "out" in kwargs:
            raise UntraceableError
        self.generators[holder.register] = None
        given = self.opened((*args, *kwargs.values()))
        self.wait_for(self.register(given)[1])  # draws keep their order
        draw = partial(late.drawn, tuple(kwargs))
        with late.undoing_draws([holder.thing]):
            drawn = self.in_python(
                draw, Late(None, self.script.launching), self.place, method, *given, may_be_array=True
            )
        self.arrays.detours += np.size(drawn.example)
        return self.entering(drawn, is_own=True) if type(drawn.example) is np.ndarray else drawn

    def grows(self, value: Any) -> bool:
        return type(value) is Outer and ("grows", value.path) in self.lessons.varying

    def appended_to(self, holder: Outer) -> list[Any]:
        return [item for _, other, item in self.appended if other is holder]

    def item_of_growing(self, holder: Outer, key: Any) -> Any:
        """The items of earlier passes are in the list, and those of this one are not yet."""
        if type(key) is not int:
            raise UntraceableError
        if -len(new := self.appended_to(holder)) <= key < 0:
            return new[key]
        return self.number_from(self.in_python(operator.getitem, holder, key + len(new) * (key < 0)))

    # In Python

    def in_python(self, function: Callable[..., Any], *args: Any, may_be_array: bool = False) -> Late:
        with np.errstate(all="ignore"):
            example = function(*map(_example_of, args))
        if type(example) not in NUMBERS and not (may_be_array and type(example) is np.ndarray):
            raise UntraceableError
        register, segment = self.emit(function, *args)
        return Late(example, register, segment)

    def emit(self, function: Callable[..., Any], *args: Any) -> tuple[Register, int]:
        """Adds a call to the pass. Gives the register of its result, and its segment."""
        found = [self.register(each) for each in args]
        segment = max([self.script.segment, *(segment for _, segment in found)])
        return self.script.add(self.script.segments[segment], function, *(each for each, _ in found)), segment

    def register(self, value: Any) -> tuple[Register, int]:
        kind = type(value)
        if kind is Outer:
            self.handled.add(value.register)
            return value.register, 0
        if kind is Selected:
            raise UntraceableError
        if kind is Late:
            if value.register is None:
                as_scalar = np.ndarray.item if type(value.example) in (int, bool) else operator.itemgetter(())
                value.register, value.segment = self.emit(as_scalar, self.fetched(value.element))
            return value.register, value.segment
        if kind is np.ndarray:
            return self.register(self.fetched(self.on_arrays(np.ndarray.copy, (value,), {})))
        if has((*lates_in([value]), *arrays_in([value]))):
            parts = (value.start, value.stop, value.step) if kind is slice else value
            return self.emit(_BUILDERS[kind], *parts)
        return self.script.new(value), 0

    def fetched(self, array: Array) -> Late:
        """What a traced array in C order holds, for the rest of the pass."""
        owner = self.arrays.stored(array)
        contents = Late(None, owner.storage, owner.segment)
        return Late(array, *self.emit(storage.fetch, Late(None, self.script.residence), contents, owner.form))

    def wait_for(self, segment: int) -> None:
        if segment > self.script.segment:
            self.arrays.cut()

    def truth(self, value: Any, branch: Hashable, guess: bool | None) -> bool:
        if type(value) is not Late:
            if type(value) not in (*harmless.ATOMS, tuple, list):
                raise UntraceableError
            return bool(value)
        self.has_guessed |= guess is None and branch not in self.lessons.turns
        turn = self.lessons.turns.setdefault(branch, bool(value.example) if guess is None else guess)
        self.emit(lambda found: require(bool(found) is turn, branch), value)
        self.branches += 1
        return turn

    # In kernels

    def on_arrays(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        given = (*args, *kwargs.values())
        lates = [*lates_in(given)]
        is_narrow = any(map(late.is_narrow, (*given, *arrays_in(given), *(each.example for each in lates))))
        in_python = [each for each in lates if not _stays_in_kernels(each)]
        self.wait_for(max([0, *(self.register(each)[1] for each in in_python)]))
        examples: list[Any] = []
        operand = partial(self.operand, is_narrow=is_narrow, examples=examples)
        args, kwargs = operand(args), {name: operand(item) for name, item in kwargs.items()}
        if has(lates_in((*args, *kwargs.values()))):
            raise UntraceableError
        self.refuse_stale([self.arrays.owner(each) for each in arrays_in(args)] if self.targets else (), lates)
        result = self.arrays.traced(function, args, kwargs, self.place)
        if examples:  # each must have become a variable, and nothing else
            is_table = isinstance(Dispatcher(self.arrays).entry_of(function, args)[0], Defined | InPlace)
            variables = set(map(id, self.arrays.memory.numbers))
            if not (is_table or function is operator.setitem) or not variables.issuperset(map(id, examples)):
                raise UntraceableError
        scalars = self.arrays.scalars
        for fault in self.arrays.faults:
            self.emit(lambda found: require(not found), self.fetched(fault))
        if type(result) is tuple:
            return tuple(_as_numpy_gives(each, scalars) for each in result)
        return _as_numpy_gives(result, scalars)

    def operand(self, value: Any, is_narrow: bool, examples: list[Any]) -> Any:
        """What to record in place of a value. Each late number adds an example."""
        if type(value) in (tuple, list):
            return type(value)(self.operand(each, is_narrow, examples) for each in value)
        if type(value) is Selected:
            raise UntraceableError
        if type(value) is not Late:
            return value
        if type(value.example) is np.ndarray:
            return self.entering(value)
        if _stays_in_kernels(value):
            return value.element
        example, check = late.variable_for(value.example, is_narrow)
        examples.append(example)
        self.arrays.numbers[id(example)] = self.emit(check, value)[0]
        return example

    def entering(self, value: Late, is_own: bool = False) -> Array:
        """A traced array for a late one."""
        if value not in self.entered:
            example, segment = value.example, self.register(value)[1]
            self.wait_for(segment)
            if [*example.strides] != sorted(map(abs, example.strides), reverse=True) or not example.size:
                raise UntraceableError
            form = Form.of(np.empty(example.shape, example.dtype))._replace(is_writable=is_own)
            is_apart = is_own or (value.source is not None and self.is_only_read(value.source))
            held, _ = self.emit(storage.take_in, Late(None, self.script.residence), value, form, not is_apart)
            self.entered[value] = self.arrays.filled(form, held, self.script.nothing)
        return self.entered[value]

    def is_only_read(self, array: Array) -> bool:
        return ("target", self.outside.behind[id(array)].path) not in self.lessons.varying

    def refuse_stale(self, owners: Any, lates: list[Late]) -> None:
        """Python's stores wait for the end of the pass, so nothing may read their arrays after them."""
        views = [each.source for each in lates if each.source is not None and type(each.example) is np.ndarray]
        if not self.targets.isdisjoint([*owners, *map(self.arrays.owner, views)]):
            raise UntraceableError

    # Subscripts and attributes

    def attribute(self, holder: Any, name: str) -> Any:
        if type(holder) is Outer:
            return self.outside.attribute(holder, name)
        if type(holder) is Late and type(holder.example) is not np.ndarray:
            if name not in ("real", "imag"):
                raise UntraceableError
            return self.in_python(getattr, holder, name)
        if type(holder) in (Late, np.ndarray):
            return self.on_arrays(getattr, (holder, name), {})
        if type(holder) is not np.ufunc:
            raise UntraceableError
        return getattr(holder, name)

    def subscript(self, holder: Any, key: Any) -> Any:
        if type(holder) is np.ndarray and harmless.is_slicing(key):
            return holder[key]
        key = self.opened(key)
        if self.grows(holder):
            return self.item_of_growing(holder, key)
        if masked := Masked.of(holder, key):
            return masks.selected(self.on_arrays, self.arrays, masked)
        if type(holder) is Selected:
            return masks.with_columns_picked(self.on_arrays, holder, key)
        if type(holder) is Outer:
            if has(lates_in([key])) and type(holder.thing) in (list, tuple):
                self.outside.length(holder)
                self.searched.add(holder.register)
                return self.number_from(self.in_python(operator.getitem, holder, key))
            return self.outside.item(holder, key)
        if type(holder) in (tuple, list, range) and harmless.is_inert(key):
            return holder[key]
        if type(holder) is Late or any(type(each.example) is not np.ndarray for each in lates_in([key])):
            return self.late_subscript(holder, key)
        if type(holder) is not np.ndarray:
            raise UntraceableError
        if not _is_element(holder, key):
            return self.on_arrays(operator.getitem, (holder, key), {})
        behind = self.outside.behind.get(id(holder))
        is_table = holder.dtype.kind == "i" and holder.size <= LARGEST_TABLE
        if behind and is_table and ("table", behind.path) not in self.lessons.varying:
            self.tables[self.arrays.owner(holder)] = behind.path
            return self.outside.read(behind, element, key)
        result = self.on_arrays(operator.getitem, (holder, key), {})
        return Late(holder.dtype.type(1), None, element=result, is_cheap=True)

    def number_from(self, value: Late) -> Late:
        self.emit(lambda found: require(type(found) in NUMBERS), value)
        return value

    def late_subscript(self, holder: Any, key: Any) -> Late:
        whole = self.in_users_memory(holder)
        if has(arrays_in([key])) or any(type(each.example) is np.ndarray for each in lates_in([key])):
            raise UntraceableError
        self.refuse_stale((), [whole])
        found = self.in_python(operator.getitem, whole, key, may_be_array=True)
        found.source = whole.source
        return found if type(found.example) is np.ndarray else self.number_from(found)

    def in_users_memory(self, array: Any) -> Late:
        if type(array) is Late and type(array.example) is np.ndarray:
            return array
        if type(array) is not np.ndarray or (behind := self.outside.behind.get(id(array))) is None:
            raise UntraceableError
        self.indexed.add(self.arrays.owner(array))
        return Late(behind.thing, behind.register, source=array)

    def store(self, holder: Any, key: Any, value: Any) -> None:
        key = self.opened(key)
        if type(holder) is Outer and type(holder.thing) is not tuple:
            self.outside.assign(holder, *self.outside.subscript(holder, key), value)
        elif type(holder) is list and type(key) is int:
            holder[key] = value
        elif type(value) is Selected:
            masks.store(self.on_arrays, self.arrays, Masked.of(holder, key), value)
        elif type(holder) is Late or has(lates_in([key])):
            self.store_late(self.in_users_memory(holder), key, self.opened(value))
        elif type(holder) is np.ndarray:
            if type(value) is Late and type(value.example) in NUMBERS and not _is_element_of(value, holder):
                value = self.in_python(partial(late.converted, holder.dtype), value)
            self.on_arrays(operator.setitem, (holder, key, self.opened(value)), {})
        else:
            raise UntraceableError

    def store_late(self, target: Late, key: Any, value: Any) -> None:
        if target.source is None or has(arrays_in([key])):
            raise UntraceableError
        self.refuse_stale((), [*lates_in([value])])
        self.lessons.varying.add(("target", self.outside.behind[id(target.source)].path))
        self.targets.add(self.arrays.owner(target.source))
        staged, _ = self.emit(late.staged, target, key, value)
        self.script.effects.append(Call(late.commit, (staged,), self.script.unused))


def has(items: Iterable[Any]) -> bool:
    return any(True for _ in items)


def lates_in(items: Any) -> Iterator[Late]:
    for item in items:
        if type(item) is Late:
            yield item
        elif type(item) in (tuple, list):
            yield from lates_in(item)
        elif type(item) is slice:
            yield from lates_in((item.start, item.stop, item.step))


def _example_of(value: Any) -> Any:
    kind = type(value)
    if kind in (tuple, list):
        return kind(map(_example_of, value))
    if kind is slice:
        return slice(*_example_of((value.start, value.stop, value.step)))
    if kind in (np.ndarray, Selected):
        raise UntraceableError
    return value.example if kind is Late else value.thing if kind is Outer else value


def _as_numpy_gives(result: Any, scalars: Mapping[int, Callable[[Array], Any]]) -> Any:
    if type(result) is not np.ndarray or id(result) not in scalars:
        return result
    return Late(
        scalars[id(result)](np.full((), 1 if result.dtype.kind != "f" else 0.75, result.dtype)), None, 0, result
    )


def _stays_in_kernels(value: Late) -> bool:
    return value.element is not None and isinstance(value.example, np.generic)


def _is_element(array: Array, key: Any) -> bool:
    keys = key if type(key) is tuple else (key,)
    return len(keys) == array.ndim and all(isinstance(each, int | np.integer) for each in keys)


def _is_element_of(value: Late, array: Array) -> bool:
    return _stays_in_kernels(value) and value.element.dtype == array.dtype


def _is_float64(value: Any) -> bool:
    return type(value.example if type(value) is Late else value) in (np.float64, float, int)
