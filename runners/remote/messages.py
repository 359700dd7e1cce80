"""A client's commands as records, and back."""

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ir import FormatError, Graph, OpIr, TensorIr
from ir.codec.op_types import Record, defined, tensor_from, tensor_record
from ir.codec.reader import GraphReader
from ir.codec.records import RecordReader, RecordWriter, array_from, decoding
from ir.codec.writer import write_graph
from ir.template import SizedGraph
from runners.budget import HANDLE_BYTES, OP_BYTES, BudgetedSession
from runners.commands import Batch, Command, Define, Fail, Forget, Run, Upload
from runners.errors import Failure
from runners.remote.wire import ERROR_KINDS, INLINE_BYTES, kind_name, read_tensor, write_tensor

_DROPS_PER_RECORD = 1 << 14
_MAX_MESSAGE_LENGTH = 4096
_OVERDRAFT = 4 << 20


def wire_id(handle: int) -> int:
    """A handle's id on the wire. It is never negative: the server's passes use negative ids, as this process's do."""
    return handle % (1 << 62)


class Message(NamedTuple):
    """The server applies it atomically and exactly once, then answers its ``request`` or acknowledges its number."""

    number: int
    batch: Batch
    request: Record | None = None


def write_message(message: Message, records: RecordWriter) -> None:
    for command in message.batch.commands:
        if isinstance(command, OpIr):
            records.op(command, wire_id)
        else:
            _write_command(command, records)
    dropped = list(map(wire_id, message.batch.dropped))
    for start in range(0, len(dropped), _DROPS_PER_RECORD):
        records.add("drop", dropped[start : start + _DROPS_PER_RECORD])
    records.add("commit", message.number, message.request)


def _write_command(command: Command, records: RecordWriter) -> None:
    if type(command) is Upload:
        record = tensor_record(command.tensor, wire_id(command.tensor.id))
        write_tensor(records, np.asarray(command.array), "upload", record)
        return
    inputs = [wire_id(tensor.id) for tensor in command.inputs]
    outputs = [tensor_record(tensor, wire_id(tensor.id)) for tensor in command.outputs]
    match command:
        case Run():
            records.add("run", command.key, inputs, outputs)
        case Define():
            records.add("define_size" if isinstance(command.graph, SizedGraph) else "define", command.key, inputs)
            write_graph(command.graph, records)
        case Forget():
            records.add("forget", command.key)
        case Fail(failure=failure):
            records.add(
                "fail", outputs, kind_name(failure.kind), failure.message[:_MAX_MESSAGE_LENGTH], failure.reported
            )


def _signature(tensors: Any) -> list[tuple[Any, ...]]:
    return [(tensor.shape, tensor.dtype) for tensor in tensors]


class MessageReader:
    """Reads and validates one client's messages. Its state lasts from one connection to the next."""

    def __init__(self, account: BudgetedSession, max_tensor_bytes: int) -> None:
        self._account, self._max_tensor_bytes = account, max_tensor_bytes
        self.tensors: dict[int, TensorIr] = {}
        self._graphs: dict[int, tuple[list[Any], list[Any]]] = {}
        self._pending = 0

    def read(self, records: RecordReader, stream: Iterator[Record]) -> Message | None:
        """The next message, or None if the client says goodbye. One that is cut short changes no state."""
        with decoding(records.frames):
            return self._read(records, stream)

    def _read(self, records: RecordReader, stream: Iterator[Record]) -> Message | None:
        commands: list[Command] = []
        dropped: set[int] = set()
        self._pending = 0
        try:
            for record in stream:
                if type(record[0]) is int:
                    command: Command = records.op(record, self.tensors)
                elif record[0] == "commit":
                    return self._commit(record, commands, dropped)
                elif record[0] == "drop":
                    dropped.update(self.tensors.keys() & record[1])  # Ctrl-C can orphan a handle before its op is sent.
                    continue
                else:
                    command = self._command(record, records, stream)
                commands.append(command)
                for tensor in command.outputs:
                    if tensor.id < 0 or self.tensors.setdefault(tensor.id, tensor) is not tensor:
                        raise FormatError(f"handle {tensor.id} is defined, but is not free")
                self._charge(OP_BYTES + HANDLE_BYTES * len(command.outputs))
        except OSError:
            for command in commands:
                for tensor in command.outputs:
                    del self.tensors[tensor.id]
                if isinstance(command, Define):
                    del self._graphs[command.key]
            self._account.settle()
            raise
        return None

    def _commit(self, record: Record, commands: list[Command], dropped: set[int]) -> Message:
        _, number, request = record
        if type(number) is not int or not (request is None or type(request) is tuple):
            raise FormatError(f"the record {record!r:.120} is malformed")
        for handle in dropped:
            del self.tensors[handle]
        for command in commands:
            if type(command) is Forget:
                self._graphs.pop(command.key, None)
            elif type(command) is Run and command.key not in self._graphs:
                raise FormatError(f"graph {command.key} is run after it is forgotten")
        return Message(number, Batch(commands, dropped), request)

    def _command(self, record: Record, records: RecordReader, stream: Iterator[Record]) -> Command:
        match record:
            case ("upload", tensor, None):
                return self._upload(tensor_from(tensor), records)
            case ("upload", tensor, inline):
                tensor = tensor_from(tensor)
                self._charge(INLINE_BYTES)
                return Upload(tensor, read_tensor(records, tensor, inline))
            case ("run", int(key), tuple(inputs), tuple(outputs)) if key in self._graphs:
                run = Run(key, self._defined(inputs), tuple(map(tensor_from, outputs)))
                if (_signature(run.inputs), _signature(run.outputs)) != self._graphs[key]:
                    raise FormatError(f"a run's inputs or outputs are not those of graph {key}")
                return run
            case ("define" | "define_size" as kind, int(key), tuple(bound)) if key not in self._graphs:
                graph = self._graph(Graph if kind == "define" else SizedGraph, records, stream)
                return self._define(key, graph, self._defined(bound))
            case ("forget", int(key)):
                return Forget(key)
            case ("fail", tuple(outputs), str(kind), str(text), bool(reported)) if len(text) <= _MAX_MESSAGE_LENGTH:
                return Fail(tuple(map(tensor_from, outputs)), Failure(text, ERROR_KINDS[kind], reported=reported))
        raise FormatError(f"the record {record!r:.120} is unknown or out of place")

    def _defined(self, handles: Record) -> tuple[TensorIr, ...]:
        return tuple([defined(self.tensors, handle) for handle in handles])

    def _upload(self, tensor: TensorIr, records: RecordReader) -> Command:
        if tensor.nbytes > self._max_tensor_bytes:
            raise FormatError(f"a frame of {tensor.nbytes} bytes is past the limit of {self._max_tensor_bytes}")
        records.expect_tensor(tensor)
        if not self._account.reserve(self._pending + tensor.nbytes):
            records.frames.discard()
            return Fail((tensor,), self._account.refusal(f"the upload of {tensor}", tensor.nbytes))
        self._pending += tensor.nbytes
        return Upload(tensor, self._account.budget.uploads.deduplicated(array_from(records.frames.payload(), tensor)))

    def _graph(self, kind: type[Graph], records: RecordReader, stream: Iterator[Record]) -> Graph:
        reader = GraphReader(records, _no_data)
        for record in stream:
            reader.take(record)
            self._charge(OP_BYTES + HANDLE_BYTES * len(reader.ops[-1].outputs if type(record[0]) is int else ()))
            if record[0] == "result":
                break
        return kind(**reader.fields())

    def _define(self, key: int, graph: Graph, bound: tuple[TensorIr, ...]) -> Define:
        inputs = _signature(graph.inputs.values())
        if inputs[: len(bound)] != _signature(bound):
            raise FormatError(f"the tensors bound to graph {key} are not its first inputs")
        self._graphs[key] = inputs[len(bound) :], _signature(graph.outputs.values())
        return Define(key, graph, bound)

    def _charge(self, size: int) -> None:
        """Records take memory too. A message may go a little past the limit, so that a client there can free some."""
        self._pending += size
        if self._account.overdrawn > _OVERDRAFT and self._account.is_past_limit:
            raise FormatError(self._account.refusal("holding refused results", self._account.overdrawn).message)
        if self._pending > _OVERDRAFT and not self._account.reserve(self._pending - _OVERDRAFT):
            raise FormatError(self._account.refusal("holding a message", self._pending).message)


def _no_data(tensor: TensorIr) -> NoReturn:
    raise FormatError("a graph on the wire has no data of its own")
