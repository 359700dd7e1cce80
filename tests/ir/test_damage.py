"""Loading what is damaged, cut off, or not a stream at all."""

import json
import pickle

import numpy as np
import pytest

import ir
import router


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


def refusal(data):
    with pytest.raises(ir.FormatError) as caught:
        ir.loads(data)
    return caught.value


def test_no_flipped_bit_changes_the_graph_unnoticed(dense):
    data = ir.dumps(dense.graph)
    for bit in range(8 * len(data)):
        try:
            graph = ir.loads(flipped(data, bit))
        except ir.FormatError:
            continue
        assert ir.dumps(graph) == data, f"bit {bit}"


def test_no_flipped_bit_changes_a_mapped_graph_unnoticed(dense, tmp_path):
    data = ir.dumps(dense.graph)
    for byte in range(len(data)):
        path = tmp_path / f"{byte}.ops"
        path.write_bytes(flipped(data, 8 * byte + byte % 8))
        try:
            saved_again = ir.dumps(ir.load(path, mmap=True))
        except ir.FormatError:
            continue
        assert saved_again == data, f"byte {byte}"


def test_every_truncation_is_refused_with_its_place(dense):
    data = ir.dumps(dense.graph)
    errors = [refusal(data[:length]) for length in range(len(data))]
    assert all((error.offset or 0) <= length for length, error in enumerate(errors))
    assert errors[-1].whole_ops == 3
    assert str(errors[-1].offset) in str(errors[-1]).replace(",", "")


def test_bytes_after_the_end_are_refused(dense):
    assert refusal(ir.dumps(dense.graph) * 2).whole_ops == 3


def test_a_mapped_weight_is_checked_when_first_used(dense, client, tmp_path):
    data = ir.dumps(dense.graph)
    (tmp_path / "dense.ops").write_bytes(flipped(data, 8 * data.index(dense.weight.tobytes())))
    with pytest.raises(ir.FormatError, match="checksum"):
        ir.load(tmp_path / "dense.ops")
    graph = ir.load(tmp_path / "dense.ops", mmap=True)
    assert len(graph.ops) == 3
    for _ in range(2):
        with pytest.raises(ir.FormatError, match="checksum"):
            client.run(graph, dense.x).numpy()


def test_recovery_gives_the_whole_ops_before_the_cut(tmp_path):
    def count(x):
        for step in range(10_000):
            x = x + step
        return x

    graph = router.capture(count, ir.Spec((1,), "i64"))
    data = ir.dumps(graph)
    lengths = []
    for cut in (len(data) // 2, len(data) - 1):
        (tmp_path / "cut.ops").write_bytes(data[:cut])
        recovered = ir.load(tmp_path / "cut.ops", recover=True)
        ir.verify(recovered)
        assert len(recovered.ops) == refusal(data[:cut]).whole_ops
        assert str(recovered).splitlines()[1:] == str(graph).splitlines()[1 : 1 + len(recovered.ops)]
        lengths.append(len(recovered.ops))
    assert 0 < lengths[0] < lengths[1] == 10_000


def test_recovery_changes_nothing_in_a_sound_file(dense, tmp_path):
    dense.graph.save(tmp_path / "dense.ops")
    assert ir.dumps(ir.load(tmp_path / "dense.ops", recover=True)) == ir.dumps(dense.graph)


def write_safetensors(path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(4))


def write_npy(path):
    with path.open("wb") as file:
        np.save(file, np.ones(3))


MISTAKES = {
    "no such file|does not exist": lambda path: None,
    "folder|directory": lambda path: path.mkdir(),
    "empty": lambda path: path.touch(),
    "onnx": lambda path: path.write_bytes(b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x06\x12\x04main"),
    "pickle": lambda path: path.write_bytes(pickle.dumps({"weight": [1.0]})),
    "safetensors": write_safetensors,
    "numpy": write_npy,
    "not an opstream": lambda path: path.write_text("Dear reader, " * 10),
}


@pytest.mark.parametrize("options", [{}, {"mmap": True}, {"recover": True}], ids=str)
@pytest.mark.parametrize("kind", MISTAKES)
def test_a_file_given_by_mistake_is_called_what_it_is(tmp_path, monkeypatch, kind, options):
    monkeypatch.chdir(tmp_path)  # The folder is named after the test, and would match.
    MISTAKES[kind](tmp_path / "given")
    with pytest.raises(ir.FormatError, match=f"(?i){kind}") as caught:
        ir.load("given", **options)
    assert "given" in str(caught.value)
