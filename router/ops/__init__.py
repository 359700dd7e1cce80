"""The ops as functions. Each checks its arguments, records an op and returns lazy tensors at once.

Wherever a tensor is expected an array will do, so long as one argument is a ``Tensor``.
"""

from router.ops.activation import *
from router.ops.arithmetic import *
from router.ops.attention import *
from router.ops.conv import *
from router.ops.conv_transpose import *
from router.ops.creation import *
from router.ops.deform_conv import *
from router.ops.embedding import *
from router.ops.fft import *
from router.ops.indexing import *
from router.ops.interpolate import *
from router.ops.linear import *
from router.ops.logic import *
from router.ops.norm import *
from router.ops.pool import *
from router.ops.random import *
from router.ops.reduction import *
from router.ops.shape import *
from router.ops.training import *

__all__ = [name for name, value in dict(globals()).items() if callable(value)]
