"""Reverse-mode gradients, recorded as ordinary ops. Importing a family's module adds its rules to the table."""

from router.gradients import (  # noqa: F401
    activation,
    arithmetic,
    conv,
    deform_conv,
    embedding,
    fft,
    indexing,
    interpolate,
    linear,
    norm,
    pool,
    reduction,
    shape,
)
from router.gradients.table import gradient_rule
from router.gradients.transform import grad, value_and_grad

__all__ = ["grad", "gradient_rule", "value_and_grad"]
