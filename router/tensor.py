"""A lazy, immutable tensor."""

import math
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

import attrs
import numpy as np
import numpy.typing as npt

from ir import DType, InvalidOpError, TensorIr
from ir.dim import surely
from ir.dtype import Array
from ir.errors import WrongTypeError
from ir.tensor import Number, Shape
from runners.device_array import AnyArray

if TYPE_CHECKING:
    from torch import Tensor as TorchTensor

    from router.methods import OpMethods
    from router.recorder import BaseClient, Recorder
else:
    OpMethods = object  # router.methods adds its members to Tensor.


class _ActiveCapture(threading.local):
    """Not a context variable, which a thread or task that the captured function starts would inherit permanently."""

    recorder: "Recorder | None" = None


active_capture = _ActiveCapture()


class Tensor(OpMethods):
    """A handle to a value that may not have been computed yet. Clients and ops create them.

    Its shape and dtype are known at once. Reading it runs what is queued, and dropping it frees its value. The
    functions of ``router.ops`` that take a tensor first, except the backward ones, are also its methods.
    """

    __slots__ = ("__weakref__", "_client", "_ir", "_recorder", "name")
    __hash__ = object.__hash__

    def __init__(self, recorder: "Recorder", handle: TensorIr, name: str | None = None) -> None:
        self._recorder = recorder
        self._client = recorder.client()
        self._ir = recorder.live[handle.id] = handle
        self.name = name

    def __del__(self) -> None:
        try:  # noqa: SIM105
            self._recorder.dropped.append(self._ir.id)
        except AttributeError:  # Ctrl-C interrupted __init__.
            pass

    @property
    def shape(self) -> Shape:
        return self._ir.shape

    @property
    def dtype(self) -> DType:
        return self._ir.dtype

    @property
    def ndim(self) -> int:
        return len(self._ir.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._ir.size

    @property
    def T(self) -> "Tensor":
        """The tensor with its axes in reverse order."""
        return self.permute(tuple(reversed(range(self.ndim))))

    @property
    def client(self) -> "BaseClient":
        """The client that holds it, or the capture, which creates tensors and runs graphs as a client does."""
        assert self._client is not None  # The client was alive when this tensor was created.
        return self._client

    @property
    def ir(self) -> TensorIr:
        """Its handle, for an op's ``create``."""
        if self._recorder.is_capture:
            self._recorder.check_open(self)
        capture = active_capture.recorder
        return capture.handle_of(self) if capture else self._ir

    def numpy(self) -> Array:
        """The value, as a new writable array."""
        array = self._value()
        return array if array.flags.writeable else array.copy()

    def torch(self) -> "TorchTensor":
        """The value, as a new contiguous ``torch.Tensor`` on the runner's device: the CPU, unless that is a GPU."""
        from runners.torch.exchange import to_torch

        return to_torch(self._exported())

    def to(self, client: "BaseClient") -> "Tensor":
        """The same value as a tensor of ``client``. Moving it from another client computes it."""
        if not hasattr(client, "create_empty_handle"):
            raise InvalidOpError(f"to takes a Client, not {client!r}; for another dtype, use cast")
        recorder = recorder_of(client)
        recorder.check_open()
        return self if recorder is self._recorder else recorder.from_array(self._exported(), self.name)

    def item(self) -> Any:
        """Its only element, as a Python number."""
        if surely(self.size != 1):
            raise InvalidOpError(
                f"a tensor {self._ir} has {self.size} elements, so it is not one number or truth value"
            )
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidOpError("a Tensor is immutable, so it cannot be exported without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        if self.dtype is DType.BF16 or options.get("copy") is False:
            raise BufferError("DLPack export makes a copy, through NumPy, which cannot export bf16; use .torch()")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.shape or not self.dtype.is_integer:
            raise WrongTypeError(f"only a 0-d integer tensor can stand for an int, not {self._ir}")
        return int(self)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    def __trunc__(self) -> int:
        return int(self)

    def __floor__(self) -> Any:
        return math.floor(self.item())

    def __ceil__(self) -> Any:
        return math.ceil(self.item())

    def __format__(self, spec: str) -> str:
        """With a spec, as in ``f"{loss:.2f}"``, formats its only element. Without one, nothing is read."""
        if spec and surely(self.size != 1):
            raise WrongTypeError(f"the format {spec!r} is for one number, not a tensor {self._ir}; print its .numpy()")
        return format(self.item(), spec) if spec else str(self)

    def __pos__(self) -> Self:
        return self

    def __contains__(self, value: Any) -> bool:
        equal = self == value
        return bool(equal.any() if isinstance(equal, Tensor) else equal)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise immutable()

    def __delitem__(self, index: Any) -> NoReturn:
        raise immutable()

    def __len__(self) -> int:
        if not self.shape:
            raise WrongTypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise WrongTypeError("a Tensor is a handle on its client and cannot be pickled; pickle its .numpy()")

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r}: {self._ir}>" if self.name else f"<Tensor {self._ir}>"

    def _value(self) -> Array:
        return (active_capture.recorder or self._recorder).read(self)

    def _exported(self) -> AnyArray:
        return (active_capture.recorder or self._recorder).export(self)


def recorder_of(holder: "Tensor | BaseClient") -> "Recorder":
    """The recorder behind a tensor or a client. A function, because a member of either class would be public."""
    return holder._recorder  # noqa: SLF001


def own_handle(tensor: Tensor) -> TensorIr:
    """The tensor's handle in its own recorder. Unlike ``tensor.ir``, this never adds it to the active capture."""
    return tensor._ir  # noqa: SLF001


def immutable() -> WrongTypeError:
    return WrongTypeError(
        "a Tensor is immutable; make a new one with ops.where, ops.scatter or ops.dynamic_update_slice, "
        "or change the array that its .numpy() gives"
    )


TensorLike: TypeAlias = Tensor | npt.ArrayLike
"""A tensor or an array. An op needs at least one of its arguments to be a tensor."""

Operand: TypeAlias = TensorLike | Number


@attrs.frozen(eq=False)
class HeldTensor:
    """The source of a graph's constant that stays on its client until it has to be saved or moved."""

    tensor: Tensor

    def read(self) -> Array:
        return recorder_of(self.tensor).read(self.tensor)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the value, as a saved file does."""
        return np.asarray, (self.read(),)
