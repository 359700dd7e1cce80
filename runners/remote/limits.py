"""What a server allows."""

import attrs

from ir.memory import NO_LIMIT, default_memory


@attrs.frozen(kw_only=True)
class Limits:
    """Sizes are in bytes and times in seconds.

    Attributes:
        memory: For all clients together: tensors, prepared graphs, messages and kernels' scratch.
        client_memory: For one client.
        frame: For one tensor that a client sends.
        connections: Clients at once, counting those in their grace period.
        handshake: From a new connection until it has authenticated.
        grace: How long a client's tensors are kept after its connection breaks.
    """

    memory: int = attrs.field(factory=default_memory)
    client_memory: int = NO_LIMIT
    frame: int = 16 << 30
    connections: int = 256
    handshake: float = 10
    grace: float = 30
