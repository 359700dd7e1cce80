"""PyTorch as the source of expected values. It is imported when the first one is needed."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ir import DType
from ir.dtype import Array
from ir.extras import require


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):  # Tools that inspect a module's globals must not trigger the import.
            raise AttributeError(attribute)
        return getattr(require(self._name), attribute)


torch: Any = _Module("torch")
functional: Any = _Module("torch.nn.functional")


def evaluate(reference: Callable[..., Any], arguments: Mapping[str, Any]) -> list[Array]:
    """The outputs of a row's reference."""
    with warnings.catch_warnings(action="ignore"):
        result = reference(**{name: _widened(value) for name, value in arguments.items()})
    return [output.detach().numpy() for output in (result if isinstance(result, tuple | list) else [result])]


def torch_dtype(name: str) -> Any:
    """The dtype in which a reference holds such values: f64 for all floats."""
    return torch.float64 if DType(name).is_float else getattr(torch, DType(name).numpy.name)


def _widened(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value.astype(np.float64 if DType.of(value.dtype).is_float else value.dtype, order="C"))
    return [_widened(item) for item in value] if isinstance(value, list) else value


def gradient(forward: Callable[..., Any], *targets: str) -> Callable[..., Any]:
    """The reference for a backward op: autograd through ``forward``, for those of ``targets`` that are present."""

    def backward(output_grad: Any, **arguments: Any) -> Any:
        leaves = [arguments[name].requires_grad_() for name in targets if arguments.get(name) is not None]
        output = forward(**arguments)
        if not output.requires_grad:
            return [torch.zeros_like(leaf) for leaf in leaves]
        return torch.autograd.grad(output, leaves, output_grad, materialize_grads=True)

    return backward


def as_list(value: Any, count: int) -> list[Any]:
    """An option with one entry for each axis."""
    return list(value) if isinstance(value, list | tuple) else [value] * count


def padding_pairs(padding: Any, sizes: Sequence[int], kernel: Any, stride: Any, dilation: Any) -> list[list[int]]:
    """Any form of ``padding`` as ``[begin, end]`` for each axis."""
    count = len(sizes)
    if padding != "same":
        return [as_list(entry, 2) for entry in as_list(padding, count)]
    pairs = []
    for size, taps, step, gap in zip(sizes, *(as_list(one, count) for one in (kernel, stride, dilation)), strict=True):
        last_start = (size - 1) // step * step
        missing = max(last_start + (taps - 1) * gap + 1 - size, 0)
        pairs.append([missing // 2, (missing + 1) // 2])
    return pairs


def padded(x: Any, pairs: Sequence[Sequence[int]], value: float = 0) -> Any:
    """``x`` with its last axes padded. A negative count crops."""
    return functional.pad(x, [count for pair in reversed(pairs) for count in pair], value=value)


def windows(sizes: Sequence[int], kernel: Sequence[int], **options: Any) -> list[int]:
    """The spatial sizes of a convolution's output."""
    stride, dilation = (as_list(options.get(name, 1), len(sizes)) for name in ("stride", "dilation"))
    pairs = padding_pairs(options.get("padding", 0), sizes, kernel, stride, dilation)
    return [
        len(range(0, size + sum(pair) - (taps - 1) * gap, step))
        for size, pair, taps, step, gap in zip(sizes, pairs, kernel, stride, dilation, strict=True)
    ]
