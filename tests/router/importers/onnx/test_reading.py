"""Files: external data, and damage."""

import numpy as np
import onnx
import pytest

import ir
import router

WEIGHT = np.arange(6, dtype=np.float32)


def write(path, **entries):
    """A model that adds ``WEIGHT`` to its input, and says that it lies where ``entries`` do."""
    text = '<ir_version: 9, opset_import: ["": 20]> main (float[6] x) => (float[6] y) { y = Add(x, w) }'
    model = onnx.parser.parse_model(text)
    tensor = model.graph.initializer.add(name="w", dims=[6], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def assert_adds_the_weight(path):
    assert router.Client().run(router.from_onnx(path), np.ones(6, np.float32)).tolist() == [1, 2, 3, 4, 5, 6]


@pytest.fixture
def folder(tmp_path):
    """The model's folder, with data in it and beside it."""
    (tmp_path / "model" / "data").mkdir(parents=True)
    (tmp_path / "outside.bin").write_bytes(WEIGHT.tobytes())
    (tmp_path / "model" / "data" / "w.bin").write_bytes(bytes(8) + WEIGHT.tobytes())
    (tmp_path / "model" / "link.bin").symlink_to(tmp_path / "outside.bin")
    return tmp_path / "model"


def test_external_data_is_read(folder):
    assert_adds_the_weight(write(folder / "m.onnx", location="data/w.bin", offset=8, length=24))


def test_a_model_and_its_data_may_be_links_into_one_folder(folder):
    (folder / "m.onnx").symlink_to(write(folder.parent / "blob", location="link.bin"))
    assert_adds_the_weight(folder / "m.onnx")


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../outside.bin"}, "leads out of the model's folder"),
        ({"location": "{root}/outside.bin"}, "leads out of the model's folder"),
        ({"location": "link.bin"}, "leads out of the model's folder"),
        ({"location": "gone.bin"}, "no such file"),
        ({"location": "data"}, "no such file"),
        ({"location": "data/w.bin", "offset": 12}, "too short for 24 bytes"),
        ({"location": "data/w.bin", "offset": -1}, "too short"),
        ({"location": "data/w.bin", "offset": "x"}, "'w' cannot be read"),
        ({"location": "data/w.bin", "length": 20}, "its shape needs 24"),
    ],
)
def test_bad_external_data_is_refused(folder, entries, message):
    entries = entries | {"location": entries["location"].format(root=folder.parent)}
    with pytest.raises(ir.FormatError, match=message):
        router.from_onnx(write(folder / "m.onnx", **entries))


def test_external_data_needs_a_path(folder):
    model = onnx.load(write(folder / "m.onnx", location="data/w.bin"), load_external_data=False)
    with pytest.raises(ir.FormatError, match="give the model's path"):
        router.from_onnx(model)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it is empty"),
        (b"some text", "does not begin as one"),
        (b"PK\x03\x04abcd", "zip"),
        (b"\x08\x09:\x7f", "cut off"),
    ],
)
def test_other_files_are_named(tmp_path, data, message):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ir.FormatError, match=message):
        router.from_onnx(tmp_path / "m.onnx")


def test_damage_gives_our_errors_only(tmp_path):
    def network(x):
        hidden = router.ops.conv1d(x, WEIGHT.reshape(2, 1, 3), padding=1)
        return router.ops.softmax(router.ops.max_pool1d(hidden, 2).reshape(2, 2)[::-1])

    whole = router.to_onnx(router.capture(network, ir.Spec((1, 1, 4)))).SerializeToString()
    path, random, refused = tmp_path / "m.onnx", np.random.default_rng(0), 0
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + random.bytes(1) + whole[position + 1 :])
        try:
            ir.dumps(router.from_onnx(path))
        except ir.OpstreamError:
            refused += 1
    assert refused > len(whole) / 2
