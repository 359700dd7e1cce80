"""Stand in for the outputs of nodes that failed, so that the walk goes on and finds what else blocks the import."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx.shape_inference import InferenceError

from ir import Dim, OpstreamError, Spec
from ir.tensor import Shape
from router.importers.onnx.functions import output_types
from router.importers.onnx.table import NeedsNumbers, dtype_of, recorder
from router.importers.rules import Refusal
from router.tensor import Tensor

_PREFIX = "_placeholder_"
_NOT_INFERRED = (InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError, ValueError, TypeError)


class Placeholders:
    """A placeholder is an input of the type that ONNX infers, or that the file declares. Unknown sizes get names."""

    def __init__(self, graph: Any, sizes: Mapping[str, Shape]) -> None:
        self._declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        self._sizes: dict[str, int] = {
            dim.dim_param: size
            for info in graph.input
            for dim, size in zip(info.type.tensor_type.shape.dim, sizes.get(info.name, ()), strict=False)
            if dim.dim_param
        }
        self._behind: dict[int, Any] = {}  # Placeholders and what is made of them, by identity.

    def outputs_of(self, node: Any, inputs: Sequence[Any], opset: int, is_outermost: bool) -> dict[str, Tensor]:
        """By name. There are none unless the inputs' values decide them: a later node might need them as constants."""
        if node.op_type in ("Shape", "Size") or not any(map(_depends_on_data, inputs)):
            return {}
        inferred = {}
        if not node.domain and all(isinstance(one, Tensor) for one in inputs if one is not None):
            with contextlib.suppress(*_NOT_INFERRED):
                inferred = output_types(onnx.defs.get_schema(node.op_type, opset), node, inputs)
        own = {str(size): size for one in inputs if isinstance(one, Tensor) for size in one.shape}
        found = {}
        for name in filter(None, node.output):
            for kind in (inferred.get(name), self._declared.get(name) if is_outermost else None):
                if name not in found and kind is not None and kind.tensor_type.HasField("shape"):
                    with contextlib.suppress(Refusal, OpstreamError):
                        found[name] = self._placeholder(kind.tensor_type, own)
        return found

    def follow(self, inputs: Iterable[Any], outputs: Iterable[Any]) -> None:
        if self._any_behind(inputs):
            self._behind |= {id(one): one for one in outputs if isinstance(one, Tensor | list)}

    def may_cause(self, error: Exception, inputs: Iterable[Any]) -> bool:
        """Whether a node may have failed only because a placeholder's shape is not the true one."""
        if isinstance(error, NeedsNumbers):
            return any(name.startswith(_PREFIX) for name in error.names)
        return not isinstance(error, Refusal) and self._any_behind(inputs)

    def _any_behind(self, values: Iterable[Any]) -> bool:
        return any(id(value) in self._behind for value in values)

    def _placeholder(self, kind: Any, own: Mapping[str, int]) -> Tensor:
        name, sizes = f"{_PREFIX}{len(self._behind)}", {**self._sizes, **own}
        shape = [
            dim.dim_value if dim.dim_value > 0 else sizes.get(dim.dim_param, Dim(f"{name}_{axis}"))
            for axis, dim in enumerate(kind.shape.dim)
        ]
        tensor = recorder().input(name, Spec(shape, dtype_of(kind.elem_type)))
        self._behind[id(tensor)] = tensor
        return tensor


def _depends_on_data(value: Any) -> bool:
    return isinstance(value, Tensor) and not recorder().knows(value) and not recorder().deciding_sizes(value)
