"""Scaled dot-product attention."""

import math
from typing import Self

import attrs

from ir.dim import surely
from ir.op import OpIr
from ir.ops import check
from ir.options import AttentionModuleOptions
from ir.schema import Output
from ir.tensor import NewHandle, Shape, TensorIr


@attrs.frozen
class AttentionOpIr(OpIr):
    """Attention over ``[batch, heads, length, dim]``. True in ``mask`` hides a key."""

    query: TensorIr
    key: TensorIr
    value: TensorIr
    mask: TensorIr | None
    attn_bias: TensorIr | None
    options: AttentionModuleOptions
    out: Output

    @classmethod
    def create(
        cls,
        query: TensorIr,
        key: TensorIr,
        value: TensorIr,
        mask: TensorIr | None,
        attn_bias: TensorIr | None,
        options: AttentionModuleOptions,
        new: NewHandle,
    ) -> Self:
        dtype = check.dtypes(cls, check.FLOATS, query=query, key=key, value=value)
        for name, tensor in (("query", query), ("key", key), ("value", value)):
            check.rank(cls, name, tensor, 4, "[batch, heads, length, dim]")
        batch, heads, length, dim = query.shape
        check.exactly(cls, "key", key, dtype, (batch, *key.shape[1:3], dim))
        check.exactly(cls, "value", value, dtype, (*key.shape[:3], value.shape[3]))
        if surely(key.shape[1] == 0) or surely(heads % key.shape[1] != 0):
            raise cls.invalid(f"key {key} has {key.shape[1]} heads, which does not divide the {heads} of query {query}")
        if surely(dim == 0):
            raise cls.invalid(f"query {query} has no features")
        for name, extra, allowed in (("mask", mask, check.BOOLS), ("attn_bias", attn_bias, frozenset({dtype}))):
            if extra is not None:
                check.dtypes(cls, allowed, **{name: extra})
                check.broadcasts_to(cls, name, extra, (batch, heads, length, key.shape[2]))

        check.instance(cls, options, AttentionModuleOptions)
        scale = None if options.scale is None else check.real(cls, "scale", options.scale)
        softcap = None if options.softcap is None else check.real(cls, "softcap", options.softcap)
        if softcap is not None and softcap <= 0:
            raise cls.invalid(f"softcap must be above 0, not {softcap}")
        options = AttentionModuleOptions(scale, softcap, check.flag(cls, "is_causal", options.is_causal))
        out = TensorIr(new(), (batch, heads, length, value.shape[3]), dtype)
        return cls(query, key, value, mask, attn_bias, options, out)

    @property
    def scale(self) -> float:
        return self.query.shape[3] ** -0.5 if self.options.scale is None else self.options.scale

    @property
    def scores_shape(self) -> Shape:
        return (*self.query.shape[:3], self.key.shape[2])

    @property
    def flops(self) -> int:
        return 2 * self.key.shape[2] * (self.query.size + self.out.size)

    def _intermediate_size(self) -> int:
        return min(math.prod(self.scores_shape), 128 * self.key.shape[2])  # Kernels hold one block of queries' scores.
