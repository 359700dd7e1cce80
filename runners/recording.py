"""Writes down what passes through a session, as it happens."""

import os
from collections.abc import Callable

import numpy as np

from ir import Graph, OpIr, OpstreamError, TensorIr
from ir.dtype import Array
from runners.commands import Batch, Command, Define, Forget, Run, Upload
from runners.device_array import AnyArray, ArrayT
from runners.recording_file import RecordingError, RecordingFile
from runners.session import Session, SessionWrapper


class RecordingSession(SessionWrapper):
    """Appends each batch to a file before it runs, so that a crash leaves a stream that can be recovered.

    Uploads and older tensors become constants, replays are written out op by op, and reads become outputs with their
    values. What depends on a tensor that failed before the recording could see it is left out, and so is all that
    a forked child does.

    Args:
        name_of: The name of the tensor with a handle, if it has one.
        on_error: Told once if the file cannot be written, after which nothing more is. By default that is raised.
    """

    def __init__(
        self,
        inner: Session,
        path: str | os.PathLike[str],
        name_of: Callable[[int], str | None] = lambda handle: None,
        on_error: Callable[[RecordingError], None] | None = None,
    ) -> None:
        super().__init__(inner)
        self._file, self._name_of, self._on_error = RecordingFile(path), name_of, on_error
        self._writer = self._file.writer
        self._graphs: dict[int, tuple[Graph, list[int]]] = {}
        self._failed: set[int] = set()
        self._read: set[int] = set()
        self._report(self._write(lambda: None))

    def submit(self, batch: Batch, *, more: bool = False) -> None:
        try:
            problem = self._write(lambda: self._write_batch(batch))
        finally:
            self.inner.submit(batch, more=more)
        self._report(problem)

    def read(self, tensor: TensorIr) -> Array:
        return self._written(tensor, self.inner.read)

    def export(self, tensor: TensorIr) -> AnyArray:
        return self._written(tensor, self.inner.export)

    def time(self, command: OpIr | Run) -> float:
        try:
            problem = self._write(lambda: self._write_batch(Batch([command])))
        finally:
            seconds = self.inner.time(command)
        self._report(problem)
        return seconds

    def seal(self) -> None:
        """Makes the file a whole stream for now. What is recorded next overwrites its end."""
        self._report(self._write(self._file.seal))

    def finish(self) -> None:
        """Ends the stream, and leaves the inner session open."""
        self._report(self._write(self._file.finish))

    def close(self) -> None:
        try:
            self.finish()
        finally:
            self.inner.close()

    def _written(self, tensor: TensorIr, read: Callable[[TensorIr], ArrayT]) -> ArrayT:
        array = None
        try:
            array = read(tensor)
        finally:  # A read that fails is an output too, without a value, so that a replay meets the same failure.
            problem = self._write(lambda: self._write_output(tensor, None if array is None else np.asarray(array)))
        self._report(problem)
        return array

    def _write(self, work: Callable[[], None]) -> RecordingError | None:
        try:
            for step in (work, self._file.flush):
                if self._file.is_open:
                    with self._file.writing():
                        step()
        except RecordingError as error:
            return error
        return None

    def _report(self, problem: RecordingError | None) -> None:
        if problem and not self._on_error:
            raise problem
        if problem and self._on_error:
            self._on_error(problem)

    def _write_batch(self, batch: Batch) -> None:
        for command in batch.commands:
            if not self._write_command(command):
                self._failed.update(tensor.id for tensor in command.outputs)
        for handle in batch.dropped:
            self._writer.numbers.pop(handle, None)
        self._failed.difference_update(batch.dropped)
        self._read.difference_update(batch.dropped)

    def _write_command(self, command: Command) -> bool:
        numbers = self._writer.numbers
        if not all(map(self._has, command.inputs)):
            return False
        match command:
            case OpIr():
                self._writer.op(command)
            case Upload():
                self._write_constant(command.tensor, np.asarray(command.array))
            case Define():
                self._graphs[command.key] = command.graph, [numbers[tensor.id] for tensor in command.inputs]
            case Forget():
                self._graphs.pop(command.key, None)
            case Run() if command.key in self._graphs:
                graph, bound = self._graphs[command.key]
                results = self._writer.inline(graph, [*bound, *(numbers[tensor.id] for tensor in command.inputs)])
                numbers.update(zip([tensor.id for tensor in command.outputs], results, strict=True))
            case _:
                return False
        return True

    def _has(self, tensor: TensorIr) -> bool:
        """Whether the stream has the tensor, which it gets now if that is from before the recording."""
        if tensor.id not in self._writer.numbers and tensor.id not in self._failed:
            try:
                array = self.inner.read(tensor)
            except OpstreamError:
                self._failed.add(tensor.id)
            else:
                self._write_constant(tensor, array)
        return tensor.id not in self._failed

    def _write_constant(self, tensor: TensorIr, array: Array) -> None:
        self._file.constant(self._name_of(tensor.id), tensor, array)

    def _write_output(self, tensor: TensorIr, array: Array | None) -> None:
        if tensor.id not in self._writer.numbers and array is not None:
            self._write_constant(tensor, array)
        if tensor.id in self._writer.numbers and tensor.id not in self._read:
            self._read.add(tensor.id)
            self._file.output(self._writer.numbers[tensor.id], array)
