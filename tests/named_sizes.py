"""The op table's cases as graphs with named sizes, and inputs of other sizes for them."""

import numpy as np

import ir
import router
from ir.dim import evaluate
from ir.op import schema_of
from router.emit import TensorList, emit

STEPPED = ("recurrent", "ctc_loss")
"""How the names start of the ops that go step by step along the first axis of their first input."""


class NamedCase:
    """A case in which each distinct size of the inputs has a name, from `least` up, and the options stay as they are.

    With `apart`, each axis has a name of its own, so that nothing tells a rule which sizes are equal. With
    `bounded`, each range ends at the largest of the other sizes. The sizes in `fixed` stay numbers.
    """

    def __init__(self, case, least=0, *, apart=False, bounded=False, fixed=()):
        self.case, self.sizes, self.specs = case, {}, []
        if case.name in ("gather_nd", "scatter_nd"):  # The number of coordinates decides a rank.
            fixed = (*fixed, case.arguments["indices"].shape[-1])
        for number, array in enumerate(case.inputs):
            names = [f"n{number}_{axis}" if apart else f"n{size}" for axis, size in enumerate(array.shape)]
            self.sizes |= {name: size for name, size in zip(names, array.shape, strict=True) if size not in fixed}
            dims = [
                ir.Dim(name, min(least, size), 2 * size + 3 if bounded else None) if name in self.sizes else size
                for name, size in zip(names, array.shape, strict=True)
            ]
            self.specs.append(ir.Spec(dims, array.dtype))

    def call(self, *tensors):
        """The op's outputs, live or in a capture. Its options are those that the case wrote, not their long form."""
        schema, given = schema_of(type(self.case.op)), iter(tensors)

        def replaced(value):
            if isinstance(value, list) and any(isinstance(item, np.ndarray) for item in value):
                return TensorList(map(replaced, value))
            return next(given) if isinstance(value, np.ndarray) else value

        defaults = dict(zip([field.name for field in schema.fields], schema.values(self.case.op), strict=True))
        values = {name: replaced(self.case.arguments.get(name, value)) for name, value in defaults.items()}
        arguments, count = schema.arguments_from(values), len(schema.operands(self.case.op))
        return list(emit(type(self.case.op), tuple(arguments[:count]), *arguments[count:]))

    def graph(self, function=None):
        """Captured, saved and loaded."""
        return ir.loads(ir.dumps(router.capture(function or self.call, *self.specs)))

    def other_sizes(self):
        """The case's own sizes, then each changed by itself: to 0, to 1, and to sizes that its own does not divide."""
        yield self.sizes
        for name, size in self.sizes.items():
            yield from (self.sizes | {name: other} for other in sorted({0, 1, size + 1, 2 * size + 3} - {size}))

    def inputs(self, sizes):
        """The case's values, repeated to fill those sizes. Indices may then be out of range."""
        pairs = zip(self.case.inputs, self.specs, strict=True)
        return [np.resize(array, [evaluate(size, sizes) for size in spec.shape]) for array, spec in pairs]
