"""Makes state of the buffers that ``forward`` changes: in place, which export reports, or by assignment."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import attrs
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.overrides import TorchFunctionMode

from ir import UnsupportedOpError
from router.capturing import keep_state
from router.importers.torch.arrays import overlap, overlaps_itself
from router.importers.torch.lowering import Weight
from router.importers.torch.snapshot import Snapshot, held_tensors, registered
from router.tensor import Tensor

_NOT_STATE = (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION, OutputKind.TOKEN)
_COPIES = (torch.Tensor.copy_, torch.Tensor.__setitem__, torch.ops.aten.copy_.default)


class _ExplicitCopies(TorchFunctionMode):
    """Export replaces a copy into a whole buffer with its source, so that must have the buffer's shape and dtype."""

    def __init__(self, targets: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._targets = list(targets)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _COPIES and len(args) > 1 and any(args[0] is target for target in self._targets):
            if func is torch.Tensor.__setitem__:  # It broadcasts by itself.
                args = *args[:2], args[2].to(args[0].dtype) if torch.is_tensor(args[2]) else args[2]
            elif torch.is_tensor(args[1]):
                args = args[0], args[1].to(args[0].dtype).expand_as(args[0]), *args[2:]
            else:
                return args[0].fill_(args[1])
        return func(*args, **kwargs or {})


@attrs.define
class Assignments:
    """What one traced call assigns to the module's attributes.

    Attributes:
        settled: Buffers that only the first call assigns, which so are no state.
        buffers: The other buffers that it gives a new tensor of the same shape and dtype.
        others: All the other attributes that it changes.
        aliases: The pairs of attributes that it leaves on the same memory, the first of which is in ``buffers``.
        overlapping: Those of ``buffers`` whose new elements share memory, as after ``expand``.
    """

    settled: Collection[str] = ()
    buffers: list[str] = attrs.field(factory=list, init=False)
    others: list[str] = attrs.field(factory=list, init=False)
    aliases: list[tuple[str, str]] = attrs.field(factory=list, init=False)
    overlapping: list[str] = attrs.field(factory=list, init=False)

    def watch(self, module: torch.nn.Module, call: Callable[[], Any]) -> tuple[Any, list[torch.Tensor]]:
        """The result of ``call``, and the new values of ``buffers``."""
        before, old = Snapshot(module), registered(module)
        with _ExplicitCopies(old.values()):
            result = call()
        changes, new = before.changes(), registered(module)
        self.buffers = [name for name in changes if name not in self.settled and _alike(old.get(name), new.get(name))]
        self.others = [name for name in changes if name not in self.buffers]
        pairs = itertools.product(
            self.buffers, [pair for pair in held_tensors(module) if pair[1].layout is torch.strided]
        )
        self.aliases = [(a, b) for a, (b, one) in pairs if a != b and new[a].untyped_storage() is one.untyped_storage()]
        self.overlapping = [name for name in self.buffers if overlaps_itself(new[name])]
        return result, [new[name] for name in self.buffers]


class State:
    """The state of a program, whose last outputs are the new values of the buffers that were ``assigned``.

    Args:
        module: Holds the start values.
        prefix: What the program has in front of their names.
    """

    def __init__(
        self, program: ExportedProgram, module: torch.nn.Module, assigned: Assignments, prefix: str = ""
    ) -> None:
        tensors, outputs = registered(module), program.graph_signature.output_specs
        written = {
            str(spec.target).removeprefix(prefix): position
            for position, spec in enumerate(outputs)
            if spec.kind not in _NOT_STATE
        }
        refuse_changes([name for name in written if name not in tensors])
        self._positions = written | dict(zip(assigned.buffers, itertools.count(len(outputs) - len(assigned.buffers))))
        self.weights = {id(one): Weight(name, one) for name, one in tensors.items() if name in self._positions}
        self._check_memory(held_tensors(module), written, assigned)

    def keep(self, outputs: Sequence[Tensor], tensor_of: Callable[[Weight], Tensor]) -> None:
        """Makes it the state of the capture under way, in which the program has given these outputs."""
        for weight in self.weights.values():
            keep_state(tensor_of(weight), outputs[self._positions[weight.name]])

    def _check_memory(
        self, held: Iterable[tuple[str, torch.Tensor]], written: Collection[str], assigned: Assignments
    ) -> None:
        """A trace gives each name its own memory, so a write would not reach the other names that see it."""
        shared = [(a, b) for a, b in assigned.aliases if a in written or b in written]
        for state, (name, tensor) in itertools.product(self.weights.values(), held):
            if name != state.name and tensor.layout is torch.strided and overlap(state.tensor, tensor):
                shared.append((state.name, name))
        _refuse(f"forward changes {a!r}, which shares memory with {b!r}; give it a clone" for a, b in shared)
        _refuse(
            f"forward writes to {one.name!r}, whose elements overlap, as after expand; give it a clone"
            for one in self.weights.values()
            if one.name in written and (one.name in assigned.overlapping or overlaps_itself(one.tensor))
        )


def refuse_changes(names: Iterable[str]) -> None:
    _refuse(
        f"forward changes {name!r}, but only a buffer that keeps its shape and dtype can be state; "
        "use register_buffer, or torch.compile"
        for name in names
    )


def _refuse(problems: Iterable[str]) -> None:
    if shown := list(itertools.islice(problems, 3)):
        raise UnsupportedOpError("\n  ".join(["this model cannot be imported:", *shown]))


def _alike(old: torch.Tensor | None, new: torch.Tensor | None) -> bool:
    if old is None or new is None or old.dtype != new.dtype:
        return False
    return all(type(size) is int for size in new.shape) and old.shape == new.shape
