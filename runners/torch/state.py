"""State that stays in a CUDA graph's own buffers from one replay to the next."""

import weakref
from collections.abc import Mapping

import torch
from torch import Tensor

from runners.interpreter import Values
from runners.torch.faults import record_of, with_errors
from runners.torch.ownership import loan_of


class StateBuffers:
    """Lends each buffer out as an output, and takes it back as an input, if nothing else can still see it.

    Args:
        inputs: For the position of each output that is state, the handle of the input that it becomes.
        buffers: The buffers of all inputs, by handle.
    """

    def __init__(self, inputs: Mapping[int, int], buffers: Values) -> None:
        self.inputs = {position: handle for position, handle in inputs.items() if buffers[handle].numel()}
        self._buffers = {handle: buffers[handle] for handle in self.inputs.values()}
        self._loans: list[weakref.ref[torch.UntypedStorage]] = []

    def store(self, results: list[Tensor]) -> list[Tensor]:
        """The last step of a capture. It puts the new state in its buffers, where an op has not done so already."""
        own = {position: self._buffers[handle] for position, handle in self.inputs.items()}
        memory = {buffer.untyped_storage().data_ptr() for buffer in own.values()}
        in_place = {position for position, buffer in own.items() if _is_same(results[position], buffer)}
        for position, result in enumerate(results):
            if position not in in_place and result.untyped_storage().data_ptr() in memory:
                results[position] = result.clone()
        for position in own.keys() - in_place:
            results[position] = own[position].copy_(results[position])
        return results

    def lend_outputs(self) -> dict[int, Tensor]:
        return {position: self._lend(handle) for position, handle in self.inputs.items()}

    def reclaim(self, values: Values) -> bool:
        """Whether the buffers may be written to. If so, the inputs that they already hold are gone from ``values``."""
        returned = [handle for handle, buffer in self._buffers.items() if _is_same(values[handle], buffer)]
        records = {handle: record_of(values.pop(handle)) for handle in returned}
        self._loans = [loan for loan in self._loans if loan() is not None]
        if not self._loans:
            return True
        values.update({handle: with_errors(self._lend(handle), [record]) for handle, record in records.items()})
        return False

    def _lend(self, handle: int) -> Tensor:
        loan = loan_of(self._buffers[handle])
        self._loans.append(weakref.ref(loan.untyped_storage()))
        return loan


def _is_same(tensor: Tensor, buffer: Tensor) -> bool:
    """For a tensor of the buffer's shape and dtype."""
    return tensor.data_ptr() == buffer.data_ptr() and tensor.is_contiguous()
