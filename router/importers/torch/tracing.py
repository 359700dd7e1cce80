"""Traces a module with ``torch.export``, and decomposes the ops that we have no rule for."""

import contextlib
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._decomp import decomposition_table
from torch.distributions import Distribution
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx.experimental import _config

from ir import OpstreamError
from ir.families import import_families
from router.errors import CaptureError
from router.importers.torch.arrays import laid_out_like, overlap, overlaps_itself
from router.importers.torch.decompositions import DECOMPOSITIONS
from router.importers.torch.guards import Guards
from router.importers.torch.old_releases import with_any_size, with_right_counts
from router.importers.torch.origins import users_line
from router.importers.torch.table import MODEL_RULES, arguments_of, has_rule, rule_for
from router.importers.torch.views import rewrite_written_expands
from router.importers.torch.vision import with_any_number_of_boxes

import_families("router.importers.torch")

_ROUNDS = 4
_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
_PLAIN_ATTENTION = torch.ops.aten._scaled_dot_product_attention_math.default


def trace(module: torch.nn.Module, examples: Sequence[torch.Tensor], name: str, guards: Guards) -> ExportedProgram:
    """A program without in-place ops. ``module`` takes tensors and gives a tuple of them.

    It starts with gradients enabled, so that a block without them can be told from the rest. The named sizes of
    ``guards`` are left open.
    """
    dynamic = guards.dynamic_shapes
    oblivious = _config.patch(backed_size_oblivious=bool(dynamic))  # type: ignore[attr-defined]
    mended = with_any_size() if dynamic else contextlib.nullcontext()
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        warnings.catch_warnings(),
        oblivious,
        mended,
        with_right_counts(),
        mock.patch.object(Distribution, "_validate_args", False),  # Its checks branch on data.
        _unlogged(),
    ):
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code.
        try:
            # New tensors, since export would take one that is given twice for one input.
            fresh = tuple(map(laid_out_like, examples))
            with torch.enable_grad(), with_any_number_of_boxes():
                program = torch.export.export(module, fresh, dynamic_shapes=dynamic, strict=False)
            program.example_inputs = None  # Or decomposing would check the guards in Python, which adds stricter ones.
            guards.add_assumptions(program)
            _prepare(program.graph_module)
            program = _decomposed(program)
        except OpstreamError:
            raise
        except Exception as error:
            cause = guards.with_names(_cause(error))
            raise CaptureError(f"torch.export cannot trace {name}: {cause}{users_line(error)}") from error
    _check_writes(program, examples)
    return program


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """PyTorch reports a failure before it raises it, though a trace at other sizes may yet succeed.

    It logs an op's failure, and for a branch on data it prints the whole graph so far. The model's own output is kept.
    """
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with mock.patch("torch.export._trace.print"):
            yield
    finally:
        logger.disabled = was_disabled


def _check_writes(program: ExportedProgram, inputs: Sequence[torch.Tensor]) -> None:
    """Refuses writes to overlapping inputs: a trace assumes that each element has its own address."""
    signature = program.graph_signature
    changes = [spec for spec in signature.output_specs if spec.kind is OutputKind.USER_INPUT_MUTATION]
    for position in (signature.user_inputs.index(str(spec.target)) for spec in changes):
        tensor, others = inputs[position], [*inputs[:position], *inputs[position + 1 :]]
        if overlaps_itself(tensor) or any(overlap(tensor, other) for other in others):
            raise CaptureError("the model changes an input that overlaps itself or another input; pass a clone")


def _cause(error: Exception) -> str:
    if re.search("DataDependent|Unbacked", type(error).__name__):
        remedy = "use torch.where, or torch.compile"
        if re.search(r"Size-like symbols: u\d", str(error)):  # An op's own code may be what branches.
            remedy = "use one mask for tensors that go together, torch._check for the size's range, or torch.compile"
        return f"a branch, a loop or a Python int is data-dependent; {remedy}"
    line = str(error).strip().partition("\n")[0]
    if "on inference tensor" in line:
        return "its weights were made under torch.inference_mode(); make the module outside that"
    if "internal overlap" in line:
        return "it writes through a view whose elements overlap; write to a clone of the view"
    if "expected compiled_fn to be GraphModule" in line:
        return "forward changes a buffer which shares memory with another tensor; give it a clone"
    if "num_mutated_inp_runtime_indices" in line or "set_ on a graph input" in line:
        return "forward changes a buffer's shape, strides or storage in place; assign to it, or use copy_"
    if constant := re.match(r"Constant (?:module\.)?(\S+) is mutated", line):
        return f"forward changes {constant[1]!r}, but only a buffer can be state; use register_buffer, or torch.compile"
    return f"{type(error).__name__}: {line}"


def _prepare(module: torch.fx.GraphModule) -> None:
    """Fixes what the next trace, which removes in-place writes and decomposes, would get wrong."""
    rewrite_written_expands(module.graph)
    for node in module.graph.nodes:
        node.target = DECOMPOSITIONS.get(node.target, node.target)  # For some ops, export ignores its table.
        if node.target is _ATTENTION and arguments_of(_ATTENTION, node.args, node.kwargs)[4]:
            node.target = _attention_with_dropout
        if getattr(node.target, "__name__", "") in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            block: Any = next(module.get_submodule(one.target) for one in node.all_input_nodes if one.op == "get_attr")
            _prepare(block)
            block.forward = torch.fx.Interpreter(block).run  # Or its ops would lose their lines and modules.
    module.recompile()


def _attention_with_dropout(*args: Any, **kwargs: Any) -> torch.Tensor:
    """Spelt out, since our op drops no weights."""
    query, key, value, mask, rate, is_causal, scale, is_grouped = arguments_of(_ATTENTION, args, kwargs)
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, 0, -torch.inf).to(query.dtype)
    return _PLAIN_ATTENTION(query, key, value, mask, rate, is_causal, scale=scale, enable_gqa=is_grouped)[0]  # type: ignore[no-any-return]


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    table: dict[Any, Any] = torch.export.default_decompositions().materialize()
    table = {op: decomposition for op, decomposition in table.items() if not _has_real_rule(op)}
    program = program.run_decompositions(table)
    for op in sorted(_unknown(program) & decomposition_table.keys(), key=str):
        program = _without(op, program, table)
    return program


def _has_real_rule(op: Any) -> bool:
    return bool(rule_for(op) or rule_for(op, MODEL_RULES))


def _without(op: Any, program: ExportedProgram, table: dict[Any, Any]) -> ExportedProgram:
    """PyTorch has more decompositions than it uses by default. One is kept if it leads to ops that have rules."""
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
            is_op = isinstance(node.target, torch._ops.OpOverload) and not isinstance(
                node.meta.get("val"), torch.SymInt
            )
            if is_op and not (has_rule(node.target) or _has_real_rule(node.target)) and node.users:
                unknown.add(node.target)
    return unknown
