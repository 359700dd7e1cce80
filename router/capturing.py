"""Traces a function on tensors without values, and collects its ops in a graph."""

import collections
import contextlib
import inspect
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import attrs
import numpy as np

from ir import AsSizeOpIr, Constant, Dim, DType, Graph, InvalidOpError, OpIr, ReshapeOpIr, Spec, TensorIr
from ir.binding import bound, sizes_from
from ir.dim import Condition, dims_in, recording, same
from ir.dtype import Array
from ir.errors import check_type
from ir.graph_data import Source, all_dims
from ir.op import stamp
from ir.passes.renumber import renumbered
from ir.readings import check_known, readings
from ir.tensor import Shape
from ir.tree import Tree, unique_name
from ir.weights import shared
from router.arrays import described, frozen_copy
from router.errors import CaptureError
from router.numbers import NUMBER_DTYPES, RuntimeNumber, as_runtime_number
from router.origins import caller_origin, in_current_scope
from router.recorder import BaseClient, Recorder
from router.tensor import HeldTensor, Tensor, active_capture, own_handle, recorder_of
from runners.device_array import AnyArray


def capture(fn: Callable[..., Any], /, *examples: Any, **named_examples: Any) -> Graph:
    """Calls ``fn`` once on tensors without values, and returns the ops that it recorded. Nothing is computed.

    An example is an array, a ``Tensor`` or an ``ir.Spec``, or lists, tuples and dicts of them. Only its shapes and
    dtypes matter. A Python number is an input that, like any number, never changes a tensor's dtype. Arrays that ``fn``
    closes over are copied into the graph; tensors are held by reference.
    """
    check_type(fn, Callable, "capture takes a function")
    recorder = Capture()
    trees: dict[str | int, Tree] = {}
    arguments = {}
    for place, name, example in name_arguments(fn, examples, named_examples):
        trees[name], arguments[place] = recorder.argument(name, example)
    with recorder:
        result = fn(*(arguments[place] for place in range(len(examples))), **{k: arguments[k] for k in named_examples})
        return recorder.finish(result, Tree("dict", tuple(trees), tuple(trees.values())))


def require(comparison: object, subject: str = "") -> None:
    """Makes a comparison of sizes a condition of the graph that is being captured, unless their ranges decide it."""
    if type(comparison) is Condition and isinstance(recorder := active_capture.recorder, Capture):
        recorder.require(attrs.evolve(comparison, subject=subject))
    elif not comparison:
        origin = caller_origin()
        raise CaptureError(
            f"no value of the sizes suits {subject or 'the call'}{f' at {origin.place}' if origin else ''}"
        )


def name_arguments(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> list[tuple[int | str, str, Any]]:
    """Each argument's position or keyword, the name of its parameter and its value, in the order of the parameters."""
    try:
        signature = inspect.signature(fn)
    except ValueError:  # Some built-in functions have none.
        signature = inspect.signature(lambda *args, **kwargs: None)
    try:
        bound = signature.bind(*range(len(args)), **{key: key for key in kwargs})
    except TypeError as error:
        raise CaptureError(f"the examples do not fit {getattr(fn, '__name__', 'fn')}{signature}: {error}") from None
    names: dict[int | str, str] = {}
    for name, places in bound.arguments.items():
        if isinstance(places, tuple):
            names |= {place: f"{name}.{index}" for index, place in enumerate(places)}
        else:
            names |= places if isinstance(places, dict) else {places: name}
    return [(place, name, args[place] if isinstance(place, int) else kwargs[place]) for place, name in names.items()]


def is_list_of_numbers(value: object) -> bool:
    """Whether ``value`` is an array written as nested lists."""
    if not isinstance(value, list) or not value:
        return False
    return all(type(item) in (bool, int, float) or is_list_of_numbers(item) for item in value)


def example_spec(name: str, example: Any) -> Spec:
    try:
        if isinstance(example, Spec | TensorIr | Tensor):
            return Spec(example.shape, example.dtype)
        return Spec(*described(example)[1:])
    except InvalidOpError as error:
        raise CaptureError(f"the example for {name!r} must be an array, a Tensor or an ir.Spec: {error}") from None


def keep_state(start: Tensor, next_value: Tensor) -> None:
    """Makes a constant of the capture under way the start value of a state."""
    recorder = active_capture.recorder
    assert isinstance(recorder, Capture)
    recorder.state[recorder.handle_of(start).id] = recorder.handle_of(next_value)


class Capture(Recorder, BaseClient):
    """Records ops into a graph inside its ``with`` block. Its tensors have no values, and it is their ``client``.

    Args:
        is_part: Its ops will join the active capture, if there is one, so it shares that one's sizes and conditions.
    """

    is_capture = True

    def __init__(self, *, is_part: bool = False) -> None:
        super().__init__(self, itertools.count().__next__, collections.deque(maxlen=0))
        self._origin = caller_origin()
        self.ops: list[OpIr] = []
        self.state: dict[int, TensorIr] = {}  # Next values, by the handles of the start values.
        self._inputs: dict[str, TensorIr] = {}
        self._optional: dict[int, tuple[str, Constant]] = {}  # By handle: the name that is wanted, and the default.
        self._constants: dict[int, tuple[str | None, Constant]] = {}
        self._handles: dict[object, TensorIr] = {}  # The constants' handles, by the identity of their source.
        self._conditions: dict[str, Condition] = {}
        self._limits: list[int] = []  # The memory limits of inlined graphs. The result takes the highest.
        self._is_part = is_part
        if is_part and isinstance(outer := active_capture.recorder, Capture):
            self.dims, self._conditions = outer.dims, outer._conditions  # noqa: SLF001

    @property
    def _recorder(self) -> Recorder:  # type: ignore[override]  # As an attribute it would be a reference cycle.
        return self

    def __enter__(self) -> None:
        self._outer, active_capture.recorder = active_capture.recorder, self
        self._contexts = contextlib.ExitStack()
        self._contexts.enter_context(recording(caller_origin))

    def __exit__(self, *exception: object) -> None:
        self._contexts.close()
        active_capture.recorder = self._outer
        self.is_open = False
        self._constants, self._handles = {}, {}

    def input(self, name: str, spec: Spec) -> Tensor:
        name = unique_name(name, self._inputs)
        self.dims |= dims_in(spec, [self.dims[key] for key in dims_in(spec) if key in self.dims])
        self._inputs[name] = TensorIr(self.new_id(), spec.shape, spec.dtype)
        return Tensor(self, self._inputs[name], name)

    def optional_input(self, name: str, default: Array) -> Tensor:
        """An input that is no argument of the captured function. It becomes one more parameter, after those."""
        tensor = self.input(name, Spec(default.shape, default.dtype))
        self._optional[own_handle(tensor).id] = name, Constant(own_handle(tensor), default)
        return tensor

    def argument(self, name: str, example: Any) -> tuple[Tree, Any]:
        """The structure of ``example``, and a copy of it with a new input for each leaf."""
        leaves: list[Any] = []
        tree = Tree.of(example, leaves, is_list_of_numbers)
        inputs = []
        for path, leaf in zip(tree.paths(name), leaves, strict=True):
            tensor = self.input(path, example_spec(path, leaf))
            is_number = type(leaf) in NUMBER_DTYPES or type(leaf) is RuntimeNumber
            inputs.append(as_runtime_number(tensor) if is_number else tensor)
        return tree, tree.build(iter(inputs))

    def finish(self, result: object, parameters: Tree) -> Graph:
        """The graph whose outputs are the leaves of ``result``."""
        leaves: list[Any] = []
        tree = Tree.of(result, leaves)
        outputs: dict[str, TensorIr] = {}
        for path, leaf in zip(tree.paths("" if tree.kind in ("dict", "namedtuple") else "output"), leaves, strict=True):
            try:
                handle = self.handle_of(self.as_tensor(leaf))
            except InvalidOpError as error:
                raise CaptureError(f"the result {path!r} must be a tensor: {error}") from None
            outputs[unique_name(path, outputs)] = handle
        constants = self._used_constants(outputs)
        limit = max(self._limits, default=None)
        if not self._is_part:
            readings(self._inputs)
        names = {constant.ir.id: name for name, constant in constants.items()}
        inputs, defaults = self._inputs_and_defaults({*constants, *parameters.keys})
        graph = Graph(
            *(self.ops, inputs, outputs, constants),
            parameters=parameters.with_leaves(defaults),
            defaults=defaults,
            result=tree,
            state={names[start]: value for start, value in self.state.items()},
            conditions=tuple(self._conditions.values()),
            max_memory=limit,
        )
        return graph if len(constants) == len(self._constants) else renumbered(graph)

    def _inputs_and_defaults(self, taken: Collection[object]) -> tuple[dict[str, TensorIr], dict[str, Constant]]:
        """An optional input is named last, so that it displaces none of the model's own names."""
        inputs, defaults = {name: x for name, x in self._inputs.items() if x.id not in self._optional}, {}
        for wanted, default in self._optional.values():
            name = unique_name(wanted, {*inputs, *taken})
            inputs[name], defaults[name] = default.ir, default
        return inputs, defaults

    def _used_constants(self, outputs: dict[str, TensorIr]) -> dict[str, Constant]:
        used = {tensor.id for op in self.ops for tensor in op.inputs} | {tensor.id for tensor in outputs.values()}
        used.update(self.state, (tensor.id for tensor in self.state.values()))
        constants: dict[str, Constant] = {}
        taken = {name for name, x in self._inputs.items() if x.id not in self._optional}
        for handle, (name, constant) in self._constants.items():
            if handle in used:
                taken.add(name := unique_name(name or f"constant{len(constants)}", taken))
                constants[name] = constant
        return constants

    def check_open(self, tensor: Tensor | None = None) -> None:
        if self.is_open:
            return
        if tensor is None:
            raise CaptureError("this capture has ended, and records nothing more")
        maker = next((op for op in self.ops if own_handle(tensor).id in (out.id for out in op.outputs)), None)
        origin = maker.origin if maker else self._origin
        made = f"made by {maker.name}" if maker else f"{tensor.name or 'a constant'!r} in the capture"
        raise CaptureError(
            f"the tensor {own_handle(tensor)}, {made} at {origin.place if origin else 'an unknown line'}, has escaped "
            "its capture and has no value; return it from the captured function"
        )

    def handle_of(self, tensor: Tensor) -> TensorIr:
        owner = recorder_of(tensor)
        if not owner.is_open:
            owner.check_open(tensor)
        if owner is self:
            return own_handle(tensor)
        if owner.dims:  # Only a part has the sizes of the capture around it.
            check_known(self.dims if self._is_part else {}, tensor.shape)
        known = self._handles.get(id(tensor))
        return known or self._add_constant(id(tensor), HeldTensor(tensor), own_handle(tensor), tensor.name)

    def from_array(self, array: AnyArray, name: str | None) -> Tensor:
        array = shared(np.asarray(array))
        return Tensor(self, self._add_constant(id(array), array, Spec(array.shape, array.dtype), name), name)

    def from_operand(self, data: Any, dtype: DType | None = None) -> Tensor:
        """Copies an array once however often it is used, unless its contents change between the uses."""
        copy = frozen_copy(data, dtype)
        if not isinstance(data, np.ndarray):
            return self.from_array(copy, None)
        key = (data.__array_interface__["data"][0], data.shape, data.strides, copy.dtype)
        known = self._handles.get(key)
        if known is None or self._constants[known.id][1].numpy().tobytes() != copy.tobytes():
            known = self._add_constant(key, shared(copy), Spec(copy.shape, copy.dtype), None)
        return Tensor(self, known)

    def from_constant(self, name: str, constant: Constant) -> Tensor:
        source = constant.source
        if isinstance(source, HeldTensor):
            return Tensor(self, self.handle_of(source.tensor))
        return Tensor(self, self._handles.get(id(source)) or self._add_constant(id(source), source, constant.ir, name))

    def _add_constant(self, key: object, source: Array | Source, spec: Spec | TensorIr, name: str | None) -> TensorIr:
        handle = TensorIr(self.new_id(), spec.shape, spec.dtype)
        self._handles[key] = self.live[handle.id] = handle
        self._constants[handle.id] = name, Constant(handle, source)
        return handle

    def append(self, op: OpIr) -> None:
        self.ops.append(op)

    def size_from(self, x: Tensor, like: Dim) -> int:
        op = AsSizeOpIr.create(self.handle_of(x), self._named_after(like), self.new_id)
        self.dims |= dims_in(op.size)
        self.record(op)
        return op.size

    def _named_after(self, like: Dim) -> Dim:
        return Dim(unique_name(like.name, self.dims), like.min, like.max)

    def require(self, comparison: object) -> None:
        if type(comparison) is Condition:
            check_known(self.dims, [comparison])
            origin = comparison.origin or caller_origin()
            self._conditions.setdefault(str(comparison), attrs.evolve(comparison, origin=origin))

    def _sized(self, graph: Graph, inputs: tuple[TensorIr, ...]) -> tuple[Graph, tuple[TensorIr, ...]]:
        """What the graph needs of this capture's named sizes becomes this capture's conditions."""
        if all_dims(graph) or self.dims:
            shapes = {name: x.shape for name, x in zip(graph.inputs, inputs, strict=True)}
            sizes = sizes_from(graph, shapes, self.require)
            for name, dim in graph.data_dims.items():
                sizes[name] = renamed = self._named_after(dim)
                self.dims[renamed.name] = renamed
            graph = bound(graph, sizes)
            for condition in graph.conditions:
                self.require(condition)
        return graph, tuple(self._as(x, wanted.shape) for x, wanted in zip(inputs, graph.inputs.values(), strict=True))

    def _as(self, x: TensorIr, shape: Shape) -> TensorIr:
        """``x`` under other expressions for the same sizes."""
        return x if same(x.shape, shape) else own_handle(self.record(ReshapeOpIr.create(x, shape, self.new_id))[0])

    def replay(self, graph: Graph, inputs: tuple[TensorIr, ...]) -> tuple[Tensor, ...]:
        """Inlines the graph."""
        graph, inputs = self._sized(graph, inputs)
        if graph.max_memory is not None:
            self._limits.append(graph.max_memory)
        handles = {inner.id: outer for inner, outer in zip(graph.inputs.values(), inputs, strict=True)}
        handles |= {value.ir.id: own_handle(self.from_constant(name, value)) for name, value in graph.constants.items()}
        for op in graph.ops:
            handles.update({out.id: attrs.evolve(out, id=self.new_id()) for out in op.outputs})
            copy = op.rewired(lambda tensor: handles[tensor.id])
            stamp(copy, in_current_scope(op.origin))
            self.ops.append(copy)
        return self.tensors_for(handles[tensor.id] for tensor in graph.outputs.values())

    def read(self, tensor: Tensor) -> Array:
        recorder_of(tensor).check_open(tensor)
        origin = caller_origin()
        message = (
            f"the value of {own_handle(tensor)} was read during a capture{f', at {origin.place}' if origin else ''}, "
            "and a replay would never see it change; use ops.where in place of an if, or read it outside the capture"
        )
        if isinstance(tensor, RuntimeNumber):
            message += (
                f". That is {tensor.subject}, which is an input of the graph; "
                "to make it a plain number, name its argument in jit's static"
            )
        raise CaptureError(message)
