import gc

import torch


def compiled(function, dynamic=None, **options):
    """Unless a test says otherwise, it is an error for anything to fall back to PyTorch."""
    return torch.compile(function, backend="opstream", dynamic=dynamic, options={"strict": True, **options})


def bytes_of(tensors):
    return sum(tensor.nbytes for tensor in tensors)


def stored_bytes(client):
    gc.collect()
    client.sync()
    return client.stats().stored_bytes


def crossing(link, work):
    """The bytes that go to the server and back during `work`."""
    up, down = len(link.up), len(link.down)
    work()
    return len(link.up) - up, len(link.down) - down
