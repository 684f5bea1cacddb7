"""Instructions that LLVM has no portable spelling for, and the functions that are faster with them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from graphcell.backend.llvm.types import F32, I32, U16
from graphcell.backend.llvm.values import Value, alike, joined, larger, multiply_add

_CURRENT_ROUNDING = 4
_LEAST_REFINED = 2.0**-78  # below it, the error of a square root's square is subnormal


def register_lanes(x: Value) -> int:
    """The lanes of a register, if `x` is float32 and the target has AVX2 or AVX-512. Otherwise 0."""
    features = x.function.features
    lanes = 16 if "avx512f" in features else 8 if "avx2" in features else 0
    return lanes if x.type.scalar == F32 else 0


def fills_avx512(x: Value) -> bool:
    return register_lanes(x) == 16 <= x.lanes


def _by_register(instruction: Callable[..., Value], lanes: int, *operands: Value) -> Value:
    whole = alike(*operands)
    count = whole[0].lanes
    if count == lanes:
        return instruction(*whole)
    if count < lanes:
        repeated = [
            x.splat(lanes) if count == 1 else x.shuffle([k % count for k in range(lanes)]) for x in whole
        ]
        return instruction(*repeated).shuffle(range(count))
    starts = range(0, count, lanes)
    return joined([instruction(*[x.shuffle(range(k, k + lanes)) for x in whole]) for k in starts])


def _avx512(name: str, *operands: Value, rounds: bool = False) -> Value:
    def unmasked(*registers: Value) -> Value:
        function, first = registers[0].function, registers[0]
        settings = [function.constant(U16, 0xFFFF), *[function.constant(I32, _CURRENT_ROUNDING)] * rounds]
        return function.intrinsic(f"x86.avx512.{name}.ps.512", first.type, *registers, first, *settings)

    return _by_register(unmasked, 16, *operands)


def scale(x: Value, exponent: Value) -> Value:
    """x * 2**exponent, rounded once. It needs AVX-512."""
    return _avx512("mask.scalef", x, exponent, rounds=True)


def look_up(table: Sequence[float], positions: Value) -> Value:
    """The table fills one register. Only the low bits of a position count."""
    name = "x86.avx512.permvar.sf.512" if len(table) == 16 else "x86.avx2.permps"
    entries = positions.function.vector(F32, table)
    return _by_register(
        lambda at: at.function.intrinsic(name, entries.type, entries, at), len(table), positions
    )


def sqrt(x: Value) -> Value:
    """Intel's square root of 16 lanes takes twice as long as refining its estimate to the same bits."""
    function = x.function
    if not fills_avx512(x) or "slow-sqrt" not in function.features:
        return x.intrinsic("sqrt")
    estimate = _avx512("rsqrt14", larger(_LEAST_REFINED, x))
    root, half_inverse = x * estimate, estimate * 0.5
    error = multiply_add(-root, half_inverse, 0.5)
    root, half_inverse = multiply_add(root, error, root), multiply_add(half_inverse, error, half_inverse)
    result = function.variable(multiply_add(multiply_add(-root, root, x), half_inverse, root))
    with function.if_((((x < _LEAST_REFINED) & (x != 0)) | (x == math.inf)).any()):
        result.value = x.intrinsic("sqrt")
    return result.value
