"""Turns a program that the user has exported into a module and its arguments, which are then imported like any."""

import copy
import functools
import inspect
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.traceback import preserve_node_meta

from ir import Spec
from ir.dim import Dim
from ir.tree import unique_name
from router.errors import CaptureError
from router.importers.rules import Refusal
from router.importers.torch.origins import pin_origin
from router.importers.torch.symbols import Symbols, expression_of, size_of
from router.importers.torch.table import dtype_of


class Exported:
    """A program as a module.

    Attributes:
        examples: The shape that each of its tensor inputs was exported with.
    """

    def __init__(self, program: ExportedProgram) -> None:
        pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
        self._values = {node.name: node.meta["val"] for node, spec in pairs if spec.kind is InputKind.USER_INPUT}
        self._program = program = copy.copy(program)
        self._symbols = _named_sizes(program, self._values)
        tensors: list[Any] = [one for one in self._values.values() if isinstance(one, torch.Tensor)]
        self.examples = [tuple(size if type(size) is int else size.node.hint for size in one.shape) for one in tensors]
        program.example_inputs = self._nested(self._values.values())  # Without them, the module has no guards.
        self.module = _with_origins(program.module())

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Specs for the program's inputs and the values of its other arguments, but for those that are given."""
        own_args, own_kwargs = self._nested(self._argument(name, value) for name, value in self._values.items())
        signature = inspect.signature(self.module.forward)
        try:
            given = signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise CaptureError(f"the examples do not fit the program's inputs {signature}: {error}") from None
        positional = tuple(given.get(name, value) for name, value in zip(signature.parameters, own_args, strict=False))
        return positional, {name: given.get(name, value) for name, value in own_kwargs.items()}

    def _nested(self, leaves: Any) -> Any:
        return self._program.call_spec.in_spec.unflatten(list(leaves))

    def _argument(self, name: str, value: Any) -> Any:
        try:
            if isinstance(value, torch.SymInt):
                raise Refusal("it is a number that varies; pass a tensor")
            if not isinstance(value, torch.Tensor):
                return value
            return Spec([size_of(size, self._symbols) for size in value.shape], dtype_of(value.dtype))
        except Refusal as error:
            raise CaptureError(f"the program's argument {name!r} cannot be an input: {error}") from None


def _named_sizes(program: ExportedProgram, inputs: dict[str, Any]) -> Symbols:
    """Export has taken each size for at least 2 whatever its range says, and left no sign of a branch on that."""
    found: dict[Any, Dim] = {}
    tensors: dict[str, Any] = {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}
    for name, axis, size in ((name, *pair) for name, value in tensors.items() for pair in enumerate(value.shape)):
        for symbol in () if type(size) is int else expression_of(size).free_symbols - found.keys():
            limits = program.range_constraints[symbol]
            low, high = int(limits.lower), int(limits.upper) if limits.upper.is_Integer else None
            while expression_of(size).subs(symbol, low) < 2:
                low += 1
            chosen = _users_name(symbol, size.node.shape_env) or f"{name}_{axis}"
            taken = {dim.name for dim in found.values()}
            found[symbol] = Dim(unique_name(chosen, taken).replace(".", "_"), low, high)
    return dict(found)


def _users_name(symbol: Any, environment: Any) -> str | None:
    """The name of the ``torch.export.Dim``. PyTorch keeps it only for its messages, and does not save it."""
    names = getattr(environment, "source_name_to_debug_name", {})
    for source in getattr(environment, "var_to_sources", {}).get(symbol, ()):
        text = source.name() if callable(source.name) else source.name
        if (name := names.get(text, getattr(source, "source_name", ""))).isidentifier():
            return str(name)
    return None


def _with_origins(module: torch.fx.GraphModule) -> torch.nn.Module:
    """Lets its ops keep their lines and modules when it is traced again."""
    for inner in module.modules():
        for node in inner.graph.nodes if isinstance(inner, torch.fx.GraphModule) else ():
            pin_origin(node, "module")
    signature = inspect.signature(module.forward)

    @functools.wraps(module.forward)
    def forward(*args: Any, **kwargs: Any) -> Any:
        with preserve_node_meta():
            return torch.fx.Interpreter(module).run(*signature.bind(*args, **kwargs).args)

    module.forward = forward
    return module
