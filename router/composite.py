"""What the functions of ``router.ops`` that record several ops share."""

from typing import Any

import attrs

from ir import DType, InvalidOpError
from ir.dim import differ
from ir.ops import check
from ir.ops.elementwise import Elementwise
from ir.tensor import as_number
from router.capturing import require
from router.emit import dtype_of_list, recorder_for
from router.tensor import Tensor, own_handle


@attrs.frozen
class Composite:
    """Stands where an op's class does in ``ir.ops.check``, so that an error names the function that was called."""

    name: str

    def invalid(self, problem: str) -> InvalidOpError:
        return InvalidOpError(f"{self.name}: {problem}")

    def tensors(self, **given: Any) -> list[Tensor]:
        """The arguments as tensors. Arrays and lists among them go where the tensors are."""
        tensors = [value for value in given.values() if isinstance(value, Tensor)]
        recorder = recorder_for(self.name, tensors)

        def converted(name: str, value: Any) -> Tensor:
            if value is None or as_number(value) is not None:
                raise self.invalid(f"{name} must be a tensor, not {value!r}")
            try:
                return recorder.from_operand(value, dtype_of_list(Elementwise, value, tensors))
            except InvalidOpError as error:
                raise self.invalid(str(error)) from None

        return [value if isinstance(value, Tensor) else converted(name, value) for name, value in given.items()]

    def alike(self, accepts: frozenset[DType], /, **given: Any) -> list[Tensor]:
        """As ``tensors``, for arguments that must have one dtype."""
        found = self.tensors(**given)
        self.check_dtype(accepts, **dict(zip(given, found, strict=True)))
        return found

    def check_dtype(self, accepts: frozenset[DType], /, **tensors: Tensor) -> None:
        check.dtypes(self, accepts, **{name: own_handle(tensor) for name, tensor in tensors.items()})

    def check_same_shape(self, **tensors: Tensor) -> None:
        """Named sizes that may differ become a condition of the graph."""
        (first, x), (second, y) = tensors.items()
        if differ(x.shape, y.shape):
            raise self.invalid(f"{first} {own_handle(x)} and {second} {own_handle(y)} must have one shape")
        for ours, theirs in zip(x.shape, y.shape, strict=True):
            require(ours == theirs, self.name)

    def check_broadcasts(self, target: Tensor, /, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            check.broadcasts_to(self, name, own_handle(tensor), target.shape)
