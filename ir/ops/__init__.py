"""The ops, by family."""

from ir.ops.activation import *
from ir.ops.arithmetic import *
from ir.ops.conv import *
from ir.ops.creation import *
from ir.ops.linear import *
from ir.ops.logic import *
from ir.ops.norm import *
from ir.ops.pool import *
from ir.ops.reduction import *
from ir.ops.shape import *
