"""torchvision's RoI align."""

from ir import DType
from router.importers import regions
from router.importers.torch.table import Call, cast, rule
from router.tensor import Tensor


@rule("roi_align")
def _roi_align(
    call: Call, x: Tensor, rois: Tensor, scale: float, height: int, width: int, samples: int, aligned: bool
) -> Tensor:
    """A row of ``rois`` is an image's index, and then a box."""
    images = cast(rois[:, 0], DType.I64)
    return regions.roi_align(x, rois[:, 1:], images, (height, width), scale=scale, samples=samples, aligned=aligned)
