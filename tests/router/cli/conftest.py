import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import Future

import numpy as np
import pytest
from click.testing import CliRunner

from router.cli import main


@pytest.fixture(autouse=True)
def folder(dense, tmp_path, monkeypatch):
    """The working folder, with a stream and an input for it."""
    monkeypatch.chdir(tmp_path)
    dense.graph.save("dense.ops")
    np.save("x.npy", dense.x)
    return tmp_path


@pytest.fixture
def opstream():
    """Runs the command, and checks its exit status. A failure must give one message and no report."""

    def run(*args, status=0):
        result = CliRunner().invoke(main, args, catch_exceptions=False)
        assert result.exit_code == status, result.output
        if status > 1:
            assert (result.stdout, result.stderr[:7], result.stderr.count("\n")) == ("", "Error: ", 1)
        return result

    return run


@pytest.fixture
def shell():
    """Runs a line of sh, in which `opstream` is the command in a process of its own."""

    def run(line, **options):
        script = f'opstream() {{ "$0" -m router "$@"; }}; {line}'
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        return subprocess.run(["sh", "-c", script, sys.executable], timeout=120, env=buffered, **options)

    return run


@pytest.fixture
def pipe():
    """Makes a named pipe whose other end is opened once: to write `data`, or else to read. Gives that end's result."""

    def make(name, data=None):
        os.mkfifo(name)
        path, future = os.path.abspath(name), Future()

        def other_end():
            with open(path, "rb" if data is None else "wb") as file:
                result = file.read() if data is None else file.write(data)
            future.set_result(result)

        threading.Thread(target=other_end, daemon=True).start()
        return future

    return make


@pytest.fixture
def device():
    """The path of a device such as "null". Root gets a copy, since a faulty command could replace the real one."""

    def make(name):
        if os.geteuid():
            return f"/dev/{name}"
        try:
            os.mknod(name, stat.S_IFCHR | 0o666, os.stat(f"/dev/{name}").st_rdev)
            os.close(os.open(name, os.O_WRONLY))
        except PermissionError:
            pytest.skip("root may not make devices here")
        return name

    return make
