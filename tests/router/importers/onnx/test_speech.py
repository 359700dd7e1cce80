"""Two text-to-speech models, whose output is as long as the durations that they predict."""

import numpy as np
import onnx
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import ir
import router
from tests.router.importers.onnx.nodes import imported, parsed, session_of


@pytest.mark.models
def test_piper_speaks_any_number_of_phonemes_from_one_file(tmp_path):
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    router.from_onnx(path).save(tmp_path / "piper.ops")
    graph, session = ir.load(tmp_path / "piper.ops"), onnxruntime.InferenceSession(path)
    for runner, lengths in ("numpy", [1]), ("numpy", [7]), ("numpy", [21, 16]), ("torch", [90]), ("numba", [33]):
        phonemes = np.random.default_rng(0).integers(1, 130, (len(lengths), lengths[0]))
        inputs = {"input": phonemes, "input_lengths": np.array(lengths), "scales": np.float32([0, 1, 0])}
        with router.Client(runner) as client:
            found = client.run(graph, **inputs).numpy()
        np.testing.assert_allclose(found, *session.run(None, inputs), 0, 1e-3, strict=True)

    inputs["scales"] = np.float32([0.667, 1, 0.8])
    with router.Client() as client:
        first, again, other = (client.run(graph, **inputs, seed=seed).numpy() for seed in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.models
def test_kokoro_runs(client):
    """It takes the phases of bins that hold only rounding noise, so it is compared on each side of that transform."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    random = np.random.default_rng(20)
    transform = next(node for node in model.graph.node if node.op_type == "STFT")
    (name,) = transform.output
    inputs = {"input_ids": np.r_[0, random.integers(43, 100, 20), 0][None], "speed": np.ones(1, np.float32)}
    inputs["style"] = 0.1 * random.standard_normal((1, 256)).astype(np.float32)
    model.graph.output.add(name=name)
    waveform, spectrum = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)

    found = client.run(imported(model), **inputs)
    np.testing.assert_allclose(found[name].numpy(), spectrum, 0, 0.01, strict=True)
    assert found["waveform"].shape == waveform.shape
    assert np.isfinite(found["waveform"].numpy()).all()

    model.graph.node.remove(transform)
    model.graph.output.pop()
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, "frames", 11, 2]))
    np.testing.assert_allclose(client.run(router.from_onnx(model), **inputs, **{name: spectrum}), waveform, 0, 1e-3)


def test_only_an_empty_bins_phase_is_zero(client):
    text = """(float[1, 4, 1] x) => (phase, other) {
        z = DFT<onesided=1>(x)  re = Gather<axis=2>(z, zero)  im = Gather<axis=2>(z, one)
        ratio = Div(im, re)  phase = Atan(ratio)  same = Div(x, x)  other = Atan(same)
    }"""
    model = parsed(text, zero=0, one=1)
    graph, x = imported(model), np.float32([[[1], [2], [4], [8]]])
    np.testing.assert_allclose(client.run(graph, x)["phase"], session_of(model).run(None, {"x": x})[0], 0, 1e-5)
    found = client.run(graph, 0 * x)
    assert found["phase"].tolist() == [[0, 0, 0]]
    assert np.isnan(found["other"].numpy()).all()
