"""One of the two streams, indexed for the questions that pairing and blame ask of it."""

import collections
from collections.abc import Container, Iterator, Mapping
from typing import Any

import attrs
import numpy as np

import ir
from ir import DType, Graph, OpIr, TensorIr
from ir.dtype import Array
from ir.op import schema_of, variant_of
from ir.ops.shape import Reshaping
from ir.schema import Role
from ir.tensor import Scalar
from router.client import Client
from router.tools.recorded import reads_of
from router.tools.selection import origin_of
from router.tools.stepping import run_op
from router.tools.streams.distance import epsilon_of

_KEEPS_ORDER = (Reshaping, ir.CastOpIr)
_VIEWS = (*_KEEPS_ORDER, ir.PermuteOpIr, ir.TransposeOpIr, ir.ExpandOpIr)
_FINGERPRINT_SIZE = 32


def is_view(op: OpIr) -> bool:
    """Whether the op changes only a tensor's layout or precision. Two spellings of a model differ freely in these."""
    if isinstance(op, ir.CastOpIr):
        return (op.x.dtype.is_float, op.x.dtype.is_integer) == (op.out.dtype.is_float, op.out.dtype.is_integer)
    return isinstance(op, _VIEWS) and len(op.inputs) == 1


def name_of(op: OpIr) -> str:
    """A sort whose ties PyTorch broke its own way is a stand-in in one stream, and may be our own op in the other."""
    return "topk" if op.name in ("sort", "aten.sort", "aten.argsort", "aten.topk") else op.name


def module_of(op: OpIr) -> str:
    scope = origin_of(op).scope
    return scope.rpartition("/")[0] if variant_of(op) else scope


def settings_of(op: OpIr) -> dict[str, Any]:
    """The op's options and scalar operands, but for its dtype."""
    schema = schema_of(type(op))
    return {
        field.name: value.value if isinstance(value, Scalar) else value
        for field, value in zip(schema.fields, schema.values(op), strict=True)
        if isinstance(value, Scalar) or (field.role is Role.OPTION and not isinstance(value, DType))
    }


@attrs.frozen
class View:
    """A tensor as the views, in order, that make it of ``base``."""

    base: TensorIr
    ops: tuple[OpIr, ...]

    @property
    def reordering(self) -> list[object]:
        """Two views with equal lists read the elements of their bases in the same order."""
        return [(op.inputs[0].shape, settings_of(op)) for op in self.ops if not isinstance(op, _KEEPS_ORDER)]

    @property
    def epsilon(self) -> float:
        return max(epsilon_of(tensor.dtype) for tensor in (self.base, *(op.outputs[0] for op in self.ops)))


class Stream:
    """Its *data* are its constants and inputs.

    Attributes:
        computing: The positions of the ops that are not views.
        producers: The position of the op that makes each handle.
        names: The name of each handle that is data.
        readers: For each handle, the positions of the computing ops that read it or a view of it.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.ops = graph, graph.ops
        self.computing = [index for index, op in enumerate(self.ops) if not is_view(op)]
        self.producers = {out.id: index for index, op in enumerate(self.ops) for out in op.outputs}
        self.constants = {constant.ir.id: constant for constant in graph.constants.values()}
        self.names = {constant.ir.id: name for name, constant in graph.constants.items()}
        self.names |= {tensor.id: name for name, tensor in graph.inputs.items()}
        self.readers: dict[int, list[int]] = collections.defaultdict(list)
        for index in self.computing:
            for tensor in reads_of(self.ops[index]):
                self.readers[self.view(tensor).base.id].append(index)
        origins = list(map(origin_of, self.ops))
        self.has_lines = any(origin.file for origin in origins)
        self.is_recording = any(origin.step for origin in origins)

    def view(self, tensor: TensorIr) -> View:
        ops = []
        while (op := self.producer(tensor)) and is_view(op):
            ops.append(op)
            tensor = op.inputs[0]
        return View(tensor, tuple(reversed(ops)))

    def producer(self, tensor: TensorIr) -> OpIr | None:
        return self.ops[self.producers[tensor.id]] if tensor.id in self.producers else None

    def data_name(self, tensor: TensorIr) -> str | None:
        """The name of the data that ``tensor`` is a view of, if it is one."""
        return self.names.get(self.view(tensor).base.id)

    def data(self, tensor: TensorIr, inputs: Mapping[str, Array], client: Client) -> Array:
        """The value of a view of data."""
        view = self.view(tensor)
        constant = self.constants.get(view.base.id)
        array = constant.numpy() if constant else inputs[self.names[view.base.id]]
        for op in view.ops:
            (array,) = run_op(client, op, [array])
        return array

    def fingerprint(self, op: OpIr) -> bytes | None:
        """Some signs of the op's matrix or kernel, which survive a cast, a transpose and a folded norm."""
        if op.name not in ("linear", "matmul", "embedding") and not op.name.startswith("conv"):
            return None
        for tensor in op.inputs:
            weight = self.constants.get(self.view(tensor).base.id)
            if (
                weight
                and weight.dtype.is_float
                and weight.ir.ndim > 1
                and weight.ir.size
                and self._is_weight(weight.ir)
            ):
                array = weight.numpy()
                sample = array.diagonal() if array.ndim == 2 else array[0].reshape(-1)
                signs = np.signbit(sample[:_FINGERPRINT_SIZE].astype(np.float32))
                return bytes(signs ^ signs[0])
        return None

    def _is_weight(self, tensor: TensorIr) -> bool:
        return not self.is_recording or "@" not in self.names[tensor.id]

    def ancestry(self, tensor: TensorIr, known: Container[int]) -> tuple[list[int], list[int]]:
        """The positions of the ops that make ``tensor`` of data and ``known`` handles, and those that they read."""
        sources: dict[int, None] = {}
        positions, pending = set(), [tensor.id]
        while pending:
            if (handle := pending.pop()) in known or handle in self.names:
                sources[handle] = None
            elif (position := self.producers[handle]) not in positions:
                positions.add(position)
                pending += [source.id for source in reads_of(self.ops[position])]
        return sorted(positions), list(sources)

    def results(self) -> Iterator[TensorIr]:
        return (out for op in self.ops for out in op.outputs)
