"""Code that runs in order: the body of an OVL operator, or a loop that is compiled whole.

Its expressions are UOps, in which a name stands for whatever is known only from the statement that gives it.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

from nbtensor.ir.args import Shape
from nbtensor.ir.dtypes import DType
from nbtensor.ir.uop import UOp


@dataclass(frozen=True)
class Storage:
    """A variable, a tensor, or a region: memory that is reached by address, and overlaps no other region.

    Inputs, outputs and regions are numbered apart; the rest take a serial number.
    """

    role: str  # "input", "output", "local", "variable" or "region"
    number: int
    shape: Shape
    dtype: DType


@dataclass(frozen=True)
class Declare:
    storage: Storage
    value: UOp  # of each element


@dataclass(frozen=True)
class Load:
    result: UOp
    storage: Storage
    index: tuple[UOp, ...] = ()  # in a region: an address, and the bytes to add to it
    line: int = 0


@dataclass(frozen=True)
class Store:
    value: UOp
    storage: Storage
    index: tuple[UOp, ...] = ()
    line: int = 0


@dataclass(frozen=True)
class Loop:
    counter: UOp
    start: UOp
    stop: UOp
    step: UOp  # for an unsigned counter it may be a signed constant
    body: Body
    lanes: int = 0  # that its vectors should have, if the compiler is not to choose


@dataclass(frozen=True)
class Arm:
    loads: Body  # what its condition reads, which happens only if the arms before it were not taken
    condition: UOp | None
    body: Body
    is_rare: bool = False


@dataclass(frozen=True)
class Branch:
    arms: tuple[Arm, ...]


# The rest are for code that has a thread to itself. The workers of an operator share vectors, and cannot jump.


@dataclass(frozen=True, eq=False)
class Block:
    """Statements that a Jump can leave. One that repeats ends in no other way."""

    body: Body
    repeats: bool = False


@dataclass(frozen=True)
class Jump:
    """Goes on after a block that it stands in."""

    block: Block
    condition: UOp | None = None
    is_rare: bool = False


@dataclass(frozen=True)
class Inserted:
    """Statements that were written later than those around them, or that do the work of one line."""

    body: Body
    line: int = 0


@dataclass(frozen=True)
class Exit:
    """On a rare condition, runs statements that end in a Jump. Several exits may share them."""

    condition: UOp
    body: Body


@dataclass(frozen=True)
class Call:
    results: tuple[UOp, ...]
    function: str | UOp  # a name or an address
    arguments: tuple[UOp, ...]
    is_pure: bool = False  # it touches no memory


@dataclass(frozen=True)
class Return:
    values: tuple[UOp, ...]


Statement = Declare | Load | Store | Loop | Branch | Block | Jump | Inserted | Exit | Call | Return
Body = Sequence[Statement]


@dataclass(frozen=True)
class Function:
    """Its use says how it is compiled:

    - "inline" always, "hot" where the optimiser likes, and "near" never, though the optimiser sees what it does;
    - "apart" is optimised on its own, and "glue", which mostly calls others, is only tidied;
    - "cold" is not worth even that, nor is an "entry".
    """

    name: str
    parameters: tuple[UOp, ...]
    results: tuple[DType, ...]
    body: Body
    use: str = "hot"
    unread: Container[int] = ()  # the numbers of variables that are never loaded
