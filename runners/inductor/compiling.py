"""Traces a function of tensors, and hands the trace to Inductor."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from runners.inductor.corrections import DECOMPOSITIONS, OPTIONS, correct
from runners.torch.capturing import EXCLUSIVE

Compiled: TypeAlias = Callable[..., Sequence[Tensor]]

# It warns whenever it has nothing to put in its cache, as for a graph of views. That is hidden while we compile.
logging.getLogger("torch._inductor.standalone_compile").addFilter(lambda record: not EXCLUSIVE.lock.locked())


def compile_function(function: Compiled, examples: Sequence[Tensor]) -> Compiled:
    """For arguments with the shapes and strides of ``examples``. It is run once on them, to see that it runs."""
    from torch._inductor import config, standalone_compile  # It takes seconds to import, and live ops do not need it.

    if EXCLUSIVE.was_cut_short:
        raise RuntimeError("this process was forked while another thread was compiling")
    distinct: list[Any] = [example.detach() for example in examples]  # A trace tells arguments apart by identity.
    with EXCLUSIVE.lock, config.patch(OPTIONS):
        trace = make_fx(function, DECOMPOSITIONS, tracing_mode="fake", _allow_non_fake_inputs=True)(*distinct)
        correct(trace)
        compiled: Compiled = standalone_compile(trace, distinct, dynamic_shapes="from_example_inputs")
        compiled(*examples)
    return compiled
