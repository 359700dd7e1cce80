"""Turns one eager ATen call into our ops, with the importer's rules."""

import contextlib
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import attrs
import torch
from torch.utils._python_dispatch import _disable_current_modes

from ir import Graph, Origin, Spec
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

aten = torch.ops.aten

_PARTS: "LruCache[Any, Part | str]" = LruCache(4096)  # A string is the reason for a refusal.


@attrs.frozen
class Part:
    """Our ops for a call, or for one element of a ``_foreach`` call. Equal calls share one ``graph``.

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


def operands_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """The tensors among a call's arguments, in order."""
    values = (
        one for value in (*args, *kwargs.values()) for one in (value if type(value) in (list, tuple) else [value])
    )
    return [value for value in values if isinstance(value, torch.Tensor)]


def lower_call(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]) -> list[Part]:
    """Our ops for a call that PyTorch has just run. It reads the tensors' shapes and dtypes, and never their values.

    Args:
        results: What the call returned, flat, with None for an absent result; then each other tensor that it wrote to.

    Raises:
        Refusal: There is no rule for the op, or for these arguments.
    """
    if not _is_foreach(op):
        return [_cached(op, args, kwargs, results)]
    lists = [isinstance(value, list | tuple) for value in args]
    counts = [len(operands_of([value], {})) for value in args]
    starts = [(sum(counts[:place]), lists[place]) for place, count in enumerate(counts) if count]
    parts = []
    for index, result in enumerate(results):
        part = _cached(
            op, [one[index] if many else one for one, many in zip(args, lists, strict=True)], kwargs, [result]
        )
        operands = tuple([starts[place][0] + index * starts[place][1] for place in part.operands])
        parts.append(Part(part.graph, operands, (), (index,)))
    return parts


@functools.cache
def _is_foreach(op: Any) -> bool:
    """It refuses the ops that no arguments would help."""
    if op.namespace != "aten" or torch.Tag.inplace_view in op.tags:
        raise Refusal("unknown op")
    if not name_of(op).startswith("_foreach_"):
        return False
    if not element_op_of(op):
        raise Refusal("unknown op")
    return True


def _cached(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], results: Sequence[Any]) -> Part:
    key = op, _key(args), _key(results), (kwargs and (*kwargs, _key(kwargs.values()))) or None
    part = _PARTS.lookup(key)
    if part is None:
        try:
            with _unobserved(), attributed_to(Origin("", 0)):
                part = _lower(op, args, kwargs, results)
        except Exception as error:  # A decomposition may raise anything.
            part = str(error).partition("\n")[0]
        _PARTS.store(key, part)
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
    capture, interpreter = Capture(), Interpreter()
    inputs: list[Tensor] = []

    def stand_in(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(stand_in, value))
        if not isinstance(value, torch.Tensor):
            return torch.device("meta") if isinstance(value, torch.device) else value
        spec = Spec((*value.shape, *(2,) * value.is_complex()), dtype_of(value.dtype.to_real()))
        inputs.append(x := capture.input(f"x{len(inputs)}", spec))
        interpreter.bind(tensor := _meta(value), Complex(x[..., 0], x[..., 1]) if value.is_complex() else x)
        return tensor

    with capture:
        arguments = arguments_of(op, stand_in(args), {name: stand_in(value) for name, value in kwargs.items()})
        count, expected = len(inputs), list(map(_meta, results))
        if op is aten.native_dropout.default:  # With its mask as data, it is its own backward op.
            x, rate, training = arguments
            scale = 1.0 if training is False else 1 / (1 - rate) if rate < 1 else 0.0
            op, arguments, expected = (
                aten.native_dropout_backward.default,
                [x, stand_in(results[1]), scale],
                expected[:1],
            )
        elif _is_foreach(op):
            op = element_op_of(op)
            arguments = arguments_of(op, arguments[: 2 if "norm" in name_of(op) else None], {})
        found = listed(interpreter.call(op, arguments, expected))
        values = [conformed(interpreter.value_of(one), like) for one, like in zip(found, expected, strict=False)]
        outputs = {place: _real(value) for place, value in enumerate(values) if value is not None}
        if not outputs:
            raise Refusal("none of its results is imported")
        capture.ops = without_dead_ops(capture.ops, [own_handle(one).id for one in outputs.values()])
        graph = capture.finish(list(outputs.values()), Tree("none"))
    read = {tensor.id for one in graph.ops for tensor in one.inputs} | {one.id for one in graph.outputs.values()}
    used = [place for place, tensor in enumerate(graph.inputs.values()) if tensor.id in read]
    graph = Graph(graph.ops, {f"x{place}": graph.inputs[f"x{place}"] for place in used}, graph.outputs, graph.constants)
    operands = tuple(place for place in used if place < count)
    return Part(graph, operands, (1,) * (len(used) - len(operands)), tuple(outputs))


def _meta(value: Any) -> Any:
    return torch.empty(value.shape, dtype=value.dtype, device="meta") if isinstance(value, torch.Tensor) else None


def _real(value: Tensor | Complex) -> Tensor:
    return ops.stack([value.re, value.im], -1) if isinstance(value, Complex) else value
