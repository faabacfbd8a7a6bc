"""Choose a schedule for a GPU: very many work-items, of which neighbours touch neighbouring memory.

Only sizes and the device's limits decide, never its number of cores, so a sum has the same bits on every run.
"""

from __future__ import annotations

from contextlib import suppress

from nbtensor.codegen import estimates
from nbtensor.codegen.grid import Grid, meets, reach
from nbtensor.codegen.heuristics.loops import plain, shorten_sums, unroll_short_loops
from nbtensor.codegen.heuristics.products import LONGEST_PRODUCT_RUN
from nbtensor.codegen.nest import Nest, chain, is_static, kind_of, spanned, stride_of
from nbtensor.codegen.phases import LONGEST_RUN, separate_phases
from nbtensor.codegen.program import ScheduleError
from nbtensor.codegen.steps import Schedule
from nbtensor.ir import AxisKind, Ops, UOp
from nbtensor.schedule.costs import cost_of, passes

GROUP_SIZE = 256
WARP = 32  # items that run in step, and whose accesses are joined
SECTOR_BYTES = 32  # the least that an access fetches
BUSY = 1 << 18  # items enough to fill a large GPU and hide its wait for memory
SHORTEST_TREE = 16  # a shorter reduction is quicker in one item
TILE_DEPTH = 16
SHORTEST_SIDE = 8


def choose(schedule: Schedule) -> None:
    nest = schedule.nest
    unroll_short_loops(schedule, spared=[] if nest.folded else nest.outputs)
    is_tiled = _tile(schedule)
    if not is_tiled:
        _fill_group(schedule)
        _thread_results(schedule)
    _thread_folds(schedule, fewest_passes=8 if is_tiled else 16, wanted=BUSY // 8 if is_tiled else BUSY)
    shorten_sums(schedule, LONGEST_PRODUCT_RUN // TILE_DEPTH if is_tiled else LONGEST_RUN)


def require_shared_groups(schedule: Schedule, model: Schedule) -> None:
    """Loops share their tasks only if they are known to be equally long. Otherwise each pair of passes gets one."""
    own, typical = (len(Grid(each.nest, AxisKind.THREAD).dimensions) for each in (schedule, model))
    if own > typical:
        raise ScheduleError("its folds share their groups, and so must know their lengths")


def _free(nest: Nest) -> list[UOp]:
    """The loops whose passes have nothing to do with one another, outermost first."""
    return [loop for loop in plain(nest.outputs, nest) if loop not in nest.folded and loop.extent > 1]


def _outer_folds(nest: Nest) -> list[UOp]:
    outermost = (node for node in nest.having(Ops.REDUCE) if node.ranges <= set(nest.outputs))
    return plain(
        list(dict.fromkeys(loop for node in outermost for loop in chain(node)[0] if loop not in nest.in_order)), nest
    )


def _may_have_barriers(nest: Nest) -> bool:
    """Every item of a group must reach each barrier."""
    return not nest.having(Ops.BREAK) and all(map(is_static, nest.having(Ops.RANGE)))


def _room(schedule: Schedule) -> int:
    return min(schedule.target.group_size, GROUP_SIZE) // Grid(schedule.nest, AxisKind.LOCAL).size


def _power_of_two_within(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


# Work-groups


def _fill_group(schedule: Schedule) -> None:
    """The first loop to get items is the one that walks along memory. Others take the room that is left."""
    nest = schedule.nest
    free = _free(nest)[::-1]
    folds = [loop for loop in _outer_folds(nest) if loop.extent >= SHORTEST_TREE and _may_have_barriers(nest)]
    if not (ranked := sorted([*free, *folds], key=lambda loop: _traffic(nest, loop, free))):
        return
    first, rest = ranked[0], [loop for loop in ranked[1:] if loop in free]
    is_starved = passes(free) < BUSY // 8
    if is_starved and first in free:
        rest = [loop for loop in ranked if loop in folds and loop.extent >= 4 * SHORTEST_TREE][:1] + rest
    is_crossed = bool(rest) and (rest[0] in folds or _is_transposed(nest, first, rest[0]))
    for loop in (first, *rest):
        if (room := _room(schedule)) > 1 and loop in schedule.nest.counters:
            if loop in folds:  # with results to spare, each item folds a few values before the tree
                size = _power_of_two_within(min(max(loop.extent // (1 if is_starved else 4), SHORTEST_TREE), room))
            else:  # and with few results, small groups reach more of the device's cores
                is_narrow = loop is first and (is_crossed or (is_starved and bool(nest.scanned)))
                size = _fitted(loop.extent, min(room, WARP) if is_narrow else room)
            _give_items(schedule, loop, size, ranked)


def _traffic(nest: Nest, loop: UOp, free: list[UOp]) -> float:
    """The sectors that are fetched or written if neighbouring items take neighbouring passes of the loop."""
    sectors = 4.0 * sum(passes(fold.ranges) for fold in nest.having(Ops.REDUCE) if fold.src[1] is loop)  # for trees
    for access in (*nest.loads, *nest.stores):
        stride = stride_of(access, loop)
        share = 1 if stride is None else abs(stride) * access.src[0].pointer.element.itemsize / SECTOR_BYTES
        times = passes(access.ranges | {each for each in free if meets(nest, each, access.ranges)})
        sectors += times * min(max(share, 1 / WARP), 1)
    return sectors


def _is_transposed(nest: Nest, first: UOp, second: UOp) -> bool:
    """Whether some access walks along memory in the second loop, and across it in the first."""
    strides = ((stride_of(access, first), stride_of(access, second)) for access in (*nest.loads, *nest.stores))
    return any(along in (1, -1) and abs(across or 0) > SHORTEST_TREE for across, along in strides)


def _fitted(extent: int, most: int) -> int:
    """As few items as need no more groups, in whole warps."""
    size = -(-extent // -(-extent // most))
    return size if size == extent else min(size + -size % WARP, most)


def _give_items(schedule: Schedule, loop: UOp, size: int, others: list[UOp]) -> None:
    """Loops that come before or after this one are run by the same items."""
    nest, family = schedule.nest, [loop]
    taken = [counter for counter in nest.counters if kind_of(counter) is AxisKind.LOCAL]
    for other in others:
        is_apart = other in nest.counters and other not in family and not meets(nest, other, family)
        if is_apart and 2 * other.extent > size and all(meets(nest, other, [each]) for each in taken):
            family.append(other)
    trees = sum(node.dtype.itemsize * estimates.accumulators(nest) for node in nest.having(Ops.REDUCE))
    if set(family).isdisjoint(nest.folded) or GROUP_SIZE * trees <= schedule.target.local_bytes:
        for member in family if size > 1 else ():
            schedule.apply("local", member.arg.name, size)


def _thread_results(schedule: Schedule) -> None:
    """A group takes several passes of a loop only where it would otherwise repeat much work for each."""
    for loop in _free(schedule.nest):
        nest, work = schedule.nest, {True: 1, False: 0}
        in_turn = set(plain(nest.folded, nest)) | nest.scanned
        for node in nest.nodes:
            work[loop in spanned(node)] += cost_of(node) * passes(in_turn & spanned(node))
        schedule.apply("thread", loop.arg.name, max(work[False] // (2 * work[True]), 1))


def _thread_folds(schedule: Schedule, *, fewest_passes: int, wanted: int) -> None:
    """Where the results are too few to fill the device, groups fold a part each, and a second phase folds those."""
    nest = schedule.nest
    items = Grid(nest, AxisKind.LOCAL).size * Grid(nest, AxisKind.THREAD).size
    folds = sorted((loop for loop in _outer_folds(nest) if loop not in nest.outputs), key=lambda loop: -loop.extent)
    if not folds or (tasks := min(wanted // items, folds[0].extent // fewest_passes)) < 2:
        return
    tasks = -(-folds[0].extent // -(-folds[0].extent // tasks))
    threaded: list[UOp] = []
    for fold in folds:
        if fold.extent >= tasks and not meets(nest, fold, threaded):
            size, name = -(-fold.extent // tasks), fold.arg.name
            padding = f"pad {name} {tasks}" * (-(-fold.extent // size) != tasks)  # so that the folds share their groups
            with suppress(ScheduleError):
                trial = Schedule(schedule.nest.body, schedule.target)
                trial.follow(steps := f"{padding}; thread {name} {size}")
                separate_phases(trial.nest.body)
                schedule.follow(steps)
                threaded.append(fold)


# Matrix products


def _tile(schedule: Schedule) -> bool:
    """A group computes a square of results from slices in local memory, and each item a smaller one in registers."""
    nest, trial = schedule.nest, Schedule(schedule.nest.body, schedule.target)
    if (found := _product_loops(nest)) is None or not _may_have_barriers(nest):
        return False
    *sides, depth = found
    items = _power_of_two_within(int(_room(schedule) ** 0.5))
    copies = 4 if passes([*_free(nest), depth]) >= 1 << 24 else 2
    while copies > 1 and estimates.code_size(nest) * copies**2 > 2 * estimates.MOST_CODE:
        copies //= 2
    with suppress(ScheduleError):
        for side in sides:
            width = min(items, _power_of_two_within(side.extent))
            own = min(copies, -(-side.extent // width))
            if own > 1:  # even if this length needs none, as another may
                trial.apply("pad", side.arg.name, width * own)
            trial.apply("local", side.arg.name, width)
            if own > 1:
                trial.apply("unroll", side.arg.name, own)
        _thread_results(trial)
        is_split = depth.extent > TILE_DEPTH
        inner = trial.nest.unused_name(depth) if is_split else depth.arg.name
        trial.follow(f"split {depth.arg.name} {TILE_DEPTH};" * is_split + f"share {inner}")
        tiles = (memory.pointer for memory in trial.nest.having(Ops.DEFINE_LOCAL))
        if sum(tile.size * tile.element.itemsize + 64 for tile in tiles) <= schedule.target.local_bytes:
            schedule.follow(str(trial))
            return True
    return False


def _product_loops(nest: Nest) -> tuple[UOp, UOp, UOp] | None:
    """The rows, the columns and the depth: each row and each column reads values that the other shares."""
    sides = [loop for loop in _free(nest) if loop.extent >= SHORTEST_SIDE]
    for depth in _outer_folds(nest)[::-1]:
        loads = [load for load in nest.loads if depth in load.ranges]
        if depth.extent < SHORTEST_SIDE or depth in nest.outputs:
            continue
        for column in sorted(sides, key=lambda loop: reach([loop], nest.stores)):
            for row in reversed(sides):
                if {(True, False), (False, True)} <= {(row in load.ranges, column in load.ranges) for load in loads}:
                    return row, column, depth
    return None
