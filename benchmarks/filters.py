"""Image filters, written as sums of shifted slices."""

import numpy as np

WORKLOADS = {}
f32 = np.float32
BINOMIAL = (1, 4, 6, 4, 1)


def workload(make_args):
    def register(kernel):
        WORKLOADS[kernel.__name__] = (kernel, make_args)
        return kernel

    return register


def _floats(*shape):
    return lambda r: [r.random(shape, f32)]


def _bytes(*shape):
    return lambda r: [r.integers(0, 256, shape, np.uint8)]


@workload(_floats(2160, 3840))
def sobel(a):
    across = a[:-2, 2:] + 2 * a[1:-1, 2:] + a[2:, 2:] - a[:-2, :-2] - 2 * a[1:-1, :-2] - a[2:, :-2]
    down = a[2:, :-2] + 2 * a[2:, 1:-1] + a[2:, 2:] - a[:-2, :-2] - 2 * a[:-2, 1:-1] - a[:-2, 2:]
    return np.sqrt(across * across + down * down)


@workload(_floats(2160, 3840))
def padded_blur(image):
    (height, width), padded = image.shape, np.pad(image, 2, mode="edge")
    out = np.zeros_like(image)
    for i in range(5):
        for j in range(5):
            out += BINOMIAL[i] * BINOMIAL[j] / 256 * padded[i : i + height, j : j + width]
    return out


@workload(_floats(1080, 1920, 3))
def unsharp_mask(photo):
    (height, width, _), padded = photo.shape, np.pad(photo, ((2, 2), (2, 2), (0, 0)), mode="reflect")
    rows = sum(weight / 16 * padded[:, j : j + width] for j, weight in enumerate(BINOMIAL))
    blurred = sum(weight / 16 * rows[i : i + height] for i, weight in enumerate(BINOMIAL))
    return np.clip(photo + 1.5 * (photo - blurred), 0, 1)


def _box(a):
    rows = a[:, :-2] + a[:, 1:-1] + a[:, 2:]
    return rows[:-2] + rows[1:-1] + rows[2:]


@workload(_floats(2160, 3840))
def harris_corners(a):
    across, down = (a[1:-1, 2:] - a[1:-1, :-2]) / 2, (a[2:, 1:-1] - a[:-2, 1:-1]) / 2
    xx, yy, xy = _box(across * across), _box(down * down), _box(across * down)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


@workload(_bytes(2160, 3840, 3))
def box_blur_bytes(photo):
    height, width, _ = photo.shape
    wide = photo.astype(np.uint16)
    total = sum(wide[i : height - 2 + i, j : width - 2 + j] for i in range(3) for j in range(3))
    return (total // 9).astype(np.uint8)


@workload(_bytes(2160, 3840))
def sharpen_bytes(image):
    a = np.pad(image, 1).astype(np.int16)
    return np.clip(5 * a[1:-1, 1:-1] - a[:-2, 1:-1] - a[2:, 1:-1] - a[1:-1, :-2] - a[1:-1, 2:], 0, 255).astype(np.uint8)


@workload(_bytes(2160, 3840))
def dilate_bytes(image):
    out = image
    for i in (-1, 0, 1):
        for j in (-1, 0, 1):
            out = np.maximum(out, np.roll(image, (i, j), (0, 1)))
    return out


@workload(_bytes(2160, 3840, 3))
def halve_bytes(photo):
    a = photo.astype(f32)
    return (0.25 * (a[::2, ::2] + a[1::2, ::2] + a[::2, 1::2] + a[1::2, 1::2]) + 0.5).astype(np.uint8)
