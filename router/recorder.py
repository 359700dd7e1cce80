"""What a client and a capture have in common: the internal interface that records ops, and the public one on top."""

import abc
import collections
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import ir
from ir import Constant, Dim, DType, Graph, InvalidOpError, NewHandle, OpIr, TensorIr
from ir.builder import temporary_handle
from ir.dim import bounds, described, dims_in, same
from ir.dtype import Array, DTypeLike
from ir.errors import WrongTypeError
from ir.graph import check_graph
from ir.op import schema_of, stamp
from ir.options import Sizes
from ir.readings import check_known
from ir.tensor import Number, default_dtype
from ir.verify import verify_op
from router.arguments import bind_inputs, check_stateless
from router.arrays import private_copy
from router.origins import caller_origin
from router.ranges import range_between
from router.tensor import Operand, Tensor, active_capture
from runners.device_array import AnyArray
from runners.errors import ExecutionError, Failure


class Recorder(abc.ABC):
    """Takes ops and returns lazy tensors. It is not exported, so its members may change between releases.

    Attributes:
        client: A weak reference to the public object. Each tensor holds a strong one, as its ``client``.
        new_id: Allocates the id of a handle.
        live: The handles that a ``Tensor`` refers to, by id.
        dims: The named sizes that its ops may use.
        counts: For a capture, the named size that is the number of a tensor's nonzero elements, by its handle's id.
        empty: The ids from ``create_empty_handle`` that no registered op has used yet.
        dropped: The ids of deleted tensors, which are yet to be removed from ``live``.
    """

    is_capture = False

    def __init__(self, client: "BaseClient", new_id: NewHandle, dropped: collections.deque[int]) -> None:
        self.client = weakref.ref(client)
        self.new_id = new_id
        self.is_open = True
        self.live: dict[int, TensorIr] = {}
        self.dims: dict[str, Dim] = {}
        self.counts: dict[int, int] = {}
        self.empty: set[int] = set()
        self.dropped = dropped

    def record(self, op: OpIr, skip: int = 3) -> tuple[Tensor, ...]:
        """Records an op that ``create`` has checked. The search for its origin skips ``skip`` stack frames."""
        if op.origin is None:
            stamp(op, caller_origin(skip))
        outputs = op.outputs
        tensors = (Tensor(self, outputs[0]),) if len(outputs) == 1 else self.tensors_for(outputs)
        self.append(op)
        return tensors

    def tensors_for(self, handles: Iterable[TensorIr]) -> tuple[Tensor, ...]:
        return tuple([Tensor(self, handle) for handle in handles])

    def call(self, graph: Graph, values: Iterable[Any]) -> tuple[Tensor, ...]:
        """Replays ``graph`` on tensors or arrays that match its inputs."""
        inputs = [value if isinstance(value, Tensor) else self.from_operand(value) for value in values]
        return self.replay(graph, tuple(map(self.handle_of, inputs)))

    def as_tensor(self, value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else self.from_operand(value)

    def from_operand(self, data: Any, dtype: DType | None = None) -> Tensor:
        """A tensor for an array that was passed where a tensor is expected."""
        return self.from_array(private_copy(data, dtype), None)

    def size_from(self, x: Tensor, like: Dim) -> int:
        """The one element of ``x``, as a size in the range of ``like``. A client waits for it."""
        op = ir.AsSizeOpIr.create(self.handle_of(x), like, temporary_handle)
        stamp(op, caller_origin())
        return read_size(op, x)

    @abc.abstractmethod
    def check_open(self, tensor: Tensor | None = None) -> None:
        """Raises if this recorder, and so ``tensor``, can no longer be used."""

    @abc.abstractmethod
    def handle_of(self, tensor: Tensor) -> TensorIr:
        """The handle under which this recorder knows ``tensor``."""

    @abc.abstractmethod
    def from_array(self, array: AnyArray, name: str | None) -> Tensor:
        """A tensor for an array that will not be modified, without a copy."""

    @abc.abstractmethod
    def from_constant(self, name: str, constant: Constant) -> Tensor:
        """A tensor for a graph's constant. If the graph holds a tensor that is usable here, no data is copied."""

    @abc.abstractmethod
    def append(self, op: OpIr) -> None: ...

    @abc.abstractmethod
    def replay(self, graph: Graph, inputs: tuple[TensorIr, ...]) -> tuple[Tensor, ...]: ...

    @abc.abstractmethod
    def read(self, tensor: Tensor) -> Array:
        """The tensor's value, which is read-only unless the caller has the only reference."""

    def export(self, tensor: Tensor) -> AnyArray:
        """As ``read``, but a value that is on a device stays there."""
        return self.read(tensor)


def read_size(op: ir.AsSizeOpIr, x: Tensor) -> int:
    """The value that ``x``, the input of ``op``, gives its named size."""
    (low, high), value = bounds(op.size), int(x.item())
    if not low <= value <= high:
        problem = f"the data gives {value}, which the size {described(dims_in(op.size).popitem()[1])} cannot be"
        raise Failure.of(op, ExecutionError(problem)).error()
    return value


class BaseClient:
    """The public methods of both a client and a capture. During a capture, the ops that they record go to it."""

    _recorder: Recorder

    def tensor(self, array: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
        """A tensor with a copy of ``array``, converted to ``dtype`` if that is given.

        It takes numbers, lists, and any DLPack array on any device, such as a ``torch.Tensor``.
        """
        if name is not None and not isinstance(name, str):
            raise InvalidOpError(f"a tensor's name must be a string, not {name!r}")
        self._recorder.check_open()
        return self._recorder.from_array(private_copy(array, dtype), name)

    def tensors(self, arrays: Mapping[str, Any], dtype: DTypeLike | None = None) -> dict[str, Tensor]:
        """A named tensor for each array, such as a checkpoint's weights."""
        if not hasattr(arrays, "items"):
            raise WrongTypeError(
                f"tensors takes a dict of arrays by name, not a {type(arrays).__name__}; for each array, call tensor"
            )
        found = {}
        for name, array in arrays.items():
            try:
                found[name] = self.tensor(array, dtype, name)
            except InvalidOpError as error:
                raise InvalidOpError(f"{name!r}: {error}") from None
        return found

    def full(self, shape: Sizes, value: Number, dtype: DTypeLike | None = None) -> Tensor:
        """A tensor filled with ``value``, whose type sets the default dtype: f32, i64 or bool."""
        return self._create(ir.FullOpIr, shape, value, default_dtype(value) if dtype is None else dtype)

    def zeros(self, shape: Sizes, dtype: DTypeLike = DType.F32) -> Tensor:
        return self.full(shape, 0, dtype)

    def ones(self, shape: Sizes, dtype: DTypeLike = DType.F32) -> Tensor:
        return self.full(shape, 1, dtype)

    def arange(
        self, start: Operand, end: Operand | None = None, step: Operand = 1, dtype: DTypeLike | None = None
    ) -> Tensor:
        """As Python's ``range``. The default dtype is i64, or if an argument is a float, f32 or that tensor's.

        With a tensor among the arguments, the length depends on data.
        """
        given: tuple[Any, Any, Any] = (0, start, step) if end is None else (start, end, step)
        if any(isinstance(bound, Tensor) for bound in given):
            return range_between(given, dtype)
        return self._create(ir.ArangeOpIr, *given, default_dtype(*given) if dtype is None else dtype)

    def create_empty_handle(self) -> int:
        """The id for a tensor that an op is about to create."""
        target = self._target()
        handle = target.new_id()
        target.empty.add(handle)
        return handle

    def register(self, op: OpIr) -> tuple[Tensor, ...]:
        """Records ``op``, and returns a lazy tensor for each of its outputs."""
        target = self._target()
        verify_op(op)
        check_known(target.dims, schema_of(type(op)).options(op))
        for tensor in op.inputs:
            if not same(target.live.get(tensor.id), tensor):
                raise op.invalid(
                    f"its input {tensor} is not a live tensor of this client: keep its Tensor until the op is "
                    "registered, and move another client's with .to(client)"
                )
        handles = {tensor.id for tensor in op.outputs}
        if len(handles) < len(op.outputs) or not handles <= target.empty:
            raise op.invalid("each output needs a handle of its own from create_empty_handle; register an op only once")
        target.empty -= handles
        return target.record(op)

    def run(self, graph: Graph, /, *args: Any, **kwargs: Any) -> Any:
        """Replays ``graph`` on arrays or tensors, by position or by name. The result has the captured structure."""
        check_graph("run", graph)
        check_stateless("run", graph)
        return graph.result.build(iter(self._target().call(graph, bind_inputs(graph, args, kwargs))))

    def _target(self) -> Recorder:
        target = active_capture.recorder or self._recorder
        target.check_open()
        return target

    def _create(self, op_class: type[OpIr], *options: Any) -> Tensor:
        target = self._target()
        check_known(target.dims, options)
        return target.record(op_class.create(*options, target.new_id))[0]
