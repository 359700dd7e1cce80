"""The CTC loss and its gradient, which ONNX has no nodes for."""

from ir import ops
from ir.onnx.emitter import rule
from ir.onnx.scan import looped

rule(ops.CtcLossOpIr, ops.CtcLossBackwardOpIr)(looped)
