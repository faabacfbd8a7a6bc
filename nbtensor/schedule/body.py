"""Write a kernel out as loops over scalars.

In: a kernel whose arrays have slots. Out: a launch, whose body numbers buffers and variables by its own use of them.
"""

from __future__ import annotations

from nbtensor.ir import Ops, UOp, dtypes
from nbtensor.ir.affine import Affine
from nbtensor.ir.args import LOOSE, SHIELD, InOrder
from nbtensor.ir.handwritten import scatters
from nbtensor.ir.ops import POINTWISE
from nbtensor.ir.rewrite import rewrite, rule
from nbtensor.ir.symbolic import RULES
from nbtensor.ir.trace import tracking
from nbtensor.ir.verify import Stage, checked
from nbtensor.schedule.costs import CHEAP_FUNCTIONS
from nbtensor.schedule.handwritten import OUTPUT
from nbtensor.schedule.indexing import ZERO, box_of, reshaped, within
from nbtensor.schedule.kernel import Element, loops_of
from nbtensor.schedule.memory import Placed
from nbtensor.schedule.plan import Launch

_RISKY_OPERAND = {Ops.FDIV: 1, **dict.fromkeys((Ops.RECIPROCAL, Ops.SQRT, Ops.LOG2, Ops.POW, Ops.MATH), 0)}
_ALWAYS_DEFINED = CHEAP_FUNCTIONS | {"tanh", "cos", "arctan", "erf", "sign"}


def launch_of(placed: Placed) -> Launch:
    kernel, sources, targets = placed
    buffers = tuple(dict.fromkeys((*reversed(targets.values()), *reversed(sources.values()))))
    nodes = tuple(dict.fromkeys(element.node for element in reversed(kernel.computed)))
    variables = [node for node in nodes if node.op is Ops.DEFINE_VAR]
    constants: list[int] = []

    def address(node: UOp, slot: int, offset: UOp) -> UOp:
        memory = UOp(Ops.DEFINE_GLOBAL, dtypes.pointer(node.dtype, node.size), arg=buffers.index(slot))
        return memory.index(offset)

    values = {
        element: _load(address(element.node, sources[element.node], array.offset(element.at)))
        for element, array in kernel.loaded.items()
    }
    for element, operands in reversed(kernel.computed.items()):
        if element.node.op is Ops.DEFINE_VAR:
            values[element] = element.node.replace(arg=element.node.arg._replace(slot=variables.index(element.node)))
        elif element in kernel.expressions:
            values[element] = kernel.expressions[element]
        else:
            values[element] = _scalar(element, operands, [values[operand] for operand in operands])
    origins = {value: element.node for element, value in reversed(values.items())}

    effects: list[UOp] = []
    for write in reversed(kernel.writes):
        node, value = write.array.node, next(iter(write.places.values()))
        if scatters(value.node) and value in kernel.expressions:
            effects = [effect.end(*write.loops) for effect in values[value].src]
            origins |= dict.fromkeys(effects, node)
            break
        offsets = list(write.places)
        if write.old is not None and targets[node] not in sources.values():  # one kernel then serves every window
            start = min(Affine.of(offset).constant for offset in offsets)
            given = UOp.variable(len(variables) + len(constants), dtypes.index, (0, node.size))
            offsets = [offset - start + given for offset in offsets]
            constants.append(start)
        places = zip(offsets, write.places.values(), strict=True)
        stores = [address(node, targets[node], offset).store(values[value]) for offset, value in places]
        origins |= dict.fromkeys(stores, node)
        effects.append(UOp.group(stores).end(*write.loops))

    @rule(Ops.NOOP)
    def look_up_element(stand_in: UOp) -> UOp:
        """An index that comes from an array, or what a hand-written kernel reads, is that array's element."""
        return values[kernel.lookups[stand_in.arg]].cast(stand_in.dtype)

    @rule(Ops.DEFINE_GLOBAL)
    def bind_output(memory: UOp) -> UOp | None:
        """Each output of a hand-written kernel is one of the launch's buffers."""
        if memory.tag != OUTPUT:
            return None
        return memory.replace(arg=buffers.index(targets[kernel.writes[memory.arg].array.node]), tag=None)

    with tracking(origins):
        body = checked(rewrite(UOp.sink(*effects), (look_up_element, bind_output, *RULES)), Stage.KERNEL)
    stored = tuple(write.array.node for write in reversed(kernel.writes))
    return Launch(
        body=body,
        buffers=buffers,
        scalars=tuple(variable.slot for variable in variables),
        constants=tuple(constants),
        reads=frozenset((*sources.values(), *(targets[write.array.node] for write in kernel.writes if write.windows))),
        writes=frozenset(targets.values()),
        nodes=tuple(dict.fromkeys((*nodes, *(node for write in kernel.writes for node in write.windows), *stored))),
        stored=stored,
        origins=origins,
        reason=kernel.writes[0].reason,
    )


def _load(address: UOp) -> UOp:
    memory, offset = address.src
    last = memory.pointer.size - 1
    if offset.lowest < 0 or offset.highest > last:
        address = memory.index(offset.maximum(0).minimum(last)).replace(tag=LOOSE)
    return address.load()


def _harmless_outside(element: Element, values: list[UOp]) -> list[UOp]:
    """Beyond an array's edge a value goes unused, but a fault there would still set off the search for its line."""
    node, index = element
    risky = _RISKY_OPERAND.get(node.op)
    if risky is None or not node.dtype.is_float or node.arg in _ALWAYS_DEFINED or not node.src[risky].shape:
        return values
    inside = within(index, [(0, length) for length in node.shape])
    if inside.op is not Ops.CONST:
        values[risky] = inside.where(values[risky], 2.0 if node.arg == "arccosh" else 0.5).replace(tag=SHIELD)
    return values


def _scalar(element: Element, operands: list[Element], values: list[UOp]) -> UOp:
    node, index = element
    if node.op in POINTWISE:
        return node.with_src(_harmless_outside(element, values))
    match node.op:
        case Ops.CONST:
            return node
        case Ops.IOTA:
            return index[0].cast(node.dtype)
        case Ops.REDUCE_AXIS:
            loops = loops_of(operands[0].at[axis] for axis in node.arg[1])
            if not loops and node.arg[0] is Ops.ADD:
                return values[0] + 0  # a sum is never -0.0
            total = values[0].reduce(node.arg[0], *loops)
            if isinstance(node.tag, InOrder) and len(loops) == 1:
                terms = loops[0].extent
                return total.replace(
                    tag=InOrder(node.tag.ways if terms >= node.tag.ways else 1, terms, loops[0].arg.name)
                )
            return total
        case Ops.SCAN_AXIS if index[node.arg[1]] is not ZERO:
            return UOp(Ops.SCAN, node.dtype, (values[0], index[node.arg[1]]), node.arg[0])
        case Ops.PAD:
            spans = [(before, before + length) for (before, _), length in zip(node.arg, node.src[0].shape, strict=True)]
            return within(index, spans).where(values[0], 0)
        case Ops.ASSIGN if len(values) == 2 and (box := box_of(node.arg, node.shape)) is not None:
            return within(reshaped(index, node.shape, box.shape), box.spans).where(values[1], values[0])
    return values[0]
