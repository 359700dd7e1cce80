"""Half precision, which exists only in memory. In registers its numbers are f32."""

import numpy as np
from llvmlite import ir as llvm

from runners.numba.compiler.values import Type, Value, ir_builder, type_of, where

F32, HALF_BITS = np.dtype(np.float32), np.dtype(np.uint16)

BF16 = np.dtype("V2")
"""Stands for bf16 where no array has that dtype, whose library is slow to import."""

_BITS = np.dtype(np.uint32)


def is_half(dtype: Type) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def computed(dtype: Type) -> Type:
    """The dtype that elements have once they are loaded."""
    return F32 if is_half(dtype) else dtype


def widened(bits: Value, dtype: Type) -> Value:
    if dtype != np.float16:
        return (bits.to(_BITS) << 16).bits_as(F32)
    halves = ir_builder.get().bitcast(bits.code, _f16(bits.width))
    return Value(ir_builder.get().fpext(halves, type_of(F32, bits.width)), F32, bits.width)


def narrowed(x: Value, dtype: Type) -> Value:
    """The bits of the nearest number, or of the even one in a tie."""
    if dtype != np.float16:
        bits = x.bits_as(_BITS)
        return (where(x.differs(x), bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(HALF_BITS)
    halves = ir_builder.get().fptrunc(x.code, _f16(x.width))
    return Value(ir_builder.get().bitcast(halves, type_of(HALF_BITS, x.width)), HALF_BITS, x.width)


def rounded(dtype: Type, x: Value) -> Value:
    return widened(narrowed(x.to(F32), dtype), dtype)


def _f16(width: int) -> object:
    return llvm.HalfType() if width == 1 else llvm.VectorType(llvm.HalfType(), width)
