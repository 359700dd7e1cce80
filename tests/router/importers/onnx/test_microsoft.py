"""The ops of ONNX Runtime's own domain, against its CPU kernels."""

import numpy as np
import pytest

import ir
import router
from tests.router.importers.onnx.nodes import Fed, assert_node_agrees, imported, model_of, normal, session_of, whole
from tests.router.importers.onnx.test_quantization import weights

pytestmark = pytest.mark.recent_reference

SIZES = [{"b": 1, "n": 1, "p": 3}, {"b": 3, "n": 5, "p": 2}, {"b": 2, "n": 4, "p": 0}]
X, OTHER, HEADS, CACHE = Fed("b", "n", 8), Fed("b", "p + 1", 8), Fed("b", 2, "n", 8), Fed("b", 2, "p", 4)
GAMMA, BETA, BIAS = normal(8), normal(9)[1:], normal(10)[2:]
QKV, PAST = [X, normal(8, 24) / 2, normal(24)], Fed(2, "b", 2, "p", 4)
BYTES, SCALE, ZERO = whole(0, 256, "b", "n", 8, dtype="u1"), np.float32(0.01), np.uint8(120)
ANGLES = [np.cos(normal(20, 2)), np.sin(normal(20, 2))]
PLACES = whole(0, 20, "b", "n", dtype="i8")
IMAGE = [Fed("b", 2, "n", 3), normal(2, 2, 1, 1), normal(2)]


def mask(*shape):
    """The first key is never hidden: f32 has few digits left for a score once the mask has added -10000."""
    return Fed(*shape, make=lambda rng, shape, _: rng.integers(0, 2, shape) | (np.arange(shape[-1]) == 0), dtype="i4")


LENGTHS = Fed("b", make=lambda rng, shape, sizes: rng.integers(1, sizes["n"] + 1, shape), dtype="i4")
ENDS_AND_STARTS = Fed("2 * b", make=lambda _, __, at: np.repeat([at["n"], at["n"] // 2], at["b"]), dtype="i4")
EMBEDDINGS = [whole(0, 7, "b", "n"), whole(0, 2, "b", "n"), normal(7, 8), normal(9, 8), normal(2, 8), GAMMA, BETA]


def n_bits(bits, zeros=None, bias=None):
    packed = np.random.default_rng(0).integers(0, 256, (5, 3, 2 * bits)).astype("u1")
    node = f"MatMulNBits<K = 40, N = 5, block_size = 16, bits = {bits}>"
    return node, [Fed("b", "n", 40), packed, normal(5, 3), zeros, None, bias]


NODES = [
    ("Gelu", [X]),
    ("BiasGelu", [X, BIAS]),
    ("FastGelu", [X]),
    ("FastGelu", [X, BIAS]),
    ("QuickGelu", [X]),
    ("QuickGelu<alpha = 1.0>", [X]),
    ("FusedMatMul<alpha = 0.5, transB = 1>", [X, OTHER]),
    ("FusedMatMul<transA = 1>", [X, X]),
    ("FusedMatMul<transB = 1>", [X, normal(3, 8)]),
    ("FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>", [HEADS, HEADS]),
    ("FusedMatMul<transBatchA = 1, transA = 1>", [Fed(3, "b", "n"), Fed("b", 3, 2)]),
    *[
        (f"FusedGemm<transB = 1, alpha = 0.5, activation = {activation}>", [Fed("b", 3), normal(8, 3), BIAS])
        for activation in (
            '"Relu"',
            '"Tanh"',
            '"LeakyRelu", activation_alpha = 0.3',
            '"HardSigmoid", activation_alpha = 0.3, activation_beta = 0.4',
            '"Selu", activation_alpha = 0.3, activation_gamma = 0.4',
        )
    ],
    ('FusedConv<activation = "Clip", activation_params = [0.0, 0.6], pads = [1, 1, 0, 0]>', IMAGE),
    ('FusedConv<activation = "Relu">', [*IMAGE, IMAGE[0]]),
    ("SkipLayerNormalization", [X, X, GAMMA]),
    ("SkipLayerNormalization<epsilon = 0.1>", [X, Fed("n", 8), GAMMA, BETA, BIAS], 'y, "", "", sum'),
    ("SkipSimplifiedLayerNormalization<epsilon = 0.1>", [X, X, GAMMA, BIAS], 'y, "", "", sum'),
    (
        "QEmbedLayerNormalization",
        [*EMBEDDINGS[:2], *(weights("u1", *one.shape) for one in EMBEDDINGS[2:]), mask("b", "n")]
        + [SCALE * step for step in range(1, 6)]
        + [ZERO - step for step in range(5)],
        "y, counts",
    ),
    ("EmbedLayerNormalization", [*EMBEDDINGS, mask("b", "n")], "y, counts, sum"),
    ("EmbedLayerNormalization<epsilon = 0.1>", [*EMBEDDINGS, None, whole(0, 9, 1, "n")], "y, counts"),
    ("EmbedLayerNormalization", [EMBEDDINGS[0], None, *EMBEDDINGS[2:4], None, GAMMA, BETA], "y, counts"),
    *[
        ("Attention<num_heads = 2>", [*QKV, one])
        for one in (None, mask("b", "n"), mask("b", "n", "n"), LENGTHS, ENDS_AND_STARTS)
    ],
    ("Attention<num_heads = 2, mask_filter_value = -2.0, scale = 0.3>", [*QKV, mask("b", "n")]),
    ("Attention<num_heads = 2, qkv_hidden_sizes = [6, 6, 12]>", [*QKV, None, None, Fed(1, 2, "n", "n")]),
    ("Attention<num_heads = 2, unidirectional = 1>", [*QKV, mask("b", "p + n"), PAST], "y, present"),
    ("MultiHeadAttention<num_heads = 2>", [X, OTHER, OTHER, normal(24), mask("b", "p + 1")]),
    ("MultiHeadAttention<num_heads = 2, scale = 0.3>", [X, X, Fed("b", "n", 6), None, LENGTHS, Fed("b", 1, "n", "n")]),
    ("MultiHeadAttention<num_heads = 2>", [X, *[Fed("b", 2, "p + 1", 4)] * 2, normal(24)]),
    (
        "MultiHeadAttention<num_heads = 2, unidirectional = 1>",
        [X, X, X, normal(24), None, None, CACHE, CACHE],
        "y, k, v",
    ),
    ("RotaryEmbedding", [X, PLACES, *ANGLES]),
    ("RotaryEmbedding<interleaved = 1>", [X, whole(0, 9, 1, dtype="i8"), *ANGLES]),
    ("RotaryEmbedding<num_heads = 1, rotary_embedding_dim = 4>", [X, PLACES, *ANGLES]),
    ("RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4, interleaved = 1>", [HEADS, PLACES, *ANGLES]),
    ("MatMulIntegerToFloat", [BYTES, weights("i1", 8, 8), SCALE, abs(GAMMA), ZERO, np.zeros(8, "i1"), BIAS]),
    ("MatMulIntegerToFloat", [BYTES, weights("u1", 8, 3), SCALE, SCALE]),
    ("DynamicQuantizeMatMul", [X, weights("u1", 8, 8), SCALE, ZERO, BIAS]),
    ("DynamicQuantizeMatMul", [X, weights("i1", 8, 8), abs(GAMMA)]),
    ("DynamicQuantizeMatMul", [Fed("b", 8, make=lambda *_: 0), weights("u1", 8, 8), SCALE, ZERO, BIAS]),
    (
        "QAttention<num_heads = 2, unidirectional = 1>",
        [BYTES, weights("i1", 8, 24), normal(24), SCALE, SCALE, mask("b", "p + n"), ZERO, np.int8(3), PAST],
        "y, present",
    ),
    ("QuantizeLinear", [X, SCALE, ZERO]),
    ("DequantizeLinear", [BYTES, SCALE, ZERO]),
    *[n_bits(bits) for bits in (2, 4, 8)],
    n_bits(4, weights("u1", 5, 2), normal(5)),
    n_bits(4, normal(5, 3)),
    n_bits(8, weights("u1", 5, 3)),
]


@pytest.mark.parametrize("row", NODES, ids=lambda row: row[0])
def test_a_node_agrees_with_onnx_runtime(row):
    node, operands, outputs = (*row, "y")[:3]
    assert_node_agrees(f"com.microsoft.{node}", operands, SIZES, outputs=outputs)


@pytest.mark.parametrize("node", ["SimplifiedLayerNormalization", "LayerNormalization"])
def test_norms_that_it_writes_into_the_standard_domain(node):
    assert_node_agrees(f"{node}<axis = -1, epsilon = 0.1, stash_type = 1>", [X, GAMMA], SIZES, opset=14)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        "",
        ", do_rotary = 1, scale = 0.3",
        ", do_rotary = 1, rotary_interleaved = 1, local_window_size = 2, softcap = 1.5",
    ],
)
def test_grouped_queries_from_a_prompt_on(options, packed):
    parts = [Fed("b", "n", 128), None, None] if packed else [Fed("b", "n", 64), *[Fed("b", "n", 32)] * 2]
    last = Fed("b", make=lambda _, __, sizes: sizes["p"] + sizes["n"] - 1, dtype="i4")
    angles = [np.cos(normal(20, 8)), np.sin(normal(20, 8))] if "rotary" in options else []
    assert_node_agrees(
        f"com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{options}>",
        [*parts, *[Fed("b", 2, "p", 16)] * 2, last, "total", *angles],
        [{"b": 2, "n": 4, "p": 0}, {"b": 3, "n": 1, "p": 4}, {"b": 1, "n": 3, "p": 5}],
        outputs="y, k, v",
        before="""n = Shape<start = 1, end = 2>(x0)  p = Shape<start = 2, end = 3>(x3)
            sum = Add(n, p)  total = Cast<to = 6>(sum)""",
    )


def test_grouped_queries_on_prompts_that_are_padded_on_the_right():
    last = Fed(2, make=lambda *_: [4, 2], dtype="i4")
    operands = [Fed(2, 5, 16), *[Fed(2, 5, 8)] * 2, None, None, last, np.int32(5)]
    node = "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>"
    assert_node_agrees(node, operands, [{}], outputs="y, k, v")


def test_grouped_queries_in_a_cache_whose_rows_differ_in_length():
    last = Fed(3, make=lambda *_: [5, 1, 3], dtype="i4")
    operands = [Fed(3, 1, 16), *[Fed(3, 1, 8)] * 2, *[Fed(3, 1, "p", 8)] * 2, last, np.int32(6)]
    node = "com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>"
    assert_node_agrees(node, operands, [{"p": 5}, {"p": 9}], outputs="y, k, v", compared=1)


@pytest.mark.parametrize(
    ("node", "operands", "outputs", "message"),
    [
        ("Attention<num_heads = 2, do_rotary = 1>", QKV, "y", "the attribute do_rotary is not"),
        ("Attention<num_heads = 2, window = 1>", QKV, "y", "the attribute window is not"),
        ("Attention<num_heads = 2>", [*QKV, mask("b", 1, 9, 9)], "y", "a mask of shape"),
        ("Attention<num_heads = 2>", [*QKV, None, PAST, None, np.int32(1)], "y", "the input past_sequence_length is"),
        ("MultiHeadAttention<num_heads = 2>", [Fed("b", "n", 2, 3, 4)], "y", "packed queries"),
        ("MultiHeadAttention<num_heads = 2>", [X, X, X], "y, k, v, scores", "with 4 outputs"),
        ("MultiHeadAttention<num_heads = 2, unidirectional = 1>", [Fed(1, 2, 8), *[Fed(1, 3, 8)] * 2], "y", "new keys"),
        ("RotaryEmbedding<scale = 2.0>", [X, PLACES, *ANGLES], "y", "the attribute scale is not"),
        ('FusedGemm<activation = "ScaledTanh">', [Fed("b", 3), normal(3, 3)], "y", "the activation 'ScaledTanh'"),
        (*n_bits(3), "y", "weights of 3 bits"),
        ("BeamSearch", [X], "y", "com.microsoft.BeamSearch: an unknown op"),
    ],
)
def test_what_is_not_implemented_is_named(node, operands, outputs, message):
    with pytest.raises(ir.UnsupportedOpError, match=message):
        router.from_onnx(model_of(f"com.microsoft.{node}", operands, outputs))


@pytest.mark.parametrize("dtype", [ir.DType.F16, ir.DType.BF16], ids=str)
def test_a_filter_value_too_low_for_a_half_type(dtype):
    node = "com.microsoft.MultiHeadAttention<num_heads = 2, mask_filter_value = -3.4028234e38>"
    x, seen = normal(1, 3, 8).astype(dtype.numpy), np.int32([[1, 1, 0]])
    half = imported(model_of(node, [Fed(1, 3, 8, dtype=dtype.numpy), "x0", "x0", None, seen]))
    (wanted,) = session_of(model_of(node, [Fed(1, 3, 8), "x0", "x0", None, seen])).run(None, {"x0": x.astype("f4")})
    np.testing.assert_allclose(router.Client().run(half, x).numpy().astype("f4"), wanted, rtol=2**-7, atol=1e-3)


def test_a_missing_attribute_is_named():
    with pytest.raises(ir.InvalidOpError, match="it lacks the attribute num_heads"):
        router.from_onnx(model_of("com.microsoft.Attention", QKV))


@pytest.mark.parametrize("name", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_the_statistics_of_a_norm(name):
    assert_node_agrees(f"com.microsoft.{name}<epsilon = 0.1>", [X, X, GAMMA], SIZES, outputs="y, mean, factor")


@pytest.mark.models
def test_minilm_after_the_transformer_optimiser():
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), opt_level=0).model
    assert {"Attention", "SkipLayerNormalization", "BiasGelu"} <= {node.op_type for node in model.graph.node}
    graph, session = imported(model), session_of(model)
    for lengths in ([24, 9, 2], [5]):
        seen = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        tokens = np.random.default_rng(0).integers(1000, 30000, seen.shape) * seen
        inputs = {"input_ids": tokens, "attention_mask": seen, "token_type_ids": 0 * seen}
        np.testing.assert_allclose(router.Client().run(graph, **inputs), session.run(None, inputs)[0], atol=1e-4)
