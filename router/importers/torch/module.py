"""From a module and its example arguments to a graph."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ir import Graph, InvalidOpError, Spec, UnsupportedOpError
from ir.passes.pipeline import simplified
from ir.tree import Tree, map_leaves
from router.arrays import as_array
from router.capturing import capture, name_arguments
from router.errors import CaptureError
from router.importers.rules import Refusal
from router.importers.torch.autograd import Cuts
from router.importers.torch.fingerprint import fingerprint
from router.importers.torch.lowering import Weight, lower
from router.importers.torch.origins import origin_of
from router.importers.torch.state import Snapshot
from router.importers.torch.table import constant, dtype_of
from router.importers.torch.tracing import changed_inputs, check_writes, trace
from router.tensor import Tensor
from runners.torch.arrays import from_numpy, to_numpy

_PREFIX = "module."


def import_module(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise CaptureError(f"from_torch takes a torch.nn.Module that is not scripted, not a {type(module).__name__}")
    module = getattr(module, "_orig_mod", module)  # From inside torch.compile's wrapper.
    specs, examples = {}, []
    arguments = {}
    for place, name, value in name_arguments(module.forward, args, kwargs):
        arguments[place] = map_leaves(functools.partial(_as_example, name), value)
        leaves: list[Any] = []
        Tree.of(arguments[place], leaves)
        if any(map(_is_cache, leaves)):
            raise CaptureError(f"the argument {name!r} is a cache, which a graph cannot change; leave it out")
        if tensors := [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]:
            examples += tensors
            specs[name] = _specs(name, arguments[place])
        else:
            arguments[place] = value

    first = _Flat(module, arguments, calls=1)
    graph = _graph(first, examples, specs)
    if first.assigned():  # Trace a second call: an assignment is harmless if it does not change the next one.
        second = _Flat(module, arguments, calls=2)
        registered = {name for name, _ in (*module.named_buffers(), *module.named_parameters())}
        differs = fingerprint(_graph(second, examples, specs)) != fingerprint(graph)
        if state := first.assigned() if differs else [name for name in second.assigned() if name in registered]:
            raise UnsupportedOpError("\n  ".join(["this model cannot be imported:", *_kept_state(state)]))
    return graph


def _as_example(name: str, leaf: Any) -> Any:
    """An array as a tensor, with the array's strides if a tensor can have them."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    try:
        tensor = from_numpy(as_array(leaf).copy())
    except InvalidOpError as error:
        raise CaptureError(f"the example for {name!r} cannot be an input: {error}") from None
    if any(stride < 0 or stride % leaf.itemsize for stride in leaf.strides):
        return tensor
    return tensor.new_empty_strided(leaf.shape, [stride // leaf.itemsize for stride in leaf.strides])


def _kept_state(names: list[str]) -> list[str]:
    return [f"forward changes {name!r}, but a graph keeps no state; use torch.compile" for name in names[:3]]


def _graph(flat: "_Flat", examples: list[torch.Tensor], specs: dict[str, Any]) -> Graph:
    module = flat.module
    program = trace(flat, examples, type(module).__name__, gradients=True)
    check_writes(examples, changed_inputs(program))

    def forward(**inputs: Any) -> Any:
        handles: list[Tensor] = []
        Tree.of(inputs, handles)
        changes = [
            str(spec.target).removeprefix(_PREFIX)
            for spec in program.graph_signature.output_specs
            if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION, OutputKind.TOKEN)
        ]
        outputs = lower(program, _placeholders(program, module, handles), _copy, origin_of, _kept_state(changes))
        kinds = [spec.kind for spec in program.graph_signature.output_specs]
        return flat.nesting().build(
            out for out, kind in zip(outputs, kinds, strict=True) if kind is OutputKind.USER_OUTPUT
        )

    return simplified(capture(forward, **specs), "eliminate_common_subexpressions")


class _Flat(torch.nn.Module):
    """Takes and returns flat tensors, so that export need not know the module's argument and result types.

    It calls the module ``calls`` times, the last on the real inputs. ``assigned`` names what that call assigned.
    """

    def __init__(self, module: torch.nn.Module, arguments: dict[int | str, Any], calls: int) -> None:
        super().__init__()
        self.module = module
        result: list[Tree] = []  # Outside the module, whose attributes export puts back as they were.
        assigned: list[str] = []

        def run(tensors: Iterable[torch.Tensor]) -> Any:
            rest = iter(tensors)
            given = map_leaves(lambda leaf: next(rest) if isinstance(leaf, torch.Tensor) else leaf, arguments)
            args = [given[place] for place in sorted(place for place in given if isinstance(place, int))]
            kwargs = {place: value for place, value in given.items() if isinstance(place, str)}
            before = Snapshot(module)
            returned = _plain(module(*args, **kwargs))
            assigned[:] = before.changes()
            return returned

        def call(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            start, cuts = Snapshot(module), Cuts()
            for parameter in module.parameters():  # These are export's fake tensors, not the user's.
                parameter.requires_grad_(False)  # Or autograd would refuse some writes in place.
            views = list(map(torch.ops.aten.alias, tensors))  # Export cannot follow squeeze_ on an input itself.
            leaves: list[torch.Tensor] = []
            try:
                with cuts:
                    for _ in range(calls - 1):
                        run(one * one for one in tensors)
                    result.append(Tree.of(run(views), leaves))
            finally:
                start.restore()
            return tuple(map(cuts.marked, leaves))

        self.call, self.nesting, self.assigned = call, result.pop, assigned.copy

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
        if example.layout is not torch.strided or example.is_nested:
            raise Refusal("it is sparse or nested; pass a dense tensor")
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
    return constant(to_numpy(weight.tensor), weight.name)
