"""Boxes, and non-maximum suppression as its definition reads."""

import numpy as np
import torch


def random_boxes(count, seed=0):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 20, (count, 2))
    return np.hstack([corners, corners + random.uniform(3, 12, (count, 2))]).astype(np.float32)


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
