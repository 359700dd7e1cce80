"""A client's connection to its session on a server, which reconnects when it breaks."""

import collections
import contextlib
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any, NoReturn

import attrs

from ir import FormatError
from ir.codec.frames import MAX_RECORDS_BYTES
from ir.codec.op_types import Record, tensor_from
from ir.codec.records import decoding
from ir.text import printable
from runners.commands import Batch
from runners.errors import RefusedError, RemoteError
from runners.remote.address import Address
from runners.remote.channel import Channel
from runners.remote.messages import Message, write_message
from runners.remote.wire import ERROR_KINDS, PROTOCOL, Wire, proof, read_tensor

MAX_UNACKNOWLEDGED = 64
MAX_UNACKNOWLEDGED_BYTES = 256 << 20
_GOODBYE_SECONDS = 0.05


@attrs.frozen
class Endpoint:
    """A server's address, with the credentials and settings for connecting to it."""

    address: Address
    token: bytes | None = attrs.field(repr=False)
    tls: ssl.SSLContext | None
    timeout: float
    strict: bool = False

    @property
    def heartbeat(self) -> float:
        return min(self.timeout / 10, 1.0)


class _Refusal(Exception):
    """The server has refused the client, so there is no retry."""


class Link:
    """Delivers numbered messages exactly once, and keeps each until the server has acknowledged it.

    An interrupted transfer, even by Ctrl-C, only closes the connection: the next call reconnects and sends what the
    server lacks. A reply carries its message's number, so no call gets another's reply.

    Attributes:
        closing: Set by a thread that is waiting to close the link, so that ``keep_alive`` stops waiting for the server.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.welcome: dict[str, Any] = {}
        self.closing = False
        self._wire: Wire | None = None
        self._unacknowledged: collections.deque[Message] = collections.deque()
        self._numbered = self._sent = self._acknowledged = 0
        self._awaited: int | None = None
        self._reply: Record | None = None
        self._lost: str | None = None
        try:
            self._connect(time.monotonic() + endpoint.timeout)
        except (OSError, FormatError, UnicodeError, _Refusal) as error:
            raise RemoteError(f"cannot use the server at {endpoint.address}: {self._describe(error)}") from None

    def send(self, batch: Batch) -> None:
        """Returns once the batch is on its way, which takes longer if the server is far behind."""
        self._queue(batch, None)
        self._exchange(self._has_room)

    def request(self, batch: Batch, *request: object) -> Any:
        """Sends the batch with a request, and waits for the answer."""
        self._awaited, self._reply = self._numbered + 1, None
        try:
            self._queue(batch, request)
            self._exchange(lambda: self._reply is not None)
            reply: Any = self._reply
        finally:
            self._awaited = self._reply = None
        match reply:
            case ("value" | "data", answer):
                return answer
            case ("error", "refused", str(text)):
                raise RefusedError(f"the server at {self.endpoint.address} refused: {printable(text)}")
            case ("error", str(kind), str(text)) if kind in ERROR_KINDS:
                raise ERROR_KINDS[kind](printable(text))
        raise RemoteError(f"the server at {self.endpoint.address} gave the unknown reply {reply!r:.120}")

    def keep_alive(self) -> None:
        """Detects a broken connection while the client is idle, and tries once to reconnect. It never raises."""
        if self._lost:
            return
        try:
            wire = self._wire or self._connect(time.monotonic() + self.endpoint.heartbeat * 2)
            self._send_unsent(wire)
        except (OSError, FormatError):
            self._disconnect()
        except _Refusal as refusal:
            self._mark_lost(str(refusal))

    def close(self) -> None:
        """Says goodbye, so that the server frees the session at once, and not after its grace period."""
        deadline = time.monotonic() + min(self.endpoint.timeout, 1)
        self.closing = True
        with contextlib.suppress(OSError, FormatError, _Refusal):
            if not self._lost:
                self._leave(deadline)
        self._mark_lost("the client is closed")

    def _leave(self, deadline: float) -> None:
        """A busy server would not read the goodbye until its work is done, so it is told on a new connection."""
        if not self.welcome.get("can_leave"):
            self._say_goodbye(self._wire or self._connect(deadline), deadline)
        if self._wire:
            until = time.monotonic() + _GOODBYE_SECONDS if self._unacknowledged else deadline
            try:
                self._say_goodbye(self._wire, until)
            except (OSError, FormatError) as error:
                if not (self._unacknowledged or isinstance(error, TimeoutError)):
                    return
        self._disconnect()
        self._connect(deadline, leave=True)

    def _say_goodbye(self, wire: Wire, deadline: float) -> NoReturn:
        wire.channel.deadline = deadline
        wire.writer.end()
        wire.flush()
        while True:  # Closing with input unread would reset the connection, and might undo the goodbye.
            self._receive_one()

    def _queue(self, batch: Batch, request: Record | None) -> None:
        if not self._lost:
            self._numbered += 1
            message = Message(self._numbered, batch, request)
            batch.taken = True
            self._unacknowledged.append(message)

    def _has_room(self) -> bool:
        waiting = self._unacknowledged
        return (
            len(waiting) <= MAX_UNACKNOWLEDGED
            and sum(message.batch.upload_bytes for message in waiting) <= MAX_UNACKNOWLEDGED_BYTES
        )

    def _exchange(self, finished: Callable[[], bool]) -> None:
        """Sends what is unsent, then receives until ``finished``. Fails after ``timeout`` seconds without progress."""
        timeout, began = self.endpoint.timeout, time.monotonic()
        deadline, progress, pause = None, self._acknowledged, 0.0
        while not self._lost:
            connected = None
            try:
                wire = self._wire or self._connect(deadline or began + timeout)
                connected = time.monotonic()
                self._send_unsent(wire, listen=self._awaited is None)
                while not finished():
                    self._receive_one()
                return
            except (OSError, FormatError) as error:
                now = time.monotonic()
                silent = isinstance(error, TimeoutError)
                heard = max(began, now - timeout / 2) if silent and connected else now if connected else began
                # Connections that break before any progress must not keep the call alive for ever.
                if deadline is None or self._acknowledged > progress or (connected and heard - connected > timeout):
                    deadline, progress, pause = heard + timeout, self._acknowledged, 0.0
                self._disconnect()
                if now + pause >= deadline:
                    self._mark_lost(f"it could not be reached for {timeout:g} s ({self._describe(error)})")
                else:
                    time.sleep(pause)
                    pause = min(2 * pause + 0.005, self.endpoint.heartbeat)
            except _Refusal as refusal:
                self._mark_lost(str(refusal))
            except BaseException:
                self._disconnect()
                raise
        raise RemoteError(self._lost)

    def _send_unsent(self, wire: Wire, *, listen: bool = True) -> None:
        for message in list(self._unacknowledged):
            if message.number > self._sent:
                write_message(message, wire.writer)
                wire.flush()
                self._sent = message.number
        while listen and wire.channel.ready():
            self._receive_one()

    def _receive_one(self) -> None:
        wire = self._wire
        assert wire is not None
        match wire.receive():
            case ("reply", number, "value", tensor, inline) if type(number) is int:
                with decoding(wire.reader.frames):
                    self._acknowledge(number, ("value", read_tensor(wire.reader, tensor_from(tensor), inline)))
            case ("reply", int(number), *reply):
                self._acknowledge(number, tuple(reply))
            case ("done", int(number)):
                self._acknowledge(number)
            case ("refused", str(reason)):
                raise _Refusal(reason)
            case record:
                raise _Refusal(f"it sent the unknown record {record!r:.120}")

    def _acknowledge(self, number: int, reply: Record | None = None) -> None:
        if reply is not None and number == self._awaited:
            self._reply = reply
        self._acknowledged = number
        while self._unacknowledged and self._unacknowledged[0].number <= number:
            self._unacknowledged.popleft()

    def _connect(self, deadline: float, *, leave: bool = False) -> Wire:
        address = self.endpoint.address
        timeout = max(deadline - time.monotonic(), 0.001)
        channel = Channel(socket.create_connection((address.host, address.port), timeout), deadline)
        try:
            if self.endpoint.tls:
                channel.start_tls(self.endpoint.tls, address.host)
            wire = Wire(channel, ("hello", PROTOCOL))
            applied = self._join(wire, leave)
        except BaseException:
            channel.close()
            raise
        self._acknowledge(applied)
        self._sent = applied
        wire.reader.frames.max_records = MAX_RECORDS_BYTES
        # Half the time is for noticing silence, and half for a new connection, in case only the old one is dead.
        channel.deadline, channel.wait_timeout, channel.drain_input = None, self.endpoint.timeout / 2, self._receive_one
        self._wire = wire
        return wire

    def _join(self, wire: Wire, leave: bool) -> int:
        """Authenticates, and returns the number of the last message that the server has applied."""
        match wire.receive():
            case ("challenge", int(protocol), *_) if protocol != PROTOCOL:
                raise _Refusal(f"it speaks protocol version {protocol}, but this client speaks version {PROTOCOL}")
            case ("challenge", int(), bytes(nonce), *_):
                terms = {
                    "proof": proof(b"token", self.endpoint.token, nonce),
                    "session": self.welcome.get("session"),
                    "session_proof": proof(b"session", self.welcome.get("secret"), nonce),
                    "strict": self.endpoint.strict,
                    "awaited": self._awaited,
                    "heartbeat": self.endpoint.heartbeat,
                    "leave": leave,
                }
                wire.send("join", terms)
            case record:
                raise _Refusal(f"it sent {record!r:.120} in place of a challenge")
        while True:
            match wire.receive():
                case ("welcome", {"applied": int(applied)} as welcome):
                    self.welcome |= welcome
                    return applied
                case ("done", _):  # The session is still busy with what the last connection sent.
                    if not self.closing:
                        wire.channel.deadline = time.monotonic() + self.endpoint.timeout / 2
                    elif not leave and self.welcome.get("can_leave"):
                        raise ConnectionError("the client is closing")
                case ("refused", str(reason)):
                    raise _Refusal(reason)
                case record:
                    raise _Refusal(f"it sent {record!r:.120} in place of a welcome")

    def _disconnect(self) -> None:
        wire, self._wire = self._wire, None
        if wire:
            wire.channel.close()

    def _mark_lost(self, reason: str) -> None:
        self._disconnect()
        self._unacknowledged.clear()
        self._lost = self._lost or (
            f"the server at {self.endpoint.address} is lost, and this client's tensors are gone: {printable(reason)}"
        )

    def _describe(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message}); give the right one as ca, or OPSTREAM_CA"
        if isinstance(error, ConnectionRefusedError):
            return "connection refused; is opstream serve running there?"
        if isinstance(error, ssl.SSLError | ConnectionError) and not self.welcome:
            return f"{error}; does it want {'tcp' if self.endpoint.tls else 'tls'}://?"
        return printable(str(error))
