"""Turns one eager ATen call into our ops, with the importer's rules."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import torch
from torch.utils._python_dispatch import _disable_current_modes

from ir import DType, Graph, Origin, Spec
from ir.lru import LruCache
from ir.passes.liveness import without_dead_ops
from ir.tree import Tree
from router import ops
from router.capturing import Capture
from router.importers.rules import Refusal
from router.importers.torch.interpreter import Interpreter, listed
from router.importers.torch.overloads import element_op_of, name_of
from router.importers.torch.table import Complex, arguments_of, conformed, dtype_of
from router.origins import attributed_to
from router.tensor import Tensor, own_handle
from runners.torch.arrays import OUR_DTYPES

aten = torch.ops.aten

_LISTS = (list, tuple)
_FUSED_OPTIMIZERS = ("_fused_adam_", "_fused_adamw_", "_fused_sgd_")
_CACHED_OPS, _BYTES_OF_AN_OP = 40_000, 500


@attrs.frozen
class Part:
    """Our ops for a call, or for one element of a ``_foreach`` op or a fused optimiser. Equal calls share a graph.

    Attributes:
        operands: The tensor that each of the graph's inputs stands for, as its position in ``operands_of`` the call.
            Operands that the ops do not read are left out.
        data: For each input after those, the position of a result that is taken as data, such as a dropout mask.
        results: The position of the result that each of the graph's outputs stands for. Some may be left out.
    """

    graph: Graph
    operands: tuple[int, ...]
    data: tuple[int, ...]
    results: tuple[int, ...]


class _Cache(LruCache[Any, Part | str]):
    """Parts, and the reasons for refusals. It is bounded by their size, since a recurrent layer has many ops."""

    size = 0

    def keep(self, key: Any, part: Part | str) -> None:
        self[key] = part
        self.size += _size(part)
        while self.size > _CACHED_OPS and len(self) > 1:
            self.size -= _size(self.popitem(last=False)[1])


def _size(part: Part | str) -> int:
    """Its memory, as a number of ops. The key and an empty graph count as a few."""
    if isinstance(part, str):
        return 3
    return 6 + len(part.graph.ops) + sum(one.nbytes for one in part.graph.constants.values()) // _BYTES_OF_AN_OP


_PARTS = _Cache()


def operands_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """The tensors among a call's arguments, in order."""
    values = (one for value in (*args, *kwargs.values()) for one in (value if type(value) in _LISTS else [value]))
    return [value for value in values if isinstance(value, torch.Tensor)]


def lower_call(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]) -> list[Part]:
    """Our ops for a call that PyTorch has just run. It reads the tensors' shapes and dtypes, and never their values.

    Args:
        results: What the call returned, flat, with None for an absent result; then each other tensor that it wrote to.

    Raises:
        Refusal: There is no rule for the op, or for these arguments.
    """
    return _for_each(op, args, kwargs, results) if _is_for_each(op) else [_cached(op, args, kwargs, results)]


def _for_each(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]) -> list[Part]:
    count = len(next(one for one in args if type(one) in _LISTS))
    starts, start = [], 0  # For each operand of the first element: its position, and whether the next has its own.
    for value in (*args, *kwargs.values()):
        if tensors := operands_of([value], {}):
            starts.append((start, type(value) in _LISTS))
            start += len(tensors)
    parts = []
    for index in range(count):
        element = [(one[index] if one else None) if type(one) in _LISTS else one for one in args]
        part = _cached(op, element, kwargs, results[index::count])
        operands = tuple([starts[place][0] + index * starts[place][1] for place in part.operands])
        parts.append(Part(part.graph, operands, (), tuple([index + place * count for place in part.results])))
    return parts


@functools.cache
def _is_for_each(op: Any) -> bool:
    """Whether it works on each element of its lists alone. It refuses the ops that no arguments would help."""
    if op.namespace != "aten" or torch.Tag.inplace_view in op.tags:
        raise Refusal("unknown op")
    return bool(element_op_of(op)) or name_of(op) in _FUSED_OPTIMIZERS


def _cached(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]) -> Part:
    key = op, _key(args), _key(results), (*kwargs, _key(kwargs.values())) if kwargs else None
    part = _PARTS.lookup(key)
    if part is None:
        try:
            with _unobserved(), attributed_to(Origin("", 0)):
                part = _lower(op, args, kwargs, results)
        except Exception as error:  # A decomposition may raise anything.
            part = str(error).partition("\n")[0]
        _PARTS.keep(key, part)
    if isinstance(part, str):
        raise Refusal(part)
    return part


def _key(values: Iterable[Any]) -> tuple[Any, ...]:
    """``repr`` tells 1 from 1.0 and True, and 0.0 from -0.0."""
    key: list[Any] = []
    for value in values:
        if isinstance(value, torch.Tensor):
            key.append((value.shape, value.dtype))
        else:
            key.append(_key(value) if isinstance(value, list | tuple) else repr(value))
    return tuple(key)


@contextlib.contextmanager
def _unobserved() -> Iterator[None]:
    """Hides our calls from the program's own modes, and their warnings from its user.

    After ``warnings.catch_warnings``, Python would show again the warnings that it has shown once.
    """
    filters: Any = warnings.filters
    filters.insert(0, ignore := ("ignore", None, Warning, None, 0))
    try:
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            yield
    finally:
        filters.remove(ignore)


def _lower(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]) -> Part:
    capture, interpreter, expected = Capture(), Interpreter(), list(map(_meta, results))
    operands = operands_of(args, kwargs)
    data: tuple[int, ...] = ()
    with capture:
        if op is aten.native_dropout.default:  # Given its mask, it is its own backward op.
            x, rate, training = args
            scale = 1.0 if training is False else 1 / (1 - rate) if rate < 1 else 0.0
            op, args, expected, data = aten.native_dropout_backward.default, [x, results[1], scale], expected[:1], (1,)
        declare = functools.partial(_declare, capture, interpreter)
        arguments = arguments_of(op, declare(args), dict(zip(kwargs, declare(list(kwargs.values())), strict=True)))
        if element := element_op_of(op):
            op, arguments = element, arguments_of(element, arguments[:2] if "norm" in name_of(op) else arguments, {})
        found = listed(interpreter.call(op, arguments, expected))
        values = [conformed(interpreter.value_of(one), like) for one, like in zip(found, expected, strict=False)]
        outputs = {place: _real(value) for place, value in enumerate(values) if value is not None}
        if not outputs:
            raise Refusal("none of its results is imported")
        capture.ops = without_dead_ops(capture.ops, [own_handle(one).id for one in outputs.values()])
        graph = capture.finish(list(outputs.values()), Tree("none"))
    read = {tensor.id for one in graph.ops for tensor in one.inputs} | {one.id for one in graph.outputs.values()}
    inputs = {name: tensor for name, tensor in graph.inputs.items() if tensor.id in read}
    used = tuple(place for place, name in enumerate(graph.inputs) if name in inputs and place < len(operands))
    for place in used:
        dtype_of(operands[place].dtype.to_real())
    return Part(Graph(graph.ops, inputs, graph.outputs, graph.constants), used, data, tuple(outputs))


def _declare(capture: Capture, interpreter: Interpreter, value: Any) -> Any:
    """An argument, with a meta tensor for each tensor. Each of those stands for a new input of the capture."""
    if type(value) in _LISTS:
        return [_declare(capture, interpreter, one) for one in value]
    if not isinstance(value, torch.Tensor):
        return torch.device("meta") if isinstance(value, torch.device) else value
    dtype = OUR_DTYPES.get(value.dtype.to_real(), DType.U8)  # Any other is refused later, if an op reads the tensor.
    x = capture.input("x", Spec((*value.shape, *(2,) * value.is_complex()), dtype))
    interpreter.bind(tensor := _meta(value), Complex(x[..., 0], x[..., 1]) if value.is_complex() else x)
    return tensor


def _meta(value: Any) -> Any:
    return torch.empty(value.shape, dtype=value.dtype, device="meta") if isinstance(value, torch.Tensor) else None


def _real(value: Tensor | Complex) -> Tensor:
    return ops.stack([value.re, value.im], -1) if isinstance(value, Complex) else value
