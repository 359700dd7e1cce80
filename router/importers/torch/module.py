"""From a module and its example arguments to a graph."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from ir import DropoutOpIr, Graph
from ir.passes.pipeline import simplified
from ir.tensor import Shape
from ir.tree import Tree
from router.capturing import capture, require
from router.errors import CaptureError
from router.importers.torch.autograd import Cuts
from router.importers.torch.exported import Exported
from router.importers.torch.fingerprint import fingerprint
from router.importers.torch.guards import Guard, Guards
from router.importers.torch.inputs import Inputs, is_cache
from router.importers.torch.lowering import Weight
from router.importers.torch.program import lower
from router.importers.torch.sizes import Region, graph_for_all_sizes
from router.importers.torch.snapshot import Snapshot, registered
from router.importers.torch.state import Assignments, State, refuse_changes
from router.importers.torch.substitutes import OwnOps
from router.importers.torch.tracing import trace
from router.origins import attributed_to
from router.tensor import Tensor

_LOGGER = logging.getLogger("opstream.from_torch")
_PREFIX = "module."


def import_module(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Graph:
    examples: list[Shape] = []
    if isinstance(module, ExportedProgram):
        exported = Exported(module)
        module, examples, (args, kwargs) = exported.module, exported.examples, exported.arguments(args, kwargs)
    if not isinstance(module, torch.nn.Module) or isinstance(module, torch.jit.ScriptModule):
        kind = type(module).__name__
        raise CaptureError(
            f"from_torch takes a torch.nn.Module that is not scripted, or an ExportedProgram, not a {kind}"
        )
    module = getattr(module, "_orig_mod", module)  # From inside torch.compile's wrapper.
    graph = _checked_graph(module, Inputs(module, args, kwargs), examples)
    if module.training and DropoutOpIr in map(type, graph.ops):
        _LOGGER.warning("the model is in training mode, so the graph has dropout; for inference, call eval() first")
    return graph


def _checked_graph(
    module: torch.nn.Module, inputs: Inputs, examples: list[Shape], settled: Collection[str] = ()
) -> Graph:
    """An assignment to anything but the state is harmless if a trace of the second call gives the same graph."""

    def imported(state: Collection[str] | None) -> tuple[Graph, _Trace]:
        return graph_for_all_sizes(
            functools.partial(_Trace, module, inputs, settled, state), inputs.shapes({}), examples
        )

    graph, trace = imported(None)
    if (first := trace.assigned).others:
        again, trace = imported([one.name for one in trace.state.weights.values()])
        if once := set(first.buffers) - set(trace.assigned.buffers):
            return _checked_graph(module, inputs, examples, once.union(settled))
        differs = fingerprint(again) != fingerprint(graph)
        refuse_changes(
            first.others if differs else [name for name in trace.assigned.others if name in registered(module)]
        )
    return graph


class _Trace:
    """A module, traced with the named sizes that ``region`` leaves open, on examples whose sizes are ``hints``."""

    def __init__(
        self,
        module: torch.nn.Module,
        inputs: Inputs,
        settled: Collection[str],
        state: Collection[str] | None,
        region: Region,
        hints: Region,
    ) -> None:
        self._module, self._inputs, self.assigned = module, inputs, Assignments(settled)
        guards, examples = Guards(inputs.shapes(region), hints), inputs.examples(hints)
        flat = _Flat(module, inputs, guards, self.assigned, state)
        self._program = trace(flat, examples, type(module).__name__, guards)
        self.guards = guards.found()
        self.state, self._nesting = State(self._program, module, self.assigned, _PREFIX), flat.nesting()

    def graph(self, region: Region, conditions: Sequence[Guard] = ()) -> Graph:
        program = self._program

        def forward(**inputs: Any) -> Any:
            handles: list[Tensor] = []
            Tree.of(inputs, handles)
            for guard in conditions:
                with attributed_to(guard.origin):
                    require(guard.at(region))
            copy = functools.cache(Weight.constant)
            outputs = lower(program, _placeholders(program, self._module, handles, self.state), copy)
            self.state.keep(outputs, copy)
            kinds = [spec.kind for spec in program.graph_signature.output_specs]
            return self._nesting.build(
                out for out, kind in zip(outputs, kinds, strict=True) if kind is OutputKind.USER_OUTPUT
            )

        return simplified(capture(forward, **self._inputs.specs(region)), "eliminate_common_subexpressions")


class _Flat(torch.nn.Module):
    """Takes and returns flat tensors, so that export need not know the module's argument and result types.

    It notes in ``assigned`` what the call assigns, and returns the new values of those buffers after the results.
    Given the names of the ``state``, it traces the second call, on the state that the first one started from.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        inputs: Inputs,
        guards: Guards,
        assigned: Assignments,
        state: Collection[str] | None = None,
    ) -> None:
        super().__init__()
        self.module = module
        result: list[Tree] = []  # Outside the module, whose attributes export puts back as they were.

        def run(function: Callable[..., Any], tensors: Iterable[torch.Tensor]) -> Any:
            return _plain(inputs.call(function, tensors))

        def on_other_state(*args: Any, **kwargs: Any) -> Any:
            # Not clones, which fold away: an attribute that keeps the first call's state must show in the graph.
            others = {name: one * one for name, one in registered(module).items() if name in (state or ())}
            return torch.func.functional_call(module, others, args, kwargs)

        def call(*tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            start, cuts = Snapshot(module), Cuts(module.buffers())
            for parameter in module.parameters():  # These are export's fake tensors, not the user's.
                parameter.requires_grad_(False)  # Or autograd would refuse some writes in place.
            views = list(map(torch.ops.aten.alias, tensors))  # Export cannot follow squeeze_ on an input itself.
            leaves: list[torch.Tensor] = []
            try:
                with OwnOps(), guards.watching(tensors), cuts:
                    if state is not None:
                        run(on_other_state, (one * one for one in tensors))
                    returned, buffers = assigned.watch(module, lambda: run(module, views))
                    result.append(Tree.of(returned, leaves))
            finally:
                start.restore()
            return *map(cuts.marked, leaves), *buffers

        self.call, self.nesting = call, result.pop

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.call(*tensors)


def _plain(value: Any) -> Any:
    """A result as tensors in tuples, lists and dicts, without its caches."""
    if value is None or isinstance(value, torch.Tensor):
        return value
    if is_cache(value):
        return None
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if not is_cache(item)}
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, int | float):
        return torch.tensor(value)
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return torch.full((), value)  # type: ignore[call-overload]
    raise CaptureError(
        f"forward returns a {type(value).__name__}, but a graph gives tensors in tuples, lists and dicts"
    )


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
