"""Decides which runner takes an op: the rule, then support, then decomposition, then fallback."""

import collections
from collections.abc import Sequence

import attrs

from ir import Graph, OpIr, OpstreamError, UnsupportedOpError
from ir.passes.liveness import without_dead_ops
from ir.passes.lowering import lowered, rewrites
from ir.text import printable
from runners.errors import BadRunnerError, ExecutionError
from runners.routing.rules import Rule
from runners.runner import Runner


@attrs.frozen
class Decision:
    """Where an op goes, and why.

    Attributes:
        runner: The runner that does all or most of its work, or None if none can.
        declined: Each runner that was asked before, or that needs the op decomposed, with its reason.
        steps: If the op is decomposed, the simpler ops, each with its runner.
    """

    runner: Runner | None
    reason: str
    declined: tuple[tuple[str, str], ...] = ()
    steps: tuple[tuple[OpIr, Runner], ...] | None = None
    fell_back: bool = False

    def placed(self, op: OpIr) -> Sequence[tuple[OpIr, Runner]]:
        """What is to be run, and where."""
        if self.runner is None:
            raise UnsupportedOpError(f"no runner takes it: {self.objections}")
        return self.steps or ((op, self.runner),)

    @property
    def objections(self) -> str:
        return "; ".join(f"{runner} declines: {why}" for runner, why in self.declined)


class Placer:
    """Applies the rules. Unless ``strict``, a declined op falls to ``default``, and then to ``last_resort``."""

    def __init__(self, default: Runner, rules: Sequence[Rule], last_resort: Runner, *, strict: bool) -> None:
        self.default, self.rules, self._strict = default, rules, strict
        self._fallbacks = () if strict else (default, last_resort)
        self._accepted = {rule: Decision(rule.runner, f"route {rule.label}") for rule in rules}
        self._accepted_by_default = Decision(default, "default")
        self._by_class: dict[type[OpIr], Decision] = {}

    def place(self, op: OpIr) -> Decision:
        first = self._by_class.get(type(op)) or self._first_choice(op)
        assert first.runner is not None
        try:
            return self._second_choice(op, first, first.runner) if first.runner.declines(op) else first
        except OpstreamError:
            raise
        except Exception as error:
            raise ExecutionError(printable(f"asking which runner takes {op.name} raised {error!r}")) from error

    def check(self, graph: Graph) -> None:
        """Raises an error that lists every op which the graph's outputs need and no runner takes."""
        problems: dict[tuple[str, str], list[OpIr]] = collections.defaultdict(list)
        for op in without_dead_ops(graph.ops, [tensor.id for tensor in graph.outputs.values()]):
            if (decision := self.place(op)).runner is None:
                problems[op.name, decision.objections].append(op)
        if problems:
            lines = [printable(f"  {name}{_where(ops)}: {why}") for (name, why), ops in problems.items()]
            heading = "no runner takes these ops" + (", and strict allows no fallback" if self._strict else "")
            raise UnsupportedOpError("\n".join([f"{heading}:", *lines]))

    def _first_choice(self, op: OpIr) -> Decision:
        by_class, decision = True, self._accepted_by_default
        for rule in self.rules:
            by_class &= rule.by_class
            try:
                matches = bool(rule.matches(op))
            except Exception as error:
                raise BadRunnerError(f"the route {rule.label} raised {error!r} for {op.name}") from error
            if matches:
                decision = self._accepted[rule]
                break
        if by_class:
            self._by_class[type(op)] = decision
        return decision

    def _second_choice(self, op: OpIr, first: Decision, declining: Runner) -> Decision:
        declined: list[tuple[str, str]] = []
        candidates = list(dict.fromkeys((declining, *self._fallbacks)))
        for position, runner in enumerate(candidates):
            reason = "fallback" if position else first.reason
            if not (objection := runner.declines(op)):
                return Decision(runner, reason, tuple(declined), fell_back=True)
            declined.append((runner.name, objection))
            if steps := _decomposed(op, runner, candidates[position + 1 :]):
                helpers = dict.fromkeys(place.name for _, place in steps if place is not runner)
                reason += ", decomposed" + "".join(f", in part on {name}" for name in helpers)
                return Decision(runner, reason, tuple(declined), tuple(steps), bool(position or helpers))
        return Decision(None, "no runner takes it", tuple(declined))


def _decomposed(op: OpIr, runner: Runner, others: Sequence[Runner]) -> list[tuple[OpIr, Runner]] | None:
    """``op`` as simpler ops for ``runner``. Some may go to ``others``, if it is left with most of the arithmetic."""
    if whole := lowered(op, lambda step: not runner.declines(step)):
        return [(step, runner) for step in whole]
    for rewritten in rewrites(op) if others else ():
        steps: list[tuple[OpIr, Runner]] = []
        for step in rewritten:
            if not (placed := _decomposed(step, runner, others) or _on_first_able(step, others)):
                break
            steps += placed
        else:
            share = sum(step.flops if place is runner else -step.flops for step, place in steps)
            if share > 0:
                return steps
    return None


def _on_first_able(op: OpIr, runners: Sequence[Runner]) -> list[tuple[OpIr, Runner]] | None:
    return next(filter(None, (_decomposed(op, runner, ()) for runner in runners)), None)


def _where(ops: Sequence[OpIr]) -> str:
    places = list(dict.fromkeys(str(op.origin) for op in ops if op.origin))
    count = f" ({len(ops)} times)" if len(ops) > 1 else ""
    return count + (f" at {', '.join(places[:5])}{', ...' * (len(places) > 5)}" if places else "")
