"""Traces a function of tensors, and hands the trace to Inductor."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx

from runners.torch.cuda_graph import CAPTURING

aten = torch.ops.aten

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
        for node in list(trace.graph.nodes):
            if node.target is aten.view.default:
                node.target = aten.reshape.default  # The compiler may choose other strides than the trace saw.
            elif _is_narrowing_on_cpu(node):
                _keep_rounding(node)
        trace.recompile()
        compiled: Compiled = inductor.standalone_compile(trace, distinct, dynamic_shapes="from_example_inputs")
        compiled(*examples)
    return compiled


def _is_narrowing_on_cpu(node: Node) -> bool:
    is_cast = node.target in (aten.to.dtype, aten._to_copy.default)  # noqa: SLF001
    return is_cast and node.meta["val"].is_cpu and node.meta["val"].dtype in (torch.float16, torch.bfloat16)


def _keep_rounding(cast: Node) -> None:
    """Passes the result through its bits. PyTorch 2.11's C++ would reuse the f32 value, whatever the options say."""
    users = set(cast.users)
    with cast.graph.inserting_before(cast.next):
        bits = cast.graph.call_function(aten.view.dtype, (cast, torch.int16))
        bits = cast.graph.call_function(aten.bitwise_or.Scalar, (bits, 0))  # Or the two views would cancel.
        rounded = cast.graph.call_function(aten.view.dtype, (bits, cast.meta["val"].dtype))
    cast.replace_all_uses_with(rounded, users.__contains__)
