"""Turns a user's call into a recorded op. Every function in ``router.ops`` calls this module."""

from collections.abc import Sequence
from typing import Any

from ir import Dim, DType, InvalidOpError, OpIr
from ir.ops.elementwise import Elementwise
from ir.readings import check_known
from ir.tensor import as_number
from router.arrays import literal_dtype
from router.numbers import RuntimeNumber, as_runtime_number, ops_with_numbers, takes_numbers
from router.recorder import Recorder
from router.tensor import Tensor, active_capture, own_handle, recorder_of


def emit(op_class: type[OpIr], operands: tuple[Any, ...], *options: Any) -> tuple[Tensor, ...]:
    """Creates an op, records it in the active capture or on its operands' client, and returns its outputs."""
    recorder = active_capture.recorder
    arguments: list[Any] = []
    for operand in operands:
        if type(operand) is Tensor:
            owner = operand._recorder  # noqa: SLF001  # The hot path: recorder_of and own_handle would cost two calls.
            if (recorder := recorder or owner) is owner:
                arguments.append(operand._ir)  # noqa: SLF001
            elif recorder.is_capture:
                arguments.append(recorder.handle_of(operand))
            else:
                break
        elif operand is None or type(operand) is float or type(operand) is int:
            arguments.append(operand)
        else:
            break
    else:
        if recorder is not None and recorder.is_open:
            if options:
                check_known(recorder.dims, options)
                arguments += options
            arguments.append(recorder.new_id)
            return recorder.record(op_class.create(*arguments), 4)
    return emit_together((op_class, operands, *options))


class TensorList(tuple[Any, ...]):
    """Marks an operand that is a list of tensors, and not a list of numbers."""


def emit_together(*calls: tuple[Any, ...]) -> tuple[Tensor, ...]:
    """The slow path, on which operands may be arrays, run-time numbers or tensors of another recorder.

    Each call is the arguments of ``emit``. Either all of them are recorded or none is.
    """
    op_class = calls[0][0]
    flat = [one for call in calls for given in call[1] for one in (given if type(given) is TensorList else (given,))]
    tensors = [operand for operand in flat if isinstance(operand, Tensor)]
    recorder = recorder_for(op_class.name, tensors)
    check_known(recorder.dims, [[operand for operand in flat if type(operand) is Dim], *(call[2:] for call in calls)])
    constants: dict[int, Tensor] = {}

    def handle(operand: Any) -> Any:
        if isinstance(operand, Tensor):
            return recorder.handle_of(operand)
        if operand is None or as_number(operand) is not None:
            return operand
        if id(operand) not in constants:
            constants[id(operand)] = recorder.from_operand(operand, dtype_of_list(op_class, operand, tensors))
        return own_handle(constants[id(operand)])

    def field(operand: Any) -> Any:
        """Separate from ``handle``: a recursive closure is a reference cycle, and would keep dropped operands alive."""
        return [handle(one) for one in operand] if type(operand) is TensorList else handle(operand)

    try:
        try:
            handles = [[field(operand) for operand in call[1]] for call in calls]
        except InvalidOpError as error:
            raise op_class.invalid(str(error)) from None
        numbers = {handle(tensor).id for tensor in tensors if type(tensor) is RuntimeNumber}
        if numbers and takes_numbers(op_class):
            steps = ops_with_numbers(op_class, handles[0], numbers, calls[0][2:], recorder.new_id)
            out = [recorder.record(step)[0] for step in steps][-1]
            only_numbers = not constants and all(type(tensor) is RuntimeNumber for tensor in tensors)
            return (as_runtime_number(out) if only_numbers else out,)
        ops = [call[0].create(*inputs, *call[2:], recorder.new_id) for call, inputs in zip(calls, handles, strict=True)]
        return tuple([tensor for op in ops for tensor in recorder.record(op)])
    finally:
        constants.clear()  # A traceback could keep this frame alive.


def recorder_for(subject: str, tensors: Sequence[Tensor]) -> Recorder:
    """Where an op on ``tensors`` is recorded."""
    owners = list(map(recorder_of, tensors))
    for owner, tensor in zip(owners, tensors, strict=True):
        owner.check_open(tensor)
    # A thread that a captured function starts does not inherit the capture, but its tensors belong to it.
    recorder = active_capture.recorder or next((owner for owner in owners if owner.is_capture), None)
    if recorder is None and not owners:
        raise InvalidOpError(f"{subject}: at least one argument must be a Tensor; make one with client.tensor(array)")
    return recorder or owners[0]


def dtype_of_list(op_class: type[OpIr], data: object, tensors: list[Tensor]) -> DType | None:
    """Lists of numbers take the dtype of the other operands, but integers may be indices, and stay integers."""
    neighbour = next((tensor.dtype for tensor in tensors if tensor.dtype is not DType.BOOL), None)
    if neighbour is None or literal_dtype(data, DType.BOOL):
        return None
    if literal_dtype(data, DType.I64) and not issubclass(op_class, Elementwise):
        return None
    return literal_dtype(data, neighbour)
