"""A kernel's failure comes late, and spoils only what depends on it."""

import numpy as np
import pytest

import ir
import router
import runners
from router import Client, ops


def program(x):
    with router.scope("risky"):
        failed = ops.exp(x)
    return failed * 2 + x, x + 1


@pytest.fixture
def client(failing_runner):
    with Client(failing_runner) as client:
        yield client


@pytest.fixture(params=["live", "replayed"])
def run(request, client):
    graph = router.capture(program, np.ones(1))
    if request.param == "live":
        return lambda value: program(client.tensor(np.array([value])))
    return lambda value: client.run(graph, np.array([value]))


def test_the_error_names_the_op_the_line_and_the_cause(run):
    spoiled, _ = run(-1.0)
    with pytest.raises(runners.ExecutionError) as caught:
        spoiled.numpy()
    line = program.__code__.co_firstlineno + 2
    assert all(part in str(caught.value) for part in ("exp", f"test_errors.py:{line}", "planted fault"))


def test_other_outputs_and_later_runs_are_sound(run):
    spoiled, sound = run(-3.0)
    assert sound.item() == -2
    assert run(0.0)[0].item() == 2
    with pytest.raises(runners.ExecutionError):
        spoiled.numpy()


def test_the_error_reaches_all_that_is_made_from_a_spoiled_tensor(run, client):
    spoiled, _ = run(-1.0)
    client.flush()
    for tensor in (spoiled, spoiled, spoiled + 1, client.run(router.capture(lambda x: -x, np.ones(1)), spoiled)):
        with pytest.raises(runners.ExecutionError, match="planted fault"):
            tensor.numpy()


def test_a_spoiled_input_spoils_only_the_outputs_that_use_it(run, client):
    graph = router.capture(lambda a, b: (a + 1, b + 1), np.ones(1), np.ones(1))
    spoiled, sound = client.run(graph, *run(-3.0))
    assert sound.item() == -1
    with pytest.raises(runners.ExecutionError, match="planted fault"):
        spoiled.numpy()


def test_sync_raises_an_unread_error_once(run, client):
    _spoiled, sound = run(-3.0)
    with pytest.raises(runners.ExecutionError, match="planted fault"):
        client.sync()
    client.sync()
    assert sound.item() == -2


def test_sync_does_not_repeat_an_error_that_was_read(run, client):
    spoiled, _ = run(-1.0)
    with pytest.raises(runners.ExecutionError):
        spoiled.numpy()
    client.sync()


def test_a_failure_among_constants_is_deferred_like_any_other(client):
    weight = client.tensor(np.array([-1.0]))
    captured = router.capture(lambda x: (x + ops.exp(weight), x + 1), np.ones(1))
    spoiled, sound = client.run(ir.loads(ir.dumps(captured)), np.ones(1))
    assert sound.item() == 2
    with pytest.raises(runners.ExecutionError, match="planted fault"):
        spoiled.numpy()


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (ir.InvalidOpError, ValueError),
        (ir.MissingDependencyError, ImportError),
        (ir.UnsupportedOpError, Exception),
        (ir.FormatError, Exception),
        (router.CaptureError, Exception),
        (runners.ExecutionError, Exception),
    ],
)
def test_one_base_class_catches_every_error(error, builtin):
    assert issubclass(error, ir.OpstreamError)
    assert issubclass(error, builtin)
