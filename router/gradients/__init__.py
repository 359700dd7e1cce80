"""Reverse-mode gradients, recorded as ordinary ops. Importing a family's module adds its rules to the table."""

from ir.families import import_families
from router.gradients.table import gradient_rule
from router.gradients.transform import grad, value_and_grad

import_families(__name__)

__all__ = ["grad", "gradient_rule", "value_and_grad"]
