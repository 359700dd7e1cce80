"""What executes ops."""

from runners.errors import ExecutionError, RemoteError
from runners.numpy import NumpyRunner
from runners.remote.runner import RemoteRunner
from runners.runner import Runner

__all__ = ["ExecutionError", "NumpyRunner", "RemoteError", "RemoteRunner", "Runner"]
