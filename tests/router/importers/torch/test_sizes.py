"""Which sizes an imported graph takes, and whole models at sizes that they were not traced with."""

import collections
import inspect

import pytest
import torch
import transformers
from torch import nn

import router
from ir import Dim, Spec
from router import CaptureError
from tests.models import MODELS, noise, untrained
from tests.router.importers.torch.test_architectures import DECODER, LAYERS, PATCHES, WORDS

ROWS = Spec(("n", 3))
TOKENS = Spec(("batch", "length"), "i64")
TEXT = {"input_ids": TOKENS, "attention_mask": TOKENS}
IMAGE = Spec(("batch", 3, "height", "width"))
BATCHES = [(1, 1), (1, 5), (3, 1), (2, 7)]


def small(family, settings):
    return untrained(lambda: transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **settings)))


def place_of(function):
    return f"test_sizes.py:{inspect.getsourcelines(function)[1]}"


def written_through_a_reshape(x):
    x = x.clone()
    x.T.reshape(-1).add_(1)  # It is a view of one row, and a copy of more.
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[0] == 1 else x + 1,
        lambda x: x * 2 if x.shape[0] > 1 else x * 3,
        lambda x: x if x.numel() > 3 else -x,
        lambda x: x if x[1:].shape[0] else x[0],
        lambda x: x.squeeze(),
        lambda x: x * x.squeeze(0).ndim,
        written_through_a_reshape,
    ],
)
def test_a_model_that_differs_at_size_1_is_refused_there(function, agrees_at, client, caplog):
    graph = agrees_at(function, [(2,), (5,)], ROWS)

    assert "n starts from 2" in caplog.text
    with pytest.raises(CaptureError, match=r"n=1, but the graph takes n \(2 or more\)"):
        client.run(graph, noise(1, 3))


def test_a_branch_that_gives_the_same_at_size_1_is_no_limit(agrees_at, caplog):
    agrees_at(lambda x: x[:1].expand(x.shape) + x if x.shape[0] > 1 else x + x, [(1,), (4,)], ROWS)
    assert "starts from" not in caplog.text


def test_a_branch_on_two_sizes_of_1_together_is_seen(agrees_at):
    graph = agrees_at(
        lambda x: -x if x.shape[0] == 1 and x.shape[1] == 1 else x * 2, [(1, 2), (3, 4)], Spec(("a", "b"))
    )
    with pytest.raises(CaptureError, match="out of range"):
        graph.with_sizes(a=1, b=1)


def test_size_0_is_taken_only_if_the_model_does_the_same_there(agrees_at):
    rows = Spec((Dim("n", min=0), 3))
    agrees_at(lambda x: (x * 2, x.sum(0)), [(0,), (1,), (3,)], rows)
    assert agrees_at(lambda x: x.sum(0) if x.shape[0] else x.sum(0) + 1, [(1,)], rows).dims["n"].min == 1


def test_a_branch_on_a_size_becomes_a_range_or_a_condition(agrees_at):
    def function(x):
        return x * 2 if 4 < x.shape[0] <= 100 and x.shape[0] % 3 else x

    graph = agrees_at(function, [(5,), (100,)], ROWS)

    assert (graph.dims["n"].min, graph.dims["n"].max) == (5, 100)
    with pytest.raises(CaptureError, match=f"n=6 .* at test_sizes.py:{function.__code__.co_firstlineno + 1}"):
        graph.with_sizes(n=6)


def test_a_check_in_the_model_is_kept(agrees_at):
    def function(x):
        torch._check(x.shape[0] <= 9)
        return x + 1

    assert agrees_at(function, [(1,), (9,)], ROWS).dims["n"].max == 9


def test_two_names_that_the_model_needs_equal_are_checked(agrees_at):
    graph = agrees_at(lambda x, y: x + y, [(1, 1), (3, 3)], ROWS, Spec(("m", 3)))
    with pytest.raises(CaptureError, match=r"n=3, m=4|m=4, n=3"):
        graph.with_sizes(n=3, m=4)


@pytest.mark.parametrize(
    ("function", "least"),
    [(lambda x: x.chunk(2), 2), (lambda x: x.roll(1, 0), 1), (lambda x: x.T.reshape(-1, x.shape[0] // 4), 4)],
)
def test_a_size_at_which_the_trace_divides_by_zero_is_left_out(function, least, agrees_at):
    assert agrees_at(function, [(8,), (12,)], Spec((Dim("n", min=0), 3))).dims["n"].min == least


def test_a_slice_whose_bound_may_change_its_sign_keeps_the_sign_that_was_traced(agrees_at):
    table = noise(200, 3)

    def function(x):
        n, y = x.shape[0], x.clone()
        y[n - 3 :] = 0
        return y, x[: 2 - n, ...], table[100 - n : 100 + n]

    graph = agrees_at(function, [(3,), (4,), (100,)], ROWS)
    assert (graph.dims["n"].min, graph.dims["n"].max) == (3, 100)


@pytest.mark.parametrize(
    ("function", "least", "most"),
    [
        (lambda x, table, n: table.narrow(0, n - 3, 2), 3, 201),
        (lambda x, table, n: torch.narrow(input=table, dim=0, start=100 - n, length=2), 2, 100),
        (lambda x, table, n: table.narrow(0, -n, 2), 2, 200),
        (lambda x, table, n: x.narrow(0, 3 - n, 2), 5, None),
        (lambda x, table, n: x.narrow_copy(0, -(n // 2), 1), 2, None),
    ],
)
def test_narrow_keeps_the_sign_of_the_start_that_was_traced(function, least, most, agrees_at):
    table, rows = noise(200, 3), Spec((Dim("n", min=2), 3))
    graph = agrees_at(lambda x: function(x, table, x.shape[0]), [(least,), (9,), (most or 300,)], rows)
    assert (graph.dims["n"].min, graph.dims["n"].max) == (least, most)


def test_the_places_of_tensor_split_may_count_from_either_end(agrees_at):
    agrees_at(lambda x: x.tensor_split([x.shape[0] - 3]), [(3,), (4,), (100,)], ROWS)


def zeroed(x, index):
    x = x.clone()
    x[index] = 0
    return x


@pytest.mark.parametrize(
    ("function", "fits", "unfit"),
    [
        (lambda x: x[x.shape[1] - 3], [(2, 1), (2, 4)], (2, 7)),
        (lambda x: x[x.shape[1]], [(2, 1)], (2, 2)),
        (lambda x: x[-4], [(4, 1)], (2, 1)),
        (lambda x: zeroed(x, -4), [(4, 1)], (2, 1)),
        (lambda x: zeroed(x, 3), [(4, 1)], (3, 1)),
        (lambda x: x.select_scatter(x[0], 0, -3), [(3, 1), (5, 2)], (2, 1)),
        (lambda x: nn.functional.pad(x.T, (-3, 4)), [(3, 1), (5, 2)], (2, 1)),
    ],
)
def test_an_index_or_a_crop_out_of_range_is_refused_as_in_pytorch(function, fits, unfit, agrees_at, client):
    graph = agrees_at(function, fits, Spec((Dim("n", max=200), Dim("m", max=8))))
    with pytest.raises((IndexError, RuntimeError)):
        function(noise(*unfit))
    with pytest.raises(CaptureError, match=f"n={unfit[0]}"):
        client.run(graph, noise(*unfit))


def test_a_spec_may_derive_a_size_and_stand_beside_an_example(agrees_at):
    n = Dim("n")
    agrees_at(lambda x, y, z: x.repeat(2, 1) * y + z, [(1,), (3,)], Spec((n, 3)), Spec((2 * n, 3)), noise(3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(x),
        lambda x: sum(row for row in x),
        lambda x: x.split(2),
        lambda x: x + torch.ones(64, 3),
        lambda x: nn.functional.max_pool1d(x.T, x.shape[0]),
    ],
)
def test_the_line_that_fixes_a_size_is_named(function, as_module):
    with pytest.raises(CaptureError, match=f"the model at {place_of(function)} fixes the named size n"):
        router.from_torch(as_module(function), ROWS)


def test_a_model_that_takes_none_of_the_sizes_tried_says_why_in_our_names():
    with pytest.raises(CaptureError, match=r"with batch=.*\(height\*width\) doesn't match .* \(at modeling_vit.py"):
        router.from_torch(small("vit", PATCHES), pixel_values=IMAGE)
    assert not torch.overrides.has_torch_function([torch.ones(1)])  # A failed trace leaves no mode behind.


def test_bert_keeps_its_limit_and_its_attention(agrees_at):
    graph = agrees_at(small("bert", WORDS), [*BATCHES, (1, 512)], **TEXT)

    assert [(dim.min, dim.max) for dim in graph.dims.values()] == [(1, None), (1, 512)]
    assert not graph.conditions
    assert collections.Counter(op.name for op in graph.ops)["attention"] == 1


@pytest.mark.parametrize("inputs", [TEXT, {"input_ids": Spec((1, "length"), "i64")}], ids=["masked", "causal"])
def test_a_decoder_takes_one_token(inputs, agrees_at):
    agrees_at(small("llama", DECODER), BATCHES, **inputs)


def test_an_encoder_of_torch_nn_takes_any_padded_batch(agrees_at):
    padding = Spec(("batch", "length"), "bool")
    agrees_at(untrained(LAYERS["encoder"][0]), BATCHES, Spec(("batch", "length", 8)), src_key_padding_mask=padding)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 3, bias=False, bidirectional=True, proj_size=2),
        lambda: nn.GRU(4, 3, 2, batch_first=True, bidirectional=True),
        lambda: nn.RNN(4, 3, nonlinearity="relu"),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_a_recurrent_layer_takes_any_batch_and_length(agrees_at, make):
    agrees_at(untrained(make), [(1, 1), (3, 7), (6, 2)], Spec(("a", "b", 4)))


def test_a_unet_takes_the_sizes_that_its_skips_fit(agrees_at):
    graph = agrees_at(MODELS["unet"]()[0], [(1, 4, 4), (2, 20, 12)], IMAGE)
    with pytest.raises(CaptureError, match=r"height=18 .* at models.py"):
        graph.with_sizes(height=18)


class Doubling(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x, times, *, y):
        return {"sum": self.layer(x).repeat(2, 1) * times + y if x.shape[0] % 5 else y}


def exported(n, doubled):
    shapes = {"x": {0: n}, "times": None, "y": {0: doubled}}
    return torch.export.export(untrained(Doubling), (noise(4, 3), 3), {"y": noise(8, 3)}, dynamic_shapes=shapes)


def assert_doubles(client, graph, rows):
    x, y = noise(rows, 3), noise(2 * rows, 3)
    torch.testing.assert_close(client.run(graph, x, y=y)["sum"].torch(), untrained(Doubling)(x, 3, y=y)["sum"])


def test_an_exported_program_keeps_its_names_ranges_weights_and_lines(client):
    n = torch.export.Dim("n", max=4)

    graph = router.from_torch(exported(n, 2 * n))

    assert [str(one) for one in graph.inputs.values()] == ["f32[n,3]", "f32[2*n,3]"]
    assert (graph.dims["n"].min, graph.dims["n"].max) == (2, 4)
    assert graph.constants.keys() == {"layer.weight", "layer.bias"}
    assert {(op.origin.file, op.origin.scope) for op in graph.ops if op.name == "linear"} == {
        ("test_sizes.py", "layer")
    }
    assert_doubles(client, graph, 3)


def test_specs_for_an_exported_program_let_it_take_size_1(client):
    n, rows = torch.export.Dim("n", max=4), Dim("rows")
    graph = router.from_torch(exported(n, 2 * n), Spec((rows, 3)), y=Spec((2 * rows, 3)))
    assert (graph.dims["rows"].min, graph.dims["rows"].max) == (1, 4)
    assert_doubles(client, graph, 1)


def test_a_loaded_program_keeps_its_guards(client, tmp_path):
    torch.export.save(exported(torch.export.Dim.AUTO, torch.export.Dim.AUTO), tmp_path / "model.pt2")

    graph = router.from_torch(torch.export.load(tmp_path / "model.pt2"))

    assert_doubles(client, graph, 7)
    with pytest.raises(CaptureError, match="x_0=10 does not suit the graph, which"):
        client.run(graph, noise(10, 3), y=noise(20, 3))


@pytest.mark.models
def test_minilm_takes_any_batch_and_length_from_one_file(agrees_at):
    graph = agrees_at(MODELS["minilm"]()[0], [*BATCHES, (1, 512)], **TEXT, tolerance=1e-4)
    assert graph.dims["length"].max == 512
    assert collections.Counter(op.name for op in graph.ops)["attention"] == 6


@pytest.mark.models
def test_resnet50_takes_any_batch_and_image_from_one_file(agrees_at):
    agrees_at(MODELS["resnet50"]()[0], [(1, 224, 224), (2, 97, 61), (1, 1, 1)], pixel_values=IMAGE, tolerance=1e-4)
