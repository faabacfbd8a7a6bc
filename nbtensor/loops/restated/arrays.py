"""NumPy's functions that make, reshape or compare arrays."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nbtensor.loops.models import models

Array = np.ndarray[Any, Any]


@models(np.isclose)
def _is_close(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08) -> Any:
    assert isinstance(b, float) or b.dtype == np.float64
    assert np.isfinite(a).all() and np.isfinite(b).all() and 0 <= rtol < 1e100 and 0 <= atol < 1e100
    answer = abs(a - b) <= atol + rtol * abs(b)
    return answer if isinstance(answer, np.ndarray) else np.bool(answer)


@models(np.allclose)
def _all_close(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08) -> Any:
    return bool(np.isclose(a, b, rtol, atol).all())


@models(np.array_equal)
def _are_equal(a: Array, b: Array, /) -> Any:
    return a.shape == b.shape and bool((a == b).all())


@models(np.array_equal)
def _is_none(a: Array, b: None, /) -> Any:
    return False


@models(np.linspace)
def _evenly_spaced(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    assert num > 1 and isinstance(start + stop, (int, float))
    step = (np.float64(stop) - np.float64(start)) / (num - 1 if endpoint else num)
    assert step != 0 or start == stop
    values = np.arange(num) * step + start
    if endpoint:
        values[-1] = stop
    return values


@models(np.arange)
def _in_steps(start: int | float, stop: int | float, step: int | float = 1, /) -> Any:
    assert isinstance(start + stop + step, float) and abs(start) + abs(stop) + abs(step) < 1e15
    count, second = int(np.ceil((stop - start) / step)), start + step
    assert count > 1
    values = np.arange(count) * float(second - start) + start
    values[0], values[1] = start, second
    return values


@models(np.real)
def _real(value: Any, /) -> Any:
    return value.real


@models(np.imag)
def _imaginary(value: Any, /) -> Any:
    return value.imag


@models(np.angle)
def _angle(z: Any, /, deg: bool = False) -> Any:
    assert isinstance(z, complex) or z.dtype == np.complex128 or z.dtype == np.complex64
    angle = np.arctan2(z.imag, z.real)
    return angle * (180 / np.pi) if deg else angle


@models(np.shape)
def _shape(a: Array, /) -> Any:
    return a.shape


@models(np.size)
def _size(a: Array, /) -> Any:
    return a.size


@models(np.ndim)
def _axis_count(a: Array, /) -> Any:
    return a.ndim


@models(np.ndarray.item)
def _only_item(a: Array, /) -> Any:
    assert a.size == 1
    return a.ravel()[0].item()


@models(np.atleast_1d)
def _at_least_a_vector(a: Array | int | float | np.number, /) -> Any:
    return a if isinstance(a, np.ndarray) else np.array([a])


@models(np.atleast_2d)
def _at_least_a_matrix(a: Array, /) -> Any:
    return a if a.ndim > 1 else a[None]


@models(np.flipud)
def _upside_down(a: Array, /) -> Any:
    return a[::-1]


@models(np.fliplr)
def _mirrored(a: Array, /) -> Any:
    return a[:, ::-1]


@models(np.append)
def _append(a: Array | int | float | np.number, value: Any, /, axis: Any = None) -> Any:
    if axis is not None:
        return np.concatenate((a, value), axis=axis)
    return np.concatenate((np.atleast_1d(a).ravel(), np.array([value]).ravel()))


@models(np.argwhere)
def _places(a: Array, /) -> Any:
    return np.array(np.nonzero(a)).T


@models(np.unravel_index)
def _row_and_column(index: int | np.signedinteger, shape: tuple[int, ...], /) -> Any:
    rows, columns = shape
    assert rows > 0 and 0 <= index < rows * columns
    return np.int64(index) // columns, np.int64(index) % columns


@models(np.unravel_index)
def _in_three(index: int | np.signedinteger, shape: tuple[int, ...], /) -> Any:
    planes, rows, columns = shape
    assert planes > 0 and rows > 0 and 0 <= index < planes * rows * columns
    return np.int64(index) // (rows * columns), np.int64(index) // columns % rows, np.int64(index) % columns


@models(np.unravel_index)
def _rows_and_columns(indices: Array, shape: tuple[int, ...], /) -> Any:
    rows, columns = shape
    assert indices.ndim == 1 and indices.dtype == np.int64 and rows > 0 and columns > 0
    assert ((indices >= 0) & (indices < rows * columns)).all()
    pairs = np.column_stack((indices // columns, indices % columns))
    return pairs[:, 0], pairs[:, 1]


@models(np.diag_indices)
def _diagonal_places(n: int, /) -> Any:
    places = np.arange(n)
    return places, places


@models(np.diag_indices_from)
def _diagonal_places_of(a: Array, /) -> Any:
    assert a.shape == (len(a), len(a))
    return np.diag_indices(len(a))


@models(np.triu_indices)
def _upper_places(n: int, /, k: int = 0) -> Any:
    rows, columns = np.nonzero(np.arange(n)[:, None] + k <= np.arange(n))
    return rows.copy(), columns.copy()


@models(np.tril_indices)
def _lower_places(n: int, /, k: int = 0) -> Any:
    rows, columns = np.nonzero(np.arange(n)[:, None] + k >= np.arange(n))
    return rows.copy(), columns.copy()


@models(np.insert)
def _with_one(a: Array, at: int | np.signedinteger, value: int | float | np.number, /) -> Any:
    assert a.ndim == 1 and 0 <= at <= len(a) and (isinstance(value, int) or a.dtype == np.float64)
    result = np.empty(len(a) + 1, a.dtype)
    result[:at], result[at], result[at + 1 :] = a[:at], value, a[at:]
    return result


@models(np.delete)
def _without(a: Array, places: Array, /) -> Any:
    assert a.ndim == places.ndim == 1 and places.dtype == np.int64
    is_kept = np.ones(len(a), bool)
    is_kept[places] = False
    return a[is_kept]


@models(np.repeat, np.ndarray.repeat)
def _repeated(a: Array, counts: Array, /, axis: int) -> Any:
    assert axis == 0
    return a.take(np.repeat(np.arange(len(a)), counts), axis=0)


@models(np.block)
def _of_blocks(rows: list[Any], /) -> Any:
    """NumPy lays out a large one in another way."""
    assert all(isinstance(row, list) for row in rows) and rows[0][0].ndim == 2
    result = np.concatenate([np.concatenate(row, axis=1) for row in rows])
    assert result.size < 2**18
    return result


@models(np.array_split)
def _in_parts(a: Array, count: int, /, axis: int = 0) -> Any:
    assert count > 0
    length, longer = divmod(a.shape[axis], count)
    return [_part(a, n * length + min(n, longer), (n + 1) * length + min(n + 1, longer), axis) for n in range(count)]


@models(np.split)
def _in_equal_parts(a: Array, count: int, /, axis: int = 0) -> Any:
    assert count > 0 and a.shape[axis] % count == 0
    return np.array_split(a, count, axis)


@models(np.split, np.array_split)
def _between(a: Array, cuts: list[int] | Array, /, axis: int = 0) -> Any:
    ends = [0] + [operator.index(each) for each in cuts] + [a.shape[axis]]
    return [_part(a, ends[n], ends[n + 1], axis) for n in range(len(ends) - 1)]


@models()
def _part(a: Array, start: int, stop: int, axis: int) -> Any:
    return a.swapaxes(0, axis)[start:stop].swapaxes(0, axis)


@models(np.sinc)
def _sinc(x: Array, /) -> Any:
    assert x.dtype == np.float64
    angle = np.pi * np.where(x == 0, 1e-20, x)
    return np.sin(angle) / angle


@models(np.triu)
def _upper(m: Array, k: int = 0) -> Any:
    rows, columns = m.shape
    return np.where(np.arange(rows)[:, None] + k > np.arange(columns), np.zeros(1, m.dtype), m)


@models(np.tril)
def _lower(m: Array, k: int = 0) -> Any:
    rows, columns = m.shape
    return np.where(np.arange(rows)[:, None] + k >= np.arange(columns), m, np.zeros(1, m.dtype))


@models(np.polyval)
def _polynomial(p: Any, x: Any, /) -> Any:
    coefficients = np.asarray(p)
    assert coefficients.ndim == 1
    y = np.zeros_like(x) if isinstance(x, np.ndarray) else np.float64(0)
    assert isinstance(x, np.ndarray) or coefficients.dtype == np.float64
    for coefficient in coefficients:
        y = y * x + coefficient
    return y


@models(np.vander)
def _powers(x: Array, count: int, /, increasing: bool = False) -> Any:
    assert x.ndim == 1 and x.dtype == np.float64 and count > 0
    result = np.empty((len(x), count))
    columns = result.T if increasing else result.T[::-1]
    columns[0] = 1
    for power in range(1, count):
        columns[power] = columns[power - 1] * x
    return result


@models(np.meshgrid)
def _grid(x: Array, y: Array, /, *, indexing: str = "xy") -> Any:
    assert x.ndim == y.ndim == 1 and indexing in ("xy", "ij")
    if indexing == "xy":
        return np.tile(x, (len(y), 1)), np.tile(y[:, None], (1, len(x)))
    return np.tile(x[:, None], (1, len(y))), np.tile(y, (len(x), 1))


@models(np.nan_to_num)
def _finite(a: Array, /, *, nan: int | float = 0.0) -> Any:
    assert a.dtype == np.float64 and abs(nan) < 1e300
    result, largest = np.array(a), np.finfo(np.float64).max
    result[np.isnan(a)] = nan
    result[a == np.inf] = largest
    result[a == -np.inf] = -largest
    return result


@models(np.apply_along_axis)
def _by_lines(function: Any, axis: int, a: Array, /, *more: Any) -> Any:
    assert a.ndim == 2 and axis in (1, -1) and a.size > 0
    return np.array([function(row, *more) for row in a])


@models(np.ravel_multi_index)
def _flat_places(indices: Any, dims: tuple[int, ...], /, mode: str = "raise") -> Any:
    (rows, columns), (height, width) = indices, dims
    assert rows.dtype == columns.dtype == np.int64 and 0 < height < 2**31 and 0 < width < 2**31
    if mode == "wrap":
        return rows % height * width + columns % width
    if mode == "clip":
        return rows.clip(0, height - 1) * width + columns.clip(0, width - 1)
    assert mode == "raise" and ((rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)).all()
    return rows * width + columns
