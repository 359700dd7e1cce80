"""Hosts a runner for many clients, with a thread for each connection."""

import collections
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
from ir.text import printable
from runners.budget import Budget, BudgetedSession
from runners.errors import BadRunnerError, RefusedError
from runners.forks import after_fork
from runners.gate import Cancelled
from runners.recording import RecordingError, RecordingSession
from runners.remote.address import Address
from runners.remote.channel import Channel
from runners.remote.guest import Guest, Heartbeat, log
from runners.remote.limits import Limits, release_free_memory
from runners.remote.wire import PROTOCOL, Wire, proof
from runners.routing.session import opened
from runners.runner import Runner
from runners.session import Session

MAX_HANDSHAKES = 128
_TICK = 0.1
_REMEMBERED_ENDINGS = 1024
_NO_THREAD = "it cannot start a thread, so it is probably at a limit on processes; try again later"


class Server:
    """Listens from the moment it is made. Any address but loopback needs a token and TLS, or ``insecure``."""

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
        self._guests: dict[str, Guest] = {}
        self._endings: collections.OrderedDict[str, str] = collections.OrderedDict()
        self._strangers: dict[Channel, None] = {}
        self._threads: dict[Channel, threading.Thread] = {}
        self._numbers = itertools.count(1)
        self._stopping = False

    def stop(self) -> None:
        """Makes ``serve`` return. It is safe in a signal handler."""
        self._stopping = True

    def serve(self, patience: float = 3) -> bool:
        """Serves until ``stop``, and says whether every kernel then ended within ``patience`` seconds."""
        with self._listener, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self._stopping:
                if selector.select(_TICK):
                    self._accept()
                self._notice_hangups()
                self._expire(time.monotonic())
        log.info("stopping")
        self._expire(float("inf"))
        deadline, threads = time.monotonic() + patience, self._threads.copy()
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
            if len(self._strangers) >= MAX_HANDSHAKES:  # The oldest goes, so that those who stall lock nobody out.
                oldest = next(iter(self._strangers))
                del self._strangers[oldest]
                oldest.interrupt()
            self._strangers[channel] = None
        name = f"{peer[0]}:{peer[1]}"
        thread = self._threads[channel] = threading.Thread(target=self._connection, args=(channel, name), daemon=True)
        try:
            thread.start()
        except (RuntimeError, MemoryError):
            channel.deadline = time.monotonic() + min(self._limits.handshake, 1)  # Nobody is accepted meanwhile.
            self._connection(channel, name, has_thread=False)

    def _connection(self, channel: Channel, peer: str, *, has_thread: bool = True) -> None:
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
            if not (heartbeat := _heartbeat(wire, terms["heartbeat"]) if has_thread else None):
                # A client takes a refusal as final, so one that has tensors here is only cut off, and comes back.
                raise (ConnectionError if terms["session"] else RefusedError)(_NO_THREAD)
            try:
                self._host(self._admit(terms, nonce, channel, peer), wire, heartbeat, terms)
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
                self._strangers.pop(channel, None)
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

    def _admit(self, terms: dict[str, Any], nonce: bytes, channel: Channel, peer: str) -> Guest:
        """Finds the client's session, or makes one, and makes ``channel`` its connection."""
        guest = self._new_guest(strict=terms.get("strict") is True) if terms["session"] is None else None
        with self._lock:
            if guest is None:
                guest, given = self._guests.get(terms["session"]), terms.get("session_proof")
                if not (
                    guest
                    and type(given) is bytes
                    and hmac.compare_digest(given, proof(b"session", guest.secret, nonce))
                ):
                    unknown = "it does not know this client, so it has probably been restarted"
                    raise RefusedError(self._endings.get(terms["session"], unknown))
            self._strangers.pop(channel, None)
            if guest.channel:
                guest.channel.interrupt()
            guest.channel, guest.expires = channel, None
            if terms.get("leave") is True:
                guest.give_up("it left")
                return guest
            guest.gate.resume()
        log.info("client %d %s from %s", guest.number, "resumed" if terms["session"] else "connected", peer)
        return guest

    def _new_guest(self, *, strict: bool) -> Guest:
        limits, advice = self._limits, "the server's --max-memory and --max-client-memory set it"
        number, inner = next(self._numbers), opened(self._runner._without_fallback() if strict else self._runner)
        if self._record and len(self._guests) < limits.connections:
            inner = _recorded(inner, self._record, number)
        session = BudgetedSession(inner, self._budget, limits.client_memory, advice, RefusedError)
        with self._lock:
            if len(self._guests) < limits.connections:
                guest = Guest(number, session, self._max_tensor_bytes)
                self._guests[guest.id] = guest
                return guest
        session.close()
        raise RefusedError(f"it is at its limit of {limits.connections} connections, which --max-connections sets")

    def _host(self, guest: Guest, wire: Wire, heartbeat: Heartbeat, terms: dict[str, Any]) -> None:
        wire.channel.deadline, wire.reader.frames.max_records = None, MAX_RECORDS_BYTES
        with heartbeat:
            guest.lock.acquire()
        try:
            if guest.ending:
                raise Cancelled
            welcome = {
                "applied": guest.applied,
                "runner": self._runner.name,
                "max_tensor_bytes": self._max_tensor_bytes,
                "can_leave": True,
            }
            wire.send(
                "welcome", welcome if terms["session"] else welcome | {"session": guest.id, "secret": guest.secret}
            )
            guest.converse(wire, heartbeat, terms.get("awaited"))
            self._end(guest, "it left")
        except Cancelled:
            self._end(guest)
            if guest.ending != "it left":
                raise RefusedError(_ended(guest)) from None
        except OSError as error:
            self._cut_off(guest, wire.channel)
            raise ConnectionError(f"client {guest.number} lost its connection: {error}") from None
        except OpstreamError as error:
            self._end(guest, f"it was sent away: {str(error)[:1000]}")
            raise
        except BaseException as error:  # A kernel may even call ``sys.exit``.
            log.exception("client %d met a fault in the server", guest.number)
            self._end(guest, f"the server failed with {type(error).__name__}")
            raise RefusedError(f"the server failed with {type(error).__name__}") from None
        finally:
            guest.lock.release()

    def _notice_hangups(self) -> None:
        """A connection's own thread reads nothing while it runs ops, so it would not see that its client has gone."""
        with self._lock:
            connections = [(guest, guest.channel) for guest in self._guests.values() if guest.busy]
        for guest, channel in connections:
            if channel and channel.hung_up():
                self._cut_off(guest, channel)

    def _cut_off(self, guest: Guest, channel: Channel) -> None:
        """Pauses the guest's work and starts its grace period, unless it has a newer connection."""
        with self._lock:
            if guest.channel is channel:
                guest.channel, guest.expires = None, time.monotonic() + self._limits.grace
                guest.gate.pause()

    def _expire(self, now: float) -> None:
        away = f"it was away for longer than the grace period of {self._limits.grace:g} s"
        with self._lock:
            for guest in self._guests.values():
                if guest.expires is not None and guest.expires <= now:
                    guest.give_up("the server was stopped" if self._stopping else away)
            given_up = [guest for guest in self._guests.values() if guest.ending]
        for guest in given_up:
            if guest.lock.acquire(blocking=False):
                self._end(guest)
                guest.lock.release()

    def _end(self, guest: Guest, reason: str = "") -> None:
        """Frees all that a guest holds. The caller has its lock, and gives a reason unless it is given up already."""
        if guest.id not in self._guests:
            return
        guest.give_up(reason)
        try:
            guest.close()
        except Exception:
            log.exception("client %d's session failed as it was closed", guest.number)
        with self._lock:
            del self._guests[guest.id]
            self._endings[guest.id] = _ended(guest)
            if len(self._endings) > _REMEMBERED_ENDINGS:
                self._endings.popitem(last=False)
        release_free_memory()
        log.info("client %d is freed, because %s", guest.number, printable(str(guest.ending)))


def _ended(guest: Guest) -> str:
    return f"this client's session has ended, because {guest.ending}"


def _heartbeat(wire: Wire, interval: float) -> Heartbeat | None:
    """None if the system has no thread to spare."""
    try:
        return Heartbeat(wire, interval if 0.01 <= interval <= 10 else 0.01)
    except (RuntimeError, MemoryError):
        return None


def _recorded(session: Session, folder: Path, number: int) -> Session:
    """Trouble with the file goes to the log: it is no fault of the client's, whose work goes on."""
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
