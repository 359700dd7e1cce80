"""Runs PyTorch's own operator samples through ``from_torch``, and prints a line of JSON for each entry of ``op_db``.

    python -m tests.router.importers.torch.operator_samples [NAME ...]

It is a program because importing PyTorch's test package changes settings of the whole process.
"""

import argparse
import copy
import gc
import json
import re
import sys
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
# PyTorch leaves open which of several equal elements these ops point to. Each has its dim at this place after x.
TIES = {"topk": 1, "kthvalue": 1, "median": 0, "nanmedian": 0, "mode": 0}


class Sample:
    """A call whose tensors are a graph's inputs. A complex tensor goes in and out as ``view_as_real`` of it."""

    def __init__(self, entry, sample):
        self.entry, self.label = entry, sample.summary()
        self._leaves, self._nesting = pytree.tree_flatten(([sample.input, *sample.args], sample.kwargs))
        # A deep copy keeps strides and shared memory. The entry may change its tensors for the next sample.
        self.inputs = copy.deepcopy([as_real(leaf.detach()) for leaf in self._leaves if torch.is_tensor(leaf)])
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

    def check(self, found):
        expected = list(map(to_numpy, self.expected))
        assert [(one.shape, one.dtype) for one in found] == [(one.shape, one.dtype) for one in expected], "other types"
        if self.entry.name in TIES and len(found) == 2 and self.inputs[0].ndim:
            self._check_choice(found.pop(), expected[0])
        for ours, theirs in zip(found, expected, strict=False):
            if theirs.dtype.kind in "biu":
                np.testing.assert_array_equal(ours, theirs)
            else:
                largest = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=1))
                np.testing.assert_allclose(ours.astype(float), theirs.astype(float), RTOL, ATOL * largest)

    def _check_choice(self, indices, values):
        """The indices must name different elements, which have those values."""
        (x, *rest), kwargs = pytree.tree_unflatten(self._leaves, self._nesting)
        dim = kwargs.get("dim", (*rest[TIES[self.entry.name] :], -1)[0])
        chosen = indices if indices.ndim == x.ndim else np.expand_dims(indices, dim)
        assert np.diff(np.sort(chosen, dim), axis=dim).all(), "an index is repeated"
        np.testing.assert_array_equal(
            np.take_along_axis(to_numpy(self.inputs[0]), chosen, dim).reshape(values.shape), values
        )


def as_real(tensor):
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def unseeded(op, *args, **kwargs):
    """In place of PyTorch's wrapper, which would hide that a sample draws random numbers."""
    return op(*args, **kwargs)


def samples_of(entry):
    """Those that draw no random numbers, and take a tensor: without one, PyTorch computes all during the import."""
    torch.manual_seed(0)
    dtypes = [dtype for dtype in DTYPES if entry.supports_dtype(dtype, "cpu")]
    samples = [Sample(entry, sample) for dtype in dtypes for sample in entry.sample_inputs("cpu", dtype)]
    return [sample for sample in samples if sample.inputs and not sample.is_random]


def replayed(samples):
    """Each sample's results, from one saved graph: a trace costs more than most calls in it."""
    module = Function(lambda *inputs: [sample.call(own) for sample, own in zip(samples, inputs, strict=True)])
    inputs = [sample.inputs for sample in samples]
    graph = ir.loads(ir.dumps(router.from_torch(module, *copy.deepcopy(inputs))))
    try:
        with router.Client("numpy") as client:
            results = client.run(graph, *[list(map(to_numpy, own)) for own in inputs])
            return [[one.numpy() for one in own] for own in results]
    except ir.OpstreamError as error:  # Only the import may refuse.
        raise RuntimeError(f"the replay fails: {error}") from error


def problems(samples):
    """An outcome and a message for each sample that is not right."""
    try:
        results = replayed(samples)
    except Exception as error:
        if len(samples) > 1:
            alone = [problem for sample in samples for problem in problems([sample])]
            return alone or [("crashes", f"{error!r}, with several samples in one graph")]
        is_refusal = isinstance(error, ir.UnsupportedOpError | router.CaptureError)
        return [("refused" if is_refusal else "crashes", f"{type(error).__name__}: {error} {samples[0].label}")]
    wrong = []
    for sample, found in zip(samples, results, strict=True):
        try:
            sample.check(found)
        except AssertionError as error:
            wrong.append(("wrong", f"{error} {sample.label}"))
    return wrong


def report(entry, most):
    start, samples = time.process_time(), samples_of(entry)
    count = len(samples)
    tried = [samples[index] for index in np.linspace(0, count - 1, min(most, count), dtype=int)]
    found = [problem for first in range(0, len(tried), BATCH) for problem in problems(tried[first : first + BATCH])]
    return {"name": entry.full_name, "samples": count, "seconds": time.process_time() - start, "problems": found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of entries; by default, all that are not left out")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("K", "N"), help="every Nth, from the Kth")
    parser.add_argument("--most", type=int, default=sys.maxsize, help="samples to try of each entry, evenly spread")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    common_methods_invocations.wrapper_set_seed = unseeded
    gc.freeze()  # Collecting takes a seventh of the time otherwise.
    gc.set_threshold(50_000)
    entries = {entry.full_name: entry for entry in common_methods_invocations.op_db}
    names = options.names or [name for name in entries if not re.fullmatch("|".join(LEFT_OUT.values()), name)]
    for name in names[options.part[0] :: options.part[1]]:
        if (line := report(entries[name], options.most))["samples"]:
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main()
