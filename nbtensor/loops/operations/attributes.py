"""Attributes, and the user's classes: their methods, properties, operators and constructors."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import sys
from abc import ABCMeta
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, cast

import numpy as np

from nbtensor.capture import sources
from nbtensor.capture.expressions import IN_PLACE, OPERATORS
from nbtensor.loops import code
from nbtensor.loops.iterators import Name
from nbtensor.loops.operations import exposed, library
from nbtensor.loops.operations.caller import caller
from nbtensor.loops.operations.mappings import set_field, with_fields
from nbtensor.loops.operations.rules import does, natively
from nbtensor.loops.scope import UnsupportedError, here, require
from nbtensor.loops.values.arrays import Array
from nbtensor.loops.values.base import Mixed, Value
from nbtensor.loops.values.comparing import RELATIONS
from nbtensor.loops.values.keywords import Keywords
from nbtensor.loops.values.known import NONE, Known, Opaque, is_users, known
from nbtensor.loops.values.numbers import KINDS, Complex, Number, Origin, Scalar, literal, number
from nbtensor.loops.values.options import Merge, split
from nbtensor.loops.values.records import Record
from nbtensor.loops.values.scanning import is_named_tuple, is_plain_class
from nbtensor.loops.values.tables import Table
from nbtensor.loops.values.tuples import Made, Tuple, new_tuple

_OF_CONSTANTS = ("math", "cmath", "numpy")
_SPECIAL = {
    function: f"__{function.__name__.strip('_')}__"
    for function in (*OPERATORS.values(), *IN_PLACE.values(), operator.getitem, operator.setitem, operator.call, abs)
}
_WITHOUT_I = {function: OPERATORS[node] for node, function in IN_PLACE.items()}


def get(holder: Value, name: str, read_variable: Callable[[str, Any], Value] | None = None) -> Value:
    if found := exposed.attribute(holder, name):
        return found
    match holder, name:
        case Mixed(), _:
            return split(holder, lambda option: get(option, name, read_variable))
        case Known(ModuleType() as module), _ if read_variable and sources.is_users_module(module):
            return read_variable(name, module)
        case Known(type() as cls), _ if is_users(cls) and _in_class(cls, name)[0] == "variable" and _is_ordinary(cls):
            return caller().variable(cls, name)
        case Made((Known(), _)), _ if holder.maker is super:
            is_method = _beyond(holder, name)[0] in ("method", "nothing" if name == "__init__" else "")
            return Made((holder, known(Name(name))), getattr) if is_method else _decline(name)
        case Known(FunctionType() as function), _ if is_users(function) and name in vars(function):
            return _attributes_of(function, name).read(name)
        case Table(), "default_factory" if holder.cls is defaultdict:
            return holder.group[1]
        case Opaque(), _ if holder.cls is type(sys.float_info):
            return (
                literal(getattr(sys.float_info, name))
                if type(getattr(sys.float_info, name, None)) in KINDS
                else _decline(name)
            )
        case Record(), "value" | "name" if issubclass(holder.cls, Enum) and _in_class(holder.cls, name)[0] == "unknown":
            return _of_instance(holder, f"_{name}_")
        case Known(thing), _ if isinstance(thing, ModuleType | type | np.dtype) and hasattr(thing, name):
            is_constant = getattr(thing, "__name__", "") in _OF_CONSTANTS and type(getattr(thing, name)) in KINDS
            return literal(getattr(thing, name)) if is_constant else caller().fetched(getattr, thing, name)
        case Tuple(), _ if name in getattr(holder.maker, "_fields", ()):
            return holder.items[int(holder.maker._fields.index(name))]
        case Tuple(), "_replace" if has_users_class(holder):
            return Made((holder, known(Name(name))), getattr)
        case _ if has_users_class(holder):
            return _of_instance(holder, name)
        case Known(np.finfo() | np.iinfo() as limits), _ if type(getattr(limits, name, None)) in KINDS:
            return literal(getattr(limits, name))
        case Scalar(), "dtype" if holder.origin is Origin.NUMPY:
            return known(np.dtype(holder.cls))
        case Array(), "shape":
            return new_tuple(*map(number, holder.shape))
        case Array(), "size" | "ndim":
            return number(holder.size if name == "size" else holder.ndim)
        case Array(), "dtype":
            return known(holder.dtype)
        case Array(), "T":
            return holder.permuted(range(holder.ndim)[::-1])
        case Array(), "mT" if holder.ndim > 1:
            return holder.permuted([*range(holder.ndim - 2), holder.ndim - 1, holder.ndim - 2])
        case Array(Number()), "real":
            return holder
        case Array(), "flat":
            return Made((holder, known(Name(name))), getattr)
        case Array(Complex()), "real" | "imag":
            return holder.component(name == "imag")
        case Complex(), "real" | "imag":
            return number(holder.components[name == "imag"], holder.is_numpy)
        case Number(), "real" | "imag" if not holder.dtype.is_bool:
            return holder if name == "real" else number(holder.value.like(0), holder.is_numpy)
        case _ if callable(getattr(holder.cls, name, None)):
            return Made((holder, known(Name(name))), getattr)
    return library.step(known(getattr), [holder, known(Name(name))], {})


def _attributes_of(function: FunctionType, name: str) -> Record:
    if name.startswith("__") or not isinstance(found := caller().fetched(vars, function), Record):
        raise UnsupportedError(f"`.{name}`")
    return found


def _decline(name: str) -> Value:
    raise UnsupportedError(f"`.{name}`")


def _is_ordinary(cls: type) -> bool:
    return type(cls) in (type, ABCMeta)


@does(super)
def _super(cls: Known, instance: Record) -> Value:
    if not (isinstance(cls.thing, type) and issubclass(instance.cls, cls.thing)):
        raise UnsupportedError("super")
    return Made((cls, instance), super)


def _beyond(proxy: Made, name: str) -> tuple[str, Any]:
    cls, instance = proxy.items
    assert isinstance(cls, Known)
    return _in_class(instance.cls, name, instance.cls.__mro__.index(cls.thing) + 1)


def iterable_of(value: Value) -> Value:
    """An instance is looped over through its `__iter__`, if that is a generator."""
    sort, found = _in_class(value.cls, "__iter__") if has_users_class(value) else ("nothing", cast(Any, None))
    is_generator = sort == "method" and inspect.isgeneratorfunction(found.thing)
    return caller().call(found.thing, [value], {}) if is_generator else value


def is_method(function: Value, name: str) -> bool:
    return isinstance(function, Made) and function.maker is getattr and function.items[1] == known(Name(name))


def has_users_class(value: Value) -> bool:
    return (isinstance(value, Record) and value.cls is not dict) or (
        isinstance(value, Tuple) and value.maker is not tuple
    )


def defines(cls: type, *names: str) -> bool:
    return any(_in_class(cls, name)[0] != "nothing" for name in names)


def _in_class(cls: type, name: str, first: int = 0) -> tuple[str, Any]:
    """What sort of thing the class has by that name, and the thing."""
    found = caller().fetched(_look_in_class, cls, name, first)
    assert isinstance(found, Tuple) and isinstance(found.items[0], Known)
    return found.items[0].thing, found.items[1]


def _look_in_class(cls: type, name: str, first: int) -> tuple[Name, Any]:
    match next((vars(base)[name] for base in cls.__mro__[first:-1] if name in vars(base)), dataclasses.MISSING):
        case found if found is dataclasses.MISSING or type(found) is MemberDescriptorType:
            return Name("nothing"), None
        case FunctionType() as function:
            return Name("method" if is_users(function) else "unknown"), function if is_users(function) else None
        case property(fget=FunctionType() as function) if is_users(function):
            return Name("property"), function
        case staticmethod(__func__=function):
            return Name("value"), function
        case classmethod(__func__=FunctionType() as function) if is_users(function):
            return Name("class method"), function
        case thing:
            return Name("unknown" if hasattr(type(thing), "__get__") else "variable"), None
    raise AssertionError


def _of_instance(holder: Value, name: str) -> Value:
    sort, found = _in_class(holder.cls, name)
    if sort == "property":
        return caller().call(found.thing, [holder], {})
    if sort in ("method", "class method") and not (isinstance(holder, Record) and holder.group.may_have(name)):
        return Made((holder, known(Name(name))), getattr)
    if sort not in ("nothing", "value", "variable") or not isinstance(holder, Record):
        raise UnsupportedError(f"`.{name}` of {holder}")
    if sort == "nothing":
        require(holder.is_set(name))
        return holder.read(name)
    found = caller().variable(holder.cls, name) if sort == "variable" else found
    if not holder.group.may_have(name):
        require(code.not_(holder.is_set(name)))
        return found
    result = Merge()
    result.put(found)
    with code.when(holder.is_set(name)):
        result.put(holder.read(name))
    return result.get()


def put(holder: Value, name: str, value: Value) -> Value:
    if isinstance(holder, Mixed):
        return split(holder, lambda option: put(option, name, value))
    if isinstance(holder, Array) and isinstance(holder.element, Complex) and name in ("real", "imag"):
        return natively(operator.setitem, holder.component(name == "imag"), known(...), value)
    cls = holder.thing if isinstance(holder, Known) else None
    if type(cls) is FunctionType and is_users(cls) and name in vars(cls):
        return set_field(_attributes_of(cls, name), name, value)
    if (
        isinstance(cls, type)
        and is_users(cls)
        and _is_ordinary(cls)
        and caller().fetched(_is_own, cls, name) == known(cls)
    ):
        caller().set_variable(cls, name, value)
        return NONE
    if not (isinstance(holder, Record) and has_users_class(holder)) or not _can_set(holder.cls, name):
        raise UnsupportedError(f"a store to `.{name}` of {holder}")
    return set_field(holder, name, value)


def _is_own(cls: type, name: str) -> type | None:
    """The class, if it has such a variable itself."""
    return cls if name in vars(cls) and not hasattr(type(vars(cls)[name]), "__get__") else None


def _can_set(cls: type, name: str) -> bool:
    has_place = bool(cls.__dictoffset__) or isinstance(getattr(cls, name, None), MemberDescriptorType)
    is_generic = not is_users(cls) or _in_class(cls, "__setattr__")[0] == "nothing"
    return has_place and is_generic and _in_class(cls, name)[0] in ("nothing", "value", "variable")


def call_method(holder: Value, name: str, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value | None:
    """None if it is no method of the user's."""
    if isinstance(holder, Made) and holder.maker is super:
        sort, found = _beyond(holder, name)
        if sort == "method":
            return caller().call(found.thing, [holder.items[1], *args], kwargs)
        return _decline(name) if args or kwargs else NONE  # that of `object`
    is_class = isinstance(holder, Known) and isinstance(holder.thing, type) and is_users(holder.thing)
    if not (is_class or has_users_class(holder)):
        return None
    cls = holder.thing if isinstance(holder, Known) else holder.cls
    sort, found = _in_class(cls, name)
    if isinstance(holder, Tuple) and (name, sort) == ("_replace", "unknown") and not args:
        return construct(cls, (), {**dict(zip(holder.maker._fields, holder.items, strict=True)), **kwargs})
    if sort != "class method" and (is_class or sort != "method"):
        raise UnsupportedError(f"{cls.__name__}.{name}()")
    return caller().call(found.thing, [holder if sort == "method" else known(cls), *args], kwargs)


def by_special_method(function: Any, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value | None:
    """An operator on an instance, where Python would ask one method only."""
    if not (isinstance(function, Hashable) and function in _SPECIAL and any(map(has_users_class, args))) or any(
        isinstance(arg, Mixed) for arg in args
    ):
        return None
    name, (holder, *others) = _SPECIAL[function], args
    if function in _WITHOUT_I and not (has_users_class(holder) and _in_class(holder.cls, name)[0] == "method"):
        name = _SPECIAL[_WITHOUT_I[function]]
    if isinstance(holder, Number) and not holder.is_numpy.highest:
        name, holder, others = f"__r{name[2:]}", others[0], [holder]
    if not has_users_class(holder) or any(
        other.cls is not holder.cls and issubclass(other.cls, holder.cls) for other in others
    ):
        return None
    sort, found = _in_class(holder.cls, name)
    if sort == "method" and function in RELATIONS and others[0].cls is holder.cls:
        fields = caller().fetched(_compared_fields, holder.cls, name)
        if isinstance(fields, Known) and fields.thing:
            return natively(function, *(new_tuple(*(get(each, n) for n in fields.thing.split())) for each in args))
    if sort != "method" or "NotImplemented" in found.thing.__code__.co_names:
        return None
    return caller().call(found.thing, [holder, *others], kwargs)


def _compared_fields(cls: type, name: str) -> Name | None:
    """Their names, if `dataclass` wrote that comparison."""
    method = vars(cls).get(name)
    if not dataclasses.is_dataclass(cls) or method is None or method.__code__.co_filename != "<string>":
        return None
    return Name(" ".join(each.name for each in dataclasses.fields(cls) if each.compare))


def construct(cls: type, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    if is_named_tuple(cls):
        return new_tuple(*_fields_given(cls, cls._fields, args, kwargs).values(), maker=cls)  # type: ignore[attr-defined]
    if not is_plain_class(cls) or type(cls).__call__ is not type.__call__ or inspect.isabstract(cls):
        raise UnsupportedError(f"making a {cls.__name__}")
    with _making(cls) as kind:
        return _instance(kind, args, kwargs)


@contextmanager
def _making(cls: type) -> Iterator[Record]:
    form = here().form(cls)
    was_being_made, form.is_being_made = form.is_being_made, True
    try:
        yield Record(form)
    finally:
        form.is_being_made = was_being_made


def _instance(record: Record, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    sort, initialiser = _in_class(cls := record.cls, "__init__")
    names = caller().fetched(_dataclass_fields, cls)
    if isinstance(names, Known) and names.thing:
        record = with_fields(record, _fields_given(cls, names.thing.split(), args, kwargs))
        if _in_class(cls, "__post_init__")[0] == "method":
            caller().call(_in_class(cls, "__post_init__")[1].thing, [record], {}, instead=record)
        return record
    if sort != "method" and (sort != "nothing" or args or kwargs):
        raise UnsupportedError(f"making a {cls.__name__}")
    record = record.new()
    if sort == "method":
        caller().call(initialiser.thing, [record, *args], kwargs, instead=record)
    return record


@does(SimpleNamespace)
def _namespace(**fields: Value) -> Value:
    with _making(SimpleNamespace) as kind:
        if [name for name in kind.group.initial | fields if name in fields] != list(fields):  # which printing shows
            raise UnsupportedError("namespaces with their attributes in different orders")
        return with_fields(kind, fields)


@does(dataclasses.replace)
def _with_changes(record: Record, /, **changes: Value) -> Value:
    names = caller().fetched(_dataclass_fields, record.cls)
    fields = names.thing.split() if isinstance(names, Known) and names.thing else ()
    if not fields or any(_in_class(record.cls, name)[0] == "property" for name in fields):
        raise UnsupportedError("replace")
    return construct(record.cls, (), {name: get(record, name) for name in fields if name not in changes} | changes)


def _dataclass_fields(cls: type) -> Name | None:
    """Their names, if `dataclass` wrote an `__init__` that only stores them."""
    initialiser = vars(cls).get("__init__")
    if not dataclasses.is_dataclass(cls) or initialiser is None or initialiser.__code__.co_filename != "<string>":
        return None
    fields = dataclasses.fields(cls)
    is_simple = (
        tuple(each.name for each in fields) == initialiser.__code__.co_varnames[1 : initialiser.__code__.co_argcount]
    )
    is_generic = cls.__setattr__ is object.__setattr__ or vars(cls)["__dataclass_params__"].frozen
    return Name(" ".join(each.name for each in fields)) if is_simple and is_generic else None


def _fields_given(
    cls: type, names: Sequence[str], args: Sequence[Value], kwargs: Mapping[str, Value]
) -> dict[str, Value]:
    given = dict(zip(names, args, strict=False))
    if len(args) > len(names) or given.keys() & kwargs or not set(names).issuperset(kwargs):
        raise UnsupportedError(f"these arguments of {cls.__name__}()")
    given |= kwargs
    return {name: given.get(name) or _default(cls, name) for name in names}


def _default(cls: type, name: str) -> Value:
    found = caller().fetched(_look_for_default, cls, name)
    assert isinstance(found, Tuple)
    factory, value = found.items
    return value if factory == NONE else here().within(name, lambda: natively(factory.thing))  # type: ignore[attr-defined]


def _look_for_default(cls: Any, name: str) -> tuple[Any, Any]:
    field = getattr(cls, "__dataclass_fields__", {}).get(name)
    value = field.default if field else cls._field_defaults.get(name, dataclasses.MISSING)
    if field and field.default_factory is not dataclasses.MISSING:
        return field.default_factory, None
    if value is dataclasses.MISSING:
        raise UnsupportedError(f"a call of {cls.__name__}() without `{name}`")
    return None, value


def keywords_in(value: Value) -> dict[str, Value]:
    if isinstance(value, Keywords):
        return value.by_name
    if not (isinstance(value, Record) and value.cls is dict):
        raise UnsupportedError(f"`**` of {value}")
    return {name: value.read(name) for name in value.group.keys}
