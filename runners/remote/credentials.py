"""Reads tokens, certificates and keys, and explains what is wrong with a bad file."""

import os
import re
import ssl
from pathlib import Path

from runners.errors import BadRunnerError

_MAX_BYTES = 1 << 20
_UTF_16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def token_from(text: str | None) -> bytes | None:
    """The token in ``text``, or else in ``$OPSTREAM_TOKEN``, without whitespace or a byte-order mark."""
    text = os.environ.get("OPSTREAM_TOKEN", "") if text is None else text
    if not isinstance(text, str):
        raise BadRunnerError(f"a token is a str, not a {type(text).__name__}")
    return text.lstrip("\ufeff").strip().encode(errors="surrogateescape") or None


def read_token(path: Path) -> bytes | None:
    data = _read(path, "token")
    try:
        token = data.decode("utf-16" if data.startswith(_UTF_16_MARKS) else "utf-8-sig").strip()
    except UnicodeError:
        raise BadRunnerError(f"the token file {path} is not text") from None
    if len(token.splitlines()) != 1:
        raise BadRunnerError(f"the token file {path} must hold one line, but {'has more' if token else 'is empty'}")
    return token_from(token)


def server_context(cert: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        _check_pem(cert, "certificate")
        _check_pem(key or cert, "private key")
        mismatch = getattr(error, "reason", None) in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
        problem = "they do not belong together" if mismatch else error
        raise BadRunnerError(f"cannot use the certificate {cert} with the key {key or cert}: {problem}") from None
    return context


def client_context(ca: str | os.PathLike[str] | None) -> ssl.SSLContext:
    """Trusts the certificates in ``ca``, or else in ``$OPSTREAM_CA``, or else the system's."""
    ca = ca or os.environ.get("OPSTREAM_CA") or None
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        if ca:
            _check_pem(Path(ca), "certificate")
        raise BadRunnerError(f"cannot read certificates from {ca}: {error}") from None


def _check_pem(path: Path, what: str) -> None:
    """Raises an error that says why OpenSSL refused a file, since OpenSSL's own errors seldom do."""
    data, label = _read(path, what), what.upper()
    if not data.strip():
        problem = "it is empty"
    elif data.startswith(_UTF_16_MARKS):
        problem = "it is UTF-16 text; save it as ASCII or UTF-8"
    elif not re.search(f"-----BEGIN [A-Z ]*{label}-----".encode(), data):
        problem = f"it has no line -----BEGIN {label}-----, as PEM does"
    elif b"\n" not in data.strip():
        problem = "it has no line feeds; save it with Unix or Windows line ends"
    elif what == "private key" and b"ENCRYPTED" in data:
        problem = "it is encrypted; remove the passphrase with openssl pkey"
    else:
        return
    raise BadRunnerError(f"cannot read the {what} from {path}: {problem}")


def _read(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_BYTES)
    except OSError as error:
        raise BadRunnerError(f"cannot read the {what} from {path}: {error.strerror}") from None
