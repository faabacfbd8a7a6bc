"""The functions that rare lanes call in OpenCL C, where a driver's own may be wrong in the last places, or outright.

Each has two operands. A vector calls it for all its lanes if any needs it, so it must be safe for every value.
"""

from __future__ import annotations

from string import Template

from nbtensor.codegen.maths.floats import LAYOUTS, PI, parts
from nbtensor.ir import DType

_FMOD = """\
/* Long division. Each subtraction is exact. */
$real fmod_$real($real a, $real b) {
    $real rest = fabs(a), step = fabs(b);
    if (!(rest < INFINITY && step > 0)) return NAN;
    while (step + step <= rest) step += step;
    for (; step >= fabs(b) && rest >= fabs(b); step /= 2) rest -= rest >= step ? step : 0;
    return copysign(rest, a);
}"""

_TWO_OVER_PI = """\
__constant ulong two_over_pi[] = {  /* 64 bits before the point, and 1216 after */
    0, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
    0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41,
    0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d, 0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};"""

_REDUCED = """\
/* Of a huge angle: part 0 is its quarter turns, modulo 4, and parts 1 and 2 add up to the angle that is left.
   Only 192 bits of 2 / pi matter (Payne and Hanek): earlier ones give whole turns, and later ones too little. */
$real reduced_$real($real angle, $real part) {
    if (!(angle > 1 && angle < INFINITY)) return angle - angle;
    int exponent;
    const ulong digits = (ulong)ldexp(frexp(angle, &exponent), 53);
    const int word = (exponent + 9) / 64, bit = (exponent + 9) % 64;
    ulong w[3];
    for (int n = 0; n < 3; n++) w[n] = two_over_pi[word + n] << bit | two_over_pi[word + n + 1] >> 1 >> (63 - bit);
    const ulong carried = mul_hi(digits, w[2]), lower = digits * w[1] + carried;
    const ulong upper = digits * w[0] + mul_hi(digits, w[1]) + (lower < carried);
    if (part == 0) return (upper + (1UL << 61)) >> 62;
    const ulong flip = -(upper >> 61 & 1), size = (upper ^ flip) << 2 >> 2, zeros = clz(size | 1);
    const ulong lead = size << zeros | (lower ^ flip) >> (64 - zeros), spare = lead << $precision >> $precision;
    const $real unit = ldexp(($real)(flip ? -1 : 1), -62 - (int)zeros);
    const $real high = (lead - spare) * unit, low = spare * unit, rough = high * $quarter;
    const $real lost = fma(high, $quarter, -rough) + fma(high, $quarter_low, low * $quarter);
    return part == 1 ? rough + lost : rough - (rough + lost) + lost;
}"""

_LANE_BY_LANE = """\
$real$lanes ${name}_$real$lanes($real$lanes a, $real$lanes b) {
    $real first[$lanes], second[$lanes];
    vstore$lanes(a, 0, first), vstore$lanes(b, 0, second);
    for (int n = 0; n < $lanes; n++) first[n] = ${name}_$real(first[n], second[n]);
    return vload$lanes(0, first);
}"""

FUNCTIONS = {"fmod": (_FMOD,), "reduced": (_TWO_OVER_PI, _REDUCED)}


def definitions(name: str, dtype: DType) -> list[str]:
    """In order. The last is the function for that type, which is called as in `fmod_float4`."""
    real, suffix = ("float", "f") if dtype.bits == 32 else ("double", "")
    quarter, low = (f"{part!r}{suffix}" for part in parts(PI / 2, dtype.scalar))
    numbers = {"precision": LAYOUTS[dtype.scalar].fraction + 1, "quarter": quarter, "quarter_low": low}
    texts = (*FUNCTIONS[name], *[_LANE_BY_LANE] * (dtype.lanes > 1))
    return [Template(text).substitute(numbers, real=real, name=name, lanes=dtype.lanes) for text in texts]
