"""``grad`` and ``value_and_grad``."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import attrs

from ir import Graph, InvalidOpError, Spec
from ir.passes.liveness import last_uses, without_dead_ops
from ir.tree import Tree
from router import ops
from router.capturing import Capture, is_list_of_numbers, name_arguments
from router.client import recorder_for
from router.errors import CaptureError
from router.gradients.backward import backward
from router.numbers import RuntimeNumber, as_runtime_number
from router.recorder import Recorder
from router.tensor import Tensor, active_capture, own_handle, recorder_of


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns the result of ``fn``, a float tensor with no axes, and its gradient.

    Args:
        argnums: The position of the argument to differentiate with respect to: float tensors and arrays, or lists,
            tuples and dicts of them. The gradient has that structure. Several positions give a tuple of gradients.
        has_aux: ``fn`` returns a pair, and its second part is passed on: the result is ``(value, aux), gradient``.
    """
    if not callable(fn):
        raise InvalidOpError(f"only a function has a gradient, not {fn!r}; replay a graph inside one, with client.run")
    wanted = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(type(position) is int for position in wanted):
        raise InvalidOpError(f"argnums must be an int, or several, not {argnums!r}")

    @functools.wraps(fn, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        if not all(-len(args) <= position < len(args) for position in wanted):
            raise InvalidOpError(f"argnums is {argnums}, but {len(args)} arguments were given by position")
        positions = [position % len(args) for position in wanted]
        result, gradients = _differentiate(fn, args, kwargs, positions, has_aux)
        return result, gradients if isinstance(argnums, Sequence) else gradients[0]

    return differentiated


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As ``value_and_grad``, but the function returns only the gradient, or with ``has_aux`` ``gradient, aux``."""
    both = value_and_grad(fn, argnums, has_aux)

    @functools.wraps(fn, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        result, gradients = both(*args, **kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return gradient


def _differentiate(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], positions: list[int], has_aux: bool
) -> tuple[Any, tuple[Any, ...]]:
    """Captures ``fn`` and its backward pass, and records their live ops on the caller's client or capture."""
    names = {place: name for place, name, _ in name_arguments(fn, args, kwargs)}
    capture, arguments = Capture(is_part=True), list(args)
    leaves: list[Any] = []
    sources: list[Tensor] = []
    for position in dict.fromkeys(positions):
        Tree.of(args[position], leaves, is_list_of_numbers)
        try:
            _, arguments[position] = capture.argument(names[position], args[position])
        except CaptureError:
            raise CaptureError(
                "only float tensors, arrays and numbers have gradients, in lists, tuples and dicts, "
                f"but the argument {names[position]!r} holds something else"
            ) from None
        Tree.of(arguments[position], sources)
    for source in sources:
        if not source.dtype.is_float:
            raise InvalidOpError(
                f"{source.name!r} is {own_handle(source)}, and only floats have gradients; pass it in another argument"
            )

    results: list[Any] = []
    with capture:
        result = fn(*arguments, **kwargs)
        gradients = backward(capture, [_loss(result, has_aux)], sources)
        found = dict(zip(map(id, sources), gradients, strict=True))
        tree = Tree.of((result, tuple(arguments[position] for position in positions)), results)
        first = tree.children[0].leaf_count
        is_number = [type(leaf) is RuntimeNumber for leaf in results]  # The gradient of a number is a number.
        results[first:] = [found[id(source)] for source in results[first:]]
        graph = capture.finish([leaf for leaf in results if isinstance(leaf, Tensor)], Tree("none"))

    recorder = active_capture.recorder or recorder_for(leaves, graph)
    outputs = iter(_record(recorder, graph, [recorder.as_tensor(leaf) for leaf in leaves]))
    results = [next(outputs) if isinstance(leaf, Tensor) else leaf for leaf in results]
    value, gradient = tree.build(_number(leaf) if flag else leaf for leaf, flag in zip(results, is_number, strict=True))
    return value, gradient


def vjp(fn: Callable[..., Any], primals: Sequence[Tensor], *cotangents: Tensor) -> list[Tensor]:
    """Inside a capture, the gradient for each argument of ``fn``, given the gradient of each of its results."""
    capture, outputs = Capture(is_part=True), list[Tensor]()
    sources = [capture.input("primal", Spec(primal.shape, primal.dtype)) for primal in primals]
    with capture:
        Tree.of(fn(*sources), outputs)
        graph = capture.finish(backward(capture, outputs, sources, cotangents), Tree("none"))
    return _record(recorder_of(primals[0]), graph, primals)


def _number(tensor: Tensor) -> Tensor:
    """Marks a copy, since ``tensor`` may also be a result that is not a runtime number."""
    return as_runtime_number(ops.reshape(tensor, ()))


def _loss(result: Any, has_aux: bool) -> Tensor:
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if has_aux and not is_pair:
        raise InvalidOpError(f"with has_aux, the function must give a pair of a loss and anything, not {result!r}")
    loss = result[0] if has_aux else result
    if not isinstance(loss, Tensor) or loss.shape or not loss.dtype.is_float:
        if isinstance(loss, Tensor):
            advice = "reduce it with sum or mean" if loss.dtype.is_float else "integers and bools have none"
        else:
            advice = "pass has_aux=True" if is_pair and not has_aux else "compute it with ops on tensors"
        raise InvalidOpError(f"a gradient is of a float tensor with no axes, but the function gave {loss!r}; {advice}")
    return loss


def _record(recorder: Recorder, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Records the ops that the outputs need, one by one: a graph that runs once is not worth preparing."""
    if not recorder.is_capture and graph.data_dims:  # Only a replay reads them.
        return list(recorder.call(attrs.evolve(graph, parameters=Tree.flat("dict", tuple(graph.inputs))), inputs))
    values = {handle.id: tensor for handle, tensor in zip(graph.inputs.values(), inputs, strict=True)}
    values |= {constant.ir.id: recorder.from_constant(name, constant) for name, constant in graph.constants.items()}
    outputs = [handle.id for handle in graph.outputs.values()]
    needed = without_dead_ops(graph.ops, outputs)
    for op, last in zip(needed, last_uses(needed, outputs), strict=True):
        handles = {tensor: recorder.handle_of(values[tensor.id]) for tensor in op.inputs}
        handles |= {out: attrs.evolve(out, id=recorder.new_id()) for out in op.outputs}
        values.update(
            zip([out.id for out in op.outputs], recorder.record(op.rewired(handles.__getitem__)), strict=True)
        )
        for tensor in last:
            del values[tensor.id]
    return [values[handle] for handle in outputs]
