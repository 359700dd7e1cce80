"""The op table in two parts: a sample for every run of the tests, and the rest for exhaustive ones."""

import functools

import pytest

from runners import testing
from runners.testing import quantization

PARTS = ["sample", pytest.param("rest", marks=pytest.mark.exhaustive)]
"""For `parametrize`. The rest is the sums of a million terms, and the dtypes that models seldom have."""
QUANTIZED = {row.name for row in quantization.ROWS}


def is_small(case):
    return sum(tensor.size for tensor in case.op.inputs) < 100_000


@functools.cache
def cases_of(name, part=None):
    """Tests share an op's cases, so that each reference is worked out once."""
    if part is None:
        return list(testing.cases(name))
    return [case for case in cases_of(name) if _is_in_sample(case) == (part == "sample")]


def _is_in_sample(case):
    tensors = case.op.inputs + case.op.outputs
    usual = ("f32", "i32", "i64", "bool", *(("u8", "i8") if case.name in QUANTIZED else ()))
    return is_small(case) and all(tensor.dtype in usual for tensor in tensors)
