"""Small, untrained networks of many families."""

import pytest
import torch
import transformers
from torch import nn

from tests.models import noise, untrained

IDS = torch.tensor([[5, 9, 3, 17, 2, 8], [7, 4, 2, 1, 1, 1]])
TEXT = {"input_ids": IDS, "attention_mask": (IDS != 1).long()}
IMAGE = {"pixel_values": noise(1, 3, 32, 32)}
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
WORDS = {**SIZES, "vocab_size": 20, "pad_token_id": 1}
DECODER = {**WORDS, "num_key_value_heads": 1, "head_dim": 8, "use_cache": False}
PATCHES = {**SIZES, "image_size": 32, "patch_size": 8}
SPEECH = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embedding_groups": 2}

FAMILIES = {
    "t5": (
        {**WORDS, "d_kv": 8, "d_ff": 32, "num_decoder_layers": 1, "use_cache": False},
        {**TEXT, "decoder_input_ids": IDS[:, :4]},
    ),
    "llama": (DECODER, TEXT),
    "mpnet": (WORDS, TEXT),
    "deberta-v2": ({**WORDS, "relative_attention": True, "pos_att_type": ["c2p", "p2c"], "position_buckets": 4}, TEXT),
    "wav2vec2": ({**SIZES, **SPEECH}, {"input_values": noise(1, 200)}),
    "swin": ({"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4}, IMAGE),
    "dinov2": ({**PATCHES, "image_size": 48}, IMAGE),
}

SEQUENCE = noise(2, 5, 8)
PADDING = torch.arange(5) >= torch.tensor([[5], [3]])
LAYERS = {
    "lstm": (lambda: nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True), [SEQUENCE], {}),
    "gru": (lambda: nn.GRU(8, 4), [SEQUENCE, noise(1, 5, 4)], {}),
    "attention": (lambda: nn.MultiheadAttention(8, 2, batch_first=True), [SEQUENCE] * 3, {"key_padding_mask": PADDING}),
    "encoder": (
        lambda: nn.TransformerEncoder(
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, enable_nested_tensor=False
        ),
        [SEQUENCE],
        {"src_key_padding_mask": PADDING},
    ),
    "transformer": (lambda: nn.Transformer(8, 2, 1, 1, 16, batch_first=True), [SEQUENCE, SEQUENCE[:, :3]], {}),
    "stylizer": (
        lambda: nn.Sequential(
            nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")),
            nn.InstanceNorm2d(8, affine=True),
            nn.PReLU(8),
            nn.PixelShuffle(2),
            nn.InstanceNorm2d(2, track_running_stats=True),
        ),
        [noise(2, 3, 6, 6)],
        {},
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_transformers_model_matches_pytorch(family, agrees):
    settings, inputs = FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, **settings)
    agrees(untrained(lambda: transformers.AutoModel.from_config(config)), **inputs, tolerance=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_of_torch_nn_matches_pytorch(name, agrees):
    build, args, kwargs = LAYERS[name]
    module = untrained(build)
    graph = agrees(module, *args, **kwargs)
    assert dict(module.named_parameters()).keys() <= graph.constants.keys()
