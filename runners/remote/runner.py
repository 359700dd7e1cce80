"""The runner that forwards to a server."""

import copy
import math
import os

import attrs

from ir import OpIr
from runners.errors import BadRunnerError
from runners.remote.address import Address
from runners.remote.credentials import client_context, token_from
from runners.remote.link import Endpoint
from runners.remote.session import RemoteSession
from runners.runner import Runner
from runners.session import Session


def check_timeout(timeout: object) -> None:
    if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise BadRunnerError(f"timeout must be a number of seconds above 0, not {timeout!r}")


class RemoteRunner(Runner):
    """Whichever runner ``opstream serve`` hosts at ``address``: ``tcp://host:port`` or ``tls://host:port``.

    Args:
        token: The server's token; by default ``$OPSTREAM_TOKEN``. It is never sent.
        ca: A PEM file of the certificates to trust; by default ``$OPSTREAM_CA``, or else the system's.
        timeout: The seconds after which a silent server counts as lost. A kernel may take longer.
    """

    in_process = needs_fallback = False

    def __init__(
        self, address: str, token: str | None = None, ca: str | os.PathLike[str] | None = None, timeout: float = 30
    ) -> None:
        check_timeout(timeout)
        place = Address.parse(address)
        if ca is not None and not place.tls:
            raise BadRunnerError(f"ca is given, but {place} is not encrypted; use tls://")
        tls = client_context(ca) if place.tls else None
        self._endpoint = Endpoint(place, token_from(token), tls, min(timeout, 1e6))

    @property
    def name(self) -> str:
        return str(self._endpoint.address)

    def declines(self, op: OpIr) -> str | None:
        return None

    def open(self) -> Session:
        return RemoteSession(self._endpoint)

    def without_fallback(self) -> Runner:
        strict: RemoteRunner = copy.copy(self)
        strict._endpoint = attrs.evolve(self._endpoint, strict=True)
        return strict
