"""One call of an op, and all the calls that the table holds."""

import fnmatch
import functools
import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ir import DType, OpIr, TensorIr
from ir.dtype import Array
from ir.op import OP_CLASSES, schema_of
from runners.testing.draw import Draw
from runners.testing.long_sums import long_sums
from runners.testing.reference import evaluate
from runners.testing.row import Arguments, Row
from runners.testing.table import ROWS
from runners.testing.traps import traps


@attrs.frozen(eq=False, repr=False)
class Case:
    """One call of an op, such as ``Case("softmax", {"x": array, "dim": -1})``.

    Attributes:
        name: The op's name.
        arguments: Arrays and options by the names of the op's fields, which its function in ``router.ops`` takes too.
        error: If the op must fail with ``ExecutionError``, a substring of the message.
    """

    name: str
    arguments: Mapping[str, Any]
    error: str | None = attrs.field(default=None, kw_only=True)
    _answer: Sequence[Array] | None = attrs.field(default=None, kw_only=True)
    _tolerance: float | None = attrs.field(default=None, kw_only=True)

    @functools.cached_property
    def op(self) -> OpIr:
        """The op, whose handles count from 0, inputs first."""
        new = itertools.count().__next__

        def described(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                return TensorIr(new(), value.shape, DType.of(value.dtype))
            return list(map(described, value)) if isinstance(value, list) else value

        schema = schema_of(OP_CLASSES[self.name])
        values = {field.name: None if field.default is attrs.NOTHING else field.default for field in schema.fields}
        if unknown := self.arguments.keys() - values.keys():
            raise TypeError(f"{self.name} has no field {', '.join(sorted(unknown))}")
        values = {name: described(self.arguments.get(name, default)) for name, default in values.items()}
        op: OpIr = OP_CLASSES[self.name].create(*schema.arguments_from(values), new)
        return op

    @functools.cached_property
    def inputs(self) -> list[Array]:
        """The value of each of ``op.inputs``."""
        given = [self.arguments.get(field.name) for field in schema_of(OP_CLASSES[self.name]).fields]
        flat = [item for value in given for item in (value if isinstance(value, list) else [value])]
        return [item for item in flat if isinstance(item, np.ndarray)]

    @functools.cached_property
    def expected(self) -> Sequence[Array]:
        """The value of each of ``op.outputs``, with floats in f64."""
        return evaluate(ROWS[self.name].reference, self.arguments) if self._answer is None else self._answer

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={_brief(value)}' for name, value in self.arguments.items())})"


def cases(*patterns: str, seed: int = 0) -> Iterator[Case]:
    """The table's cases, in every dtype that each op takes.

    Among them are empty batches, calls that must fail, sums of a million terms, and calls that other libraries have got
    wrong.

    Args:
        patterns: Globs over op names. With none, all ops.
        seed: Each seed draws other values, and for many cases other shapes and options.
    """
    for pattern in patterns:
        if not fnmatch.filter(ROWS, pattern):
            raise ValueError(f"no op matches {pattern!r}")
    for name, row in ROWS.items():
        if patterns and not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
            continue
        for dtype in row.dtypes:
            yield from (Case(name, sample) for sample in samples(row, dtype, seed=seed))
        for dtype in row.dtypes[:1]:
            drawn = (Case(name, sample) for sample in samples(row, dtype, batch=0, seed=seed))
            yield from (case for case in drawn if any(not tensor.size for tensor in case.op.inputs + case.op.outputs))
        for fault in row.faults:
            yield Case(name, next(samples(row, DType.F32)) | fault.changes, error=fault.message)
        for trap in (*traps().get(name, ()), *long_sums().get(name, ())):
            yield Case(name, trap.arguments, answer=trap.answer, tolerance=trap.tolerance)


def samples(row: Row, dtype: DType, *, batch: int = 2, seed: int = 0) -> Iterator[Arguments]:
    """A row's samples, from a seed that does not depend on other rows."""
    return iter(row.samples(Draw(dtype, batch, seed, zlib.crc32(f"{row.name} {dtype}".encode()))))


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(TensorIr(0, value.shape, DType.of(value.dtype)))
    return f"[{', '.join(map(_brief, value))}]" if isinstance(value, list) else repr(value)
