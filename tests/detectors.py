"""Boxes, non-maximum suppression as its definition reads, and a detector that ends with it."""

import numpy as np
import torch


def random_boxes(count, seed=0):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 20, (count, 2))
    return np.hstack([corners, corners + random.uniform(3, 12, (count, 2))]).astype(np.float32)


@torch.no_grad()
def plain_nms(boxes, scores, iou_threshold):
    def area(box):
        return (box[2:] - box[:2]).clamp(min=0).prod()

    def overlap(a, b):
        shared = area(torch.cat([torch.maximum(a[:2], b[:2]), torch.minimum(a[2:], b[2:])]))
        return float(shared / (area(a) + area(b) - shared))

    kept = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not any(overlap(boxes[other], boxes[index]) > iou_threshold for other in kept):
            kept.append(index)
    return torch.tensor(kept, dtype=torch.int64)


if not hasattr(torch.ops.torchvision, "nms"):  # As torchvision defines it, which does not install beside our PyTorch.
    torch.library.define("torchvision::nms", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    torch.library.impl("torchvision::nms", "cpu", plain_nms)
    torch.library.register_fake(
        "torchvision::nms", lambda boxes, *_: boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=int)
    )


class Detector(torch.nn.Module):
    """A box and three classes' scores for each cell. It keeps the confident ones, and suppresses within each class."""

    def __init__(self):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = torch.nn.Conv2d(3, 16, 4, 4, bias=False), torch.nn.ReLU(), torch.nn.Conv2d(16, 7, 2, 2, bias=False)
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, image):
        cells = self.layers(image)[0]
        grid = torch.meshgrid(*map(torch.arange, cells.shape[1:]), indexing="ij")
        cells = cells.flatten(1).T
        centres, halves = 8 * (torch.stack(grid, -1).flatten(0, 1) + cells[:, :2]), 12 * cells[:, 2:4].exp()
        scores, labels = cells[:, 4:].sigmoid().max(1)
        is_confident = scores > 0.56
        boxes = torch.cat([centres - halves, centres + halves], 1)[is_confident]
        scores, labels = scores[is_confident], labels[is_confident]
        kept = torch.ops.torchvision.nms(boxes + 1000 * labels[:, None], scores, 0.3)[:20]
        return boxes[kept], scores[kept], labels[kept]


def images():
    """The last is blank."""
    random = torch.Generator().manual_seed(0)
    return [contrast * torch.randn(1, 3, 64, 64, generator=random) for contrast in (2, 1, 0.7, 0.5, 0)]
