"""Has ``torch.export`` trace a module, and decompose the ops that we have no rule for."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.export import ExportedProgram

from ir import OpstreamError
from router.errors import CaptureError
from router.importers.torch import (  # noqa: F401  Each fills the table of rules.
    arithmetic,
    conv,
    fft,
    indexing,
    interpolate,
    linear,
    logic,
    norm,
    pool,
    reduction,
    shape,
)
from router.importers.torch.decompositions import DECOMPOSITIONS
from router.importers.torch.table import COMPLEX_RULES, rule_for

_ROUNDS = 4


def trace(module: torch.nn.Module, examples: Sequence[torch.Tensor], name: str) -> ExportedProgram:
    """A program without in-place ops. ``module`` takes tensors and gives a tuple of them."""
    with torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code.
        try:
            # New tensors, since export would take one that is given twice for one input.
            fresh = tuple(map(torch.empty_like, examples))
            return _decomposed(torch.export.export(module, fresh, strict=False))
        except OpstreamError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise CaptureError(f"torch.export cannot trace {name}: {type(error).__name__}: {cause}") from error


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    table: dict[Any, Any] = torch.export.default_decompositions().materialize() | DECOMPOSITIONS
    table = {op: decomposition for op, decomposition in table.items() if not rule_for(op)}
    program = program.run_decompositions(table)
    for op in sorted(_unknown(program) & decomposition_table.keys(), key=str):
        program = _without(op, program, table)
    return program


def _without(op: Any, program: ExportedProgram, table: dict[Any, Any]) -> ExportedProgram:
    """PyTorch has more decompositions than it uses by default. One counts if it leads to ops that we know."""
    others, deeper = _unknown(program) - {op}, program
    for _ in range(_ROUNDS):
        if not (left := _unknown(deeper) - others):
            return deeper
        if not left <= decomposition_table.keys():
            break
        table = table | {one: decomposition_table[one] for one in left}
        try:
            deeper = program.run_decompositions(table)
        except Exception:  # The op is then reported as unknown.
            break
    return program


def _unknown(program: ExportedProgram) -> set[Any]:
    """The ops without a rule that read weights or inputs. PyTorch runs the others itself."""
    varying: set[torch.fx.Node] = set()
    unknown = set()
    for node in program.graph.nodes:
        if node.op == "placeholder" or not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
            known = rule_for(node.target) or rule_for(node.target, COMPLEX_RULES)
            if isinstance(node.target, torch._ops.OpOverload) and not known and node.users:
                unknown.add(node.target)
    return unknown
