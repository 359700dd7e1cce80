"""Traces a function of tensors, and hands the trace to Inductor."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from runners.torch.cuda_graph import CAPTURING

Compiled: TypeAlias = Callable[..., Sequence[Tensor]]

_OPTIONS = {
    "emulate_precision_casts": True,  # Or a fused kernel would skip the rounding of each op, and of an explicit cast.
    "pattern_matcher": False,  # Some of its rewrites change results: one drops a cast that is undone at once.
}


def compile_function(function: Compiled, examples: Sequence[Tensor]) -> Compiled:
    """For arguments with the shapes and strides of ``examples``. It is run once on them, which tunes its kernels."""
    from torch import _inductor as inductor  # It takes seconds to import, and live ops do not need it.

    config: Any = inductor.config
    # The compiler's state belongs to the process, and its tuning waits for the whole device.
    with CAPTURING, config.patch(_OPTIONS):
        distinct: list[Any] = [example.detach() for example in examples]  # A trace tells arguments apart by identity.
        trace = make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*distinct)
        for view in trace.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
            view.target = torch.ops.aten.reshape.default  # The compiler may choose other strides than the trace saw.
        trace.recompile()
        compiled: Compiled = inductor.standalone_compile(trace, distinct, dynamic_shapes="from_example_inputs")
        compiled(*examples)
    return compiled
