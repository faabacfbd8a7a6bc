"""What a node can do, and the groups that rules match on."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum


class Ops(IntEnum):
    """The operations. The first 88 follow tinygrad's names and order; those after PTRCAT are what NumPy adds."""

    meaning: str

    def __new__(cls, meaning: str) -> Ops:
        number = len(cls.__members__) + 1
        member = int.__new__(cls, number)
        member._value_, member.meaning = number, meaning
        return member

    def __repr__(self) -> str:
        return f"Ops.{self.name}"

    __str__ = __repr__

    DEFINE_GLOBAL = "A kernel's pointer parameter. The argument is its position."
    DEFINE_VAR = "A scalar that is known only at launch, so that one kernel serves every value."
    BIND = "A variable together with its value for one run."
    SPECIAL = "Which task, work-group or work-item this is. It stands in for a parallel loop."
    DEFINE_LOCAL = "Scratch memory that belongs to one task or work-group."
    DEFINE_REG = "Storage that belongs to one thread, such as an accumulator."
    NOOP = "Passes its source through, and emits no code."
    REWRITE_ERROR = "Marks the place in a trace where a rule raised."
    PROGRAM = "One kernel together with what compiling it has produced so far."
    LINEAR = "A kernel's instructions, in the order in which they run."
    SOURCE = "Rendered text."
    BINARY = "Compiled code."
    SINK = "The root. What it cannot reach is dead."
    AFTER = "Its first source, once the other sources have happened."
    GROUP = "Several effects as one node."
    GEP = "Some lanes of a vector."
    VECTORIZE = "A vector made of scalars, or of one scalar in every lane."
    INDEX = "The address of an element: a pointer, an offset and perhaps a gate that can switch the access off."
    LOAD = "Reads memory. A load that is switched off gives zero."
    STORE = "Writes memory."
    WMMA = "A tile of a matrix product, added to an accumulator."
    CAST = "The same value in another type."
    BITCAST = "The same bits as another type of the same width."
    EXP2 = "Two to the power of x."
    LOG2 = "The logarithm to base two."
    SIN = "The sine."
    SQRT = "The square root, correctly rounded."
    RECIPROCAL = "One over x."
    NEG = "Minus x."
    TRUNC = "Rounds a float toward zero."
    ADD = "The sum. Integers wrap, and bools give their OR."
    MUL = "The product. Integers wrap, and bools give their AND."
    SHL = "Shifts left. A count that is negative or too large shifts every bit out."
    SHR = "Shifts right, keeping the sign. A count that is negative or too large shifts every bit out."
    IDIV = "The integer quotient, rounded toward zero. Dividing by zero gives zero."
    MAX = "The larger value, or NaN if either is."
    MOD = "The remainder of IDIV, with the sign of the dividend."
    CMPLT = "Less than. False if either side is NaN."
    CMPNE = "Not equal. True if either side is NaN."
    CMPEQ = "Equal. False if either side is NaN."
    XOR = "Bitwise exclusive or."
    OR = "Bitwise or."
    AND = "Bitwise and."
    THREEFRY = "One block of the Threefry-2x32-20 random generator, from a counter and a key."
    SUB = "The difference."
    FDIV = "The float quotient, correctly rounded."
    POW = "The power."
    WHERE = "The second source where the first is true, else the third. Both may be evaluated."
    MULACC = "a * b + c, rounded once."
    BARRIER = "Waits until the whole work-group has made these writes."
    RANGE = "A loop's counter, from zero up to its extent."
    IF = "Opens a conditional."
    END = "Runs an effect once for each value of some loop counters, outermost first."
    ENDIF = "Closes a conditional."
    VCONST = "A literal vector."
    CONST = "A literal, the same in every lane."
    CUSTOM = "Text in the target's language, as a statement of its own."
    CUSTOMI = "Text in the target's language, pasted in where it is used."
    UNIQUE = "A serial number that keeps two otherwise equal nodes apart."
    DEVICE = "Where data lives or code runs."
    KERNEL = "One launch: a kernel's body and the buffers that it is given."
    ASSIGN = "A new version of an array, in which one window holds other values."
    CUSTOM_KERNEL = "The result of a kernel that was written by hand."
    LUNIQUE = "A buffer's number within one graph, so that graphs of equal structure are equal."
    CONTIGUOUS = "Its source, stored in memory. Fusion stops here."
    CONTIGUOUS_BACKWARD = "Its source. The gradient that flows through it is stored in memory."
    DETACH = "Its source, with no gradient."
    BUFFERIZE = "A value kept in a temporary array over some loops, in place of being computed again."
    COPY = "Its source, on another device."
    BUFFER = "Flat storage. The argument is the number of elements."
    BUFFER_VIEW = "A contiguous part of a buffer."
    MSELECT = "One device's piece of a value that is spread over several."
    MSTACK = "One piece for each device, as one value."
    ENCDEC = "A call to a hardware video codec."
    RESHAPE = "The same elements in row-major order, in another shape."
    PERMUTE = "The axes in another order."
    EXPAND = "Repeats axes of length one."
    PAD = "Surrounds an array with zeros."
    SHRINK = "A slice of each axis."
    FLIP = "Reverses some axes."
    MULTI = "An array that is split over devices along one axis."
    REDUCE_AXIS = "Folds some axes with ADD, MUL, MAX or OR, and keeps them with length one."
    REDUCE = "Folds a value over some loops with ADD, MUL, MAX or OR."
    ALLREDUCE = "Combines the pieces of several devices, element by element."
    UNROLL = "Treats the lanes of a vector as the passes of a loop."
    CONTRACT = "Gathers the passes of a loop into the lanes of a vector."
    CAT = "Joins vectors into a longer one."
    PTRCAT = "Joins addresses into one wide access."

    CMPLE = "Less than or equal. False if either side is NaN, so it is not the opposite of CMPLT."
    MATH = "An elementwise function with NumPy's meaning. The argument is its name."
    PATCH = "Its second source, except where the first is true: there the named function is called."
    IOTA = "The integers from zero up to the argument."
    STRIDED = "Any strided window on the row-major elements of an array."
    GATHER = "Indexes the leading axes of an array with arrays of integers, which are clamped into range."
    SCAN_AXIS = "The running ADD, MUL, MAX or OR along one axis."
    SCAN = "The running ADD, MUL, MAX or OR of a value, inside a loop."
    BREAK = "Leaves a loop at the end of this pass if its condition holds in every lane."


def _named(names: str) -> tuple[Ops, ...]:
    return tuple(Ops[name] for name in names.split())


def _member_of(group: Iterable[Ops]) -> Callable[[Ops], bool]:
    return frozenset(group).__contains__


class Group:
    """Ordered groups of ops, a predicate for each, and set functions that keep the order."""

    unary = _named("EXP2 LOG2 SIN SQRT RECIPROCAL NEG TRUNC")
    binary = _named("ADD MUL SHL SHR IDIV MAX MOD CMPLT CMPNE CMPEQ XOR OR AND THREEFRY SUB FDIV POW")
    ternary = _named("WHERE MULACC")
    alu = (*unary, *binary, *ternary)
    broadcastable = (Ops.GROUP, *binary, *ternary)
    elementwise = (Ops.CAST, Ops.BITCAST, *alu)
    defines = _named("BUFFER DEFINE_LOCAL DEFINE_REG DEFINE_GLOBAL DEFINE_VAR")
    irreducible = _named("SPECIAL DEFINE_GLOBAL DEFINE_VAR RANGE CONST")
    movement = _named("SHRINK RESHAPE PERMUTE EXPAND PAD FLIP")
    commutative = _named("ADD MUL MAX CMPNE CMPEQ XOR OR AND")
    associative = _named("ADD MUL MAX OR AND")
    idempotent = _named("MAX OR AND")
    reduce = _named("ADD MUL MAX")
    comparison = _named("CMPLT CMPNE CMPEQ")
    all = tuple(Ops)

    is_unary = staticmethod(_member_of(unary))
    is_binary = staticmethod(_member_of(binary))
    is_ternary = staticmethod(_member_of(ternary))
    is_alu = staticmethod(_member_of(alu))
    is_broadcastable = staticmethod(_member_of(broadcastable))
    is_elementwise = staticmethod(_member_of(elementwise))
    is_define = staticmethod(_member_of(defines))
    is_irreducible = staticmethod(_member_of(irreducible))
    is_movement = staticmethod(_member_of(movement))
    is_commutative = staticmethod(_member_of(commutative))
    is_associative = staticmethod(_member_of(associative))
    is_idempotent = staticmethod(_member_of(idempotent))
    is_reduce = staticmethod(_member_of(reduce))
    is_comparison = staticmethod(_member_of(comparison))

    @staticmethod
    def mem(op: Ops, group: Iterable[Ops]) -> bool:
        """Whether the op is in the group."""
        return op in group

    @staticmethod
    def union(first: Iterable[Ops], second: Iterable[Ops]) -> tuple[Ops, ...]:
        """The first group followed by the second, with each op once."""
        return tuple(dict.fromkeys((*first, *second)))

    @staticmethod
    def without(group: Iterable[Ops], excluded: Iterable[Ops]) -> tuple[Ops, ...]:
        """The group less the excluded ops."""
        dropped = frozenset(excluded)
        return tuple(op for op in group if op not in dropped)


# The groups above, widened by the appended ops.
POINTWISE = frozenset((*Group.elementwise, Ops.CMPLE, Ops.MATH, Ops.PATCH))
COMPARISONS = frozenset((*Group.comparison, Ops.CMPLE))
VIEWS = frozenset((*Group.movement, Ops.STRIDED))

# The maths functions that have an op of their own, with NumPy's names. The others are MATH nodes.
FUNCTIONS = {Ops.EXP2: "exp2", Ops.LOG2: "log2", Ops.SIN: "sin", Ops.POW: "power"}
