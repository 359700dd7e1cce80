"""What an op and a graph are: types, shape rules, the text form and the stream format."""

from ir.decompose import decomposition
from ir.dtype import DType
from ir.errors import FormatError, InvalidOpError, MissingDependencyError, OpstreamError, UnsupportedOpError
from ir.graph import Graph
from ir.graph_data import Constant
from ir.loading import dumps, load, loads
from ir.op import OP_CLASSES, OpIr
from ir.ops import *
from ir.options import (
    AttentionModuleOptions,
    AvgPoolOptions,
    ConvOptions,
    ConvTransposeOptions,
    DeformConvOptions,
    InterpolateOptions,
    MaxPoolOptions,
)
from ir.origin import Origin
from ir.schema import OptionalOutput, Output, Outputs
from ir.tensor import NewHandle, Scalar, Spec, TensorIr
from ir.verify import verify

__all__ = [
    "AttentionModuleOptions",
    "AvgPoolOptions",
    "Constant",
    "ConvOptions",
    "ConvTransposeOptions",
    "DType",
    "DeformConvOptions",
    "FormatError",
    "Graph",
    "InterpolateOptions",
    "InvalidOpError",
    "MaxPoolOptions",
    "MissingDependencyError",
    "NewHandle",
    "OpIr",
    "OpstreamError",
    "OptionalOutput",
    "Origin",
    "Output",
    "Outputs",
    "Scalar",
    "Spec",
    "TensorIr",
    "UnsupportedOpError",
    "decomposition",
    "dumps",
    "load",
    "loads",
    "verify",
]
__all__ += [op.__name__ for op in OP_CLASSES.values()]
