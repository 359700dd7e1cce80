"""The PyTorch runner. Importing a family's module adds its kernels to the table."""

from ir.extras import require

require("torch")

from runners.torch import (  # noqa: E402, F401
    activation,
    arithmetic,
    attention,
    conv,
    conv_transpose,
    creation,
    deform_conv,
    embedding,
    fft,
    indexing,
    interpolate,
    linear,
    logic,
    norm,
    pool,
    random,
    reduction,
    shape,
    training,
)
from runners.torch.runner import TorchRunner  # noqa: E402

__all__ = ["TorchRunner"]
