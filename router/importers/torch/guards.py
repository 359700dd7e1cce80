"""What a trace assumes of the sizes that it leaves open, and which line of the model makes it assume so.

By default ``torch.export`` takes such a size for at least 2, and a branch on that leaves no sign. A size-oblivious
trace, which PyTorch's own ONNX exporter uses too, records a guard for every branch on a positive size.
"""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.overrides import TorchFunctionMode

from ir import Origin, UnsupportedOpError
from ir.dim import Dim, evaluate
from ir.tensor import Shape
from router.importers.rules import Refusal
from router.importers.torch.origins import origin_of, running_line
from router.importers.torch.substitutes import SUBSTITUTES
from router.importers.torch.symbols import Symbols, compared, comparisons_in, expression_of, symbols_of
from router.importers.torch.views import written_copies

_NOWHERE = Origin("", 0)
_SUBSCRIPTS = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)


@attrs.frozen
class Guard:
    """One of PyTorch's comparisons of sizes, which must hold for a trace to be right."""

    comparison: Any
    symbols: Symbols
    origin: Origin

    def at(self, sizes: dict[str, int]) -> bool | None:
        """The comparison at these sizes, or None if it divides by zero. With named ones it may be a ``Condition``."""
        used = self.comparison.free_symbols
        try:
            return compared(self.comparison, {key: evaluate(self.symbols[key], sizes) for key in used})
        except ZeroDivisionError:
            return None


class Guards(TorchFunctionMode):
    """Collects the guards of a trace whose inputs have ``shapes``, and examples with the sizes ``hints``.

    As a mode, it sees the model's calls, and so the line that an op's guards come from.
    """

    def __init__(self, shapes: Sequence[Shape], hints: dict[str, int]) -> None:
        super().__init__()
        self._shapes, self._hints = shapes, hints
        self._symbols: Symbols = {}
        self._open: dict[Any, Any] = {}  # The inputs' symbolic sizes, by the symbol that each starts as.
        self._origins: list[Origin] = []  # One for each of the environment's guards.
        self._assumed: list[tuple[Any, Origin]] = []

    @property
    def dynamic_shapes(self) -> tuple[Any, ...] | None:
        """For a ``forward`` that takes ``*tensors``."""
        axes = [[axis for axis, size in enumerate(shape) if isinstance(size, Dim)] for shape in self._shapes]
        return (tuple(dict.fromkeys(some, torch.export.Dim.AUTO) for some in axes),) if any(axes) else None

    @contextlib.contextmanager
    def watching(self, inputs: Sequence[torch.Tensor]) -> Iterator[None]:
        """The block is the traced call, on these inputs."""
        theirs: list[Any] = [size for tensor in inputs for size in tensor.shape]
        self._symbols = symbols_of(theirs, (size for shape in self._shapes for size in shape))
        self._open = {expression_of(size): size for size in theirs if isinstance(size, torch.SymInt)}
        with self if self._hints else contextlib.nullcontext():
            yield

    def add_assumptions(self, program: ExportedProgram) -> None:
        """Adds what the program may assume without a guard."""
        for copy in written_copies(program.graph):
            sizes = [size for size in copy.all_input_nodes[0].meta["val"].shape if isinstance(size, torch.SymInt)]
            self._assumed += [(expression_of(size) > 1, origin_of(copy)) for size in sizes]
        for symbol, size in self._open.items():
            low = high = expression_of(size)  # It differs from the symbol if PyTorch has solved for that.
            if low == symbol and (limits := program.range_constraints.get(symbol)):
                low, high = limits.lower, limits.upper if limits.upper.is_Integer else symbol
            self._assumed += [(symbol >= low, _NOWHERE), (symbol <= high, _NOWHERE)]

    def with_names(self, message: str) -> str:
        """A message of PyTorch's, with our sizes in place of its symbols."""
        names = {str(symbol): str(size) for symbol, size in self._symbols.items()}
        return re.sub(r"\bs\d+\b", lambda match: names.get(match[0], match[0]), message)

    def found(self) -> list[Guard]:
        if not self._open:
            return []
        self._attribute()
        pairs = [*zip((guard.expr for guard in self._environment.guards), self._origins, strict=True), *self._assumed]
        pairs += [(one.expr, _NOWHERE) for some in self._environment.deferred_runtime_asserts.values() for one in some]
        numbers = {symbol: evaluate(size, self._hints) for symbol, size in self._symbols.items()}
        found = []
        for guard, origin in pairs:
            try:
                if not free_unbacked_symbols(guard):  # Those stand for data. The program has assertions for them.
                    for comparison in comparisons_in(guard, numbers):
                        found.append(Guard(comparison, self._symbols, origin))
                        compared(comparison, numbers)
            except Refusal as error:
                raise UnsupportedOpError(f"this model cannot be imported: {error} (at {origin.place})") from None
        return found

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs or {})
        self._attribute()
        for size in _squeezed_sizes(func, args, kwargs or {}):
            if not free_unbacked_symbols(size):
                bool(size == 1)  # It decides the rank, yet PyTorch adds no guard.
        if func in _SUBSCRIPTS:
            args = args[0], _with_signs(args[1]), *args[2:]
        elif func is torch.ops.aten.slice.Tensor:
            args = tuple(map(_signed, args))
        result = SUBSTITUTES.get(func, func)(*args, **kwargs or {})
        self._attribute(in_op=True)
        return result

    @property
    def _environment(self) -> Any:
        return next(iter(self._open.values())).node.shape_env

    def _attribute(self, *, in_op: bool = False) -> None:
        """Gives the newest guards a line. PyTorch knows that of a branch in Python."""
        for guard in self._environment.guards[len(self._origins) :] if self._open else ():
            self._origins.append(running_line(None if in_op else guard.sloc.framework_loc))


def _with_signs(subscript: Any) -> Any:
    if isinstance(subscript, slice):
        return slice(_signed(subscript.start), _signed(subscript.stop), subscript.step)
    return tuple(map(_with_signs, subscript)) if type(subscript) is tuple else subscript


def _signed(bound: Any) -> Any:
    """A slice's bound, guarded to count from the same end at all sizes. Or PyTorch takes the slice's size for data."""
    if not isinstance(bound, torch.SymInt) or free_unbacked_symbols(bound):
        return bound
    if statically_known_true(bound >= 0) or statically_known_true(bound < 0):
        return bound
    return torch.sym_max(bound, 0) if bound >= 0 else torch.sym_min(bound, -1)  # type: ignore[no-untyped-call]


def _squeezed_sizes(func: Any, args: Any, kwargs: Any) -> list[int]:
    if getattr(func, "__name__", "").partition(".")[0] not in ("squeeze", "squeeze_"):
        return []
    x, *rest = list(args) + [kwargs[name] for name in ("input", "dim", "axis") if name in kwargs]
    axes = rest[0] if rest and isinstance(rest[0], list | tuple) else rest or range(x.ndim)
    return [x.shape[axis] for axis in axes] if x.ndim else []
