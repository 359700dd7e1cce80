"""What an ATen op does to memory, as far as its schema and its name tell."""

import enum
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import torch

from router.importers.torch.eager import operands_of

_READS = {"_local_scalar_dense", "item", "is_nonzero"}
_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_RANDOM_FILLS = {"bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal_", "random_", "uniform_"}
_OVERWRITES = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", *_RANDOM_FILLS}
_KEEP_VALUES = {"resize_", "resize_as_", "set_", "record_stream", "detach_", "requires_grad_"}
_CHOICES = {"argmax", "argmin", "argsort", "kthvalue", "max", "median", "min", "mode", "nanmedian", "sort", "topk"}
_BATCH_NORMS = {"batch_norm", "native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}


class Kind(enum.Enum):
    COMPUTES = enum.auto()
    READS = enum.auto()  # It gives Python a number.
    KEEPS = enum.auto()  # It changes a tensor's shape or storage, and no element.
    EXCHANGES = enum.auto()  # With other processes. It may write to any operand, even after it has returned.
    ALLOCATES = enum.auto()
    DRAWS = enum.auto()  # Random numbers that depend on no tensor's values.


@attrs.frozen
class Effects:
    """Those of one op.

    Attributes:
        name: With its library, and without its overload: ``aten.add``.
        chooses: Whether it returns indices that depend on how ties fall.
    """

    name: str
    kind: Kind
    chooses: bool
    _parameters: tuple[str, ...]
    _written: tuple[str, ...]
    _overwritten: tuple[str, ...]
    _is_batch_norm: bool

    @property
    def source(self) -> str:
        """The name for data that it has made: ``bernoulli``."""
        return self.name.partition(".")[2].strip("_")

    def written(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        if self._is_batch_norm:  # Their schemas do not say that they update the running statistics.
            training = dict(zip(self._parameters, args, strict=False))["training"]
            return self._tensors([*self._written, *("running_mean", "running_var") * training], args, kwargs)
        return self._tensors(self._written, args, kwargs) if self._written else []

    def read(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[bool]:
        """For each of ``operands_of`` the call, whether its old value may matter."""
        if not self._overwritten:
            return [True] * len(operands_of(args, kwargs))
        given = (*zip(self._parameters, args, strict=False), *kwargs.items())
        return [name not in self._overwritten for name, value in given for _ in operands_of([value], {})]

    def _tensors(self, names: Iterable[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
        given = dict(zip(self._parameters, args, strict=False), **kwargs)
        return operands_of([given.get(name) for name in names], {})


@functools.cache
def effects_of(op: Any) -> Effects:
    library, _, name = op._schema.name.partition("::")
    own = name if library == "aten" else ""
    parameters = op._schema.arguments
    keeps_values = own in _KEEP_VALUES or torch.Tag.inplace_view in op.tags
    written = [one for one in parameters if one.alias_info and one.alias_info.is_write and not keeps_values]
    overwritten = [one.name for one in written if (own and one.kwarg_only and one.is_out) or own in _OVERWRITES]
    sources = [one for one in parameters if "Tensor" in str(one.type) and one.name not in overwritten]
    if keeps_values:
        kind = Kind.KEEPS
    elif library == "c10d":
        kind = Kind.EXCHANGES
    elif torch.Tag.nondeterministic_seeded in op.tags and (not sources or own.endswith("_like")):
        kind = Kind.DRAWS
    else:
        kind = Kind.READS if own in _READS else Kind.ALLOCATES if own in _ALLOCATIONS else Kind.COMPUTES
    names, targets = (tuple(one.name for one in group) for group in (parameters, written))
    return Effects(f"{library}.{name}", kind, own in _CHOICES, names, targets, tuple(overwritten), own in _BATCH_NORMS)
