"""`opstream serve`: host a runner for clients on other machines."""

import functools
import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from ir.text import format_bytes
from router.cli import options
from router.cli.failures import BadInputError, warn
from runners.heap import share_one_heap
from runners.remote.address import DEFAULT_PORT
from runners.remote.credentials import read_token, server_context, token_from
from runners.remote.limits import Limits
from runners.remote.server import Server
from runners.routing.runner import RoutingRunner

_DEFAULTS = Limits()
_size = functools.partial(click.option, type=options.SIZE, metavar="SIZE")
_seconds = functools.partial(click.option, type=click.FloatRange(0, 1e6))


@click.command("serve", context_settings={"show_default": True})
@options.runner
@options.routes
@options.strict
@click.option("--host", default="127.0.0.1", help="Any address but loopback needs a token and TLS, or --insecure.")
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="0 picks a free port.")
@click.option("--token-file", type=options.PATH, help="The token that clients must know.  [default: $OPSTREAM_TOKEN]")
@click.option("--cert", type=options.PATH, help="The certificate chain for TLS, as PEM.")
@click.option("--key", type=options.PATH, help="Its private key, as PEM.")
@click.option("--insecure", is_flag=True, help="Let other machines connect without a token or TLS.")
@_size("--max-memory", "memory", help="The memory limit for all clients.  [default: half of the RAM]")
@_size("--max-client-memory", "client_memory", help="The memory limit for one client.  [default: --max-memory]")
@_size("--max-frame", "frame", default=format_bytes(_DEFAULTS.frame), help="The largest tensor in an upload.")
@click.option(
    "--max-connections", "connections", type=click.IntRange(1), default=_DEFAULTS.connections, help="Clients at once."
)
@_seconds("--handshake-timeout", "handshake", default=_DEFAULTS.handshake, help="Seconds for a client to authenticate.")
@_seconds("--grace", default=_DEFAULTS.grace, help="Seconds to wait for a client to reconnect.")
@click.option("--record", type=options.PATH, metavar="DIR", help="Write each client's stream to a file there.")
def command(
    runner: str,
    routes: dict[str, str],
    strict: bool,
    host: str,
    port: int,
    token_file: Path | None,
    cert: Path | None,
    key: Path | None,
    insecure: bool,
    record: Path | None,
    **given_limits: Any,
) -> None:
    """Run streams for clients, until SIGTERM or Ctrl-C. The log goes to standard error."""
    share_one_heap()
    if record:
        try:
            record.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadInputError(f"cannot record to {record}: {error.strerror}") from None
    if key and not cert:
        raise BadInputError("--key needs --cert")
    token = read_token(token_file) if token_file else token_from(None)
    tls = server_context(cert, key) if cert else None
    routing = RoutingRunner(runner, routes, strict=strict)
    limits = Limits(**{name: value for name, value in given_limits.items() if value is not None})
    server = Server(routing, host, port, token=token, tls=tls, insecure=insecure, limits=limits, record=record)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: server.stop())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("opstream").setLevel(logging.INFO)
    print(f"listening on {server.address}", flush=True)
    if insecure and not (token and tls):
        warn("--insecure: " + ("tensors travel unencrypted" if token else "anyone who reaches this port can use it"))
    if not server.serve():
        sys.stderr.flush()
        os._exit(0)  # A kernel is still running, and the interpreter cannot safely shut down under it.
