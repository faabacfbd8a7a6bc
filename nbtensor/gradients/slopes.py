"""The derivative of each elementwise operation with respect to each of its sources."""

from __future__ import annotations

import math
from collections.abc import Callable

from nbtensor.gradients.transposes import widened
from nbtensor.ir import Ops, UOp
from nbtensor.table.real_numbers import sign_of

Slopes = tuple[UOp | float, ...]

_LN2, _LN10 = math.log(2), math.log(10)


def _share(wins: UOp, ties: UOp, like: UOp) -> Slopes:
    """All to the operand that was chosen, and half to each if they are equal."""
    first = wins.where(1, ties.where(like.like(0.5), 0))
    return first, 1 - first


def _power(y: UOp, x: UOp, n: UOp) -> Slopes:
    if n.op is Ops.CONST:
        return (n * x ** n.like(n.arg - 1) if n.arg else 0), 0
    return n * x ** (n.eq(0) & ~(abs(1 / x) < math.inf)).where(0, n - 1), y * x.eq(0).where(1, x).math("log")


def _bell(x: UOp) -> UOp:
    return (-(x * x)).math("exp") * (2 / math.sqrt(math.pi))


def _angle(_: UOp, a: UOp, b: UOp) -> Slopes:
    length = a.math("hypot", b)
    return b / length / length, -a / length / length


def _length(y: UOp, a: UOp, b: UOp) -> Slopes:
    """Zero at the origin, as for `abs`."""
    return tuple(y.eq(0).where(0, side / y.eq(0).where(1, y)) for side in (a, b))


def _log_of_sum(a: UOp, b: UOp, exponential: str) -> Slopes:
    """Each term's part of the sum. Equal infinities have no difference, and share it."""
    gap = (a.eq(b) & abs(a).eq(math.inf)).where(0, a - b)
    small = (gap < 0).where(gap, -gap).math(exponential)
    lesser, greater = small / (1 + small), 1 / (1 + small)
    return (gap < 0).where(lesser, greater), (gap < 0).where(greater, lesser)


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
    "copysign": lambda y, a, b: (a.math("sign") * sign_of(b), 0),
    "heaviside": lambda y, a, b: (0, a.eq(0).cast(y.dtype)),
    "nextafter": lambda y, a, b: (1, 0),
    "remainder": lambda y, a, b: (1, -a.math("floor_divide", b)),
    "fmod": lambda y, a, b: (1, ((y - a) / b).math("rint")),
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (x.math("exp"),),
    "log": lambda y, x: (1 / x,),
    "log10": lambda y, x: (1 / _LN10 / x,),
    "log1p": lambda y, x: (1 / (1 + x),),
    "logaddexp": lambda y, a, b: _log_of_sum(a, b, "exp"),
    "logaddexp2": lambda y, a, b: _log_of_sum(a, b, "exp2"),
    "cbrt": lambda y, x: (1 / (3 * y * y),),
    "hypot": _length,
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
    "gammaln": lambda y, x: (x.math("digamma"),),
    "digamma": lambda y, x: (x.math("polygamma", 1),),
    "polygamma": lambda y, x, order: (x.math("polygamma", order.arg + 1), 0),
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


def slopes_of(node: UOp) -> tuple[tuple[UOp, ...], Slopes]:
    """The nodes that it is a function of and, if it is elementwise, its slopes.

    The square of a length is smooth at zero, where the length is not. So it is taken as a function of the sides.
    """
    if node.op is Ops.MUL and (length := node.src[0]) is node.src[1]:
        if kind_of(length) in ("absolute", "hypot"):
            return length.src, tuple(2 * widened(side) for side in length.src)
        if length.op is Ops.SQRT:
            return length.src, (1,)
    slopes = SLOPES.get(kind_of(node))
    return node.src, slopes(*map(widened, (node, *node.src))) if slopes else ()
