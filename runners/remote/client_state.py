"""The server's state for one client, from its first connection until it leaves."""

import logging
import reprlib
import secrets
import threading
from typing import Any, TypeAlias

import attrs

from ir import FormatError, OpIr, OpstreamError
from ir.codec.op_types import Record, defined, tensor_record
from ir.dtype import Array
from ir.text import printable
from runners.budget import BudgetedSession
from runners.commands import Batch, Run
from runners.gate import Gate, gated
from runners.remote.channel import Channel
from runners.remote.messages import Message, MessageReader
from runners.remote.wire import Wire, kind_name, write_tensor

Reply: TypeAlias = tuple[Record, Array | None]
"""The answer to a request: a record, and the value if it was a read."""

log = logging.getLogger("opstream.server")


class Heartbeat:
    """Sends heartbeats from its own thread while the connection's thread is busy, inside this context.

    Outside it the connection's thread owns the wire, and sends the heartbeats that are due as it reads a long message.
    """

    def __init__(self, wire: Wire, interval: float) -> None:
        self._wire, self._interval = wire, interval
        self._wire_lock = threading.Lock()  # The connection's thread holds it, except while it is busy.
        self._wire_lock.acquire()
        self._stopped = threading.Event()
        self._due = False
        self.acknowledged = 0
        self._thread = threading.Thread(target=self._beat, name="opstream heartbeat", daemon=True)
        self._thread.start()
        wire.channel.on_input = self._beat_if_due

    def __enter__(self) -> None:
        self._wire_lock.release()

    def __exit__(self, *exception: object) -> None:
        self._wire_lock.acquire()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _beat(self) -> None:
        while not self._stopped.wait(self._interval):
            self._due = True
            if self._wire_lock.acquire(blocking=False):
                try:
                    self._beat_if_due()
                except OSError:
                    return
                finally:
                    self._wire_lock.release()

    def _beat_if_due(self) -> None:
        if self._due:
            self._due = False
            self._wire.send("done", self.acknowledged)


class ClientState:
    """A client's session, and what is needed to resume it on a new connection.

    Attributes:
        lock: Held by the one connection that is serving it.
        channel: The newest connection, which replaces any other.
        expires: When its grace period ends, if it has no connection.
        busy: Whether a message is being applied.
        gate: Paused while it has no connection, and cancelled by ``cancel``.
        end_reason: Why it was cancelled, if it was.
    """

    def __init__(self, number: int, session: BudgetedSession, max_tensor_bytes: int) -> None:
        self.number = number
        self.id, self.secret = secrets.token_hex(16), secrets.token_bytes(32)
        self.lock = threading.Lock()
        self.channel: Channel | None = None
        self.expires: float | None = None
        self.busy = False
        self.gate = Gate()
        self.end_reason: str | None = None
        self.applied = 0
        self._session = session
        self._messages = MessageReader(session, max_tensor_bytes)
        self._last_reply: Reply | None = None  # Kept until the next message, in case the connection breaks first.

    def serve(self, wire: Wire, heartbeat: Heartbeat, awaited: object) -> None:
        """Applies messages until the client says goodbye."""
        if self._last_reply and awaited == self.applied:
            self._send_reply(wire)
        with gated(self.gate):
            while self._serve_one(wire, heartbeat):
                pass

    def cancel(self, reason: str) -> None:
        """Stops its work at the next op. Any thread may call this, and the first reason is kept."""
        self.end_reason = self.end_reason or reason
        self.gate.cancel()

    def close(self) -> None:
        self._last_reply = None
        self._messages.tensors.clear()
        self._session.close()

    def _serve_one(self, wire: Wire, heartbeat: Heartbeat) -> bool:
        heartbeat.acknowledged = self.applied
        if (message := self._messages.read(wire.reader, wire.records)) is None:
            return False
        if message.number <= self.applied:
            raise FormatError(f"message {message.number} comes after message {self.applied}")
        self._last_reply = None
        with heartbeat:
            self.busy = True
            self._last_reply = self._apply(message)
            self.applied, self.busy = message.number, False
        self._send_reply(wire)
        return True

    def _apply(self, message: Message) -> Reply | None:
        """Submits the message's batch, and answers its request if it has one."""
        if message.request != ("time",):
            self._session.submit(message.batch)
        if message.request is None:
            return None
        try:
            return self._handle_request(message.request, message.batch)
        except FormatError:
            raise
        except OpstreamError as error:
            log.warning("client %d: %s", self.number, printable(str(error)))
            return ("error", kind_name(type(error)), str(error)), None

    def _handle_request(self, request: Record, batch: Batch) -> Reply:
        data: Any = None
        match request:
            case ("read", handle):
                tensor = defined(self._messages.tensors, handle)
                return ("value", tensor_record(tensor, tensor.id)), self._session.read(tensor)
            case ("sync",):
                self._session.sync()
            case ("time",):
                if len(batch.commands) != 1 or batch.dropped or not isinstance(batch.commands[0], OpIr | Run):
                    raise FormatError("a message to be timed must hold one op or one run, and nothing else")
                data = self._session.time(batch.commands[0])
            case ("usage",):
                data = attrs.asdict(self._session.usage())
            case ("failed_graphs", tuple(keys)) if all(type(key) is int for key in keys):
                data = sorted(self._session.failed_graphs(keys))
            case _:
                return ("error", "refused", f"it does not know the request {reprlib.repr(request):.80}"), None
        return ("data", data), None

    def _send_reply(self, wire: Wire) -> None:
        if self._last_reply is None:
            wire.send("done", self.applied)
            return
        record, array = self._last_reply
        if array is None:
            wire.writer.add("reply", self.applied, *record)
        else:
            write_tensor(wire.writer, array, "reply", self.applied, *record)
        wire.flush()
