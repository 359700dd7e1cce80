"""A client that writes the protocol's records by hand, so that it can get them wrong."""

import functools
import socket
import time
from unittest import mock

from ir.codec.frames import FrameWriter
from runners.remote.channel import Channel
from runners.remote.wire import PROTOCOL, Wire, proof


class Peer(Wire):
    def __init__(self, port, protocol=PROTOCOL, format_version=1):
        channel = Channel(socket.create_connection(("127.0.0.1", port)), time.monotonic() + 20)
        with mock.patch("runners.remote.wire.FrameWriter", functools.partial(FrameWriter, version=format_version)):
            super().__init__(channel, ("hello", protocol))
        _, _, self.nonce = self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.channel.close()

    def join(self, session=None, secret=None, **terms):
        known = {"session": session, "session_proof": proof(b"session", secret, self.nonce)}
        self.send("join", {"proof": b"", "heartbeat": 10.0} | known | terms)
        return self.receive()

    def refusal(self):
        self.flush()
        while (record := self.receive())[0] == "done":
            pass
        assert record[0] == "refused"
        return record[1]
