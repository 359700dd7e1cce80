"""Captures a function once for each signature, and replays it."""

import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeVar, overload

import attrs
import numpy as np

from ir import Graph, InvalidOpError, Spec
from ir.lru import LruCache
from ir.tensor import as_number
from ir.tree import Tree, map_leaves
from router.capturing import capture, example_spec, is_list_of_numbers, name_arguments
from router.client import Client, recorder_for
from router.errors import CaptureError
from router.numbers import NUMBER_DTYPES, RuntimeNumber, as_runtime_number
from router.origins import current_scope
from router.tensor import Tensor, active_capture, own_handle, recorder_of
from runners.forks import after_fork

MAX_SIGNATURES = 16
CAPTURES_BEFORE_WARNING = 8
"""More captures of one function than this suggest a mistake."""

R = TypeVar("R")


@overload
def jit(fn: Callable[..., R], static: str | Iterable[str] = (), client: Client | None = None) -> Callable[..., R]: ...
@overload
def jit(
    *, static: str | Iterable[str] = (), client: Client | None = None
) -> Callable[[Callable[..., R]], Callable[..., R]]: ...
def jit(fn: Any = None, static: str | Iterable[str] = (), client: Client | None = None) -> Any:
    """``fn``, captured at its first call with each signature, and replayed from then on. Also a decorator.

    The signature is the nesting, shapes and dtypes of the arguments. A number is an input like an array, unless it is
    static. Inside a capture, ``fn`` is simply called.

    Args:
        static: Parameters whose values are passed to ``fn`` as they are, and are part of the signature.
        client: Where to replay. By default, where the arguments are, or else the tensors that ``fn`` closes over.
    """
    if fn is None:
        return functools.partial(jit, static=static, client=client)
    replay = _JitFunction(fn, static, client)

    @functools.wraps(fn, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs) if active_capture.recorder else replay(args, kwargs)

    return jitted


@attrs.frozen
class _CacheEntry:
    graph: Graph
    numbers: list[int]  # The positions of the outputs that are run-time numbers.


class _JitFunction:
    def __init__(self, fn: Callable[..., Any], static: str | Iterable[str], client: Client | None) -> None:
        if not callable(fn):
            raise InvalidOpError(f"jit takes a function, not {fn!r}; replay a graph with client.run")
        if client is not None and not isinstance(client, Client):
            raise InvalidOpError(f"jit's client must be a Client, not {client!r}")
        self._fn, self._client, self._name = fn, client, getattr(fn, "__name__", type(fn).__name__)
        self._static = frozenset([static] if isinstance(static, str | int) else static)
        self._check_static()
        self._names = functools.lru_cache(MAX_SIGNATURES)(self._names_of)
        self._cache = LruCache[Hashable, _CacheEntry](MAX_SIGNATURES)
        self._captures = 0
        self._renew_lock()
        after_fork(self, _JitFunction._renew_lock)  # Another thread may be capturing, and the child would wait for it.

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given: dict[int | str, Any] = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        names = self._names(len(args), tuple(kwargs))
        leaves: list[Any] = []
        signature: dict[str, Hashable] = {"the scope": current_scope()}
        for place, name in names.items():
            signature[repr(name)] = self._argument_key(name, given[place], leaves)
        entry = self._lookup_or_capture(signature, names, given)
        recorder = recorder_of(self._client) if self._client else recorder_for(leaves, entry.graph)
        outputs = recorder.call(entry.graph, map(_plain_number, leaves))
        for position in entry.numbers:
            as_runtime_number(outputs[position])
        return entry.graph.result.build(iter(outputs))

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    def _check_static(self) -> None:
        parameters = inspect.signature(self._fn).parameters if self._static else {}
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        for name in self._static:
            if not isinstance(name, str) or not (takes_any or name in parameters):
                raise InvalidOpError(f"static names {name!r}, but the parameters of {self._name} are {[*parameters]}")

    def _names_of(self, count: int, keywords: tuple[str, ...]) -> dict[int | str, str]:
        """The name for each position and keyword of a call, in the order of the parameters."""
        return {place: name for place, name, _ in name_arguments(self._fn, range(count), dict.fromkeys(keywords))}

    def _is_static(self, name: str) -> bool:
        return name.partition(".")[0] in self._static

    def _argument_key(self, name: str, value: Any, leaves: list[Any]) -> Hashable:
        """The argument's part of the cache key. Its graph inputs are appended to ``leaves``."""
        if self._static and self._is_static(name):
            return _static_key(name, value)
        first = len(leaves)
        tree = Tree.of(value, leaves, is_list_of_numbers)
        try:
            return tree, tuple([_leaf_key(leaf) for leaf in leaves[first:]])
        except CaptureError:
            raise CaptureError(
                f"the argument {name!r} of {self._name} holds something other than tensors, arrays and numbers; "
                f"to pass it as it is, use jit({self._name}, static=[{name.partition('.')[0]!r}])"
            ) from None

    def _lookup_or_capture(
        self, signature: dict[str, Hashable], names: dict[int | str, str], given: dict[int | str, Any]
    ) -> _CacheEntry:
        key = tuple(signature.items())
        with self._lock:
            if (entry := self._cache.lookup(key)) is None:
                entry = self._capture(names, given)
                self._captures += 1
                if self._captures == CAPTURES_BEFORE_WARNING + 1:
                    self._warn(signature)
                self._cache.store(key, entry)
        return entry

    def _warn(self, signature: dict[str, Hashable]) -> None:
        previous: Any = next(reversed(self._cache))
        changed = [name for name, key in signature.items() if (name, key) not in previous] or ["the arguments"]
        warnings.warn(
            f"{self._name} has been captured {self._captures} times, this time because of a change in "
            f"{' and '.join(changed)}; pad inputs to a few shapes, and keep what changes out of static",
            RuntimeWarning,
            stacklevel=5,
        )

    def _capture(self, names: dict[int | str, str], given: dict[int | str, Any]) -> _CacheEntry:
        dynamic = {name: place for place, name in names.items() if not self._is_static(name)}
        results: list[Any] = []

        def call(**inputs: Any) -> Any:
            values = given | {dynamic[name]: value for name, value in inputs.items()}
            result = self._fn(
                *[value for place, value in values.items() if isinstance(place, int)],
                **{place: value for place, value in values.items() if isinstance(place, str)},
            )
            Tree.of(result, results)
            return result

        examples = {name: map_leaves(_plain_number, given[at], is_list_of_numbers) for name, at in dynamic.items()}
        graph = capture(call, **examples)
        numbers = [at for at, leaf in enumerate(results) if type(leaf) is RuntimeNumber or type(leaf) in NUMBER_DTYPES]
        return _CacheEntry(graph, numbers)


def _plain_number(leaf: Any) -> Any:
    """Converts a NumPy scalar to a Python number, so that it does not affect dtypes."""
    return as_number(leaf) if isinstance(leaf, np.generic) else leaf


def _leaf_key(leaf: Any) -> Hashable:
    if type(leaf) is Tensor:
        handle = own_handle(leaf)
        return handle.shape, handle.dtype
    if type(leaf) is RuntimeNumber:
        return leaf.dtype
    if kind := NUMBER_DTYPES.get(type(_plain_number(leaf))):
        return kind
    if isinstance(leaf, Spec):
        raise CaptureError("a Spec has no value")
    spec = example_spec("", leaf)
    return spec.shape, spec.dtype


def _static_key(name: str, value: Any) -> tuple[Any, ...]:
    """A key for a static value, which distinguishes ``0.0`` from ``-0.0`` and ``1`` from ``True``."""
    if isinstance(value, float | np.floating):
        return type(value), repr(value)
    if isinstance(value, Mapping):
        return type(value), _static_key(name, list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), *[_static_key(name, item) for item in value]
    if isinstance(value, Tensor) or not isinstance(value, Hashable):
        raise CaptureError(f"the static argument {name!r} must be hashable and no tensor, not a {type(value).__name__}")
    return type(value), value
