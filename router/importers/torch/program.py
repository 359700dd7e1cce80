"""Records a whole exported program, which alone can draw from a seed and have sizes that depend on data."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.fx.node import Node, map_aggregate

from ir import DType, UnsupportedOpError
from router import ops
from router.capturing import require
from router.importers.randomness import Seeds
from router.importers.rules import Refusal
from router.importers.torch.lowering import Lowering, Weight, is_known, report
from router.importers.torch.origins import origin_of
from router.importers.torch.patterns import restore_gelus
from router.importers.torch.symbols import Symbols, compared, comparisons_in, expression_of, size_of, symbols_of
from router.importers.torch.table import MODEL_RULES, ModelCall, arguments_of, cast, conformed, rule_for
from router.shorthands import reshape
from router.tensor import Tensor

aten = torch.ops.aten

_READS = (aten._local_scalar_dense.default, aten.item.default)  # noqa: SLF001
_ASSERTION = aten._assert_scalar.default  # noqa: SLF001
_LAYOUTS = (aten.sym_storage_offset.default, aten.sym_stride.int)


def lower(program: ExportedProgram, values: Sequence[Any], tensor_of: Callable[[Weight], Tensor]) -> list[Any]:
    """The program's outputs, given a ``Tensor``, a ``Weight`` or a foldable ``torch.Tensor`` for each placeholder.

    ``tensor_of`` gives the tensor for a weight.
    """
    given = dict(zip(program.graph.find_nodes(op="placeholder"), values, strict=True))
    inputs = [(node.meta["val"], value) for node, value in given.items() if isinstance(value, Tensor)]
    symbols = symbols_of(
        (size for theirs, _ in inputs for size in theirs.shape), (size for _, ours in inputs for size in ours.shape)
    )
    lowering = _ProgramLowering(given, symbols, tensor_of)
    restore_gelus(program.graph)
    *nodes, output = program.graph.nodes
    for node in nodes:
        if node.op == "call_function" and _is_needed(node):
            lowering.run(node, origin_of(node))
    outputs = lowering.outputs(output.args[0])
    if lowering.refused:
        raise UnsupportedOpError("\n  ".join(["this model cannot be imported:", *report(lowering.refused)]))
    return outputs


def _is_needed(node: Node) -> bool:
    """The trace relies on its assertions about data. ``Guards`` has those about the inputs' sizes."""
    if node.target is _ASSERTION:
        claim = _claim_of(node)
        return isinstance(claim, torch.SymBool) and bool(free_unbacked_symbols(claim)) and not _is_layout(node.args[0])
    if isinstance(node.meta.get("val"), torch.SymBool | bool) or _is_layout(node):
        return any(user.target is not _ASSERTION and _is_needed(user) for user in node.users)
    return bool(node.users)


def _is_layout(node: Any) -> bool:
    """Whether it is a number that follows from where a view lies in memory, which a graph has no notion of."""
    is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool)
    return is_number and (node.target in _LAYOUTS or any(map(_is_layout, node.all_input_nodes)))


def _claim_of(assertion: Node) -> Any:
    claim = assertion.args[0]
    return claim.meta.get("val") if isinstance(claim, Node) else claim


class _ProgramLowering(Lowering):
    """PyTorch has an *unbacked* symbol for each size or number that data decides. This pairs them with our sizes."""

    def __init__(self, values: dict[Node, Any], symbols: Symbols, tensor_of: Callable[[Weight], Tensor]) -> None:
        super().__init__(values, symbols, tensor_of)
        self._seeds = Seeds()

    def _result(self, node: Any) -> Any:
        if node.target is _ASSERTION:
            return None if self.refused else self._assert(_claim_of(node))
        inputs = [self._values.get(source) for source in node.all_input_nodes]
        if self._any_failed(inputs) or node.target is operator.getitem:
            return super()._result(node)
        if node.target in _READS:
            return self._read(node)
        function = rule_for(node.target, MODEL_RULES)
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if function is None or self._any_complex(node):
            return super()._result(node)
        theirs = node.meta["val"]
        if not is_random and all(map(is_known, inputs)):
            return self._paired(super()._result(node), theirs)
        has_new_size = self._has_new_size(theirs)
        expected = theirs if has_new_size else self._expected(theirs)
        call = ModelCall(node.target, expected, node, self._known, seeds=self._seeds, has_new_size=has_new_size)
        arguments = arguments_of(node.target, node.args, node.kwargs)
        result = function(call, *(map_aggregate(one, self._argument) for one in arguments))
        return self._conformed(self._paired(result, theirs), theirs)

    def _has_new_size(self, theirs: Any) -> bool:
        with contextlib.suppress(Refusal):
            self._expected(theirs)
            return False
        return bool(free_unbacked_symbols(theirs))

    def _conformed(self, ours: Any, theirs: Any) -> Any:
        if isinstance(ours, tuple):
            return tuple(map(self._conformed, ours, theirs))
        return None if ours is None else conformed(ours, self._expected(theirs))

    def _any_complex(self, node: Node) -> bool:
        values = [one.meta.get("val") for one in node.all_input_nodes]
        return any(isinstance(one, torch.Tensor) and one.is_complex() for one in values)

    def _paired(self, ours: Any, theirs: Any) -> Any:
        """``ours``, once its sizes stand for the new symbols of ``theirs``."""
        for one, like in zip(ours, theirs, strict=False) if isinstance(ours, tuple) else [(ours, theirs)]:
            for size, symbol in () if one is None else zip(one.shape, like.shape, strict=False):
                self._pair(size, symbol)
        return ours

    def _pair(self, size: int, theirs: Any) -> None:
        """The length of a range of floats has no symbol of its own, so its whole expression is paired."""
        if isinstance(theirs, torch.SymInt):
            expression = expression_of(theirs)
            has_floats = any(symbol.is_integer is not True for symbol in expression.free_symbols)
            if expression.is_Symbol or has_floats:
                self._symbols.setdefault(expression, size)

    def _read(self, node: Any) -> Any:
        """``x.item()``. A float stays a tensor. An integer that may be negative is the difference of two sizes."""
        theirs, value = node.meta["val"], self._values[node.args[0]]
        if isinstance(value, torch.Tensor):
            ours: Any = value.item()
        elif isinstance(theirs, torch.SymFloat):
            return cast(reshape(self._tensor(value), ()), DType.F64)
        elif isinstance(theirs, torch.SymBool):
            return super()._result(node)
        else:
            x = cast(self._tensor(value), DType.I64)
            if statically_known_true(theirs >= 0):
                ours = ops.as_size(x)
            else:
                ours = ops.as_size(ops.maximum(x, 0)) - ops.as_size(ops.maximum(-x, 0), "below_zero")
        if isinstance(theirs, torch.SymInt | int) and not isinstance(theirs, bool):
            self._pair(ours, theirs)
            require(ours == size_of(theirs, self._symbols), "item")
        return ours

    def _assert(self, claim: torch.SymBool) -> None:
        for comparison in comparisons_in(expression_of(claim), self._symbols):
            require(compared(comparison, self._symbols), "an assertion of PyTorch's")
