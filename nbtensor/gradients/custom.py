"""A function whose gradient the user gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, update_wrapper
from typing import Any

import numpy as np

from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place, SilentSite
from nbtensor.capture.syntax import this_thread
from nbtensor.gradients.columns import Column
from nbtensor.gradients.markers import Ruled, ruled, value_of_node
from nbtensor.gradients.tape import Tape
from nbtensor.gradients.traced import Traced
from nbtensor.gradients.transposes import summed_to
from nbtensor.gradients.trees import leaves, mapped
from nbtensor.ir import UOp
from nbtensor.table.value import Value

__tracebackhide__ = True


class CustomGradient(Capturable):
    __name__: str

    def __init__(self, function: Callable[..., Any], rule: Callable[..., Any]) -> None:
        if not (callable(function) and callable(rule)):
            raise TypeError("custom_gradient takes two functions: one, and the rule for its gradient")
        self.__name__ = type(function).__name__
        update_wrapper(self, function, updated=())
        self._function, self._rule = function, rule

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (hooks := this_thread.hooks) is None or not isinstance(tape := hooks.pending.recorder, Tape):
            return self._function(*args, **kwargs)
        return hooks.flushed(self._on_tape(hooks, tape, tape.site.place, args, kwargs))

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        if isinstance(tape := hooks.pending.recorder, Tape):
            return partial(self._on_tape, hooks, tape, place, args, kwargs)
        return hooks.call(place, self._function, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<{self._function!r} with a gradient of its own>"

    def _on_tape(self, hooks: Hooks, tape: Tape, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The function gets real arrays, so it may do anything with them."""
        tape.place = hooks.pending.site(place)
        args, kwargs = mapped(partial(_as_it_is_now, tape), (args, kwargs))
        if any(type(leaf) is Value and tape.carries_gradient(leaf) for leaf in leaves(kwargs)):
            raise TypeError(f"the rule of {self.__name__} serves positional arguments only, so pass those by position")
        operands = tuple(leaf.node for leaf in leaves(args) if type(leaf) is Value)
        filled, named = mapped(partial(_filled, tape), (args, kwargs))
        result = hooks.foreign(self._function, *filled, **named)()
        call, outputs = len(tape.rules), list[Value]()

        def with_rule(leaf: Any) -> Any:
            if (traced := tape.real(leaf)) is None or traced._array.dtype.kind != "f":
                if isinstance(leaf, np.ndarray | np.generic | complex) and np.iscomplexobj(leaf):
                    raise TypeError(f"{self.__name__} has a gradient of its own, so its results must be real")
                return leaf
            outputs.append(ruled(tape.value_of(traced._array), operands, Ruled(call, len(outputs))))
            return outputs[-1]

        def pullback(number: int, cotangent: UOp) -> list[UOp | None]:
            def incoming(leaf: Any) -> Value | None:
                if type(leaf) is not Value:
                    return None
                return value_of_node(cotangent if leaf is outputs[number] else leaf.node.like(0).expand(leaf.shape))

            given, options = mapped(partial(_traced, tape), ((mapped(incoming, result), result, *args), kwargs))
            shares = hooks.call(place, self._rule, *given, **options)()
            tape.place = SilentSite(*hooks.pending.site(place))
            is_bare = len(args) == 1 and (type(shares) is not tuple or isinstance(args[0], tuple))
            return list(self._matched(tape, args, (shares,) if is_bare else shares))

        tape.rules.append(pullback)
        result = mapped(with_rule, result, strictly=True)
        return mapped(partial(_traced, tape), result)

    def _matched(self, tape: Tape, argument: Any, share: Any) -> Iterator[UOp | None]:
        """The cotangent of each traced leaf of the argument."""
        if share is None or not any(type(leaf) is Value for leaf in leaves(argument)):
            yield from (None for leaf in leaves(argument) if type(leaf) is Value)
        elif type(argument) is Value:
            yield self._fitted(tape, argument, share)
        elif isinstance(argument, dict) and isinstance(share, dict) and share.keys() == argument.keys():
            for key in argument:
                yield from self._matched(tape, argument[key], share[key])
        elif isinstance(argument, tuple | list) and isinstance(share, tuple | list) and len(share) == len(argument):
            for pair in zip(argument, share, strict=True):
                yield from self._matched(tape, *pair)
        else:
            raise TypeError(f"the rule of {self.__name__} must give a gradient or None for each positional argument")

    def _fitted(self, tape: Tape, argument: Value, share: Any) -> UOp:
        """A gradient in the shape that the argument was broadcast to is summed."""
        if (traced := tape.real(share)) is None:
            raise TypeError(f"the rule of {self.__name__} gave a {type(share).__name__}, not a real array")
        node = tape.value_of(traced._array).cast(argument.dtype).node
        ranked = (1,) * (len(node.shape) - argument.ndim) + argument.shape
        if len(ranked) > len(node.shape) or any(own not in (1, n) for own, n in zip(ranked, node.shape, strict=True)):
            raise ValueError(f"the rule of {self.__name__} gave the shape {node.shape} for one of {argument.shape}")
        return summed_to(ranked, node).reshape(argument.shape)


def _as_it_is_now(tape: Tape, leaf: Any) -> Any:
    """The rule runs later, when an array may have been written to."""
    leaf = leaf.values if type(leaf) is Column else leaf
    if type(leaf) is Traced:
        if leaf._array.dtype.kind == "c":
            raise TypeError("a function with a gradient of its own takes real arrays")
        return tape.value_of(leaf._array)
    return leaf.copy() if type(leaf) is np.ndarray else leaf


def _filled(tape: Tape, leaf: Any) -> Any:
    """Nothing would see a write to it, so that is refused."""
    if type(leaf) is not Value and type(leaf) is not np.ndarray:
        return leaf
    array = tape.compute(leaf) if isinstance(leaf, Value) else leaf.view()
    array.flags.writeable = False
    return array[()] if type(leaf) is Value else array


def _traced(tape: Tape, leaf: Any) -> Any:
    return tape.traced(leaf) if type(leaf) is Value else leaf
