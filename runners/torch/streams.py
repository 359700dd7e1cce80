"""CUDA streams. All of the runner's work is on a device's default stream, whichever stream its caller is on."""

import contextlib

import torch
from torch import Tensor


def own_stream(device: torch.device) -> contextlib.AbstractContextManager[object]:
    """A context in which kernels are queued after the runner's earlier ones."""
    return contextlib.nullcontext() if _callers_stream(device) is None else torch.cuda.stream(_own(device))


def wait(device: torch.device) -> None:
    """Never for the whole of a CUDA device, which is an error while another thread captures a CUDA graph."""
    if device.type == "cuda":
        _own(device).synchronize()
    elif device.type == "mps":
        torch.mps.synchronize()


def from_caller(tensor: Tensor) -> Tensor:
    """Makes a tensor from the caller's stream safe to use, and to free, on the runner's."""
    if (callers := _callers_stream(tensor.device)) is not None:
        _hand_over(tensor, callers, _own(tensor.device))
    return tensor


def to_caller(tensor: Tensor) -> Tensor:
    if (callers := _callers_stream(tensor.device)) is not None:
        _hand_over(tensor, _own(tensor.device), callers)
    return tensor


def _own(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.default_stream(device)


def _callers_stream(device: torch.device) -> torch.cuda.Stream | None:
    """None if it is the runner's too."""
    is_other = device.type == "cuda" and torch.cuda.current_stream(device) != _own(device)
    return torch.cuda.current_stream(device) if is_other else None


def _hand_over(tensor: Tensor, maker: torch.cuda.Stream, user: torch.cuda.Stream) -> None:
    user.wait_stream(maker)
    tensor.record_stream(user)
