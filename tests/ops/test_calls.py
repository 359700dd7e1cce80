"""The functions in `router.ops` record the ops that the table describes, and refuse bad input at the call."""

import itertools

import numpy as np
import pytest

import ir
import router
from ir.op import OP_CLASSES, schema_of
from ir.schema import Role
from router import ops
from router.emit import emit
from runners import testing
from runners.testing.agreement import disagreement
from runners.testing.case import samples
from runners.testing.table import ROWS


def function_of(client, name):
    if name == "as_size":  # Its function makes the size that the op takes.
        return lambda x, size: emit(ir.AsSizeOpIr, (x,), size)[0]
    return getattr(client if name in ("full", "arange") else ops, name)


def with_tensors(make, arguments):
    def converted(value):
        if isinstance(value, list):
            return list(map(converted, value))
        return make(value) if isinstance(value, np.ndarray) else value

    return {key: converted(value) for key, value in arguments.items()}


def renumbered(op):
    ids = dict(zip(op.inputs + op.outputs, itertools.count()))
    return op.rewired(lambda tensor: ir.TensorIr(ids[tensor], tensor.shape, tensor.dtype))


def usual_dtype(name):
    return ir.DType.F32 if ir.DType.F32 in ROWS[name].dtypes else ROWS[name].dtypes[0]


def first_sample(name):
    return next(samples(ROWS[name], usual_dtype(name)))


def refusal(client, name, arguments):
    """The message with which a call is refused, once it is found to have left no trace."""
    tensors = with_tensors(client.tensor, arguments)
    before = client.stats()
    with pytest.raises(ir.InvalidOpError, match=f"^{name}: ") as caught:
        function_of(client, name)(**tensors)
    message = str(caught.value)
    del caught  # Its traceback would keep this frame's tensors alive until the collector runs.
    after = client.stats()
    assert (after.ops_recorded, after.live_tensors) == (before.ops_recorded, before.live_tensors)
    return message


def test_the_function_records_the_same_op_and_it_survives_the_codec(client, name, cases):
    function = function_of(client, name)
    graph = router.capture(lambda: [function(**with_tensors(client.tensor, case.arguments)) for case in cases])
    assert [renumbered(op) for op in graph.ops] == [case.op for case in cases]
    saved = ir.dumps(graph)
    loaded = ir.loads(saved)
    assert [renumbered(op) for op in loaded.ops] == [case.op for case in cases]
    assert ir.dumps(loaded) == saved


def test_each_listed_mistake_is_refused(client, name):
    for mistake in ROWS[name].invalid:
        assert mistake.message in refusal(client, name, first_sample(name) | mistake.changes)
    function_of(client, name)(**with_tensors(client.tensor, first_sample(name)))
    assert client.stats().ops_recorded == 1


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if len(row.dtypes) < len(ir.DType)])
def test_each_dtype_that_the_row_lacks_is_refused(client, name):
    def converted(value, dtype):
        if isinstance(value, np.ndarray):
            return np.zeros(value.shape, dtype.numpy) if value.dtype == usual_dtype(name).numpy else value
        return str(dtype) if value == "f32" else value

    for dtype in set(ir.DType) - set(ROWS[name].dtypes):
        arguments = {key: converted(value, dtype) for key, value in first_sample(name).items()}
        assert dtype in refusal(client, name, arguments)


def float_fields(name):
    return [key for key, value in first_sample(name).items() if getattr(value, "dtype", None) == np.float32]


@pytest.mark.parametrize("name", [name for name in ROWS if len(float_fields(name)) > 1])
def test_floats_are_never_promoted(client, name):
    sample = first_sample(name)
    for key in float_fields(name):
        message = refusal(client, name, sample | {key: sample[key].astype(np.float64)})
        assert "f64" in message
        assert "cast" in message


def option_fields(name):
    return [field.name for field in schema_of(OP_CLASSES[name]).fields if field.role is Role.OPTION]


@pytest.mark.parametrize("name", [name for name in ROWS if option_fields(name)])
def test_nonsense_is_refused_for_each_option(client, name):
    for key in option_fields(name):
        assert "nonsense" in refusal(client, name, first_sample(name) | {key: "nonsense"})


@pytest.mark.parametrize("kind", [f"{kind}{n}d" for kind in ("conv", "conv_transpose") for n in (1, 2, 3)])
def test_a_composite_backward_gives_all_three_gradients_or_none(client, kind):
    composite = getattr(ops, f"{kind}_backward")
    *_, sample = samples(ROWS[f"{kind}_x_backward"], ir.DType.F64)
    bias = np.zeros(sample["output_grad"].shape[1])
    parts = {"x": sample, "weight": sample, "bias": {"bias": bias} | {key: sample[key] for key in ("x", "output_grad")}}
    gradients = composite(**with_tensors(client.tensor, sample), bias=bias)
    for part, arguments in parts.items():
        found, (expected,) = (
            getattr(gradients, f"{part}_grad"),
            testing.Case(f"{kind}_{part}_backward", arguments).expected,
        )
        assert disagreement(found.numpy(), expected, found.ir) is None
    assert composite(**with_tensors(client.tensor, sample), bias=None).bias_grad is None
    assert client.stats().ops_recorded == 5
    with pytest.raises(ir.InvalidOpError, match=r"bias is f64\[99\]"):
        composite(**with_tensors(client.tensor, sample), bias=np.zeros(99))
    assert client.stats().ops_recorded == 5


@pytest.mark.parametrize("absent", [(), ("mask",), ("bias",), ("mask", "bias")])
def test_deform_conv_backward_has_a_handle_for_each_gradient_that_applies(client, absent):
    case = testing.Case("deform_conv2d_backward", first_sample("deform_conv2d_backward") | dict.fromkeys(absent))
    gradients = ops.deform_conv2d_backward(**with_tensors(client.tensor, case.arguments))
    assert [key for key, value in gradients._asdict().items() if value is None] == [f"{key}_grad" for key in absent]
    assert len(case.op.outputs) == 5 - len(absent)
    for found, expected in zip([one for one in gradients if one is not None], case.expected, strict=True):
        assert disagreement(found.numpy(), expected, found.ir) is None
