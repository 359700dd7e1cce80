"""Tells whether anything still sees a tensor's memory, which PyTorch has no public way to ask."""

import weakref

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack, to_dlpack  # type: ignore[attr-defined]

from runners.interpreter import Values
from runners.torch.faults import record_of, with_errors
from runners.updates import Ownership, is_dense

_lenders = weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage]()


def loan_of(tensor: Tensor) -> Tensor:
    """The same memory under a storage of its own, which lives for as long as any view of the loan does."""
    return from_dlpack(to_dlpack(tensor))


class Loans(Ownership):
    """An update's result is handed on as a loan. If that dies when the plan lets go of it, the memory is the plan's."""

    def may_claim(self, value: Tensor) -> bool:
        return value.untyped_storage() in _lenders

    def claim(self, values: Values, handle: int) -> bool:
        value = values[handle]
        if not (self.may_claim(value) and is_dense(value.shape, value.stride(), 1)):
            return False
        loan, lender = weakref.ref(value.untyped_storage()), _lenders[value.untyped_storage()]
        empty, layout, record = (
            value.new_empty(0),
            (value.storage_offset(), value.shape, value.stride()),
            record_of(value),
        )
        del value, values[handle]
        survivor = loan()
        values[handle] = with_errors(empty.set_(lender if survivor is None else survivor, *layout), [record])
        return survivor is None

    def track(self, value: Tensor) -> Tensor:
        if value.storage_offset() or self.may_claim(value):
            return value
        loan = loan_of(value)
        _lenders[loan.untyped_storage()] = value.untyped_storage()
        return with_errors(loan, [record_of(value)])
