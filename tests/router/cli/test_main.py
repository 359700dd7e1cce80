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
@pytest.mark.parametrize("command", COMMANDS)
def test_a_closed_pipe_ends_the_command_quietly(command):
    reader, writer = os.pipe()
    os.close(reader)
    result = python("-m", "router", *command, "dense.ops", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, "")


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
