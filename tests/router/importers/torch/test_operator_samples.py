"""PyTorch's own operator samples: each is right, or is refused for a listed reason."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.exhaustive

ROOT = Path(__file__).parents[4]
PARTS = 8
REASONS = {
    "eps(ilon)? must be at least 0": "native_group_norm native_layer_norm F.group_norm F.layer_norm F.rms_norm",
    "is data-dependent": "allclose equal corrcoef cov combinations narrow F.gaussian_nll_loss F.one_hot",
    "data-dependent|depends on the data": "tensor_split",
    "reaches memory outside its argument": "as_strided.partial_views",
    "unknown op": "hash_tensor histogram histogramdd matrix_exp nextafter _segment_reduce.lengths "
    "_segment_reduce.offsets F.linear_cross_entropy.chunked F.linear_cross_entropy.chunked_none",
}
REFUSED = {name.replace("F.", "nn.functional."): reason for reason, names in REASONS.items() for name in names.split()}


def sweep(*options):
    command = [sys.executable, "-m", "tests.router.importers.torch.operator_samples", *map(str, options)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-2000:]
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


@pytest.mark.parametrize("part", range(PARTS))
def test_each_sample_is_right_or_refused_for_a_listed_reason(part):
    entries = sweep("--part", part, PARTS)
    unlisted = {
        entry["name"]: f"{outcome}: {message}"
        for entry in entries
        for outcome, message in entry["problems"]
        if outcome != "refused" or entry["name"] not in REFUSED or not re.search(REFUSED[entry["name"]], message)
    }
    assert entries
    assert unlisted == {}


def test_few_entries_are_listed_and_the_manual_has_the_counts():
    entries = sweep("--most", 0)
    right = sum(entry["name"] not in REFUSED for entry in entries)
    assert right >= 0.92 * len(entries)
    manual = " ".join((ROOT / "docs" / "models.md").read_text(encoding="utf-8").split())
    release = re.search(r"Of PyTorch (\S+)'s operator samples", manual)[1]
    if torch.__version__.startswith(f"{release}."):
        assert f"{right} of {len(entries)} entries" in manual
        assert f"{sum(entry['samples'] for entry in entries):,} samples" in manual
