"""A server's address."""

import urllib.parse

import attrs

from runners.errors import BadRunnerError

DEFAULT_PORT = 7700


@attrs.frozen
class Address:
    host: str
    port: int
    tls: bool

    @classmethod
    def parse(cls, text: str) -> "Address":
        form = "a server's address is tcp://HOST:PORT or tls://HOST:PORT"
        if not isinstance(text, str):
            raise BadRunnerError(f"{form}, not a {type(text).__name__}")
        try:
            url = urllib.parse.urlsplit(text)
            port = url.port
        except ValueError as error:
            raise BadRunnerError(f"{form}: {error}") from None
        if url.username is not None or url.query:  # Not echoed, since it may hold a token.
            raise BadRunnerError(
                "an address holds no token or options; set OPSTREAM_TOKEN, or use runners.RemoteRunner"
            )
        if url.scheme not in ("tcp", "tls") or not url.hostname or url.path.strip("/") or port == 0:
            raise BadRunnerError(f"{form}, not {text!r}")
        return cls(url.hostname, port or DEFAULT_PORT, url.scheme == "tls")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'tls' if self.tls else 'tcp'}://{host}:{self.port}"
