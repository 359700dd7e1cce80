"""Arrays as users have them, going in and coming out."""

import contextlib

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import ir
import router
from router import ops

CLEAN = np.arange(6.0).reshape(2, 3)
FORMS = {
    "fortran": np.asfortranarray(CLEAN),
    "negative strides": CLEAN[::-1, ::-1].copy()[::-1, ::-1],
    "gaps": np.repeat(CLEAN, 2, axis=1)[:, ::2],
    "big-endian": CLEAN.astype(">f8"),
    "read-only": np.frombuffer(CLEAN.tobytes()).reshape(2, 3),
    "unaligned": np.frombuffer(b"\0" + CLEAN.tobytes(), offset=1).reshape(2, 3),
    "nested lists": CLEAN.tolist(),
}


def through_upload(client, array):
    return client.tensor(array, "f64") + 1


def through_operand(client, array):
    return ops.add(client.tensor(np.ones((2, 3))), array)


def through_input(client, array):
    return client.run(router.capture(lambda x: x + 1, CLEAN), array)


def through_saved_constant(client, array):
    graph = router.capture(lambda x: ops.add(x, array), CLEAN)
    return client.run(ir.loads(ir.dumps(graph)), np.ones((2, 3)))


WAYS_IN = [through_upload, through_operand, through_input, through_saved_constant]


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_array_gives_the_clean_result(client, way, form):
    assert_array_equal(way(client, FORMS[form]).numpy(), CLEAN + 1, strict=True)


@pytest.mark.parametrize("way", WAYS_IN)
def test_changing_an_array_afterwards_changes_no_tensor(client, way):
    array = CLEAN.copy()
    y = way(client, array)
    array[:] = -1
    assert_array_equal(y.numpy(), CLEAN + 1)


@pytest.mark.parametrize("value", [np.array(3, np.float32), np.float32(3)], ids=["0-d", "scalar"])
def test_rank_zero_stays_rank_zero(client, value):
    for y in (client.tensor(value) * 2, client.run(router.capture(lambda x: x * 2, value), value)):
        assert isinstance(y.numpy(), np.ndarray)
        assert_array_equal(y.numpy(), np.array(6, np.float32), strict=True)


@pytest.mark.parametrize("export", [lambda x: x.numpy(), np.asarray, np.array, np.from_dlpack])
def test_changing_an_exported_array_changes_no_tensor(client, export):
    y = client.tensor(CLEAN) + 1
    array = export(y)
    assert_array_equal(array, CLEAN + 1, strict=True)
    with contextlib.suppress(ValueError):  # A read-only array is as safe as a copy.
        array[:] = -1
    assert_array_equal(y.numpy(), CLEAN + 1)


def test_an_array_on_the_left_stays_lazy(client):
    y = CLEAN - client.tensor(CLEAN * 3)
    assert isinstance(y, router.Tensor)
    assert client.stats().ops_executed == 0
    assert_array_equal(y.numpy(), CLEAN * -2)


@pytest.mark.parametrize("dtype", ["f16", ir.DType("f16"), np.float16, np.dtype(">f2")], ids=repr)
def test_a_dtype_can_be_spelled_several_ways(client, dtype):
    assert_array_equal(client.tensor([1.5], dtype).numpy(), np.array([1.5], np.float16), strict=True)


@pytest.mark.parametrize(
    ("value", "named"),
    [(np.ones(2, np.complex64), "complex64"), (np.ones(2, np.uint32), "uint32"), (np.array([None]), "object")],
)
def test_an_unsupported_dtype_is_named(client, value, named):
    with pytest.raises(ir.OpstreamError, match=named):
        client.tensor(value)


def test_ragged_lists_are_refused(client):
    with pytest.raises(ir.OpstreamError):
        client.tensor([[1.0], [1.0, 2.0]])


def with_overlap(values):
    """Rows of 3 that share two elements with the next."""
    return np.lib.stride_tricks.sliding_window_view(values, 3)


LAYOUTS = {
    "sliced": lambda values: values.reshape(3, 4)[1:, ::2],
    "reversed": lambda values: values.reshape(3, 4).T[::-1],
    "overlapping": with_overlap,
    "broadcast": lambda values: np.broadcast_to(values[:3], (4, 3)),
    "0-d": lambda values: values[5:6].reshape(()),
    "empty": lambda values: values.reshape(3, 4)[:0, ::-1],
    "big-endian": lambda values: with_overlap(values.astype(">f4"))[::-2],
    "torch sliced": lambda values: torch.from_numpy(values).reshape(3, 4).T[1:, ::2],
    "torch overlapping": lambda values: torch.from_numpy(values).unfold(0, 3, 1),
    "torch expanded": lambda values: torch.from_numpy(values)[2].expand(2, 3),
    "torch 0-d": lambda values: torch.from_numpy(values)[5],
}


@pytest.mark.parametrize("runner", ["numpy", "numba", "torch", "onnxruntime", "remote"])
def test_each_runner_takes_each_layout_and_leaves_it_alone(request, runner):
    with router.Client(request.getfixturevalue("server").address if runner == "remote" else runner) as client:
        for layout, make in LAYOUTS.items():
            values = np.arange(12, dtype=np.float32) - 4
            array = make(values)
            expected = np.array(array.tolist(), np.float32).reshape(array.shape) * np.float32(2)
            held = client.tensor(array)
            results = [
                held + held,
                held + array,
                client.run(router.capture(lambda x: x + x, array), array),
                client.run(router.capture(lambda x, array=array: x + array, array), held),
                router.jit(ops.add)(held, array),
            ]
            for result in results:
                assert_array_equal(result.numpy(), expected, layout, strict=True)
            assert values.tolist() == list(range(-4, 8))


@pytest.mark.parametrize(("options", "dtype"), [({"requires_grad": True}, "f32"), ({"dtype": torch.bfloat16}, "bf16")])
def test_a_torch_tensor_that_numpy_cannot_see_is_taken(client, options, dtype):
    x = client.tensor(torch.ones(2, **options))
    assert (x.dtype, x.tolist()) == (dtype, [1, 1])
