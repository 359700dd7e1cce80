import json
import re

import pytest

import ir
import router
from router.tools.dot import to_dot


def page_data(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text())[1])


def test_writes_a_page_named_after_the_stream(opstream, folder):
    assert "dense.html" in opstream("view", "dense.ops").stdout
    assert (folder / "dense.html").read_text() == router.view(ir.load("dense.ops"), title="dense.ops")


@pytest.mark.parametrize(
    ("options", "colourings", "keys"),
    [
        ([], [], []),
        (["--runner", "numpy"], ["runner"], ["routing"]),
        (["--profile"], ["time"], ["seconds"]),
        (["--compare", "numpy", "--input", "x.npy"], ["error"], ["errors"]),
        (
            ["--route", "relu=numpy", "--profile", "--compare", "numpy"],
            ["runner", "time", "error"],
            ["routing", "seconds", "errors"],
        ),
    ],
)
def test_colourings(opstream, folder, options, colourings, keys):
    report = json.loads(opstream("view", "dense.ops", "--output", "page.html", "--json", *options).stdout)
    page = folder / "page.html"
    assert report == {"output": "page.html", "bytes": page.stat().st_size, "op_count": 3, "colourings": colourings}
    data = page_data(page)
    assert [key for key in ("routing", "seconds", "errors") if key in data] == keys
    assert all(len(data[key]) == 3 and None not in data[key] for key in keys)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--output", "dense.ops"], "the file being read"),
        (["--output", "missing/page.html"], "can't write"),
        (["--input", "x.npy"], "add --profile or --compare"),
        (["--compare", "nonesuch"], "nonesuch"),
    ],
)
def test_bad_input_loses_nothing(opstream, folder, options, cause):
    (folder / "dense.html").write_text("an earlier page")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert cause in opstream("view", "dense.ops", *options, status=2).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_inspect_writes_dot(opstream, dense):
    assert opstream("inspect", "dense.ops", "--dot", "--scope", "head").stdout == to_dot(dense.graph, scopes=["head"])
    assert "leave out" in opstream("inspect", "dense.ops", "--dot", "--json", status=2).stderr
