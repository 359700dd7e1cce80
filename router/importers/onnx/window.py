"""The attributes of a sliding window, which ONNX's convolutions and pools share."""

from collections.abc import Sequence
from typing import Any

from ir import InvalidOpError
from ir.dim import ceil_div, maximum
from router.importers.rules import Refusal
from router.tensor import Tensor


def spatial_rank(x: Tensor, most: int = 3) -> int:
    if not 1 <= x.ndim - 2 <= most:
        raise Refusal(f"it is not supported over {x.ndim - 2} spatial axes")
    return x.ndim - 2


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    """Splits padding in two. The extra element goes at the end for ``SAME_UPPER``, and otherwise to the beginning."""
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def window_options(
    x: Tensor,
    kernel: Sequence[int],
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> dict[str, Any]:
    """Our ``stride``, ``dilation`` and ``padding``, for each spatial axis. ``kernel_shape`` only repeats ``kernel``."""
    count = x.ndim - 2
    strides, dilations = strides or [1] * count, dilations or [1] * count
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        axes = zip(x.shape[2:], kernel, strides, dilations, strict=True)
        totals = [(ceil_div(size, step) - 1) * step + (taps - 1) * gap + 1 - size for size, taps, step, gap in axes]
        padding = [halves(maximum(total, 0), auto_pad) for total in totals]
    elif auto_pad not in ("NOTSET", "VALID", ""):
        raise InvalidOpError(f"auto_pad cannot be {auto_pad!r}")
    elif auto_pad == "VALID" or not pads:
        padding = [(0, 0)] * count
    else:
        padding = list(zip(pads[:count], pads[count:], strict=True))
    return {"stride": strides, "dilation": dilations, "padding": padding}
