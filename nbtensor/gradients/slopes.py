"""The derivative of each elementwise operation with respect to each of its sources."""

from __future__ import annotations

import math
from collections.abc import Callable

from nbtensor.ir import Ops, UOp

Slopes = tuple[UOp | float, ...]

_LN2, _LN10 = math.log(2), math.log(10)


def _share(wins: UOp, ties: UOp, like: UOp) -> Slopes:
    """All to the operand that was chosen, and half to each if they are equal."""
    first = wins.where(1, ties.where(like.like(0.5), 0))
    return first, 1 - first


def _power(y: UOp, x: UOp, n: UOp) -> Slopes:
    if n.op is Ops.CONST:
        return (n * x ** n.like(n.arg - 1) if n.arg else 0), 0
    return n * x ** n.eq(0).where(n, n - 1), y * x.eq(0).where(1, x).math("log")


def _bell(x: UOp) -> UOp:
    return (-(x * x)).math("exp") * (2 / math.sqrt(math.pi))


def _angle(_: UOp, a: UOp, b: UOp) -> Slopes:
    length = a.math("hypot", b)
    return b / length / length, -a / length / length


def _sign_of(x: UOp) -> UOp:
    return x.like(1).math("copysign", x)


# Each is given the result, then the sources.
SLOPES: dict[Ops | str, Callable[..., Slopes]] = {
    Ops.ADD: lambda y, a, b: (1, 1),
    Ops.SUB: lambda y, a, b: (1, -1),
    Ops.NEG: lambda y, x: (-1,),
    Ops.MUL: lambda y, a, b: (b, a),
    Ops.MULACC: lambda y, a, b, c: (b, a, 1),
    Ops.FDIV: lambda y, a, b: (1 / b, -y / b),
    Ops.RECIPROCAL: lambda y, x: (-y * y,),
    Ops.SQRT: lambda y, x: (0.5 / y,),
    Ops.POW: _power,
    Ops.MAX: lambda y, a, b: _share(a > b, a.eq(b), y),
    "minimum": lambda y, a, b: _share(a < b, a.eq(b), y),
    "fmax": lambda y, a, b: _share((a > b) | b.ne(b), a.eq(b), y),
    "fmin": lambda y, a, b: _share((a < b) | b.ne(b), a.eq(b), y),
    "absolute": lambda y, x: (x.math("sign"),),
    "copysign": lambda y, a, b: (a.math("sign") * _sign_of(b), 0),
    "heaviside": lambda y, a, b: (0, a.eq(0).cast(y.dtype)),
    "nextafter": lambda y, a, b: (1, 0),
    "remainder": lambda y, a, b: (1, -a.math("floor_divide", b)),
    "fmod": lambda y, a, b: (1, ((y - a) / b).math("rint")),
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (x.math("exp"),),
    "log": lambda y, x: (1 / x,),
    "log10": lambda y, x: (1 / _LN10 / x,),
    "log1p": lambda y, x: (1 / (1 + x),),
    "logaddexp": lambda y, a, b: ((a - y).math("exp"), (b - y).math("exp")),
    "logaddexp2": lambda y, a, b: ((a - y).math("exp2"), (b - y).math("exp2")),
    "cbrt": lambda y, x: (1 / (3 * y * y),),
    "hypot": lambda y, a, b: (a / y, b / y),
    "cos": lambda y, x: (-x.math("sin"),),
    "tan": lambda y, x: (1 + y * y,),
    "arcsin": lambda y, x: (1 / ((1 - x) * (1 + x)).sqrt(),),
    "arccos": lambda y, x: (-1 / ((1 - x) * (1 + x)).sqrt(),),
    "arctan": lambda y, x: (1 / (1 + x * x),),
    "arctan2": _angle,
    "sinh": lambda y, x: (x.math("cosh"),),
    "cosh": lambda y, x: (x.math("sinh"),),
    "tanh": lambda y, x: ((1 - y) * (1 + y),),
    "arcsinh": lambda y, x: (1 / x.math("hypot", 1),),
    "arccosh": lambda y, x: (1 / ((x - 1).sqrt() * (x + 1).sqrt()),),
    "arctanh": lambda y, x: (1 / ((1 - x) * (1 + x)),),
    "erf": lambda y, x: (_bell(x),),
    "erfc": lambda y, x: (-_bell(x),),
    "fastmath": lambda y, x: (1,),
    Ops.SIN: lambda y, x: (x.math("cos"),),
    Ops.EXP2: lambda y, x: (y * _LN2,),
    Ops.LOG2: lambda y, x: (1 / _LN2 / x,),
    **dict.fromkeys(("deg2rad", "radians"), lambda y, x: (math.pi / 180,)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda y, x: (180 / math.pi,)),
}
# These are flat between their steps.
STEPS = frozenset((Ops.TRUNC, "floor", "ceil", "rint", "sign", "spacing", "floor_divide"))


def kind_of(node: UOp) -> Ops | str:
    """What `SLOPES` and `STEPS` know the node by."""
    return node.arg.partition("<")[0] if node.op is Ops.MATH else node.op
