"""What executes ops."""

from typing import TYPE_CHECKING

from runners import specs
from runners.errors import BadRunnerError, ExecutionError, RemoteError
from runners.numpy import NumpyRunner
from runners.plan import Plan
from runners.routing.explanation import Explanation, Placement
from runners.routing.runner import RoutingRunner
from runners.runner import Runner

__all__ = [
    "BadRunnerError",
    "ExecutionError",
    "Explanation",
    "NumpyRunner",
    "Placement",
    "Plan",
    "RemoteError",
    "RemoteRunner",
    "RoutingRunner",
    "Runner",
]

if TYPE_CHECKING:
    from runners.dask import DaskRunner as DaskRunner
    from runners.inductor import InductorRunner as InductorRunner
    from runners.numba import NumbaRunner as NumbaRunner
    from runners.onnxruntime import OnnxRuntimeRunner as OnnxRuntimeRunner
    from runners.remote.runner import RemoteRunner
    from runners.torch import TorchRunner as TorchRunner
else:  # Hidden from type checkers, which would otherwise accept any name.

    def __getattr__(name):
        """Imports a runner that needs TLS or an extra, such as ``TorchRunner``, on first use."""
        if name == "RemoteRunner":
            from runners.remote.runner import RemoteRunner

            return RemoteRunner
        for spec, class_name in specs.BUILT_IN.items():
            if name == class_name:
                return specs.built_in(spec)
        raise AttributeError(f"module 'runners' has no attribute {name!r}")
