"""What an op and a graph are: types, shape rules, the text form and the stream format."""

# The repeated names mark them as exported, and sorting would give each a statement of its own.
# ruff: noqa: I001
import inspect
import typing

from ir.decompose import decomposition as decomposition
from ir.dim import Dim as Dim
from ir.dtype import DType as DType
from ir.errors import (
    FormatError as FormatError,
    InvalidOpError as InvalidOpError,
    MissingDependencyError as MissingDependencyError,
    OpstreamError as OpstreamError,
    UnsupportedOpError as UnsupportedOpError,
)
from ir.graph import Graph as Graph
from ir.graph_data import Constant as Constant
from ir.loading import dumps as dumps, load as load, loads as loads
from ir.op import OpIr as OpIr
from ir.ops import *
from ir.options import (
    AttentionModuleOptions as AttentionModuleOptions,
    AvgPoolOptions as AvgPoolOptions,
    ConvOptions as ConvOptions,
    ConvTransposeOptions as ConvTransposeOptions,
    DeformConvOptions as DeformConvOptions,
    InterpolateOptions as InterpolateOptions,
    MaxPoolOptions as MaxPoolOptions,
)
from ir.origin import Origin as Origin
from ir.schema import OptionalOutput as OptionalOutput, Output as Output, Outputs as Outputs
from ir.tensor import NewHandle as NewHandle, Scalar as Scalar, Spec as Spec, TensorIr as TensorIr
from ir.verify import verify as verify

if not typing.TYPE_CHECKING:  # Type checkers cannot evaluate this, and follow the imports instead.
    __all__ = [name for name, value in dict(globals()).items() if name[0] != "_" and not inspect.ismodule(value)]
