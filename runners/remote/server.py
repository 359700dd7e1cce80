"""Hosts a runner for many clients, with a thread for each connection."""

import contextlib
import hmac
import ipaddress
import itertools
import os
import secrets
import selectors
import socket
import ssl
import threading
import time
from pathlib import Path
from typing import Any

from ir import FormatError, OpstreamError
from ir.codec.frames import MAX_RECORDS_BYTES
from ir.lru import LruCache
from ir.text import printable
from runners.budget import Budget, BudgetedSession
from runners.errors import BadRunnerError, RefusedError
from runners.forks import after_fork
from runners.gate import Cancelled
from runners.heap import release_free_memory
from runners.recording import RecordingSession
from runners.recording_file import RecordingError
from runners.remote.address import Address
from runners.remote.channel import Channel
from runners.remote.client_state import ClientState, Heartbeat, log
from runners.remote.limits import Limits
from runners.remote.wire import PROTOCOL, Wire, proof
from runners.routing.runner import may_decompose
from runners.routing.session import opened
from runners.runner import Runner
from runners.session import Session

MAX_HANDSHAKES = 128
_TICK = 0.1
_MAX_END_MESSAGES = 1024
_NO_THREAD = "it cannot start a thread, so it is probably at a limit on processes; try again later"


class Server:
    """Listens as soon as it is constructed. Any address but loopback needs a token and TLS, or ``insecure``."""

    def __init__(
        self,
        runner: Runner,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        token: bytes | None = None,
        tls: ssl.SSLContext | None = None,
        insecure: bool = False,
        limits: Limits | None = None,
        record: Path | None = None,
    ) -> None:
        self._record = record
        self._runner, self._token, self._tls, self._limits = runner, token, tls, limits or Limits()
        self._listener = _listen(host, port, may_be_public=insecure or bool(token and tls))
        after_fork(self._listener, socket.socket.close)
        bound_host, bound_port = self._listener.getsockname()[:2]
        self.address = Address(bound_host, bound_port, tls is not None)
        self._budget = Budget(self._limits.memory)
        self._max_tensor_bytes = min(self._limits.frame, self._limits.memory, self._limits.client_memory)
        self._lock = threading.Lock()
        self._clients: dict[str, ClientState] = {}
        self._end_messages: LruCache[str, str] = LruCache(_MAX_END_MESSAGES)
        self._handshakes: dict[Channel, None] = {}
        self._threads: dict[Channel, threading.Thread] = {}
        self._numbers = itertools.count(1)
        self._stopping = False

    def stop(self) -> None:
        """Makes ``serve`` return. It is safe in a signal handler."""
        self._stopping = True

    def serve(self, timeout: float = 3) -> bool:
        """Serves until ``stop``, and returns whether every kernel then ended within ``timeout`` seconds."""
        with self._listener, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._stopping:
                if selector.select(_TICK):
                    self._accept()
                self._detect_hangups()
                self._expire(time.monotonic())
        log.info("stopping")
        self._expire(float("inf"))
        deadline, threads = time.monotonic() + timeout, self._threads.copy()
        for channel in threads:
            channel.interrupt(socket.SHUT_RD)
        for thread in threads.values():
            thread.join(max(deadline - time.monotonic(), 0))
        self._expire(float("inf"))
        return not self._threads

    def _accept(self) -> None:
        try:
            connection, peer = self._listener.accept()
            channel = Channel(connection, time.monotonic() + self._limits.handshake)
        except (OSError, MemoryError) as error:
            log.warning("cannot accept a connection: %s", error)
            time.sleep(_TICK)
            return
        with self._lock:
            if len(self._handshakes) >= MAX_HANDSHAKES:  # Drop the oldest, so stalled peers lock nobody out.
                oldest = next(iter(self._handshakes))
                del self._handshakes[oldest]
                oldest.interrupt()
            self._handshakes[channel] = None
        name = f"{peer[0]}:{peer[1]}"
        thread = self._threads[channel] = threading.Thread(
            target=self._serve_connection, args=(channel, name), daemon=True
        )
        try:
            thread.start()
        except (RuntimeError, MemoryError):
            channel.deadline = time.monotonic() + min(self._limits.handshake, 1)  # Nobody is accepted meanwhile.
            self._serve_connection(channel, name, has_thread=False)

    def _serve_connection(self, channel: Channel, peer: str, *, has_thread: bool = True) -> None:
        wire = None
        try:
            if self._tls:
                channel.start_tls(self._tls, None)
            nonce = secrets.token_bytes(32)
            wire = Wire(channel, ("challenge", PROTOCOL, nonce))
            try:
                terms = self._authenticate(wire, nonce)
            except TimeoutError:
                limit = f"{self._limits.handshake:g} s, which --handshake-timeout sets"
                raise RefusedError(f"the handshake took longer than the limit of {limit}") from None
            if not (heartbeat := _start_heartbeat(wire, terms["heartbeat"]) if has_thread else None):
                # A client takes a refusal as final, so one with tensors here is only disconnected, and retries.
                raise (ConnectionError if terms["session"] else RefusedError)(_NO_THREAD)
            try:
                self._serve_client(self._attach(terms, nonce, channel, peer), wire, heartbeat, terms)
            finally:
                heartbeat.stop()
        except (OSError, OpstreamError) as error:
            log.warning("%s: %s", peer, printable(str(error)))
            if wire and (self._stopping or isinstance(error, OpstreamError)):
                channel.deadline = time.monotonic() + 1
                with contextlib.suppress(OSError):
                    wire.send("refused", "the server has been stopped" if self._stopping else str(error)[:1000])
        finally:
            with self._lock:
                self._handshakes.pop(channel, None)
                channel.close()
            self._threads.pop(channel)

    def _authenticate(self, wire: Wire, nonce: bytes) -> dict[str, Any]:
        match wire.receive():
            case ("hello", int(protocol), *_) if protocol != PROTOCOL:
                raise RefusedError(f"the client speaks protocol version {protocol}, but the server version {PROTOCOL}")
            case ("hello", int(), *_):
                pass
            case _:
                raise FormatError("a connection must begin with hello")
        match wire.receive():
            case ("join", {"proof": bytes(given), "session": str() | None, "heartbeat": float()} as terms):
                if self._token and not hmac.compare_digest(given, proof(b"token", self._token, nonce)):
                    raise RefusedError("the token is wrong" if given else "it needs a token; set OPSTREAM_TOKEN")
                return dict(terms)
        raise FormatError("hello must be followed by join")

    def _attach(self, terms: dict[str, Any], nonce: bytes, channel: Channel, peer: str) -> ClientState:
        """Finds the client's session, or makes one, and makes ``channel`` its connection."""
        client = self._new_client(strict=terms.get("strict") is True) if terms["session"] is None else None
        with self._lock:
            if client is None:
                client, given = self._clients.get(terms["session"]), terms.get("session_proof")
                expected = proof(b"session", client.secret, nonce) if client else b""
                if not (client and type(given) is bytes and hmac.compare_digest(given, expected)):
                    unknown = "it does not know this client, so it has probably been restarted"
                    raise RefusedError(self._end_messages.get(terms["session"], unknown))
            self._handshakes.pop(channel, None)
            if client.channel:
                client.channel.interrupt()
            client.channel, client.expires = channel, None
            if terms.get("leave") is True:
                client.cancel("it left")
                return client
            client.gate.resume()
        log.info("client %d %s from %s", client.number, "resumed" if terms["session"] else "connected", peer)
        return client

    def _new_client(self, *, strict: bool) -> ClientState:
        limits, advice = self._limits, "the server's --max-memory and --max-client-memory set it"
        number, inner = next(self._numbers), opened(self._runner.without_fallback() if strict else self._runner)
        if self._record and len(self._clients) < limits.connections:
            inner = _recorded(inner, self._record, number)
        unrolls = may_decompose(self._runner)
        session = BudgetedSession(inner, self._budget, limits.client_memory, advice, RefusedError, unrolls=unrolls)
        with self._lock:
            if len(self._clients) < limits.connections:
                client = ClientState(number, session, self._max_tensor_bytes)
                self._clients[client.id] = client
                return client
        session.close()
        raise RefusedError(f"it is at its limit of {limits.connections} connections, which --max-connections sets")

    def _serve_client(self, client: ClientState, wire: Wire, heartbeat: Heartbeat, terms: dict[str, Any]) -> None:
        wire.channel.deadline, wire.reader.frames.max_records = None, MAX_RECORDS_BYTES
        with heartbeat:
            client.lock.acquire()
        try:
            if client.end_reason:
                raise Cancelled
            welcome = {
                "applied": client.applied,
                "runner": self._runner.name,
                "max_tensor_bytes": self._max_tensor_bytes,
                "can_leave": True,
                "can_define_size": True,
            }
            if not terms["session"]:
                welcome |= {"session": client.id, "secret": client.secret}
            wire.send("welcome", welcome)
            client.serve(wire, heartbeat, terms.get("awaited"))
            self._end(client, "it left")
        except Cancelled:
            self._end(client)
            if client.end_reason != "it left":
                raise RefusedError(_end_message(client)) from None
        except OSError as error:
            self._detach(client, wire.channel)
            raise ConnectionError(f"client {client.number} lost its connection: {error}") from None
        except OpstreamError as error:
            self._end(client, f"it was disconnected for an error: {str(error)[:1000]}")
            raise
        except BaseException as error:  # A kernel may even call ``sys.exit``.
            log.exception("client %d: internal error in the server", client.number)
            self._end(client, f"the server failed with {type(error).__name__}")
            raise RefusedError(f"the server failed with {type(error).__name__}") from None
        finally:
            client.lock.release()

    def _detect_hangups(self) -> None:
        """A connection's own thread reads nothing while it runs ops, so it would not see that its client has gone."""
        with self._lock:
            connections = [(client, client.channel) for client in self._clients.values() if client.busy]
        for client, channel in connections:
            if channel and channel.hung_up():
                self._detach(client, channel)

    def _detach(self, client: ClientState, channel: Channel) -> None:
        """Pauses the client's work and starts its grace period, unless it has a newer connection."""
        with self._lock:
            if client.channel is channel:
                client.channel, client.expires = None, time.monotonic() + self._limits.grace
                client.gate.pause()

    def _expire(self, now: float) -> None:
        away = f"it was away for longer than the grace period of {self._limits.grace:g} s"
        with self._lock:
            for client in self._clients.values():
                if client.expires is not None and client.expires <= now:
                    client.cancel("the server was stopped" if self._stopping else away)
            cancelled = [client for client in self._clients.values() if client.end_reason]
        for client in cancelled:
            if client.lock.acquire(blocking=False):
                self._end(client)
                client.lock.release()

    def _end(self, client: ClientState, reason: str = "") -> None:
        """Frees all that a client holds. The caller holds its lock, and gives a reason unless it is cancelled."""
        if client.id not in self._clients:
            return
        client.cancel(reason)
        try:
            client.close()
        except Exception:
            log.exception("client %d's session failed as it was closed", client.number)
        with self._lock:
            del self._clients[client.id]
            self._end_messages.store(client.id, _end_message(client))
        release_free_memory()
        log.info("client %d is freed, because %s", client.number, printable(str(client.end_reason)))


def _end_message(client: ClientState) -> str:
    return f"this client's session has ended, because {client.end_reason}"


def _start_heartbeat(wire: Wire, interval: float) -> Heartbeat | None:
    """None if no thread can be started."""
    try:
        return Heartbeat(wire, interval if 0.01 <= interval <= 10 else 0.01)
    except (RuntimeError, MemoryError):
        return None


def _recorded(session: Session, folder: Path, number: int) -> Session:
    """Errors in writing the file are only logged: they are not the client's fault, so its work continues."""
    path = folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-client{number}.ops"
    try:
        return RecordingSession(session, path, on_error=lambda error: log.error("client %d: %s", number, error))
    except RecordingError as error:
        log.error("client %d: %s", number, error)
        return session


def _listen(host: str, port: int, *, may_be_public: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        family, _, _, _, place = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if not may_be_public and not ipaddress.ip_address(place[0]).is_loopback:
            raise BadRunnerError(
                f"other machines could reach {host!r}, so it needs a token (--token-file or OPSTREAM_TOKEN) and TLS "
                "(--cert and --key), or else --insecure"
            )
        listener = socket.create_server(place, family=family, backlog=MAX_HANDSHAKES)
    except (OSError, UnicodeError) as error:
        raise BadRunnerError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setblocking(False)
    return listener
