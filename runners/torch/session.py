"""A session whose values and failures lie on a device."""

from typing import Any

import torch

from ir import TensorIr
from ir.dtype import Array
from runners.device_array import AnyArray
from runners.errors import Failure
from runners.local import LocalSession, Prepare
from runners.table import KernelTable
from runners.torch import exchange
from runners.torch.faults import ErrorLog, error_of
from runners.torch.streams import own_stream


class DeferringSession(LocalSession):
    """Turns records into errors when a value leaves the session, or at a sync."""

    def __init__(self, table: KernelTable, prepare: Prepare, device: torch.device) -> None:
        super().__init__(table, prepare)
        self._device, self._error_log = device, ErrorLog()

    def read(self, tensor: TensorIr) -> Array:
        with own_stream(self._device):
            self._check(tensor)
            return super().read(tensor)

    def export(self, tensor: TensorIr) -> AnyArray:
        self._drain()
        if tensor.id not in self._values or self._values[tensor.id].device.type not in exchange.DEVICE_TYPES:
            return self.read(tensor)
        with own_stream(self._device):
            self._check(tensor)
        return exchange.DeviceTensor(self._values[tensor.id].detach())

    def sync(self) -> None:
        self._drain()
        with own_stream(self._device):
            self._collect()
        super().sync()

    def close(self) -> None:
        super().close()
        self._error_log.blocks.clear()

    def _upload(self, array: AnyArray) -> Any:
        if not isinstance(array, exchange.DeviceTensor):
            return super()._upload(array)
        with own_stream(array.tensor.device):
            return array.tensor.to(self._device)

    def _drain(self) -> None:
        with self._error_log.open():
            super()._drain()

    def _check(self, tensor: TensorIr) -> None:
        self._drain()
        if tensor.id in self._values and (message := error_of(self._values[tensor.id])):
            self._collect()
            raise next((one for one in self._unreported if one.message == message), Failure(message)).error()

    def _collect(self) -> None:
        self._note(map(Failure, self._error_log.take()))
