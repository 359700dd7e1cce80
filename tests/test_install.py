"""opstream as users get it: in an environment of its own, outside the checkout, with its core dependencies alone."""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parent.parent
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "OPSTREAM_", "PYTHON"))}
EXTRAS = re.compile(r'pip install "\.\[([\w,]+)\]"')

RECORD = """
import numpy as np
import router

def model(x):
    return router.ops.relu(router.ops.linear(x, np.float32([[1, -2], [3, 1]])))

np.save("x.npy", x := np.float32([[2, 1]]))
router.capture(model, x).save("model.ops")
with router.Client() as client, client.record("live.ops"):
    print(model(client.tensor(x)).tolist(), client.tensor([1.5], "bf16").tolist())
"""

NEEDS = {
    "torch": "router.from_torch(None)",
    "onnx": "router.from_onnx('model.onnx')",
    "onnxruntime": "router.Client('onnxruntime')",
}


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, env=ENV, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A repository of the checkout as it is now, without what git ignores. Building leaves its litter here."""
    folder = tmp_path_factory.mktemp("clone")
    run("git", "init", cwd=folder)
    run("git", "--git-dir", folder / ".git", "--work-tree", ROOT, "add", ".", cwd=ROOT)
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *settings, "commit", "--message", "Copy", cwd=folder)
    run("git", "restore", ".", cwd=folder)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def scripts(request, clone, tmp_path_factory):
    """The folder that has `python` and `opstream`, once it is installed."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", clone, cwd=folder)
        (source,) = folder.glob("opstream-*.whl")
    else:
        source = f"git+{clone.as_uri()}"
    venv.create(folder / "venv", symlinks=True)
    run(sys.executable, "-m", "pip", "--python", folder / "venv", "install", source, cwd=folder)
    return folder / "venv" / "bin"


def test_it_records_saves_inspects_views_serves_and_replays(scripts, tmp_path):
    def opstream(*arguments):
        return run(scripts / "opstream", *arguments, cwd=tmp_path)

    def replayed(name, *options):
        opstream("replay", "model.ops", "--input", "x.npy", "--output", name, *options)
        with np.load(tmp_path / name) as outputs:
            return outputs["output"].tolist()

    assert run(scripts / "python", "-c", RECORD, cwd=tmp_path) == "[[5.0, 0.0]] [1.5]\n"
    assert "= relu(" in opstream("inspect", "model.ops", "--ops")
    opstream("view", "model.ops")
    assert "dagre" in (tmp_path / "model.html").read_text(encoding="utf-8")
    opstream("replay", "live.ops", "--check")
    assert replayed("here.npz") == [[5, 0]]

    serve = [scripts / "opstream", "serve", "--port", "0"]
    with subprocess.Popen(serve, cwd=tmp_path, env=ENV, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert replayed("there.npz", "--runner", server.stdout.readline().split()[-1]) == [[5, 0]]
        finally:
            server.kill()


def test_the_demo_needs_nothing_more(scripts, tmp_path):
    assert "= layer_norm(" in run(scripts / "python", ROOT / "examples" / "demo.py", cwd=tmp_path)


def test_it_has_every_file_of_its_packages(scripts, clone):
    (site,) = scripts.parent.glob("lib/python*/site-packages")
    files = run("git", "ls-files", "ir", "router", "runners", cwd=clone).splitlines()
    assert "ir/py.typed" in files
    assert [name for name in files if not (site / name).exists()] == []


def test_errors_and_the_manual_name_extras_that_it_has(scripts, tmp_path):
    listing = "from importlib.metadata import metadata; print(*metadata('opstream').get_all('Provides-Extra'))"
    provided = set(run(scripts / "python", "-c", listing, cwd=tmp_path).split())
    manual = "".join(page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    assert NEEDS.keys() <= {extra for extras in EXTRAS.findall(manual) for extra in extras.split(",")} <= provided

    for extra, call in NEEDS.items():
        code = f"import ir, router\ntry: {call}\nexcept ir.MissingDependencyError as error: print(error)"
        assert EXTRAS.findall(run(scripts / "python", "-c", code, cwd=tmp_path)) == [extra]
