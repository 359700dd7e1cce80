"""What a trace assumes of the sizes that it leaves open, and which line of the model makes it assume so.

By default ``torch.export`` takes such a size for at least 2, and a branch on that leaves no sign. A size-oblivious
trace, which PyTorch's own ONNX exporter uses too, records a guard for every branch on a positive size.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import torch
from torch.fx.experimental import _config
from torch.overrides import TorchFunctionMode

from ir import Origin, UnsupportedOpError
from ir.dim import Dim, evaluate
from ir.tensor import Shape
from router.importers.rules import Refusal
from router.importers.torch.origins import running_line
from router.importers.torch.symbols import Symbols, compared, comparisons_in, symbols_of


@attrs.frozen
class Guard:
    """One of PyTorch's comparisons of sizes, which must hold for a trace to be right."""

    comparison: Any
    symbols: Symbols
    origin: Origin

    def at(self, sizes: dict[str, int]) -> bool:
        """The comparison with these sizes for our names. With named ones it may be a ``Condition``."""
        used = self.comparison.free_symbols
        return compared(self.comparison, {key: evaluate(self.symbols[key], sizes) for key in used})


class Guards(TorchFunctionMode):
    """Collects the guards of a trace whose inputs have ``shapes``, and examples with the sizes ``hints``.

    As a mode, it sees the model's calls, and so the line that an op's guards come from.
    """

    def __init__(self, shapes: Sequence[Shape], hints: dict[str, int]) -> None:
        super().__init__()
        self._shapes, self._hints = shapes, hints
        self._symbols: Symbols = {}
        self._environment: Any = None
        self._origins: list[Origin] = []  # One for each of the environment's guards.
        self._more: list[tuple[Any, Origin]] = []

    @property
    def dynamic_shapes(self) -> tuple[Any, ...]:
        """For a ``forward`` that takes ``*tensors``."""
        auto = torch.export.Dim.AUTO
        return (tuple({axis: auto for axis, size in enumerate(one) if isinstance(size, Dim)} for one in self._shapes),)

    @contextlib.contextmanager
    def watching(self, module: torch.nn.Module) -> Iterator[None]:
        """The block traces ``module``, and decomposes the result."""
        with (
            _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
            module.register_forward_pre_hook(self._start),
            module.register_forward_hook(lambda *_: self.__exit__(None, None, None), always_call=True),  # type: ignore[no-untyped-call]
        ):
            yield

    def assume_at_least(self, least: int, sizes: Sequence[Any], origin: Origin) -> None:
        """Adds what PyTorch assumes without a guard."""
        self._more += [(size.node.expr >= least, origin) for size in sizes if isinstance(size, torch.SymInt)]

    def found(self) -> list[Guard]:
        if self._environment is None:
            return []
        self._attribute()
        pairs = [*zip((guard.expr for guard in self._environment.guards), self._origins, strict=True), *self._more]
        asserts = self._environment.deferred_runtime_asserts.values()
        pairs += [(one.expr, Origin("", 0)) for some in asserts for one in some]
        numbers = {symbol: evaluate(size, self._hints) for symbol, size in self._symbols.items()}
        found = []
        for guard, origin in pairs:
            try:
                if guard.free_symbols <= numbers.keys():  # Any other is about a size that depends on the data.
                    found += [Guard(one, self._symbols, origin) for one in comparisons_in(guard, numbers)]
                    found[-1].at(self._hints)
            except Refusal as error:
                raise UnsupportedOpError(f"this model cannot be imported: {error} (at {origin.place})") from None
        return found

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs or {})
        self._attribute()
        result = func(*args, **kwargs or {})
        self._attribute(in_op=True)
        return result

    def _start(self, module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        theirs: list[Any] = [size for tensor in inputs for size in tensor.shape]
        self._symbols = symbols_of(theirs, (size for shape in self._shapes for size in shape))
        self._environment = next(size for size in theirs if isinstance(size, torch.SymInt)).node.shape_env
        self.__enter__()  # type: ignore[no-untyped-call]

    def _attribute(self, *, in_op: bool = False) -> None:
        """Gives the newest guards a line. PyTorch knows that of a branch in Python."""
        for guard in self._environment.guards[len(self._origins) :]:
            self._origins.append(running_line(None if in_op else guard.sloc.framework_loc))
