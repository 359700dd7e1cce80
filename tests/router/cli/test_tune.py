import json
import socket
from pathlib import Path

import numpy as np
import pytest

import ir
import router


@pytest.fixture
def routes(opstream):
    """Tunes dense.ops, and gives a function that edits the file."""
    opstream("tune", "dense.ops", "--runner", "numpy", "--output", "routes.json")
    saved = json.loads(Path("routes.json").read_text())
    return lambda **changes: Path("routes.json").write_text(json.dumps(saved | changes))


def test_it_reports_and_saves_routes_that_replay(opstream, dense):
    out = opstream("tune", "dense.ops", "--runner", "numpy", "--runner", "nope", "--output", "r.json").stdout
    assert all(words in out for words in ("Left out: nope", "Chosen: numpy alone", "are random", "routes to r.json"))
    opstream("replay", "dense.ops", "--routes", "r.json", "--input", "x.npy", "--output", "y.npy")
    assert np.load("y.npy").tolist() == dense.expected.tolist()


def test_json_is_the_file(opstream):
    out = opstream("tune", "dense.ops", "--runner", "numpy", "--output", "r.json", "--json").stdout
    assert json.loads(out) == json.loads(Path("r.json").read_text())


def test_explain_view_and_profile_show_the_saved_routes(opstream, routes):
    routes(routes={"#1": "torch"})
    for command in (("replay", "--explain"), ("profile",)):
        rows = json.loads(opstream(*command, "dense.ops", "--routes", "routes.json", "--json").stdout)["ops"]
        assert [row["runner"] for row in rows] == ["numpy", "torch", "numpy"]
    opstream("view", "dense.ops", "--routes", "routes.json")
    assert '{"runner":"torch","why":"route #1"' in Path("dense.html").read_text()


def test_a_server_is_shown_without_connecting_and_used_only_if_it_is_allowed(opstream, routes, server, dense):
    replay = "replay", "dense.ops", "--routes", "routes.json"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        routes(routes={"#0": (address := f"tcp://127.0.0.1:{listener.getsockname()[1]}")})
        assert address in opstream(*replay, "--explain").stdout
        opstream("view", *replay[1:])
        for command in ((*replay, "--input", "x.npy"), ("view", *replay[1:], "--profile"), ("profile", *replay[1:])):
            assert "which you have not named" in opstream(*command, status=2).stderr
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    routes(routes={"#0": server.address})
    opstream(*replay, "--allow", server.address, "--input", "x.npy", "--output", "y.npy")
    assert np.load("y.npy").tolist() == dense.expected.tolist()


@pytest.mark.parametrize("sizes", [("--shape", "rows=2"), ("--input", "x.npy")])
def test_named_sizes_stay_named(opstream, dense, sizes):
    router.capture(dense.forward, ir.Spec(("rows", 3))).save("named.ops")
    assert "at rows=2" in opstream("tune", "named.ops", "--runner", "numpy", *sizes, "--output", "r.json").stdout
    np.save("more.npy", np.tile(dense.x, (3, 1)))
    for options in ((), ("--shape", "rows=6"), ("--batch-size", "4")):
        opstream("replay", "named.ops", "--routes", "r.json", "--input", "more.npy", "--output", "y.npy", *options)
        assert np.load("y.npy").tolist() == dense.expected.tolist() * 3
    assert "3 on numpy" in opstream("replay", "named.ops", "--routes", "r.json", "--explain").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("replay", "other.ops", "--routes", "routes.json"), "are for another graph"),
        (("replay", "dense.ops", "--routes", "dense.ops"), "damaged, or are not JSON"),
        (("replay", "dense.ops", "--routes", "absent.json"), "absent.json cannot be read"),
        (("replay", "dense.ops", "--routes", "routes.json", "--runner", "torch"), "takes the place of --runner"),
        (("replay", "dense.ops", "--allow", "torch"), "add --routes"),
        (("view", "dense.ops", "other.ops", "--routes", "routes.json"), "is for one graph"),
        (("tune", "dense.ops", "--max-seconds", "0"), "must be a number above 0"),
        (("tune", "dense.ops", "--output", "dense.ops"), "it is the file being read"),
    ],
)
def test_bad_input(opstream, routes, dense, arguments, message):
    router.capture(lambda x: x + 1, dense.x).save("other.ops")
    assert message in opstream(*arguments, status=2).stderr


def test_a_failure_leaves_the_old_routes(shell, routes):
    before = Path("routes.json").read_text()
    result = shell("opstream tune dense.ops --runner nope --output routes.json")
    assert (result.returncode, b"no runner could be used" in result.stderr) == (2, True)
    assert Path("routes.json").read_text() == before
