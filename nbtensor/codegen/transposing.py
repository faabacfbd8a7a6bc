"""Turn strided accesses that together cover whole rows into plain ones, and transpose in registers.

In: a vectorised kernel. Out: the same kernel with fewer gathers and scatters. With lanes down the rows of an `(n, 3)`
array, say, its three columns come from one stretch of memory and a few shuffles.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from nbtensor.codegen.nest import Nest, ungrouped
from nbtensor.ir import Lanes, Ops, UOp
from nbtensor.ir.affine import Affine
from nbtensor.ir.rewrite import rebuild, rewrite, rule
from nbtensor.ir.trace import inherit

MOST_COLUMNS = 16  # in one tile
MOST_SHUFFLED_FREELY = 6  # LLVM picks columns out of rows this short better than a network of shuffles would


def transpose_in_registers(body: UOp) -> UOp:
    """Replaces strided loads and stores of neighbouring columns by plain ones of rows, and shuffles."""
    if not any(address.arg and address.arg.stride > 1 for address in Nest(body).having(Ops.INDEX)):
        return rewrite(body, [pick_from_one_part])
    columns: dict[UOp, UOp] = {}
    for tile in _tiles(Nest(body).having(Ops.LOAD)):
        rows = UOp(Ops.LOAD, tile[0].dtype.vector(len(tile) * tile[0].dtype.lanes), (_rows_of(tile),))
        columns |= zip(tile, _taken_apart(inherit(rows, tile[0]), len(tile)), strict=True)

    def build(node: UOp, src: list[UOp]) -> UOp:
        if node in columns:
            return columns[node]
        return _with_rows_stored(node.with_src(src)) if node.op is Ops.GROUP else node.with_src(src)

    return rewrite(rebuild(body, build), [load_rows, store_rows, pick_from_one_part])


def _with_rows_stored(group: UOp) -> UOp:
    effects = list(dict.fromkeys(ungrouped(group)))
    if not (tiles := list(_tiles(effect for effect in effects if effect.op is Ops.STORE))):
        return group
    rows = [inherit(_rows_of(tile).store(_put_together([store.src[1] for store in tile])), tile[0]) for tile in tiles]
    replaced = {store for tile in tiles for store in tile}
    return UOp.group([*rows, *(effect for effect in effects if effect not in replaced)])


def _tiles(accesses: Iterable[UOp]) -> Iterator[list[UOp]]:
    """Strided accesses that lie side by side."""
    alike: defaultdict[tuple[UOp, Lanes, UOp], dict[int, UOp]] = defaultdict(dict)
    for access in accesses:
        address = access.src[0]
        if address.arg and address.arg.stride > 1 and address.arg.width.bit_count() == 1 and _is_plain(address):
            offset = Affine.of(address.src[1])
            alike[address.src[0], address.arg, (offset - offset.constant).node][offset.constant] = access
    for (_, lanes, _), by_column in alike.items():
        run: list[UOp] = []
        for column in sorted(by_column):
            run.append(by_column[column])
            if column + 1 not in by_column or len(run) == lanes.stride:
                yield from _cut(run, lanes.stride)
                run = []


def _is_plain(address: UOp) -> bool:
    """Whether it has no gate, waits for no store, and takes its offset from no load."""
    nodes = address.toposort(lambda node: node.op is not Ops.RANGE)
    return len(address.src) == 2 and not any(node.op in (Ops.LOAD, Ops.AFTER) for node in nodes)


def _cut(run: list[UOp], stride: int) -> Iterator[list[UOp]]:
    """Into powers of two, the last of which may overlap the one before it."""
    if len(run) == stride <= MOST_SHUFFLED_FREELY:
        yield run
    elif len(run) > 1:
        size = min(1 << len(run).bit_length() - 1, MOST_COLUMNS)
        yield from (run[start : start + size] for start in range(0, len(run) - size + 1, size))
        if left := len(run) % size:
            yield run[-max(1 << (left - 1).bit_length(), 2) :]


def _rows_of(tile: Sequence[UOp]) -> UOp:
    first = tile[0].src[0]
    memory, offset = first.src
    starts = ((Affine.of(offset) + row * first.arg.stride).node for row in range(first.arg.width))
    return UOp(Ops.PTRCAT, first.dtype, [memory.index(start).replace(arg=Lanes(len(tile), 1)) for start in starts])


def _joined(parts: Sequence[UOp]) -> UOp:
    return UOp(Ops.CAT, parts[0].dtype.vector(sum(part.dtype.lanes for part in parts)), parts)


def _picked(vector: UOp, lanes: Iterable[int]) -> UOp:
    lanes = tuple(lanes)
    return UOp(Ops.GEP, vector.dtype.vector(len(lanes)), (vector,), lanes)


def _in_parts(vector: UOp, count: int) -> list[UOp]:
    width = vector.dtype.lanes // count
    return [_picked(vector, range(part * width, (part + 1) * width)) for part in range(count)]


def _taken_apart(rows: UOp, count: int) -> list[UOp]:
    """The columns. Each round sorts the lanes of pairs of vectors into even and odd, which is one instruction."""
    if count.bit_count() > 1:
        return [_picked(rows, range(column, rows.dtype.lanes, count)) for column in range(count)]
    parts = _in_parts(rows, count)
    for _ in range(count.bit_length() - 1):
        pairs = [_joined(parts[first : first + 2]) for first in range(0, count, 2)]
        parts = [_picked(pair, range(parity, pair.dtype.lanes, 2)) for parity in (0, 1) for pair in pairs]
    return parts


def _put_together(columns: list[UOp]) -> UOp:
    """The rows, by the same rounds backward."""
    count, width = len(columns), columns[0].dtype.lanes
    if count.bit_count() > 1:
        return _picked(_joined(columns), (column * width + row for row in range(width) for column in range(count)))
    zipped = [side * width + lane for lane in range(width) for side in (0, 1)]
    for _ in range(count.bit_length() - 1):
        pairs = [_joined(columns[first :: count // 2]) for first in range(count // 2)]
        columns = [_picked(pair, half) for pair in pairs for half in (zipped[:width], zipped[width:])]
    return _joined(columns)


def _as_one_address(rows: UOp) -> UOp | None:
    first, width = rows.src[0], rows.src[0].arg.width
    has_gaps = len(rows.src) > 1 and (Affine.of(rows.src[1].src[1]) - Affine.of(first.src[1])).constant != width
    return None if has_gaps else first.replace(arg=Lanes(width * len(rows.src), 1))


@rule(Ops.LOAD)
def load_rows(load: UOp) -> UOp | None:
    """Rows that follow one another in memory are one wide load. Others are loaded one by one, and joined."""
    if (rows := load.src[0]).op is not Ops.PTRCAT:
        return None
    if (whole := _as_one_address(rows)) is not None:
        return load.with_src([whole])
    return _joined([inherit(UOp(Ops.LOAD, load.dtype.vector(row.arg.width), (row,)), load) for row in rows.src])


@rule(Ops.STORE)
def store_rows(store: UOp) -> UOp | None:
    """Rows that follow one another in memory are one wide store. Others are stored one by one."""
    rows, value = store.src
    if rows.op is not Ops.PTRCAT:
        return None
    if (whole := _as_one_address(rows)) is not None:
        return whole.store(value)
    parts = _in_parts(value, len(rows.src))
    return UOp.group([inherit(row.store(part), store) for row, part in zip(rows.src, parts, strict=True)])


@rule(Ops.GEP)
def pick_from_one_part(picked: UOp) -> UOp | None:
    """Lanes that come from only some of the joined vectors need only those."""
    if (joined := picked.src[0]).op is not Ops.CAT:
        return picked.src[0] if picked.arg == tuple(range(joined.dtype.lanes)) else None
    width = joined.src[0].dtype.lanes
    first, last = min(picked.arg) // width, max(picked.arg) // width
    parts = joined.src[first : last + 1]
    lanes = tuple(lane - first * width for lane in picked.arg)
    source = parts[0] if first == last else _joined(parts)
    return source if lanes == tuple(range(source.dtype.lanes)) else _picked(source, lanes)
