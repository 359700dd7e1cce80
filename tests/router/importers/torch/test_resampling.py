import pytest
import torch
from torch.nn import functional as F

import ir
import router
from tests.models import noise

SCHEMA = (
    "(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, int sampling_ratio, "
    "bool aligned) -> Tensor"
)


def plain_roi_align(x, rois, scale, height, width, samples, aligned):
    """For boxes that lie inside their images."""

    def points(first, last, bins, size):
        count = bins * (samples if samples > 0 else int(torch.ceil((last - first) / bins)))
        return (first + (torch.arange(count) + 0.5) * (last - first) / count) / (size - 1) * 2 - 1

    def pooled(image, left, top, right, bottom):
        axes = points(left, right, width, x.shape[3]), points(top, bottom, height, x.shape[2])
        grid = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1)
        return F.adaptive_avg_pool2d(F.grid_sample(image[None], grid[None], align_corners=True), (height, width))

    return torch.cat([pooled(x[int(roi[0])], *roi[1:] * scale - 0.5 * aligned) for roi in rois])


if not hasattr(torch.ops.torchvision, "roi_align"):  # torchvision does not install beside our PyTorch.
    torch.library.define("torchvision::roi_align", SCHEMA)
    torch.library.register_fake(
        "torchvision::roi_align", lambda x, rois, _, h, w, *__: x.new_empty(rois.shape[0], x.shape[1], h, w)
    )


@pytest.mark.parametrize(("samples", "aligned"), [(2, False), (-1, True)])
def test_roi_align_takes_any_number_of_boxes(samples, aligned, client, as_module):
    x, rois = noise(2, 3, 9, 12), torch.tensor([[1, 2, 3.5, 21, 15], [0, 4.2, 1.5, 9, 12], [1, 7, 7, 10, 11]])
    options = 0.5, 2, 3, samples, aligned
    module = as_module(lambda x, rois: torch.ops.torchvision.roi_align(x, rois, *options))
    graph = ir.loads(ir.dumps(router.from_torch(module, x, ir.Spec(("boxes", 5)))))
    for boxes in (rois, rois[:1]):
        found = torch.tensor(client.run(graph, x, boxes).numpy())
        torch.testing.assert_close(found, plain_roi_align(x, boxes, *options))
