"""The PyTorch runner, with each prepared graph compiled by Inductor."""

from ir.extras import require

require("torch")

from runners.inductor.runner import InductorRunner  # noqa: E402

__all__ = ["InductorRunner"]
