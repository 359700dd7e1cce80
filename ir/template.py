"""Binds one graph's named sizes again and again, with work for each form of op and not for each op."""

import collections
import functools
from collections.abc import Hashable, Mapping

from ir.binding import Binder
from ir.dim import dims_in
from ir.forms import form_of
from ir.graph import Graph
from ir.op import OpIr, stamp
from ir.tensor import TensorIr


class SizedGraph(Graph):
    """One of many sizes of a graph. It may never run again, so a runner should not invest in it until it does."""

    __slots__ = ()


class Template:
    """A verified graph with named sizes and no constants, whose ops are sorted by form.

    Attributes:
        firsts: The position of the first op of each form.
        counts: How many ops have each form.
        varying: Those of ``firsts`` whose ops have a named size.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        firsts: dict[Hashable, int] = {}
        self._first = {id(op): firsts.setdefault(form_of([op]), index) for index, op in enumerate(graph.ops)}
        self.firsts = list(firsts.values())
        self.counts = list(collections.Counter(self._first.values()).values())
        self.varying = [index for index in self.firsts if dims_in(graph.ops[index])]

    def first_like(self, op: OpIr) -> int | None:
        return self._first.get(id(op))


class Binding:
    """A template with a number for each named size. It raises as ``with_sizes`` does if those do not suit an op."""

    def __init__(self, template: Template, sizes: Mapping[str, int]) -> None:
        self.template, self._binder, graph = template, (binder := Binder(sizes)), template.graph
        for condition in graph.conditions:
            binder.condition(condition)
        self._firsts = {index: binder.op(index, graph.ops[index]) for index in template.varying}
        self.outputs = {name: self.tensor(tensor) for name, tensor in graph.outputs.items()}

    @property
    def distinct_ops(self) -> list[OpIr]:
        """The first op of each form."""
        return [self._firsts.get(index) or self.template.graph.ops[index] for index in self.template.firsts]

    def tensor(self, tensor: TensorIr) -> TensorIr:
        bound: TensorIr = self._binder.substituted(tensor)
        return bound

    def op(self, op: OpIr) -> OpIr:
        """One of the template's ops, or one that a pass has made of them, at these sizes."""
        if (index := self.template.first_like(op)) is None:
            return self._binder.op(0, op)
        if (bound := self._firsts.get(index)) is None:
            return op
        if op is self.template.graph.ops[index]:
            return bound
        handles = {its.id: ours for its, ours in zip(bound.inputs + bound.outputs, op.inputs + op.outputs, strict=True)}
        rewired = bound.rewired(lambda tensor: self.tensor(handles[tensor.id]))
        stamp(rewired, op.origin)
        return rewired

    @functools.cached_property
    def graph(self) -> SizedGraph:
        graph = self.template.graph
        inputs = {name: self.tensor(tensor) for name, tensor in graph.inputs.items()}
        return SizedGraph(map(self.op, graph.ops), inputs, self.outputs)
