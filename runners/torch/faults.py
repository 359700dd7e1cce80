"""Bad indices and zero divisors, found without waiting for the device.

On the CPU a kernel raises at once. Elsewhere it continues with a safe value and makes an *error record*: an i64 tensor
on the device, ``[message number, bad value]``, whose number is 0 if there was no error. Each tensor carries the first
error record of the ops that it depends on, and a read checks that.
"""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from ir import OpIr
from runners.errors import MAX_UNREPORTED, ExecutionError, Failure
from runners.torch.arrays import DTYPES

_op_records: contextvars.ContextVar[list[Tensor] | None] = contextvars.ContextVar("found", default=None)
_error_log: contextvars.ContextVar["ErrorLog | None"] = contextvars.ContextVar("error_log", default=None)
_message_numbers: dict[str, int] = {}
_messages_lock = threading.Lock()


class _NoSafeValueError(Exception):
    """The op is certain to fail, as when it indexes an empty axis, so its kernel cannot continue."""


class ErrorLog:
    """One session's error records, so that ``sync`` can report failures whose tensors were freed."""

    def __init__(self) -> None:
        self.blocks: list[Tensor] = []

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        token = _error_log.set(self)
        try:
            yield
        finally:
            _error_log.reset(token)

    def add(self, records: Tensor) -> None:
        self.blocks.append(records.reshape(-1, 2))
        if len(self.blocks) > MAX_UNREPORTED:
            rows = torch.cat(self.blocks)
            self.blocks = [rows.index_select(0, (rows[:, 0] == 0).long().argsort(stable=True)[:MAX_UNREPORTED])]

    def take(self) -> list[str]:
        """Waits for the device, and returns the message of each failure since the last call."""
        rows = torch.cat(self.blocks).tolist() if self.blocks else []
        self.blocks = []
        return [message_of(number, value) for number, value in rows if number]


def is_deferring() -> bool:
    """Whether the kernel that is running must not look at values: they are on a device, or are being traced."""
    return _op_records.get() is not None


def log_errors(records: Tensor) -> None:
    """Adds to the log of the session that is running."""
    if log := _error_log.get():
        log.add(records)


def message_of(number: int, value: int) -> str:
    with _messages_lock:
        before, slot, after = list(_message_numbers)[number - 1].rpartition("{value}")
    return f"{before}{value if slot else ''}{after}"


def fail_if(op: OpIr, bad: Tensor, values: Tensor, reason: str) -> None:
    """Fails ``op``, now or at a read, if any of ``bad`` is true. ``{value}`` in ``reason`` is the first such value."""
    found = _op_records.get()
    if found is None:
        if bad.any():
            raise ExecutionError(reason.format(value=values[bad][0].item()))
    elif bad.numel():
        message = Failure.of(op, ExecutionError(reason)).message
        with _messages_lock:
            number = _message_numbers.setdefault(message, len(_message_numbers) + 1)
        failed, first = bad.reshape(-1).long().max(0, keepdim=True)
        found.append(torch.cat([failed * number, values.reshape(-1).long().gather(0, first)]))


def in_range(op: OpIr, indices: Tensor, size: int, reason: str | None = None) -> Tensor:
    """``indices`` as i64, all below ``size``. One out of range would wrap around, or poison a CUDA context."""
    indices = indices.long()
    reason = reason or f"index {{value}} is out of range for a size of {size}"
    fail_if(op, (indices < 0) | (indices >= size), indices, reason)
    if size < 1 and indices.numel():
        raise _NoSafeValueError
    return indices.clamp(0, size - 1)


def record_of(tensor: Tensor) -> Tensor | None:
    return getattr(tensor, "_opstream_record", None)


def error_of(tensor: Tensor) -> str | None:
    """The message of the failure that ``tensor`` carries. If it may carry one, this waits for the device."""
    number, value = (0, 0) if (record := record_of(tensor)) is None else record.tolist()
    return message_of(number, value) if number else None


def with_errors(tensor: Tensor, records: Iterable[Tensor | None]) -> Tensor:
    """``tensor`` with the first of ``records`` that reports a failure."""
    distinct = {id(record): record for record in records if record is not None}
    if not distinct:
        return tensor
    alias = tensor.detach()  # A kernel may have returned its input, which must not be marked as failed.
    vars(alias)["_opstream_record"] = functools.reduce(lambda a, b: torch.where(a[:1] != 0, a, b), distinct.values())
    return alias


def deferring_errors(op: OpIr, call: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """``call``, with its failures and those of its inputs carried by its outputs."""

    def run(*inputs: Tensor, **options: Any) -> Any:
        found: list[Tensor] = []
        token = _op_records.set(found)
        try:
            result = call(*inputs, **options)
            outputs = [result] if len(op.outputs) == 1 else result
        except _NoSafeValueError:
            outputs = [torch.zeros(out.shape, dtype=DTYPES[out.dtype], device=device) for out in op.outputs]
        finally:
            _op_records.reset(token)
        inherited = [record for record in map(record_of, inputs) if record is not None]
        for own in found:  # An error that an earlier failure caused is not reported again.
            log_errors(functools.reduce(lambda record, earlier: record * (earlier[:1] == 0), inherited, own))
        outputs = [with_errors(output, [record_of(output), *inherited, *found]) for output in outputs]
        return outputs[0] if len(outputs) == 1 else outputs

    return run
