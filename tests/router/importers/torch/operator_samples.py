"""Runs PyTorch's own operator samples through ``from_torch``, and prints a line of JSON for each entry of ``op_db``.

    python -m tests.router.importers.torch.operator_samples [NAME ...]

It is a program because importing PyTorch's test package changes settings of the whole process.
"""

import argparse
import copy
import json
import re
import time
import warnings

import numpy as np
import torch
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

import ir
import router
from runners.torch.arrays import to_numpy
from tests.models import Function

DTYPES = (torch.float32, torch.int64)
BATCH = 48
RTOL, ATOL = 1e-4, 1e-5
LEFT_OUT = {
    "random": r"rand(n|int)?(_like)?|bernoulli|cauchy|exponential|geometric|(log_)?normal.*|multinomial|uniform"
    r"|nn.functional.(.*dropout(.d|.with_train)?|rrelu|fractional_max_pool.d)",
    "sparse": r"sparse\..*|to_sparse",
    "special functions": r"special\..*|(di|poly|l|mvl|i)gamma.*|i0|erfinv",
    "factorisations, and what is computed from one": r"cholesky.*|geqrf|logdet|lu(_.*)?|ormqr|pinverse|qr|svd"
    r"|.*_lowrank|triangular_solve|norm.nuc|linalg\.(?!cross|diagonal|multi_dot|vander|vecdot|vector_norm).*",
    "uninitialised results": r"(new_)?empty.*|resize_(as_)?",
    "only for a GPU": r"jiterator.*|.*triton.*",
}


class Sample:
    """A call whose tensors are a graph's inputs. A complex tensor goes in and out as ``view_as_real`` of it."""

    def __init__(self, entry, sample):
        self.entry, self.label = entry, sample.summary()
        self._leaves, self._nesting = pytree.tree_flatten(([sample.input, *sample.args], sample.kwargs))
        self.inputs = [as_real(leaf.detach()) for leaf in self._leaves if torch.is_tensor(leaf)]
        state = torch.get_rng_state()
        self.expected = list(map(torch.as_tensor, self.call(copy.deepcopy(self.inputs))))  # An op may change them.
        self.is_random = not torch.equal(state, torch.get_rng_state())

    def call(self, inputs):
        rest = iter(inputs)

        def argument(leaf):
            if not torch.is_tensor(leaf):
                return leaf
            return torch.view_as_complex(next(rest)) if leaf.is_complex() else next(rest)

        args, kwargs = pytree.tree_unflatten(list(map(argument, self._leaves)), self._nesting)
        results = pytree.tree_leaves(self.entry.op(*args, **kwargs))
        return [as_real(one) if torch.is_tensor(one) else one for one in results if one is not None]


def as_real(tensor):
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def unseeded(op, *args, **kwargs):
    """In place of PyTorch's wrapper, which would hide that a sample draws random numbers."""
    return op(*args, **kwargs)


def samples_of(entry):
    torch.manual_seed(0)
    dtypes = [dtype for dtype in DTYPES if entry.supports_dtype(dtype, "cpu")]
    samples = [Sample(entry, sample) for dtype in dtypes for sample in entry.sample_inputs("cpu", dtype)]
    return [sample for sample in samples if sample.inputs and not sample.is_random]


def replayed(samples):
    """Each sample's results, from one saved graph: a trace costs more than most calls in it."""
    module = Function(lambda *inputs: [sample.call(own) for sample, own in zip(samples, inputs, strict=True)])
    inputs = [sample.inputs for sample in samples]
    graph = ir.loads(ir.dumps(router.from_torch(module, *copy.deepcopy(inputs))))
    with router.Client("numpy") as client:
        results = client.run(graph, *[list(map(to_numpy, own)) for own in inputs])
        return [[one.numpy() for one in own] for own in results]


def compare(found, expected):
    for ours, theirs in zip(found, map(to_numpy, expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), (
            f"{ours.dtype}{ours.shape} is not {theirs.dtype}{theirs.shape}"
        )
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            ours, theirs = ours.astype(float), theirs.astype(float)
            np.testing.assert_allclose(ours, theirs, RTOL, ATOL * np.abs(theirs[np.isfinite(theirs)]).max(initial=1))


def problems(samples):
    """An outcome and a message for each sample that is not right."""
    try:
        results = replayed(samples)
    except Exception as error:
        if len(samples) > 1:
            yield from (problem for sample in samples for problem in problems([sample]))
        elif isinstance(error, ir.UnsupportedOpError | router.CaptureError):
            yield "refused", f"{error} {samples[0].label}"
        else:
            yield "crashes", f"{error!r} {samples[0].label}"
        return
    for sample, found in zip(samples, results, strict=True):
        try:
            compare(found, sample.expected)
        except Exception as error:
            yield "wrong", f"{error} {sample.label}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of entries; by default, all that are not left out")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("K", "N"), help="every Nth, from the Kth")
    parser.add_argument("--most", type=int, help="samples of each entry, evenly spread; by default, all")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    common_methods_invocations.wrapper_set_seed = unseeded
    left_out = re.compile("|".join(LEFT_OUT.values()))
    entries = [
        one
        for one in common_methods_invocations.op_db
        if one.full_name in options.names or not (options.names or left_out.fullmatch(one.full_name))
    ]
    for entry in entries[options.part[0] :: options.part[1]]:
        start = time.process_time()
        samples = samples_of(entry)
        if not samples:
            continue
        if options.most and len(samples) > options.most:
            samples = [samples[index] for index in np.linspace(0, len(samples) - 1, options.most, dtype=int)]
        found = [
            problem for first in range(0, len(samples), BATCH) for problem in problems(samples[first : first + BATCH])
        ]
        print(
            json.dumps(
                {
                    "name": entry.full_name,
                    "samples": len(samples),
                    "problems": found,
                    "seconds": time.process_time() - start,
                }
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
