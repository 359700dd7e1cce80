"""The ops as functions. Each checks its arguments, records an op and returns lazy tensors at once.

An array can be passed wherever a tensor is expected, as long as at least one argument is a ``Tensor``.
"""

import inspect
import sys
import typing

from router.ops.activation import *
from router.ops.arithmetic import *
from router.ops.attention import *
from router.ops.bitwise import *
from router.ops.contraction import *
from router.ops.conv import *
from router.ops.conv_transpose import *
from router.ops.creation import *
from router.ops.ctc import *
from router.ops.deform_conv import *
from router.ops.embedding import *
from router.ops.fft import *
from router.ops.grid_sample import *
from router.ops.indexing import *
from router.ops.interpolate import *
from router.ops.linear import *
from router.ops.logic import *
from router.ops.norm import *
from router.ops.pool import *
from router.ops.quantization import *
from router.ops.random import *
from router.ops.recurrent import *
from router.ops.reduction import *
from router.ops.selection import *
from router.ops.shape import *
from router.ops.sorting import *
from router.ops.training import *
from router.ops.trigonometry import *

if not typing.TYPE_CHECKING:  # Type checkers cannot evaluate this, and follow the imports instead.
    _functions = inspect.getmembers(sys.modules[__name__], inspect.isfunction)
    __all__ = [name for name, function in _functions if function.__module__.startswith(__name__)]
