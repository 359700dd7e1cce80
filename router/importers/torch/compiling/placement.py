"""Decides which nodes of a graph the runner computes, and which PyTorch does, and records the runner's as our ops.

A node can have a value on each side. The runner gets one that only PyTorch has as an input, and PyTorch reads one that
only the runner has. Both compute a view, a number or a cache that grows, where that costs less than to send it.
"""

import collections
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import attrs
import torch
from torch.fx import GraphModule, Node

from ir import DType, InvalidOpError, Origin, Spec
from ir.dim import Dim, same
from router import ops
from router.capturing import Capture
from router.errors import CaptureError
from router.importers.rules import Refusal
from router.importers.torch.compiling.layouts import can_cross
from router.importers.torch.compiling.nodes import (
    is_check,
    is_number,
    is_random,
    is_tensor,
    is_view,
    is_write,
    value_of,
    views_to,
)
from router.importers.torch.compiling.sizes import NamedSizes
from router.importers.torch.lowering import Lowering
from router.importers.torch.symbols import size_of
from router.importers.torch.table import Complex, dtype_of, has_rule
from router.origins import attributed_to
from router.tensor import Tensor

aten = torch.ops.aten

_STRIDING = (aten.as_strided.default, aten.as_strided_scatter.default)
_KEEPING_STORAGE = (aten.slice_scatter, aten.select_scatter, aten.diagonal_scatter, aten.as_strided_scatter, aten.copy)
_REARRANGING = {aten.view.default, aten._unsafe_view.default, aten.permute.default, aten.unsqueeze.default}
_REARRANGING |= {aten.squeeze.dim, aten.squeeze.dims, aten.alias.default, aten.detach.default, aten.t.default}


@attrs.frozen(eq=False)
class _InPytorch:
    """Stands for a value that becomes an input when an op reads it."""

    node: Node


class Placement(Lowering):
    """Lowers a graph inside ``capture``.

    Attributes:
        in_pytorch: The nodes that only PyTorch computes.
        uploads: The node for each of the capture's inputs, by name.
        size_inputs: The other inputs, which are empty, and carry a named size: each one's name, size and source.
    """

    def __init__(self, module: GraphModule, capture: Capture, name_of: Callable[[Node], str]) -> None:
        self.sizes = NamedSizes()
        super().__init__({}, self.sizes.symbols)
        self._module, self._capture, self._name_of = module, capture, name_of
        self._inputs: dict[Node, Tensor] = {}
        self.in_pytorch: set[Node] = set()
        self.uploads: dict[str, Node] = {}
        self.size_inputs: list[tuple[str, Dim, Any]] = []

    def run(self, node: Node, origin: Origin) -> None:
        if node.op == "get_attr":
            self._values[node] = operator.attrgetter(str(node.target))(self._module)
            self.in_pytorch.add(node)
        elif self._belongs_in_pytorch(node):
            self._leave(node)
        elif node.users or node.target is not operator.getitem:
            self._name_sizes(node)
            try:
                with attributed_to(origin):
                    self._values[node] = self._number(node) if is_number(node) else self._whole_result(node)
            except (Refusal, InvalidOpError, CaptureError) as error:
                if node.target not in _STRIDING:
                    self.refuse(node, str(error).partition("; ")[0], origin)  # The rest is advice for an import.
                self._leave(node)

    def _belongs_in_pytorch(self, node: Any) -> bool:
        """Whether it runs there by design: an input, a write to one, a random draw, a check, a view by addresses."""
        if node.op == "placeholder" or is_write(node) or node.target is torch.empty_strided:
            return True
        if node.target is operator.getitem:
            return node.args[0] in self.in_pytorch
        if node.target in _STRIDING:  # An input's offset and the memory around it are not known before the call.
            return _storages_to(node)[0] in self.in_pytorch
        if is_number(node):
            return node.target is aten._local_scalar_dense.default
        is_copied = is_view(node) and value_of(node) is None  # Made by a rewrite.
        return is_check(node) or is_copied or (is_random(node) and not has_rule(node.target))

    def _leave(self, node: Node) -> None:
        self.in_pytorch.add(node)
        self.sizes.read_from(node)
        self._name_sizes(node)
        self._values[node] = self._number(node) if is_number(node) else _InPytorch(node)

    def _name_sizes(self, node: Node) -> None:
        self.sizes.name(value_of(node))
        for dim, source in self.sizes.sources[len(self.size_inputs) :]:
            self.size_inputs.append((str(self._capture.input(dim.name, Spec((dim, 0), DType.U8)).name), dim, source))

    def _number(self, node: Any) -> Any:
        if isinstance(node.target, torch._ops.OperatorBase) and node not in self.in_pytorch and not _is_size(node):
            raise Refusal("unknown op")
        if not isinstance(value := value_of(node), torch.SymInt):
            return value if isinstance(value, int | float) else _InPytorch(node)
        try:
            return size_of(value, self._symbols)
        except Refusal:
            return _InPytorch(node)

    def _whole_result(self, node: Any) -> Any:
        if node.target is not operator.getitem and getattr(node.target, "namespace", "") != "aten":
            raise Refusal("unknown op")  # It may have effects, so it is not folded even if its arguments are known.
        result = self._result(node)
        for part in result if isinstance(result, list | tuple) else [result]:
            if isinstance(part, torch.Tensor):
                _check_crosses(part)
        for user in node.users if isinstance(result, list | tuple) else ():
            if user.users and (user.args[1] >= len(result) or result[user.args[1]] is None):
                raise Refusal(f"its result {user.args[1]} is not imported")
        return result

    def _tensor(self, value: Any) -> Any:
        if not isinstance(value, _InPytorch):
            return super()._tensor(value)
        traced = value_of(node := value.node)
        if node not in self._inputs:
            self._inputs[node] = tensor = self._capture.input(self._name_of(node), self._spec_of(traced))
            self.uploads[str(tensor.name)] = node
        x = self._inputs[node]
        return Complex(x[..., 0], x[..., 1]) if is_tensor(node) and traced.is_complex() else x

    def _spec_of(self, traced: Any) -> Spec:
        if isinstance(traced, torch.SymFloat):
            return Spec((), DType.F64)
        if not isinstance(traced, torch.Tensor):
            raise Refusal("it takes a Python value that is known only during the call")
        _check_crosses(traced)
        return Spec((*self._expected(traced).shape, *(2,) * traced.is_complex()), dtype_of(traced.dtype.to_real()))

    def known_value(self, node: Node) -> Any:
        """What PyTorch takes for a node that it need not run: an attribute, or a size from the trace. Or else None."""
        return self._values[node] if node.op == "get_attr" else value_of(node) if self.is_traced_size(node) else None

    def is_computed(self, node: Node) -> bool:
        """Whether it is a tensor that the runner computes."""
        return is_tensor(node) and node not in self.in_pytorch

    def can_save(self, node: Node) -> bool:
        """Whether the runner can hold it for the backward pass. An input may be written to before that, or in it."""
        return self.is_computed(node) or (is_tensor(node) and node in self._inputs and node.op != "placeholder")

    def runner_value(self, node: Node) -> Tensor:
        """The node's value as one real tensor."""
        value = self._inputs[node] if node in self._inputs else self._tensor(self._values[node])
        return ops.stack([value.re, value.im], -1) if isinstance(value, Complex) else value

    def repeated(self, results: Collection[Node], grown: Collection[Node]) -> tuple[set[Node], set[Node]]:
        """The runner's nodes that PyTorch computes too, and those that it reads, for it to give ``results``."""
        repeats: set[Node] = set(grown)
        owners = collections.Counter(views_to(result)[0] for result in set(results))
        for result in results:
            owner, *views = views_to(result)
            if owners[owner] > 1 or not all(map(self._only_rearranges, views)):
                repeats.update(views)
        needed = {*results, *self.uploads.values()}
        for node in reversed(self._module.graph.nodes):
            if node not in needed and node not in self.in_pytorch:
                continue
            if node.target in _STRIDING and (node in self.in_pytorch or node in repeats):
                repeats.update(_storages_to(node)[1:])
            elif is_view(node) and (node in self.in_pytorch or views_to(node)[0] in self.in_pytorch | repeats):
                repeats.update(views_to(node)[1:])
            elif is_number(node):
                repeats.add(node)
            if (node in self.in_pytorch or node in repeats) and not self.is_traced_size(node):
                needed.update(node.all_input_nodes)
        return (repeats & needed) - self.in_pytorch, needed - repeats - self.in_pytorch

    def is_traced_size(self, node: Any) -> bool:
        """Whether it is a size of a tensor on the runner, which PyTorch need not read to know."""
        return _is_size(node) and node.args[0] not in self.in_pytorch

    def _only_rearranges(self, view: Any) -> bool:
        if view.target in _REARRANGING:
            return True
        if view.target not in (aten.slice.Tensor, aten.select.int, aten.expand.default) or view in self.in_pytorch:
            return False
        counts = [math.prod(self._expected(value_of(one)).shape) for one in (view, view.args[0])]
        return same(*counts)


def _is_size(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in (
        aten.sym_size,
        aten.sym_stride,
        aten.sym_numel,
        aten.sym_storage_offset,
    )


def _storages_to(node: Any) -> list[Node]:
    """As ``views_to``, but also through the ops whose result is a changed copy of their argument's whole memory."""
    is_derived = is_view(node) or getattr(node.target, "overloadpacket", None) in _KEEPING_STORAGE
    return [*_storages_to(node.args[0]), node] if is_derived else [node]


def _check_crosses(tensor: torch.Tensor) -> None:
    if not can_cross(tensor):
        raise Refusal(f"there is no tensor of {tensor.dtype} and {tensor.layout} on {tensor.device.type}")
