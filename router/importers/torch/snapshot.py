"""Detects what ``forward`` assigns to its modules, which ``torch.export`` drops."""

import copy
from collections import deque
from typing import Any

import torch


class Snapshot:
    """The attributes of a module and of those inside it, with the contents of their containers."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module, self._values = module, _values(module)
        self._contents: dict[int, tuple[Any, Any]] = {}
        for inner in module.modules():
            self._keep(vars(inner))

    def changes(self) -> list[str]:
        """The attributes whose tensors, numbers or strings have changed since the snapshot."""
        old, new = self._values, _values(self._module)
        return [name for name in old | new if not _same(old.get(name, []), new.get(name, []))]

    def restore(self) -> None:
        for container, contents in self._contents.values():
            if _same(_items(container), _items(contents)):
                continue
            container.clear()
            (container.extend if isinstance(container, list | deque) else container.update)(contents)

    def _keep(self, value: Any) -> None:
        if isinstance(value, list | deque | dict | set) and id(value) not in self._contents:
            contents = dict(value) if isinstance(value, dict) else copy.copy(value)
            self._contents[id(value)] = value, contents
            for item in _items(contents):
                self._keep(item)


def registered(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The parameters and buffers. A tensor has a name for each attribute that holds it, and a module has only one."""
    return {
        name: tensor
        for path, inner in module.named_modules()
        for named in (inner.named_parameters, inner.named_buffers)
        for name, tensor in named(path, recurse=False, remove_duplicate=False)
    }


def held_tensors(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """Every tensor in the module's attributes and their containers, with the attribute's name."""
    return [(name, one) for name, values in _values(module).items() for one in values if torch.is_tensor(one)]


def _values(module: torch.nn.Module) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for path, inner in module.named_modules():
        prefix = f"{path}." if path else ""
        for name, value in vars(inner).items():
            if name not in ("_parameters", "_buffers", "_modules"):
                values[prefix + name] = _leaves(value, set())
    return values | {name: [tensor] for name, tensor in registered(module).items()}


def _items(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _leaves(value: Any, seen: set[int]) -> list[Any]:
    """Leaves out parameters, since a recurrent layer rebuilds its list of them while it is traced."""
    if isinstance(value, list | deque | dict | set | tuple) and id(value) not in seen:
        seen.add(id(value))
        return [leaf for item in _items(value) for leaf in _leaves(item, seen)]
    is_data = isinstance(value, torch.Tensor | int | float | str) and not isinstance(value, torch.nn.Parameter)
    return [value] if is_data else []


def _same(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(a is b for a, b in zip(old, new, strict=True))
