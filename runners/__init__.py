"""What executes ops."""

from typing import TYPE_CHECKING, Any

from runners import specs
from runners.errors import ExecutionError, RemoteError
from runners.numpy import NumpyRunner
from runners.routing.explanation import Explanation, Placement
from runners.routing.runner import RoutingRunner
from runners.runner import Runner

if TYPE_CHECKING:
    from runners.remote.runner import RemoteRunner

__all__ = [
    "ExecutionError",
    "Explanation",
    "NumpyRunner",
    "Placement",
    "RemoteError",
    "RemoteRunner",
    "RoutingRunner",
    "Runner",
]


def __getattr__(name: str) -> Any:
    """Gives the runners that need TLS or an extra, such as ``TorchRunner``, and imports neither until asked."""
    if name == "RemoteRunner":
        from runners.remote.runner import RemoteRunner

        return RemoteRunner
    for spec, class_name in specs.BUILT_IN.items():
        if name == class_name:
            return specs.built_in(spec)
    raise AttributeError(f"module 'runners' has no attribute {name!r}")
