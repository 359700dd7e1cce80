"""The runner's copies of PyTorch's tensors, and the check that they are still current."""

import concurrent.futures
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import attrs
import numpy as np
import torch
import xxhash

from router.client import Client
from router.importers.torch.compiling.layouts import as_real
from router.tensor import Tensor
from runners.cpus import cpu_count
from runners.torch.arrays import to_numpy

SETTLING_CALLS = 16
"""A weight that has changed is an input of its graphs, and a constant again once this many calls have left it alone."""

_BYTES_PER_THREAD = 8 << 20
_UNCOUNTED = -1  # The version of a copy whose tensor may have been written to without a count.


@attrs.define(eq=False)
class Copy:
    """One version of a tensor.

    Attributes:
        version: PyTorch's count of the writes to it, if it has one.
        checksum: It covers every byte, and so changes with a write through ``.data`` or NumPy too.
        value: The tensor on the runner, once something has needed it there.
        unsettled: The calls that are left until it may be a constant.
        is_constant: Whether a graph holds it.
        is_passing: Whether it is only kept in case the next call has the same argument.
    """

    tensor: weakref.ref[torch.Tensor]
    version: int | None
    checksum: Hashable
    unsettled: int
    value: Tensor | None = None
    is_constant: bool = False
    is_passing: bool = False
    is_current: bool = True


class Copies:
    """A copy lasts as long as its tensor is alive and unchanged.

    Attributes:
        has_stale_constants: Whether a copy that a graph holds has gone since this was last set to False.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._copies: dict[int, Copy] = {}  # By the id of the tensor.
        self.has_stale_constants = False

    def __contains__(self, tensor: torch.Tensor) -> bool:
        return id(tensor) in self._copies

    def of(self, tensors: Sequence[torch.Tensor], *, frozen: bool = False) -> list[Copy]:
        """A current copy of each. With ``frozen``, a tensor whose version counter is unchanged is not read."""
        found: list[Any] = list(map(self._copies.get, map(id, tensors)))
        doubtful = [
            place
            for place, copy in enumerate(found)
            if not (frozen and copy and (copy.version is None or copy.version == tensors[place]._version))
        ]
        if not doubtful:
            return found
        for place, checksum in zip(doubtful, _checksums([tensors[place] for place in doubtful]), strict=True):
            tensor = tensors[place]
            copy = self._copies.get(id(tensor))
            if copy and copy.checksum == checksum and (tensor.is_cpu or copy.version != _UNCOUNTED):
                copy.version = _version_of(tensor)
            else:
                copy = self._add(tensor, checksum, SETTLING_CALLS if copy else 0)
            found[place] = copy
        return found

    def value_of(self, copy: Copy, tensor: torch.Tensor, name: str | None = None) -> Tensor:
        if copy.value is None:
            copy.value = self._client.tensor(as_real(tensor), name=name)
        return copy.value

    def keep(self, values: Sequence[tuple[torch.Tensor, Tensor]]) -> None:
        """Notes that the runner has computed the same as each of these tensors holds."""
        for (tensor, value), checksum in zip(values, _checksums([tensor for tensor, _ in values]), strict=True):
            self._add(tensor, checksum, SETTLING_CALLS).value = value

    def note_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Version counters miss the writes of a fused optimiser, and batch norm's to its statistics."""
        trained = {id(one) for group in optimizer.param_groups for one in group["params"] if one.grad is not None}
        for key, copy in list(self._copies.items()):
            if key in trained or (type(tensor := copy.tensor()) is torch.Tensor and tensor.ndim == 1):
                copy.version = _UNCOUNTED

    def discard(self, key: int) -> None:
        """Frees the copy of the tensor with this id, if there is one."""
        if copy := self._copies.pop(key, None):
            copy.value, copy.is_current = None, False
            self.has_stale_constants |= copy.is_constant

    def clear(self) -> None:
        for key in list(self._copies):
            self.discard(key)

    def _add(self, tensor: torch.Tensor, checksum: Hashable, unsettled: int) -> Copy:
        self.discard(key := id(tensor))
        owner = weakref.ref(self)
        reference = weakref.ref(tensor, lambda _: copies.discard(key) if (copies := owner()) else None)
        self._copies[key] = copy = Copy(reference, _version_of(tensor), checksum, unsettled)
        return copy


def _version_of(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def _checksums(tensors: Sequence[torch.Tensor]) -> list[Hashable]:
    """To read a large model's weights takes as long as a decoder's token does, so the cores share that."""
    found: list[Hashable] = [None] * len(tensors)
    memories = []
    for place, tensor in enumerate(tensors):
        if tensor.is_cpu or tensor.is_inference():
            memories.append((place, to_numpy(as_real(tensor)).ravel("K").view(np.uint8).data))
        else:  # Off the host, the version counter has to do. It misses writes through ``.data``.
            found[place] = tensor.data_ptr(), tensor._version
    work = iter(sorted(memories, key=lambda pair: -pair[1].nbytes))

    def share() -> None:
        for place, memory in work:
            found[place] = xxhash.xxh3_64_intdigest(memory)

    if wanted := sum(memory.nbytes for _, memory in memories) // _BYTES_PER_THREAD:
        with concurrent.futures.ThreadPoolExecutor() as pool:
            for _ in range(min(wanted, cpu_count() - 1)):
                pool.submit(share)
            share()
    share()
    return [(one, x.shape, x.stride(), x.dtype) for one, x in zip(found, tensors, strict=True)]
