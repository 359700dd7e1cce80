"""The ops, by family."""

import typing

from ir.op import OP_CLASSES
from ir.ops.activation import *
from ir.ops.arithmetic import *
from ir.ops.attention import *
from ir.ops.bitwise import *
from ir.ops.conv import *
from ir.ops.conv_transpose import *
from ir.ops.creation import *
from ir.ops.ctc import *
from ir.ops.deform_conv import *
from ir.ops.embedding import *
from ir.ops.fft import *
from ir.ops.grid_sample import *
from ir.ops.indexing import *
from ir.ops.interpolate import *
from ir.ops.linear import *
from ir.ops.logic import *
from ir.ops.norm import *
from ir.ops.pool import *
from ir.ops.quantization import *
from ir.ops.random import *
from ir.ops.recurrent import *
from ir.ops.reduction import *
from ir.ops.selection import *
from ir.ops.shape import *
from ir.ops.sorting import *
from ir.ops.training import *
from ir.ops.trigonometry import *

if not typing.TYPE_CHECKING:  # Type checkers cannot compute this. They follow the imports above.
    __all__ = [op_class.__name__ for op_class in OP_CLASSES.values()]
