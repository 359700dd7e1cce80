"""The PyTorch runner. Importing a family's module adds its kernels to the table."""

from ir.extras import require
from ir.families import import_families

require("torch")

from runners.torch.runner import TorchRunner  # noqa: E402

import_families(__name__)

__all__ = ["TorchRunner"]
