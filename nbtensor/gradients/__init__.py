"""Derivatives of plain NumPy functions, by reverse mode on their graphs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from nbtensor.capture.hooks import Capturable, Hooks
from nbtensor.capture.pending import Action
from nbtensor.capture.places import Place
from nbtensor.gradients.columns import Column
from nbtensor.gradients.custom import CustomGradient
from nbtensor.gradients.derivative import Gradient, Positions, ValueAndGradient
from nbtensor.gradients.jacobians import Jacobian
from nbtensor.gradients.markers import detached
from nbtensor.gradients.tape import Tape
from nbtensor.gradients.traced import Traced
from nbtensor.gradients.trees import mapped

__all__ = ["custom_gradient", "detach", "grad", "hessian", "jacobian", "value_and_grad"]
__tracebackhide__ = True

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Function = Callable[..., Any]


class _Harmless(Capturable, Generic[Parameters, Result]):
    """A function that looks at no array's values, so that a capture need not flush before it."""

    __name__: str
    depends_on = ("_function",)

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        update_wrapper(self, function)
        self._function = function

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return self._function(*args, **kwargs)

    def join(self, hooks: Hooks, place: Place, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Action:
        return [hooks.pending.with_recorder(place, partial(self._function, *args, **kwargs))].pop

    def __reduce__(self) -> str:
        return self.__name__


@_Harmless
def grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """The function that gives the gradient of `f`, whose result is one real number.

    The gradient is with respect to the positional argument `argnums`, or is a tuple if that names several. An argument
    is a float array or a number, or lists, tuples and dicts of them, and its gradient has the same form.
    With `has_aux`, `f` gives `(number, aux)`, and the function gives `(gradient, aux)`.
    """
    return Gradient(f, argnums, has_aux)


@_Harmless
def value_and_grad(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Callable[..., tuple[Any, Any]]:
    """As `grad`, but the function gives the pair of `f`'s result and its gradient, for the work of the gradient."""
    return ValueAndGradient(f, argnums, has_aux)


@_Harmless
def jacobian(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """As `grad`, for an `f` that gives real arrays. A Jacobian has the result's axes, then the argument's."""
    return Jacobian(f, argnums, has_aux)


@_Harmless
def hessian(f: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """The Jacobian of the gradient of `f`."""
    return Jacobian(Gradient(f, argnums, has_aux), argnums, has_aux)


@_Harmless
def custom_gradient(f: Function, rule: Function) -> Function:
    """The function `f`, with `rule(incoming, result, *args, **kwargs)` in place of the gradient of its code.

    `incoming` is the gradient with respect to the result. The rule gives the gradient with respect to the one
    positional argument, or a tuple with one for each. `f` gets real arrays, and need not compile.
    """
    return CustomGradient(f, rule)


@_Harmless
def detach(x: Any) -> Any:
    """The value of x, through which no gradient flows. Outside `grad` it changes nothing."""
    return mapped(_detached, x, strictly=True)


def _detached(x: Any) -> Any:
    if type(x) is Column:
        return Column(_detached(x.values), x.index, x.name)
    if type(x) is not Traced or not isinstance(tape := x._tape, Tape) or not tape.is_open or not x._array.size:
        return x
    return tape.traced(detached(tape.value_of(x._array)))
