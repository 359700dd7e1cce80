"""A session whose failures may still lie on the device."""

from ir import TensorIr
from ir.dtype import Array
from runners.errors import Failure
from runners.local import LocalSession, Prepare
from runners.table import KernelTable
from runners.torch.faults import ErrorLog, message_of, record_of


class DeferringSession(LocalSession):
    """Turns records into errors at a read or a sync, which wait for the device in any case."""

    def __init__(self, table: KernelTable, prepare: Prepare) -> None:
        super().__init__(table, prepare)
        self._error_log = ErrorLog()

    def read(self, tensor: TensorIr) -> Array:
        self._drain()
        record = record_of(self._values[tensor.id]) if tensor.id in self._values else None
        number, value = (0, 0) if record is None else record.tolist()
        if not number:
            return super().read(tensor)
        self._collect()
        message = message_of(number, value)
        raise next((failure for failure in self._unreported if failure.message == message), Failure(message)).error()

    def sync(self) -> None:
        self._drain()
        self._collect()
        super().sync()

    def close(self) -> None:
        super().close()
        self._error_log.blocks.clear()

    def _drain(self) -> None:
        with self._error_log.open():
            super()._drain()

    def _collect(self) -> None:
        self._note(map(Failure, self._error_log.take()))
