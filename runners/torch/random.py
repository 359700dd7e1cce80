"""Random numbers from SplitMix64, in i64 arithmetic, which wraps around to the same bits as unsigned."""

import math

import torch
from torch import Tensor

import ir
from ir.ops.random import INCREMENT, MIX_ROUNDS, UNIFORM_BITS
from runners.torch.arrays import DTYPES, as_tensor
from runners.torch.table import kernel


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63


def _top(words: Tensor, bits: int) -> Tensor:
    return (words >> (64 - bits)) & ((1 << bits) - 1)


def _mix(words: Tensor) -> Tensor:
    for shift, factor in MIX_ROUNDS:
        words = (words ^ _top(words, 64 - shift)) * _signed(factor)
    return words


def _draws(seed: Tensor, count: int, bits: int) -> Tensor:
    """The top ``bits`` of the first ``count`` words.

    The seed is added before the product. Inductor would take a multiple of ``arange`` for an index, which cannot wrap.
    """
    start = _mix(seed.reshape(1)) * _signed(pow(INCREMENT, -1, 2**64))
    return _top(_mix((torch.arange(1, count + 1, device=seed.device) + start) * _signed(INCREMENT)), bits)


def _to_f16(values: Tensor) -> Tensor:
    """PyTorch rounds f64 to f32 and then again. Keeping the dropped bits as a sticky bit makes the first exact."""
    bits, dropped = values.view(torch.int64), (1 << 29) - 1
    return ((bits | ((bits & dropped) + dropped)) & ~dropped).view(torch.float64).half()


@kernel(ir.UniformOpIr, widen=False)
def uniform(op: ir.UniformOpIr, seed: Tensor) -> Tensor:
    bits = UNIFORM_BITS[op.dtype]
    fractions: Tensor = _draws(seed, op.out.size, bits).to(DTYPES[op.dtype.compute]) * 2.0**-bits
    return fractions.to(DTYPES[op.dtype]).reshape(op.shape)


@kernel(ir.NormalOpIr, widen=False)
def normal(op: ir.NormalOpIr, seed: Tensor) -> Tensor:
    fractions = _draws(seed, 2 * op.out.size, 53).double() * 2.0**-53
    values = torch.sqrt(-2 * torch.log1p(-fractions[0::2])) * torch.cos(2 * math.pi * fractions[1::2])
    return (_to_f16(values) if op.dtype is ir.DType.F16 else values.to(DTYPES[op.dtype])).reshape(op.shape)


@kernel(ir.DropoutOpIr)
def dropout(op: ir.DropoutOpIr, x: Tensor, seed: Tensor) -> Tensor:
    bits = UNIFORM_BITS[ir.DType.F32]
    kept = _draws(seed, x.numel(), bits).reshape(x.shape) >= math.ceil(op.rate * 2**bits)
    return torch.where(kept, x / as_tensor(1 - op.rate, op.out.dtype.compute, x.device), 0)
