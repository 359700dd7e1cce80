"""Traces a function of tensors, and hands the trace to Inductor."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from runners.inductor.corrections import DECOMPOSITIONS, OPTIONS, correct
from runners.torch.cuda_graph import CAPTURING

Compiled: TypeAlias = Callable[..., Sequence[Tensor]]

# It warns whenever it has nothing to put in its cache, as for a graph of views.
logging.getLogger("torch._inductor.standalone_compile").addFilter(lambda record: not CAPTURING.locked())


def compile_function(function: Compiled, examples: Sequence[Tensor]) -> Compiled:
    """For arguments with the shapes and strides of ``examples``. It is run once on them, to see that it runs."""
    from torch._inductor import config, standalone_compile  # It takes seconds to import, and live ops do not need it.

    distinct: list[Any] = [example.detach() for example in examples]  # A trace tells arguments apart by identity.
    # The compiler's state belongs to the process, and its tuning waits for the whole device.
    with CAPTURING, config.patch(OPTIONS):
        trace = make_fx(function, DECOMPOSITIONS, tracing_mode="fake", _allow_non_fake_inputs=True)(*distinct)
        correct(trace)
        compiled: Compiled = standalone_compile(trace, distinct, dynamic_shapes="from_example_inputs")
        compiled(*examples)
    return compiled
