"""The padding of a sliding window, as ONNX writes it."""

from collections.abc import Sequence

from ir import InvalidOpError
from router.importers.rules import Refusal
from router.tensor import Tensor


def spatial_rank(x: Tensor, most: int = 3) -> int:
    if not 1 <= x.ndim - 2 <= most:
        raise Refusal(f"it is not supported over {x.ndim - 2} spatial axes")
    return x.ndim - 2


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    """Splits padding in two. The extra element goes at the end for ``SAME_UPPER``, and otherwise to the beginning."""
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def padding(
    x: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    pads: Sequence[int],
    auto_pad: str,
) -> list[tuple[int, int]]:
    """``(begin, end)`` for each spatial axis. Empty lists stand for ONNX's defaults."""
    count = x.ndim - 2
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        axes = zip(x.shape[2:], kernel, strides or [1] * count, dilations or [1] * count, strict=True)
        totals = [(-(-size // step) - 1) * step + (taps - 1) * gap + 1 - size for size, taps, step, gap in axes]
        return [halves(max(total, 0), auto_pad) for total in totals]
    if auto_pad not in ("NOTSET", "VALID", ""):
        raise InvalidOpError(f"auto_pad cannot be {auto_pad!r}")
    if auto_pad == "VALID" or not pads:
        return [(0, 0)] * count
    return list(zip(pads[:count], pads[count:], strict=True))
