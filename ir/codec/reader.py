"""Builds a graph from records."""

from collections.abc import Callable
from typing import Any

from ir.codec.op_types import Record, defined, tensor_from
from ir.codec.records import RecordReader
from ir.dim import RELATIONS, Condition, Dim
from ir.dtype import Array
from ir.errors import CaptureError, FormatError, InvalidOpError
from ir.graph_data import Constant, Source, StoredValue
from ir.op import OpIr
from ir.readings import check_known, defined_dims, readings
from ir.tensor import TensorIr
from ir.tree import KINDS, MAX_DEPTH, Tree, unique_name
from ir.verify import verify_state


class GraphReader:
    """Consumes a graph's records one by one. After any of them, its fields make a valid graph.

    Args:
        fetch: Returns the value of the tensor whose frame comes next.
    """

    def __init__(self, records: RecordReader, fetch: Callable[[TensorIr], Array | Source]) -> None:
        self._records, self._fetch = records, fetch
        self._tensors: dict[int, TensorIr] = {}
        self._inputs: dict[str, TensorIr] = {}
        self._outputs: dict[str, TensorIr] = {}
        self._constants: dict[str, Constant] = {}
        self._expected: dict[str, Constant] = {}
        self._defaults: dict[str, Constant] = {}
        self._stored: dict[int, StoredValue] = {}
        self._state: dict[str, TensorIr] = {}
        self._conditions: list[Condition] = []
        self._trees: dict[str, Any] = {}  # "parameters" and "result", as the stream has them.
        self.ops: list[OpIr] = []

    def take(self, record: Record) -> None:
        match record:
            case (int(), *_):
                op = self._records.op(record, self._tensors)
                for tensor in op.outputs:
                    self._define(tensor)
                self.ops.append(op)
            case ("input", str(name), tensor) if name not in self._inputs and not self._trees:
                self._inputs[name] = self._define(tensor_from(tensor))
            case ("default", str(name)) if name in self._inputs:
                self._defaults[name] = Constant(self._inputs[name], self._fetch(self._inputs[name]))
            case ("constant", str(name), tensor) if name not in self._constants:
                tensor = self._define(tensor_from(tensor))
                self._constants[name] = Constant(tensor, self._fetch(tensor))
            case ("value", int(handle), str(label)) if self._records.frames.version > 1 and handle not in self._stored:
                tensor = defined(self._tensors, handle)
                self._stored[handle] = StoredValue(tensor, self._fetch(tensor), label)
            case ("state", str(name), handle) if self._records.frames.version > 1 and name not in self._state:
                verify_state(name, self._constants.get(name), tensor := defined(self._tensors, handle))
                self._state[name] = tensor
            case ("output", str(name), handle, bool(has_value)) if name not in self._outputs:
                tensor = defined(self._tensors, handle)
                if has_value:
                    self._expected[name] = Constant(tensor, self._fetch(tensor))
                self._outputs[name] = tensor
                self._trees.pop("result", None)
            case ("condition", (Dim() as a, str(sign), int() | Dim() as b), str(subject), origin) if sign in RELATIONS:
                self._conditions.append(Condition(a, sign, b, subject, self._records.origins[origin]))
            case ("parameters" | "result" as part, nesting):
                tree = _tree_from(nesting, len(self._inputs if part == "parameters" else self._outputs))
                if part == "parameters" and tree.kind != "dict":
                    raise FormatError("the graph's parameters are not a dict")
                self._trees[part] = tree
            case _:
                raise FormatError(f"the record {record!r:.120} is unknown or out of place")

    def fields(self) -> dict[str, Any]:
        """The arguments for ``Graph``, from the records so far."""
        try:
            dims = {reading.dim.name: reading.dim for reading in readings(self._inputs)}
            self._check_order(dims)
            check_known(dims, self._records.sizes.seen.values())
        except (CaptureError, InvalidOpError) as error:
            raise FormatError(f"its named sizes break a rule: {error}") from None
        named = {"inputs": self._inputs, "outputs": self._outputs, "constants": self._constants}
        values = {"expected": self._expected, "defaults": self._defaults, "stored": self._stored}
        return {
            "ops": self.ops,
            "conditions": tuple(self._conditions),
            "state": self._state,
            **named,
            **values,
            **self._trees,
        }

    def _check_order(self, dims: dict[str, Dim]) -> None:
        """Adds the sizes that depend on data to ``dims``. Raises if an op uses one before it has a value."""
        if defined_dims(self.ops, dims):
            for op in self.ops:
                dims |= defined_dims([op], dims)
                check_known(dims, [op])

    def recover_outputs(self) -> None:
        """Makes outputs of the results that nothing uses, since the lost part of a stream may have used them."""
        if "result" not in self._trees:
            self._state.clear()  # With only a part of it, every call but the first would be wrong.
            used = {tensor.id for op in self.ops for tensor in op.inputs}
            used.update(tensor.id for tensor in self._outputs.values())
            for number, tensor in enumerate((tensor for op in self.ops for tensor in op.outputs), 1):
                if tensor.id not in used:
                    self._outputs[unique_name(f"recovered.{number}", self._outputs)] = tensor

    def _define(self, tensor: TensorIr) -> TensorIr:
        if tensor.id < 0 or tensor.id in self._tensors:
            raise FormatError(f"handle {tensor.id} is defined, but is not free")
        self._tensors[tensor.id] = tensor
        return tensor


def _tree_from(record: Any, leaves: int) -> Tree:
    tree = _subtree(record, 0)
    if tree.leaf_count != leaves:
        raise FormatError(f"a nesting has {tree.leaf_count} places for {leaves} tensors")
    return tree


def _subtree(record: Any, depth: int) -> Tree:
    kind, keys, children = record
    if (
        depth > MAX_DEPTH + 1
        or kind not in KINDS
        or (kind in ("leaf", "none") and children)
        or not len(keys) == len(set(keys)) == len(children)
        or not all(isinstance(key, str | int) for key in keys)
        or (kind in ("tuple", "list") and keys != tuple(range(len(keys))))
    ):
        raise FormatError("a nesting of inputs or outputs is malformed")
    return Tree(kind, tuple(keys), tuple(_subtree(child, depth + 1) for child in children))
