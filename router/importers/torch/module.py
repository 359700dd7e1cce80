"""From a module and its example arguments to a graph."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ir import Graph, InvalidOpError, Spec
from ir.passes.pipeline import simplified
from ir.state import with_explicit_state
from ir.tree import Tree, map_leaves
from router.arrays import as_array
from router.capturing import capture, name_arguments
from router.errors import CaptureError
from router.importers.rules import Refusal
from router.importers.torch.autograd import Cuts
from router.importers.torch.fingerprint import fingerprint
from router.importers.torch.lowering import Weight, lower
from router.importers.torch.origins import origin_of
from router.importers.torch.snapshot import Snapshot, registered
from router.importers.torch.state import Assignments, State, refuse_changes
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

    return _checked_graph(module, arguments, examples, specs)


def _checked_graph(
    module: torch.nn.Module,
    arguments: dict[int | str, Any],
    examples: list[torch.Tensor],
    specs: dict[str, Any],
    settled: Collection[str] = (),
) -> Graph:
    """An assignment to anything but the state is harmless if a trace of the second call gives the same graph."""
    first, second = Assignments(settled), Assignments(settled)
    graph, state = _graph(_Flat(module, arguments, first), first, examples, specs)
    if first.others:
        again, _ = _graph(_Flat(module, arguments, second, state), second, examples, specs)
        if once := set(first.buffers) - set(second.buffers):
            return _checked_graph(module, arguments, examples, specs, once.union(settled))
        differs = fingerprint(with_explicit_state(again)) != fingerprint(with_explicit_state(graph))
        refuse_changes(first.others if differs else [name for name in second.others if name in registered(module)])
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


def _graph(
    flat: "_Flat", assigned: Assignments, examples: list[torch.Tensor], specs: dict[str, Any]
) -> tuple[Graph, list[str]]:
    """The graph, and the buffers that are its state."""
    module = flat.module
    program = trace(flat, examples, type(module).__name__, gradients=True)
    check_writes(examples, changed_inputs(program))
    state = State(program, module, assigned, _PREFIX)

    def forward(**inputs: Any) -> Any:
        handles: list[Tensor] = []
        Tree.of(inputs, handles)
        copy = functools.cache(_copy)
        outputs = lower(program, _placeholders(program, module, handles, state), copy, origin_of)
        state.keep(outputs, copy)
        kinds = [spec.kind for spec in program.graph_signature.output_specs]
        return flat.nesting().build(
            out for out, kind in zip(outputs, kinds, strict=True) if kind is OutputKind.USER_OUTPUT
        )

    return simplified(capture(forward, **specs), "eliminate_common_subexpressions"), [
        one.name for one in state.weights.values()
    ]


class _Flat(torch.nn.Module):
    """Takes and returns flat tensors, so that export need not know the module's argument and result types.

    It notes in ``assigned`` what the call assigns, and returns the new values of those buffers after the results.
    Given the names of the ``state``, it traces the second call, on the state that the first one started from.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        arguments: dict[int | str, Any],
        assigned: Assignments,
        state: Collection[str] | None = None,
    ) -> None:
        super().__init__()
        self.module = module
        result: list[Tree] = []  # Outside the module, whose attributes export puts back as they were.

        def run(function: Callable[..., Any], tensors: Iterable[torch.Tensor]) -> Any:
            rest = iter(tensors)
            given = map_leaves(lambda leaf: next(rest) if isinstance(leaf, torch.Tensor) else leaf, arguments)
            args = [given[place] for place in sorted(place for place in given if isinstance(place, int))]
            kwargs = {place: value for place, value in given.items() if isinstance(place, str)}
            return _plain(function(*args, **kwargs))

        def on_cloned_state(*args: Any, **kwargs: Any) -> Any:
            clones = {name: tensor.clone() for name, tensor in registered(module).items() if name in (state or ())}
            return torch.func.functional_call(module, clones, args, kwargs)

        def call(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            start, cuts = Snapshot(module), Cuts(module.buffers())
            for parameter in module.parameters():  # These are export's fake tensors, not the user's.
                parameter.requires_grad_(False)  # Or autograd would refuse some writes in place.
            views = list(map(torch.ops.aten.alias, tensors))  # Export cannot follow squeeze_ on an input itself.
            leaves: list[torch.Tensor] = []
            try:
                with cuts:
                    if state is not None:
                        run(on_cloned_state, (one * one for one in tensors))
                    returned, buffers = assigned.watch(module, lambda: run(module, views))
                    result.append(Tree.of(returned, leaves))
            finally:
                start.restore()
            return *map(cuts.marked, leaves), *buffers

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


def _placeholders(program: ExportedProgram, module: torch.nn.Module, inputs: list[Tensor], state: State) -> list[Any]:
    """Parameters, state and float buffers keep their names. Other buffers hold positions and masks, and may fold."""
    weights = {
        id(tensor): Weight(name, tensor) for name, tensor in module.named_buffers() if tensor.is_floating_point()
    }
    weights |= {id(tensor): Weight(name, tensor) for name, tensor in module.named_parameters()} | state.weights
    named = dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))
    rest = iter(inputs)
    values: list[Any] = []
    for spec in program.graph_signature.input_specs:
        if spec.kind is InputKind.USER_INPUT:
            values.append(next(rest))
        else:
            tensor = named.get(str(spec.target).removeprefix(_PREFIX), program.constants.get(str(spec.target)))
            values.append(weights.get(id(tensor), tensor))
    return values


def _copy(weight: Weight) -> Tensor:
    return constant(to_numpy(weight.tensor), weight.name)
