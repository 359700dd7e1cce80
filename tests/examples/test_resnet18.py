import subprocess
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import ExifTags, Image

from benchmarks.torch_resnet import torch_resnet18
from examples import resnet18
from router import Client

REPLAY = """
import numpy, ir, router
logits = router.Client().run(ir.load("resnet18.ops"), image=numpy.load("images.npy"))
numpy.save("logits.npy", logits.numpy())
"""


def torch_logits(images):
    return torch_resnet18(resnet18.load_weights())(torch.from_numpy(images)).numpy()


@pytest.mark.models
def test_logits_match_pytorch_after_a_save_and_a_load_in_another_process(tmp_path):
    photos = [resnet18.SAMPLE_PHOTO, resnet18.SAMPLE_PHOTO.with_name("flower.jpg")]
    images = np.concatenate([resnet18.load_photo(photo) for photo in photos])
    np.save(tmp_path / "images.npy", images)
    with Client() as client:
        resnet18.capture_resnet18(client, batch=2).save(tmp_path / "resnet18.ops")

    subprocess.run([sys.executable, "-c", REPLAY], cwd=tmp_path, check=True, timeout=120)

    logits = np.load(tmp_path / "logits.npy")
    np.testing.assert_allclose(logits, torch_logits(images), rtol=0, atol=1e-4, equal_nan=False, strict=True)


@pytest.mark.models
def test_live_logits_match_pytorch():
    image = resnet18.load_photo(resnet18.SAMPLE_PHOTO)
    with Client() as client:
        logits = resnet18.resnet18(client.tensors(resnet18.load_weights()), client.tensor(image)).numpy()
    np.testing.assert_allclose(logits, torch_logits(image), rtol=0, atol=1e-4, equal_nan=False, strict=True)


@pytest.mark.models
def test_the_example_prints_the_top_five_of_pytorch(run_example, tmp_path):
    printed = run_example("resnet18.py", "--output", "net.ops")

    names = resnet18.load_class_names()
    best = np.argsort(-torch_logits(resnet18.load_photo(resnet18.SAMPLE_PHOTO))[0])[:5]
    assert [line.split("%")[1].strip() for line in printed.splitlines()[-5:]] == [names[index] for index in best]
    assert [path.name for path in tmp_path.iterdir()] == ["net.ops"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.jpg", "does not exist"),
        ("folder", "is a directory"),
        ("notes.jpg", "cannot identify image file"),
        ("cut.jpg", "truncated"),
    ],
)
def test_a_bad_photo_is_named_with_its_fault(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    (tmp_path / "notes.jpg").write_text("not a photo")
    (tmp_path / "cut.jpg").write_bytes(resnet18.SAMPLE_PHOTO.read_bytes()[:50_000])

    result = CliRunner().invoke(resnet18.main, [name])

    assert result.exit_code == 2
    assert name in result.stderr
    assert cause in result.stderr
    assert not (tmp_path / "resnet18.ops").exists()


@pytest.mark.parametrize(("mode", "grey"), [("L", 51), ("RGBA", (51, 51, 51, 255)), ("I;16", 51 * 257)])
def test_photos_of_any_colour_mode_are_normalised_alike(mode, grey, tmp_path):
    Image.new(mode, (300, 40), grey).save(tmp_path / "grey.png")
    channels = np.array([(0.2 - 0.485) / 0.229, (0.2 - 0.456) / 0.224, (0.2 - 0.406) / 0.225], np.float32)
    expected = np.broadcast_to(channels[:, None, None], (1, 3, 224, 224))
    np.testing.assert_allclose(resnet18.load_photo(tmp_path / "grey.png"), expected, atol=1e-6, strict=True)


def test_a_photo_taken_sideways_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(resnet18.SAMPLE_PHOTO) as photo:
        photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=exif)
    upright = resnet18.load_photo(resnet18.SAMPLE_PHOTO)
    np.testing.assert_array_equal(resnet18.load_photo(tmp_path / "sideways.png"), upright)
