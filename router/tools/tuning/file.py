"""The file of routes: plain JSON, which people may edit."""

import collections
import json
import os
import types
import typing
from pathlib import Path
from typing import Any

import attrs

from ir import FormatError, OpstreamError
from ir.files import as_path
from ir.text import printable
from router.tools.tuning.identity import Identity
from router.tools.tuning.report import Measurements
from router.tools.tuning.routes import Routes

FORMAT, VERSION = "opstream routes", 1
_KINDS = {dict: "an object", list: "a list", str: "a string", int: "a whole number", float: "a number"}
_LARGEST = 1e18


@attrs.frozen(kw_only=True)
class RoutesFile:
    """Its fields are the file's keys."""

    format: str = FORMAT
    version: int = VERSION
    runner: str
    routes: dict[str, str] = attrs.field(factory=dict)
    graph: Identity
    sizes: dict[str, int] = attrs.field(factory=dict)
    measured: Measurements | None = None

    def as_routes(self) -> Routes:
        return Routes(self.graph, self.runner, self.routes)


def read(path: str | os.PathLike[str]) -> RoutesFile:
    name = as_path(path)
    try:
        data = json.loads(Path(name).read_bytes(), object_pairs_hook=_without_repeats)
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ValueError(f'it lacks "format": "{FORMAT}", so it is not from opstream tune')
        if data.get("version") != VERSION:
            raise ValueError(f"it has version {data.get('version')!r:.20}, and this release reads {VERSION}")
        file: RoutesFile = _typed(data, RoutesFile, "")
        file.as_routes().check_keys()
    except OSError as error:
        raise FormatError(printable(f"{name} cannot be read: {error.strerror}")) from None
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(printable(f"the routes in {name} are damaged, or are not JSON: {error}")) from None
    except (ValueError, OpstreamError) as error:
        raise FormatError(printable(f"the routes in {name} cannot be used: {error}")) from None
    return file


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would keep the last, where routes mean the first."""
    if repeated := [key for key, count in collections.Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"the key {repeated[0]!r} is there twice")
    return dict(pairs)


def _typed(value: Any, kind: Any, path: str) -> Any:
    """``value`` as the type that a field is annotated with."""
    base, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if base is types.UnionType:
        return None if value is None else _typed(value, parts[0], path)
    wanted = dict if attrs.has(base) else base
    if type(value) is not wanted and (wanted, type(value)) != (float, int):
        raise ValueError(f"{path} must be {_KINDS[wanted]}, not {json.dumps(value):.40}")
    if wanted in (int, float) and not 0 <= value < _LARGEST:
        raise ValueError(f"{path} is out of range: {json.dumps(value):.40}")
    if base is list:
        return [_typed(item, parts[0], f"{path}[{index}]") for index, item in enumerate(value)]
    if base is dict:
        return {key: _typed(item, parts[1], f"{path}[{key!r}]") for key, item in value.items()}
    if not attrs.has(base):
        return value
    fields, prefix = attrs.fields_dict(base), path and f"{path}."
    if unknown := [key for key in value if key not in fields]:
        raise ValueError(f"there is no key {prefix + unknown[0]!r}, only {', '.join(fields)}")
    if missing := [key for key, field in fields.items() if key not in value and field.default is attrs.NOTHING]:
        raise ValueError(f"the key {prefix + missing[0]!r} is missing")
    return base(**{key: _typed(item, fields[key].type, prefix + key) for key, item in value.items()})
