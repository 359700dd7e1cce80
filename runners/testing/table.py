"""The rows of all families."""

from runners.testing import (
    activation,
    arithmetic,
    attention,
    conv,
    conv_transpose,
    creation,
    deform_conv,
    embedding,
    fft,
    indexing,
    interpolate,
    linear,
    logic,
    norm,
    pool,
    random,
    reduction,
    shape,
    training,
)

_FAMILIES = (
    *(linear, conv, conv_transpose, pool, interpolate, deform_conv, attention, fft, embedding, norm),
    *(arithmetic, logic, reduction, activation, training, shape, indexing, creation, random),
)

ROWS = {row.name: row for family in _FAMILIES for row in family.ROWS}
