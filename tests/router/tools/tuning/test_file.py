import json
import socket

import numpy as np
import pytest

import ir
import router
import runners
from router import Tuning, ops
from tests.servers import ROOT
from tests.slow_runners import planted

GOLDEN = ROOT / "tests" / "golden"
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def network(x, weight=2.0, size=4, dim=1):
    with router.scope("body"):
        x = ops.exp(x @ np.full((4, size), weight, np.float32))
    return ops.softmax(ops.tanh(x), dim)


@pytest.fixture(scope="module")
def tuning():
    return router.tune(router.capture(network, X), runners=["numpy"], max_seconds=20)


@pytest.fixture
def edited(tuning, tmp_path):
    def load(**changes):
        (tmp_path / "routes.json").write_text(json.dumps(tuning.to_json() | changes))
        return Tuning.load(tmp_path / "routes.json")

    return load


def test_it_comes_back_whole_and_fits_the_saved_graph(tuning, tmp_path):
    tuning.save(tmp_path / "routes.json")
    router.capture(network, X).save(tmp_path / "graph.ops", origins=False)
    loaded = Tuning.load(tmp_path / "routes.json")
    assert (str(loaded), loaded.to_json()) == (str(tuning), json.loads((tmp_path / "routes.json").read_text()))
    with loaded.client() as client:
        np.testing.assert_allclose(client.run(ir.load(tmp_path / "graph.ops"), X).numpy(), 0.25, rtol=1e-6)


def test_the_file_of_a_release_still_opens():
    graph, tuning = ir.load(GOLDEN / "v1_classifier.ops"), Tuning.load(GOLDEN / "routes-1.json")
    with tuning.client() as client:
        assert [row.runner for row in client.explain(graph)][:3] == ["numpy", "torch", "torch"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_opens_as_an_editor_saves_it(tuning, tmp_path, encoding):
    (tmp_path / "routes.json").write_text(json.dumps(tuning.to_json(), indent=4), encoding, newline="\r\n")
    assert Tuning.load(tmp_path / "routes.json").to_json() == tuning.to_json()


def test_edited_routes_take_numbers_names_and_scopes_and_the_first_match_wins(edited):
    tuning = edited(routes={"#1": "numpy", "scope:body": "A", "soft*": "B", "#2:4": "A"})
    with tuning.client([planted("A"), planted("B")]) as client:
        rows = client.explain(router.capture(network, X))
    assert [row.runner for row in rows] == ["A", "numpy", "A", "B"]
    assert rows[2].reason == "route #2:4"
    assert "have been edited" in str(tuning)
    assert "Chosen" not in str(tuning)


def test_tools_that_run_op_by_op_follow_the_routes(edited):
    mine = planted("Mine")
    with edited(routes={"#2": "Mine"}).client([mine]) as client:
        assert router.first_non_finite(router.capture(network, X), {"x": X}, client) is None
    assert mine.calls == ["tanh"]


@pytest.mark.parametrize(
    "other",
    [
        lambda: router.capture(lambda x: x + 1, X),
        lambda: router.capture(network, X[:2]),
        lambda: router.capture(lambda x: network(x, size=5), X),
        lambda: router.capture(lambda x: network(x, dim=0), X),
        lambda: router.capture(lambda x: network(x, size=5), ir.Spec(("rows", 4))),
    ],
)
def test_another_graph_is_refused(tuning, other):
    graph = other()
    x = X if graph.dims else X[: graph.inputs["x"].shape[0]]
    with tuning.client() as client:
        for use in (client.explain, lambda graph: client.run(graph, x)):
            with pytest.raises(ir.InvalidOpError, match=r"are for another graph, of 4 ops on \(x: f32\[3,4\]\)"):
                use(graph)


def test_a_graph_with_named_sizes_is_told_from_others_too():
    def summed(dim, *sizes):
        return router.capture(lambda x: x.sum(dim).exp(), ir.Spec(("rows", *sizes)))

    tuning = router.tune(graph := summed(1, 4, 4), {"x": np.zeros((3, 4, 4), np.float32)}, ["numpy"], max_seconds=20)
    with tuning.client() as client:
        assert client.run(ir.loads(ir.dumps(graph)), np.zeros((2, 4, 4), np.float32)).tolist() == [[1] * 4] * 2
        assert len(client.explain(graph.with_sizes(rows=7))) == 2
        for other in (summed(2, 4, 4), summed(1, 9, 4), summed(1, 9, 4).with_sizes(rows=3)):
            with pytest.raises(ir.InvalidOpError, match="are for another graph"):
                client.explain(other)


def test_other_weights_and_named_sizes_are_the_same_graph(tuning):
    with tuning.client() as client:
        graph = router.capture(lambda x: network(x, weight=3.0), ir.Spec(("rows", 4)))
        assert client.run(graph, X[:2]).shape == (2, 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "other"}, "not from opstream tune"),
        ({"version": 2}, "has version 2, and this release reads 1"),
        ({"route": {}}, "there is no key 'route'"),
        ({"runner": None}, "runner must be a string, not null"),
        ({"routes": []}, "routes must be an object"),
        ({"routes": {"#0": 1}}, r"routes\['#0'\] must be a string"),
        ({"routes": {"#4": "numpy"}}, "'#4' is not a part of the graph's ops, #0:4"),
        ({"routes": {"#2:2": "numpy"}}, "not a part of"),
        ({"routes": {"1:2": "numpy"}}, "not an op's number"),
        ({"routes": {"#1-2": "numpy"}}, "not an op's number"),
        ({"routes": {"tahn": "numpy"}}, "did you mean .*'tanh'"),
        ({"graph": {}}, "the key 'graph.inputs' is missing"),
        ({"sizes": {"rows": -1}}, "out of range"),
        ({"sizes": {"rows": True}}, "must be a whole number"),
    ],
)
def test_a_bad_edit_is_named(edited, changes, message):
    with pytest.raises(ir.FormatError, match=f"routes.json cannot be used: .*{message}"):
        edited(**changes)


def test_damage_is_named(tuning, tmp_path):
    path, text = tmp_path / "routes.json", json.dumps(tuning.to_json()).encode()
    with pytest.raises(ir.FormatError, match="cannot be read: No such file"):
        Tuning.load(path)
    for data in (b"", b"\xff\xfe\xfd", b"[" * 100_000, *(text[:end] for end in range(1, len(text), 37))):
        path.write_bytes(data)
        with pytest.raises(ir.FormatError, match="damaged, or are not JSON"):
            Tuning.load(path)
    path.write_bytes(text.replace(b'"routes": {}', b'"routes": {"#0": "numpy", "#0": "torch"}'))
    with pytest.raises(ir.FormatError, match="'#0' is there twice"):
        Tuning.load(path)


def test_an_unknown_runner_is_named(edited):
    with pytest.raises(runners.BadRunnerError, match=r"'trch' is not a runner.*Did you mean 'torch'"):
        edited(routes={"#0": "trch"}).client()


@pytest.mark.parametrize("scheme", ["tcp", "tls", "dask+tcp"])
def test_a_file_cannot_make_the_client_connect(edited, scheme):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
        for tuning in (edited(runner=address), edited(routes={"#0": address})):
            assert address in str(tuning)
            with pytest.raises(runners.BadRunnerError, match="which you have not named"):
                tuning.client(["tcp://127.0.0.1:1"])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_server_that_is_named_is_used(edited, server):
    for named in (server.address, runners.RemoteRunner(server.address)):
        with edited(routes={"#1:3": server.address}).client([named]) as client:
            np.testing.assert_allclose(client.run(router.capture(network, X), X).numpy(), 0.25, rtol=1e-6)
            assert client.stats().moved_bytes == 2 * X.nbytes


def test_a_files_text_cannot_control_the_terminal(edited):
    assert "\x1b" not in str(edited(runner="\x1b[2J", sizes={"\x1b": 1}))
