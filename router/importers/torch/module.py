"""From a module and its example arguments to a graph."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ir import Graph, Spec
from ir.tree import Tree, map_leaves
from router.capturing import capture, name_arguments
from router.errors import CaptureError
from router.importers.torch.arrays import to_array, to_tensor
from router.importers.torch.lowering import Weight, lower
from router.importers.torch.places import origin_of
from router.importers.torch.table import Refusal, constant, dtype_of
from router.importers.torch.tidying import tidied
from router.importers.torch.tracing import trace
from router.tensor import Tensor

_PREFIX = "module."


def import_module(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise CaptureError(f"from_torch takes a torch.nn.Module that is not scripted, not a {type(module).__name__}")
    module = getattr(module, "_orig_mod", module)  # From inside torch.compile's wrapper.
    specs, examples = {}, []
    arguments = {}
    for place, name, value in name_arguments(module.forward, args, kwargs):
        arguments[place] = map_leaves(lambda leaf: to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, value)
        leaves: list[Any] = []
        Tree.of(arguments[place], leaves)
        if any(map(_is_cache, leaves)):
            raise CaptureError(f"the argument {name!r} is a cache, which a graph cannot change; leave it out")
        if tensors := [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]:
            examples += tensors
            specs[name] = _specs(name, arguments[place])
        else:
            arguments[place] = value

    flat = _Flat(module, arguments)
    program = trace(flat, examples, type(module).__name__)

    def forward(**inputs: Any) -> Any:
        handles: list[Tensor] = []
        Tree.of(inputs, handles)
        changes = [
            f"forward changes {str(spec.target).removeprefix(_PREFIX)!r}, but a graph's weights are constants"
            for spec in program.graph_signature.output_specs
            if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION, OutputKind.TOKEN)
        ]
        outputs = lower(program, _placeholders(program, module, handles), _copy, origin_of, changes[:3])
        kinds = [spec.kind for spec in program.graph_signature.output_specs]
        return flat.nesting().build(
            out for out, kind in zip(outputs, kinds, strict=True) if kind is OutputKind.USER_OUTPUT
        )

    return tidied(capture(forward, **specs))


class _Flat(torch.nn.Module):
    """Takes and gives bare tensors, so that export need not know the module's types of argument and result."""

    def __init__(self, module: torch.nn.Module, arguments: dict[int | str, Any]) -> None:
        super().__init__()
        self.module = module
        result: list[Tree] = []  # Outside the module, whose attributes export puts back as they were.

        def call(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            rest = iter(tensors)
            given = map_leaves(lambda leaf: next(rest) if isinstance(leaf, torch.Tensor) else leaf, arguments)
            args = [given[place] for place in sorted(place for place in given if isinstance(place, int))]
            kwargs = {place: value for place, value in given.items() if isinstance(place, str)}
            leaves: list[torch.Tensor] = []
            result.append(Tree.of(_plain(module(*args, **kwargs)), leaves))
            return tuple(leaves)

        self.call, self.nesting = call, result.pop

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.call(*tensors)


def _is_cache(value: object) -> bool:
    return any(kind.__name__.endswith("Cache") for kind in type(value).__mro__)


def _plain(value: Any) -> Any:
    """A result as tensors in tuples, lists and dicts, without its caches."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    if _is_cache(value):
        return None
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if not _is_cache(item)}
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, int | float):
        return torch.tensor(value)
    raise CaptureError(
        f"forward returns a {type(value).__name__}, but a graph gives tensors in tuples, lists and dicts"
    )


def spec_of(name: str, example: torch.Tensor) -> Spec:
    try:
        return Spec(tuple(example.shape), dtype_of(example.dtype))
    except Refusal as error:
        raise CaptureError(f"the example for {name!r} cannot be an input: {error}") from None


def _specs(name: str, value: Any) -> Any:
    """The argument with a spec for each tensor. What is not a tensor is left out of a dict, and None elsewhere."""
    if isinstance(value, torch.Tensor):
        return spec_of(name, value)
    if isinstance(value, Mapping):
        return {key: spec for key, item in value.items() if (spec := _specs(name, item)) is not None}
    if isinstance(value, list | tuple):
        items = [_specs(name, item) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return None


def _placeholders(program: ExportedProgram, module: torch.nn.Module, inputs: list[Tensor]) -> list[Any]:
    """Parameters and float buffers keep their names. Other buffers hold positions and masks, and may be folded."""
    weights = {
        id(tensor): Weight(name, tensor) for name, tensor in module.named_buffers() if tensor.is_floating_point()
    }
    weights |= {id(tensor): Weight(name, tensor) for name, tensor in module.named_parameters()}
    state = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    rest = iter(inputs)
    values: list[Any] = []
    for spec in program.graph_signature.input_specs:
        if spec.kind is InputKind.USER_INPUT:
            values.append(next(rest))
        else:
            tensor = state.get(str(spec.target).removeprefix(_PREFIX), program.constants.get(str(spec.target)))
            values.append(weights.get(id(tensor), tensor))
    return values


def _copy(weight: Weight) -> Tensor:
    return constant(to_array(weight.tensor), weight.name)
