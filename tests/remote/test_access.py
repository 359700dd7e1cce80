"""Who may use a server: tokens, certificates, addresses, versions and sessions' secrets."""

import socket
import struct

import pytest
import trustme
from click.testing import CliRunner

from ir.codec.frames import MAGIC, VERSION
from router import Client
from router.cli import serve as serve_command
from runners import RemoteError, RemoteRunner
from runners.errors import BadRunnerError
from runners.remote import link
from runners.remote.credentials import client_context, read_token, server_context, token_from
from runners.remote.wire import PROTOCOL, proof
from tests.remote.peer import Peer
from tests.servers import ServerProcess

TOKEN = "open-sesame-0123456789"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca")
    for name, host in {"right": "127.0.0.1", "misnamed": "elsewhere.invalid"}.items():
        certificate = authority.issue_cert(host)
        certificate.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        certificate.private_key_pem.write_to_path(folder / f"{name}.key")
    (folder / "token").write_text(f"{TOKEN}\n")
    return folder


@pytest.fixture(scope="module")
def secure(pems):
    options = "--cert", pems / "right.crt", "--key", pems / "right.key", "--token-file", pems / "token"
    with ServerProcess(pems, *options) as server:
        yield server


def test_the_token_is_needed_but_is_never_on_the_wire_or_in_the_log(serve, proxy_to, monkeypatch):
    server = serve(env={"OPSTREAM_TOKEN": TOKEN})
    proxy = proxy_to(server)
    with pytest.raises(RemoteError, match="needs a token"):
        Client(proxy.address)
    with pytest.raises(RemoteError, match="token is wrong"):
        Client(RemoteRunner(proxy.address, token=TOKEN + "x"))
    monkeypatch.setenv("OPSTREAM_TOKEN", TOKEN)
    with Client(proxy.address) as client:
        assert client.tensor(2).item() == 2
        assert TOKEN not in repr(client) + repr(vars(RemoteRunner(proxy.address)))
    assert b"join" in proxy.up
    assert TOKEN.encode() not in proxy.up + proxy.down
    assert "token is wrong" in server.log
    assert TOKEN not in server.log

    with Peer(server.port) as first, Peer(server.port) as second:
        used = proof(b"token", TOKEN.encode(), first.nonce)
        assert first.join(proof=used)[0] == "welcome"
        assert second.join(proof=used) == ("refused", "the token is wrong")


def test_tls_hides_tensors_and_resumes(secure, pems, proxy_to):
    proxy, data = proxy_to(secure, [500_000, 3_000_000]), list(b"plain text") * 20_000
    with Client(RemoteRunner(f"tls://127.0.0.1:{proxy.port}", token=TOKEN, ca=pems / "ca")) as client:
        assert client.tensor(data).numpy().tolist() == data
    assert proxy.cuts == []
    assert struct.pack("<5q", *b"plain") not in proxy.up + proxy.down


@pytest.mark.parametrize("ca", [None, "other-ca"])
def test_a_certificate_of_another_authority_is_refused(secure, pems, ca):
    with pytest.raises(RemoteError, match="certificate is not trusted"):
        secure.client(token=TOKEN, ca=ca and pems / ca)


def test_a_certificate_for_another_host_is_refused(serve, pems):
    server = serve("--cert", pems / "misnamed.crt", "--key", pems / "misnamed.key")
    with pytest.raises(RemoteError, match=r"not trusted.*mismatch"):
        server.client(ca=pems / "ca")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "token").write_bytes(f"{TOKEN} \r\n\r\n".encode(encoding))
    assert read_token(tmp_path / "token") == token_from(f"\ufeff{TOKEN}\r") == TOKEN.encode()


BAD_PEMS = {
    "is empty": lambda data: b"",
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "no line feeds": lambda data: data.replace(b"\n", b"\r"),
    "no line -----BEGIN": lambda data: b"".join(data.splitlines(keepends=True)[1:-1]),
}


@pytest.mark.parametrize("cause", BAD_PEMS)
def test_a_pem_file_that_openssl_refuses_is_named_with_the_cause(pems, tmp_path, cause):
    cert, key = tmp_path / "bad.crt", tmp_path / "bad.key"
    cert.write_bytes(BAD_PEMS[cause]((pems / "right.crt").read_bytes()))
    key.write_bytes(BAD_PEMS[cause]((pems / "right.key").read_bytes()))
    with pytest.raises(BadRunnerError, match=f"bad.crt: .*{cause}"):
        server_context(cert, pems / "right.key")
    with pytest.raises(BadRunnerError, match=f"bad.key: .*{cause}"):
        server_context(pems / "right.crt", key)
    with pytest.raises(BadRunnerError, match=f"bad.crt: .*{cause}"):
        client_context(cert)


def test_the_key_of_another_certificate(pems):
    with pytest.raises(BadRunnerError, match="do not belong together"):
        server_context(pems / "right.crt", pems / "misnamed.key")


def test_the_wrong_scheme_gets_a_hint(server, secure):
    with pytest.raises(RemoteError, match="tls://"):
        Client(f"tcp://127.0.0.1:{secure.port}")
    with pytest.raises(RemoteError, match="tcp://"):
        Client(f"tls://127.0.0.1:{server.port}")


@pytest.mark.parametrize("given", ["", "--token-file token", "--cert right.crt --key right.key"])
@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_a_public_host_needs_both_a_token_and_tls(pems, host, given, monkeypatch):
    monkeypatch.chdir(pems)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would have listened"))
    with pytest.raises(BadRunnerError, match=r"needs a token.*and TLS.*--insecure"):
        CliRunner().invoke(serve_command.command, ["--host", host, *given.split()], catch_exceptions=False)


def test_resuming_needs_the_sessions_secret(server):
    with Peer(server.port) as owner:
        _, welcome = owner.join()
        for guess in (None, bytes(32)):
            with Peer(server.port) as stranger:
                assert stranger.join(welcome["session"], guess)[0] == "refused"
        owner.send("commit", 1, None)
        assert owner.receive() == ("done", 1)
        with Peer(server.port) as again:
            assert again.join(welcome["session"], welcome["secret"])[1]["applied"] == 1


def test_a_protocol_mismatch_names_both_versions(server, monkeypatch):
    with Peer(server.port, protocol=99) as peer:
        assert f"version 99, but the server version {PROTOCOL}" in peer.refusal()
    monkeypatch.setattr(link, "PROTOCOL", 99)
    with pytest.raises(RemoteError, match=f"version {PROTOCOL}, but this client speaks version 99"):
        server.client()


def test_a_format_mismatch_names_both_versions(server):
    with socket.create_connection(("127.0.0.1", server.port), 20) as connection:
        connection.sendall(MAGIC + struct.pack("<I", 99))
        server.wait_for_log(f"format version 99, but this opstream reads version 1 to {VERSION}")
