"""Exact sums of products of small integers, several of which are packed in each 32-bit word."""

import numpy as np

from runners.numba.compiler.machine import TARGET
from runners.numba.compiler.values import Value, call, ir_builder, shuffle, type_of, unified

WORD, _U8, _I8, _I16 = map(np.dtype, (np.int32, np.uint8, np.int8, np.int16))

_HAS_VNNI = TARGET.has("avx512vnni") or TARGET.has("avxvnni")

LEFT, RIGHT = (_U8, _I8) if _HAS_VNNI else (_I16, _I16)
"""What the words of each factor hold. Without VNNI, x86's product of bytes would saturate."""


def dot_add(left: Value, right: Value, sums: Value) -> Value:
    """Adds to each lane the dot product of the numbers in two words."""
    left, right, sums = unified(left, right, sums)
    if sums.width > (16 if TARGET.has("avx512vnni") else 8):
        halves = [list(range(sums.width // 2)), list(range(sums.width // 2, sums.width))]
        low, high = (dot_add(*[shuffle(x, x, half) for x in (left, right, sums)]) for half in halves)
        return shuffle(low, high, list(range(sums.width)))
    if _HAS_VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.width}"
        return sums.of(call(name, sums.code.type, sums.code, left.code, right.code))
    # LLVM knows this form as one instruction.
    products = _halves(left).to(WORD) * _halves(right).to(WORD)
    even, odd = (shuffle(products, products, list(range(start, products.width, 2))) for start in (0, 1))
    return sums + (even + odd)


def _halves(words: Value) -> Value:
    return Value(ir_builder.get().bitcast(words.code, type_of(_I16, 2 * words.width)), _I16, 2 * words.width)
