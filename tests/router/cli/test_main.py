"""What holds for every command."""

import json
import os
import subprocess
import sys

import pytest

import router

COMMANDS = [("inspect",), ("inspect", "--ops"), ("inspect", "--json"), ("replay", "--input", "x.npy")]


def python(*args, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, *args], text=True, timeout=60, **options)


def test_the_package_runs_as_the_command(opstream):
    assert python("-m", "router", "inspect", "dense.ops").stdout == opstream("inspect", "dense.ops").stdout
    failed = python("-m", "router", "inspect", "absent.ops")
    assert (failed.returncode, len(failed.stderr.splitlines())) == (2, 1)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_bad_file_is_bad_input(opstream, folder, command):
    (folder / "empty.ops").touch()
    for name in ("absent.ops", "empty.ops", "x.npy", str(folder)):
        assert name in opstream(*command, name, status=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_a_cut_off_file_is_refused_until_asked_to_recover(opstream, folder, command):
    (folder / "cut.ops").write_bytes((folder / "dense.ops").read_bytes()[:-1])
    assert "--recover" in opstream(*command, "cut.ops", status=2).stderr
    assert "using the 3 ops" in opstream(*command, "cut.ops", "--recover").stderr
    assert opstream(*command, "dense.ops", "--recover").stderr == ""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports a closed pipe in another way")
@pytest.mark.parametrize("command", [*COMMANDS, ("--help",)])
def test_a_closed_pipe_ends_the_command_quietly(command):
    reader, writer = os.pipe()
    os.close(reader)
    result = python("-m", "router", *command, "dense.ops", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("replay dense.ops --input x.npy >&-", 0, b"Warning: standard output is closed"),
        ("diff dense.ops other.ops <&- >&- 2>&-", 1, b""),
        ("replay dense.ops --input x.npy --output /dev/stdout >&-", 3, b"Error: /dev/stdout: Bad file descriptor"),
        ("replay dense.ops --input /dev/stdin <&-", 2, b"it is empty"),
        ("diff dense.ops other.ops >/dev/full", 3, b"No space left"),
        ("--version >/dev/full", 3, b"No space left"),
        ("inspect absent.ops 2>/dev/full", 2, b""),
        ("inspect --nonesuch 2>/dev/full", 2, b""),
        ("inspect dense.ops --op nonesuch 2>/dev/full", 0, b""),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_closed_or_full_standard_stream_never_passes_for_a_difference(shell, dense, line, status, message):
    router.capture(lambda x: -x, dense.x).save("other.ops")
    result = shell(f"opstream {line}")
    assert result.returncode == status
    assert message in result.stderr
    assert all(line.startswith((b"Error: ", b"Warning: ")) for line in result.stderr.splitlines())


@pytest.mark.parametrize("error", [ZeroDivisionError, EOFError, GeneratorExit])
def test_an_error_that_nobody_foresaw_is_a_failed_run(opstream, monkeypatch, error):
    def summarize(*args, **options):
        raise error("planted")

    monkeypatch.setattr("router.cli.inspect.summarize", summarize)
    message = opstream("inspect", "dense.ops", status=3).stderr
    assert all(part in message for part in (error.__name__, "test_main.py:", "planted"))


@pytest.mark.parametrize(
    "line",
    ["inspect in.ops", "diff in.ops in.ops", "replay in.ops --input x.npy", "view in.ops", "export in.ops out.onnx"],
)
def test_a_stream_may_come_through_a_pipe_and_be_recovered(opstream, folder, pipe, line):
    pipe("in.ops", (folder / "dense.ops").read_bytes()[:-1])
    assert "using the 3 ops" in opstream(*line.split(), "--recover").stderr


def test_a_home_folder_is_found_where_the_shell_leaves_the_tilde(opstream, folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    opstream("replay", "~/dense.ops", "--input=~/x.npy", "--output=~/out.npz")
    assert (folder / "out.npz").exists()


@pytest.fixture
def odd_name(dense):
    name = "[/bold][red]:smile:\x1b[2J\x9b\r\nété"

    def program(x):
        with router.scope(name):
            return {name: -x}

    router.capture(program, dense.x).save("odd.ops")
    return name


@pytest.mark.parametrize("command", COMMANDS)
def test_names_stay_text(opstream, odd_name, command):
    printed = opstream(*command, "odd.ops").stdout + opstream(*command, odd_name[:-5], status=2).stderr
    assert printed.count("[/bold][red]:smile:") >= 2
    assert printed.replace("\n", "").isprintable()


def test_json_keeps_names_exactly(opstream, odd_name):
    assert json.loads(opstream("inspect", "odd.ops", "--json").stdout)["outputs"][0]["name"] == odd_name


@pytest.mark.usefixtures("odd_name")
@pytest.mark.parametrize("options", [(), ("--ops",)])
def test_an_ascii_terminal_gets_escapes(options):
    result = python("-m", "router", "inspect", "odd.ops", *options, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert r"\xe9t\xe9" in result.stdout
