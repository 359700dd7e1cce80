"""Lets ``torch.export`` trace torchvision's ``batched_nms``, with which its detectors end.

That function branches on the number of boxes only to save work, and a trace cannot. Programs import it by name, so it
is its code that is replaced while a trace lasts.
"""

import contextlib
import sys
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def with_any_number_of_boxes() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if function := getattr(sys.modules.get("torchvision.ops"), "batched_nms", None):
            stack.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = _batched_nms.__code__
        yield


def _batched_nms(boxes: torch.Tensor, scores: torch.Tensor, idxs: torch.Tensor, iou_threshold: float) -> torch.Tensor:
    """Moves the classes apart, as torchvision does when it is traced. It runs with that module's globals."""
    largest = torch.cat([boxes.flatten(), boxes.new_zeros(1)]).max()
    apart = boxes + idxs.to(boxes)[:, None] * (largest + 1)
    return torch.ops.torchvision.nms(apart, scores, iou_threshold)  # type: ignore[no-any-return]
