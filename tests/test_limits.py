"""The limits of docs/limits.md, each tried in a process whose memory and time are capped."""

import os
import subprocess
import sys
from unittest import mock

import msgpack
import numpy as np
import pytest

import ir
import router
import runners
from router import Client, ops
from runners import ExecutionError, RemoteError
from tests.ir.test_frames import INPUT, RECORDS, SPLIT, TENSOR, records, stream
from tests.remote.peer import Peer
from tests.servers import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs RLIMIT_AS")

MIB = 1 << 20
SECONDS = 60
CAP = "import resource; resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))"
# Each thread and each of malloc's arenas takes address space, and their numbers would follow the machine's cores.
LEAN = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
RELU = ["type", "relu", [["x", "input"], ["out", "output"]]]
DOT = np.ones((1, 1, 2, 2), np.float32)


def capped(*arguments):
    """The command's exit status and its message, with 1 GiB of address space, and so a default limit of half that."""
    command = [sys.executable, "-c", f"{CAP}\nfrom router.cli import main\nmain()", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | LEAN, capture_output=True, text=True, timeout=SECONDS)
    assert "Traceback" not in result.stderr
    assert "MemoryError" not in result.stderr
    return result.returncode, result.stderr


def nested(depth):
    return ["list", [0], [nested(depth - 1)]] if depth else ["leaf", [], []]


def unknown(name="teleport", fields=1):
    return ["type", name, [[f"field{number}", "output"] for number in range(fields)]]


def long_paths():
    leaves = ["list", list(range(200_000)), [["leaf", [], []]] * 200_000]
    return [records(["parameters", ["dict", ["k" * 8 * MIB], [leaves]]])]


def named(name="n", least=1):
    return [[[["name", [name, least, 2**59]]], 1]]


def combined(kind, *operands):
    return [[[[kind, operands]], 1]]


def quotients(count):
    return [term for divisor in range(count) for term in combined("//", named(), [[[], divisor + 2]])]


def deep(depth):
    """Minima and maxima, by turns, of which none simplifies."""
    return combined(("min", "max")[depth % 2], deep(depth - 1), named(f"n{depth}")) if depth else named()


def with_size(terms, *more, names=("n",)):
    """Records in which handle 0 has that size, and other inputs tell the names."""
    inputs = [["input", name, [100 + n, "u8", [size_of(named(name))]]] for n, name in enumerate(names)]
    return [records(*inputs, ["input", "x", [0, "u8", [size_of(terms)]]], *more)]


def size_of(terms):
    return msgpack.ExtType(1, msgpack.packb(terms))


PAST_A_LIMIT = {
    "nested more than 16 deep": lambda: with_size(deep(17)),
    "more than 1024 parts": lambda: with_size(quotients(147)),
    "does not fit 64 bits": lambda: with_size([[named()[0][0], 2**63]]),
    "a size's name must be": lambda: with_size(named("n" * 129)),
    "claims the outputs": lambda: with_size(quotients(146), RELU, [0, None, 0, [1, "u8", [5]]]),
    "past the limit of 16777216": lambda: [(RECORDS, bytes(16 * MIB + 1))],
    "exceeds max_array_len": lambda: [records([0] * (MIB + 1))],
    "claims more than its frame holds": lambda: [(RECORDS, b"\xdd\x00\x10\x00\x00" * 1000 + bytes(MIB))],
    "a frame claims 1099511627776 bytes": lambda: [
        records(["constant", "w", [0, "u8", [2**40]]]),
        (TENSOR, b"", 2**40),
    ],
    "at most 32 axes": lambda: [records(["input", "x", [0, "f32", [1] * 33]])],
    "too large for any machine": lambda: [records(["input", "x", [0, "u8", [2**59 + 1]]])],
    "65536": lambda: [records(["input", "x", [0, "u8", [65537]]], SPLIT, [0, None, 0, [1] * 65537, 0, []])],
    "'origin', 65536": lambda: [records(["origin", 65536, "model.py", 1, ""])],
    "'type', 'split'": lambda: [records(*[SPLIT] * 65537)],
    "nesting of inputs or outputs is malformed": lambda: [records(INPUT, ["parameters", nested(66)])],
    "200000 places for 0 tensors": long_paths,
    "too many fields": lambda: [records(unknown(fields=65))],
    "names that are too long": lambda: [records(unknown("x" * 129))],
    "too many of those": lambda: [records(*(unknown(f"op{number}") for number in range(1025)))],
}


@pytest.mark.parametrize("message", PAST_A_LIMIT)
def test_a_file_past_a_limit_of_the_format(tmp_path, message):
    (tmp_path / "file.ops").write_bytes(stream(*PAST_A_LIMIT[message](), version=2))
    status, text = capped("inspect", tmp_path / "file.ops")
    assert (status, message in text) == (2, True), text


def test_sizes_at_the_limits_load():
    names = ["n", *(f"n{depth}" for depth in range(1, 17))]
    for terms in (deep(16), quotients(146), [[named()[0][0], 2**63 - 1]]):
        assert list(ir.loads(stream(*with_size(terms, names=names), version=2)).dims) == names


def test_a_value_past_64_bits_is_refused_when_its_sizes_are_given(tmp_path):
    (tmp_path / "file.ops").write_bytes(stream(*with_size([[named()[0][0] * 500, 1]]), version=2))
    status, text = capped("inspect", tmp_path / "file.ops", "--shape", f"n={2**59}")
    assert (status, "does not fit 64 bits" in text) == (2, True), text


def test_a_division_that_leaves_ever_more_terms_is_given_up(monkeypatch):
    n, others = ir.Dim("a"), [ir.Dim(f"b{number}") for number in range(40)]
    dividend, divisor = n**40 + sum(n // number for number in range(2, 32)), n + sum(others)
    monkeypatch.setattr(ir.polynomial, "multiply", multiply := mock.Mock(wraps=ir.polynomial.multiply))
    assert str(dividend // divisor) == f"({dividend})//({divisor})"
    assert multiply.call_count < 10


def terabyte(client):
    return ops.interpolate(client.tensor(DOT), (1 << 19, 1 << 19)).sum()


def doubling_constant(client):
    x = client.tensor(DOT)
    for _ in range(40):
        x = ops.concat([x, x], 0)
    return x.sum()


def scratch(client):
    return ops.conv2d(client.tensor(DOT), DOT, padding=100_000, stride=100_000)


def many_results(client):
    return [client.full(16 * MIB, float(number)) for number in range(40)]


def one_result_many_times(client):
    return [client.full(16 * MIB, 1.0)] * 40


def folded_and_kept(client):
    """No op is large, and a replay would free each result, but preparing works them all out ahead and keeps them."""
    base = client.tensor(np.ones(1 << 15, np.float32))
    for _ in range(8):
        base = ops.concat([base, base], 0)
    total = client.full(base.shape, 0.0)
    for number in range(40):
        total = total + (base + number)
    return total.sum()


def saved(program, folder):
    router.capture(lambda: program(Client())).save(folder / "file.ops")
    return folder / "file.ops"


@pytest.mark.parametrize(
    "program", [terabyte, doubling_constant, scratch, many_results, one_result_many_times, folded_and_kept]
)
def test_a_small_file_that_asks_for_too_much(tmp_path, program):
    status, text = capped("replay", saved(program, tmp_path))
    assert (status, "limit of 512.00 MiB" in text, "--max-memory" in text) == (3, True, True), text


def test_an_empty_tensor_with_a_huge_axis_takes_neither_time_nor_memory(tmp_path):
    def selected(client):
        return ops.index_select(client.zeros((1 << 50, 7, 0)), 1, np.arange(4))

    assert capped("replay", saved(selected, tmp_path))[0] == 0
    path = saved(lambda client: ops.topk(client.zeros((1 << 30, 0)), 0, 1), tmp_path)
    assert "--max-memory" in capped("replay", path)[1]


RUNNING = [
    "replay --check-finite",
    "compare --runner numpy",
    "profile",
    "view --profile",
    "view --compare numpy",
    "view --values",
]


@pytest.mark.parametrize("command", ["replay", *RUNNING])
def test_each_command_that_runs_a_file_has_the_limit_and_can_raise_it(tmp_path, command):
    path = saved(lambda client: client.full(MIB, 1.0).max(), tmp_path)
    arguments = [*command.split(), path, *(["--output", tmp_path / "page.html"] if "view" in command else [])]
    status, text = capped(*arguments, "--max-memory", "1M")
    assert (status, "limit of 1.00 MiB" in text) == (3, True), text
    assert capped(*arguments, "--max-memory", "600M")[0] == 0


@pytest.mark.parametrize("command", RUNNING[:3])
def test_dead_ops_count_where_every_op_runs(tmp_path, command):
    path = saved(lambda client: (terabyte(client), client.ones(2))[1], tmp_path)
    assert capped("replay", path)[0] == 0
    assert "--max-memory" in capped(*command.split(), path)[1]


@pytest.mark.parametrize("command", RUNNING[1:3])
def test_inputs_that_a_tool_makes_up_count(tmp_path, command):
    router.capture(lambda x: x[:1], ir.Spec((1 << 40,))).save(tmp_path / "file.ops")
    assert "making up the graph's inputs" in capped(*command.split(), tmp_path / "file.ops")[1]


def test_ops_that_fail_as_they_are_folded_do_not_keep_their_inputs(tmp_path):
    def program(client):
        base = client.tensor(np.ones(1 << 15, np.float32))
        for _ in range(7):
            base = ops.concat([base, base], 0)
        return [ops.index_select(base + number, 0, np.array([-5])) for number in range(100)]

    script = f"{CAP}\nimport ir, router, sys\nc = router.Client()\nc.run(ir.load(sys.argv[1]))[-1].numpy()"
    command = [sys.executable, "-c", script, saved(program, tmp_path)]
    result = subprocess.run(command, cwd=ROOT, env=os.environ | LEAN, capture_output=True, text=True, timeout=SECONDS)
    assert "ExecutionError: index_select" in result.stderr
    assert "MemoryError" not in result.stderr


def test_a_long_recording_is_charged_for_what_it_holds_at_once(client, tmp_path):
    with client.record(tmp_path / "run.ops"):
        x = client.tensor(np.zeros(MIB // 4, np.float32))
        for _ in range(100):
            x = x + 1
        assert x.max().item() == 100
    assert router.check(ir.load(tmp_path / "run.ops", max_memory="8M")) == {}


def test_the_limit_belongs_to_the_loaded_graph(client, server):
    graph = router.capture(lambda x: ops.expand(x, (MIB,)).sum(), one := np.ones(1, np.float32))
    tight = ir.loads(ir.dumps(graph), max_memory=MIB)
    for run in (lambda x: client.run(tight, x), router.jit(lambda x: client.run(tight, x))):
        with pytest.raises(ExecutionError, match=r"test_limits\.py.*MiB.*ir\.load\(path, max_memory="):
            run(one)
    assert client.run(graph, one).item() == MIB
    assert client.run(ir.loads(ir.dumps(graph), max_memory="64 MiB"), one).item() == MIB
    with server.client() as remote:
        assert remote.run(tight, one).item() == MIB


@pytest.mark.parametrize("size", [0, -1, "much", "8X", True, float("nan")])
def test_a_limit_that_is_no_size(dense, size):
    with pytest.raises(ir.InvalidOpError, match="not a size"):
        ir.loads(ir.dumps(dense.graph), max_memory=size)


def test_a_capped_server_outlives_each_of_its_limits(serve):
    server = serve("--max-frame", "1M", "--max-connections", 2, "--handshake-timeout", 2, prelude=CAP, env=LEAN)
    with server.client(timeout=SECONDS) as client:
        for program in (terabyte, doubling_constant, scratch, folded_and_kept):
            with pytest.raises(RemoteError, match=r"limit of 512\.00 MiB"):
                client.run(router.capture(lambda program=program: program(client))).numpy()
        with pytest.raises(RemoteError, match="--max-frame"):
            client.tensor(np.ones(MIB + 1, np.uint8)).numpy()
        with server.client(), pytest.raises(RemoteError, match="--max-connections"):
            server.client()
        with Peer(server.port) as stalled:
            assert "--handshake-timeout" in stalled.refusal()
        for message in ("exceeds max_array_len", "claims more than its frame holds"):
            with Peer(server.port) as peer:
                peer.join()
                peer.writer.frames.frame(*PAST_A_LIMIT[message]()[0])
                assert message in peer.refusal()
        assert (client.tensor(1) + 1).item() == 2
    assert "MemoryError" not in server.log


class Card(runners.NumpyRunner):
    device_memory = 64 * MIB


def test_the_default_limit_is_that_of_the_device(monkeypatch):
    for module in ("ir.loading", "runners.routing.runner"):
        monkeypatch.setattr(f"{module}.default_memory", lambda: 4 * MIB)

    def loaded(count, reduce=ops.max, **options):
        graph = router.capture(lambda x: reduce(x + x.client.ones(count)), 1.0)
        return ir.loads(ir.dumps(graph), **options)

    fits = loaded(2 * MIB)
    assert Client(Card()).run(fits, 1.0).item() == 2
    assert Client(Card()).run(router.capture(lambda x: x.client.run(fits, x) + 1, 1.0), 1.0).item() == 3
    assert router.profile(fits, runner=Card(), repeats=1)
    for client, graph, limit in [
        (Client(), fits, "4.00 MiB"),
        (Client(Card(), {"add": "numpy"}), fits, "4.00 MiB"),
        (Client(Card()), loaded(16 * MIB), "64.00 MiB"),
        (Client(Card()), loaded(2 * MIB, max_memory="5M"), "5.00 MiB"),
        (Client(Card()), loaded(2 * MIB, ops.neg), "4.00 MiB"),  # Its output would be read into the host's memory.
    ]:
        with pytest.raises(ExecutionError, match=f"past the limit of {limit}"):
            client.run(graph, 1.0)
