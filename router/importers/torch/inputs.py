"""The arguments of an import: which of them become inputs, and examples of those for any sizes."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from ir import InvalidOpError, Spec
from ir.dim import evaluate
from ir.tensor import Shape
from ir.tree import Tree, map_leaves
from router.arrays import as_array
from router.capturing import name_arguments
from router.errors import CaptureError
from router.importers.rules import Refusal
from router.importers.torch.table import dtype_of
from runners.torch.arrays import DTYPES, from_numpy


class Inputs:
    """The arguments for a module. The tensors, arrays and specs among them are the graph's inputs."""

    def __init__(self, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._device = next((one.device for one in (*module.parameters(), *module.buffers())), None)
        self._arguments: dict[int | str, Any] = {}
        self._leaves: list[torch.Tensor | Spec] = []
        self._specs: dict[str, Any] = {}
        for place, name, value in name_arguments(module.forward, args, kwargs):
            converted = map_leaves(functools.partial(_as_example, name), value)
            leaves: list[Any] = []
            Tree.of(converted, leaves)
            if any(map(is_cache, leaves)):
                raise CaptureError(f"the argument {name!r} is a cache, which a graph cannot change; leave it out")
            inputs = list(filter(_is_input, leaves))
            self._arguments[place] = converted if inputs else value
            self._leaves += inputs
            if inputs:
                self._specs[name] = _specs(name, converted)

    def shapes(self, sizes: Mapping[str, int]) -> list[Shape]:
        """Each input's shape, with ``sizes`` in place of those names."""
        return [_resized(leaf.shape, sizes) for leaf in self._leaves]

    def specs(self, sizes: Mapping[str, int]) -> Any:
        """The same as arguments for ``capture``, by name."""
        return map_leaves(lambda spec: Spec(_resized(spec.shape, sizes), spec.dtype), self._specs)

    def examples(self, sizes: Mapping[str, int]) -> list[torch.Tensor]:
        """A tensor for each input, given a number for each name."""
        return [
            torch.empty(shape, dtype=DTYPES[leaf.dtype], device=self._device) if isinstance(leaf, Spec) else leaf
            for leaf, shape in zip(self._leaves, self.shapes(sizes), strict=True)
        ]

    def call(self, function: Callable[..., Any], tensors: Iterable[torch.Tensor]) -> Any:
        """``function`` of the arguments, with these tensors as the inputs."""
        rest = iter(tensors)
        given = map_leaves(lambda leaf: next(rest) if _is_input(leaf) else leaf, self._arguments)
        args = [given[place] for place in sorted(place for place in given if isinstance(place, int))]
        return function(*args, **{place: value for place, value in given.items() if isinstance(place, str)})


def is_cache(value: object) -> bool:
    return any(kind.__name__.endswith("Cache") for kind in type(value).__mro__)


def _is_input(leaf: object) -> bool:
    return isinstance(leaf, torch.Tensor | Spec)


def _resized(shape: Iterable[int], sizes: Mapping[str, int]) -> Shape:
    return tuple(evaluate(size, sizes) for size in shape)


def _as_example(name: str, leaf: Any) -> Any:
    """An array as a tensor, with the array's strides if a tensor can have them."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    try:
        tensor = from_numpy(as_array(leaf).copy())
    except InvalidOpError as error:
        raise CaptureError(f"the example for {name!r} cannot be an input: {error}") from None
    if any(stride < 0 or stride % leaf.itemsize for stride in leaf.strides):
        return tensor
    return tensor.new_empty_strided(leaf.shape, [stride // leaf.itemsize for stride in leaf.strides])


def _spec_of(name: str, example: torch.Tensor) -> Spec:
    try:
        if example.layout is not torch.strided or example.is_nested:
            raise Refusal("it is sparse or nested; pass a dense tensor")
        return Spec(tuple(example.shape), dtype_of(example.dtype))
    except Refusal as error:
        raise CaptureError(f"the example for {name!r} cannot be an input: {error}") from None


def _specs(name: str, value: Any) -> Any:
    """The argument with a spec for each tensor. What is not a tensor is left out of a dict, and None elsewhere."""
    if _is_input(value):
        return value if isinstance(value, Spec) else _spec_of(name, value)
    if isinstance(value, Mapping):
        return {key: spec for key, item in value.items() if (spec := _specs(name, item)) is not None}
    if isinstance(value, list | tuple):
        items = [_specs(name, item) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    return None
