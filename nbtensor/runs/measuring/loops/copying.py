"""Copies what a compiled loop can reach. No copy leads back to the user's variables, objects or generators.

Pickle does the walking, as it is quick on containers and keeps their aliases. Nothing leaves the process.
"""

from __future__ import annotations

import dataclasses
import io
import pickle
import sys
from abc import ABC, ABCMeta
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, EnumType
from functools import cache
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from nbtensor.capture.arrays.memory import address, is_freely_writable, owner_of
from nbtensor.capture.harmless import ATOMS
from nbtensor.capture.loops.callbacks import CACHED
from nbtensor.loops import caches, homes, iterators, snapshots
from nbtensor.loops.auditing import CLOCKS
from nbtensor.loops.values.known import is_users
from nbtensor.loops.values.scanning import is_plain_class
from nbtensor.runs.measuring.loops import making

MOST_ITEMS = 3000  # a container with more goes by its name, if it has one

_CONTAINERS = (list, tuple, dict, set, frozenset, str, bytes, bytearray, deque, defaultdict, Counter, OrderedDict)
_LEFT_TO_PICKLE = frozenset((*_CONTAINERS, complex, range, slice, SimpleNamespace))
_MADE_WITH_A_CLASS = (MemberDescriptorType, GetSetDescriptorType, type(vars(ABC)["_abc_impl"]))
_FRAMES = ("DataFrame", "Series", "csr_matrix", "csc_matrix", "csr_array", "csc_array")
_SAMPLES = (
    abs,
    np.sum,
    np.add,
    np.random.default_rng,
    str.join,
    object.__init__,
    vars(namedtuple("One", "a"))["a"],
    ...,
)
_UNCHANGING = frozenset(map(type, (*_SAMPLES, np.r_, np.c_, np.mgrid, np.ogrid, sys.float_info, homes.NOTHING)))
_UNCHANGING_BASES = (type, FunctionType, CodeType, np.dtype, np.finfo, np.iinfo, np.bool, np.str_, iterators.Name)
_UNCHANGING_MODULES = ("dataclasses", "scipy.stats._continuous_distns", "scipy.stats._discrete_distns")


class Room(NamedTuple):
    array_bytes: int
    container_bytes: int  # as pickle writes them
    objects: float  # of any other kind


class TooLargeError(Exception):
    pass


class ChangedError(Exception):
    """It names a variable that no longer holds the like of what it did."""


class Copy:
    """Of some things, as they are now. What cannot be copied becomes None.

    A function's copy sees only the global variables in `seen`, and a module's has only the attributes in `read`.
    What is too large for the room goes by its name in `variables`.
    """

    def __init__(
        self,
        things: Sequence[Any],
        room: Room,
        variables: Mapping[str, Any],
        seen: Iterable[homes.Home] = (),
        read: Mapping[ModuleType, Iterable[str]] | None = None,
    ) -> None:
        pickler = _Pickler(file := _File(room.container_bytes), room, variables, seen, read or {})
        try:
            pickler.dump([*map(pickler.slim, things)])
        except RecursionError:
            raise TooLargeError from None
        self.pickled, self.shared = file.getvalue(), pickler.shared
        self.array_bytes = room.array_bytes - pickler.array_bytes

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.shared if type(each) is _Named))

    def loaded(self, variables: Mapping[str, Any], edit: Callable[[CodeType], CodeType] = lambda code: code) -> Any:
        """New copies each time. `edit` gives the code of their functions."""

        def shared(index: int) -> Any:
            if (kind := type(thing := self.shared[index])) is _Named:
                return thing.found(variables)
            return thing.array.copy("K") if kind is _Memory else edit(thing) if kind is CodeType else thing

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                return shared

        return Unpickler(io.BytesIO(self.pickled)).load()


class _Memory(NamedTuple):
    array: Any


class _Named(NamedTuple):
    name: str
    form: object

    def found(self, variables: Mapping[str, Any]) -> Any:
        thing: Any = variables.get(self.name)
        if _form(thing) != self.form:
            raise ChangedError(self.name)
        if type(thing) in _CONTAINERS:
            return Copy([thing], Room(sys.maxsize, sys.maxsize, sys.maxsize), {}).loaded({})[0]
        return owner_of(thing).copy("K") if type(thing) is np.ndarray else thing.copy()


def _form(thing: Any) -> object:
    return ((owner := owner_of(thing)).shape, owner.strides, owner.dtype) if type(thing) is np.ndarray else type(thing)


def _items_in(container: Any) -> int:
    """If all are like its first, which counts for 25 if it is neither a number nor a container of Python's."""
    first: Any = next(iter(container.values() if isinstance(container, dict) else container), 0)
    each = len(first) + 1 if type(first) in _CONTAINERS[:5] else 1 if type(first) in (int, float, bool, str) else 25
    return len(container) * each


class _File(io.BytesIO):
    def __init__(self, room: int) -> None:
        self.room = room

    def write(self, data: Any) -> int:
        if self.tell() + len(data) > self.room:
            raise TooLargeError
        return super().write(data)


class _Namespace(dict[str, Any]):
    pass


def _shared(index: int) -> Any:
    """The only thing that is pickled by its name. `Copy.loaded` stands in for it."""


def _filled(make: Any, args: tuple[Any, ...], state: Any, fill: Any = making.fill) -> Any:
    """Its state comes once it is made, and so may lead back to it."""
    return make, args, state, None, None, fill


class _Pickler(pickle.Pickler):
    def __init__(
        self,
        file: _File,
        room: Room,
        variables: Mapping[str, Any],
        seen: Iterable[homes.Home],
        read: Mapping[ModuleType, Iterable[str]],
    ) -> None:
        super().__init__(file, 4)
        self.variables, self.read = variables, read
        self.array_bytes, self.container_bytes, self.objects = room
        self.shared, self.named, self.memories = list[Any](), dict[int, _Named | None](), dict[int, Any]()
        self.namespaces, self.record_classes = defaultdict[int, _Namespace](_Namespace), set[type]()
        for home in seen:
            if type(home.holder) is dict and home.name in home.holder:
                self.namespaces[id(home.holder)][home.name] = self.slim(home.get())

    def slim(self, thing: Any) -> Any:
        """Pickle would not ask before it went through a container."""
        if type(thing) not in _CONTAINERS or (items := _items_in(thing)) <= MOST_ITEMS:
            return thing
        if (named := self.by_name(thing)) is None and items > self.container_bytes:
            raise TooLargeError
        return named or thing

    def by_name(self, thing: Any) -> _Named | None:
        if id(thing) not in self.named:
            found = (
                _Named(name, _form(thing))
                for name, each in list(self.variables.items())
                if (owner_of(each) if type(each) is np.ndarray else each) is thing and not name.startswith("_")
            )
            self.named[id(thing)] = next(found, None)
        return self.named[id(thing)]

    def share(self, thing: Any) -> Any:
        self.shared.append(thing)
        return _shared, (len(self.shared) - 1,)

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        self.objects -= 0.25 if (is_number := issubclass(kind, np.number)) else 1
        if self.objects < 0:
            raise TooLargeError
        if is_number or kind is _Named or kind is _Memory:
            return self.share(thing)
        if thing is _shared or kind in _LEFT_TO_PICKLE:
            return NotImplemented
        if kind in self.record_classes:
            return self.record(thing)
        if thing is print:
            return self.share(making.silence)
        if kind is BuiltinFunctionType and thing in CLOCKS:
            return self.share(making.stopped_clock(thing))
        return self.data(thing) or self.code(thing) or self.share(thing if _is_unchanging(thing) else None)

    def code(self, thing: Any) -> Any:
        """For the user's functions, and all that holds them."""
        kind = type(thing)
        if kind is FunctionType and is_users(thing):
            made = thing.__code__, self.namespaces[id(thing.__globals__)], thing.__name__, None, thing.__closure__
            defaults = {name: getattr(thing, name) for name in ("__defaults__", "__kwdefaults__")}
            return _filled(FunctionType, made, defaults)
        if kind is _Namespace:
            return _filled(making.namespace, (), (dict(thing), [*self.read]), making.fill_namespace)
        if kind is ModuleType:
            attributes = {name: self.slim(getattr(thing, name)) for name in self.read.get(thing, ())}
            return _filled(making.module, (thing.__name__,), attributes)
        if kind is CellType:
            value = homes.Home(thing, "").get()
            return _filled(CellType, (), {} if value is homes.NOTHING else {"cell_contents": self.slim(value)})
        if kind is CACHED and (function := caches.function_in(thing)):
            return _filled(cache, (function,), caches.results_of(thing), making.fill_cache)
        if kind is staticmethod or kind is classmethod:
            return kind, (thing.__func__,)
        if kind is property:
            return property, (thing.fget, thing.fset, thing.fdel)
        if _is_copied_class(thing):
            own = {name: each for name, each in vars(thing).items() if type(each) not in _MADE_WITH_A_CLASS}
            body = {name: own.pop(name) for name in ("__slots__", "__module__") if name in own}
            return _filled(kind, (thing.__name__, thing.__bases__, body | {"__qualname__": thing.__qualname__}), own)
        return None

    def data(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is np.ndarray and not thing.dtype.hasobject:
            return self.array(thing)
        if kind in snapshots.DRAWING:
            return making.generator, (kind, snapshots.state_of(thing))
        if kind is MethodType and is_users(thing.__func__):
            return MethodType, (thing.__func__, thing.__self__)
        if kind in (MethodType, BuiltinFunctionType) and not isinstance(thing.__self__, ModuleType | None):
            return getattr, (thing.__self__, thing.__name__, None)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return making.named_tuple, (kind, [*tuple.__iter__(thing)])
        if kind is dataclasses.Field or (_is_copied_class(kind) and is_plain_class(kind)):
            self.record_classes.add(kind)
            return self.record(thing)
        if kind.__module__.startswith("tqdm."):
            return making.progress_bar, (kind,)
        if kind.__name__ in _FRAMES and kind.__module__.startswith(("pandas", "scipy")):
            return self.share(self.by_name(thing))
        if issubclass(kind, Iterator) and (pieces := iterators.taken_apart(thing))[0]:
            return making.iterator, tuple(map(self.slim, pieces))
        return None

    def record(self, record: Any) -> Any:
        fields = {name: self.slim(each) for name, each in snapshots.fields_of(record).items()}
        return _filled(making.instance, (type(record),), fields, making.fill_instance)

    def array(self, array: Any) -> Any:
        """Views of one array stay so, unless that one is too large and has no name."""
        owner, is_writable = owner_of(array), is_freely_writable(array)
        if owner.flags.forc and id(owner) not in self.memories:
            self.memories[id(owner)] = self.taken(owner) or self.by_name(owner)
        if (memory := self.memories.get(id(owner))) is None:
            if (memory := self.taken(array)) is None:
                raise TooLargeError
            owner = array = memory.array
        offset = address(array) - address(owner)
        return making.view, (memory, array.shape, array.dtype, offset, array.strides, is_writable)

    def taken(self, array: Any) -> _Memory | None:
        if array.nbytes > self.array_bytes:
            return None
        self.array_bytes -= array.nbytes
        return _Memory(array.copy("K"))


def _is_copied_class(thing: Any) -> bool:
    """Making its like must run no code of the user's, and leave no mark on a library's class."""
    return (
        type(thing) in (type, ABCMeta)
        and is_users(thing)
        and all(
            "__init_subclass__" not in vars(base)
            if is_users(base)
            else base in (object, tuple, ABC) or issubclass(base, BaseException)
            for base in thing.__mro__
        )
    )


def _is_unchanging(thing: Any) -> bool:
    kind = type(thing)
    if isinstance(cls := thing if kind is EnumType else kind, EnumType):
        return _is_bare(cls)
    is_listed = kind in _UNCHANGING or issubclass(kind, _UNCHANGING_BASES) or kind.__module__ in _UNCHANGING_MODULES
    return is_listed and not is_users(thing)


def _is_bare(cls: Any) -> bool:
    """Whether an enumeration has no more than names for constants."""
    parts = (getattr(each, "fget", None) or getattr(each, "__func__", each) for each in vars(cls).values())
    values = (value for member in cls for name, value in vars(member).items() if name != "__objclass__")
    return (
        cls.__bases__ == (Enum,)
        and not any(type(each) is FunctionType and is_users(each) for each in parts)
        and ATOMS.issuperset(map(type, values))
    )
